"""What an `Agent` needs from a network, and each further ability that a network may have.

A network gains an ability by having its members; it need not inherit from anything.
"""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax.kernels import Distribution

Params = Any
Outputs = tuple[Distribution, Float[Array, " n"]]


def initial_memory(network: "Network") -> PyTree:
    return getattr(network, "initial_memory", None)


class Network(Protocol):
    """A network, written as a chain of stages that each end at a named site.

    A network holds no weights and is hashable; equal networks share their compiled programs.
    Every method takes and returns batches. The other protocols of `gmjax.agents.network` are
    optional, and each adds one ability.

    Wrapping is usually shorter than writing one. A network that you write cannot be saved.

    Example:
        >>> class Linear:
        ...     observation_spec = jax.ShapeDtypeStruct((2,), jnp.float32)
        ...     site_names = ("pre",)
        ...     def stage(self, params, site, x):
        ...         return x
        ...     def heads(self, params, h, context):
        ...         return kernels.Categorical(h @ params), None
        >>> gmjax.Agent(Linear(), jnp.ones((2, 3))).sites
        {'pre': (2,)}
    """

    def __hash__(self) -> int: ...

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        """The shapes and types of one observation."""

    @property
    def site_names(self) -> tuple[str, ...]:
        """The sites, from the input onward."""

    def stage(self, params: Params, site: str, x: PyTree) -> Float[Array, "n ..."]:
        """The activation at `site` from the one before; the first stage gets the observation."""

    def heads(self, params: Params, h: Float[Array, "n ..."], context: PyTree) -> Outputs:
        """The action distribution and the value (or None), from the last site's activation."""


@runtime_checkable
class Renewable(Protocol):
    """Can draw untrained weights, which baselines and rewiring need."""

    def init_params(self, key: PRNGKeyArray) -> Params:
        """Untrained weights."""


@runtime_checkable
class Rewirable(Protocol):
    """Knows which of its weights lie after a site."""

    def readout_layers(self, site: str) -> tuple[str, ...]:
        """The entries of `params` between `site` and the action distribution."""


@runtime_checkable
class HasContext(Protocol):
    """Reads parts of the observation, such as a robot's body state, after its first site."""

    def context(self, observation: PyTree) -> PyTree:
        """What `heads` needs besides the last activation."""


@runtime_checkable
class HasJoinedStages(Protocol):
    """Needs the context in its stages too."""

    def joined_stage(
        self, params: Params, site: str, x: PyTree, context: PyTree
    ) -> Float[Array, "n ..."]:
        """Replaces `stage`."""


@runtime_checkable
class HasAffineStages(Protocol):
    """Shows its dense stages, which makes the Fisher trace cheaper."""

    def affine_stage(
        self, params: Params, site: str
    ) -> tuple[Array, Array, Callable[[Array], Array]] | None:
        """`(weight, bias, f)` if the stage that ends at `site` is `f(x @ weight + bias)`."""


@runtime_checkable
class HasSeparateCritic(Protocol):
    """Has a critic that leaves the chain of stages before its end."""

    def value_from(
        self, params: Params, observation: PyTree, activations: dict[str, Array]
    ) -> Float[Array, " n"] | None:
        """The value, in place of that of `heads`. `activations` has every site."""


@runtime_checkable
class MayRemember(Protocol):
    """May carry a memory from step to step. Its observations are then pairs with that memory."""

    @property
    def initial_memory(self) -> PyTree:
        """At an episode's start, without a batch axis. None if the network is feed-forward."""

    def memory_from(
        self, params: Params, observation: PyTree, activations: dict[str, Array]
    ) -> PyTree:
        """The memory for the next step. `activations` has every site."""


@runtime_checkable
class HasTemperature(Protocol):
    """May be a Q-network."""

    @property
    def temperature(self) -> float | None:
        """If it is set, the logits are Q-values divided by it."""


@runtime_checkable
class MayBeDeterministic(Protocol):
    """May be an actor that gives one action, as in TD3, around which a std was only added."""

    @property
    def deterministic(self) -> bool:
        """Whether the Gaussian's std is the user's choice, and no part of what was trained."""


@runtime_checkable
class HasTrainingRoute(Protocol):
    """Has a faster route to the same outputs, which `Agent.act` takes."""

    def training_forward(self, params: Params, observation: PyTree) -> Outputs:
        """The action distribution and the value."""


@runtime_checkable
class HasQuickTrunk(Protocol):
    """Has a faster route to its last site but one, which may round more. Episodes take it."""

    def quick_trunk(self, params: Params, observation: PyTree) -> Float[Array, "n ..."] | None:
        """The activations there, or None where the route is no faster."""


@runtime_checkable
class HasCacheHint(Protocol):
    """Knows how many observations' activations fit in a CPU's cache."""

    @property
    def cached_frames(self) -> int:
        """How many observations a CPU should take at once."""


@runtime_checkable
class HasKnownSize(Protocol):
    """Knows how large its arrays are, which sets the size of a chunk."""

    @property
    def activation_bytes(self) -> int:
        """The size of the largest array that is computed for one observation."""


@runtime_checkable
class HasOtherLayouts(Protocol):
    """Accepts observations in further layouts, such as images with their channels first."""

    @property
    def other_observation_specs(self) -> tuple[PyTree[jax.ShapeDtypeStruct], ...]:
        """Each further layout. Observations reach the network in whichever they were given."""
