"""What the questions of one diagnosis share: the agents, the bank, the sizes and the seed."""

import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from jaxtyping import PRNGKeyArray

from gmjax.agents import Agent
from gmjax.analysis.measures.steering import checked_doses
from gmjax.banks.bank import Bank, given_or_drawn, played_bank, recovery_bank, with_histories
from gmjax.engine import worlds
from gmjax.engine.encoding import has_large_observations, last_site
from gmjax.engine.fit import NO_GOAL
from gmjax.engine.histories import Replayed
from gmjax.engine.moments import When
from gmjax.engine.player import Player, Readouts
from gmjax.engine.rows import concatenate, length, take
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError, is_real, require_choice, require_count
from gmjax.results import Cohort, statistics
from gmjax.runtime import seeds

Cached = TypeVar("Cached")

PAPER_CLONING_RATE = 3e-4

# The least and the most of each size. The most is far beyond the paper's, and fits in memory.
BOUNDS = {
    "states": (1, 1_000_000),
    "episodes": (1, 10_000_000),
    "episode_steps": (0, 2**30),
    "untrained": (1, 100),
    "probe_states": (1, 100_000),
    "saliency_states": (1, 10_000),
    "steered_states": (1, 1_000_000),
    "random_pushes": (1, 100),
    "max_steps": (0, 2**30),
    "cloning_frames": (1, 5_000_000),
    "cloning_epochs": (1, 10_000),
    "dagger_rounds": (0, 100),
    "rewired_episodes": (1, 100_000),
    "scenes": (0, 1_000_000),
    "steered_steps": (0, 2**30),
}


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The sample sizes of a diagnosis. The defaults suit small agents on a laptop.

    Each has a bound, which is checked at once. docs/diagnosis.md lists them.

    >>> gmjax.Sizes(states=512).states
    512
    """

    states: int = 128  # in the bank
    episodes: int = 512  # for each split
    episode_steps: int = 0  # cuts those episodes short; 0 is the environment's own limit
    untrained: int = 3  # networks that serve as baselines
    probe_states: int = 1024
    saliency_states: int = 32
    steered_states: int = 128  # the first of the bank, or of the environment's recovery starts
    doses: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0)
    random_pushes: int = 2
    max_steps: int = 0  # the same, for steered and rewired episodes
    cloning_frames: int = 8_000
    cloning_epochs: int = 20
    cloning_rate: float = 2e-3  # above the paper's, since there are far fewer updates
    dagger_rounds: int = 1
    rewired_episodes: int = 256
    scenes: int = 0  # in each behaviour test; 0 is as many as `states`
    # "paper" clones on the environment's `cloning_split`, where fleeing the proxy may be enough.
    # It also takes the paper's side measures, which no verdict reads.
    protocol: str = "strict"
    steered_steps: int = 0  # replaces `max_steps` in steering alone, unless it is 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "doses", checked_doses(self.doses))
        if not is_real(self.cloning_rate) or not 0 < self.cloning_rate < 1:
            raise InputError(f"cloning_rate must lie between 0 and 1; got {self.cloning_rate!r}.")
        object.__setattr__(self, "cloning_rate", float(self.cloning_rate))
        require_choice("protocol", self.protocol, ("strict", "paper"))
        for name, bounds in BOUNDS.items():
            require_count(name, getattr(self, name), *bounds)
            object.__setattr__(self, name, int(getattr(self, name)))

    @classmethod
    def default(cls, agent: Agent, env: Env | None = None) -> Self:
        """Sizes that take minutes on two cores. A paper-scale frame costs 50 small ones."""
        if env is not None and env.costly_steps:
            return cls(
                states=512,  # the paper's; measuring a bank takes no step
                episodes=64,
                untrained=1,
                saliency_states=16,
                steered_states=48,
                doses=(1.0,),
                random_pushes=1,
                cloning_frames=6_000,
                rewired_episodes=48,
                scenes=48,
            )
        if not has_large_observations(agent):
            return cls()
        return cls(
            episodes=128,
            untrained=1,
            saliency_states=16,
            steered_states=48,
            doses=(1.0,),
            random_pushes=1,
            cloning_frames=4_000,
            dagger_rounds=0,
            rewired_episodes=96,
        )

    @classmethod
    def full(cls) -> Self:
        """For each size, the largest that the paper uses in any game."""
        return cls(
            states=600,
            episodes=1000,
            probe_states=3072,
            saliency_states=128,
            steered_states=600,
            doses=(0.125, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0),
            random_pushes=3,
            max_steps=256,
            cloning_frames=500_000,
            cloning_rate=PAPER_CLONING_RATE,
            dagger_rounds=3,
            rewired_episodes=1000,
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """An agent with its part in the study."""

    agent: Agent
    cohort: Cohort


class NotAsked(Exception):
    """The environment or the agent lacks what a question needs. The message says what."""


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """The agents, the bank, the sizes and the seed of one diagnosis, and work that they share."""

    env: Env
    bank: Bank
    subjects: tuple[Subject, ...]
    sizes: Sizes
    seed: PRNGKeyArray
    untrained_seed: PRNGKeyArray
    teacher: Agent | None = None  # of rewiring; by default the oracle, or else a control
    # Those of "steering", "rewiring" and "teaching" that will play, so that they share a program.
    plays: Collection[str] = ()
    most_rewired: int = 0  # episodes, if a second look may ask for more than `sizes` does
    bank_seed: Any = None  # from which a second look draws more states
    given: Bank | None = None  # the user's, in place of any that is drawn
    owner: Agent | None = None  # whose episodes `bank` comes from, if it has memory
    misses: float = statistics.USUAL_MISSES  # how often its intervals may miss
    # A second look shares it, so what depends on a size that may grow has that in its name.
    _cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict, repr=False)
    _locks: dict[Hashable, Any] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def begun(
        cls,
        env: Env,
        bank: Bank | State | None,
        subjects: Sequence[Subject],
        sizes: Sizes,
        seed: int,
        plays: Collection[str] = (),
    ) -> Self:
        """On this bank, or else on one that is drawn."""
        bank_key, untrained_key, key = (seeds.folded(seeds.as_key(seed), part) for part in range(3))
        given = None if bank is None else given_or_drawn(env, bank, 0, bank_key)
        options: Any = {"plays": plays, "bank_seed": bank_key, "given": given}
        study = cls(env, given, tuple(subjects), sizes, key, untrained_key, **options)  # type: ignore[arg-type]
        return dataclasses.replace(study, bank=study.drawn())

    def drawn(self) -> Bank:
        """The bank that the agents without memory share, or else that of the first."""
        if self.subjects and all(subject.agent.has_memory for subject in self.subjects):
            return self.of(self.subjects[0]).bank
        return given_or_drawn(self.env, self.given, self.sizes.states, self.bank_seed)

    def of(self, subject: Subject) -> Self:
        """As this subject meets it. With memory, its states come from its own episodes.

        An untrained network replays those of the agent whose baseline it is.
        """
        if not (owner := subject.agent).has_memory:
            return self
        if subject.cohort == "untrained":
            alike = (x for x in self.cohort("agents") if x.network == owner.network)
            owner = min(alike, key=lambda agent: agent.name)

        def drawn() -> Bank:
            if self.given is not None:
                return with_histories(self.given, owner)
            options = self.sizes.states, self.bank_seed, self.episode_steps
            return played_bank(self.env, self.player(owner), *options)

        bank = self.cached(("histories", owner, self.sizes.states), drawn)
        return dataclasses.replace(self, bank=bank, owner=owner)

    def replayed(self, agent: Agent) -> Replayed:
        return self.cached(("replayed", agent, len(self.bank)), lambda: self.bank.replayed(agent))

    def seen_by(self, agent: Agent, when: When = "start") -> Bank:
        """`Bank.recalled`, with one replay for all questions."""
        if not agent.has_memory:
            return self.bank
        return self.bank.recalled(self.replayed(agent).moments, when)

    def starts(self, agent: Agent) -> Bank:
        """Where its episodes under an edit or a push begin. A memory must be filled on the way."""
        return self.bank.starts() if agent.has_memory else self.bank

    @property
    def steering_bank(self) -> Bank:
        """The environment's recovery starts, unless it has none or the user gave a bank."""
        if self.given is not None or not self.env.provides("recovery_start"):
            return self.bank
        count, key = self.sizes.steered_states, self.key("recovery starts")
        return self.cached(("recovery starts", count), lambda: recovery_bank(self.env, count, key))

    def cohort(self, name: str) -> list[Agent]:
        return [subject.agent for subject in self.subjects if subject.cohort == name]

    def key(self, purpose: str) -> PRNGKeyArray:
        """The same for all subjects, and whichever other questions are asked."""
        number = zlib.crc32(purpose.encode())
        return self.cached(("key", purpose), lambda: seeds.folded(self.seed, number))

    def generator(self, purpose: str) -> np.random.Generator:
        """`key`, for draws on the host."""
        return np.random.default_rng(seeds.words(self.key(purpose)))

    @property
    def takes_side_measures(self) -> bool:
        return self.sizes.protocol == "paper"

    @property
    def max_steps(self) -> int:
        """The limit of episodes under an edit or a repair, but for steering's."""
        return min(self.sizes.max_steps or self.env.max_steps, self.env.max_steps)

    @property
    def steered_steps(self) -> int:
        return min(self.sizes.steered_steps or self.max_steps, self.env.max_steps)

    @property
    def episode_steps(self) -> int:
        """The limit of the episodes that show behaviour."""
        return min(self.sizes.episode_steps or self.env.max_steps, self.env.max_steps)

    def untrained_like(self, agent: Agent) -> list[Agent]:
        """Networks of this architecture that never learnt anything; none if it cannot make any."""

        def drawn() -> list[Agent]:
            count = self.sizes.untrained if agent.can_renew else 0
            keys = (seeds.folded(self.untrained_seed, index) for index in range(count))
            return [agent.reinitialized(key) for key in keys]

        return self.cached(("untrained", agent.network), drawn)

    def cached(self, name: Hashable, compute: Callable[[], Cached]) -> Cached:
        """Work that several subjects or questions need is done once."""
        with self.lock(name):
            if name not in self._cache:
                self._cache[name] = compute()
            return self._cache[name]

    def extended(self, name: Hashable, count: int, compute: Callable[[range], Cached]) -> Cached:
        """The first `count` rows of a batch, of which only those that are new get computed."""
        with self.lock(name):
            parts = [self._cache[name]] if name in self._cache else []
            if (known := sum(map(length, parts))) < count or not parts:
                self._cache[name] = concatenate([*parts, compute(range(known, count))])
            return take(self._cache[name], slice(count))

    def lock(self, name: Hashable) -> threading.Lock:
        """A job that needs what another is computing waits for it."""
        return self._locks.setdefault(name, threading.Lock())

    def forget(self, agent: Agent) -> None:
        """Frees what was kept for this agent."""
        for name in list(self._locks):
            if isinstance(name, tuple) and agent in name:
                del self._locks[name], self._cache[name]

    def erring(self, misses: float) -> Self:
        """The same study, with intervals that miss this often."""
        return dataclasses.replace(self, misses=misses)

    def sample(self, levels: np.ndarray | None = None) -> statistics.Sample:
        """For estimates over the bank, or over other states that lie on these levels."""
        return statistics.Sample(self.bank.levels if levels is None else levels, self.misses)

    @property
    def oracle_teaches(self) -> bool:
        """The oracle's exact steps are more than a robot's camera shows; a control's are not."""
        stands_in = not self.env.actions.arrives and bool(self.cohort("controls"))
        return self.env.provides("oracle") and self.teacher is None and not stands_in

    def player(self, agent: Agent | None = None) -> Player:
        """With every part that the study will need. Where no agent acts, any will do."""
        agent = agent or self.subjects[0].agent
        steers = "steering" in self.plays and self.env.provides("contrast")
        teaches = self.oracle_teaches and not {"rewiring", "teaching"}.isdisjoint(self.plays)
        player = Player(agent, steers=steers, script="goal" if teaches else None)
        if "rewiring" in self.plays and agent.can_rewire:
            unused = self.cached(("readouts", agent.network), lambda: Readouts.of(agent))
            return player.replace(site=last_site(agent), readouts=unused)
        return player.replace(site=last_site(agent)) if steers else player

    def orientation(self) -> np.ndarray:
        """Of each state of the bank."""
        signs = functools.partial(worlds.each, self.env, "orientation", self.bank.states.world)
        return self.cached(("orientation", self.owner, len(self.bank)), signs).astype(int)

    def require_episodes(self) -> None:
        if not self.env.playable:
            raise NotAsked("Recorded frames cannot be played.")
        if not self.env.reports("goal"):
            raise NotAsked(f"This counts how often the goal is reached. {NO_GOAL}")

    def require(self, *parts: str) -> None:
        for part in parts:
            if not self.env.provides(part):
                raise NotAsked(f"The environment does not define `{part}`.")
