"""Panels that draw themselves for the page and for Matplotlib."""
