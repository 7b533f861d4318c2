"""The fields of batches of a Gymnasium task's worlds. Arrays lead with episodes and time."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gmjax.envs.adapters.gymnasium import attributes
from gmjax.envs.adapters.gymnasium.env import GymnasiumEnv, Replay
from gmjax.envs.adapters.gymnasium.episodes import CONFLICT, SEEDS, Bench, origin
from gmjax.envs.adapters.gymnasium.history import START
from gmjax.envs.adapters.gymnasium.simulator import ACTION, CODE, Patch
from gmjax.errors import require_choice

Values = dict[str, np.ndarray]
_codes = itertools.count(2, 2)


class GymnasiumFields:
    """`names` are those of the attributes that can be replaced, with any that were `listed`."""

    def __init__(self, env: GymnasiumEnv, listed: Sequence[str] = ()) -> None:
        self.env, self.pool = env, env.host.pool
        self.names, self._only_read = env.host.run(self._found, listed)

    def read(self, worlds: Replay) -> Values:
        """At their starts."""

        def look(env: Any) -> dict[str, Any]:
            return {name: attributes.read(env, name) for name in self.names}

        seen = [x[0] for x in self._looked(worlds.origin, look)]
        return {name: stacked([x[name] for x in seen]) for name in self.names}

    def numbers(
        self, worlds: Replay, actions: Sequence[np.ndarray] = (), wanted: Any = None
    ) -> Values:
        """What may hold a place, at the start and after each action. An ended episode stays as it
        was, and a field that never changes has one time. `wanted` takes a shape and a kind."""

        def look(env: Any) -> Values:
            found = {name: attributes.numbers(env, name) for name in names}
            return {name: x for name, x in found.items() if x is not None}

        names = [*self.names, *self._only_read]
        first = self._looked(worlds.origin[:1], look)[0][0]
        names = [k for k, x in first.items() if not wanted or wanted(x.shape, x.dtype.kind)]
        seen = self._looked(worlds.origin, look, actions)
        found = {name: _over_time([[x.get(name) for x in one] for one in seen]) for name in names}
        return {name: x for name, x in found.items() if x is not None}

    def example(self) -> tuple[Values, Values]:
        """`read` and `numbers`, of one world."""
        world: Any = Replay._make([np.frombuffer(origin(CONFLICT, 1), np.uint32)[None], *[0] * 5])
        return self.read(world), self.numbers(world)

    def written(self, worlds: Replay, values: Values) -> Replay:
        """Starts with these fields replaced. They last until `forget`."""
        origins = worlds.origin.copy()
        for row, start in enumerate(origins[:, 0].tolist()):
            origins[row, 0] = code = next(_codes)
            self.pool.task.patches[code] = Patch(start, {k: x[row, 0] for k, x in values.items()})
        return self.env.begun_at(origins, worlds)

    def holds(self, test: Callable[[Any], Any], worlds: Replay) -> np.ndarray:
        return np.array([bool(x[0]) for x in self._looked(worlds.origin, test)])

    def may_resize(self, name: str) -> bool:
        """A list may take another length. An array's is more likely assumed elsewhere."""
        first = np.frombuffer(origin(CONFLICT, 1), np.uint32)[None]
        names = name, name.rpartition(".")[0]
        (((own, holder),),) = self._looked(
            first, lambda env: [isinstance(attributes.get(env, x), list) for x in names]
        )
        return own and not holder

    def forget(self) -> None:
        self.pool.task.patches.clear()

    def _looked(
        self, origins: Any, look: Callable[[Any], Any], actions: Sequence[np.ndarray] = ()
    ) -> list[list[Any]]:
        def one(row: int) -> list[Any]:
            moves = [CODE.pack(ACTION) + x.tobytes() for x in (actions[row] if actions else ())]
            return self.pool.looked_at(START.pack(*origins[row]), moves, look)

        return self.env.host.run(lambda: [one(row) for row in range(len(origins))])

    def _found(self, listed: Sequence[str]) -> tuple[list[str], list[str]]:
        found: dict[str, None] = {}
        lengths: dict[tuple[str, int], set[int]] = collections.defaultdict(set)
        with Bench(self.pool.task) as bench:
            for start, seed in itertools.product(("the gm split", CONFLICT), SEEDS):
                one, twin = (bench.new().after(origin(start, seed)).env for _ in range(2))
                found |= dict.fromkeys(own := attributes.names(one, twin))
                for holder in {name.rpartition(".")[0] for name in own}:
                    if isinstance(crowd := attributes.get(one, holder), list):
                        lengths[holder, seed].add(len(crowd))
                found |= dict.fromkeys(x for x in listed if attributes.get(one, x) is not None)
            only_read = attributes.place_names(one)
        for name in listed:
            require_choice("field", name, found)
        # What is one field in some worlds must not be opened in others.
        whole = {name for name in found if name not in listed} & {
            name.rsplit(".", cut)[0] for name in found if "." in name for cut in (1, 2)
        }
        # A list of objects whose length differs between the splits is replaced whole.
        resized = dict.fromkeys(name for (name, _), each in lengths.items() if len(each) > 1)
        found, whole = found | resized, whole | set(resized)
        inside = [x for x in found if any(x.startswith(f"{y}.") for y in whole)]
        return [x for x in found if x not in inside], only_read + inside


def stacked(values: Sequence[Any]) -> np.ndarray:
    """As [episodes, 1, ...]. Values of several shapes or kinds stay apart, as objects."""
    forms = {(x.shape, x.dtype.kind) if isinstance(x, np.ndarray) else None for x in values}
    if len(forms) == 1 and None not in forms:
        return np.stack(values)[:, None]
    found = np.empty((len(values), 1), object)
    for row, value in enumerate(values):
        found[row, 0] = value
    return found


def _over_time(seen: list[list[np.ndarray | None]]) -> np.ndarray | None:
    """A list of places that grows or shrinks is filled up with NaN."""
    present = [x for one in seen for x in one if x is not None]
    shapes, text = {x.shape for x in present}, {x.dtype.kind == "U" for x in present}
    if len(text) != 1 or len({(len(x), x[1:]) for x in shapes}) != 1:
        return None
    whole = len(shapes) == 1 and len(present) == sum(map(len, seen))
    if not whole and (True in text or len(max(shapes)) == 1 < len(shapes)):
        return None
    kind = np.result_type(*{x.dtype for x in present}) if whole else np.float32
    found = np.empty((len(seen), max(map(len, seen)), *max(shapes)), kind)
    for row, one in enumerate(seen):
        if whole:
            found[row, : len(one)] = one
        for time, value in enumerate([] if whole else one):
            found[row, time] = np.nan
            if value is not None:
                found[row, time, ...][tuple(map(slice, value.shape))] = value
        found[row, len(one) :] = found[row, len(one) - 1]
    return found[:, :1].copy() if (found == found[:, :1]).all() else found
