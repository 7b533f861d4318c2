"""What a file cannot tell about its policy, and the user states."""

import dataclasses
from typing import Any, NamedTuple

from gmjax.agents.importers.normalization import Normalize
from gmjax.agents.importers.state_dicts import Match
from gmjax.agents.networks.family import Family
from gmjax.agents.networks.stable_baselines import ACTIVATIONS, StableBaselinesPolicy
from gmjax.errors import InputError, is_real, require_choice

_ACTIVATIONS = {name.lower(): name for name in ACTIVATIONS}
# The settings of the network that each option decides, where the file leaves it open.
_SETTINGS = {"activation": ("activation",), "output": ("continuous", "tanh_mean", "low", "high")}


class Statement(NamedTuple):
    """The options of `load_agent` for another library's file. None is what was left out."""

    normalize: Normalize = None
    key: str | None = None
    temperature: float | None = None
    std: float | None = None
    activation: str | None = None
    output: str | None = None
    pixel_channels: int | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


def stated_network(match: Match, statement: Statement) -> Family:
    """The file's network with all that the user has stated, but for how it normalizes."""
    network, given = match.network, statement.given()
    for name in ("activation", "output", "pixel_channels"):
        if name in given and name not in match.unstated:
            raise InputError(f"this file of the {match.layout} layout takes no {name}.")
    if isinstance(network, StableBaselinesPolicy) and match.unstated:
        if missing := [name for name in match.unstated if name not in given]:
            raise InputError(_asking_for(missing, match.unstated, network))
        network = _completed(network, statement)
    if statement.temperature is not None:
        if getattr(network, "temperature", None) is None:
            raise InputError("only a Q-network takes a temperature, and this is none.")
        network = network.clone(temperature=statement.temperature)
    if statement.std is not None:
        if not getattr(network, "deterministic", False):
            raise InputError("only a deterministic actor takes a std, and this is none.")
        if not (is_real(statement.std) and statement.std > 0):
            raise InputError(f"std must be a number above 0; got {statement.std!r:.60}.")
        network = network.clone(std=(float(statement.std),) * network.actions)
    return network


def open_settings(match: Match) -> list[str]:
    """The settings of `match.network` that only stand in for the user's statement."""
    return [setting for name in match.unstated for setting in _SETTINGS.get(name, ())]


def _completed(network: StableBaselinesPolicy, statement: Statement) -> StableBaselinesPolicy:
    changes: dict[str, Any] = {}
    if statement.pixel_channels is not None:
        image = dataclasses.replace(network.inputs[0], pixel_channels=statement.pixel_channels)
        changes["inputs"] = (image,)
    if statement.activation is not None:
        activation = str(statement.activation).lower()
        require_choice("activation", activation, _ACTIVATIONS)
        changes["activation"] = _ACTIVATIONS[activation]
    if statement.output is not None:
        require_choice("output", statement.output, _outputs(network))
    ones = (1.0,) * network.actions
    if statement.output == "tanh":
        changes |= {"tanh_mean": True, "low": (-1.0,) * network.actions, "high": ones}
    if statement.output in ("mean", "tanh") and not network.continuous:
        if statement.std is None:
            raise InputError(
                "it holds no std for its actions. State one, such as std=0.1 (`--std 0.1`)."
            )
        changes |= {"continuous": True, "std": ones}  # which `std` then replaces
    return network.clone(**changes)


def _outputs(network: StableBaselinesPolicy) -> tuple[str, ...]:
    return ("mean", "tanh") if network.continuous else ("logits", "mean", "tanh")


def _asking_for(
    missing: list[str], unstated: tuple[str, ...], network: StableBaselinesPolicy
) -> str:
    """What is open, and all that there is to type for the script that has these names."""
    questions = {
        "activation": f"which activation follows its hidden layers ({', '.join(_ACTIVATIONS)})",
        "output": "whether its actor's output is "
        + ("" if network.continuous else "'logits' or, with a std that you choose, ")
        + "the 'mean' action or the mean after a 'tanh'",
        "normalize": "how its observations were normalized (False: the task gives them as the "
        "network takes them)",
        "pixel_channels": f"how many of its {network.inputs[0].shape[0]} channels, from the first, "
        "are divided by 255",
    }
    cleanrl = {
        "activation": "tanh",
        "output": _outputs(network)[0],
        "normalize": False,
        "pixel_channels": min(network.inputs[0].shape[0], 4),
    }
    options = ", ".join(f"{name}={cleanrl[name]!r}" for name in unstated)
    flags = " ".join(
        "--no-normalize" if name == "normalize" else f"--{name.replace('_', '-')} {cleanrl[name]}"
        for name in unstated
    )
    return (
        f"its tensors do not say {', or '.join(questions[name] for name in missing)}. State what "
        f"its script does; for CleanRL's own, that is load_agent(path, {options}) or "
        f"`gmjax import FILE --out FOLDER {flags}`."
    )
