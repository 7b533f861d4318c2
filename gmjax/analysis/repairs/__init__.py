"""Steering and rewiring."""
