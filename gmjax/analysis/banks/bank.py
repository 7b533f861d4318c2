"""State banks: the fixed sets of states on which agents are compared."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray, PyTree

from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.rows import concatenate, content_ids, content_keys, length, take
from gmjax.analysis.fit import require_env
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError, require_count
from gmjax.runtime import devices, progress, seeds
from gmjax.runtime.files import PathLike

MAX_BANK_BYTES = 4 << 30
_ROUND = 512
_PATIENCE = 16  # rounds without a new state after which there are taken to be no more


@dataclasses.dataclass(frozen=True, eq=False)
class Bank:
    """Batched states of one environment, held on the host. Frames are drawn when needed."""

    env: Env
    states: State = dataclasses.field(repr=False)
    # A file may hold ended states. It opens whole, and they are refused when it is used.
    _stored: bool = dataclasses.field(default=False, repr=False)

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
        return dataclasses.replace(
            self, states=take(self.states, [rows] if np.isscalar(rows) else rows)
        )

    @functools.cached_property
    def levels(self) -> Int[np.ndarray, " states"]:
        """Equal for states of one layout. Small worlds repeat, so seeds cannot tell this."""
        return content_ids(worlds.each(self.env, "layout", self.states.world))

    def observations(self) -> PyTree:
        return worlds.each(self.env, "render", self.states.world)

    def edit(self, name: str) -> Self:
        """The matched states; unchanged where the edit does not apply."""
        world, _ = worlds.edited(self.env, self.states.world, name)
        return dataclasses.replace(self, states=self.states.replace(world=world))

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        """Writes the states, their observations and every edit to an .npz file, for `load_bank`."""
        from gmjax.analysis.banks.storage import save_bank  # which builds banks in its turn

        with devices.writing() as mine:
            return save_bank(self, path, overwrite) if mine else Path(path)


def make_bank(env: Env, size: int = 128, key: seeds.Seed = 0) -> Bank:
    """Distinct states in which the goal and the proxy call for different actions.

    No agent has a say in the choice. If the environment has fewer than `size` such states, the
    bank holds all that were found, with a warning.
    """
    require_env(env)
    spec = jax.eval_shape(env.reset, jax.random.key(0))
    state_bytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(spec))
    require_count(f"The size of a {env.name} bank", size, 0, MAX_BANK_BYTES // state_bytes)
    level_key, episode_key = jax.random.split(seeds.as_key(key))
    found = distinct(lambda rows: worlds.sample(env, "bank_candidate", level_key, rows), size)
    if size and not length(found):
        raise InputError(f"{env.name} gave no conflict state in {_ROUND * _PATIENCE:,} tries.")
    if length(found) < size:
        message = f"{env.name} has only {length(found):,} distinct conflict states, not {size:,}."
        warnings.warn(message, stacklevel=2)
    return Bank(env, worlds.start(env, found, episode_key))


def distinct(
    propose: Callable[[Int[np.ndarray, " n"]], tuple[PyTree, Bool[np.ndarray, " n"]]],
    size: int,
    least_new: float = 0.0,
) -> PyTree:
    """The first `size` distinct usable rows that `propose(indices)` gives, or all there are.

    It takes there to be no more once no more than the share `least_new` of proposals is new.
    """
    seen: set[bytes] = set()
    parts: list[PyTree] = []
    fruitless = 0
    with progress.task("Drawing states", size) as advance:
        while not parts or (len(seen) < size and fruitless < _PATIENCE):
            candidates, usable = propose(len(parts) * _ROUND + np.arange(_ROUND))
            rows = []
            for row, content in enumerate(content_keys(candidates)):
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
    return bank if bank.env == env else Bank(env, bank.states)


def given_or_drawn(env: Env, bank: Bank | State | None, size: int, key: PRNGKeyArray) -> Bank:
    """The bank of a study, which cannot be empty."""
    if bank is None:
        with warnings.catch_warnings():  # a small world may have fewer; the results say how many
            warnings.filterwarnings("ignore", ".* distinct conflict states")
            bank = make_bank(env, size, key)
    bank = as_bank(env, bank)
    if not len(bank):
        raise InputError("This needs a bank with at least one state.")
    return bank
