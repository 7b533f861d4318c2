"""Sets of states, recordings of frames, and their files."""
