"""How work runs: devices, compilation, random keys, progress and atomic files."""
