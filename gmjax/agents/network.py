"""What an `Agent` needs from a network."""

from typing import Any, Protocol

import jax
from jaxtyping import Array, Float, PyTree

from gmjax.kernels import Distribution

Params = Any
Outputs = tuple[Distribution, Float[Array, " n"]]


class Network(Protocol):
    """A feed-forward network, written as a chain of stages that each end at a named site.

    A network holds no weights and is hashable; equal networks share their compiled programs.
    Every method takes and returns batches. Each of these optional methods adds one ability:

    - `context(observation)`: what `heads` needs besides the last activation.
    - `init_params(key)`: untrained weights, for `init_agent` and `Agent.reinitialized`.
    - `affine_stage(params, site)`: `(weight, bias, nonlinearity)` if the stage that ends at `site`
      is `nonlinearity(x @ weight + bias)`, else None. It makes the Fisher trace cheaper.
    - `readout_layers(site)`: the entries of `params` between `site` and the action distribution.
    - `training_forward(params, observation)`: a faster route to the same outputs, for `Agent.act`.
    - `cached_frames`, a number: how many frames a CPU should take at once, if not 32.
    - `joined_stage(params, site, x, context)`: replaces `stage` where stages need the context too.
    - `value_from(params, observation, activations)`: the value, or None, in place of that of
      `heads`, for a critic that leaves the chain before its end. `activations` has every site.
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
        """The action distribution and the value, from the last site's activation."""
