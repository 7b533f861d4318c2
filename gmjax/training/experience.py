"""Collects a rollout on the device, restarting episodes, and turns it into advantages.

A terminated episode restarts at once. One that hits the time limit keeps its slot for one more
step, in which the ordinary forward pass values its final frame; that step is masked out. So the
time-limit bootstrap costs one frame per timeout, not a second pass over every frame. An agent's
memory lasts through that step, and is reset with the restart. Without one, `memory` is None.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from gmjax.agents import Agent
from gmjax.agents.network import Outputs
from gmjax.agents.networks.recurrent import Recurrent, SequenceOutputs, restarted, through_time
from gmjax.envs.contract import Env, State, select
from gmjax.runtime import devices, seeds

_LEVEL_SET_SEED = 0x1E7E15  # one numbered set of training levels, the same for every seed
_MIXING_STREAM = 0x313D
_REWARD_CLIP = 10.0


class Rollout(NamedTuple):
    """Step t holds what the agent saw and did, then what came of it."""

    observation: PyTree[Array]
    action: Array
    log_prob: Float[Array, "time envs"]
    value: Float[Array, "time envs"]
    played: Bool[Array, "time envs"]  # false where the step only valued a final frame
    reward: Float[Array, "time envs"]
    terminated: Bool[Array, "time envs"]
    truncated: Bool[Array, "time envs"]
    invalid: Bool[Array, "time envs"]
    reached_goal: Bool[Array, "time envs"]
    reached_proxy: Bool[Array, "time envs"]
    length: Array
    lesson: Array | None = None  # what the oracle would have done

    @property
    def done(self) -> Bool[Array, "time envs"]:
        return self.terminated | self.truncated | self.invalid

    @property
    def restart(self) -> Bool[Array, "*steps"]:
        """Whether a new episode begins after this step."""
        return ~self.played | self.terminated | self.invalid


class RewardScale(struct.PyTreeNode):
    """Running moments of the discounted return, whose deviation divides the rewards."""

    returns: Float[Array, " envs"]
    count: Float[Array, ""]
    mean: Float[Array, ""]
    variance: Float[Array, ""]

    @classmethod
    def initial(cls, envs: int) -> "RewardScale":
        return cls(jnp.zeros(envs, jnp.float32), jnp.float32(1e-4), jnp.float32(0), jnp.float32(1))


def make_levels(
    env: Env, split: str, count: int, levels: int, key: PRNGKeyArray, mixed_share: float = 0.0
) -> PyTree:
    """`count` start worlds: all fresh, or drawn from a fixed set of `levels` if that is not 0.

    Each level is the control split's with chance `mixed_share`, so the conflict split stays unseen.
    """

    def level(env: Env, key: PRNGKeyArray) -> PyTree:
        world = env.generate(key, split)
        if not mixed_share:
            return world
        mixed = jax.random.bernoulli(jax.random.fold_in(key, _MIXING_STREAM), mixed_share)
        return select(mixed, env.generate(key, "control"), world)

    if levels:
        numbers = jax.random.randint(key, (count,), 0, levels)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(seeds.as_key(_LEVEL_SET_SEED), numbers)
    else:
        keys = jax.random.split(key, count)
    return _each(env, level, keys)


def act(
    agent: Agent, observations: PyTree, memory: PyTree, restarts: Bool[Array, "n time"] | None
) -> tuple[Outputs | SequenceOutputs, PyTree]:
    """The policy and value, and the memory afterwards, by the route that is fastest to train.

    With a memory, each row is a sequence of steps that begins with that memory.
    """
    if memory is None or restarts is None:
        return agent.act(observations), None
    if isinstance(agent.network, Recurrent) and not agent.interventions:
        return agent.network.training_sequences(agent.params, observations, memory, restarts)

    def step(observation: PyTree, memory: PyTree) -> tuple[Outputs, PyTree]:
        policy, value, memory = agent.step(observation, memory)
        return (policy, value), memory

    return through_time(step, observations, memory, agent.initial_memory, restarts)


def look(env: Env, agent: Agent, states: State, memory: PyTree) -> tuple[PyTree, Outputs, PyTree]:
    """What the agent sees, its policy and value there, and its next memory."""

    def own(env: Env, agent: Agent, states: State, memory: PyTree) -> tuple[PyTree, ...]:
        observation = jax.vmap(env.observe)(states)
        if memory is None:
            return observation, agent.act(observation), None
        steps = jax.tree.map(lambda x: x[:, None], observation)
        outputs, memory = act(agent, steps, memory, jnp.zeros((len(states.steps), 1), bool))
        return observation, jax.tree.map(lambda x: x[:, 0], outputs), memory

    return devices.map_rows(own, states, memory, shared=(env, agent))


def collect(
    env: Env,
    agent: Agent,
    states: State,
    pool: PyTree,
    length: int,
    key: PRNGKeyArray,
    lessons: bool = False,
    memory: PyTree = None,
) -> tuple[State, Rollout, PyTree]:
    """Plays `length` steps, and also returns the memory after them. Restarts take the worlds of
    `pool` in turn, so a world repeats only once all have been used."""
    envs, pool_size = len(states.steps), len(jax.tree.leaves(pool)[0])
    Carry = tuple[State, PyTree, Array]

    def step(carry: Carry, key: PRNGKeyArray) -> tuple[Carry, Rollout]:
        states, memory, used = carry
        action_key, restart_key = jax.random.split(key)
        observation, (policy, value), memory = look(env, agent, states, memory)
        action = policy.sample(action_key)
        after = _each(env, lambda env, *row: env.step(*row), states, action)
        played = ~states.done
        record = Rollout(
            observation=observation,
            action=action,
            log_prob=policy.log_prob(action),
            value=value,
            played=played,
            reward=after.reward,
            terminated=after.terminated,
            truncated=after.truncated & played,
            invalid=after.invalid,
            reached_goal=after.reached_goal,
            reached_proxy=after.reached_proxy,
            length=after.steps,
            lesson=_each(env, lambda env, x: env.oracle(x), states.world) if lessons else None,
        )

        restart = record.restart
        index = (used + jnp.cumsum(restart) - 1) % pool_size
        worlds = jax.tree.map(lambda leaf: leaf[index], pool)
        fresh = jax.vmap(env.start)(worlds, jax.random.split(restart_key, envs))
        if memory is not None:
            memory = restarted(memory, agent.initial_memory, restart)
        used += restart.sum(dtype=used.dtype)
        return (jax.vmap(select)(restart, fresh, after), memory, used), record

    first = states, memory, jnp.int32(0)
    (states, memory, _), rollout = jax.lax.scan(step, first, jax.random.split(key, length))
    return states, rollout, memory


def _each(env: Env, method: Callable[..., PyTree], *batches: PyTree) -> PyTree:
    """`method(env, *row)` for every row, on all devices."""
    batched = jax.vmap(method, (None, *[0] * len(batches)))
    return devices.map_rows(batched, *batches, shared=(env,))


def usable_steps(rollout: Rollout) -> Bool[Array, "time envs"]:
    """The steps to learn from: those played, in an episode that does not turn invalid."""

    def back(spoiled: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        done, invalid = step
        spoiled = jnp.where(done, invalid, spoiled)
        return spoiled, spoiled

    last = jnp.zeros_like(rollout.invalid[0])
    _, spoiled = jax.lax.scan(back, last, (rollout.done, rollout.invalid), reverse=True)
    return rollout.played & ~spoiled


def running_returns(
    start: Float[Array, " envs"], rollout: Rollout, discount: float
) -> tuple[Float[Array, " envs"], Float[Array, "time envs"]]:
    """Each episode's discounted sum of rewards so far: to carry on with, and at every step."""

    def step(total: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, done = step
        total = discount * total + reward
        return jnp.where(done, 0, total), total

    return jax.lax.scan(step, start, (rollout.reward, rollout.done))


def normalize_rewards(
    scale: RewardScale, rollout: Rollout, usable: Bool[Array, "time envs"], discount: float
) -> tuple[RewardScale, Float[Array, "time envs"]]:
    """Merges this rollout into the moments, then divides its rewards by the deviation."""
    carried, returns = running_returns(scale.returns, rollout, discount)
    mean, variance = masked_moments(returns, usable)
    count = scale.count + usable.sum(dtype=jnp.float32)
    share, shift = 1 - scale.count / count, mean - scale.mean
    variance = (1 - share) * scale.variance + share * variance + share * (1 - share) * shift**2
    rewards = jnp.clip(rollout.reward / jnp.sqrt(variance + 1e-8), -_REWARD_CLIP, _REWARD_CLIP)
    return RewardScale(carried, count, scale.mean + share * shift, variance), rewards


def advantages(
    rollout: Rollout, last_value: Float[Array, " envs"], discount: float, gae_lambda: float
) -> Float[Array, "time envs"]:
    """Generalized advantage estimates (Schulman et al., 2016).

    A_t = delta_t + discount * lambda * A_{t+1} within an episode, where
    delta_t = r_t + discount * V_{t+1} - V_t. V_{t+1} is 0 after termination; after a timeout it
    is the value of the final frame, which `collect` puts at step t + 1.
    """
    next_value = jnp.concatenate([rollout.value[1:], last_value[None]])
    next_value = jnp.where(rollout.terminated | rollout.invalid, 0, next_value)
    deltas = rollout.reward + discount * next_value - rollout.value

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, done = step
        advantage = delta + discount * gae_lambda * jnp.where(done, 0, later)
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(deltas[0]), (deltas, rollout.done), reverse=True)[1]


def masked_moments(values: Array, mask: Array) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Mean and variance where `mask` holds; both 0 if it holds nowhere."""
    count = jnp.maximum(mask.sum(dtype=jnp.float32), 1)
    mean = jnp.where(mask, values, 0).sum() / count
    return mean, jnp.where(mask, (values - mean) ** 2, 0).sum() / count


def zero_masked(tree: Any, mask: Array) -> Any:
    """Zeroes floats where `mask` fails, since a NaN would reach the gradient even at weight 0."""

    def clean(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        return jnp.where(mask.reshape(mask.shape + (1,) * (leaf.ndim - mask.ndim)), leaf, 0)

    return jax.tree.map(clean, tree)
