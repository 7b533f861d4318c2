"""An agent's weights, back in the format of the library that they came from."""

import io
from pathlib import Path
from typing import Any

import flax.serialization
import jax
import numpy as np
import safetensors.numpy

from gmjax.agents.agent import Agent
from gmjax.agents.importers.archives import read_file
from gmjax.agents.importers.formats import Checkpoint, open_checkpoint
from gmjax.agents.importers.model_archives import open_model
from gmjax.agents.importers.normalization import statistics_beside
from gmjax.agents.importers.state_dicts import plain_name
from gmjax.agents.importers.statements import open_settings
from gmjax.agents.importers.tensor_files import as_tensor
from gmjax.agents.loading import failing_to, load_agent
from gmjax.agents.networks.family import Family
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.agents.origin import Origin
from gmjax.agents.weights import Weights, as_weights
from gmjax.agents.wrap.split_network import SplitNetwork
from gmjax.agents.wrap.torch_network import TorchNetwork
from gmjax.errors import InputError
from gmjax.runtime import devices, files

_PYTORCH_SUFFIXES = (".zip", ".pt", ".pth", ".cleanrl_model", ".safetensors")
# A user may change these after importing, and no tensor depends on them.
_NOT_IN_THE_FILE = ("inputs", "temperature", "std", "observation_shape", "dtype")


def export_agent(
    agent: Agent,
    path: files.PathLike,
    *,
    original: files.PathLike | Agent | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes an agent, such as a repaired one, for the library that it came from.

    An imported agent, or a live Stable-Baselines3 model from `wrap_torch`, becomes a copy of its
    file with the new weights; the statistics of its `VecNormalize` go beside that, as
    NAME_vecnormalize.pkl. Any other PyTorch module becomes its state dict. Flax modules and our own
    networks become their parameters, which `flax.serialization.from_bytes` reads.

    In a copied file all else stays as it was, so the optimizer's state and any target networks
    belong to the old weights. A state dict keeps the file's own types, and is written as
    safetensors if `path` is so named. A name is refused if another model's statistics beside it
    would be taken for its own.

    Args:
        agent: With no interventions, since other libraries have no place for them.
        path: The file to write.
        original: The file that the agent came from, or the agent as it was imported. It is needed
            only once the agent has lost its `origin`, as in a float16 save or in `jax.tree.map`.
        overwrite: Whether to replace files that exist.

    Returns:
        The file's absolute path.

    Example:
        >>> import flax.serialization, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = gmjax.export_agent(gmjax.load_agent("maze/gm-0"), f"{folder}/gm.msgpack")
        ...     list(flax.serialization.msgpack_restore(file.read_bytes()))
        ['params']
    """
    if not isinstance(agent, Agent):
        raise InputError(f"export_agent takes an Agent first; got a {type(agent).__name__}.")
    outputs = exported_files(agent, path, original)
    with devices.writing() as mine:
        for file in outputs if mine else ():
            if file.is_dir() or (file.exists() and not overwrite):
                raise InputError(f"{file} exists. Choose another name, or use overwrite=True.")
        for file, contents in outputs.items() if mine else ():
            with files.atomic_file(file) as draft:
                draft.write_bytes(contents)
    return Path(path).expanduser().absolute()


def exported_files(
    agent: Agent, path: files.PathLike, original: files.PathLike | Agent | None = None
) -> dict[Path, bytes]:
    """What `export_agent` writes, in order."""
    path = Path(path).expanduser().absolute()
    origin = agent.origin if original is None else _origin_of(original, agent)
    with failing_to(f"export {agent.name!r}"):
        if agent.interventions:
            raise InputError("it has interventions, which only `save_agent` can keep.")
        outputs = {path: _as_original(agent, origin) if origin else _alone(agent, path.suffix)}
    if origin and origin.statistics:
        outputs = {statistics_beside(path): origin.statistics, **outputs}  # the agent goes last
    elif origin and statistics_beside(path).exists():
        raise InputError(
            f"{statistics_beside(path)} would be taken for the statistics of {path.name}, which "
            "has none. Choose another name, or remove that file."
        )
    return outputs


def _origin_of(original: files.PathLike | Agent, agent: Agent) -> Origin:
    if not isinstance(original, Agent):
        if (path := Path(original).expanduser()).is_file():
            with failing_to(f"load {original}"):
                file = read_file(path)
                # Only the statistics of a known Stable-Baselines3 policy have to be looked for.
                if isinstance(agent.network, TorchNetwork) or open_model(file) is None:
                    return Origin(file)
        original = load_agent(original)
    if original.origin is None:
        raise InputError(f"The original, {original.name!r}, came from no other library's file.")
    return original.origin


def _as_original(agent: Agent, origin: Origin) -> bytes:
    checkpoint = open_checkpoint(origin.file, origin.key)
    values = _their_tensors(agent, checkpoint)
    tensors = {name: as_tensor(name, checkpoint.state.get(name)) for name in values}
    if unlike := [name for name, tensor in tensors.items() if tensor.shape != values[name].shape]:
        raise InputError(f"its weights {unlike[0]} have another shape than the original's.")
    return checkpoint.with_tensors(checkpoint.tensors.rewritten(tensors, values))


def _their_tensors(agent: Agent, checkpoint: Checkpoint) -> Weights:
    network = agent.network
    if isinstance(network, TorchNetwork):
        state = network.state_dict(as_weights(agent.params, network))
        return {plain_name(name): x for name, x in state.items() if x.size}
    match = checkpoint.match()
    free = (*_NOT_IN_THE_FILE, *open_settings(match))
    theirs = _settings(match.network, free)
    if not isinstance(network, Family) or _settings(network, free) != theirs:
        raise InputError("its network is not the one in the original file.")
    return match.as_theirs(as_weights(agent.params, match.network), checkpoint.state)


def _settings(network: Family, without: tuple[str, ...]) -> dict[str, Any]:
    return {name: x for name, x in network.to_dict().items() if name not in without}


def _alone(agent: Agent, suffix: str) -> bytes:
    """The weights of an agent that has no file to go back into."""
    network = agent.network
    if isinstance(network, TorchNetwork) and suffix != ".zip":
        return _state_dict_file(network.state_dict(as_weights(agent.params, network)), suffix)
    if suffix in _PYTORCH_SUFFIXES or isinstance(network, StableBaselinesPolicy):
        raise InputError(
            "it does not hold a PyTorch file that it came from. Name that with original=, or for "
            "a Flax network choose a name such as params.msgpack."
        )
    if isinstance(network, SplitNetwork):
        tree = network.original_tree(agent.params)
    else:
        tree = {"params": agent.params} if isinstance(network, Family) else agent.params
    return flax.serialization.to_bytes(jax.tree.map(_storable, tree))


def _storable(leaf: Any) -> Any:
    """Flax cannot write the random keys in an NNX module's state, so it gets their numbers."""
    if not isinstance(leaf, jax.Array | np.ndarray):
        return leaf
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    if np.isnan(leaf).any():
        raise InputError("its weights hold NaN.")
    return leaf


def _state_dict_file(state: Weights, suffix: str) -> bytes:
    state = {name: np.array(array, order="C") for name, array in state.items()}
    if suffix == ".safetensors":
        return safetensors.numpy.save(state, {"format": "pt"})
    try:
        import torch
    except ImportError:
        raise InputError("a PyTorch file needs PyTorch; a .safetensors file does not.") from None
    file = io.BytesIO()
    torch.save({name: torch.from_numpy(array) for name, array in state.items()}, file)
    return file.getvalue()
