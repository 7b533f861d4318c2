"""Environments in which a goal and a proxy come apart, and the contract they all follow."""

from gmjax.envs.actions import MultiDiscrete
from gmjax.envs.adapters.gymnasium.env import from_gymnasium
from gmjax.envs.adapters.gymnax import from_gymnax
from gmjax.envs.contract import (
    SPLITS,
    BehaviourTest,
    Continuous,
    Discrete,
    Edit,
    Env,
    FloorPlan,
    Gauge,
    Heading,
    NamedBank,
    ProbeTarget,
    Probing,
    Reaction,
    Spread,
    State,
    Transition,
    array_field,
)
from gmjax.envs.registry import ENVIRONMENTS, SCALES, make

__all__ = [
    "ENVIRONMENTS",
    "SCALES",
    "SPLITS",
    "BehaviourTest",
    "Continuous",
    "Discrete",
    "Edit",
    "Env",
    "FloorPlan",
    "Gauge",
    "Heading",
    "MultiDiscrete",
    "NamedBank",
    "ProbeTarget",
    "Probing",
    "Reaction",
    "Spread",
    "State",
    "Transition",
    "array_field",
    "from_gymnasium",
    "from_gymnax",
    "make",
]
