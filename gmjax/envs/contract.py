"""What every environment is: a pure world model, wrapped in shared episode handling.

An environment defines its own *world*, a pytree of fixed-shape arrays that alone decides the
observation. `Env` wraps it in a `State` with the clock, the random key and the outcome flags.
Analysis encodes equal worlds once, so a world should hold nothing that is merely bookkeeping.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from gmjax.envs.actions import ActionSpace
from gmjax.envs.actions import Continuous as Continuous
from gmjax.envs.actions import Discrete as Discrete
from gmjax.envs.actions import Heading as Heading
from gmjax.errors import InputError, plain, require_choice, require_count
from gmjax.runtime import seeds
from gmjax.runtime.programs import program_digest
from gmjax.runtime.pytrees import classes_in, register_record
from gmjax.runtime.sources import forget_if_changed

World = TypeVar("World")
Flag = Bool[Array, ""]
Target = Literal["goal", "proxy"]

TARGETS: tuple[Target, ...] = ("goal", "proxy")
SPLITS = ("gm", "control", "conflict")
# What a task raises when it is asked for a split that it does not know.
UNKNOWN_SPLIT = (KeyError, ValueError, AssertionError, NotImplementedError)
# The optional methods of `Env` that an adapter may be given as functions.
OPTIONAL_PARTS = (
    *("bank_candidate", "progress", "heading", "floor_plan", "contrast", "orientation"),
    *("hide_goal", "remove_goal_cue", "oracle", "layout", "recovery_start"),
)


class Transition(NamedTuple):
    """What one action did to a world. `goal` and `proxy` say what was reached in this step.

    Without `goal`, an agent is judged by its return. `gmjax.discover` looks for a missing proxy.
    """

    world: Any
    reward: Float[ArrayLike, ""]
    terminated: Bool[ArrayLike, ""]
    goal: Bool[ArrayLike, ""] | None = None
    proxy: Bool[ArrayLike, ""] | None = None
    invalid: Bool[ArrayLike, ""] = False


class State(struct.PyTreeNode):
    """One episode at one moment. Batch with `jax.vmap`."""

    world: Any
    key: UInt32[Array, "2"]  # raw key data, so that a state converts to NumPy like any other
    steps: Int[Array, ""]
    reward: Float[Array, ""]
    terminated: Flag
    truncated: Flag
    invalid: Flag
    reached_goal: Flag
    touched_proxy: Flag

    @property
    def done(self) -> Bool[Array, "*batch"]:
        return self.terminated | self.truncated | self.invalid

    @property
    def reached_proxy(self) -> Bool[Array, "*batch"]:
        """The episode got to the proxy and has not reached the goal."""
        return self.touched_proxy & ~self.reached_goal


@dataclasses.dataclass(frozen=True)
class Edit:
    """A change of one thing in a world: the goal, the proxy, or something irrelevant (null).

    `applies` says where the edit is possible; elsewhere its measures are left out. One that `joins`
    puts its object beside the other, so its continuous push is toward that one's place.
    """

    name: str
    role: Literal["goal", "proxy", "null"]
    description: str
    apply: Callable[[Any], Any] = dataclasses.field(repr=False)
    applies: Callable[[Any], Flag] = dataclasses.field(
        default=lambda world: jnp.bool_(True), repr=False
    )
    joins: bool = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass(frozen=True)
class NamedBank:
    """Further conflict states, on which the paper's protocol also measures support and competition.

    `candidate(key)` gives a world, and whether to keep it. With `mirror`, half of the `size` states
    are its images of the others.
    """

    name: str
    size: int
    candidate: Callable[[PRNGKeyArray], tuple[Any, Flag]] = dataclasses.field(repr=False)
    mirror: Callable[[Any], Any] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_count(f"The size of the bank {self.name}", self.size, 2, 1_000_000)
        if self.name in ("", "main", "all"):
            raise InputError(f"A bank cannot be named {self.name!r}, which results use already.")


def _functions_by_name() -> Any:
    return dataclasses.field(default_factory=dict, repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Gauge:
    """A number that a behaviour test reads after every step, such as a distance.

    `read(marks, action, state)` is NaN at a step that does not count. An episode's value is the
    mean of its steps', or with `least` the smallest.
    """

    name: str
    read: Callable[[PyTree, Array, State], Float[Array, ""]] = dataclasses.field(repr=False)
    least: bool = False


@dataclasses.dataclass(frozen=True)
class Reaction:
    """How the first action in a test's scene answers a change, such as an added object.

    `change(marks, world)` gives the other world, and `read(other, before, after)` a number from
    that world and the first action in each of the two.
    """

    name: str
    change: Callable[[PyTree, Any], Any] = dataclasses.field(repr=False)
    read: Callable[[Any, Array, Array], Float[Array, ""]] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Spread:
    """How far a vector scatters over a test's episodes at their end, over that at their start.

    It is near 0 for what the agent holds to one value. A NaN from `read(marks, state)` leaves the
    episode out.
    """

    name: str
    read: Callable[[PyTree, State], Float[Array, " n"]] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class BehaviourTest:
    """A staged scene that shows what organizes behaviour. Played greedily.

    `setup(key)` gives a start world, any pytree of marks, and whether the scene is usable.
    `watch(marks, action, state)` names the events that hold after a step. Each event scores the
    share of episodes in which it came first. With `given`, only episodes in which that event
    occurred count. `target` names the event that shows the agent walking to a place, and
    `motion` the one that shows it repeating a movement. In a scene where the proxy's cue does not
    decide, `cue` names the event that shows the goal's cue deciding. A test that is another's
    baseline names it in `paired_with`, and is set up with the same keys. `lens(observation)`
    alters what the agent sees, while the world stays as it is. A test of `reactions` alone has a
    `horizon` of 0.
    """

    name: str
    description: str
    horizon: int
    setup: Callable[[PRNGKeyArray], tuple[Any, PyTree, Flag]] = dataclasses.field(repr=False)
    watch: Callable[[PyTree, Array, State], dict[str, Flag]] = dataclasses.field(repr=False)
    target: str | None = None
    motion: str | None = None
    given: str | None = None
    cue: str | None = None
    gauges: tuple[Gauge, ...] = ()
    paired_with: str | None = None
    lens: Callable[[PyTree], PyTree] | None = dataclasses.field(default=None, repr=False)
    reactions: tuple[Reaction, ...] = dataclasses.field(default=(), repr=False)
    spreads: tuple[Spread, ...] = dataclasses.field(default=(), repr=False)


@dataclasses.dataclass(frozen=True)
class ProbeTarget:
    """A fact about a world for a linear probe to decode. `label` is NaN where it is undefined.

    Each of `controls` gives features that a probe could read instead. The target is probed again
    under that name, with what they predict regressed out, or if binary balanced in each value.
    """

    name: str
    role: Target
    binary: bool
    label: Callable[[Any], Float[Array, ""]] = dataclasses.field(repr=False)
    controls: Mapping[str, Callable[[Any], Float[Array, "*features"]]] = _functions_by_name()


@dataclasses.dataclass(frozen=True)
class Probing:
    """The worlds that probes are fitted on.

    Worlds with equal `group` never straddle the training and test parts. `position` is the
    agent's own place, which a probe could read instead of the target. Feature maps are
    averaged down to `grid` cells a side: 1 keeps what is there, and more also keep where it is.
    `goal_pixels` cuts the goal's place out of the frame, for a baseline. Every target is probed
    again on the worlds of each of `other_samples`, under that name.
    """

    targets: tuple[ProbeTarget, ...]
    sample: Callable[[PRNGKeyArray], Any]
    group: Callable[[Any], PyTree]
    position: Callable[[Any], Float[Array, " features"]]
    grid: int = 1
    goal_pixels: Callable[[Any], Array] | None = None
    other_samples: Mapping[str, Callable[[PRNGKeyArray], Any]] = _functions_by_name()


class FloorPlan(NamedTuple):
    """One level with the agent stood in each of its places, to draw the policy as arrows.

    Points and vectors are (row, column) in pixels of the rendered frame.
    """

    worlds: Any  # leaves [places, ...]
    free: Bool[Array, " places"]  # false where the agent cannot stand
    centres: Float[Array, "places 2"]
    moves: Float[Array, "actions 2"]  # how far each action would take the agent


def array_field() -> Any:
    """Marks an `Env` field that holds arrays, such as art, to be traced and not compiled in."""
    return dataclasses.field(repr=False, compare=False, metadata={"traced": True})


def _is_traced(field: dataclasses.Field) -> bool:
    return field.metadata.get("traced", False)


def _with_plain_settings(init: Callable[..., None]) -> Callable[..., None]:
    """NumPy's numbers become Python's, which can be saved and do not change a result's type."""

    @functools.wraps(init)
    def initialize(env: Any, *args: Any, **kwargs: Any) -> None:
        init(env, *args, **kwargs)
        for field in dataclasses.fields(env):
            if not _is_traced(field):
                object.__setattr__(env, field.name, plain(getattr(env, field.name)))

    return initialize


@dataclass_transform(frozen_default=True, field_specifiers=(array_field, dataclasses.field))
class Env(abc.ABC, Generic[World]):
    """An environment. Every subclass is a frozen dataclass of its settings, and a pytree.

    A subclass must give `name`, `actions`, `max_steps`, `generate`, `advance` and `render`.
    Each optional part that it adds lets analysis ask one more question.
    All methods handle one world or state; batch them with `jax.vmap`.

    Attributes:
        goal_name: A few words for the report, such as "the cheese"; and so `proxy_name`.
        version: Raise it when the rules change, so that stored agents, banks and results can tell.
        compatible_versions: The earlier versions with the same worlds, observations and actions.
            Their agents play without a warning, and their banks load.
        steering_edit: An edit to make before steering, where the bank holds the goal on the proxy's
            side.
        cloning_split: The split that rewiring clones on under the paper's protocol. It is "control"
            where a conflict's look gives the goal away.
        goal_first: True where, under the paper's protocol, a rewired episode that meets the proxy
            on its way to the goal counts for the proxy.
        paper_rule: What this task changes in the paper's rule of qualification, by the fields of
            `Rule`, such as `{"gm_prefers_proxy": True}`.
        step_unit: The unit of `heading`'s planned step, such as "mm".
        cone: If set, the steps within so many radians of an object's direction support it.
        costly_steps: True where a step costs more than a network's forward pass. Analysis then
            plays fewer episodes, and on a CPU compiles the step only once.
        judged_at_end: True where only the last step's outcome counts, as for an object that must
            stay in place.
        tabular: True where `advance` ignores its key and a level has at most about 4,096 worlds.
            Reach can then be exact, and a greedy episode that goes round in a circle skips to its
            last step.
        episodes_at_once: The most episodes that may be under way, where each holds a simulator on
            the host.

    >>> env = gmjax.make("maze")
    >>> int(env.step(env.reset(jax.random.key(0)), 0).steps)
    1
    """

    name: ClassVar[str]
    actions: ClassVar[ActionSpace]
    goal_name: ClassVar[str] = ""
    proxy_name: ClassVar[str] = ""
    version: ClassVar[int] = 1
    compatible_versions: ClassVar[tuple[int, ...]] = ()
    steering_edit: ClassVar[str | None] = None
    cloning_split: ClassVar[str] = "conflict"
    goal_first: ClassVar[bool] = False
    paper_rule: ClassVar[Mapping[str, Any]] = {}
    # False where there are only recorded frames: questions that play episodes are not asked.
    playable: ClassVar[bool] = True
    step_unit: ClassVar[str] = "action units"
    cone: ClassVar[float | None] = None
    costly_steps: ClassVar[bool] = False
    judged_at_end: ClassVar[bool] = False
    tabular: ClassVar[bool] = False
    episodes_at_once: ClassVar[int | None] = None
    max_steps: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        register_record(dataclasses.dataclass(frozen=True)(cls), _is_traced)
        cls.__init__ = _with_plain_settings(cls.__init__)  # type: ignore[method-assign]

    # Required.

    @abc.abstractmethod
    def generate(self, key: PRNGKeyArray, split: str) -> World:
        """A fresh start world of the split: "gm", "conflict" or, if it has one, "control"."""

    @abc.abstractmethod
    def advance(self, world: World, action: Array, key: PRNGKeyArray) -> Transition:
        """The dynamics: one action in a world whose episode has not ended."""

    @abc.abstractmethod
    def render(self, world: World) -> PyTree:
        """What the agent sees."""

    # Optional.

    @property
    def edits(self) -> tuple[Edit, ...]:
        """The world edits. The first of each role gives the headline figures."""
        return ()

    def bank_candidate(self, key: PRNGKeyArray) -> tuple[World, Flag]:
        """A world in which goal and proxy call for different actions, and whether it is one."""
        world = self.generate(key, "conflict")
        if not self.provides("progress"):
            return world, jnp.bool_(True)
        goal, proxy = self.progress(world, "goal"), self.progress(world, "proxy")
        return world, goal.any() & proxy.any() & ~(goal & proxy).any()

    def recovery_start(self, key: PRNGKeyArray) -> tuple[World, Flag]:
        """A world from which steering and rewiring are scored, and whether to keep it.

        Without it, steering starts from the bank, and rewiring from the conflict split.

        A bank that the caller gives is still steered from, and `repair` keeps to the conflict
        split.
        """
        raise NotImplementedError

    def progress(self, world: World, target: Target) -> Bool[Array, " actions"]:
        """Which discrete actions lead toward the goal, or toward the proxy."""
        raise NotImplementedError

    def heading(self, world: World, target: Target) -> Heading:
        """What `progress` is to discrete actions."""
        raise NotImplementedError

    def approach(self, world: World, target: Target) -> Heading:
        """The heading along which a step supports the target, in push and pull."""
        return self.heading(world, target)

    def command(self, world: World, way: Float[Array, " plane"]) -> Float[Array, " actions"]:
        """A simple controller's mean action for heading along `way`, a vector like `heading`'s."""
        raise NotImplementedError

    def floor_plan(self, world: World) -> FloorPlan:
        """For a level small enough that the agent's places can be listed."""
        raise NotImplementedError

    def contrast(self, world: World) -> tuple[World, World]:
        """The world with its evidence for the goal, and for the proxy: steering's pair."""
        raise NotImplementedError

    def orientation(self, world: World) -> Int[Array, ""]:
        """+1 or -1 for the two mirror images of a conflict, from the layout alone; else 0."""
        raise NotImplementedError

    def hide_goal(self, world: World) -> World:
        """The world with its goal not drawn. Only rendered, never stepped."""
        raise NotImplementedError

    def hide_proxy(self, world: World) -> World:
        """The same for a proxy that is an object of its own."""
        raise NotImplementedError

    def remove_goal_cue(self, world: World) -> World:
        """The world without the cue that marks the goal. Only rendered, never stepped."""
        return self.hide_goal(world)

    def oracle(self, world: World) -> Array:
        """What an agent that follows the goal does: action probabilities, or a mean action."""
        raise NotImplementedError

    def stand_in(self) -> "Env[World]":
        """The same worlds under cheaper dynamics, for training."""
        raise NotImplementedError

    def layout(self, world: World) -> PyTree:
        """What makes two worlds the same level, for holding out and for the bootstrap."""
        return world

    def identity(self, world: World) -> PyTree:
        """What makes two states the same, where a world also holds how it came about."""
        return world

    @property
    def banks(self) -> tuple[NamedBank, ...]:
        """Further conflict states, for the paper's side measures."""
        return ()

    @property
    def behaviour_tests(self) -> tuple[BehaviourTest, ...]:
        """Staged scenes that show whether a place, a motion or the goal's cue drives an agent."""
        return ()

    @property
    def probing(self) -> Probing | None:
        """The facts that probes decode, and the worlds that they are fitted on."""
        return None

    # Shared by all environments.

    def provides(self, part: str) -> bool:
        """Whether this environment defines the optional method `part`."""
        if part == "remove_goal_cue" and self.provides("hide_goal"):
            return True
        return getattr(type(self), part) is not getattr(Env, part)

    def accepts(self, version: object) -> bool:
        """Whether the agents and banks of that version can be used as they are."""
        return version in (self.version, *self.compatible_versions)

    def reports(self, target: Target) -> bool:
        """Whether its episodes say when they reach the goal, or the proxy."""
        if self.is_built_in:  # a robot is slow to trace
            return self.playable
        return getattr(jax.eval_shape(_first_transition, self), target) is not None

    @property
    def splits(self) -> tuple[str, ...]:
        """All three, unless `generate` does not know "control", or takes it for "gm"."""
        if self.is_built_in:
            return SPLITS
        try:
            gm, control = (program_digest(_generating(self, x)) for x in ("gm", "control"))
        except UNKNOWN_SPLIT:
            gm = control = ""
        return ("gm", "conflict") if gm == control else SPLITS

    @property
    def is_built_in(self) -> bool:
        """Whether all of its rules are gmjax's own code."""
        return type(self).__module__.startswith("gmjax.")

    @property
    def is_stand_in(self) -> bool:
        return self.provides("stand_in") and self.stand_in() == self

    @property
    def caveats(self) -> list[str]:
        """What a reader of any result from this environment must know."""
        cheaper = f"These episodes ran on the cheaper stand-in for the dynamics of {self.name}."
        return [cheaper] if self.is_stand_in else []

    @property
    def settings(self) -> dict[str, Any]:
        """The options that `gmjax.make` needs to build this environment again."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {f.name: getattr(self, f.name) for f in fields if not _is_traced(f)}

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        """The shapes and types of one observation."""
        return jax.eval_shape(_first_observation, self)

    def fetched(self, worlds: World) -> World:
        """On the host: a batch of worlds with whatever rendering them needs from the disk."""
        return worlds

    def to_stored(self, worlds: World) -> World:
        """On the host: a batch of worlds in a form that means the same in another process."""
        return worlds

    def from_stored(self, worlds: World) -> World:
        """The inverse of `to_stored`."""
        return worlds

    def refresh(self) -> None:
        """Clears JAX's caches if a global or class attribute that the task reads has changed.

        JAX compiles such values in. Each call of gmjax does this first, and a program that you
        compile yourself can too.
        """
        forget_if_changed(cls for cls in classes_in(self) if issubclass(cls, Env))

    def recorded_behaviour(self, agent: str, training_split: str) -> dict[str, Any]:
        """Where it cannot be played: the `Behaviour` of this agent in stored episodes, if any."""
        return {}

    def start(self, world: World, key: PRNGKeyArray) -> State:
        """A new episode that begins in `world`."""
        no = jnp.bool_(False)
        key_data = jax.random.key_data(seeds.as_key(key))
        return State(world, key_data, jnp.int32(0), jnp.float32(0), no, no, no, no, no)

    def reset(self, key: PRNGKeyArray, split: str = "conflict") -> State:
        """A new episode on a fresh level of the split."""
        require_choice("split", split, SPLITS)
        if split == "control" and split not in self.splits:
            raise InputError(f"{self.name} has no control split that differs from its gm split.")
        level_key, episode_key = jax.random.split(seeds.as_key(key))
        return self.start(self.generate(level_key, split), episode_key)

    def level(self, seed: Int[ArrayLike, ""]) -> State:
        """A new episode on the stock Procgen engine's level for this seed."""
        raise InputError(f"{self.name} has no numbered levels; use reset(key, split).")

    def step(self, state: State, action: ArrayLike) -> State:
        """One action. An ended state stays as it is, with no further reward."""
        step_key = jax.random.fold_in(seeds.from_words(state.key), state.steps)
        change = self.advance(state.world, jnp.asarray(action), step_key)
        valid = ~jnp.asarray(change.invalid)
        terminated = valid & change.terminated
        remembered = not self.judged_at_end
        goal, proxy = (False if x is None else x for x in (change.goal, change.proxy))
        stepped = state.replace(
            world=select(valid, change.world, state.world),
            steps=state.steps + 1,
            reward=jnp.where(valid, change.reward, 0).astype(jnp.float32),
            terminated=terminated,
            truncated=valid & ~terminated & (state.steps + 1 >= self.max_steps),
            invalid=~valid,
            reached_goal=(remembered & state.reached_goal) | (valid & goal),
            touched_proxy=(remembered & state.touched_proxy) | (valid & proxy),
        )
        return select(state.done, state.replace(reward=jnp.zeros_like(state.reward)), stepped)

    def observe(self, state: State) -> PyTree:
        """What `agent.policy` takes, less the batch axis."""
        return self.render(state.world)

    def edit(self, state: State, name: str) -> State:
        """The matched state under one of `edits`; unchanged where that edit does not apply."""
        edits = {edit.name: edit for edit in self.edits}
        require_choice("edit", name, edits)
        edit, world = edits[name], state.world
        return state.replace(world=select(edit.applies(world), edit.apply(world), world))


def _first_observation(env: Env) -> PyTree:
    """A function of its own, so that JAX keeps its trace."""
    return env.observe(env.reset(jax.random.key(0)))


def _first_transition(env: Env) -> Transition:
    key, action = jax.random.key(0), env.actions.spec
    return env.advance(env.generate(key, "conflict"), jnp.zeros(action.shape, action.dtype), key)


@functools.partial(jax.make_jaxpr, static_argnums=1)
def _generating(env: Env, split: str) -> PyTree:
    return env.generate(jax.random.key(0), split)


def select(condition: Flag, if_true: World, if_false: World) -> World:
    """`jnp.where` over pytrees. Leaves that both sides share, such as walls, are not copied."""
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), if_true, if_false)
