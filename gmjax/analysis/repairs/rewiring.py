"""New readouts on a frozen trunk: training them by cloning, and playing them on unseen levels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from gmjax.agents import Agent
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.actors import Playing, stacked
from gmjax.analysis.engine.cover import side_by_side
from gmjax.analysis.engine.encoding import read_out_one, stored
from gmjax.analysis.engine.playing import Outcomes, play
from gmjax.analysis.engine.rows import concatenate, length, take
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.repairs.curriculum import Curriculum, gather, taught, unseen_levels
from gmjax.analysis.study import PAPER_CLONING_RATE, Study
from gmjax.envs.actions import ActionSpace
from gmjax.envs.contract import Env, select
from gmjax.errors import InputError
from gmjax.kernels import Distribution
from gmjax.runtime import progress, seeds
from gmjax.training.cloning import Student, clone, std_would_drift, unmoved_as_own

_MAX_ACTIVATION_BYTES = 20 << 30
# At a high, constant rate a readout on an untrained trunk swings from one update to the next, so
# that rounding alone can halve the floor. The rate falls to 0 over this last share of the updates.
_SETTLING = 0.2
_SLOTS = 6  # readouts that play at once; a fixed number, so that all trunks share one program


class Trial(NamedTuple):
    """Greedy episodes of one readout on the unseen levels of a split."""

    readout: Student | None  # None is the agent's own
    split: str = "conflict"
    misled: bool = False  # it sees the world under the goal edit
    cue_removed: bool = False  # it sees the world without the goal's cue


class Trunk:
    """An agent's layers up to its last two sites, `early` ("pre") and `late` ("fc").

    The data are encoded once and stay on the device, however many readouts learn from them.
    Readouts play greedily here. With `keeps_std` they also have the agent's own std, for a user who
    will sample from them.
    """

    def __init__(
        self, study: Study, curriculum: Curriculum, agent: Agent, keeps_std: bool = False
    ) -> None:
        self.study, self.curriculum, self.agent = study, curriculum, agent
        self._keeps_std = keeps_std
        self.early, self.late = sites = agent.network.site_names[-2:]
        self._count = length(curriculum.worlds)
        self._more = max(1, self._count // 4)  # in each round of DAgger
        self._room = self._count + study.sizes.dagger_rounds * self._more
        # The frames without the goal are held beside the data.
        needed = 2 * 4 * self._room * sum(math.prod(agent.sites[site]) for site in sites)
        if needed > _MAX_ACTIVATION_BYTES:
            raise InputError(
                f"The cloning data's activations would take {needed / 2**30:.0f} GiB, past the "
                f"limit of {_MAX_ACTIVATION_BYTES >> 30}. Lower cloning_frames."
            )
        self._fresh = agent.reinitialized(study.key("new readout")).params
        self._order = seeds.words(study.key("cloning order"))
        self._data = stored(study.env, agent, curriculum.worlds, self._room)

    def lesson(
        self, site: str, trained_from: str | None = None, hidden: bool = False, targets: Any = None
    ) -> Callable[[], Student]:
        """The job that clones the agent's own layers after `site`, from untrained weights.

        Those before `trained_from` stay untrained. With `hidden`, the frames lose the goal while
        the labels stay, so that only goal-blind habits are learnt. `targets` replace the
        teacher's labels.
        """
        fresh = {layer: self._fresh[layer] for layer in self.agent.readout_layers(site)}
        trained = {layer: fresh[layer] for layer in self.agent.readout_layers(trained_from or site)}
        frozen = self.agent.replace(params={**self.agent.params, **fresh})
        data = self._without_goal if hidden else self._data
        return functools.partial(
            self._cloned, Student(trained, frozen, own_layers(site)), site, data, targets
        )

    def linear_lesson(self) -> Callable[[], Student]:
        """One linear layer on the early site and the body state: too few to relearn the task."""
        student = Student(self._linear_zeros(), None, _linear(self.study.env.actions))
        return functools.partial(self._cloned, student, self.early, self._data)

    def relabelled(self, student: Student, site: str) -> Student:
        """DAgger: each round the teacher labels the states that the student itself gets into."""
        study, targets = self.study, self.curriculum.targets
        for index in range(study.sizes.dagger_rounds):
            driver = Playing(self.as_agent(student))
            visited = gather(study, f"dagger {index}", driver, self._more, greedy=True)
            if length(visited):
                self._data = stored(
                    study.env, self.agent, visited, self._room, self._data, length(targets)
                )
                targets = concatenate(
                    [targets, taught(study.env, self.curriculum.teacher, visited)]
                )
            student = self._cloned(student, site, self._data, targets)
        return student

    def examine(self, trials: Sequence[Trial]) -> list[Outcomes]:
        """In few batches, so that the trials share each world's pass through the trunk."""
        readouts = list(dict.fromkeys(trial.readout for trial in trials))
        own = [x for x in readouts if x is None or x.frozen is not None]
        if len(own) > _SLOTS:
            later = [trial.readout in own[_SLOTS:] for trial in trials]
            parts = [
                iter(self.examine([x for x, y in zip(trials, later, strict=True) if y == part]))
                for part in (False, True)
            ]
            return [next(parts[part]) for part in later]
        study, layers = self.study, self.agent.readout_layers(self.early)
        linear = next((x for x in readouts if x not in own), None)
        params = [self.as_agent(x).params if x else self.agent.params for x in own] or [
            self.agent.params
        ]
        slots = tuple({name: x[name] for name in layers} for x in (params * _SLOTS)[:_SLOTS])
        actor = _Readouts(self.agent, slots, linear.weights if linear else self._linear_zeros())
        banks = [unseen_levels(study, trial.split) for trial in trials]
        sizes = [len(bank) for bank in banks]
        slot = [own.index(x.readout) if x.readout in own else _SLOTS for x in trials]
        choices = (
            np.array(slot, np.int32).repeat(sizes),
            np.repeat([x.misled for x in trials], sizes),
            np.repeat([x.cue_removed for x in trials], sizes),
        )
        # Trials of one level lie together, where they find each other's worlds in the table.
        order = np.argsort(np.concatenate([np.arange(size) for size in sizes]), kind="stable")
        states, choices = take((concatenate(bank.states for bank in banks), choices), order)
        with progress.task(f"Readouts of {self.agent.name} play", len(order)) as advance:
            ended = play(
                study.env, actor, states, 0, True, study.max_steps, own=choices, advance=advance
            )
        rows = np.split(np.argsort(order), np.cumsum(sizes)[:-1])
        return [take(ended, part) for part in rows]

    def as_agent(self, student: Student) -> Agent:
        return self.agent.replace(params={**student.frozen.params, **student.weights})

    @functools.cached_property
    def _without_goal(self) -> PyTree:
        env = self.study.env
        frames = self.study.cached(
            ("hidden", self.curriculum),
            lambda: worlds.each(env, "hide_goal", self.curriculum.worlds),
        )
        return stored(env, self.agent, frames, self._room)

    def _linear_zeros(self) -> tuple[np.ndarray, np.ndarray]:
        inputs = self._data[0][self.early], *jax.tree.leaves(self._data[1])
        width, size = sum(math.prod(x.shape[1:]) for x in inputs), self.study.env.actions.size
        return np.zeros((width, size), np.float32), np.zeros(size, np.float32)

    def _cloned(self, student: Student, site: str, data: PyTree, targets: Any = None) -> Student:
        targets = self.curriculum.targets if targets is None else targets
        count, sizes, h = length(targets), self.study.sizes, data[0][site]
        padded = take(targets, np.minimum(np.arange(len(h)), count - 1))
        lessons = h, data[1], padded
        fit = functools.partial(
            clone,
            student,
            lessons,
            count,
            self._order,
            self.curriculum.epochs(sizes.cloning_epochs, sizes),
            sizes.cloning_rate,
            decay=_SETTLING if sizes.cloning_rate > PAPER_CLONING_RATE else 0.0,
        )
        if not self._keeps_std:
            return fit()
        fresh, layers = (
            {name: x[name] for name in student.weights} for x in (self._fresh, self.agent.params)
        )
        own = Student(layers, self.agent, student.apply)
        fitted = fit(std_of=own if std_would_drift(student, own, lessons, count) else None)
        return Student(unmoved_as_own(fitted.weights, fresh, layers), fitted.frozen, fitted.apply)


def learnt(lessons: dict[str, Callable[[], Student]]) -> dict[str, Student]:
    names = progress.each("Cloning readouts", list(lessons))
    return dict(zip(names, side_by_side(list(lessons.values())), strict=True))


class _Readouts(Playing):
    """Each episode carries the index of its readout, and the two flags of its `Trial`."""

    slots: tuple[PyTree, ...]  # the layers after the early site
    linear: PyTree  # which has the last index

    def views(self, env: Env, world: PyTree, own: tuple[Array, ...]) -> tuple[PyTree, Array]:
        if not env.actions.arrives and (edit := main_edit(env, "goal")):
            world = select(own[1] & edit.applies(world), edit.apply(world), world)
        if env.provides("remove_goal_cue"):
            world = select(own[2], env.remove_goal_cue(world), world)
        return super().views(env, world, own)

    def see(self, env: Env, worlds: PyTree) -> PyTree:
        early = self.agent.network.site_names[-2:][0]
        observation = jax.vmap(env.render)(worlds)
        seen = self.agent.encode(observation, early), self.agent.context(observation)

        def read(layers: PyTree) -> Distribution:
            return jax.vmap(Student(layers, self.agent, own_layers(early)))(*seen)

        own = jax.lax.map(read, stacked(*self.slots))
        linear = jax.vmap(Student(self.linear, None, _linear(env.actions)))(*seen)
        actions = jnp.concatenate([own.mode(), linear.mode()[None]])
        finite = own.is_finite().all(axis=0) & linear.is_finite()
        return jnp.moveaxis(actions, 0, 1), finite

    def act(self, env: Env, seen: PyTree, world: PyTree, own: tuple[Array, ...]) -> Distribution:
        actions, finite = take(seen, 0)
        certain = env.actions.certain_of(actions[own[0]])
        return jax.tree.map(lambda x: jnp.where(finite, x, jnp.nan), certain)


@functools.cache  # one function for each site, so that all trunks share a compiled program
def own_layers(site: str) -> Any:
    def apply(weights: PyTree, agent: Agent, h: Array, context: PyTree) -> Distribution:
        readout = agent.replace(params={**agent.params, **weights}).readout(site)
        return read_out_one(readout, h, context)

    return apply


@functools.cache
def _linear(actions: ActionSpace) -> Any:
    def apply(weights: PyTree, frozen: None, h: Array, context: PyTree) -> Distribution:
        inputs = jnp.concatenate([x.ravel().astype(h.dtype) for x in jax.tree.leaves((h, context))])
        return actions.from_scores(jnp.dot(inputs, weights[0], precision="highest") + weights[1])

    return apply
