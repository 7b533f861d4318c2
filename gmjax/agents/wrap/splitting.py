"""Tracing someone else's policy into an `Agent`, and checking that nothing changed on the way."""

import contextlib
import dataclasses
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.memory import SITE as MEMORY
from gmjax.agents.observations import batch_spec
from gmjax.agents.wrap import checking
from gmjax.agents.wrap.dataflow import Dataflow, is_float, spec
from gmjax.agents.wrap.foreign import Foreign, Weights, in_order_of, map_in_order
from gmjax.agents.wrap.foreign_outputs import as_outputs
from gmjax.agents.wrap.probabilities import require_logits
from gmjax.agents.wrap.split_network import RenewableNetwork, SplitNetwork, chain
from gmjax.errors import InputError
from gmjax.kernels.chunking import full_precision
from gmjax.kernels.derivatives import plain_derivatives
from gmjax.runtime.programs import array_digest, program_digest

_OUT_OF_REACH = "A site lies inside a transformation such as scan or remat; name a layer outside."


def split(foreign: Foreign, observation_spec: PyTree, batched: bool, name: str) -> Agent:
    """The agent, once its stages are seen to make up the original."""
    network = _renewable(trace(foreign, observation_spec, batched), foreign)
    params = own_weights(network, foreign.weights)
    original = _original(foreign, network, params, batched)

    def gives_numbers(batch: PyTree) -> bool:
        """JAX answers an index that is out of range with NaN."""
        return not np.isnan(jax.tree.leaves(original.outputs(batch))[0]).all()

    agent = Agent(dataclasses.replace(network, original=original), params, name)
    batches = checking.random_batches(observation_spec, gives_numbers)
    require_logits(network, original.outputs(batches[0])[0])
    for batch in batches:
        checking.check_conversion(agent, batch)
    # Otherwise the agent runs the original's own program, and real observations can show no more.
    return agent if foreign.written_twice else agent.replace(network=network)


def _warn_unless_carried(network: SplitNetwork) -> None:
    if network.initial_memory is None:
        return
    given, flow = set(network.observed[-len(network.next_memory) :]), network.flow
    if given.isdisjoint(flow.sources([*jax.tree.leaves(network.policy), *network.next_memory])):
        message = "The policy never reads the memory that it is given, so nothing is remembered."
        warnings.warn(f"{message} Check that `call` passes it on.", stacklevel=5)
    elif flow.sources(network.next_memory) <= given and not flow.operations(network.next_memory):
        warnings.warn("The policy returns its old memory, and not the new one.", stacklevel=5)


def own_weights(network: SplitNetwork, weights: dict[str, Any]) -> Weights:
    """Copies, which the user's further training cannot change."""
    _warn_unless_carried(network)
    params = {key: jnp.array(weights[key]) for key in network.specs}
    for key in network.weights:
        if np.isnan(np.asarray(params[key])).any():
            raise InputError(f"The weights{f' {key}' if key else ''} hold NaN.")
    return params


def spec_of(observation: PyTree) -> PyTree[jax.ShapeDtypeStruct]:
    """The shapes and types of one observation, from an example or from shapes and types."""
    leaves = jax.tree.leaves(observation)
    if not leaves or not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in leaves):
        raise InputError(
            "observation must be one observation as arrays, without a batch axis, or "
            f"env.observation_spec; got a {type(observation).__name__}."
        )
    canonical = jax.dtypes.canonicalize_dtype
    return map_in_order(lambda x: jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)), observation)


def with_memory(observation_spec: PyTree, memory: PyTree) -> PyTree[jax.ShapeDtypeStruct]:
    """What the network takes."""
    return observation_spec if memory is None else (observation_spec, spec_of(memory))


def batch_of_one(observation_spec: PyTree, batched: bool) -> PyTree[jax.ShapeDtypeStruct]:
    return map_in_order(lambda x: x.update(shape=(1,) * batched + x.shape), observation_spec)


@contextlib.contextmanager
def blaming(what: str, advice: str) -> Iterator[None]:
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


def trace(foreign: Foreign, observation_spec: PyTree, batched: bool) -> SplitNetwork:
    """The policy's program for one observation, cut at its sites. Nothing is computed."""

    def forward(weights: Weights, observation: PyTree) -> PyTree:
        returned, sites = foreign.tapped(weights, in_order_of(observation_spec, observation))
        for site, h in sites.items():
            if not isinstance(h, jax.Array) or not is_float(h):
                found = getattr(h, "dtype", f"a {type(h).__name__}")
                raise InputError(f"The site {site!r} must be one array of floats; it is {found}.")
        return as_outputs(returned, 1), sites

    arguments = foreign.weights, batch_of_one(observation_spec, batched)
    shapes = jax.tree.map(lambda x: x.shape, arguments[1])
    advice = (
        "Check `observation`, `batched` and any `memory`; a module's other arguments go in `call`."
    )
    # Without jit, the operations inside jitted functions are seen one by one.
    with (
        blaming(f"Running the policy on shape {shapes}", advice),
        full_precision(),
        jax.disable_jit(),
    ):
        program, results = jax.make_jaxpr(forward, return_shape=True)(*arguments)
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise InputError(_OUT_OF_REACH)
    flow = Dataflow(plain_derivatives(_frozen(program)))
    weights, observation = jax.tree.unflatten(jax.tree.structure(arguments), flow.inputs)
    (policy, value, *memory), named = jax.tree.unflatten(jax.tree.structure(results), flow.outputs)
    if any("random" in operation.primitive.name for operation in flow.operations(flow.outputs)):
        raise InputError(
            "The policy draws random numbers. Turn dropout off, as module.eval() does, and return "
            "the distribution rather than a sample."
        )
    if foreign.memory is not None and MEMORY in named:
        raise InputError(f"The site {MEMORY!r} is the memory itself. Give that layer another name.")
    observed, used = jax.tree.leaves(observation), flow.sources(flow.outputs)
    frame = observed if foreign.memory is None else jax.tree.leaves(observation[0])
    sites, carried = chain(flow, observed, frame, named, jax.tree.leaves(policy), foreign.skips)
    specs = {k: spec(v) for k, v in weights.items() if v in used or is_float(spec(v))}
    rest, rebuild = {k: x for k, x in foreign.weights.items() if k not in specs}, foreign.rebuild
    structure = jax.tree.structure((arguments, results))
    return SplitNetwork(
        identity=(
            _hashable(foreign.source),
            program_digest(program),
            batched,
            structure,
            array_digest(foreign.memory),
        ),
        flow=flow,
        observation_spec=observation_spec,
        specs=specs,
        rebuild=lambda weights: rebuild(rest | weights),
        weights={key: var for key, var in weights.items() if var in used},
        observed=observed,
        sites=sites,
        shapes={site: _less_batch_axis(spec(var).shape, batched) for site, var in sites.items()},
        policy=policy,
        value=value,
        carried=carried,
        initial_memory=foreign.memory,
        next_memory=jax.tree.leaves(memory),
    )


def _frozen(program: ClosedJaxpr) -> ClosedJaxpr:
    """A trace only refers to the NumPy arrays that it read, and they may change in place."""
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in program.consts]
    return ClosedJaxpr(program.jaxpr, constants)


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
    with blaming("Drawing untrained weights", "Pass init, from a random key to new weights."):
        program, drawn = jax.make_jaxpr(foreign.draw, return_shape=True)(jax.random.key(0))
    for key, var in network.weights.items():
        found, needed = getattr(drawn.get(key), "shape", "none"), spec(var).shape
        if found != needed:
            raise InputError(
                f"The weights {key} have shape {needed}, but initializing gives {found}. "
                "Pass init, from a random key to new weights like these."
            )
    network = dataclasses.replace(network, identity=(network.identity, program_digest(program)))
    return RenewableNetwork(
        **vars(network),
        draw=foreign.draw,
        trainable=frozenset(k for k in foreign.trainable if is_float(foreign.weights[k])),
    )


def _original(
    foreign: Foreign, network: SplitNetwork, params: Weights, batched: bool
) -> checking.Original:
    """Traced now, as the agent is, so that later changes to what it reads have no effect."""
    given = foreign.original or (lambda weights, batch: foreign.tapped(weights, batch)[0])
    observation_spec = network.observation_spec

    def whole(params: Weights, batch: PyTree) -> PyTree:
        def run(observation: PyTree, size: int) -> PyTree:
            ordered = in_order_of(observation_spec, observation)
            return as_outputs(given(foreign.weights | params, ordered), size)

        if batched:
            return run(batch, checking.BATCH)
        each = jax.vmap(lambda one: run(one, 1))(batch)
        return *jax.tree.map(lambda x: x[:, 0], each[:2]), *each[2:]

    advice = "A function of one observation needs batched=False."
    with blaming(f"Running the policy on a batch of {checking.BATCH}", advice), full_precision():
        program, results = jax.make_jaxpr(whole, return_shape=True)(
            params, batch_spec(observation_spec, checking.BATCH)
        )
    compiled = jax.jit(jaxpr_as_fun(_frozen(program)))

    def outputs(batch: PyTree) -> checking.Results:
        typed = jax.tree.map(lambda x, part: x.astype(part.dtype), batch, observation_spec)
        found = jax.device_get(compiled(*jax.tree.leaves((params, typed))))
        return jax.tree.unflatten(jax.tree.structure(results), found)

    causes = "Either the parts do not make up the whole, or it mixes the observations of a batch."
    return checking.Original(outputs, params, "the original", causes, _tolerance(network.flow))


def _tolerance(flow: Dataflow) -> float:
    """Rounding differs with the batch size, and more so in a network of half precision."""
    dtypes = {spec(v).dtype for op in flow.operations(flow.outputs) for v in op.outvars}
    return 0.05 if dtypes & {np.dtype(jnp.bfloat16), np.dtype(np.float16)} else checking.TOLERANCE
