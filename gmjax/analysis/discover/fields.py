"""The fields of batches of worlds, read and replaced on the host. Arrays lead with episodes and
time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, PyTree

from gmjax.engine import worlds as engine_worlds
from gmjax.engine.playing import Steps
from gmjax.envs.adapters.gymnasium.env import GymnasiumEnv
from gmjax.envs.adapters.gymnasium.fields import GymnasiumFields, Values
from gmjax.envs.contract import Env
from gmjax.envs.found import leaves
from gmjax.errors import require_choice

Wanted = Callable[[tuple[int, ...], str], bool]


class TracedFields:
    """What `GymnasiumFields` is to a Gymnasium task, for one that is written in JAX."""

    def __init__(self, env: Env, listed: Sequence[str] = ()) -> None:
        self.env, world = env, jax.eval_shape(env.reset, jax.random.key(0)).world
        self.names = list(leaves.leaves(world))
        self.computes = bool(jax.eval_shape(leaves.computed, world))
        for name in listed:
            if not within(self.names, [name]):
                require_choice("field", name, self.names)

    def read(self, worlds: PyTree) -> Values:
        return {name: x[:, None] for name, x in leaves.leaves(worlds).items()}

    def numbers(self, worlds: PyTree, wanted: Wanted) -> Values:
        """What may hold a place, at one time."""
        found = leaves.leaves(worlds)
        if self.computes:
            found |= engine_worlds.each(self.env, _computed, worlds)
        return {k: x[:, None] for k, x in found.items() if wanted(x.shape[1:], x.dtype.kind)}

    def written(self, worlds: PyTree, values: Values) -> PyTree:
        return leaves.replaced(worlds, {name: x[:, 0] for name, x in values.items()})

    def holds(self, test: Callable[[Any], Any], worlds: PyTree) -> Bool[np.ndarray, " n"]:
        return engine_worlds.each(self.env, lambda _, world: test(world), worlds).astype(bool)

    def may_resize(self, name: str) -> bool:
        return False

    def forget(self) -> None:
        pass


Fields = TracedFields | GymnasiumFields


def fields_of(env: Env, listed: Sequence[str]) -> Fields:
    return (GymnasiumFields if isinstance(env, GymnasiumEnv) else TracedFields)(env, listed)  # type: ignore[arg-type]


def within(names: Sequence[str], listed: Sequence[str]) -> list[str]:
    """Those that are listed, or that are part of something listed."""
    return [x for x in names if any(x == y or x.startswith(f"{y}.") for y in listed)]


class Watcher:
    """Hears of an episode's steps, and keeps its actions, its rewards and whatever moves."""

    def __init__(self, fields: Fields, starts: PyTree, wanted: Wanted | None) -> None:
        self.fields, self.starts, self.wanted = fields, starts, wanted
        traced = wanted and isinstance(fields, TracedFields)
        self.first = fields.numbers(starts, wanted=wanted) if wanted and traced else {}
        self.parts: list[tuple[Any, Values, Values]] = []  # where, what was done, what moved

    def __call__(self, steps: Steps) -> None:
        kept: Any = {"action": steps.action, "reward": steps.after.reward}
        now = self.fields.numbers(steps.after.world, wanted=self.wanted) if self.first else {}  # type: ignore[arg-type]
        moved = {k: x[:, 0] for k, x in now.items() if (x != self.first[k][steps.episode]).any()}
        self.parts.append(((steps.episode, steps.time), kept, moved))

    def table(self, name: str, steps: np.ndarray) -> np.ndarray:
        """Of "action" or "reward", as [episodes, steps, ...], with 0 after an episode's end."""
        like = self.parts[0][1][name]
        found = np.zeros((len(steps), steps.max(), *like.shape[1:]), like.dtype)
        for where, part, _ in self.parts:
            found[where] = part[name]
        return found

    def numbers(self, steps: np.ndarray) -> Values:
        """An ended episode stays as it was, and a field that never changes has one time."""
        if isinstance(self.fields, GymnasiumFields):
            actions = [x[:n] for x, n in zip(self.table("action", steps), steps, strict=True)]
            return self.fields.numbers(self.starts, actions, self.wanted)
        found, times = dict(self.first), np.minimum(np.arange(steps.max() + 1), steps[:, None])
        for name in self.first:
            if moves := [(where, part[name]) for where, _, part in self.parts if name in part]:
                whole = self.first[name].repeat(times.shape[1], axis=1)
                for (episode, time), values in moves:
                    whole[episode, time + 1] = values
                found[name] = whole[np.arange(len(steps))[:, None], times]
        return found


def _computed(env: Env, world: PyTree) -> PyTree:
    return leaves.computed(world)


def differs(first: np.ndarray, second: np.ndarray) -> Bool[np.ndarray, " n"]:
    """World by world."""
    if first.shape == second.shape and first.dtype.kind == second.dtype.kind != "O":
        unequal = (first != second) & ((first == first) | (second == second))  # NaN equals NaN
        return unequal.reshape(len(first), -1).any(axis=1)
    return np.array([not np.array_equal(*x) for x in zip(first[:, 0], second[:, 0], strict=True)])
