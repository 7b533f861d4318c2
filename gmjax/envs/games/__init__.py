"""The Procgen games, in pure JAX."""
