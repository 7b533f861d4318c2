"""Finds numbers of `observe` that a step brings up to date, and an edit or `stage` does not.

Such a number ignores the change, and shows it after the next step. So does a position, under an
edit of the wind. But a position is state, which later steps build on, while a cached number is
not: an episode that differs in it alone goes on exactly alike.
"""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from gmjax.envs.adapters.gymnasium import episodes
from gmjax.envs.adapters.gymnasium.contents import contents, differing
from gmjax.envs.adapters.gymnasium.episodes import CONFLICT, Bench
from gmjax.envs.adapters.gymnasium.simulator import Change, Simulator, Start, Task
from gmjax.errors import InputError

_TRIALS, _LATER_STEPS = 8, 3

Numbers = Float[np.ndarray, " numbers"]
Mask = Bool[np.ndarray, " numbers"]


class _Trial(NamedTuple):
    """One start under one change, and the same first step with the change and without."""

    start: bytes
    change: bytes
    steps: list[bytes]
    at_once: Mask  # the numbers that the change moves
    late: Mask  # those that differ after the step


def require_fresh_view(task: Task) -> None:
    for name in task.changes:
        _require_fresh(task, name)
    unstaged = dataclasses.replace(task, stage=lambda *_: None, reached=lambda *_: (False, False))
    _require_fresh_start(unstaged, "stage", lambda env, rng: task.stage(env, rng, "conflict"))
    for name, start in task.starts.items():
        if start.arrange is not None:
            _require_fresh_start(task, name, start.arrange)


def _require_fresh_start(task: Task, name: str, arrange: Callable[..., object]) -> None:
    """The last part of a start is tried as a change to the state before it."""
    generators: dict[int, np.random.Generator] = {}

    def keep(env: Any, rng: np.random.Generator) -> tuple[None, bool]:
        generators[id(env)] = rng
        return None, True

    changes = {name: Change(lambda env: arrange(env, generators[id(env)]))}
    starts = {CONFLICT: Start("conflict", keep)}
    _require_fresh(dataclasses.replace(task, starts=starts, changes=changes), name)


def _require_fresh(task: Task, name: str) -> None:
    trials: list[_Trial] = []
    # Some tasks cannot step before `stage`, or without their goal.
    with Bench(task) as bench, contextlib.suppress(InputError):
        changed, plain = bench.new(), bench.new()
        for seed in itertools.islice(episodes.starts_for(bench.new(), name), _TRIALS):
            start = episodes.origin(episodes.bank_start(task), seed)
            steps = list(itertools.islice(episodes.actions(plain, seed), 1 + _LATER_STEPS))
            given = start, episodes.change(name), steps
            trials.append(_Trial(*given, *_effects(changed, plain, *given)))
    if not trials:
        return
    ignoring = ~np.any([trial.at_once for trial in trials], axis=0)
    suspect = [trial for trial in trials if (trial.late & ignoring).any()]
    shown = [x.late & ignoring for x in suspect if _is_cached(task, x, ignoring)]
    if len(shown) > max(1, len(suspect) // 2):
        stale = np.flatnonzero(np.any(shown, axis=0)).tolist()
        places = ", ".join(map(str, stale[:8])) + ", ..." * (len(stale) > 8)
        raise InputError(
            f"observe is {'wholly' if ignoring.all() else 'partly'} stale after "
            f"{name[0].lower()}{name[1:]}: at index {places}, it shows the change only after the "
            "next step. Compute the observation from the state as it is now, or bring the cached "
            "values up to date in stage and in each edit."
        )


def _effects(
    changed: Simulator, plain: Simulator, start: bytes, change: bytes, steps: list[bytes]
) -> tuple[Mask, Mask]:
    for simulator in (changed, plain):
        simulator.start(start)
    changed.move(change)
    at_once = _differs(_numbers(changed), _numbers(plain))
    # A change that draws from the environment's generator must not pass for other noise.
    vars(plain.env.unwrapped)["_np_random"] = copy.deepcopy(changed.env.unwrapped._np_random)
    first, second = changed.move(steps[0]), plain.move(steps[0])
    if any(x.terminated or x.truncated for x in (first, second)):
        return at_once, np.zeros_like(at_once)
    seen = _numbers(changed)
    # The last reward, which some tasks show, is rightly about the past.
    is_reward = ~_differs(seen, first.reward) & ~_differs(_numbers(plain), second.reward)
    return at_once, _differs(seen, _numbers(plain)) & ~is_reward


def _is_cached(task: Task, trial: _Trial, ignoring: Mask) -> bool:
    """Whether an episode can differ in the suspect numbers, and yet go on alike."""

    def changed_later(bench: Bench) -> Simulator:
        return bench.new().after(trial.start, trial.steps[0], trial.change)

    def step_undone(bench: Bench) -> Simulator:
        """With the unchanged episode's values in the attributes that only the step set apart."""
        twin, plain = bench.new().after(trial.start), bench.new()
        before = contents(twin.env.unwrapped)
        twin.move(trial.change)
        own = differing(before, contents(twin.env.unwrapped))
        twin.move(trial.steps[0])
        ours, theirs = twin.env.unwrapped, plain.after(trial.start, trial.steps[0]).env.unwrapped
        for name in (differing(contents(ours), contents(theirs)) - own) & vars(theirs).keys():
            vars(ours)[name] = copy.deepcopy(vars(theirs)[name])
        return twin

    def shows_it(make_twin: Callable[[Bench], Simulator]) -> bool:
        with Bench(task) as bench, contextlib.suppress(Exception):  # a twin may be impossible
            twin = make_twin(bench)
            real = bench.new().after(trial.start, trial.change, trial.steps[0])
            apart = _differs(_numbers(real), _numbers(twin)) & trial.late & ignoring
            return apart.any() and _go_on_alike(real, twin, trial.steps[1:])
        return False

    return shows_it(step_undone) or shows_it(changed_later)


def _go_on_alike(first: Simulator, second: Simulator, steps: list[bytes]) -> bool:
    for step in steps:
        outcomes = first.move(step), second.move(step)
        if _differs(_numbers(first), _numbers(second)).any():
            return False
        if any(x.terminated or x.truncated for x in outcomes):
            break
    return True


def _numbers(simulator: Simulator) -> Numbers:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(simulator.observed())], dtype=float)


def _differs(first: Numbers, second: Numbers | float) -> Mask:
    return ~np.isclose(first, second, 1e-5, 1e-6, equal_nan=True)
