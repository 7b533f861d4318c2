"""What MuJoCo needs: it derives positions from its state only when it is told to."""

import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def refreshed(change: Callable[..., Any], env: Any, *arguments: Any) -> Any:
    """`change(env, *arguments)`, and then `mj_forward` if that changed the state or the model.

    After a step MuJoCo's positions lag behind its state, so refreshing after every change would
    move the observation under an edit that leaves the physics alone.
    """
    if (mujoco := sys.modules.get("mujoco")) is None:
        return change(env, *arguments)
    before = [(x, _inputs(x)) for x in vars(env.unwrapped).values() if type(x) is mujoco.MjData]
    result = change(env, *arguments)
    for data, was in before:
        if _inputs(data) != was:
            guess = data.qacc_warmstart.copy()  # which some versions overwrite
            mujoco.mj_forward(data.model, data)
            data.qacc_warmstart[:] = guess
    return result


def way_back(thing: Any) -> Callable[[], object] | None:
    """If `thing` is an `MjData`, what puts it back as it is now."""
    mujoco: Any = sys.modules.get("mujoco")
    if not hasattr(mujoco, "mj_copyData") or type(thing) is not mujoco.MjData:
        return None
    return functools.partial(mujoco.mj_copyData, thing, thing.model, _one_copy(pickle.dumps(thing)))


@functools.lru_cache(4)
def _one_copy(pickled: bytes) -> Any:
    """New environments have equal data, of which each copy would take a megabyte."""
    return pickle.loads(pickled)


def _inputs(data: Any) -> tuple[bytes, bytes]:
    mujoco = sys.modules["mujoco"]
    parts = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(data.model, parts))
    mujoco.mj_getState(data.model, data, state, parts)
    return state.tobytes(), data.model.__getstate__()
