"""A batch of worlds as a file holds it, each with every move of its episode, and back."""

from typing import Any

import numpy as np

from gmjax.envs.adapters.gymnasium import history
from gmjax.envs.adapters.gymnasium.history import HEAD, LINK_WORDS, START, Replays
from gmjax.errors import InputError

_MAX_BYTES = 2 << 30


def whole(replays: Replays, worlds: Any) -> Any:
    """With `moves` as [worlds, the most moves, words]."""
    shape = len(worlds.length), max(1, int(worlds.length.max())), replays.move_bytes // 4
    if (needed := shape[0] * shape[1] * replays.move_bytes) > _MAX_BYTES:
        raise InputError(
            f"With their episodes' moves, these states take {needed / 2**30:.1f} GiB, past the "
            f"limit of {_MAX_BYTES >> 30}. Save fewer at once."
        )
    moves = np.zeros(shape, np.uint32)
    for row, length in enumerate(worlds.length.tolist()):
        latest = worlds.moves[row, : LINK_WORDS + length % replays.room * shape[2]]
        pieces = [x[HEAD:] for x in history.pieces(worlds.origin[row].tobytes() + latest.tobytes())]
        moves[row, :length] = np.frombuffer(b"".join(pieces[::-1]), np.uint32).reshape(-1, shape[2])
    return worlds._replace(moves=moves)


def linked(replays: Replays, worlds: Any) -> Any:
    """The worlds that `whole` was given."""
    count, shape = len(worlds.origin), worlds.moves.shape
    fits = (worlds.origin.shape, worlds.length.shape) == ((count, 3), (count,))
    fits = fits and (*shape[:1], *shape[2:]) == (count, replays.move_bytes // 4)
    if not fits or any(x.dtype != np.uint32 for x in worlds[:3]) or worlds.length.max() > shape[1]:
        raise InputError("Its states do not hold moves of this environment.")
    moves = np.zeros((count, replays.words), np.uint32)
    for row, length in enumerate(worlds.length.tolist()):
        replay = replays.of_moves(
            worlds.origin[row].tobytes(), worlds.moves[row, :length].tobytes()
        )
        kept = np.frombuffer(replay[START.size :], np.uint32)
        moves[row, : len(kept)] = kept
    return worlds._replace(moves=moves)
