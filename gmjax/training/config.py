"""The settings of a training run, checked on entry, and their TOML form."""

import dataclasses
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gmjax.errors import InputError, is_real, plain, require_choice, require_count
from gmjax.runtime import backend
from gmjax.runtime.files import PathLike

_COUNT_LIMITS = {
    "steps": (1, 10**12),
    "envs": (1, 2**16),
    "rollout": (1, 2**16),
    "epochs": (1, 100),
    "minibatches": (1, 2**16),
    "chunk": (0, 2**24),
    "levels": (0, 2**31 - 1),
    "level_pool": (1, 2**17),
    "snapshots": (0, 1000),
    "cloning_steps": (0, 10**12),
    "time_limit": (0, 2**31 - 1),
}
_POSITIVE = (
    "learning_rate",
    "clip",
    "max_gradient_norm",
    "adam_epsilon",
    "cloning_rate",
    "cloning_std",
)
_FRACTIONS = ("discount", "gae_lambda", "reward_scale_discount", "mixed_share")
_MAX_UPDATES = 10**6


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """What, with the environment, cohort and seed, decides a run of PPO.

    The defaults are the paper's, for Procgen, and `preset` gives those of each environment.
    A value that is out of range is refused by name.

    One rollout's frames may take 16 GiB, a network may have 2^28 weights, and a run a million
    updates. A warm start, a stand-in, a time limit, a mixed share or a starting agent is noted on
    the card, and every diagnosis repeats the note.

    Attributes:
        steps: Environment steps, rounded up to whole rollouts.
        envs: The episodes that are played in parallel.
        rollout: The steps of each in one update.
        epochs: The passes over a rollout.
        minibatches: The gradient steps in each pass.
        chunk: The most samples in one backward pass, which bounds memory; 0 suits the device.
        optimizer: "adam", or "muon" for the hidden layers with Adam for the rest. Muon's steps have
            a root mean square of about a quarter of the rate, as Adam's do. The small mazes use it
            because it learnt in about half the steps (one seed each, with other differences too).
        learning_rate: The first rate. With `decay`, it falls linearly to 0.
        discount: That of the return; `gae_lambda` is that of the advantage estimate.
        clip: The ratio's clip. With `clip_value`, it also clips the value loss.
        value_weight: The weight of the value loss; and so `entropy_weight`.
        max_gradient_norm: Longer gradients are scaled down to it.
        kl_stop: Ends an update once a minibatch's KL from the rollout's policy exceeds this; 0 is
            off.
        normalize_rewards: Whether to divide rewards by the running deviation of the return at
            `reward_scale_discount`, and clip them to 10.
        normalize_advantages: Gives advantages a mean of 0 and a deviation of 1 in each "rollout",
            or in each "minibatch".
        levels: A fixed set of this many levels, the same for every seed; 0 is unlimited.
        level_pool: The levels that are made for each update. Restarts take them in turn, so levels
            repeat if more episodes end than the pool holds.
        bfloat16: Runs the trunk in bfloat16, which is slow on a CPU and untested elsewhere.
            Weights, heads and diagnosis stay in float32.
        snapshots: How many agents to keep along the way, evenly spaced. The last is the end.
        network: Its `family` ("impala", "nature-cnn" or "mlp") and that family's settings, such as
            `width`. `memory` is "lstm", "gru" or "none", and `memory_size` the cell's units, 64 by
            default.
        cloning_steps: The first of `steps` are a warm start at `cloning_rate`, in which the agent
            plays and is taught what the oracle would have done. With `decay`, this phase and the
            PPO after it each fall to 0 from their own rate.
        cloning_std: For continuous actions, the unit of the warm start's squared error. The
            policy's std is drawn to it too.
        stand_in: Whether to train on the environment's cheaper dynamics.
        time_limit: Replaces `max_steps` in training only; 0 keeps it.
        mixed_share: For the "gm" cohort, the share of levels that come from the control split. The
            conflict split stays unseen.

    Example:
        >>> config = gmjax.training.TrainConfig(envs=32, rollout=8).replace(steps=1000)
        >>> config.batch, config.updates
        (256, 4)
    """

    steps: int = 200_000_000
    envs: int = 256
    rollout: int = 256
    epochs: int = 3
    minibatches: int = 8
    chunk: int = 0
    optimizer: str = "adam"
    learning_rate: float = 5e-4
    decay: bool = True
    discount: float = 0.999
    gae_lambda: float = 0.95
    clip: float = 0.2
    clip_value: bool = True
    value_weight: float = 0.5
    entropy_weight: float = 0.01
    max_gradient_norm: float = 0.5
    adam_epsilon: float = 1e-5
    kl_stop: float = 0.0
    normalize_rewards: bool = True
    reward_scale_discount: float = 0.99
    levels: int = 0
    level_pool: int = 4096
    bfloat16: bool = False
    snapshots: int = 4
    network: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    cloning_steps: int = 0
    cloning_rate: float = 2e-3
    cloning_std: float = 0.15
    stand_in: bool = False
    time_limit: int = 0
    mixed_share: float = 0.0
    normalize_advantages: str = "rollout"

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, plain(getattr(self, field.name))
            if field.type is int:
                object.__setattr__(self, name, _whole(name, value))
            elif field.type is float:
                object.__setattr__(self, name, _real(name, value))
            elif field.type is bool:
                object.__setattr__(self, name, _flag(name, value))
        require_choice("optimizer", self.optimizer, ("adam", "muon"))
        require_choice("normalize_advantages", self.normalize_advantages, ("rollout", "minibatch"))
        network = _require_table("network", self.network)
        object.__setattr__(self, "network", {k: _plain_setting(v) for k, v in network.items()})
        if self.batch % self.minibatches:
            raise InputError(
                f"minibatches ({self.minibatches}) must divide envs x rollout ({self.batch:,})."
            )
        if self.updates > _MAX_UPDATES:
            raise InputError(
                f"{self.steps:,} steps would take over {_MAX_UPDATES:,} updates; "
                "raise envs or rollout."
            )

    @property
    def batch(self) -> int:
        """The steps in one rollout."""
        return self.envs * self.rollout

    @property
    def minibatch(self) -> int:
        return self.batch // self.minibatches

    @property
    def chunk_size(self) -> int:
        """The largest divisor of the minibatch that is at most `chunk`, where 0 picks what stays
        in a CPU's cache or keeps an accelerator busy."""
        largest = self.chunk or (64 if backend.on_cpu() else 8192)
        sizes = range(min(largest, self.minibatch), 0, -1)
        return next(size for size in sizes if self.minibatch % size == 0)

    @property
    def updates(self) -> int:
        """`steps` in whole rollouts, rounded up."""
        return -(-self.steps // self.batch)

    @property
    def cloning_updates(self) -> int:
        """The first updates, which imitate the oracle."""
        return min(-(-self.cloning_steps // self.batch), self.updates)

    def require_whole_sequences(self) -> None:
        """An agent with memory learns from each environment's rollout in one piece."""
        if self.envs % self.minibatches:
            raise InputError(
                f"For an agent with memory, minibatches ({self.minibatches}) must divide envs "
                f"({self.envs:,})."
            )

    def replace(self, table: Mapping[str, Any] | None = None, /, **changes: Any) -> "TrainConfig":
        """A copy with the settings of `table`, then of `changes`. `network` is merged."""
        merged: dict[str, Any] = {}
        network = dict(self.network)
        for layer in (table or {}, changes):
            for name in layer:
                require_choice("training setting", name, vars(self))
            network |= _require_table("network", layer.get("network", {}))
            merged |= layer
        merged["network"] = network
        return dataclasses.replace(self, **merged)


def read_overrides(path: PathLike) -> dict[str, Any]:
    """The settings in a TOML file: UTF-8, or what Windows editors and PowerShell write."""
    try:
        data = Path(path).expanduser().read_bytes()
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _whole(name: str, value: Any) -> int:
    if isinstance(value, float) and value.is_integer():  # TOML reads 2e6 as a float
        value = int(value)
    require_count(name, value, *_COUNT_LIMITS[name])
    return int(value)


def _real(name: str, value: Any) -> float:
    if not is_real(value):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    if name in _POSITIVE and value <= 0:
        raise InputError(f"{name} must be above 0; got {value!r}.")
    if name in _FRACTIONS and not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1; got {value!r}.")
    if value < 0:
        raise InputError(f"{name} must not be negative; got {value!r}.")
    return float(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false; got {value!r}.")
    return value


def _plain_setting(value: Any) -> Any:
    """A sequence becomes a list of Python's numbers, as a card gives it back."""
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return list(map(plain, value)) if is_sequence else plain(value)


def _require_table(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a table, such as {name}.width=128; got {value!r}.")
    return value
