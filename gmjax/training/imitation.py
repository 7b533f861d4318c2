"""The one learner from a teacher, for rewiring and repair: cloning, and then rounds of DAgger."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from gmjax.agents import Agent
from gmjax.engine.encoding import read_out_each, stored
from gmjax.engine.player import blank_linear, early_site, read_linearly
from gmjax.engine.rows import concatenate, length, take
from gmjax.engine.unrolling import Time, unrolled
from gmjax.envs.actions import ActionSpace
from gmjax.envs.contract import Env
from gmjax.errors import InputError
from gmjax.kernels import Distribution, Gaussian
from gmjax.runtime import devices, progress, threads
from gmjax.runtime.compiling import Program, light_jit
from gmjax.runtime.pytrees import register_record
from gmjax.training import recurrence

_UPDATES_AT_ONCE = 1024
_FEWEST_UPDATES = 16
_SAMPLED = 256  # rows, to see whether a std depends on the state
_ADAM = optax.chain(optax.clip_by_global_norm(0.5), optax.scale_by_adam())


class Diverged(InputError):
    """A fit's loss is not finite."""


@dataclasses.dataclass(frozen=True, eq=False)
class Student:
    """An agent of which some weights learn. It reads a site or, with none, the observation."""

    weights: PyTree  # as the agent's `params`, with None for what stays frozen
    frozen: Agent | None
    site: str | None = None
    linear: ActionSpace | None = None  # then it is no agent, but one layer that gives these actions

    @classmethod
    def readout(cls, agent: Agent, site: str) -> Self:
        """The layers after `site` learn."""
        names = agent.readout_layers(site)
        return cls({k: x if k in names else None for k, x in agent.params.items()}, agent, site)

    @classmethod
    def one_layer(cls, agent: Agent, actions: ActionSpace) -> Self:
        """On the last site but one and the body state: too few weights to relearn the task."""
        return cls(blank_linear(agent), None, early_site(agent), actions)

    @property
    def agent(self) -> Agent:
        assert self.frozen is not None
        return self.frozen.replace(params=_by_part(lambda x, y: y if x is None else x, self))

    @property
    def through_time(self) -> bool:
        """Whether its memory is not that of the lessons, so that it must run along episodes."""
        if self.frozen is None or not self.frozen.has_memory:
            return False
        return self.site is None or recurrence.readout_feeds_memory(self.frozen, self.site)

    def like(self, other: Agent) -> Self:
        """The same parts of another agent."""
        theirs = dataclasses.replace(self, frozen=other)
        return theirs.having(_by_part(lambda x, y: None if x is None else y, theirs))

    def having(self, weights: PyTree) -> Self:
        return dataclasses.replace(self, weights=weights)

    def policy(self, seen: PyTree, context: PyTree) -> Distribution:
        """For a batch. Through time that is [lanes, steps], and the time stands by the context."""
        if self.through_time:
            pairs, time = context
            inputs = (pairs[0], time, {self.site: seen}) if self.site else (seen, time, {})
            return recurrence.policies(self.agent, *inputs)
        if self.linear:
            return jax.vmap(functools.partial(read_linearly, self.linear, self.weights))(
                seen, context
            )
        if self.site is None:
            return self.agent.act(seen)[0]
        return read_out_each(self.agent.readout(self.site), seen, context)


register_record(Student, lambda field: field.name in ("weights", "frozen"))


class Lessons(NamedTuple):
    """What a teacher does in some worlds, beside what students see there, kept on the device."""

    seen: PyTree  # by site, if it has any; the rows past those of `targets` are spare
    context: PyTree
    targets: Distribution
    store: Any = None
    time: Time | None = None  # of each row, if they are whole episodes

    @classmethod
    def of(
        cls,
        env: Env,
        trunk: Agent | None,
        worlds: PyTree,
        targets: Any,
        room: int,
        time: Time | None = None,
    ) -> Self:
        """At the last two sites of `trunk`, or with none the observations. All lessons with as much
        `room` for rows share one program."""
        store = functools.partial(_stored, env, trunk, room)
        seen, context = store(worlds, time)
        return cls(seen, context, targets, store, time)

    def extended(self, worlds: PyTree, targets: Distribution, time: Time | None) -> Self:
        """These lessons give up their memory to the result."""
        seen, context = self.store(worlds, time, self[:2], length(self.targets))
        targets, time = concatenate([(self.targets, self.time), (targets, time)])
        return type(self)(seen, context, targets, self.store, time)


class Schedule(NamedTuple):
    epochs: int
    rate: float
    batch: int = 256
    decay: float = 0.0  # the rate falls linearly to 0 over this last share of the updates
    direction: optax.GradientTransformation = _ADAM
    for_a_new_std: int = 1  # times the epochs, where a std has to be learnt too


def clone(
    student: Student, lessons: Lessons, schedule: Schedule, seed: Any, std_of: Agent | None = None
) -> Student:
    """Fits the student to the lessons.

    Those give only a Gaussian's mean. With `std_of`, the student ends with that agent's std.
    """
    count, seen = (
        length(lessons.targets),
        lessons.seen[student.site] if student.site else lessons.seen,
    )
    time = lessons.time if student.through_time else None
    assert time is not None or not student.through_time, "Its lessons must be whole episodes."
    targets, times = take((lessons.targets, time), np.minimum(np.arange(length(seen)), count - 1))
    data = seen, lessons.context if time is None else (lessons.context, times), targets
    if std_of is None:
        return _fitted(student, None, data, count, time, schedule, seed)
    own, rows = student.like(std_of), np.arange(_SAMPLED)
    rows = rows * count // _SAMPLED if time is None else rows[None] % count
    # Learning the mean changes a std that reads the state.
    drifts = isinstance(targets, Gaussian) and _a_std_varies(
        devices.local((student, own)), data, rows
    )
    if drifts:
        schedule = schedule._replace(epochs=schedule.epochs * schedule.for_a_new_std)
    learnt = _fitted(student, own if drifts else None, data, count, time, schedule, seed)

    def unmoved_as_own(new: Array, was: Array, theirs: Array) -> Array:  # such as a constant std
        return theirs if np.array_equal(new, was) else new

    return learnt.having(jax.tree.map(unmoved_as_own, learnt.weights, student.weights, own.weights))


def dagger(
    student: Student,
    lessons: Lessons,
    fit: Callable[[Student, Lessons, int], Student],
    visit: Callable[[Agent, int], tuple[PyTree, Distribution, Time | None]],
    rounds: int,
) -> Iterator[tuple[Student, int]]:
    """After each round, the student and how many frames it has been taught (Ross et al., 2011).

    `visit` gives worlds that the student gets into, what the teacher does there, and any time.
    """
    for index in range(rounds):
        lessons = lessons.extended(*visit(student.agent, index))
        yield (student := fit(student, lessons, index + 1)), length(lessons.targets)


def _stored(
    env: Env,
    trunk: Agent | None,
    room: int,
    worlds: PyTree,
    time: Time | None,
    into: PyTree = None,
    start: int = 0,
) -> PyTree:
    if trunk is None or not trunk.has_memory or time is None:
        return stored(env, trunk, worlds, room, into, start)
    earlier = [take(jax.device_get(into), slice(start))] if into else []
    rows = concatenate([*earlier, unrolled(env, trunk, worlds, time)[:2]])
    return jax.tree.map(lambda x: jax.device_put(np.resize(x, (room, *x.shape[1:]))), rows)


def _by_part(function: Callable[[Any, Any], Any], student: Any) -> PyTree:
    return jax.tree.map(
        function, student.weights, student.frozen.params, is_leaf=lambda x: x is None
    )


def _fitted(
    student: Student,
    std_of: Student | None,
    data: PyTree,
    count: int,
    time: Time | None,
    schedule: Schedule,
    seed: Any,
) -> Student:
    epochs, rate, batch, decay, direction, _ = schedule
    (student, std_of), generator = devices.local((student, std_of)), np.random.default_rng(seed)
    shape = (batch,) if time is None else recurrence.batch_shape(time, batch)
    batch = math.prod(shape)

    def epoch() -> Int[np.ndarray, " rows"]:
        if time is None:
            return generator.permutation(count)
        return recurrence.packed(time, shape[-1], generator)

    pending = epoch()
    total = max(-(-epochs * len(pending) // batch), _FEWEST_UPDATES)
    remaining = 1 - np.arange(total) / total
    rates = (rate * remaining / np.maximum(remaining, decay)).astype(np.float32)
    optimizer = jax.tree.map(  # only its sizes count; the first call starts it
        lambda x: np.zeros(x.size, x.dtype), jax.eval_shape(direction.init, student.weights)
    )
    for done in progress.each("Cloning", range(0, total, _UPDATES_AT_ONCE)):
        threads.checkpoint()
        updates = min(total - done, _UPDATES_AT_ONCE)
        more = -(-max(updates * batch - len(pending), 0) // count)
        pending = np.concatenate([pending, *(epoch() for _ in range(more))])
        rows = np.resize(pending, (_UPDATES_AT_ONCE, *shape)).astype(np.int32)
        plan = rows, updates, np.resize(rates[done:], _UPDATES_AT_ONCE), direction
        weights, optimizer, loss = _updates(student, std_of, optimizer, not done, data, *plan)
        student, pending = student.having(weights), pending[updates * batch :]
        if not np.isfinite(loss):
            raise Diverged("Cloning diverged: its loss is not finite. Try a lower cloning_rate.")
    return student


@light_jit
def _a_std_varies(students: tuple[Student, ...], data: PyTree, rows: Array) -> Bool[Array, ""]:
    h, context, _ = jax.tree.map(lambda x: x[rows], data)
    stds = jnp.array([_log_std(student.policy(h, context)) for student in students])
    return jnp.ptp(stds.reshape(len(students), rows.size, -1), axis=1).any()


def _log_std(policy: Any) -> Float[Array, "*n actions"]:
    return jnp.log(policy.canonical().std)


@functools.partial(Program, effort="more", static_argnames="direction")
def _updates(
    student: Student,
    std_of: Student | None,
    optimizer: optax.OptState,
    begins: bool,
    data: PyTree,
    rows: Int[Array, "updates *batch"],
    updates: int,
    rates: Float[Array, " updates"],
    direction: optax.GradientTransformation,
) -> tuple[PyTree, optax.OptState, Float[Array, ""]]:
    def turned(weights: PyTree) -> PyTree:
        """On a CPU, a tall matrix is learnt a third sooner as its transpose."""
        pairs = zip(jax.tree.leaves(student.weights), jax.tree.leaves(weights), strict=True)
        leaves = [x.T if x.ndim == 2 and len(like) > like.shape[1] else x for like, x in pairs]
        return jax.tree.unflatten(jax.tree.structure(weights), leaves)

    def loss_of(weights: PyTree, rows: Array) -> Float[Array, ""]:
        real = rows >= 0 if student.through_time else None
        h, context, teacher = take(data, rows if real is None else rows * real)
        policy = student.having(turned(weights)).policy(h, context)
        loss = jnp.mean(policy.imitation_loss(teacher), where=real)
        if std_of is None:
            return loss
        # The teacher's std weighs the mean's error, so it weighs this one too.
        error = _log_std(policy) - _log_std(std_of.policy(h, context))
        real = None if real is None else real[..., None]
        return loss + jnp.mean(jnp.square(error / teacher.std), where=real)

    def update(index: Array, carried: tuple) -> tuple:
        weights, optimizer, total = carried
        loss, gradient = jax.value_and_grad(loss_of)(weights, rows[index])
        step, optimizer = direction.update(gradient, optimizer)
        return optax.tree.add_scale(weights, -rates[index], step), optimizer, total + loss

    first = direction.init(weights := turned(student.weights))
    optimizer = jax.tree.map(
        lambda x, y: jnp.where(begins, x, y.reshape(x.shape)), first, optimizer
    )
    weights, optimizer, loss = jax.lax.fori_loop(
        0, updates, update, (weights, optimizer, jnp.float32(0))
    )
    return turned(weights), jax.tree.map(jnp.ravel, optimizer), loss
