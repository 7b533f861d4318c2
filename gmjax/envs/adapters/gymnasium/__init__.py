"""A Gymnasium environment as a gmjax one. Gymnasium is imported only when one is adapted.

A world is a replay: a seed, and the actions and edits since, of which `history` keeps all but the
latest. `env` traces it and `host` carries its batches to a `pool` of live simulators, each new or
put back by its `snapshot`. `trials` refuses a task whose replays would be wrong.
"""
