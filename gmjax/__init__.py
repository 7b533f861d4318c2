"""Find out what happened to the goal in a misgeneralizing RL agent."""
