"""The command that carries a diagnosis on, for the same agent in the same environment."""

import json
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

from gmjax.results import Results

Verb = Literal["discover", "locate", "repair"]


class Typed(NamedTuple):
    """What names a diagnosis's subjects on the command line."""

    env: str  # empty if only Python can name it
    flags: Sequence[str] = ()  # of the environment
    agents: Sequence[str] = ()
    controls: Sequence[str] = ()
    bank: str = ""


Arguments = Typed | tuple[()]  # empty where nothing was typed
IN_PYTHON = Typed("")
_CALLS: dict[Verb, str] = {
    "discover": "gmjax.discover(env, agent)",
    "locate": "gmjax.locate(agent, gmjax.make_bank(env, 128, agent=agent))",
    "repair": "gmjax.repair(env, agent)",
}


def onward(verb: Verb, results: Results, arguments: Arguments) -> str:
    """For the agent that the report shows. It is a Python call if no command can name that."""
    typed = arguments or _inferred(results)
    if not typed.env:
        recorded = not results["design"].get("playable", True)
        return "gmjax.locate(agent, bank)" if recorded else _CALLS[verb]
    teachers = typed.controls if results["design"].get("oracle") is False else ()
    own = {
        "discover": _each("--control", typed.controls[:1]),
        "locate": [*_each("--bank", [typed.bank]), *_each("--control", typed.controls[:1])],
        "repair": [*_each("--teacher", teachers[:1]), "--out", "repaired"],
    }
    agent = typed.agents[results.get("shown", 0)]
    return shlex.join(["gmjax", verb, typed.env, "--agent", agent, *typed.flags, *own[verb]])


def again(results: Results, arguments: Arguments, size: str, amount: int) -> str:
    """The same diagnosis, with one larger size."""
    typed = arguments or _inferred(results)
    if not typed.env:
        return f"gmjax.diagnose(env, agent, sizes=gmjax.Sizes({size}={amount}))"
    subjects = [*_each("--agent", typed.agents), *_each("--control", typed.controls)]
    flags = [*typed.flags, *_each("--bank", [typed.bank]), "--size", f"{size}={amount}"]
    return shlex.join(["gmjax", "diagnose", typed.env, *subjects, *flags])


def _inferred(results: Results) -> Typed:
    """Only a built-in environment's name, and its shipped agents', are known to name them."""
    settings = dict(results["environment"])
    env = settings.pop("name")
    agents, controls = ([str(x["name"]) for x in results[c]] for c in ("agents", "controls"))
    if results["scale"] is None or not all(x.startswith(f"{env}/") for x in agents):
        return IN_PYTHON
    controls = controls if all(x.startswith(f"{env}/") for x in controls) else []
    # A command takes the settings from the agent's card, unless a warning says that they differed.
    differed = tuple(f"{name} was trained with" for name in agents)
    if not any(warning.startswith(differed) for warning in results["warnings"]):
        settings = {}
    options = (
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in settings.items()
        if value is not None
    )
    return Typed(env, _each("--env-option", [*options]), agents, controls)


def _each(flag: str, values: Sequence[str]) -> list[str]:
    return [word for value in values if value for word in (flag, value)]
