"""Asks the questions of every agent, and judges the answers."""
