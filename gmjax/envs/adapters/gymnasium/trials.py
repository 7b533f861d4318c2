"""Short episodes that show whether an environment can be replayed, and which shortcuts are safe."""

import collections
import dataclasses
import hashlib
import itertools
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gmjax.envs.actions import ActionSpace, Continuous, Discrete
from gmjax.envs.adapters.gymnasium.contents import contents, differing
from gmjax.envs.adapters.gymnasium.pool import Shortcuts
from gmjax.envs.adapters.gymnasium.simulator import (
    ACTION,
    CODE,
    OUTCOME,
    START,
    Simulator,
    Task,
    code,
    layers,
)
from gmjax.envs.adapters.gymnasium.spaces import Format, action_space, spec_of
from gmjax.errors import InputError

_STEPS = 12
_SEEDS = (1, 2, 3)
_SEEDS_FOR_A_CHANGE = range(32)  # of which the first that it applies to are tried
_CONFLICT = "the conflict split"


def origin(start: str, seed: int) -> bytes:
    return START.pack(code(start), 2 * seed, 0)


def with_formats(simulator: Simulator, known: dict[str, Any]) -> Task:
    """The task with the form of its observations, and of each reading whose spec is not `known`."""
    _refuse_running_statistics(simulator.env)
    simulator.arrange(origin(_CONFLICT, 0))
    seen, env = simulator.observed(), simulator.env
    framed = env if simulator.stack_depth is None else layers(env)[simulator.stack_depth + 1]
    try:
        Format(spec_of(framed.observation_space.sample())).pack(seen)
        spec, own_view = spec_of(env.observation_space.sample()), False
    except ValueError as error:
        if framed is not env:
            raise InputError(
                "Under FrameStackObservation, observe must give one frame, as the environment "
                f"inside it does; it gives {error}."
            ) from None
        spec, own_view = _spec("observe", seen), True
    formats = {"observe": Format(spec)} | {name: Format(x) for name, x in known.items()}
    simulator.task = dataclasses.replace(simulator.task, formats=formats, own_view=own_view)
    for name in simulator.task.readings.keys() - known.keys():
        simulator.start(origin(_start_of(simulator.task, name), 0))
        simulator.move(next(_actions(action_space(simulator.space), 0)))
        formats[name] = Format(_spec(name, simulator.value(name)))
    return simulator.task


def sample_digest(task: Task) -> str:
    """Of what a new simulator shows in a few episodes from each start, and under each change."""
    with _Bench(task) as bench:
        return hashlib.sha256(b"".join(_tour(bench.new(), _read_all))).hexdigest()[:16]


def shortcuts(task: Task) -> Shortcuts:
    """Refuses a task whose replays would be wrong, and finds the faster ways that are right."""
    with _Bench(task) as bench:
        _require_repeating(bench)
        _require_true_view(bench.new())
        _require_forgetful_wrappers(bench.new())
        reuse, lasting = _reuse(bench)
        return Shortcuts(reuse, lasting, _copy_from(bench, reuse and not lasting))


def mistakes(task: Task) -> Iterator[str]:
    """What would not stop a diagnosis, but would empty it."""
    with _Bench(task) as bench:

        def state(simulator: Simulator) -> object:
            return simulator.seen, contents(simulator.env.unwrapped)

        advice = (
            "It must change env.unwrapped in place: what it returns is not used, and an "
            "attribute that it sets on a wrapper does not reach the environment."
        )
        gm, conflict = bench.new(), bench.new()
        for seed in _SEEDS_FOR_A_CHANGE:
            gm.start(origin("the gm split", seed))
            conflict.start(origin(_CONFLICT, seed))
            if state(gm) != state(conflict):
                break
        else:
            yield f"stage leaves the gm and conflict splits the same. {advice}"
        for name in task.changes:
            simulator, tried = bench.new(), False
            for _ in _starts_for(simulator, name) if not name.startswith("contrast") else ():
                before, tried = state(simulator), True
                simulator.move(_change(name))
                if state(simulator) != before:
                    break
            else:
                if tried:
                    yield f"{name} changes nothing. {advice}"


class _Bench:
    """Makes simulators, and closes them."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._made: list[Simulator] = []

    def new(self) -> Simulator:
        made = Simulator(self.task)
        if any(made.env.unwrapped is other.env.unwrapped for other in self._made):
            raise InputError("make must build a new environment each time it is called.")
        self._made.append(made)
        return made

    def __enter__(self) -> "_Bench":
        return self

    def __exit__(self, *error: object) -> None:
        for simulator in self._made:
            simulator.close()


def _episode(
    simulator: Simulator, start: str, seed: int, between: Callable[[Simulator], bytes] | None = None
) -> Iterator[bytes]:
    yield OUTCOME.pack(*simulator.start(origin(start, seed))) + simulator.seen
    yield from _played(simulator, seed, between)


def _played(
    simulator: Simulator, seed: int, between: Callable[[Simulator], bytes] | None = None
) -> Iterator[bytes]:
    """What each of a few random steps leads to. `between` runs before each."""
    for action in itertools.islice(_actions(action_space(simulator.space), seed), _STEPS):
        extra = between(simulator) if between else b""
        outcome = simulator.move(action)
        yield OUTCOME.pack(*outcome) + simulator.seen + extra
        if outcome.terminated or outcome.truncated:
            return


def _tour(simulator: Simulator, between: Callable[[Simulator], bytes] | None = None) -> list[bytes]:
    task = simulator.task
    found: list[bytes] = []
    for start, seed in itertools.product(task.starts, _SEEDS):
        found += _episode(simulator, start, seed, between)
    for name in task.changes:
        for seed in itertools.islice(_starts_for(simulator, name), 2):
            found.append(OUTCOME.pack(*simulator.move(_change(name))) + simulator.seen)
            # A world without its goal is only looked at, and need not be able to step.
            found += _played(simulator, seed) if name.startswith("The edit") else ()
    return found


def _actions(space: ActionSpace, seed: int) -> Iterator[bytes]:
    rng = np.random.default_rng(seed)
    while True:
        if isinstance(space, Continuous):
            action = rng.standard_normal(space.size, np.float32)
        else:
            sizes = [space.size] if isinstance(space, Discrete) else space.sizes  # type: ignore[attr-defined]
            action = rng.integers(sizes).astype(np.int32)
        yield CODE.pack(ACTION) + action.tobytes()


def _change(name: str) -> bytes:
    return CODE.pack(code(name))


def _starts_for(simulator: Simulator, change: str) -> Iterator[int]:
    """Puts the simulator in one conflict after another that the change applies to."""
    start = "bank_candidate" if "bank_candidate" in simulator.task.starts else _CONFLICT
    for seed in _SEEDS_FOR_A_CHANGE:
        if simulator.start(origin(start, seed)).accepted and simulator.applies(change):
            yield seed


def _start_of(task: Task, reading: str) -> str:
    """A behaviour test's `watch` needs the marks of its `setup`."""
    setup = reading.replace("watch of", "setup of", 1)
    return setup if setup != reading and setup in task.starts else _CONFLICT


def _read_all(simulator: Simulator) -> bytes:
    names = [name for name in simulator.task.readings if not name.startswith("watch of")]
    return simulator.look() + b"".join(map(simulator.read, names))


def _spec(name: str, value: Any) -> Any:
    try:
        spec = spec_of(value)
    except ValueError as error:
        raise InputError(
            f"{name} gives {error}. Return an array, or a dictionary of arrays."
        ) from None
    if not jax.tree.leaves(spec):
        raise InputError(f"{name} gives nothing. Return an array, or a dictionary of arrays.")
    return spec


def _refuse_running_statistics(env: Any) -> None:
    for layer in layers(env)[:-1]:
        if getattr(layer, "update_running_mean", False):
            raise InputError(
                f"{type(layer).__name__} learns from each episode, so none can be replayed. Give "
                "it the statistics from training and set update_running_mean = False, or drop it."
            )


def _require_repeating(bench: _Bench) -> None:
    def global_generators() -> tuple[bytes, object]:
        _, words, place, *_ = np.random.get_state()  # type: ignore[misc]
        return np.append(words, place).tobytes(), random.getstate()

    first, second, read, beside, other = (bench.new() for _ in range(5))
    before = global_generators()
    alone, again = _tour(first), _tour(second)
    used = [
        name
        for name, old, new in zip(("np.random", "random"), before, global_generators(), strict=True)
        if old != new
    ]
    cause = f" It uses the global generator of {' and '.join(used)}." if used else ""
    advice = (
        "Draw only from env.np_random, which super().reset(seed=seed) seeds, and in stage from rng."
    )
    if alone != again:
        raise InputError(
            f"The environment does not repeat under one seed, so it cannot be replayed.{cause} "
            + advice
        )
    neighbour = itertools.chain.from_iterable(
        _episode(other, _CONFLICT, seed) for seed in itertools.count(100)
    )
    if alone != _tour(beside, lambda _: next(neighbour)[:0]):
        raise InputError(
            "An episode changes when another copy of the environment is played beside it."
            + (f"{cause} {advice}" if used else " Keep its state on self, not on the class.")
        )
    if alone != _tour(read, lambda simulator: _read_all(simulator)[:0]):
        names = ", ".join(["observe", *bench.task.readings])
        raise InputError(
            f"An episode changes when it is looked at. One of these must not change the "
            f"environment, nor draw from its np_random: {names}."
        )


def _require_true_view(simulator: Simulator) -> None:
    """After an edit the agent is shown `observe`, and must not be able to tell that from a step."""
    observations = simulator.task.formats["observe"]
    for seed in _SEEDS:
        for _ in itertools.islice(_episode(simulator, _CONFLICT, seed), 1, None):
            stepped, looked = (observations.unpack([x]) for x in (simulator.seen, simulator.look()))
            pairs = zip(jax.tree.leaves(stepped), jax.tree.leaves(looked), strict=True)
            if not all(np.allclose(a, b, 1e-5, 1e-6, equal_nan=True) for a, b in pairs):
                wrappers = [type(layer).__name__ for layer in layers(simulator.env)[:-1]]
                through = f", through {', '.join(wrappers)}" if wrappers else ""
                raise InputError(
                    f"observe does not give what step has just returned{through}. It must, with "
                    "no noise of its own; make any other change to observations in a wrapper."
                )


def _require_forgetful_wrappers(simulator: Simulator) -> None:
    """A wrapper that holds an observation would show, after an edit, the world from before it."""
    wrappers = [x for i, x in enumerate(layers(simulator.env)[:-1]) if i != simulator.stack_depth]
    simulator.start(origin(_CONFLICT, 0))
    before = [contents(wrapper) for wrapper in wrappers]
    for seed in _SEEDS:
        collections.deque(_episode(simulator, _CONFLICT, seed), 0)
        for wrapper, old in zip(wrappers, before, strict=True):
            shapes = {np.shape(x) for x in _arrays(wrapper.env.observation_space.sample())}
            for name in differing(old, contents(wrapper)) & vars(wrapper).keys():
                held = [x for x in _arrays(vars(wrapper)[name]) if x is not simulator.action]
                if any(x.shape in shapes or x.shape[1:] in shapes for x in held):
                    raise InputError(
                        f"The wrapper {type(wrapper).__name__} keeps earlier observations in "
                        f"{name}, which stage and the edits would leave stale. Only one "
                        "FrameStackObservation, Gymnasium's own, can be kept up to date."
                    )


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray) and value.ndim:
        yield value
    elif isinstance(value, dict | tuple | list | collections.deque):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _arrays(part)


def _reuse(bench: _Bench) -> tuple[bool, frozenset[str]]:
    """Whether a reset forgets earlier episodes, and the changes that it does not undo.

    Much of a state is never seen in a short episode, so the attributes are compared as well.
    """
    task = bench.task

    def restarted(simulator: Simulator, start: str) -> dict[str, bytes | None]:
        simulator.start(origin(start, 0))
        return {
            f"{depth} {name}": digest
            for depth, layer in enumerate(reversed(layers(simulator.env)))
            for name, digest in contents(layer).items()
        }

    fresh = {start: bench.new() for start in task.starts}
    states = {start: restarted(x, start) for start, x in fresh.items()}
    episodes = {start: list(_played(x, 0)) for start, x in fresh.items()}
    used = bench.new()
    # Clocks differ whatever came before, and so do a wrapper's records of its episodes.
    twice = [restarted(used, _CONFLICT) for _ in range(2)]
    records = {name for name in differing(*twice) if not name.startswith("0 ")}
    noise = differing(states[_CONFLICT], twice[0]) | records

    def forgets(simulator: Simulator, past: Callable[[], object]) -> bool:
        for start in task.starts:
            past()
            if differing(restarted(simulator, start), states[start]) - noise:
                return False
        return True

    def plays_alike(simulator: Simulator, past: Callable[[], object]) -> bool:
        for start in task.starts:
            past()
            if list(_episode(simulator, start, 0))[1:] != episodes[start]:
                return False
        return True

    for start in task.starts:
        if not forgets(used, lambda s=start: [used.start(origin(s, x)) for x in _SEEDS]):  # type: ignore[misc]
            return False, frozenset()
    if not plays_alike(used, lambda: list(_episode(used, _CONFLICT, 1))):
        return False, frozenset()

    def lasts(name: str) -> bool:
        simulator = bench.new()

        def changed() -> None:
            for _ in itertools.islice(_starts_for(simulator, name), 2):
                simulator.move(_change(name))

        tried = any(True for _ in _starts_for(simulator, name))
        return not (tried and forgets(simulator, changed) and plays_alike(simulator, changed))

    opaque = any(x is None and name not in noise for name, x in states[_CONFLICT].items())
    return True, frozenset(name for name in task.changes if opaque or lasts(name))


def _copy_from(bench: _Bench, replays_reuse: bool) -> float:
    """Either way gives the same observation, so the clock may choose between them."""
    task = bench.task
    seconds: dict[str, list[float]] = collections.defaultdict(list)

    def timed(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        begun = time.thread_time()
        result = work(*arguments)
        seconds[name].append(time.thread_time() - begun)
        return result

    for seed, name in enumerate(task.changes):
        original, replayed, untouched = (timed("make", bench.new) for _ in range(3))
        action = next(_actions(action_space(original.space), seed))
        for simulator in (original, replayed, untouched):
            if (start := next(_starts_for(simulator, name), None)) is None:
                return float("inf")
            timed("start", simulator.start, origin(_CONFLICT, start))
            outcome = timed("step", simulator.move, action)
        if outcome.terminated or outcome.truncated or not original.applies(name):
            return float("inf")
        before = contents(original.env.unwrapped)
        try:
            twin = timed("copy", original.copy)
            same = twin.move(_change(name)) == replayed.move(_change(name))
        except Exception:  # much that lives in C cannot be copied
            return float("inf")
        same = same and before == contents(original.env.unwrapped)
        if not same or list(_played(original, seed)) != list(_played(untouched, seed)):
            return float("inf")
    if not seconds:
        return float("inf")
    cost = {name: min(times) for name, times in seconds.items()}
    spare = cost["copy"] - cost["start"] - (0 if replays_reuse else cost["make"])
    return spare / max(cost["step"], 1e-6)
