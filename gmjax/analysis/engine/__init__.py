"""Covers a batch with compiled programs, encodes worlds and plays episodes."""
