"""The short random episodes that trials play, and the simulators that they are played in."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gmjax.envs.actions import ActionSpace, Continuous, Discrete
from gmjax.envs.adapters.gymnasium.history import START
from gmjax.envs.adapters.gymnasium.simulator import ACTION, CODE, OUTCOME, Simulator, Task, code
from gmjax.envs.adapters.gymnasium.spaces import action_space
from gmjax.errors import InputError

SEEDS = (1, 2, 3)
MANY_SEEDS = range(32)
CONFLICT = "the conflict split"
_STEPS = 12

Between = Callable[[Simulator], bytes] | None


class Bench(contextlib.ExitStack):
    """Makes simulators, and closes them."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self._made: list[Simulator] = []

    def new(self) -> Simulator:
        made = Simulator(self.task)
        if any(made.env.unwrapped is other.env.unwrapped for other in self._made):
            raise InputError("make must build a new environment each time it is called.")
        self._made.append(made)
        self.callback(made.close)
        return made


def origin(start: str, seed: int) -> bytes:
    return START.pack(code(start), 2 * seed, 0)


def change(name: str) -> bytes:
    return CODE.pack(code(name))


def actions(simulator: Simulator, seed: int) -> Iterator[bytes]:
    space: ActionSpace = action_space(simulator.space)
    rng = np.random.default_rng(seed)
    while True:
        if isinstance(space, Continuous):
            action = rng.standard_normal(space.size, np.float32)
        else:
            sizes = [space.size] if isinstance(space, Discrete) else space.sizes  # type: ignore[attr-defined]
            action = rng.integers(sizes).astype(np.int32)
        yield CODE.pack(ACTION) + action.tobytes()


def episode(
    simulator: Simulator, start: str, seed: int, between: Between = None
) -> Iterator[bytes]:
    yield OUTCOME.pack(*simulator.start(origin(start, seed))) + simulator.seen
    yield from played(simulator, seed, between)


def played(simulator: Simulator, seed: int, between: Between = None) -> Iterator[bytes]:
    """What each of a few random steps leads to. `between` runs before each."""
    for action in itertools.islice(actions(simulator, seed), _STEPS):
        extra = between(simulator) if between else b""
        outcome = simulator.move(action)
        yield OUTCOME.pack(*outcome) + simulator.seen + extra
        if outcome.terminated or outcome.truncated:
            return


def tour(simulator: Simulator, between: Between = None) -> list[bytes]:
    """A few episodes from each start, and under each change."""
    task = simulator.task
    found: list[bytes] = []
    for start, seed in itertools.product(task.starts, SEEDS):
        found += episode(simulator, start, seed, between)
    for name in task.changes:
        for seed in itertools.islice(starts_for(simulator, name), 2):
            found.append(OUTCOME.pack(*simulator.move(change(name))) + simulator.seen)
            # A world without its goal is only looked at, and need not be able to step.
            found += played(simulator, seed) if name.startswith("The edit") else ()
    return found


def bank_start(task: Task) -> str:
    return "bank_candidate" if "bank_candidate" in task.starts else CONFLICT


def starts_for(simulator: Simulator, change: str) -> Iterator[int]:
    """Puts the simulator in one conflict after another that the change applies to."""
    start = bank_start(simulator.task)
    for seed in MANY_SEEDS:
        if simulator.start(origin(start, seed)).accepted and simulator.applies(change):
            yield seed
