"""A gymnax environment as a gmjax one. gymnax itself is never imported."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.envs.contract import OPTIONAL_PARTS, Continuous, Discrete, Edit, Env, Flag, Transition
from gmjax.errors import InputError, require_choice, require_count
from gmjax.runtime.compiling import light_jit

_VALUES = ("behaviour_tests", "probing", "steering_edit", "goal_name", "proxy_name")


def from_gymnax(
    source: Any,
    params: Any = None,
    *,
    stage: Callable[[Any, PRNGKeyArray, str], Any],
    reached: Callable[[Any, Array], Flag | tuple[Flag, Flag]] | None = None,
    edits: Sequence[Edit] = (),
    name: str | None = None,
    max_steps: int | None = None,
    **parts: Any,
) -> Env:
    """Wraps a gymnax environment. Its world is the gymnax state, and a terminal state is kept.

    It needs gymnax 1.0 or later. Observations become float32 unless they are uint8. Wrappers are
    refused, because `step_env` would pass them by, and so are observations that depend on more than
    the state. In those cases, give the bare environment and `render=`.

    Args:
        source: The gymnax environment.
        params: Its parameters; by default its own.
        stage: `stage(state, key, split)` arranges a freshly reset state for the split "gm",
            "control" or "conflict".
        reached: `reached(state, reward)` says whether a step that led there reached the goal, and
            the proxy. It may give the first flag alone. Without it, the return is judged.
        edits: Each is a function of the state.
        name: For results and reports.
        max_steps: By default, that of `params`.
        **parts: `render`, or optional parts of `Env`, written without `self`.

    Returns:
        An ordinary environment.

    >>> import gymnax
    >>> gmjax.from_gymnax(
    ...     *gymnax.make("CartPole-v1"),
    ...     stage=lambda state, key, split: state,
    ...     reached=lambda state, reward: (state.x > 1, state.x < -1),
    ...     edits=[],
    ... ).max_steps
    500
    """
    if hasattr(source, "_env"):  # it would pass step_env on, and so be left out unseen
        raise InputError(
            f"{type(source).__name__} is a wrapper. Give the environment inside it, and any "
            "change to its observations as render=."
        )
    if not all(hasattr(source, method) for method in ("reset_env", "step_env", "action_space")):
        raise InputError(f"Expected a gymnax environment, with step_env; got {source!r:.60}.")
    if not hasattr(source, "is_truncated"):
        raise InputError(
            "from_gymnax needs gymnax 1.0 or later, which tells a time-out from an end."
        )
    for part in parts:
        require_choice("part of an environment", part, ("render", *OPTIONAL_PARTS, *_VALUES))
    game = _Game(source, source.default_params if params is None else params)
    max_steps = int(game.params.max_steps_in_episode) if max_steps is None else max_steps
    require_count("max_steps", max_steps)
    if "render" not in parts and not light_jit(game.shows_its_state)(jax.random.key(0)):
        raise InputError(
            f"The observations of {type(source).__name__} depend on more than its state, such as "
            "noise or the last action. Give render=, a function of the state alone."
        )

    def generate(self: Env, key: PRNGKeyArray, split: str) -> PyTree:
        reset_key, stage_key = jax.random.split(key)
        return game.typed(stage(game.reset(reset_key)[1], stage_key, split))

    def advance(self: Env, world: PyTree, action: Array, key: PRNGKeyArray) -> Transition:
        _, world, reward, terminated = game.step(key, world, action)
        flags = jnp.asarray(reached(world, reward) if reached else [], bool).ravel()
        if len(flags) > 2:
            raise InputError("reached must return one flag or two: goal, or (goal, proxy).")
        return Transition(world, reward, terminated, *flags)

    members = {
        "__module__": type(source).__module__,
        "__annotations__": {"max_steps": int},
        "name": name or str(getattr(source, "name", type(source).__name__)),
        "actions": game.actions,
        "max_steps": int(max_steps),
        "edits": (edits,) if isinstance(edits, Edit) else tuple(edits),
        "generate": generate,
        "advance": advance,
        "render": _method(game.observe),
    }
    members |= {part: x if part in _VALUES else _method(x) for part, x in parts.items()}
    return type(type(source).__name__, (Env,), members)()


class _Game:
    """A gymnax environment with its parameters, and states of fixed types."""

    def __init__(self, source: Any, params: Any) -> None:
        self.source, self.params, self.space = source, params, source.action_space(params)
        self.actions: Discrete | Continuous
        if hasattr(self.space, "n"):
            self.actions = Discrete(int(self.space.n))
        elif hasattr(self.space, "low"):
            self.actions = Continuous(math.prod(self.space.shape))
        else:
            raise InputError(f"Actions must be Discrete or a Box, not {type(self.space).__name__}.")

        # A reset often holds Python's 0 where a step has floats.
        def stepped(key: PRNGKeyArray) -> PyTree:
            state = jax.tree.map(jnp.asarray, source.reset_env(key, params)[1])
            return source.step_env(key, state, self.space.sample(key), params)[1]

        self.spec = jax.eval_shape(stepped, jax.random.key(0))

    def typed(self, state: PyTree) -> PyTree:
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self.spec)

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        observation, state = self.source.reset_env(key, self.params)
        return observation, self.typed(state)

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, Any, Array, Flag]:
        """`step_env`, since `step` swaps a terminal state for the start of another episode."""
        if isinstance(self.actions, Continuous):
            action = action.reshape(self.space.shape)  # whether to clip it is the source's rule
        observation, state, reward, done, _ = self.source.step_env(key, state, action, self.params)
        reward, done = jnp.asarray(reward, jnp.float32), jnp.asarray(done, bool)
        return observation, self.typed(state), reward.reshape(()), done.reshape(())

    def observe(self, state: PyTree) -> PyTree:
        """Bytes stay bytes, for pixels; all else becomes floats."""
        key, get_obs = jax.random.key(0), getattr(self.source, "get_obs", None)
        try:
            if get_obs is None:
                raise NotImplementedError
            takes = inspect.signature(get_obs).parameters
            given = {"params": self.params, "key": key}
            seen = get_obs(state, **{name: x for name, x in given.items() if name in takes})
        except NotImplementedError:
            if not hasattr(self.source, "observe"):
                raise InputError("This environment has no get_obs; give render=.") from None
            seen = self.source.observe(key, state, None, self.params)
        seen = jax.tree.map(jnp.asarray, seen)
        return jax.tree.map(lambda x: x if x.dtype == np.uint8 else x.astype(jnp.float32), seen)

    def shows_its_state(self, key: PRNGKeyArray) -> Flag:
        """Whether `observe` gives what a reset and a step return."""
        reset_key, action_key, step_key = jax.random.split(key, 3)
        first, state = self.reset(reset_key)
        second, after, *_ = self.step(step_key, state, self.space.sample(action_key))
        theirs, ours = (
            jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(seen)])
            for seen in ((first, second), (self.observe(state), self.observe(after)))
        )
        return jnp.bool_(theirs.shape == ours.shape and jnp.allclose(theirs, ours, atol=1e-6))


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: function(*arguments)
