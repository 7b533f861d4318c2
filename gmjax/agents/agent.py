"""An agent is two functions, observation to activation and activation to action distribution."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.tree_util import GetAttrKey, Partial
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.agents.memory import SITE as MEMORY
from gmjax.agents.memory import as_vectors, from_vectors, repeated
from gmjax.agents.network import (
    HasAffineStages,
    HasContext,
    HasJoinedStages,
    HasQuickTrunk,
    HasSeparateCritic,
    HasTemperature,
    HasTrainingRoute,
    MayBeDeterministic,
    Network,
    Outputs,
    Params,
    Renewable,
    Rewirable,
    initial_memory,
)
from gmjax.agents.observations import (
    batch_spec,
    measuring_chunk,
    require_batch,
    takes_batch,
)
from gmjax.agents.origin import Origin
from gmjax.errors import InputError, require_choice
from gmjax.kernels import Distribution
from gmjax.kernels.chunking import chunked, full_precision
from gmjax.runtime import chunk_sizes
from gmjax.runtime.compiling import Program, light_jit
from gmjax.runtime.pytrees import classes_in

Activation = Float[Array, "*site"]
Activations = Float[Array, "n *site"]
Intervention = Callable[[Activation], Activation]

# Networks forbid an action with a logit such as -1e4 or -1e8. Left finite, that arbitrary number
# would be the KL of any edit that changes the mask.
_MASK_GAP = 5000.0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Agent:
    """A network with its weights, which can be split at any of its `sites`.

    At a site, the policy is readout(encode(observation)). An agent is
    a pytree: pass it to `jax.jit` as an argument, and all agents of one shape share one program.
    The labels `name`, `card` and `origin` stay outside, so an agent that comes out of `jax.jit` or
    `jax.tree.map` has none of them.

    Observations are batches, and the methods are jitted and cover a large batch in chunks. A logit
    counts as a mask, and becomes -inf, if it is below the largest by more than 5,000 and by more
    than 100 times that one's size, as with the usual -1e8. For a Q-network, both the logit and the
    Q-value must be that far below.

    Attributes:
        network: the architecture, which holds no weights.
        params: the weights.
        name: what results call the agent.
        card: what is known of its training.
        interventions: those at each site, in order; see `intervene`.
        origin: the file of another library that the weights came from, for `export_agent`.

    Example:
        >>> from gmjax.agents import Mlp, init_agent
        >>> agent = init_agent(Mlp((4,), actions=3, hidden=(8, 8)), jax.random.key(0))
        >>> h = agent.encode(jnp.ones((5, 4)), "fc")
        >>> jax.vmap(agent.readout("fc"))(h).logits.shape
        (5, 3)
        >>> silenced = agent.intervene("fc", jnp.zeros_like)
        >>> print(silenced.policy(jnp.ones((1, 4))).logits)
        [[0. 0. 0.]]
    """

    network: Network
    params: Params
    name: str = "agent"
    card: dict[str, Any] = dataclasses.field(default_factory=dict)
    interventions: dict[str, tuple[Intervention, ...]] = dataclasses.field(default_factory=dict)
    origin: Origin | None = None

    def __repr__(self) -> str:
        changed = f", intervened at {', '.join(self.interventions)}" if self.interventions else ""
        return f"Agent({self.name!r}, {type(self.network).__name__}{changed})"

    def replace(self, **changes: Any) -> "Agent":
        """A copy with other `params`, `name` or `card`."""
        return dataclasses.replace(self, **changes)

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        """The shapes and types of one observation."""
        return (
            self.network.observation_spec[0] if self.has_memory else self.network.observation_spec
        )

    @property
    def initial_memory(self) -> PyTree:
        """The memory at an episode's start, without a batch axis. None for a feed-forward agent."""
        return initial_memory(self.network)

    @property
    def has_memory(self) -> bool:
        """If so, each method that takes observations takes the pair (observations, memory)."""
        return self.initial_memory is not None

    @property
    def sites(self) -> dict[str, tuple[int, ...]]:
        """The shape of one activation at each site, from the input onward.

        An agent with memory first has "memory": all the floats that a step begins with.
        """
        return {site: spec.shape for site, spec in self._site_specs().items()}

    @property
    def site_names(self) -> tuple[str, ...]:
        """The keys of `sites`, with nothing traced."""
        return (MEMORY,) * self.has_memory + tuple(self.network.site_names)

    @property
    def can_renew(self) -> bool:
        """Whether `reinitialized` works, which untrained baselines need."""
        return isinstance(self.network, Renewable)

    @property
    def can_rewire(self) -> bool:
        """Whether the layers after a site can be drawn anew and trained."""
        return self.can_renew and isinstance(self.network, Rewirable)

    @property
    def has_value(self) -> bool:
        """Whether the agent has a critic, so that `value` works."""
        return _look.eval_shape(self, batch_spec(self.network.observation_spec), ())[2] is not None

    @property
    def temperature(self) -> float | None:
        """That of a Q-network, whose policy is softmax(Q / temperature). Otherwise None."""
        return self.network.temperature if isinstance(self.network, HasTemperature) else None

    @property
    def is_deterministic(self) -> bool:
        """Whether it is a Q-network or an actor without noise of its own, and so plays greedily."""
        noiseless = isinstance(self.network, MayBeDeterministic) and self.network.deterministic
        return noiseless or self.temperature is not None

    def takes(self, observation_spec: PyTree[jax.ShapeDtypeStruct]) -> bool:
        """Whether the agent accepts observations of these shapes and types (no batch axis)."""
        return takes_batch(
            self.network, batch_spec(self.given(observation_spec, self.initial_memory))
        )

    def given(self, observation: PyTree, memory: PyTree) -> PyTree:
        """What its other methods take: the pair, or without memory the observations alone."""
        return (observation, memory) if self.has_memory else observation

    def step(self, observation: PyTree, memory: PyTree) -> tuple[Distribution, Any, PyTree]:
        """One step of a batch of episodes.

        Args:
            observation: a batch that fits `observation_spec`.
            memory: a batch that fits `initial_memory`; None for a feed-forward agent.

        Returns:
            The policy, the value or None, and the memory for the next step.
        """
        require_batch(seen := self.given(observation, memory), self.network)
        return _look(self, seen, ())[1:]

    def unroll(self, observations: PyTree) -> Distribution:
        """The policy at each step of whole episodes, each from the initial memory.

        Args:
            observations: with the leading axes [episodes, steps].

        Returns:
            A distribution with those two axes.
        """
        shapes = {np.shape(x)[:2] for x in jax.tree.leaves(observations)}
        if len(shapes) != 1 or len(shape := shapes.pop()) < 2 or not shape[1]:
            raise InputError("unroll takes observations with the leading axes [episodes, steps].")
        first = jax.tree.map(lambda x: x[:, 0], observations)
        if not self.takes(
            jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), first)
        ):
            wanted = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", self.observation_spec)
            raise InputError(f"unroll takes [episodes, steps] of observations that are {wanted}.")
        require_batch(self.given(first, repeated(self.initial_memory, shape[0])), self.network)
        return _unroll(self, observations)

    def policy(self, observation: PyTree) -> Distribution:
        """The action distribution for each observation of a batch."""
        return self.look(observation)[1]

    def value(self, observation: PyTree) -> Float[Array, " n"]:
        """The value estimate for each observation of a batch."""
        value = self.look(observation)[2]
        if value is None:
            raise InputError(f"Agent {self.name!r} has no value estimate.")
        return value

    def act(self, observation: PyTree) -> Outputs:
        """The policy and the value together, by the route that is fastest to train.

        Unlike every other method, it runs at the device's default precision and in the network's
        `dtype`, and promises reverse-mode derivatives only.

        On a CPU, where XLA's gradients are slow, our convolutions run as matrix products and by
        Winograd's method, which adds an error of about 1e-6. An IMPALA with frames under 64 pixels
        a side also plays episodes in this way.
        """
        require_batch(observation, self.network)
        return _training_outputs(self, observation)

    def encode(self, observation: PyTree, site: str = "pre") -> Activations:
        """The activations at `site`, after any intervention there.

        Args:
            observation: a batch that fits `observation_spec`.
            site: one of `sites`.

        Returns:
            One activation for each observation. Feature maps have their channels last.
        """
        return self.encode_sites(observation, (site,))[site]

    def encode_sites(self, observation: PyTree, sites: Iterable[str]) -> dict[str, Activations]:
        """The activations at several sites, from one pass."""
        sites = self._required_sites(sites)
        require_batch(observation, self.network)
        activations = _encode(self, observation, sites)
        return {site: activations[site] for site in sites}

    def look(
        self, observation: PyTree, sites: Iterable[str] = ()
    ) -> tuple[dict[str, Activations], Distribution, Float[Array, " n"] | None]:
        """What `encode_sites`, `policy` and `value` give, from one pass.

        Args:
            observation: a batch that fits `observation_spec`.
            sites: those whose activations are wanted.

        Returns:
            The activations by site, the policy, and the value, which is None without a critic.
        """
        sites = self._required_sites(sites)
        require_batch(observation, self.network)
        activations, policy, value, _ = _look(self, observation, sites)
        return {site: activations[site] for site in sites}, policy, value

    def context(self, observation: PyTree) -> PyTree:
        """What a readout needs besides the activation, such as a robot's body state, or None.

        With memory it is the pair itself, since the frame and the memory each go round the other.
        """
        require_batch(observation, self.network)
        if self.has_memory:
            return _with_memory(observation, self._memory_site(observation))
        return _context(self.network, observation)

    def readout(self, site: str = "pre") -> Callable[..., Distribution]:
        """The rest of the policy, from `site` on.

        It includes the interventions after `site`, so that with `encode` it makes up `policy`.

        Args:
            site: one of `sites`.

        Returns:
            `readout(h)` or `readout(h, context)`, from one activation to its action distribution.
            It is a pytree that holds the weights, as the Fisher kernels take it.
        """
        self._require_site(site)
        following = self._sites_after(site)
        if following and site != MEMORY and isinstance(self.network, HasAffineStages):
            affine = self.network.affine_stage(self.params, following[0])
            if affine is not None:
                weight, bias, nonlinearity = affine
                rest = _Readout(self, following[0], nonlinearity)
                return kernels.AffineReadout(weight, bias, rest)
        return _Readout(self, site, None)

    def readout_layers(self, site: str) -> tuple[str, ...]:
        """The entries of `params` between `site` and the action distribution."""
        require_choice("site", site, self.network.site_names)
        if not isinstance(self.network, Rewirable):
            raise _lacking(self.network, "readout_layers")
        return tuple(self.network.readout_layers(site))

    def trainable(self) -> PyTree[bool]:
        """For each array of `params`, false if it is a statistic that a wrapped network holds."""
        names = getattr(self.network, "trainable", None)

        def learns(path: Any, weight: Any) -> bool:
            return names is None or jax.tree_util.keystr(path, simple=True, separator="/") in names

        return jax.tree.map_with_path(learns, self.params)

    def intervene(self, site: str, fn: Intervention) -> "Agent":
        """A new agent in which `fn` replaces each activation at `site`, after earlier ones.

        A plain function is traced now, so later changes to what it reads have no effect. A
        callable pytree keeps its arrays as arguments, so a sweep over them compiles once.
        `Ablate`, `Clamp` and `Add` are such pytrees, and can also be saved with the agent.

        Args:
            site: one of `sites`.
            fn: from one activation, without a batch axis, to another of the same shape.

        Returns:
            The changed agent. This one stays as it is.
        """
        self._require_site(site)
        checked = _checked_intervention(fn, site, self._site_specs()[site])
        at_site = (*self.interventions.get(site, ()), checked)
        return self.replace(interventions={**self.interventions, site: at_site})

    def reinitialized(self, key: PRNGKeyArray) -> "Agent":
        """An untrained agent of the same architecture, with no interventions."""
        return init_agent(self.network, key)

    def _require_site(self, site: str) -> None:
        require_choice("site", site, self.site_names)

    def _required_sites(self, sites: Iterable[str]) -> tuple[str, ...]:
        sites = (sites,) if isinstance(sites, str) else tuple(sites)
        for site in sites:
            self._require_site(site)
        return sites

    def _sites_after(self, site: str) -> tuple[str, ...]:
        names = self.site_names
        return names[names.index(site) + 1 :]

    def _site_specs(self) -> dict[str, jax.ShapeDtypeStruct]:
        names = self.site_names
        batch = _encode.eval_shape(self, batch_spec(self.network.observation_spec), names)
        return {s: jax.ShapeDtypeStruct(batch[s].shape[1:], batch[s].dtype) for s in names}

    def _intervened(self, site: str, h: Activations) -> Activations:
        for fn in self.interventions.get(site, ()):
            h = jax.vmap(fn)(h).astype(h.dtype)
        return h

    def advance(self, x: PyTree, site: str, context: PyTree) -> Activations:
        """One stage: the activations at `site`, from those at the site before it."""
        if isinstance(self.network, HasJoinedStages):
            own = self._networks_own(context)
            return self._intervened(site, self.network.joined_stage(self.params, site, x, own))
        return self._intervened(site, self.network.stage(self.params, site, x))

    def _networks_own(self, context: PyTree) -> PyTree:
        if self.has_memory and context is None:
            raise InputError("With memory, a readout needs context=agent.context(pairs).")
        return _context(self.network, context) if self.has_memory else context

    def _memory_site(self, observation: PyTree) -> Activations:
        return self._intervened(MEMORY, as_vectors(observation[1]))

    def _activations(
        self, observation: PyTree, known: dict[str, Activations] | None = None
    ) -> dict[str, Activations]:
        activations = {MEMORY: self._memory_site(observation)} if self.has_memory else {}
        x = observation = self._as_read(observation, activations)
        context = observation if self.has_memory else _context(self.network, observation)
        for site in self.network.site_names:
            found = known[site] if known and site in known else self.advance(x, site, context)
            x = activations[site] = found
        return activations

    def _as_read(self, observation: PyTree, activations: dict[str, Activations]) -> PyTree:
        if MEMORY in self.interventions and self.has_memory:
            return _with_memory(observation, activations[MEMORY])
        return observation

    def remembered(self, observation: PyTree, activations: dict[str, Activations]) -> PyTree:
        """The next memory, from every site's activations."""
        if not self.has_memory:
            return None
        read = self._as_read(observation, activations)
        return self.network.memory_from(self.params, read, activations)  # type: ignore[attr-defined]

    def _heads(self, h: Activations, context: PyTree) -> Outputs:
        policy, value = self.network.heads(self.params, h, self._networks_own(context))
        if isinstance(policy, kernels.Categorical | kernels.MultiCategorical):
            policy = policy.masked_beyond(_MASK_GAP / min(self.temperature or 1, 1))
        return policy, value

    def _forward(self, observation: PyTree) -> Outputs:
        return self._outputs(observation, self._activations(observation))

    def _outputs(self, observation: PyTree, activations: dict[str, Activations]) -> Outputs:
        network, last = self.network, activations[self.network.site_names[-1]]
        observation = self._as_read(observation, activations)
        context = observation if self.has_memory else _context(network, observation)
        policy, value = self._heads(last, context)
        if isinstance(network, HasSeparateCritic):
            return policy, network.value_from(self.params, observation, activations)  # type: ignore
        return policy, value


# The labels are dropped, not carried as metadata that always compares equal: a cached program
# would hand every later agent the labels of the first.
jax.tree_util.register_pytree_with_keys(
    Agent,
    lambda agent: (
        ((GetAttrKey("params"), agent.params), (GetAttrKey("interventions"), agent.interventions)),
        (agent.network, classes_in(agent.interventions)),
    ),
    lambda static, parts: Agent(static[0], parts[0], interventions=parts[1]),  # type: ignore
)


def init_agent(network: Network, key: PRNGKeyArray) -> Agent:
    """An untrained agent.

    Args:
        network: an architecture that can draw its own weights.
        key: the random key of that draw.

    Returns:
        An agent named "untrained".

    Example:
        >>> from gmjax.agents import Mlp, init_agent
        >>> init_agent(Mlp((4,), actions=3, hidden=(8, 8)), jax.random.key(0))
        Agent('untrained', Mlp)
    """
    return Agent(network, _init_params(network, key), name="untrained")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class _Readout:
    """The policy from `site` on. With a `nonlinearity`, it starts just before that site's own."""

    agent: Agent
    site: str = dataclasses.field(metadata={"static": True})
    nonlinearity: Callable[[Array], Array] | None = dataclasses.field(metadata={"static": True})

    @jax.jit
    def __call__(self, h: Activation, context: PyTree = None) -> Distribution:
        agent, site = self.agent, self.site
        if h.shape != agent.sites[site]:
            raise InputError(
                f"This readout takes one activation of shape {agent.sites[site]} at {site!r}; "
                f"got {h.shape}. Batch it with jax.vmap."
            )
        h, context = jax.tree.map(lambda x: x[None], (h, context))
        with full_precision():
            if self.nonlinearity is not None:
                h = agent._intervened(site, self.nonlinearity(h))
            if site == MEMORY and agent.has_memory:
                agent._networks_own(context)  # refuses a missing one
                h = context = _with_memory(context, h)
            for later in agent._sites_after(site):
                h = agent.advance(h, later, context)
            distribution, _ = agent._heads(h, context)
        return jax.tree.map(lambda x: x[0], distribution)


@functools.partial(Program, static_argnums=2)
def _look(agent: Agent, observation: PyTree, sites: tuple[str, ...]) -> tuple[Any, ...]:
    def look(x: PyTree) -> tuple[Any, ...]:
        activations = agent._activations(x)
        return (
            {site: activations[site] for site in sites},
            *agent._outputs(x, activations),
            agent.remembered(x, activations),
        )

    with full_precision():
        return chunked(look, measuring_chunk(agent.network), observation)


def stepped(
    agent: Agent, observation: PyTree, sites: tuple[str, ...], known: dict[str, Activations]
) -> tuple[dict[str, Activations], Distribution, PyTree]:
    """For one chunk in a program: these sites, the policy and the next memory.

    The activations that are `known` are not computed again.
    """
    with full_precision():
        activations = agent._activations(observation, known)
        policy = agent._outputs(observation, activations)[0]
        memory = agent.remembered(observation, activations)
    return {site: activations[site] for site in sites}, policy, memory


@Program
def _unroll(agent: Agent, observations: PyTree) -> Distribution:
    def step(memory: PyTree, observation: PyTree) -> tuple[PyTree, Distribution]:
        policy, _, memory = agent.step(observation, memory)
        return memory, policy

    def by_time(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    first = repeated(agent.initial_memory, len(jax.tree.leaves(observations)[0]))
    return by_time(jax.lax.scan(step, first, by_time(observations))[1])


@jax.jit
def _training_outputs(agent: Agent, observation: PyTree) -> Outputs:
    forward: Callable[[PyTree], Outputs] = agent._forward
    if isinstance(agent.network, HasTrainingRoute) and not agent.interventions:
        forward = functools.partial(agent.network.training_forward, agent.params)
    return chunked(
        forward, chunk_sizes.for_training(len(jax.tree.leaves(observation)[0])), observation
    )


@functools.partial(Program, static_argnums=2)
def _encode(agent: Agent, observation: PyTree, sites: tuple[str, ...]) -> dict[str, Activations]:
    def encode(x: PyTree) -> dict[str, Activations]:
        activations = agent._activations(x)
        return {site: activations[site] for site in sites}

    with full_precision():
        return chunked(encode, measuring_chunk(agent.network), observation)


@jax.jit
def last_two_sites(agent: Agent, observation: PyTree) -> dict[str, Activations]:
    """`encode_sites` for one chunk, where speed matters more than the sixth digit."""
    network, sites = agent.network, tuple(agent.network.site_names[-2:])
    with full_precision():
        quick = isinstance(network, HasQuickTrunk) and not agent.interventions
        if not quick or (early := network.quick_trunk(agent.params, observation)) is None:  # type: ignore[attr-defined]
            return agent.encode_sites(observation, sites)
        return {
            sites[0]: early,
            sites[1]: agent.advance(early, sites[1], agent.context(observation)),
        }


@functools.partial(light_jit, static_argnums=0)
def _init_params(network: Network, key: PRNGKeyArray) -> Params:
    if not isinstance(network, Renewable):
        raise _lacking(network, "init_params")
    return network.init_params(key)


def _with_memory(pair: PyTree, vectors: Activations) -> PyTree:
    return pair[0], from_vectors(vectors, pair[1])


def _context(network: Network, observation: PyTree) -> PyTree:
    return network.context(observation) if isinstance(network, HasContext) else None


def _lacking(network: Network, method: str) -> InputError:
    return InputError(f"This needs a network with {method}; {type(network).__name__} has none.")


def _checked_intervention(fn: Intervention, site: str, spec: jax.ShapeDtypeStruct) -> Intervention:
    """`fn` as a pytree, once it is known to map one activation at `site` to another."""
    rule = f"An intervention at {site!r} must map one activation of shape {spec.shape} to another"
    if not callable(fn):
        raise InputError(f"{rule}; got a {type(fn).__name__}, not a function.")
    try:
        with full_precision():
            # JAX caches traces by function, and only a new one sees what `fn` reads today.
            program, result = jax.make_jaxpr(lambda h: fn(h), return_shape=True)(spec)
    except InputError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{rule}; it failed with: {reason}") from error
    if getattr(result, "shape", None) != spec.shape:
        raise InputError(f"{rule}; it returned {getattr(result, 'shape', type(result).__name__)}.")
    if not jax.tree_util.all_leaves([fn]):
        return fn
    return Partial(lambda h: jaxpr_as_fun(program)(jnp.asarray(h, spec.dtype))[0])
