"""Maze and Attribute Maze."""
