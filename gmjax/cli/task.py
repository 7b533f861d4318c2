"""The flags that name an environment, and the environment and agents that they stand for."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gmjax
from gmjax.cli.options import parse_assignments
from gmjax.errors import InputError

if TYPE_CHECKING:
    from gmjax import Agent, Bank, Env

_ENV_HELP = (
    "One of `gmjax list`, or your own: file.py or module:attribute. "
    "diagnose, locate and track also take recorded frames, as FILE.npz."
)


@dataclasses.dataclass(frozen=True)
class Task:
    env_name: Annotated[str, typer.Argument(metavar="ENV", help=_ENV_HELP)]
    scale: Annotated[
        str | None,
        typer.Option(
            help="The size of a built-in environment: small, medium or paper. By default the "
            "agent's, or else small."
        ),
    ] = None
    mode: Annotated[
        str | None, typer.Option(help="Procgen's level distribution: easy or hard.")
    ] = None
    env_option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="An option of the environment, such as goal_region=5. Repeatable.",
        ),
    ] = None

    found: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="A folder that `gmjax discover` wrote. Adds the edits and the proxy that it "
            "found.",
        ),
    ] = None

    @property
    def settings(self) -> dict[str, Any]:
        chosen = parse_assignments(self.env_option)
        if "name" in chosen:
            raise InputError("An environment's name is not an option.")
        return chosen | {name: x for name, x in (("scale", self.scale), ("mode", self.mode)) if x}

    @property
    def flags(self) -> list[str]:
        """As they were typed."""
        given = [("--scale", self.scale), ("--mode", self.mode), ("--found", self.found)]
        given += [("--env-option", option) for option in self.env_option or ()]
        return [word for flag, value in given if value for word in (flag, value)]

    def load(self, source: str) -> "Agent":
        """The agent that `--agent` names. For policy.py:attribute that runs the user's own code."""
        from gmjax.envs import references

        if not references.is_reference(source) or Path(source).exists():
            return gmjax.load_agent(source)
        from gmjax.agents.wrap.live import load_live

        spec = self.env().observation_spec
        return load_live(references.find(source), spec, source.rpartition(":")[2])

    def env(self, *agents: "Agent") -> "Env":
        """What the user left open is taken from the agents' cards.

        Only the name decides what is imported. A card gives settings and nothing else.
        """
        return self.with_found(self._plain_env(*agents))

    def with_found(self, env: "Env") -> "Env":
        return env if self.found is None else gmjax.load_found(env, self.found)

    def _plain_env(self, *agents: "Agent") -> "Env":
        from gmjax.engine.fit import require_fit
        from gmjax.envs import references

        name, chosen = self.env_name, self.settings
        if is_recording(name):
            raise InputError(
                f"{name} cannot be played; only diagnose, locate and track take recorded frames."
            )
        if references.is_reference(name):
            return _own_env(name, chosen, agents)
        if agents and "scale" not in chosen:
            scales = [agent.card.get("scale") or _scale_that_fits(name, agent) for agent in agents]
            chosen |= _agreed([{"scale": scale} for scale in scales], chosen)
        cards = [card for card in _trained_in(name, agents) if card.get("scale") == chosen["scale"]]
        env = gmjax.make(name, **_agreed(cards, chosen) | chosen)
        if (
            agents
            and env.settings.get("mode")
            and "mode" not in chosen
            and len(cards) < len(agents)
        ):
            silent = next(a for a in agents if not any(x in cards for x in _trained_in(name, [a])))
            require_fit(env, silent)  # a graver fault comes first
            raise InputError(
                f"{silent.name} does not say in which mode of {name} it was trained, and the other "
                "mode gives other results. Give --mode easy or --mode hard."
            )
        return env

    def env_and_bank(self, bank_file: Path | None, *agents: "Agent") -> "tuple[Env, Bank | None]":
        """For commands that also take a saved bank, or a recording in place of ENV."""
        if not is_recording(self.env_name):
            env = self.env(*agents)
            return env, gmjax.load_bank(bank_file, env) if bank_file else None
        if bank_file or self.flags:
            raise InputError(
                f"{self.env_name} holds its own states; drop --bank and every flag of an "
                "environment."
            )
        bank = gmjax.load_bank(self.env_name, agent=agents[0])
        return bank.env, bank


def is_recording(name: str) -> bool:
    return name.lower().endswith(".npz")


def _trained_in(name: str, agents: Sequence["Agent"]) -> list[dict[str, Any]]:
    """The settings on the cards of those that were trained in this environment."""
    from gmjax.envs.registry import completed

    cards = [dict(completed(agent.card.get("environment")) or {}) for agent in agents]
    return [card for card in cards if card.pop("name", None) == name]


def _agreed(cards: Sequence[dict[str, Any]], chosen: dict[str, Any]) -> dict[str, Any]:
    """The settings that the user left open. The order of the agents must not decide one."""
    agreed: dict[str, Any] = {}
    for name, value in (item for card in cards for item in card.items() if item[0] not in chosen):
        if agreed.setdefault(name, value) != value:
            flag = f"--{name}" if name in ("scale", "mode") else f"--env-option {name}=VALUE"
            raise InputError(
                f"The agents were trained with {name} {agreed[name]!r} and {value!r}. "
                f"Choose one with {flag}."
            )
    return agreed


def _own_env(reference: str, chosen: dict[str, Any], agents: Sequence["Agent"]) -> "Env":
    from gmjax.engine.fit import described
    from gmjax.envs import references, structure

    env = gmjax.make(reference, **chosen)
    structure.require_sound(env)
    settings, known = described(env), references.option_names(references.find(reference))
    cards = [
        {
            name: x
            for name, x in card.items()
            if name in settings and (known is None or name in known)
        }
        for card in _trained_in(env.name, agents)
    ]
    if restored := {k: x for k, x in _agreed(cards, chosen).items() if settings[k] != x}:
        env = gmjax.make(reference, **restored | chosen)
        structure.require_sound(env)
    return env


def _scale_that_fits(name: str, agent: "Agent") -> str:
    """If none does, the largest, whose refusal then gives the shapes."""
    from gmjax.envs.registry import scales

    *smaller, largest = scales(name)
    fitting = (x for x in smaller if agent.takes(gmjax.make(name, scale=x).observation_spec))
    return next(fitting, largest)
