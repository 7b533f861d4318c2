"""Short episodes that show whether an environment can be replayed, and which shortcuts are safe."""

import collections
import dataclasses
import hashlib
import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from gmjax.envs.adapters.gymnasium.contents import contents, differing
from gmjax.envs.adapters.gymnasium.episodes import (
    CONFLICT,
    MANY_SEEDS,
    SEEDS,
    Bench,
    actions,
    change,
    episode,
    origin,
    played,
    starts_for,
    tour,
)
from gmjax.envs.adapters.gymnasium.pool import Shortcuts
from gmjax.envs.adapters.gymnasium.simulator import Simulator, Task, layers
from gmjax.envs.adapters.gymnasium.snapshot import Snapshot
from gmjax.envs.adapters.gymnasium.spaces import Format, spec_of
from gmjax.envs.adapters.gymnasium.staleness import require_fresh_view
from gmjax.envs.contract import UNKNOWN_SPLIT
from gmjax.errors import InputError

_CONTROL = "the control split"
_SEEDS_FOR_A_LIMIT = range(64)
_HEADROOM = 2  # above the longest limit that was met, where they differ


def with_formats(simulator: Simulator, known: dict[str, Any]) -> None:
    """Gives its task the form of the observations, and of each reading that is not `known`."""
    _refuse_running_statistics(simulator.env)
    simulator.arrange(origin(CONFLICT, 0))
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
        simulator.move(next(actions(simulator, 0)))
        formats[name] = Format(_spec(name, simulator.value(name)))


def with_what_it_has(simulator: Simulator) -> Task:
    """Its task with the number of flags that `reached` gives, and no split that it lacks."""
    simulator.after(origin(CONFLICT, 0), next(actions(simulator, 0)))
    starts = dict(simulator.task.starts)
    try:
        with Bench(simulator.task) as bench:
            lacks = _start_alike(bench, _CONTROL)
    except InputError as error:
        if not (lacks := isinstance(error.__cause__, UNKNOWN_SPLIT)):
            raise
    if lacks:
        del starts[_CONTROL]
    return dataclasses.replace(simulator.task, starts=starts, flags=simulator.flags)


def time_limit(task: Task) -> int:
    """The user's limit or the environment's own, at which it ends an episode by itself."""
    with Bench(task) as bench:
        simulator = bench.new()
        built = simulator.own_limit()

        def met(seeds: Iterable[int]) -> set[int | None]:
            found = set()
            for start, seed in itertools.product(task.starts, seeds):
                simulator.arrange(origin(start, seed))
                found.add(simulator.own_limit())
            return found

        if built and met(SEEDS) == {built}:
            return min(built, task.wanted_steps or built)
        if task.wanted_steps:
            return task.wanted_steps
        if None in (limits := met(_SEEDS_FOR_A_LIMIT)):
            raise InputError("This environment has no TimeLimit. Give max_steps.")
        return max(filter(None, limits)) * (_HEADROOM if len(limits) > 1 else 1)


def sample_digest(task: Task) -> str:
    """Of what a new simulator shows in a few episodes from each start, and under each change."""
    with Bench(task) as bench:
        return hashlib.sha256(b"".join(tour(bench.new(), _read_all))).hexdigest()[:16]


def shortcuts(task: Task) -> Shortcuts:
    """Refuses a task whose replays would be wrong, and finds the faster ways that are right."""
    with Bench(task) as bench:
        _require_repeating(bench)
        _require_true_view(bench.new())
        _require_forgetful_wrappers(bench.new())
        require_fresh_view(task)
        reuse = _reuse(bench)
        return Shortcuts(reuse, _copy_from(bench, reuse))


def mistakes(task: Task) -> Iterator[str]:
    """What would not stop a diagnosis, but would empty it."""
    with Bench(task) as bench:
        advice = (
            "It must change env.unwrapped in place: what it returns is not used, and an "
            "attribute that it sets on a wrapper does not reach the environment."
        )
        if _start_alike(bench, CONFLICT):
            yield f"stage leaves the gm and conflict splits the same. {advice}"
        for name in task.changes:
            simulator, tried = bench.new(), False
            for _ in starts_for(simulator, name) if not name.startswith("contrast") else ():
                before, tried = _state(simulator), True
                simulator.move(change(name))
                if _state(simulator) != before:
                    break
            else:
                if tried:
                    yield f"{name} changes nothing. {advice}"


def _state(simulator: Simulator) -> object:
    return simulator.seen, contents(simulator.env.unwrapped)


def _start_alike(bench: Bench, start: str) -> bool:
    """Whether a split begins as the gm split does, under every seed that is tried."""
    pair = bench.new(), bench.new()
    for seed in MANY_SEEDS:
        for simulator, name in zip(pair, ("the gm split", start), strict=True):
            simulator.start(origin(name, seed))
        if _state(pair[0]) != _state(pair[1]):
            return False
    return True


def _start_of(task: Task, reading: str) -> str:
    """A behaviour test's `watch` needs the marks of its `setup`."""
    setup = reading.replace("watch of", "setup of", 1)
    return setup if setup != reading and setup in task.starts else CONFLICT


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


def _require_repeating(bench: Bench) -> None:
    def global_generators() -> tuple[bytes, object]:
        _, words, place, *_ = np.random.get_state()  # type: ignore[misc]
        return np.append(words, place).tobytes(), random.getstate()

    first, second, read, beside, other = (bench.new() for _ in range(5))
    before = global_generators()
    alone, again = tour(first), tour(second)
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
        episode(other, CONFLICT, seed) for seed in itertools.count(100)
    )
    if alone != tour(beside, lambda _: next(neighbour)[:0]):
        raise InputError(
            "An episode changes when another copy of the environment is played beside it."
            + (f"{cause} {advice}" if used else " Keep its state on self, not on the class.")
        )
    if alone != tour(read, lambda simulator: _read_all(simulator)[:0]):
        names = ", ".join(["observe", *bench.task.readings])
        raise InputError(
            f"An episode changes when it is looked at. One of these must not change the "
            f"environment, nor draw from its np_random: {names}."
        )


def _require_true_view(simulator: Simulator) -> None:
    """After an edit the agent is shown `observe`, and must not be able to tell that from a step."""
    observations = simulator.task.formats["observe"]
    for seed in SEEDS:
        steps = episode(simulator, CONFLICT, seed)
        next(steps)
        first = simulator.seen
        for _ in steps:
            stepped, looked = (observations.unpack([x]) for x in (simulator.seen, simulator.look()))
            pairs = zip(jax.tree.leaves(stepped), jax.tree.leaves(looked), strict=True)
            if not all(np.allclose(a, b, 1e-5, 1e-6, equal_nan=True) for a, b in pairs):
                wrappers = [type(layer).__name__ for layer in layers(simulator.env)[:-1]]
                through = f", through {', '.join(wrappers)}" if wrappers else ""
                advice = (
                    "It is stale: it still gives the episode's first observation."
                    if simulator.look() == first
                    else "It must, with no noise of its own; make any other change to "
                    "observations in a wrapper."
                )
                raise InputError(
                    f"observe does not give what step has just returned{through}. {advice}"
                )


def _require_forgetful_wrappers(simulator: Simulator) -> None:
    """A wrapper that holds an observation would show, after an edit, the world from before it."""
    import gymnasium

    wrappers = [
        x
        for i, x in enumerate(layers(simulator.env)[:-1])
        if i != simulator.stack_depth and type(x).step is not gymnasium.ActionWrapper.step
    ]
    simulator.start(origin(CONFLICT, 0))
    before = [contents(wrapper) for wrapper in wrappers]
    for seed in SEEDS:
        taken: list[Any] = [simulator.action for _ in episode(simulator, CONFLICT, seed)]
        for wrapper, old in zip(wrappers, before, strict=True):
            shapes = {np.shape(x) for x in _arrays(wrapper.env.observation_space.sample())}
            for name in differing(old, contents(wrapper)) & vars(wrapper).keys():
                held = _arrays(vars(wrapper)[name])
                held = (x for x in held if not any(np.array_equal(x, action) for action in taken))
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


def _reuse(bench: Bench) -> bool:
    """Whether a snapshot holds all of the environment's state, none being in a server, say."""
    shared = Snapshot.of(bench.new().env).reached
    expected = list(episode(bench.new(), CONFLICT, 0))
    for past in (*bench.task.starts, *bench.task.changes):
        used = bench.new()
        snapshot = Snapshot.of(used.env, shared)
        if past in bench.task.starts:
            collections.deque(episode(used, past, 1), 0)
        elif next(starts_for(used, past), None) is not None:
            used.move(change(past))
        if not (snapshot.is_whole and Snapshot.of(used.env, shared).is_whole):
            return False  # what it has opened since must be closed
        if snapshot.restore() and list(episode(used, CONFLICT, 0)) != expected:
            return False
    return True


def _copy_from(bench: Bench, replays_reuse: bool) -> float:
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
        action = next(actions(original, seed))
        for simulator in (original, replayed, untouched):
            if (start := next(starts_for(simulator, name), None)) is None:
                return float("inf")
            timed("start", simulator.start, origin(CONFLICT, start))
            outcome = timed("step", simulator.move, action)
        if outcome.terminated or outcome.truncated or not original.applies(name):
            return float("inf")
        before = contents(original.env.unwrapped)
        try:
            twin = timed("copy", original.copy)
            same = twin.move(change(name)) == replayed.move(change(name))
        except Exception:  # much that lives in C cannot be copied
            return float("inf")
        same = same and before == contents(original.env.unwrapped)
        if not same or list(played(original, seed)) != list(played(untouched, seed)):
            return float("inf")
    if not seconds:
        return float("inf")
    cost = {name: min(times) for name, times in seconds.items()}
    spare = cost["copy"] - cost["start"] - (0 if replays_reuse else cost["make"])
    return spare / max(cost["step"], 1e-6)
