"""Banks of states, their files, and recorded frames."""
