"""One live Gymnasium environment, and the user's functions that arrange and read it."""

import copy
import dataclasses
import functools
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from gmjax.envs.adapters.gymnasium import attributes, physics
from gmjax.envs.adapters.gymnasium.history import START, UnknownLink
from gmjax.envs.adapters.gymnasium.spaces import Format, as_action
from gmjax.envs.references import explain
from gmjax.errors import InputError

ACTION = 0  # the code of a move that is an action; any other is that of a change
CODE = struct.Struct("=I")
_VIEWS = ("_get_obs", "_get_ob", "gen_obs")
OUTCOME = struct.Struct("=f5?I")

Reading = Callable[["Simulator"], Any]


class Outcome(NamedTuple):
    """What a start or a move led to, besides the observation."""

    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    goal: Any = False
    proxy: Any = False
    accepted: Any = True  # a start is usable, or a change applies
    checksum: Any = 0  # of the observation, against which each replay is held


class Start(NamedTuple):
    """A split, and what else to arrange: `arrange(env, rng)` gives marks, and if it is usable."""

    split: str
    arrange: Callable[[Any, np.random.Generator], tuple[Any, bool]] | None = None


class Patch(NamedTuple):
    start: int  # its code
    values: dict[str, Any]


class Change(NamedTuple):
    apply: Callable[[Any], object]
    applies: Callable[[Any], bool] | None = None


@dataclasses.dataclass(frozen=True)
class Task:
    """All that the user gave. Starts, changes and readings are named as messages name them."""

    make: Callable[[], Any]
    stage: Callable[[Any, np.random.Generator, str], object]
    observe: Callable[[Any], Any]
    reached: Callable[[Any, float], bool | tuple[bool, bool]] | None
    starts: dict[str, Start]
    changes: dict[str, Change]
    readings: dict[str, Reading]
    given: Any = None  # whatever decides how it plays, for a digest
    max_steps: int = 0
    wanted_steps: int | None = None  # the user's own limit
    # Found by trial: by reading, and for "observe".
    formats: dict[str, Format] = dataclasses.field(default_factory=dict)
    own_view: bool = False  # `observe` gives something other than `step` does
    flags: int = 0  # how many `reached` gives
    # Starts with some attributes replaced, by codes of their own. Those are even, unlike a name's.
    patches: dict[int, Patch] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def names(self) -> dict[int, str]:
        return {code(name): name for name in (*self.starts, *self.changes)}


def code(name: str) -> int:
    """By name, so that a saved world means the same when edits are added or reordered."""
    return zlib.crc32(name.encode()) | 1


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost in, and last the bare environment."""
    return [env] if env is env.unwrapped else [env, *layers(env.env)]


def usual_view(env: Any) -> Any:
    """What most environments compute their observations with. A frame stack gets one frame."""
    import gymnasium

    *wrappers, bare = layers(env)
    if (name := next((x for x in _VIEWS if hasattr(bare, x)), None)) is None:
        raise InputError(
            f"{type(bare).__name__} has none of {', '.join(_VIEWS)}. Give from_gymnasium "
            "observe=, a function of the environment that returns what the agent sees now."
        )
    seen = getattr(bare, name)()
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, gymnasium.wrappers.FrameStackObservation):
            break
        if isinstance(wrapper, gymnasium.ObservationWrapper):
            seen = wrapper.observation(seen)
    return seen


class Simulator:
    """`start` and `move` take the parts of a replay. The user's errors become one line."""

    def __init__(self, task: Task) -> None:
        import gymnasium

        self.task, self.place = task, ""
        self.env = self._call("make", task.make)
        if not isinstance(self.env, gymnasium.Env):
            raise InputError(
                f"make must give one gymnasium.Env; got {type(self.env).__name__}. For a vector "
                "of environments, give the function that makes one of them."
            )
        self.space = self.env.action_space
        kinds = [type(layer) for layer in layers(self.env)]
        stack = gymnasium.wrappers.FrameStackObservation
        self.stack_depth = kinds.index(stack) if stack in kinds else None
        self.is_copy = False
        self.snapshot: Any = None  # of it when it was new, if it is to be used again
        self.steps, self.marks, self.action = 0, None, None
        self.seen, self.checksum, self.flags = b"", 0, 0

    def start(self, origin: bytes) -> Outcome:
        usable = self.arrange(origin)
        return Outcome(accepted=usable, checksum=self._saw(self.look()))

    def arrange(self, origin: bytes) -> bool:
        start_code, *seed = START.unpack(origin)
        if start_code % 2 == 0 and start_code not in self.task.patches:
            raise UnknownLink("A state's replaced attributes are no longer kept.")
        start_code, values = self.task.patches.get(start_code, (start_code, {}))
        name = self._name(start_code)
        start, rng = self.task.starts[name], np.random.default_rng(seed)
        self.place = f" It was in {name}, with the reset seed {seed[0] >> 1}."
        self.steps, self.marks, self.action = 0, None, None
        self._call("reset", lambda: self.env.reset(seed=seed[0] >> 1))
        self._call("stage", physics.refreshed, self.task.stage, self.env, rng, start.split)
        if values:
            self._call("Setting it", physics.refreshed, attributes.write, self.env, values)
        if start.arrange is None:
            return True
        self.marks, usable = self._call(name, self._arranged, start.arrange, rng)
        return usable

    def move(self, move: bytes) -> Outcome:
        (move_code,) = CODE.unpack_from(move)
        if move_code == ACTION:
            return self._act(move[CODE.size :])
        name = self._name(move_code)
        if not self.applies(name):
            return Outcome(accepted=False, checksum=self.checksum)
        self._call(name, physics.refreshed, self.task.changes[name].apply, self.env)
        return Outcome(checksum=self._saw(self.look()))

    def after(self, origin: bytes, *moves: bytes) -> Self:
        """Itself, once it has replayed this start and these moves."""
        self.start(origin)
        for move in moves:
            self.move(move)
        return self

    def applies(self, name: str) -> bool:
        applies = self.task.changes[name].applies
        return applies is None or self._call(f"applies of {name}", lambda: bool(applies(self.env)))

    def look(self) -> bytes:
        """What the agent sees now. A frame stack takes it in place of its newest frame."""
        seen = self.observed()
        return self._packed("observe", seen if self.stack_depth is None else self._restacked(seen))

    def observed(self) -> Any:
        return self._call("observe", self.task.observe, self.env)

    def value(self, name: str) -> Any:
        return self._call(name, self.task.readings[name], self)

    def read(self, name: str) -> bytes:
        return self._packed(name, self.value(name))

    def own_limit(self) -> int | None:
        """TimeLimit keeps it in `_max_episode_steps`, and MiniGrid in `max_steps`. BabyAI's is 0
        until the first reset, and then depends on the mission."""
        limits = [vars(x).get("_max_episode_steps") for x in layers(self.env)]
        if any(cls.__name__ == "MiniGridEnv" for cls in type(self.env.unwrapped).__mro__):
            limits.append(self.env.unwrapped.max_steps)
        return min((int(limit) for limit in limits if limit), default=None)

    def copy(self) -> Self:
        """Field by field, since `deepcopy` would construct an `EzPickle` environment afresh."""
        chain = layers(self.env)
        twins = [object.__new__(type(layer)) for layer in chain]
        memo: dict[int, Any] = {id(x): twin for x, twin in zip(chain, twins, strict=True)}
        for layer in chain:
            memo |= {id(x): x for x in (layer.action_space, layer.observation_space)}
        memo[id(chain[-1].spec)] = chain[-1].spec
        for layer, twin in zip(chain, twins, strict=True):
            vars(twin).update(copy.deepcopy(vars(layer), memo))
        other = copy.copy(self)
        other.env, other.is_copy = twins[0], True
        return other

    def close(self) -> None:
        if not self.is_copy:  # which may share a window or a connection with its original
            self._call("close", self.env.close)

    def _act(self, words: bytes) -> Outcome:
        self.action = as_action(self.space, words)
        seen, reward, terminated, truncated = self._call("step", self._step)
        self.steps += 1
        if self.steps == self.task.max_steps and not (terminated or truncated):
            self._require_out_of_time()
        goal, proxy = [*self._call("reached", self._reached, reward), False, False][:2]
        seen = self.look() if self.task.own_view else self._packed("observe", seen, "step")
        return Outcome(reward, terminated, truncated, goal, proxy, True, self._saw(seen))

    def _require_out_of_time(self) -> None:
        own = self.own_limit()
        if own and self.steps < own and self.steps != self.task.wanted_steps:
            raise InputError(
                f"An episode may take {own:,} steps, and those that from_gymnasium tried were "
                f"allowed at most {self.steps:,}. Give it max_steps, and let make build the "
                f"environment with no lower limit.{self.place}"
            )

    def _arranged(self, arrange: Callable[..., Any], rng: np.random.Generator) -> tuple[Any, bool]:
        marks, usable = physics.refreshed(arrange, self.env, rng)
        return marks, _flag(usable)

    def _step(self) -> tuple[Any, float, bool, bool]:
        seen, reward, terminated, truncated, _ = self.env.step(self.action)
        return seen, float(np.asarray(reward).item()), bool(terminated), bool(truncated)

    def _reached(self, reward: float) -> list[bool]:
        if self.task.reached is None:
            return []
        given = self.task.reached(self.env, reward)
        flags: Any = given if isinstance(given, tuple | list) or np.ndim(given) else [given]
        self.flags = self.task.flags or len(flags)
        if len(flags) not in (1, 2) or len(flags) != self.flags:
            raise InputError(
                "reached must always return two flags, (goal, proxy), or always the first alone; "
                f"got {given!r:.40}."
            )
        return [_flag(flag) for flag in flags]

    def _restacked(self, frame: Any) -> Any:
        import gymnasium

        *outside, stack = layers(self.env)[: (self.stack_depth or 0) + 1]
        everywhere = self.steps == 0 and stack.padding_type == "reset"
        for index in range(stack.stack_size) if everywhere else [-1]:
            stack.obs_queue[index] = copy.deepcopy(frame)
        parts = stack.env.observation_space, stack.obs_queue, stack.stacked_obs
        seen = self._call("Stacking observe's frame", gymnasium.vector.utils.concatenate, *parts)
        for wrapper in reversed(outside):
            if isinstance(wrapper, gymnasium.ObservationWrapper):
                seen = self._call(type(wrapper).__name__, wrapper.observation, seen)
        return seen

    def _saw(self, seen: bytes) -> int:
        self.seen, self.checksum = seen, zlib.crc32(seen)
        return self.checksum

    def _packed(self, name: str, value: Any, source: str | None = None) -> bytes:
        try:
            return self.task.formats[name].pack(value)
        except ValueError as error:
            raise InputError(f"{source or name} gives {error}.{self.place}") from None

    def _name(self, name_code: int) -> str:
        if name_code not in self.task.names:
            raise InputError("A state was made by an edit or a start that this environment lacks.")
        return self.task.names[name_code]

    def _call(self, title: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{title} fails with {explain(error)}{self.place}") from error


def _flag(value: Any) -> bool:
    """None is what a function without `return` gives, and must not pass for False."""
    if value is None:
        raise TypeError("it gives None in place of True or False")
    return bool(value)
