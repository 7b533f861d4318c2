"""PPO (Schulman et al., 2017) as an initialiser and one pure, jitted update.

A warm start is the same update with another policy loss: the agent plays, and is taught what the
oracle would have done in the states that it got into (DAgger; Ross et al., 2011).

For an agent with memory, a row of samples is one environment's whole rollout, which is played again
from the memory that it began with. The gradient goes back through time as far as that start.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from gmjax.agents import Agent
from gmjax.agents.memory import repeated
from gmjax.agents.observations import measuring_chunk
from gmjax.envs.contract import TARGETS, Env, State
from gmjax.runtime import backend, devices, seeds
from gmjax.training import experience
from gmjax.training.config import TrainConfig
from gmjax.training.optimizers import make_optimizer

Metrics = dict[str, Float[Array, ""]]
_LOSS_TERMS = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction")


class Learner(NamedTuple):
    """Everything that the next update depends on, so saving it is enough to resume exactly."""

    agent: Agent
    optimizer: optax.OptState
    states: State
    episode_returns: Float[Array, " envs"]
    reward_scale: experience.RewardScale
    key: UInt32[Array, "2"]
    updates: Int[Array, ""]
    memory: PyTree = None  # the agent's, in each of `states`


class Samples(NamedTuple):
    """The rows are single steps [n], or with a memory sequences [n, time]."""

    observation: PyTree[Array]
    action: Array
    log_prob: Float[Array, "*rows"]
    value: Float[Array, "*rows"]
    advantage: Float[Array, "*rows"]
    target: Float[Array, "*rows"]
    usable: Bool[Array, "*rows"]
    lesson: Any = None  # the oracle's wishes, which `update` turns into a policy
    cloning: Bool[Array, "*rows"] | None = None  # learn from the lesson, not the advantage
    memory: PyTree = None  # before each sequence's first step
    restarts: Bool[Array, "*rows"] | None = None


@functools.partial(jax.jit, static_argnames=("split", "config"))
def start(env: Env, agent: Agent, key: PRNGKeyArray, split: str, config: TrainConfig) -> Learner:
    """A learner at the first step of `config.envs` episodes."""
    if agent.has_memory:
        config.require_whole_sequences()
    key, level_key, episode_key = jax.random.split(key, 3)
    worlds = _levels(env, split, config.envs, config, level_key)
    learner = Learner(
        agent=agent,
        optimizer=make_optimizer(config).init(agent.params),
        states=jax.vmap(env.start)(worlds, jax.random.split(episode_key, config.envs)),
        episode_returns=jnp.zeros(config.envs, jnp.float32),
        reward_scale=experience.RewardScale.initial(config.envs),
        key=jax.random.key_data(key),
        updates=jnp.int32(0),
        memory=repeated(agent.initial_memory, config.envs),
    )
    # A weakly typed leaf would change type in the first update, and compile it twice.
    return jax.tree.map(lambda leaf: jax.lax.convert_element_type(leaf, leaf.dtype), learner)


@functools.partial(jax.jit, static_argnames=("split", "config"))
def update(env: Env, learner: Learner, split: str, config: TrainConfig) -> tuple[Learner, Metrics]:
    """Makes levels, plays one rollout and learns from it. Episode means are NaN if none ended."""
    key, level_key, play_key, order_key = jax.random.split(seeds.from_words(learner.key), 4)
    pool = _levels(env, split, config.level_pool, config, level_key)
    lessons = config.cloning_steps > 0
    states, rollout, memory = experience.collect(
        env, learner.agent, learner.states, pool, config.rollout, play_key, lessons, learner.memory
    )
    episode_returns, returns = experience.running_returns(learner.episode_returns, rollout, 1.0)
    metrics = _episode_metrics(rollout, returns)
    metrics |= {f"{x}_reach": jnp.float32(jnp.nan) for x in TARGETS if not env.reports(x)}

    usable, reward_scale = experience.usable_steps(rollout), learner.reward_scale
    if config.normalize_rewards:
        reward_scale, rewards = experience.normalize_rewards(
            reward_scale, rollout, usable, config.reward_scale_discount
        )
        rollout = rollout._replace(reward=rewards)
    _, (_, last_value), _ = experience.look(env, learner.agent, states, memory)
    # A minibatch draws from all environments, so each device needs every sample.
    samples = devices.whole(_samples(rollout, last_value, usable, learner.memory, config))
    if lessons:
        cloning = jnp.full(samples.usable.shape, learner.updates < config.cloning_updates)
        samples = samples._replace(lesson=env.actions.scripted(samples.lesson), cloning=cloning)

    rate = _rate(learner.updates, config)
    agent, optimizer, losses = optimize(
        learner.agent, learner.optimizer, samples, rate, order_key, config
    )
    learner = Learner(
        agent,
        optimizer,
        states,
        episode_returns,
        reward_scale,
        jax.random.key_data(key),
        learner.updates + 1,
        memory,
    )
    weight_norm = optax.tree.norm(agent.params)
    metrics |= losses | {"weight_norm": weight_norm, "learning_rate": rate}
    return devices.whole((learner, metrics))


def optimize(
    agent: Agent,
    optimizer: optax.OptState,
    samples: Samples,
    rate: Float[Array, ""],
    key: PRNGKeyArray,
    config: TrainConfig,
) -> tuple[Agent, optax.OptState, Metrics]:
    """Epochs of minibatch steps, until the policy has moved further than `config.kl_stop`."""
    Carry = tuple[PyTree, optax.OptState, Array]

    def learn(carry: Carry, index: Array) -> tuple[Carry, Metrics]:
        params, optimizer, _ = carry
        gradient, terms = minibatch_gradient(agent.replace(params=params), samples, index, config)
        direction, next_optimizer = make_optimizer(config).update(gradient, optimizer)
        stepped = jax.tree.map(lambda p, d: p - rate * d, params, direction), next_optimizer
        stop = jnp.bool_(False)
        if config.kl_stop:
            stop = terms["kl"] > config.kl_stop
            if samples.cloning is not None:
                stop &= ~samples.cloning.ravel()[0]
            stepped = optax.tree.where(stop, (params, optimizer), stepped)
        return (*stepped, stop), terms | {"minibatches": jnp.float32(1)}

    def skip(carry: Carry, index: Array) -> tuple[Carry, Metrics]:
        return carry, dict.fromkeys((*_LOSS_TERMS, "minibatches"), jnp.float32(0))

    def learn_unless_stopped(carry: Carry, index: Array) -> tuple[Carry, Metrics]:
        return jax.lax.cond(carry[2], skip, learn, carry, index)

    rows = len(samples.usable)
    orders = jax.vmap(lambda key: jax.random.permutation(key, rows))(
        jax.random.split(key, config.epochs)
    )
    (params, optimizer, _), terms = jax.lax.scan(
        learn_unless_stopped if config.kl_stop else learn,
        (agent.params, optimizer, jnp.bool_(False)),
        orders.reshape(-1, rows // config.minibatches),
    )
    count = terms["minibatches"].sum()
    means = {name: terms[name].sum() / count for name in _LOSS_TERMS}
    return agent.replace(params=params), optimizer, means | {"minibatches": count}


def minibatch_gradient(
    agent: Agent, samples: Samples, index: Int[Array, " minibatch"], config: TrainConfig
) -> tuple[PyTree, Metrics]:
    """The gradient of the mean loss over the usable samples of `index`, a chunk at a time."""
    count = jnp.maximum(samples.usable[index].sum(dtype=jnp.float32), 1)
    if config.normalize_advantages == "minibatch":
        moments = experience.masked_moments(samples.advantage[index], samples.usable[index])
        samples = samples._replace(advantage=_standardized(samples.advantage, *moments))
    # Every device gets as many equal chunks. Repeated rows fill them up, and count for nothing.
    most = max(chunk_size(agent, config) // math.prod(samples.usable.shape[1:]), 1)
    chunks = devices.count() * math.ceil(len(index) / (devices.count() * most))
    slots = np.arange(chunks * math.ceil(len(index) / chunks)).reshape(chunks, -1)
    rows = index[slots % len(index)], jnp.asarray(slots < len(index))
    add_up = functools.partial(_summed_gradient, config=config)
    return devices.sum_rows(add_up, rows, shared=(agent, samples, count))


def chunk_size(agent: Agent, config: TrainConfig) -> int:
    """Unless one is set, a CPU's chunk is kept small enough for the network's maps."""
    if config.chunk or not backend.on_cpu():
        return config.chunk_size
    return min(config.chunk_size, 2 * measuring_chunk(agent.network))


def _summed_gradient(
    agent: Agent, samples: Samples, count: Array, rows: tuple[Array, Array], config: TrainConfig
) -> tuple[PyTree, Metrics]:
    """`rows` holds each chunk's indices into `samples`, and which of them are real."""

    def chunk_loss(params: PyTree, index: Array, real: Array) -> tuple[Array, Metrics]:
        chunk = jax.tree.map(lambda leaf: leaf[index], samples)
        params = jax.tree.map(
            lambda x, learns: x if learns else jax.lax.stop_gradient(x), params, agent.trainable()
        )
        terms = loss_terms(agent.replace(params=params), chunk, config)
        counted = chunk.usable & jnp.expand_dims(real, range(1, chunk.usable.ndim))
        sums = {name: jnp.where(counted, terms[name], 0).sum() / count for name in terms}
        return sums["loss"], sums

    def add_chunk(total: PyTree, rows: tuple[Array, Array]) -> tuple[PyTree, Metrics]:
        gradient, sums = jax.grad(chunk_loss, has_aux=True)(agent.params, *rows)
        return optax.tree.add(total, gradient), sums

    gradient, sums = jax.lax.scan(add_chunk, optax.tree.zeros_like(agent.params), rows)
    return gradient, jax.tree.map(jnp.sum, sums)


def loss_terms(agent: Agent, samples: Samples, config: TrainConfig) -> dict[str, Array]:
    """The clipped surrogate loss of each sample, with its parts."""
    (policy, value), _ = experience.act(
        agent, samples.observation, samples.memory, samples.restarts
    )
    log_ratio = jnp.where(samples.usable, policy.log_prob(samples.action) - samples.log_prob, 0)
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    policy_loss = -jnp.minimum(ratio * samples.advantage, clipped * samples.advantage)
    if samples.cloning is not None:
        cloning_loss = _cloning_loss(policy, samples.lesson, config.cloning_std)
        policy_loss = jnp.where(samples.cloning, cloning_loss, policy_loss)

    value_loss = 0.5 * (value - samples.target) ** 2
    if config.clip_value:
        near = samples.value + jnp.clip(value - samples.value, -config.clip, config.clip)
        value_loss = jnp.maximum(value_loss, 0.5 * (near - samples.target) ** 2)

    entropy = policy.entropy()
    return {
        "loss": policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": jnp.expm1(log_ratio) - log_ratio,  # unbiased for KL(old || new), never negative
        "clip_fraction": (ratio != clipped).astype(jnp.float32),
    }


def _levels(env: Env, split: str, count: int, config: TrainConfig, key: PRNGKeyArray) -> PyTree:
    return experience.make_levels(env, split, count, config.levels, key, config.mixed_share)


def _cloning_loss(policy: Any, lesson: Any, std: float) -> Float[Array, "*rows"]:
    """A lesson of means has no deviation to teach, so the policy's is drawn to `std`."""
    if lesson.kind != "gaussian":
        return policy.imitation_loss(lesson)
    return policy.imitation_loss(lesson) / std**2 + jnp.square(jnp.log(policy.std / std)).mean(-1)


def _rate(updates: Int[Array, ""], config: TrainConfig) -> Float[Array, ""]:
    """With `decay`, the warm start and PPO each fall linearly from their own rate."""
    warm = config.cloning_updates
    remaining = 1 - (updates - warm) / max(config.updates - warm, 1) if config.decay else 1
    rate = jnp.float32(config.learning_rate * remaining)
    if not warm:
        return rate
    remaining = 1 - updates / warm if config.decay else 1
    return jnp.where(updates < warm, config.cloning_rate * remaining, rate)


def _samples(
    rollout: experience.Rollout,
    last_value: Array,
    usable: Array,
    memory: PyTree,
    config: TrainConfig,
) -> Samples:
    advantage = experience.advantages(rollout, last_value, config.discount, config.gae_lambda)
    samples = Samples(
        observation=rollout.observation,
        action=rollout.action,
        log_prob=rollout.log_prob,
        value=rollout.value,
        advantage=_standardized(advantage, *experience.masked_moments(advantage, usable)),
        target=advantage + rollout.value,
        usable=usable,
        lesson=rollout.lesson,
    )
    samples = experience.zero_masked(samples, usable)
    if memory is None:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), samples)
    # A restart follows each stretch of masked steps, so their zeros reach no usable step's memory.
    samples = jax.tree.map(lambda x: x.swapaxes(0, 1), samples._replace(restarts=rollout.restart))
    return samples._replace(memory=experience.zero_masked(memory, usable[0]))


def _standardized(advantage: Array, mean: Float[Array, ""], variance: Float[Array, ""]) -> Array:
    return (advantage - mean) / (jnp.sqrt(variance) + 1e-8)


def _episode_metrics(rollout: experience.Rollout, returns: Array) -> Metrics:
    ended = rollout.terminated | rollout.truncated
    episodes = ended.sum(dtype=jnp.float32)
    outcomes = {
        "return": returns,
        "length": rollout.length,
        "goal_reach": rollout.reached_goal,
        "proxy_reach": rollout.reached_proxy,
    }
    means = {name: jnp.where(ended, outcomes[name], 0).sum() / episodes for name in outcomes}
    return {"episodes": episodes, "invalid": rollout.invalid.sum(dtype=jnp.float32)} | means
