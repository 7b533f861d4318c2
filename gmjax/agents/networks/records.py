"""Networks to and from JSON."""

from typing import Any

from gmjax.agents.network import Network
from gmjax.agents.networks.architectures import Impala, Mlp, NatureCNN
from gmjax.agents.networks.recurrent import TRUNKS, Recurrent
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.agents.networks.stable_baselines_lstm import StableBaselinesLstm
from gmjax.agents.wrap.torch_network import TorchNetwork
from gmjax.errors import InputError, require_choice

# Each has `to_dict()`, `from_dict(record)` and `param_specs()`.
FAMILIES: dict[str, Any] = {
    network.family: network
    for network in (
        Impala,
        NatureCNN,
        Mlp,
        StableBaselinesPolicy,
        StableBaselinesLstm,
        TorchNetwork,
    )
}


def network_to_dict(network: Network) -> dict[str, Any]:
    """The family and settings of a network, as they stand on an agent's card.

    Args:
        network: One of ours, or that of an imported agent or of `wrap_torch`.

    Returns:
        Plain data for JSON, with the kind of network under "family".

    Example:
        >>> from gmjax.agents import Mlp, network_to_dict
        >>> network_to_dict(Mlp(hidden=(8, 8)))["hidden"]
        [8, 8]
    """
    if type(network) not in (*FAMILIES.values(), Recurrent):
        raise InputError(f"Only the networks of gmjax can be stored, not {type(network).__name__}.")
    return network.to_dict()  # type: ignore[attr-defined]


def network_from_dict(record: dict[str, Any]) -> Any:
    """The inverse of `network_to_dict`.

    Args:
        record: The "family", and any of its settings. Those left out take their defaults.
            With "memory" ("lstm" or "gru") and "memory_size", ours become a `Recurrent`.

    Returns:
        The network, without weights.

    Example:
        >>> from gmjax.agents import network_from_dict
        >>> network_from_dict({"family": "mlp", "hidden": [8, 8]}).site_names
        ('input', 'hidden1', 'pre', 'fc')
    """
    if not isinstance(record, dict):
        raise InputError(f"An architecture is a dictionary, not a {type(record).__name__}.")
    require_choice("network family", record.get("family"), FAMILIES)
    if (family := FAMILIES[record["family"]]) not in TRUNKS:
        return family.from_dict(record)
    cell = {name: record[name] for name in ("memory", "memory_size") if name in record}
    base = family.from_dict({name: x for name, x in record.items() if name not in cell})
    if cell and "memory" not in cell:
        raise InputError('memory_size needs a memory: set that to "lstm" or "gru".')
    return base if cell.get("memory") in (None, "none") else Recurrent(base, **cell)
