"""Coin."""
