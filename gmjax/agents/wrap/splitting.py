"""Tracing someone else's policy into an `Agent`, and checking that nothing changed on the way."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.wrap.dataflow import Dataflow, spec
from gmjax.agents.wrap.foreign_outputs import as_outputs
from gmjax.agents.wrap.split_network import RenewableNetwork, SplitNetwork, chain, named_leaves
from gmjax.errors import InputError
from gmjax.kernels import Categorical
from gmjax.kernels.chunking import full_precision

_CHECKED_OBSERVATIONS = 5
_OUT_OF_REACH = "A site lies inside a transformation such as scan or remat; name a layer outside."

Weights = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Foreign:
    """A policy as functions of named weights, whatever library it was written with."""

    source: Any  # equal for two policies only if they compute one function
    weights: Weights
    original: Callable[[Weights, PyTree], Any]
    tapped: Callable[[Weights, PyTree], tuple[Any, dict[str, Any]]]  # also gives each site
    draw: Callable[[PRNGKeyArray], Weights] | None
    trainable: Collection[str]
    skips: bool = False


def split(foreign: Foreign, observation_spec: PyTree, batched: bool, name: str) -> Agent:
    """The agent, once its stages are seen to make up the original."""
    network = _trace(foreign, observation_spec, batched)
    params = {key: jnp.asarray(foreign.weights[key]) for key in network.weights}
    for key, weight in params.items():
        if np.isnan(np.asarray(weight)).any():
            raise InputError(f"The weights{f' {key}' if key else ''} hold NaN.")
    agent = Agent(_renewable(network, foreign), params, name)
    _require_same_outputs(agent, network.flow, foreign, batched)
    return agent


def spec_of(observation: PyTree) -> PyTree[jax.ShapeDtypeStruct]:
    """The shapes and types of one observation, from an example or from shapes and types."""
    leaves = jax.tree.leaves(observation)
    if not leaves or not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in leaves):
        raise InputError(
            "observation must be one observation as arrays, without a batch axis, or "
            f"env.observation_spec; got a {type(observation).__name__}."
        )
    canonical = jax.dtypes.canonicalize_dtype
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)), observation)


def batch_of_one(observation_spec: PyTree, batched: bool) -> PyTree[jax.ShapeDtypeStruct]:
    return jax.tree.map(lambda x: x.update(shape=(1,) * batched + x.shape), observation_spec)


@contextlib.contextmanager
def _blaming(what: str, advice: str) -> Iterator[None]:
    """The user's code may raise anything. The cause stays attached, for its traceback."""
    try:
        yield
    except InputError:
        raise
    except jax.errors.UnexpectedTracerError as error:
        raise InputError(_OUT_OF_REACH) from error
    except Exception as error:
        reason = str(error).partition("\n")[0].partition(" (https://")[0][:200].rstrip(".")
        raise InputError(
            f"{what} failed with {type(error).__name__}: {reason}. {advice}"
        ) from error


def _trace(foreign: Foreign, observation_spec: PyTree, batched: bool) -> SplitNetwork:
    def forward(weights: Weights, observation: PyTree) -> PyTree:
        returned, sites = foreign.tapped(weights, observation)
        for site, h in sites.items():
            if not isinstance(h, jax.Array) or not jnp.issubdtype(h.dtype, jnp.floating):
                found = getattr(h, "dtype", f"a {type(h).__name__}")
                raise InputError(f"The site {site!r} must be one array of floats; it is {found}.")
        return as_outputs(returned, 1), sites

    arguments = foreign.weights, batch_of_one(observation_spec, batched)
    shapes = jax.tree.map(lambda x: x.shape, arguments[1])
    advice = "Check `observation` and `batched`; a module's other arguments go in `call`."
    # Without jit, the operations inside jitted functions are seen one by one.
    with (
        _blaming(f"Running the policy on shape {shapes}", advice),
        full_precision(),
        jax.disable_jit(),
    ):
        program, results = jax.make_jaxpr(forward, return_shape=True)(*arguments)
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise InputError(_OUT_OF_REACH)
    flow = Dataflow(program)
    weights, observation = jax.tree.unflatten(jax.tree.structure(arguments), flow.inputs)
    (policy, value), named = jax.tree.unflatten(jax.tree.structure(results), flow.outputs)
    if any("random" in operation.primitive.name for operation in flow.operations(flow.outputs)):
        raise InputError(
            "The policy draws random numbers. Turn dropout off, as module.eval() does, and return "
            "the distribution rather than a sample."
        )
    observed, used = jax.tree.leaves(observation), flow.sources(flow.outputs)
    sites, carried = chain(flow, observed, named, jax.tree.leaves(policy), foreign.skips)
    return SplitNetwork(
        identity=(_hashable(foreign.source), str(program), batched, jax.tree.structure(arguments)),
        flow=flow,
        observation_spec=observation_spec,
        weights={key: var for key, var in weights.items() if var in used},
        observed=observed,
        sites=sites,
        shapes={site: _less_batch_axis(spec(var).shape, batched) for site, var in sites.items()},
        policy=policy,
        value=value,
        carried=carried,
    )


def _less_batch_axis(shape: tuple[int, ...], batched: bool) -> tuple[int, ...]:
    return shape[1:] if batched and shape[:1] == (1,) else shape


def _hashable(source: Any) -> Hashable:
    """What cannot be compared is equal to nothing else."""
    try:
        hash(source)
    except TypeError:
        return object()
    return source


def _renewable(network: SplitNetwork, foreign: Foreign) -> SplitNetwork:
    if foreign.draw is None:
        return network
    with _blaming("Drawing untrained weights", "Pass init, from a random key to new weights."):
        drawn = jax.eval_shape(foreign.draw, jax.random.key(0))
    for key, var in network.weights.items():
        found, needed = getattr(drawn.get(key), "shape", "none"), spec(var).shape
        if found != needed:
            raise InputError(
                f"The weights {key} have shape {needed}, but initializing gives {found}. "
                "Pass init, from a random key to new weights like these."
            )
    floats = (
        k for k in foreign.trainable if jnp.issubdtype(foreign.weights[k].dtype, jnp.floating)
    )
    return RenewableNetwork(**vars(network), draw=foreign.draw, trainable=frozenset(floats))


def _require_same_outputs(agent: Agent, flow: Dataflow, foreign: Foreign, batched: bool) -> None:
    size, generator = _CHECKED_OBSERVATIONS, np.random.default_rng(0)

    def draw(part: jax.ShapeDtypeStruct) -> np.ndarray:
        shape = (size, *part.shape)
        if jnp.issubdtype(part.dtype, jnp.floating):
            return generator.random(shape).astype(part.dtype)
        return generator.integers(256 if part.dtype == np.uint8 else 2, size=shape).astype(
            part.dtype
        )

    def original(weights: Weights, batch: PyTree) -> PyTree:
        if batched:
            return as_outputs(foreign.original(weights, batch), size)
        rows = jax.vmap(lambda one: as_outputs(foreign.original(weights, one), 1))(batch)
        return jax.tree.map(lambda x: x[:, 0], rows)

    batch = jax.tree.map(draw, agent.observation_spec)
    advice = "A function of one observation needs batched=False."
    with _blaming(f"Running the policy on a batch of {size}", advice), full_precision():
        expected = jax.device_get(jax.jit(original)(foreign.weights, batch))
    found = jax.device_get(agent.act(batch))
    if isinstance(expected[0], Categorical) and _are_probabilities(expected[0].logits):
        raise InputError("The policy gives probabilities, not logits; return their logarithms.")
    ours, theirs = _comparable(*found), _comparable(*expected)
    tolerance = _tolerance(flow)
    if "value" not in ours:  # a readout may leave the critic out
        theirs.pop("value", None)
    for part in theirs:
        scale = np.abs(theirs[part][np.isfinite(theirs[part])]).max(initial=0)
        alike = part in ours and ours[part].shape == theirs[part].shape
        if not alike or not np.allclose(
            ours[part], theirs[part], rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True
        ):
            raise InputError(
                f"Once split, the network does not give the original's {part}. Either the parts do "
                "not make up the whole, or it mixes the observations of a batch, as BatchNorm does "
                "in training mode."
            )


def _comparable(policy: Any, value: np.ndarray | None) -> dict[str, np.ndarray]:
    if isinstance(policy, Categorical):
        with np.errstate(invalid="ignore"):  # a random mask may leave no action
            policy = Categorical(policy.logits - policy.logits.max(axis=-1, keepdims=True))
    return named_leaves(policy) | ({} if value is None else {"value": value})


def _are_probabilities(logits: Any) -> bool:
    return bool((logits >= 0).all() and np.allclose(logits.sum(axis=-1), 1, atol=1e-5))


def _tolerance(flow: Dataflow) -> float:
    """Rounding differs with the batch size, and more so in a network of half precision."""
    dtypes = {spec(v).dtype for op in flow.operations(flow.outputs) for v in op.outvars}
    return 0.05 if dtypes & {np.dtype(jnp.bfloat16), np.dtype(np.float16)} else 1e-3
