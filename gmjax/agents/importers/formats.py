"""An agent from a file that another library wrote: first its container, then its layout."""

import io
from pathlib import Path
from typing import IO, Any

from gmjax.agents.agent import Agent
from gmjax.agents.importers import maniskill, stable_baselines, torch_impala
from gmjax.agents.importers.safetensors_file import is_safetensors, open_safetensors
from gmjax.agents.importers.state_dicts import state_dict
from gmjax.agents.importers.torch_file import MAX_TENSOR_BYTES, Archive, TorchFile, open_torch_file
from gmjax.agents.networks.architectures import Impala, NatureCNN
from gmjax.agents.storage import complete_card
from gmjax.agents.weights import Weights, as_params, require_weights
from gmjax.errors import InputError

_PAPER_FRAMES = {Impala: (64, 64, 3), NatureCNN: (128, 128, 3)}


def import_agent(path: Path) -> Agent:
    """The file's contents decide how it is read, never its name."""
    with path.open("rb") as file:
        layout, network, weights = _read(file)
    require_weights(weights, network)
    card = {
        "scale": "paper" if network.observation_shape == _PAPER_FRAMES.get(type(network)) else None,
        "recipe": {"imported_from": path.name, "layout": layout},
    }
    agent = Agent(network, as_params(weights), path.stem, card)
    return agent.replace(card=complete_card(agent))


def _read(file: IO[bytes]) -> tuple[str, Any, Weights]:
    start = file.read(16)
    file.seek(0)
    if is_safetensors(start):
        return _read_state_dict(open_safetensors(file))
    if start.startswith(b"PK"):
        archive = Archive(file)
        # A folder that was unpacked and zipped again holds its files one level down.
        stem = archive.folder_of("policy.pth")
        if stem is not None and f"{stem}data" in archive.names:
            data = archive.read(f"{stem}data", stable_baselines.MAX_DATA_BYTES)
            policy = open_torch_file(
                io.BytesIO(archive.read(f"{stem}policy.pth", MAX_TENSOR_BYTES))
            )
            found = stable_baselines.read_stable_baselines(policy, state_dict(policy), data)
            return stable_baselines.LAYOUT, *found
    return _read_state_dict(open_torch_file(file))


def _read_state_dict(file: TorchFile) -> tuple[str, Any, Weights]:
    state = state_dict(file)
    for layout in torch_impala.LAYOUTS:
        if layout.is_in(state):
            return layout.name, *torch_impala.read_impala(file, state, layout)
    if maniskill.is_maniskill(state):
        return maniskill.LAYOUT, *maniskill.read_maniskill(file, state)
    if "action_net.weight" in state:
        raise InputError(
            "it holds a Stable-Baselines3 policy's tensors, which do not say what its activation "
            "or observations are. Load the whole zip that model.save writes."
        )
    known = ", ".join(layout.name for layout in torch_impala.LAYOUTS)
    raise InputError(
        f"it has an unknown layout, starting with {next(iter(state))[:80]!r}. The known ones are "
        f"the IMPALA networks of {known}; {maniskill.LAYOUT}; and {stable_baselines.LAYOUT} zips."
    )
