"""The networks that can be stored, and their fast paths on a CPU."""
