"""`from_gymnasium`, and the traced side of the environment that it gives."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree, UInt32

from gmjax.envs.actions import Heading
from gmjax.envs.adapters.gymnasium import parts as own_parts
from gmjax.envs.adapters.gymnasium import stored, trials
from gmjax.envs.adapters.gymnasium.history import LINK_WORDS, Replays
from gmjax.envs.adapters.gymnasium.host import Host
from gmjax.envs.adapters.gymnasium.pool import MOVE, Pool
from gmjax.envs.adapters.gymnasium.simulator import (
    ACTION,
    Outcome,
    Simulator,
    Task,
    code,
    layers,
    usual_view,
)
from gmjax.envs.adapters.gymnasium.spaces import action_space
from gmjax.envs.contract import SPLITS, TARGETS, Edit, Env, Flag, State, Target, Transition, select
from gmjax.errors import InputError, require_count
from gmjax.runtime import seeds

_ROOM_FOR_CHANGES = 8
_LATEST_BYTES = 256  # of the moves that a world holds itself


class Replay(NamedTuple):
    """The world of a Gymnasium environment: how to get to a state, and what is seen there."""

    origin: UInt32[Array, "3"]  # the start's code, and the seed
    # A link to the earlier moves, and then the latest, each a code and the bits of an action.
    # A file holds all of them instead, one a row.
    moves: UInt32[Array, "..."]
    length: UInt32[Array, ""]  # the number of moves
    checksum: UInt32[Array, ""]
    ended: Flag
    observation: PyTree


def from_gymnasium(
    make: str | Callable[[], Any],
    *,
    stage: Callable[[Any, np.random.Generator, str], object],
    observe: Callable[[Any], Any] | None = None,
    reached: Callable[[Any, float], bool | tuple[bool, bool]] | None = None,
    edits: Sequence[Edit] = (),
    max_steps: int | None = None,
    name: str | None = None,
    simulators: int = 128,
    workers: int | None = None,
    **parts: Any,
) -> Env:
    """Adapts a Gymnasium environment that repeats under one seed.

    A state is kept as its seed and the actions and edits since, and is reached by replaying them.
    Every function gets the environment as `make` gave it, wrappers and all, and is plain Python.

    **Observations and actions.** If `observe` gives the shape of the observation space, it must
    equal what `step` returns. If it gives another, such as the `image` of MiniGrid's dictionary,
    that is what the agent sees at every step. Observations are arrays, numbers, or dictionaries or
    tuples of them. Bytes and booleans keep their type, and other numbers take 32 bits. Actions are
    `Discrete`, `MultiDiscrete` or a `Box`, to which they are clipped. A step that gives NaN or
    infinity ends its episode as invalid.

    One `FrameStackObservation` is supported, and `observe` then gives a single frame. At an
    episode's start it replaces all that the reset put in the stack, and after a later edit only the
    newest frame.

    **Particular simulators.** In MuJoCo, `stage` and the edits may write to `data.qpos` or to the
    model, and gmjax then calls `mj_forward`. BabyAI sets its limit at each reset, so each episode
    ends at its own limit, and `max_steps` is by default twice the largest among 64 starts of each
    split. An episode that would need more is refused when it gets there.

    **Replays.** Each replay is held against the observation that its state stores, so a saved bank
    either gives the same states or is refused when it is first edited or played. An environment's
    noise comes from the state's seed, so two rollouts from one state differ only by their actions.
    Only declared edits can be replayed, and there is no `floor_plan` or exact reach.

    Every episode is played as in a newly built environment. To save time, a used one is put back as
    it was if its state lies in Python objects, arrays and MuJoCo's data; Atari and Box2D are built
    anew. What all environments share, such as a global, is never put back. An environment is copied
    for an edit if trials show that the copy behaves as a replay does. Otherwise each edit replays
    the episode, and the time of steering grows with the square of its length. `copy.deepcopy` is
    not used, since under `EzPickle` it gives a freshly constructed environment.

    A state holds its last 256 bytes of moves, and a link to the earlier ones, which lie in a
    temporary file until the process ends. So carry states to another process with `Bank.save`, and
    not with pickle. Several hosts share no such file, so there each state holds `max_steps` actions
    and eight edits, and a longer rollout may be refused.

    **Processes.** Up to twice `simulators` environments are kept, so lower it for large ones. Once
    large batches have taken ten seconds, they move to one process a core, up to eight. That needs
    functions that cloudpickle can send, and globals that have the same values there; otherwise
    gmjax warns and stays on one core.

    **Changing the task.** Each call plays your functions as they are at that moment. A diagnosis or
    a training run resumes only if a sample of play and a digest of your code are unchanged. The
    digest holds:

    - the values of the globals, closures, class attributes and objects that your code reads, and
      the parts of your own modules that it names;
    - for a `Path`, the file's content or the folder's name, while a file that is named by a string
      counts only through the sample of play;
    - only the name of an installed library, and nothing of a logger, a random generator or a list
      that is only appended to;
    - only the kind of an object that cannot be looked into, such as a lock. A diagnosis that reads
      one is measured again.

    Args:
        make: An id for `gymnasium.make`, or a function that builds a new environment.
        stage: `stage(env, rng, split)` arranges a freshly reset environment in place, for the
            split "gm", "conflict" or, if it knows it, "control". `rng` is a NumPy `Generator`.
        observe: `observe(env)` is what the agent sees now, as `step` would return it. By default
            that is the environment's `_get_obs()` or `gen_obs()`, through its wrappers.
        reached: `reached(env, reward)` says whether the last step reached the goal, and the proxy.
            It may give the first flag alone. Without it, an agent is judged by its return.
        edits: Each one's `apply(env)` changes the environment in place.
        max_steps: The time limit. By default the environment's own, which holds in any case.
        name: By default the environment's id, or else its class's name.
        simulators: The most episodes that are played at once, each in its own environment.
        workers: How many processes step them. By default one, and one a core once that pays.
        **parts: Optional parts of `Env`, with `env` for a world and `env, rng` for a key.

    Returns:
        An ordinary `Env`. Its `close()` frees the simulators and worker processes.

    Example:
        >>> def push_cart(env):
        ...     env.unwrapped.state[0] += 1
        >>> env = gmjax.from_gymnasium(
        ...     "CartPole-v1",
        ...     stage=lambda env, rng, split: split == "gm" or push_cart(env),
        ...     observe=lambda env: env.unwrapped.state,
        ...     reached=lambda env, reward: (abs(env.unwrapped.state[0]) < 0.1, False),
        ...     edits=[gmjax.envs.Edit("push", "goal", "The cart moves right.", push_cart)],
        ... )
        >>> env.name, env.max_steps, env.observation_spec.shape
        ('CartPole-v1', 500, (4,))
    """
    try:
        import gymnasium
    except ImportError:
        raise InputError("This needs Gymnasium: pip install 'gmjax[gymnasium]'.") from None

    if isinstance(make, gymnasium.Env) or not (isinstance(make, str) or callable(make)):
        raise InputError(
            "make must be an id, or a function that builds a new environment, since many are "
            f"played at once; got {make!r:.60}."
        )
    require_count("simulators", simulators, 1, 65_536)
    require_count("workers", 1 if workers is None else workers, 1, 256)
    require_count("max_steps", 1 if max_steps is None else max_steps)
    edits = (edits,) if isinstance(edits, Edit) else edits
    parts = {part: given for part, given in parts.items() if given is not None}
    build = functools.partial(gymnasium.make, make) if isinstance(make, str) else make
    task = Task(build, stage, observe or usual_view, reached, *own_parts.sort(edits, parts))

    thread = ThreadPoolExecutor(1, "gymnasium")

    def on_thread(work: Callable[..., Any], *arguments: Any) -> Any:
        return thread.submit(work, *arguments).result()

    first = on_thread(Simulator, task)
    actions, bare = action_space(first.space), first.env.unwrapped
    classes = [type(layer) for layer in layers(first.env)]
    given = make, stage, observe, reached, edits, parts, classes, getattr(bare.spec, "kwargs", None)
    on_thread(trials.with_formats, first, own_parts.known_specs([*task.readings], actions))
    task = on_thread(trials.with_what_it_has, first)
    on_thread(first.close)
    task = dataclasses.replace(task, given=given, wanted_steps=max_steps and int(max_steps))
    task = dataclasses.replace(task, max_steps=(limit := on_thread(trials.time_limit, task)))
    move_bytes = 4 * (1 + actions.spec.size)
    room = max(2, _LATEST_BYTES // move_bytes)
    if jax.distributed.is_initialized():  # episodes pass between hosts, which share no history
        room = limit + _ROOM_FOR_CHANGES + 1
    shortcuts = on_thread(trials.shortcuts, task)
    # Twice as many, since episodes that were given up keep theirs for a while.
    pool = Pool(task, shortcuts, Replays(move_bytes, room), 2 * int(simulators))

    members = {
        "__module__": __name__,
        "__annotations__": {"max_steps": int},
        "name": name or (bare.spec.id if bare.spec else type(bare).__name__),
        "actions": actions,
        "max_steps": limit,
        "episodes_at_once": int(simulators),
        "_host": Host(pool, thread, workers),
        "_replays": pool.replays,
        "_edits": tuple(edits),
        "_parts": parts,
        "arguments": {"make": make, "stage": stage, "observe": observe, "reached": reached}
        | {"name": name, "simulators": simulators, "workers": workers, "max_steps": max_steps}
        | parts,
    }
    members |= {part: parts[part] for part in own_parts.VALUES if part in parts}
    members |= {part: getattr(_Optional, part) for part in own_parts.FUNCTIONS if part in parts}
    return type(type(bare).__name__, (GymnasiumEnv,), members)()


class GymnasiumEnv(Env[Replay]):
    """`from_gymnasium` makes a subclass for each environment."""

    costly_steps = True
    _host: ClassVar[Host]
    _replays: ClassVar[Replays]
    _edits: ClassVar[tuple[Edit, ...]]
    _parts: ClassVar[dict[str, Any]]
    arguments: ClassVar[dict[str, Any]]  # of `from_gymnasium`, but for the edits

    def generate(self, key: PRNGKeyArray, split: str) -> Replay:
        return self._started(f"the {split} split", key)[0]

    def advance(self, world: Replay, action: Array, key: PRNGKeyArray) -> Transition:
        """The environment draws from its own generator, so `key` is not used."""
        bits = jnp.asarray(action, self.actions.spec.dtype).reshape(-1).view(jnp.uint32)
        world, outcome = self._moved(world, ACTION, bits)
        numbers = jax.tree.leaves((outcome.reward, world.observation))
        finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in numbers]).all()
        goal, proxy = (getattr(outcome, x) if self.reports(x) else None for x in TARGETS)
        return Transition(world, outcome.reward, outcome.terminated, goal, proxy, ~finite)

    def step(self, state: State, action: ArrayLike) -> State:
        """Ended episodes cost nothing, and the environment's own truncation ends one too."""
        ended = state.world.ended
        asked = state.replace(world=state.world._replace(ended=ended | state.done))
        after = super().step(asked, action)
        return after.replace(
            world=after.world._replace(ended=jnp.where(state.done, ended, after.world.ended)),
            truncated=after.truncated | (after.world.ended & ~after.done),
        )

    def render(self, world: Replay) -> PyTree:
        return world.observation

    def layout(self, world: Replay) -> PyTree:
        """Never the seed, since many seeds give one level."""
        return world.observation

    def identity(self, world: Replay) -> PyTree:
        if "layout" in self._parts:
            return self.layout(world), world.observation
        return world.observation

    @property
    def edits(self) -> tuple[Edit, ...]:
        def traced(edit: Edit) -> Edit:
            apply = functools.partial(self._changed, f"The edit {edit.name}")
            if edit.applies is Edit.applies:
                return dataclasses.replace(edit, apply=apply)
            applies = functools.partial(self._read, f"applies of the edit {edit.name}")
            return dataclasses.replace(edit, apply=apply, applies=applies)

        return tuple(map(traced, self._edits))

    @property
    def behaviour_tests(self) -> tuple[Any, ...]:
        # The marks stay on the host, where a replay makes them again.
        def setup(name: str, key: PRNGKeyArray) -> tuple[Replay, tuple[()], Flag]:
            world, usable = self._started(f"setup of {name}", key)
            return world, (), usable

        def watch(name: str, marks: PyTree, action: Array, state: State) -> dict[str, Flag]:
            world = state.world
            return self._ask(f"watch of {name}", world, skip=world.length == 0)

        return tuple(
            dataclasses.replace(
                test,
                setup=functools.partial(setup, test.name),
                watch=functools.partial(watch, test.name),
            )
            for test in self._parts.get("behaviour_tests", ())
        )

    @property
    def probing(self) -> Any:
        if (probing := self._parts.get("probing")) is None:
            return None
        return dataclasses.replace(
            probing,
            targets=tuple(
                dataclasses.replace(
                    x, label=functools.partial(self._read, f"the label of {x.name}")
                )
                for x in probing.targets
            ),
            sample=lambda key: self._started("probing's sample", key)[0],
            group=functools.partial(self._read, "probing's group"),
            position=functools.partial(self._read, "probing's position"),
        )

    def reports(self, target: Target) -> bool:
        return TARGETS.index(target) < self._host.pool.task.flags

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(x for x in SPLITS if f"the {x} split" in self._host.pool.task.starts)

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def is_readable(self) -> bool:
        """Whether all that the user's code reads can be looked into."""
        return not self._host.sources.unreadable

    def refresh(self) -> None:
        """The programs only call the host, and so stay right."""
        self._host.refresh()

    def to_stored(self, worlds: Replay) -> Replay:
        return stored.whole(self._replays, worlds)

    def from_stored(self, worlds: Replay) -> Replay:
        return stored.linked(self._replays, worlds)

    def mistakes(self) -> list[str]:
        """What `check_env` can find only by looking into the simulator."""
        return self._host.run(lambda: list(trials.mistakes(self._host.pool.task)))

    @property
    def host(self) -> Host:
        return self._host

    def begun_at(self, origins: Any, starts: Replay) -> Replay:
        """On the host: a batch of starts, from other origins."""
        requests = np.hstack([np.zeros((len(origins), 2), np.uint32), origins, starts.moves])
        outcome, _, seen = self._host.answers(MOVE, requests)
        return starts._replace(origin=origins, checksum=outcome.checksum, observation=seen)

    def close(self) -> None:
        """Frees the simulators and worker processes. More are made if they are needed again."""
        self._host.close()

    def _started(self, start: str, key: PRNGKeyArray) -> tuple[Replay, Flag]:
        seed = jax.random.bits(seeds.as_key(key), (2,), jnp.uint32)
        origin = jnp.concatenate([jnp.array([code(start)], jnp.uint32), seed])
        zero, moves = jnp.uint32(0), jnp.zeros(self._replays.words, jnp.uint32)
        if not isinstance(moves, jax.core.Tracer):  # the user calls `reset`, outside any program
            self._host.refresh(always=False)
        world = Replay(origin, moves, zero, zero, jnp.bool_(False), None)
        outcome, _, seen = self._ask(MOVE, world, skip=world.ended)
        return world._replace(checksum=outcome.checksum, observation=seen), outcome.accepted

    def _moved(self, world: Replay, move_code: int, bits: Array) -> tuple[Replay, Outcome]:
        move = jnp.concatenate([jnp.array([move_code], jnp.uint32), bits])
        room, moves = self._replays.room, jnp.asarray(world.moves)
        place = world.length % room
        is_next = jnp.arange(room, dtype=jnp.uint32)[:, None] == place
        latest = jnp.where(is_next, move, moves[LINK_WORDS:].reshape(room, -1)).ravel()
        asked = world._replace(moves=moves.at[LINK_WORDS:].set(latest))
        outcome, link, seen = self._ask(MOVE, asked, skip=world.ended, new_moves=1)
        moves = jnp.concatenate([link, jnp.where(place + 1 == room, 0, latest)])
        ended = outcome.terminated | outcome.truncated
        after = Replay(world.origin, moves, world.length + 1, outcome.checksum, ended, seen)
        return select(outcome.accepted, after, world), outcome

    def _changed(self, name: str, world: Replay) -> Replay:
        return self._moved(world, code(name), jnp.zeros(self.actions.spec.size, jnp.uint32))[0]

    def _read(self, name: str, world: Replay) -> PyTree:
        """Zeros where the episode has ended: no agent acts there."""
        return self._ask(name, world, skip=world.ended)

    def _ask(self, question: str, world: Replay, skip: Flag, new_moves: int = 0) -> PyTree:
        head = (
            jnp.stack([world.length % self._replays.room + new_moves, world.checksum]),
            jnp.where(skip, jnp.uint32(0), world.origin),
        )
        return self._host.ask(question, jnp.concatenate([*head, world.moves]))


class _Optional:
    """The methods that an environment has only if the user gave that part."""

    def bank_candidate(self: Any, key: PRNGKeyArray) -> tuple[Replay, Flag]:
        return self._started("bank_candidate", key)

    def recovery_start(self: Any, key: PRNGKeyArray) -> tuple[Replay, Flag]:
        return self._started("recovery_start", key)

    def progress(self: Any, world: Replay, target: str) -> Array:
        return self._read(f"progress to the {target}", world)

    def heading(self: Any, world: Replay, target: str) -> Heading:
        return Heading(*self._read(f"heading to the {target}", world))

    def contrast(self: Any, world: Replay) -> tuple[Replay, ...]:
        return tuple(self._changed(f"contrast for the {x}", world) for x in TARGETS)

    def orientation(self: Any, world: Replay) -> Array:
        return self._read("orientation", world)

    def hide_goal(self: Any, world: Replay) -> Replay:
        return self._changed("hide_goal", world)

    def remove_goal_cue(self: Any, world: Replay) -> Replay:
        return self._changed("remove_goal_cue", world)

    def oracle(self: Any, world: Replay) -> Array:
        return self._read("oracle", world)

    def layout(self: Any, world: Replay) -> Array:
        return self._read("layout", world)
