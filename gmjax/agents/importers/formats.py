"""An agent from a file that another library wrote: first its container, then its layout."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gmjax.agents.agent import Agent
from gmjax.agents.importers import cleanrl, maniskill, stable_baselines, state_dicts, torch_impala
from gmjax.agents.importers.archives import MAX_FILE_BYTES, Archive
from gmjax.agents.importers.normalization import Normalize, normalized
from gmjax.agents.importers.state_dicts import Match, StateDict
from gmjax.agents.importers.tensor_files import TensorFile, open_tensor_file
from gmjax.agents.networks.architectures import Impala, NatureCNN
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.agents.origin import Origin
from gmjax.agents.storage import complete_card
from gmjax.agents.weights import as_params, require_weights
from gmjax.errors import InputError

_PAPER_FRAMES = {Impala: (64, 64, 3), NatureCNN: (128, 128, 3)}
_LAYOUTS = (
    torch_impala.match_impala,
    maniskill.match_maniskill,
    cleanrl.match_atari,
    cleanrl.match_mlp,
)


class Checkpoint(NamedTuple):
    """An opened file.

    Attributes:
        tensors: The part that holds the weights.
        state: The agent's entries in that.
        description: The `data` of a Stable-Baselines3 zip, or None for a state dict.
        with_tensors: The whole file, given other bytes for the part that holds the weights.
    """

    tensors: TensorFile
    state: StateDict
    description: dict[str, Any] | None
    with_tensors: Callable[[bytes], bytes]

    def match(self) -> Match:
        state_dicts.require_feed_forward(self.state)
        if self.description is not None:
            return stable_baselines.match_stable_baselines(self.state, self.description)
        if found := next(filter(None, (match(self.state) for match in _LAYOUTS)), None):
            return found
        if self.state.keys() & {"action_net.weight", "q_net.q_net.0.weight"}:
            raise InputError(
                "it holds a Stable-Baselines3 policy's tensors, which do not say what its "
                "activation or observations are. Load the whole zip that model.save writes."
            )
        raise InputError(
            f"it has an unknown layout, starting with {next(iter(self.state))[:80]!r}. The known "
            "ones are those of train-procgen-pytorch, train-procgen-pfrl, CleanRL's PPO, ManiSkill "
            "and Stable-Baselines3. Give any other network to gmjax.wrap_torch."
        )


def read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES >> 30} GiB; save the weights alone.")
    return path.read_bytes()


def open_checkpoint(file: bytes, key: str | None) -> Checkpoint:
    """The file's contents decide how it is read, never its name."""
    archive = Archive(file) if file.startswith(b"PK\3\4") else None
    # A folder that was unpacked and zipped again holds its files one level down.
    stem = archive.folder_of("policy.pth") if archive else None
    if archive is None or stem is None or f"{stem}data" not in archive.names:
        tensors = open_tensor_file(file)
        return Checkpoint(tensors, state_dicts.find_state_dict(tensors, key), None, bytes)
    text = archive.read(f"{stem}data", stable_baselines.MAX_DATA_BYTES)
    tensors = open_tensor_file(archive.read(f"{stem}policy.pth"))
    return Checkpoint(
        tensors,
        state_dicts.find_state_dict(tensors, key),
        stable_baselines.read_description(text),
        lambda policy: archive.rewritten({f"{stem}policy.pth": policy}, without=stem),
    )


def import_agent(
    path: Path, normalize: Normalize, key: str | None, temperature: float | None
) -> Agent:
    """The agent in the file at `path`. The options are those of `load_agent`."""
    file = read_file(path)
    checkpoint = open_checkpoint(file, key)
    match = checkpoint.match()
    network, weights = match.network, match.read(checkpoint.tensors, checkpoint.state)
    require_weights(weights, network)
    recipe: dict[str, Any] = {"imported_from": path.name, "layout": match.layout}
    recipe |= {} if key is None else {"key": key}
    notes, statistics = list(match.notes), None
    if isinstance(network, StableBaselinesPolicy):
        if checkpoint.description is not None or normalize is not None:
            inputs, statistics, recipe["normalization"] = normalized(
                network.inputs, path, checkpoint.description or {}, normalize
            )
            network = network.clone(inputs=inputs)
            notes = [note for note in notes if note != cleanrl.UNSAVED_STATISTICS]
    elif normalize:
        raise InputError(f"an agent of the {match.layout} layout takes no statistics to normalize.")
    if temperature is not None:
        if getattr(network, "temperature", None) is None:
            raise InputError("only a Q-network takes a temperature, and this is none.")
        network = network.clone(temperature=temperature)
    frames = _PAPER_FRAMES.get(type(network))
    card = {
        "scale": "paper" if frames and network.observation_shape == frames else None,
        "recipe": recipe | ({"notes": notes} if notes else {}),
    }
    origin = Origin(file, key, statistics)
    agent = Agent(network, as_params(weights, network), path.stem, card, origin=origin)
    return agent.replace(card=complete_card(agent))
