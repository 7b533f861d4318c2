"""Readers of the checkpoint files that other libraries write."""
