"""An agent on disk: a readable `card.json` beside an Orbax checkpoint in `weights/`."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from gmjax.agents.agent import Agent
from gmjax.agents.networks.architectures import network_from_dict, network_to_dict
from gmjax.agents.weights import Weights, as_params, require_weights, weight_shapes
from gmjax.errors import InputError, require_choice
from gmjax.runtime import devices, files

FORMAT_VERSION = 1
CARD = "card.json"
WEIGHTS = "weights"
MAX_CARD_BYTES = 2**24
_LABELS = ("environment", "scale", "cohort", "recipe", "scores")


def save_agent(
    agent: Agent, folder: files.PathLike, dtype: Any = None, *, beside_files: bool = False
) -> Path:
    """Writes `agent` to `folder`, which must be absent or empty, and returns its path.

    `dtype="float16"` halves the size by rounding the weights. With `beside_files`, the folder may
    hold other files, as that of a training run does. Another agent is never overwritten.
    """
    with devices.writing() as mine:
        return _save(agent, folder, dtype, beside_files) if mine else Path(folder)


def _save(agent: Agent, folder: files.PathLike, dtype: Any, beside_files: bool) -> Path:
    path = files.require_writable(folder)
    if (path / CARD).exists():
        raise InputError(f"{folder} already holds an agent; choose another folder or remove it.")
    if not beside_files and path.exists() and any(path.iterdir()):
        raise InputError(f"{folder} is not empty; choose another folder.")
    if agent.interventions:
        raise InputError("An intervention is code and cannot be saved; save the agent without it.")
    card = complete_card(agent)
    weights = _rounded(agent, dtype)
    card["weights"] = {"dtype": str(weights["policy.bias"].dtype), "sha256": _checksum(weights)}
    try:
        json.dumps(card, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The agent's card is not strict JSON: {error}.") from None
    try:
        if beside_files:
            _remove_interrupted_save(path / WEIGHTS)
            _write(path, weights, card)
        else:
            with files.atomic_folder(path.resolve()) as draft:
                _write(draft, weights, card)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    return path


def read_agent(folder: Path, name: str) -> Agent:
    """The agent in `folder`, on the default device whatever device it was saved from."""
    card = _read_card(folder / CARD)
    network = network_from_dict(card.get("architecture"))  # type: ignore[arg-type]
    shapes, stored = weight_shapes(network), card.pop("weights")
    # Orbax would notice too, but its abandoned reads then print tracebacks.
    if stored.get("bytes") not in (None, _data_bytes(folder / WEIGHTS)):
        raise InputError("its weights are missing or cut off.")
    if "files_sha256" in stored and stored["files_sha256"] != _data_checksum(folder / WEIGHTS):
        raise InputError("its weights are damaged: they do not match the card's checksum.")
    weights = _read_weights(folder / WEIGHTS, shapes)
    require_weights(weights, network)
    if _checksum(weights) != stored.get("sha256"):
        raise InputError("its weights are damaged: they do not match the card's checksum.")
    return Agent(network, as_params(weights), name, card)


def complete_card(agent: Agent) -> dict[str, Any]:
    """The agent's card with every standard key, and the architecture that it really has."""
    facts = {"format_version": FORMAT_VERSION, "architecture": network_to_dict(agent.network)}
    card = {**facts, **dict.fromkeys(_LABELS), **agent.card, **facts}
    _require_labels(card)
    return card


def _require_labels(card: dict[str, Any]) -> None:
    for key, kind in {"environment": dict, "scale": str, "cohort": str}.items():
        if not isinstance(card.get(key), kind | None):
            raise InputError(f"The card's {key} must be a {kind.__name__} or null.")
    if card.get("environment") and not isinstance(card["environment"].get("name"), str):
        raise InputError("The card's environment must have a name.")


def _rounded(agent: Agent, dtype: Any) -> Weights:
    """The weights on the host, so that no device layout is stored with them."""
    name = "float32" if dtype is None else getattr(dtype, "__name__", str(dtype))
    require_choice("storage dtype", name, ("float32", "float16"))
    weights = {k: np.asarray(v) for k, v in flatten_dict(agent.params, sep=".").items()}
    require_weights(weights, agent.network)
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


def _remove_interrupted_save(weights: Path) -> None:
    """Weights without a card are what a save leaves if it is stopped between the two."""
    if (weights / "_METADATA").is_file():
        shutil.rmtree(weights)
    elif weights.exists():
        raise InputError(f"{weights} is in the way; move it or choose another folder.")


def _write(folder: Path, weights: Weights, card: dict[str, Any]) -> None:
    """The card goes last: a folder that has one is complete."""
    with files.atomic_folder(folder / WEIGHTS) as draft:
        draft.rmdir()  # Orbax makes the folder itself
        with _checkpointer() as checkpointer:
            checkpointer.save(draft, weights)
        for marker in draft.glob("commit_success.txt"):
            marker.write_text("Complete.\n")  # Orbax's own text gives away the absolute path
    card["weights"]["bytes"] = _data_bytes(folder / WEIGHTS)
    card["weights"]["files_sha256"] = _data_checksum(folder / WEIGHTS)
    files.write_json(folder / CARD, card)


def _checkpointer() -> Any:
    """For this process alone. By default Orbax would wait for every host to do the same."""
    import orbax.checkpoint as ocp  # slow to import, and many runs never need it

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"gmjax-{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _data_files(weights: Path) -> list[Path]:
    """The files that TensorStore reads."""
    return [*weights.glob("**/d/[!.]*"), *weights.glob("**/manifest.ocdbt")]


def _data_bytes(weights: Path) -> int:
    return sum(path.stat().st_size for path in _data_files(weights))


def _data_checksum(weights: Path) -> str:
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in _data_files(weights))
    return hashlib.sha256(b"".join(digests)).hexdigest()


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


def _read_weights(folder: Path, shapes: dict[str, tuple[int, ...]]) -> Weights:
    import orbax.checkpoint as ocp

    try:
        with _checkpointer() as checkpointer:
            # The stored shapes are checked first, since restoring allocates whatever they say.
            stored = checkpointer.metadata(folder.resolve()).item_metadata.tree
            if {key: tuple(array.shape) for key, array in stored.items()} == shapes:
                to_host = dict.fromkeys(shapes, ocp.RestoreArgs(restore_type=np.ndarray))
                return checkpointer.restore(folder.resolve(), restore_args=to_host)
    except Exception as error:  # Orbax and TensorStore raise many kinds, including the bare one
        raise InputError("its weights are missing, cut off or damaged.") from error
    raise InputError("its weights do not fit the architecture on its card.")
