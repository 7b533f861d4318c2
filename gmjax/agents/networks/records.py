"""Networks to and from JSON."""

from typing import Any

from gmjax.agents.network import Network
from gmjax.agents.networks.architectures import Impala, Mlp, NatureCNN
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.agents.wrap.torch_network import TorchNetwork
from gmjax.errors import InputError, require_choice

# Each has `to_dict()`, `from_dict(record)` and `param_specs()`.
FAMILIES: dict[str, Any] = {
    network.family: network
    for network in (Impala, NatureCNN, Mlp, StableBaselinesPolicy, TorchNetwork)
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
    if type(network) not in FAMILIES.values():
        raise InputError(f"Only the networks of gmjax can be stored, not {type(network).__name__}.")
    return network.to_dict()  # type: ignore[attr-defined]


def network_from_dict(record: dict[str, Any]) -> Any:
    """The inverse of `network_to_dict`.

    Args:
        record: The "family", and any of its settings. Those left out take their defaults.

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
    return FAMILIES[record["family"]].from_dict(record)
