"""Other simulators, and recorded frames, as environments."""
