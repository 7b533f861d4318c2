"""An agent on disk: a readable `card.json`, its weights, and the file that it was imported from."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from gmjax.agents import checkpoints, interventions
from gmjax.agents.agent import Agent
from gmjax.agents.networks.records import network_from_dict, network_to_dict
from gmjax.agents.origin import Origin
from gmjax.agents.weights import Weights, as_params, as_weights, require_weights, weight_specs
from gmjax.agents.wrap.torch_network import TorchNetwork
from gmjax.errors import InputError, require_choice
from gmjax.runtime import devices, files

# Only an agent with interventions has format 2, since a reader of format 1 would drop them.
FORMAT_VERSION = 2
CARD = "card.json"
WEIGHTS = "weights"
ORIGINAL = "original"
MAX_CARD_BYTES = 2**24
_LABELS = ("environment", "scale", "cohort", "recipe", "scores")
_ORIGINAL_FILES = {"file": "checkpoint", "statistics": "vecnormalize.pkl"}


def save_agent(
    agent: Agent, folder: files.PathLike, dtype: Any = None, *, beside_files: bool = False
) -> Path:
    """Writes an agent to a folder, whole or not at all, and reads it back before it counts.

    Weights must be finite, and at most 2^28. They pass through the system's temporary folder. The
    operations and buffers of a PyTorch agent may take 8 MiB, and it loads without PyTorch.

    Args:
        agent: One of our networks, an imported agent, or one from `wrap_torch`. Of interventions,
            it may have `Ablate`, `Clamp` and `Add`.
        folder: Absent or empty. Another agent is never overwritten.
        dtype: "float16" halves the size by rounding the weights. It also leaves out the copy of an
            imported agent's file, which `export_agent` then has to be given.
        beside_files: Whether the folder may hold other files, as that of a training run does.

    Returns:
        The folder's absolute path.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     saved = gmjax.save_agent(gmjax.load_agent("maze/gm-0"), folder)
        ...     sorted(path.name for path in saved.iterdir())
        ['card.json', 'weights']
    """
    with devices.writing() as mine:
        return _save(agent, folder, dtype, beside_files) if mine else Path(folder)


def _save(agent: Agent, folder: files.PathLike, dtype: Any, beside_files: bool) -> Path:
    if not isinstance(agent, Agent):
        raise InputError(f"save_agent takes an Agent first; got a {type(agent).__name__}.")
    precision = "float32" if dtype is None else getattr(dtype, "__name__", str(dtype))
    require_choice("storage dtype", precision, ("float32", "float16"))
    origin = agent.origin if precision == "float32" else None
    names = (CARD, WEIGHTS, *[ORIGINAL] * (origin is not None))
    path = _require_vacant(folder, names, beside_files)
    card = complete_card(agent)
    if agent.interventions:
        card |= {"format_version": 2, "interventions": interventions.to_json(agent.interventions)}
    weights = _rounded(agent, precision)
    try:
        files.as_json(card)
    except (TypeError, ValueError) as error:
        raise InputError(f"The agent's card is not strict JSON: {error}.") from None
    in_place = beside_files or path.exists()
    drafting = files.atomic_set(path, names) if in_place else files.atomic_folder(path.resolve())
    with files.failing_as(folder), drafting as draft:
        stored = {"dtype": precision, "sha256": _checksum(weights)}
        stored |= checkpoints.write(draft / WEIGHTS, weights)
        stored |= {"original": _write_origin(draft / ORIGINAL, origin)} if origin else {}
        files.write_json(draft / CARD, card | {"weights": stored})
        try:
            read_agent(draft, agent.name)
        except InputError as error:
            raise InputError(f"Cannot write to {folder}, since once written {error}") from None
        _require_no_agent(path, folder)  # another process may have been faster
    return path


def read_agent(folder: Path, name: str) -> Agent:
    """The agent in `folder`, on the default device whatever device it was saved from."""
    card = _read_card(folder / CARD)
    network, stored = network_from_dict(_architecture(card)), card.pop("weights")
    weights = checkpoints.read(folder / WEIGHTS, stored, weight_specs(network))
    require_weights(weights, network)
    if _checksum(weights) != stored.get("sha256"):
        raise InputError("its weights are damaged: they do not match the card's checksum.")
    origin = _read_origin(folder / ORIGINAL, stored.get("original"))
    changes = card.pop("interventions", None) if card["format_version"] > 1 else {}
    agent = Agent(network, as_params(weights, network), name, card, origin=origin)
    return interventions.restore(agent, changes)


def complete_card(agent: Agent) -> dict[str, Any]:
    """The agent's card with every standard key, and the architecture that it really has."""
    architecture = network_to_dict(agent.network)
    facts = {"format_version": 1, "architecture": architecture}
    if architecture.get("temperature") is not None:
        facts["temperature"] = architecture["temperature"]
    card = {**facts, **dict.fromkeys(_LABELS), **agent.card, **facts}
    _require_labels(card)
    return card


def _architecture(card: dict[str, Any]) -> Any:
    """A PyTorch graph from gmjax 0.2 has its temperature on the card only."""
    record = card.get("architecture")
    if isinstance(record, dict) and record.get("family") == TorchNetwork.family:
        return {"temperature": card.get("temperature"), **record}
    return record


def _require_vacant(folder: files.PathLike, names: tuple[str, ...], beside_files: bool) -> Path:
    path = files.require_writable(folder)
    files.restore(path, names)
    _require_no_agent(path, folder)
    if not beside_files and path.exists() and any(path.iterdir()):
        raise InputError(f"{folder} is not empty; choose another folder.")
    for name in names:
        # Weights without a card are what a save leaves if it is stopped between the two.
        if (path / name).exists() and not (path / name / "_METADATA").is_file():
            raise InputError(f"{path / name} is in the way; move it or choose another folder.")
    return path


def _require_no_agent(path: Path, folder: files.PathLike) -> None:
    if (path / CARD).exists():
        raise InputError(f"{folder} already holds an agent; choose another folder or remove it.")


def _require_labels(card: dict[str, Any]) -> None:
    for key, kind in {"environment": dict, "scale": str, "cohort": str}.items():
        if not isinstance(card.get(key), kind | None):
            raise InputError(f"The card's {key} must be a {kind.__name__} or null.")
    if card.get("environment") and not isinstance(card["environment"].get("name"), str):
        raise InputError("The card's environment must have a name.")


def _rounded(agent: Agent, name: str) -> Weights:
    weights = as_weights(agent.params, agent.network)
    for key, array in weights.items():
        if np.abs(array).max() > np.finfo(name).max:
            raise InputError(f"The weights {key} are too large for {name}.")
    return {key: array.astype(name) for key, array in weights.items()}


def _checksum(weights: Weights) -> str:
    digest = hashlib.sha256()
    for key in sorted(weights):
        digest.update(key.encode())
        digest.update(weights[key].astype("<f4").tobytes())
    return digest.hexdigest()


def _write_origin(folder: Path, origin: Origin) -> dict[str, Any]:
    folder.mkdir()
    record = {"key": origin.key}
    for part, name in _ORIGINAL_FILES.items():
        if (contents := getattr(origin, part)) is not None:
            (folder / name).write_bytes(contents)
            record[part] = hashlib.sha256(contents).hexdigest()
    return record


def _read_origin(folder: Path, record: Any) -> Origin | None:
    """The agent acts without it, so a user may delete the folder."""
    if not isinstance(record, dict) or "file" not in record or not folder.exists():
        return None
    parts = {k: (folder / name).read_bytes() for k, name in _ORIGINAL_FILES.items() if k in record}
    if any(hashlib.sha256(contents).hexdigest() != record[k] for k, contents in parts.items()):
        raise InputError(f"its folder {ORIGINAL!r} is damaged; without that folder, it would load.")
    return Origin(key=record.get("key"), **parts)


def _read_card(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"it has no {CARD}, so it is not an agent or is not finished.")
    if path.stat().st_size > MAX_CARD_BYTES:
        raise InputError(f"its {CARD} is larger than {MAX_CARD_BYTES >> 20} MiB.")
    try:
        card = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise InputError(f"its {CARD} is cut off or is not JSON.") from None
    version = card.get("format_version") if isinstance(card, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"its {CARD} has no valid format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"it has format {version}, and this gmjax reads up to {FORMAT_VERSION}. Upgrade gmjax."
        )
    if not isinstance(card.get("weights"), dict):
        raise InputError(f"its {CARD} does not describe the weights.")
    _require_labels(card)
    return {**card, **{key: card.get(key) for key in _LABELS}}
