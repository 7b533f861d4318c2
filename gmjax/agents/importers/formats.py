"""An agent from a file that another library wrote: first its container, then its layout."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gmjax.agents.agent import Agent
from gmjax.agents.importers import (
    cleanrl,
    maniskill,
    model_archives,
    stable_baselines,
    state_dicts,
    torch_impala,
)
from gmjax.agents.importers.archives import read_file
from gmjax.agents.importers.companions import require_alone
from gmjax.agents.importers.normalization import normalized
from gmjax.agents.importers.state_dicts import Match, StateDict
from gmjax.agents.importers.statements import Statement, stated_network
from gmjax.agents.importers.tensor_files import TensorFile, open_tensor_file
from gmjax.agents.networks.architectures import Impala, NatureCNN
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.agents.origin import Origin
from gmjax.agents.storage import complete_card
from gmjax.agents.weights import as_params, require_weights
from gmjax.errors import InputError

_PAPER_FRAMES = {Impala: (64, 64, 3), NatureCNN: (128, 128, 3)}
_STABLE_BASELINES_TENSORS = {
    *("action_net.weight", "q_net.q_net.0.weight", "quantile_net.quantile_net.0.weight"),
    *("actor.latent_pi.0.weight", "actor.mu.0.weight"),
}
_FEED_FORWARD_LAYOUTS = (torch_impala.match_impala, maniskill.match_maniskill, cleanrl.match_mlp)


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
        if self.description is not None:
            return stable_baselines.match_stable_baselines(self.state, self.description)
        if self.state.keys() & _STABLE_BASELINES_TENSORS:
            raise InputError(
                "it holds a Stable-Baselines3 policy's tensors, which do not say what its "
                "activation or observations are. Load the whole zip that model.save writes."
            )
        if found := cleanrl.match_atari(self.state):
            return found
        state_dicts.require_feed_forward(self.state)
        if found := next(filter(None, (x(self.state) for x in _FEED_FORWARD_LAYOUTS)), None):
            return found
        raise InputError(
            f"it has an unknown layout, starting with {next(iter(self.state))[:80]!r}. The known "
            "ones are those of train-procgen-pytorch, train-procgen-pfrl, CleanRL's PPO, ManiSkill "
            "and Stable-Baselines3. Give any other network to gmjax.wrap_torch."
        )


def open_checkpoint(file: bytes, key: str | None) -> Checkpoint:
    """The file's contents decide how it is read, never its name."""
    if (model := model_archives.open_model(file)) is None:
        tensors = open_tensor_file(file)
        return Checkpoint(tensors, state_dicts.find_state_dict(tensors, key), None, bytes)
    archive, stem, description = model
    tensors = open_tensor_file(archive.read(f"{stem}policy.pth"))
    return Checkpoint(
        tensors,
        state_dicts.find_state_dict(tensors, key),
        description,
        lambda policy: archive.rewritten({f"{stem}policy.pth": policy}, without=stem),
    )


def import_agent(path: Path, statement: Statement) -> Agent:
    """The agent in the file at `path`."""
    file, normalize = read_file(path), statement.normalize
    checkpoint = open_checkpoint(file, statement.key)
    match = checkpoint.match()
    weights = match.read(checkpoint.tensors, checkpoint.state)
    require_weights(weights, match.network)
    if checkpoint.description is None:
        contents = checkpoint.tensors.contents
        require_alone(contents, checkpoint.state, match.network, normalize is not None)
    network, statistics = stated_network(match, statement), None
    recipe: dict[str, Any] = {"imported_from": path.name, "layout": match.layout}
    recipe |= {} if statement.key is None else {"key": statement.key}
    if isinstance(network, StableBaselinesPolicy):
        if checkpoint.description is not None or normalize is not None:
            found = normalized(network.inputs, path, checkpoint.description or {}, normalize)
            network, statistics = network.clone(inputs=found.inputs), found.statistics
            recipe["normalization"] = found.source
    elif normalize:
        raise InputError(f"an agent of the {match.layout} layout takes no statistics to normalize.")
    frames = _PAPER_FRAMES.get(type(network))
    card = {
        "scale": "paper" if frames and network.observation_shape == frames else None,
        "recipe": recipe,
    }
    origin = Origin(file, statement.key, statistics)
    agent = Agent(network, as_params(weights, network), path.stem, card, origin=origin)
    return agent.replace(card=complete_card(agent))
