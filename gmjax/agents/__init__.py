"""Networks, the `Agent` that splits them at any site, wrapping, storage, import and export."""

from gmjax.agents.agent import Agent, init_agent
from gmjax.agents.interventions import Ablate, Add, Clamp
from gmjax.agents.loading import list_agents, load_agent
from gmjax.agents.network import Network
from gmjax.agents.networks.architectures import Impala, Mlp, NatureCNN
from gmjax.agents.networks.records import network_from_dict, network_to_dict
from gmjax.agents.networks.recurrent import Recurrent
from gmjax.agents.storage import save_agent
from gmjax.agents.wrap.wrapping import wrap_functions, wrap_module

__all__ = [
    "Ablate",
    "Add",
    "Agent",
    "Clamp",
    "Impala",
    "Mlp",
    "NatureCNN",
    "Network",
    "Recurrent",
    "init_agent",
    "list_agents",
    "load_agent",
    "network_from_dict",
    "network_to_dict",
    "save_agent",
    "wrap_functions",
    "wrap_module",
]
