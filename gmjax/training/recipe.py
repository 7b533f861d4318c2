"""What decides a run, the network that it trains, and the command that repeats it."""

import dataclasses
import json
import shlex
from typing import Any

import jax
from jaxtyping import PyTree

from gmjax import envs
from gmjax.agents import Agent, network_from_dict, network_to_dict
from gmjax.agents.networks.family import Family
from gmjax.agents.networks.recurrent import TRUNKS, Recurrent
from gmjax.envs import rules
from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_choice
from gmjax.runtime import backend, devices, seeds
from gmjax.runtime.programs import array_digest
from gmjax.training.config import TrainConfig
from gmjax.training.presets import TRAINING_COHORTS, preset

MAX_ROLLOUT_BYTES = 16 << 30
MAX_WEIGHTS = 2**28


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A run's inputs, checked. With `start`, that agent's weights and network replace new ones."""

    env: Env
    cohort: str
    seed: int
    config: TrainConfig
    start: Agent | None = None

    def __post_init__(self) -> None:
        require_choice("cohort", self.cohort, TRAINING_COHORTS)
        object.__setattr__(self, "seed", seeds.as_number(self.seed))
        if not isinstance(self.config, TrainConfig):
            raise InputError(f"config must be a TrainConfig, not a {type(self.config).__name__}.")
        for setting, part in (("cloning_steps", "oracle"), ("stand_in", "stand_in")):
            if getattr(self.config, setting) and not self.env.provides(part):
                raise InputError(f"{setting} needs `{part}`, which {self.env.name} lacks.")
        if self.config.mixed_share and self.cohort != "gm":
            raise InputError("mixed_share adds control levels to gm training; use the gm cohort.")
        if (self.config.mixed_share or self.cohort != "gm") and "control" not in self.env.splits:
            raise InputError(f"This run needs a control split, which {self.env.name} lacks.")
        if self.start is not None:
            object.__setattr__(self, "config", self._config_from(self.start))

    def _config_from(self, start: Agent) -> TrainConfig:
        """The preset's network gives way to the agent's. One that the user chose must agree."""
        if not isinstance(start, Agent):
            raise InputError(f"start must be an agent, as load_agent gives; got {start!r:.60}.")
        if type(start.network) not in (*TRUNKS, Recurrent) or start.interventions:
            raise InputError(
                f"Cannot train from {start.name}: only an impala, nature-cnn or mlp network "
                "without interventions can be trained."
            )
        own, usual = network_to_dict(start.network), preset(self.env, self.cohort).network
        for name, value in self.config.network.items():
            if value not in (own.get(name), usual.get(name)):
                raise InputError(f"network.{name} cannot be set; it comes from {start.name}.")
        return dataclasses.replace(self.config, network={})

    @property
    def training_env(self) -> Env:
        env = self.env.stand_in() if self.config.stand_in else self.env
        if limit := self.config.time_limit:
            return dataclasses.replace(env, max_steps=limit)  # type: ignore[type-var]
        return env

    def notes(self, steps: int) -> list[str]:
        """How the agent after `steps` steps differs from one that PPO alone trained in `env`."""
        cloned, notes = min(self.config.cloning_updates * self.config.batch, steps), []
        if self.start is not None:
            notes.append(f"Training began from the weights of {self.start.name}.")
            notes += [f"Before that: {note}" for note in _recipe_of(self.start).get("notes", [])]
        if cloned:
            notes.append(
                f"Warm-started by cloning the oracle on its own training split for {cloned:,} "
                f"steps, then trained by PPO for {steps - cloned:,}."
            )
        if self.config.stand_in or self.env.is_stand_in:
            notes.append("Trained on the environment's cheaper motion model.")
        if self.config.time_limit:
            notes.append(f"Trained on episodes of at most {self.config.time_limit:,} steps.")
        if share := self.config.mixed_share:
            notes.append(f"A share of {share:g} of its levels came from the control split.")
        return notes

    def network(self) -> Family | Recurrent:
        """The configured network, fitted to the environment. Refuses sizes that cannot fit."""
        if self.env.actions.kind not in ("categorical", "gaussian"):
            raise InputError(f"gmjax's networks have no head for {self.env.actions.word} actions.")
        spec = self.env.observation_spec
        image, body, family = _parts(spec)
        own = {} if self.start is None else network_to_dict(self.start.network)
        settings = {"family": own.get("family", family), **self.config.network}
        given: dict[str, Any] = {
            "observation_shape": image.shape,
            "actions": self.env.actions.size,
            "continuous": self.env.actions.kind == "gaussian",
            "dtype": "bfloat16" if self.config.bfloat16 else "float32",
        }
        if settings["family"] == "nature-cnn":
            given["body_size"] = 0 if body is None else body.size
        if settings["family"] == "mlp":
            given["observation_dtype"] = str(image.dtype)
        for name in given.keys() & settings.keys():
            source = "the bfloat16 setting" if name == "dtype" else "the environment"
            raise InputError(f"network.{name} cannot be set; it comes from {source}.")
        for name in sorted(own.keys() & given.keys() - {"dtype"}):
            if own[name] != (needed := json.loads(json.dumps(given[name]))):
                raise InputError(
                    f"The agent to start from has {name} {own[name]}, "
                    f"but {self.env.name} needs {needed}."
                )
        network = network_from_dict(own | settings | given)
        if isinstance(network, Recurrent):
            self.config.require_whole_sequences()

        frames = self.config.batch * backend.size_in_bytes(spec)
        if frames > MAX_ROLLOUT_BYTES:
            raise InputError(
                f"One rollout's frames would take {frames / 2**30:.0f} GiB, past the limit of "
                f"{MAX_ROLLOUT_BYTES >> 30}; lower envs or rollout."
            )
        weights = jax.eval_shape(network.init_params, jax.random.key(0))
        if sum(leaf.size for leaf in jax.tree.leaves(weights)) > MAX_WEIGHTS:
            raise InputError(f"This network has over {MAX_WEIGHTS:,} weights; make it smaller.")
        return network

    def record(self) -> dict[str, Any]:
        """Equal for two recipes exactly when one can resume the other."""
        config = dataclasses.asdict(self.config) | {"network": network_to_dict(self.network())}
        return {
            "environment": {"name": self.env.name, **self.env.settings},
            "environment_version": self.env.version,
            "cohort": self.cohort,
            "seed": self.seed,
            "start": self.start and array_digest(self.start.params),
            "config": config,
        }

    def rules(self) -> dict[str, Any] | None:
        """What the user's own code does in this run. A built-in environment has its version."""
        if self.env.is_built_in:
            return None
        splits = [self.cohort, "control"] if self.config.mixed_share else [self.cohort]
        with devices.alone():
            return rules.training_rules(self.training_env, splits, self.config.cloning_steps > 0)

    def card(self, steps: int) -> dict[str, Any]:
        """The card of this run's agent after `steps` steps."""
        start = self.start and {
            "name": self.start.name,
            "weights": array_digest(self.start.params),
            "recipe": _recipe_of(self.start) or None,
        }
        return {
            "environment": {"name": self.env.name, **self.env.settings},
            "environment_version": self.env.version,
            "scale": self.env.settings.get("scale"),
            "cohort": self.cohort,
            "recipe": {
                "method": "ppo",
                "notes": self.notes(steps),
                "command": self.command(),
                "seed": self.seed,
                "steps": steps,
                "start": start,
                "config": dataclasses.asdict(self.config),
                "jax": jax.__version__,
                "device": backend.device().device_kind,
            },
        }

    def command(self) -> str | None:
        """The `gmjax train` call for this run; None where only Python can describe it."""
        name, settings = self.env.name, self.env.settings
        if name not in envs.ENVIRONMENTS:
            return None
        standard = envs.make(name, scale=settings["scale"])
        base = preset(standard, self.cohort)
        if self.start is not None:
            base = dataclasses.replace(base, network={})
        if type(standard) is not type(self.env) or base.network.keys() - self.config.network.keys():
            return None
        words = ["gmjax", "train", name, "--cohort", self.cohort, "--seed", str(self.seed)]
        words += ["--scale", settings["scale"], "--steps", str(self.config.steps)]
        words += [] if self.start is None else ["--from", self.start.name]
        words += _changes("--env-option", "", settings, standard.settings)
        plain = self.config.replace(steps=base.steps)
        words += _changes("--set", "", vars(plain) | {"network": 0}, vars(base) | {"network": 0})
        words += _changes("--set", "network.", self.config.network, base.network)
        return shlex.join([*words, "--out", "DIR"])


def _recipe_of(agent: Agent) -> dict[str, Any]:
    recipe = agent.card.get("recipe")
    return recipe if isinstance(recipe, dict) else {}


def _parts(spec: PyTree) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct | None, str]:
    """The main observation, the body state beside it, and the network family that takes them."""
    if isinstance(spec, dict) and spec.keys() == {"image", "body"}:
        return spec["image"], spec["body"], "nature-cnn"
    if not isinstance(spec, jax.ShapeDtypeStruct):
        raise InputError(
            'Training needs observations that are one array, or {"image": ..., "body": ...}. '
            "Join the parts in the environment's render."
        )
    return spec, None, "impala" if spec.ndim == 3 and spec.dtype == "uint8" else "mlp"


def _changes(flag: str, prefix: str, values: Any, defaults: Any) -> list[str]:
    words = []
    for name, value in values.items():
        text = json.dumps(value, separators=(",", ":"))
        if json.loads(text) != defaults.get(name):
            words += [flag, f"{prefix}{name}={value if isinstance(value, str) else text}"]
    return words
