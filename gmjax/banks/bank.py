"""State banks: the fixed sets of states on which agents are compared."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, cast

import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray, PyTree

from gmjax.agents import Agent
from gmjax.banks import from_play
from gmjax.banks.saving import save_bank
from gmjax.engine import worlds
from gmjax.engine.encoding import without_histories
from gmjax.engine.fit import require_env, require_fit
from gmjax.engine.histories import History, Replayed, replay
from gmjax.engine.moments import WHENS, Moment, Recalled, When, timed
from gmjax.engine.player import Player, where
from gmjax.engine.rows import (
    concatenate,
    content_ids,
    content_ids_of,
    content_keys,
    length,
    take,
)
from gmjax.envs.contract import Edit, Env, Flag, State
from gmjax.errors import InputError, require_choice, require_count
from gmjax.runtime import backend, devices, images, progress, seeds
from gmjax.runtime.files import PathLike

MAX_BANK_BYTES = 4 << 30
_SHOWN = 24
_ROUND = 512
_PATIENCE = 16  # rounds without a new state after which there are taken to be no more


@dataclasses.dataclass(frozen=True, eq=False)
class Bank:
    """Batched states of one environment, held on the host. Frames are drawn when needed.

    Args:
        env: The task.
        states: Live states, as `jax.vmap(env.reset)` gives.
        history: The episodes that led to them, which an agent with memory needs.

    >>> env = gmjax.make("maze")
    >>> bank = gmjax.Bank(env, jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 4)))
    >>> len(bank[:2].observations())
    2
    """

    env: Env
    states: State = dataclasses.field(repr=False)
    # A file may hold ended states. It opens whole, and they are refused when it is used.
    _stored: bool = dataclasses.field(default=False, repr=False)
    _episodes: Int[np.ndarray, " states"] | None = dataclasses.field(default=None, repr=False)
    history: History | None = dataclasses.field(default=None, repr=False, kw_only=True)
    _seen: "Bank | None" = dataclasses.field(default=None, repr=False, kw_only=True)  # by an agent

    def __post_init__(self) -> None:
        if not isinstance(self.states, State) or np.ndim(self.states.steps) != 1:
            raise InputError("A bank holds a batch of states, as jax.vmap(env.reset) gives.")
        object.__setattr__(self, "states", jax.tree.map(np.asarray, self.states))
        if not self._stored:
            self.require_live()

    def require_live(self) -> None:
        """An ended state has no next action, and its world need not be a possible one."""
        if ended := int(self.states.done.sum()):
            raise InputError(
                f"{ended:,} of these {len(self):,} states have ended, so no agent acts in them. "
                "Keep the others: bank[~bank.states.done], or "
                "jax.tree.map(lambda x: x[~states.done], states)."
            )

    def __len__(self) -> int:
        return length(self.states)

    def __getitem__(self, rows: Any) -> Self:
        """The bank of the states chosen by a slice, indices or a mask."""
        rows = [rows] if np.isscalar(rows) else rows
        states, episodes = take((self.states, self._episodes), rows)
        history = self.history and self.history.of(rows)
        seen = None if self._seen is None else self._seen[rows]
        return dataclasses.replace(
            self, states=states, _episodes=episodes, history=history, _seen=seen
        )

    @functools.cached_property
    def levels(self) -> Int[np.ndarray, " states"]:
        """Equal for states of one layout. Small worlds repeat, so seeds cannot tell this."""
        if self._episodes is not None:
            return self._episodes
        return content_ids(worlds.each(self.env, "layout", self.states.world))

    @classmethod
    def visited(cls, env: Env, played: Any) -> Self:
        """The distinct live states of `rollout(..., trajectories=True)`, grouped by episode."""
        if getattr(played, "trajectories", None) is None:
            raise InputError("Bank.visited takes what rollout(..., trajectories=True) gives.")
        episode, time = np.nonzero(~played.trajectories.states.done)
        states = take(played.trajectories.states, (episode, time))
        first = np.sort(
            np.unique(content_ids_of(worlds.identities(env, states.world)), return_index=True)[1]
        )
        starts, history = take(played.trajectories.states, np.s_[:, 0]), None
        if not starts.steps.any():
            history = History(starts, played.trajectories.actions, played.steps, episode).of(first)
        return cls(env, take(states, first), _episodes=episode[first], history=history)

    def seen_by(self, agent: Agent, when: When = "start") -> "Bank":
        """The same states, whose observations are what this agent takes: with its memory, if any.

        Args:
            agent: It replays each state's history.
            when: What the new bank's `edit(name)` does. "start" edits the episode's start and
                replays the same actions. "now" edits the present world and holds the memory.
                "past" takes the memory of the first with the unedited world.
        """
        require_choice("time of an edit", when, WHENS)
        seen = self.recalled(self.replayed(agent).moments, when) if agent.has_memory else None
        return self.showing(seen)

    def showing(self, seen: "Bank | None") -> "Bank":
        """With the observations and edits of what `recalled` gave."""
        return self if seen is self._seen else dataclasses.replace(self, _seen=seen)

    def replayed(self, agent: Agent, edits: Sequence[Any] | None = None) -> Replayed:
        """Beside twins under these edits. By default, under all, and with the goal's trace."""
        if self.history is None:
            raise without_histories(agent)
        self.env.refresh()
        chosen = (from_play.env_edits(self.env), from_play.cue_of(self.env))
        twins: Any = chosen if edits is None else (edits,)
        return replay(self.env, agent, self.history, np.asarray(self.states.steps), *twins)

    def recalled(self, moments: Moment, when: When = "start") -> "Bank":
        """For the measures: on an environment whose worlds hold the memory."""
        world = timed(self.env, moments, from_play.env_edits(self.env), when)
        return Bank(Recalled(self.env), self.states.replace(world=world), _episodes=self.levels)

    def pairs(self, agent: Agent, edit: Any, when: When = "start") -> tuple[PyTree, PyTree]:
        """What the agent takes before and after any edit. They are equal where it is impossible."""
        require_choice("time of an edit", when, WHENS)
        if not agent.has_memory:
            return (plain := self.showing(None)).observations(), plain.edit(edit).observations()
        before = timed(self.env, self.replayed(agent, [edit]).moments, [edit], when)
        twin = take(before.twins, np.s_[:, 0])
        after = jax.device_get(where(twin.lasted, twin[:2], before[:2]))
        return self.recalled(Moment(*before[:2])).observations(), self.recalled(
            Moment(*after)
        ).observations()

    def starts(self) -> "Bank":
        """The start of each state's episode. A bank without histories stays as it is."""
        if self.history is None:
            return self
        states = take(self.history.starts, self.history.episode)
        return Bank(self.env, states, _episodes=self.levels)

    def observations(self) -> PyTree:
        if self._seen is not None:
            return self._seen.observations()
        self.env.refresh()
        return worlds.each(self.env, "render", self.states.world)

    def edit(self, name: str | Edit | Callable[[Any], Any]) -> Self:
        """The matched states under an edit's name, an `Edit`, or any function of one world.

        A state is unchanged where the edit does not apply.
        """
        self.env.refresh()
        seen, moments = None, None if self._seen is None else self._seen.states.world
        if self._seen is not None and isinstance(name, str):
            world = (seen := self._seen.edit(name)).states.world.world
        else:
            world, _ = worlds.edited(self.env, self.states.world, name)
            seen = moments and self.recalled(moments._replace(world=world))
        # No actions lead to an edited state.
        states = self.states.replace(world=world)
        return dataclasses.replace(self, states=states, history=None, _seen=seen)

    def _repr_png_(self) -> bytes | None:
        """A notebook shows the first states, if observations are pictures."""
        frames = [x for x in jax.tree.leaves(self[:_SHOWN].observations()) if x.ndim == 4]
        return images.sheet(frames[0]) if frames and len(self) else None

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Writes the states, their observations and every edit to an .npz file, for `load_bank`."""
        with devices.writing() as mine:
            return (
                save_bank(self.env, self.states, self.levels, self.history, path, overwrite)
                if mine
                else Path(path)
            )


def make_bank(
    env: Env, size: int = 128, key: seeds.Seed = 0, *, agent: Agent | None = None
) -> Bank:
    """Distinct states in which the goal and the proxy call for different actions.

    No agent has a say in the choice (the paper's Appendix C.2), unless it has memory.

    Whether they do can be told only by the task's `bank_candidate` or `progress`. Without those, or
    if no start passes, the states are plain starts of the conflict split. A bank holds up to 4 GiB.

    Args:
        env: The task.
        size: How many. If the environment has fewer, the bank holds all that were found, with a
            warning.
        key: A whole number or a random key. A larger bank extends a smaller one.
        agent: If it has memory, it plays conflict episodes, and the bank holds the decisive state
            of each, with its history.

    Returns:
        The bank.

    >>> len(gmjax.make_bank(gmjax.make("maze"), 8))
    8
    """
    require_env(env)
    require_count(f"The size of a {env.name} bank", size, 0, _most_states(env))
    if agent is not None:
        require_fit(env, agent)
        if agent.has_memory:
            return played_bank(env, Player(agent), size, key)
    level_key, episode_key = (seeds.folded(seeds.as_key(key), part) for part in range(2))

    def drawn(strict: bool) -> PyTree:
        def propose(rows: np.ndarray) -> tuple[PyTree, np.ndarray]:
            candidates, usable = worlds.sample(env, "bank_candidate", level_key, rows)
            return candidates, usable | (not strict)

        return distinct(propose, size, identify=functools.partial(worlds.identities, env))

    found = drawn(strict=True)
    if not length(found) and not env.provides("bank_candidate"):
        found = drawn(strict=False)  # at every start, goal and proxy lie the same way
    if size and not length(found):
        raise InputError(f"{env.name} gave no conflict state in {_ROUND * _PATIENCE:,} tries.")
    if length(found) < size:
        message = f"{env.name} has only {length(found):,} distinct conflict states, not {size:,}."
        warnings.warn(message, stacklevel=2)
    return Bank(env, worlds.start(env, found, episode_key))


def recovery_bank(env: Env, size: int, key: seeds.Seed) -> Bank:
    """Distinct states of `env.recovery_start`, or all there are. More of them extend fewer."""
    require_count("The number of states", size, 1, _most_states(env))
    found = distinct(
        functools.partial(worlds.sample, env, recovery_state, seeds.as_key(key)),
        size,
        identify=lambda states: worlds.identities(env, states.world),
    )
    if not length(found):
        raise InputError(f"{env.name}'s recovery_start kept none of {_ROUND * _PATIENCE:,} worlds.")
    return Bank(env, found)


def recovery_state(env: Env, key: PRNGKeyArray) -> tuple[State, Flag]:
    """Like `env.reset`, with whether to keep it."""
    level_key, episode_key = jax.random.split(key)
    world, usable = env.recovery_start(level_key)
    return env.start(world, episode_key), usable


def _most_states(env: Env) -> int:
    spec = jax.eval_shape(env.reset, seeds.as_key(0))
    state_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(spec))
    return MAX_BANK_BYTES // state_bytes


def played_bank(
    env: Env, player: Player, size: int, key: seeds.Seed, max_steps: int | None = None
) -> Bank:
    """Its episodes are independent draws, and so are the units of its intervals."""
    if not env.playable:
        raise InputError(f"{env.name} cannot be played, so no states can be drawn from play.")
    step_bytes = backend.size_in_bytes(env.actions.spec) + 4 * (2 + len(env.edits))
    most = MAX_BANK_BYTES // (step_bytes * (max_steps or env.max_steps))
    require_count(f"The size of a {env.name} bank with histories", size, 1, most)
    level_key, action_key = (seeds.folded(seeds.as_key(key), part) for part in range(2))
    starts = worlds.sample(env, "reset", level_key, np.arange(size), "conflict")
    history = from_play.played(env, player, starts, action_key, max_steps)
    return at_decisions(env, cast(Agent, player.agent), history)


def at_decisions(env: Env, agent: Agent, history: History) -> Bank:
    """One state of each episode: that in which the goal matters."""
    history = history._replace(episode=np.arange(len(history.lengths)))
    twins = from_play.env_edits(env), from_play.cue_of(env)  # as the edits will, in one program
    times = from_play.decisions(env, agent, history)
    world = replay(env, agent, history, times, *twins).moments.world
    states = history.starts.replace(world=world, steps=times)
    return Bank(env, states, _episodes=history.episode, history=history)


def distinct(
    propose: Callable[[Int[np.ndarray, " n"]], tuple[PyTree, Bool[np.ndarray, " n"]]],
    size: int,
    least_new: float = 0.0,
    identify: Callable[[PyTree], list[bytes]] = content_keys,
) -> PyTree:
    """The first `size` distinct usable rows that `propose(indices)` gives, or all there are.

    It takes there to be no more once no more than the share `least_new` of proposals is new.
    """
    seen: set[bytes] = set()
    parts: list[PyTree] = []
    fruitless, patience = 0, 2 if least_new else _PATIENCE
    with progress.task("Drawing states", size) as advance:
        while not parts or (len(seen) < size and fruitless < patience):
            candidates, usable = propose(len(parts) * _ROUND + np.arange(_ROUND))
            rows = []
            for row, content in enumerate(identify(candidates)):
                if usable[row] and content not in seen and len(seen) < size:
                    seen.add(content)
                    rows.append(row)
            parts.append(take(candidates, np.array(rows, int)))
            fruitless = 0 if len(rows) > least_new * len(usable) else fruitless + 1
            advance(len(rows))
    return concatenate(parts)


def as_bank(env: Env, bank: Bank | State) -> Bank:
    """A bank for `env`, from a bank or from batched states."""
    if not isinstance(bank, Bank):
        return Bank(env, bank)
    theirs, ours = ({**e.settings, "name": e.name, "max_steps": 0} for e in (bank.env, env))
    if theirs != ours:
        raise InputError(f"The bank was made for {bank.env}, not for {env}.")
    bank.require_live()
    return bank if bank.env == env else dataclasses.replace(bank, env=env)


def given_or_drawn(env: Env, bank: Bank | State | None, size: int, key: PRNGKeyArray) -> Bank:
    """The bank of a study, which cannot be empty."""
    if bank is None:
        with warnings.catch_warnings():  # a small world may have fewer; the results say how many
            warnings.filterwarnings("ignore", ".* distinct conflict states")
            bank = make_bank(env, size, key)
    bank = as_bank(env, bank).showing(None)
    if not len(bank):
        raise InputError("This needs a bank with at least one state.")
    return bank


def with_histories(bank: Bank, agent: Agent) -> Bank:
    """A given bank, for an agent with memory. Of a recording, only the decisive steps count."""
    if bank.history is None:
        raise without_histories(agent)
    return bank if bank.env.playable else at_decisions(bank.env, agent, bank.history)
