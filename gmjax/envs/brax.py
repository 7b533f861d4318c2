"""Any gmjax environment behind Brax's `Env` interface. It needs the brax extra."""

import contextlib
import io
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from gmjax.envs.actions import MultiDiscrete
from gmjax.envs.contract import SPLITS, Discrete, Env, State
from gmjax.errors import InputError, require_choice

try:
    with contextlib.redirect_stdout(io.StringIO()):  # MJX prints that it lacks Warp
        from brax.envs import base
except ImportError as error:
    raise InputError(
        f'Brax cannot be imported ({error}). Install it: pip install "gmjax[brax]".'
    ) from None


class BraxEnv(base.Env):
    """`pipeline_state` is the gmjax state. As in Brax, the time limit is `EpisodeWrapper`'s job.

    Over an episode, the metrics `goal`, `proxy` and `invalid` each sum to its outcome, 1 or 0.
    A discrete action is one number, or a score for each action, of which the largest is taken.
    A multi-discrete action is the same for each choice in turn.

    The metrics sum so only if `action_repeat` is 1. Brax's `AutoResetWrapper` restarts each slot
    from its first level, so an agent that is trained under it sees only as many levels as there are
    slots.
    """

    def __init__(self, env: Env, split: str = "gm") -> None:
        if not isinstance(env, Env) or not env.playable:
            raise InputError(f"Brax needs an environment that can be played; got {env!r:.60}.")
        require_choice("split", split, SPLITS)
        self._env, self._split = env, split

    @property
    def episode_length(self) -> int:
        """The environment's own time limit, to give to `EpisodeWrapper`."""
        return self._env.max_steps

    def reset(self, rng: PRNGKeyArray) -> base.State:
        state = self._env.reset(rng, self._split)
        zero = jnp.float32(0)
        return base.State(state, self._env.observe(state), zero, zero, _outcome(state), {})

    def step(self, state: base.State, action: Array) -> base.State:
        if isinstance(self._env.actions, Discrete | MultiDiscrete):
            action = _chosen(jnp.asarray(action), self._env.actions)
        before = state.pipeline_state
        after = self._env.step(before, action).replace(truncated=before.truncated)
        gained = jax.tree.map(jnp.subtract, _outcome(after), _outcome(before))
        return state.replace(
            pipeline_state=after,
            obs=self._env.observe(after),
            reward=after.reward,
            done=after.done.astype(jnp.float32),
            metrics=state.metrics | gained,
        )

    @property
    def observation_size(self) -> Any:
        """A vector's length, as in Brax; otherwise the shape of each part."""
        shapes = jax.tree.map(lambda leaf: leaf.shape, self._env.observation_spec)
        return shapes[0] if isinstance(shapes, tuple) and len(shapes) == 1 else shapes

    @property
    def action_size(self) -> int:
        return self._env.actions.size

    @property
    def backend(self) -> str:
        return "gmjax"


def _chosen(action: Array, space: Discrete | MultiDiscrete) -> Array:
    if action.size == space.size:
        return space.from_scores(action.ravel()).mode()
    if action.size != space.spec.size:
        numbers = "one number" if isinstance(space, Discrete) else f"{space.spec.size} numbers"
        raise InputError(
            f"An action is {numbers} or {space.size} scores; got shape {action.shape}."
        )
    return action.reshape(space.spec.shape).astype(jnp.int32)


def _outcome(state: State) -> dict[str, Array]:
    flags = {"goal": state.reached_goal, "proxy": state.reached_proxy}
    valid = {name: flag & ~state.invalid for name, flag in flags.items()}
    return jax.tree.map(jnp.float32, valid | {"invalid": state.invalid})
