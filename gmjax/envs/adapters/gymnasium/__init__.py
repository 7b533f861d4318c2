"""A Gymnasium environment as a gmjax one. Gymnasium is imported only when one is adapted.

A world is a replay: a seed, and the actions and edits since. `env` traces it and `host` carries
its batches to a `pool` of live simulators, which take the shortcuts that `trials` found safe.
"""
