"""An environment's rules as digests, so that kept work is never continued under other rules."""

import functools
import uuid
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.envs.adapters.gymnasium.env import GymnasiumEnv
from gmjax.envs.contract import Continuous, Discrete, Env, State
from gmjax.runtime import seeds
from gmjax.runtime.compiling import light_jit
from gmjax.runtime.programs import array_digest, function_digest
from gmjax.version import __version__

_OF_A_WORLD = (
    *("render", "oracle", "floor_plan", "contrast", "orientation", "layout"),
    *("hide_goal", "hide_proxy", "remove_goal_cue"),
)
_DECLARED = ("actions", "steering_edit", "cloning_split", "goal_first", "judged_at_end", "tabular")
_EPISODES, _STEPS = 32, 16  # of the sample
_ROUNDING = 1e-3
_REPLAYS = "2"  # raise it when an unchanged Gymnasium task gets other digests


def digests(env: Env, only: Container[str] | None = None) -> dict[str, str]:
    """For each part of `env`, a digest of its traced program and of all that it reads.

    Comments and names do not count. Those of two versions of JAX cannot be compared.
    """
    env.refresh()
    found = {name: repr(getattr(env, name)) for name in _DECLARED}
    found["an array"] = array_digest(jax.tree.leaves(env))
    if isinstance(env, GymnasiumEnv) and not env.is_readable:
        found["what it reads"] = uuid.uuid4().hex  # which equals nothing, not even itself
    # A built-in environment's version stands for its code, and a robot is slow to trace.
    for name, call in () if env.is_built_in else _parts(env):
        if only is None or name in only:
            found[name] = function_digest(*call)
    return {name: digest for name, digest in found.items() if only is None or name in only}


def training_rules(env: Env, splits: Sequence[str], cloning: bool) -> dict[str, Any]:
    """What `changes` compares: the parts that training on `splits` uses, and a sample of play."""
    used = [f"generate({split})" for split in splits] + ["oracle"] * cloning
    code = digests(env, [*used, "advance", "render", "an array", "actions", "judged_at_end"])
    sample = _sample(env, splits=tuple(splits), code=repr(code))
    versions = {"gmjax": __version__, "jax": jax.__version__}
    return {
        "versions": versions | ({"replays": _REPLAYS} if isinstance(env, GymnasiumEnv) else {}),
        "digests": code,
        "sample": {name: sums.tolist() for name, sums in sample.items()},
    }


def changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """What differs between two `training_rules`. Across versions, only the sample can tell."""
    code = [name for name, old in before["digests"].items() if now["digests"].get(name) != old]
    if before["versions"] != now["versions"]:
        code = []
    elif not code:
        return []  # another device may round the sample differently

    def differs(name: str) -> bool:
        old, new = np.array(before["sample"][name]), np.array(now["sample"][name])
        return bool(np.abs(old - new).max() > _ROUNDING * np.abs(old).max())

    seen = [f"it gives other {name}" for name in before["sample"] if differs(name)]
    return [f"{name} has changed" for name in code] + seen


def _parts(env: Env) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each part's name, and the function with arguments that traces it."""
    key = seeds.as_key(0)
    state = jax.eval_shape(env.reset, key)
    world, action = state.world, jax.eval_shape(functools.partial(_random_action, env), key)

    def given(method: Callable[..., PyTree], word: str) -> Callable[..., PyTree]:
        return lambda first: method(first, word)

    yield from ((f"generate({split})", (given(env.generate, split), key)) for split in env.splits)
    yield "advance", (env.advance, world, action, key)
    yield "bank_candidate", (env.bank_candidate, key)
    if env.provides("recovery_start"):
        yield "recovery_start", (env.recovery_start, key)
    yield from ((part, (getattr(env, part), world)) for part in _OF_A_WORLD if env.provides(part))
    for part in filter(env.provides, ("progress", "heading", "approach")):
        for target in ("goal", "proxy"):
            yield f"{part}({target})", (given(getattr(env, part), target), world)
    if env.provides("command") and env.provides("heading"):
        yield "command", (lambda w: env.command(w, env.heading(w, "goal").target), world)
    for bank in env.banks:
        yield repr(bank), (bank.candidate, key)
        if bank.mirror:
            yield f"the mirror of {bank}", (bank.mirror, world)
    for edit in env.edits:
        yield f"{edit.role} edit {edit.name}", (lambda w, e=edit: (e.apply(w), e.applies(w)), world)
    for test in env.behaviour_tests:

        def staged(key: PRNGKeyArray, action: Array, state: State, test: Any = test) -> PyTree:
            start, marks, usable = test.setup(key)
            more = [x.read(x.change(marks, start), action, action) for x in test.reactions]
            more += [x.change(marks, start) for x in test.reactions]
            more += [x.read(marks, state) for x in test.spreads]
            more += [test.lens(env.render(start))] if test.lens else []
            return start, usable, test.watch(marks, action, state), more

        events = list(jax.eval_shape(staged, key, action, state)[2])
        yield f"{test} {events}", (staged, key, action, state)
    if (probing := env.probing) is not None:
        labels = [target.label for target in probing.targets] + [probing.group, probing.position]
        name = f"probing {probing.targets} {probing.grid}"
        yield name, (lambda key: [label(probing.sample(key)) for label in labels], key)


def _random_action(env: Env, key: PRNGKeyArray) -> Array:
    if isinstance(env.actions, Discrete):
        return jax.random.randint(key, (), 0, env.actions.size)
    if isinstance(env.actions, Continuous):
        return jax.random.normal(key, (env.actions.size,))
    return env.actions.at_random().sample(key)


@functools.partial(light_jit, static_argnames=("splits", "code"))
def _sample(env: Env, splits: tuple[str, ...], code: str) -> dict[str, Array]:
    """Random play, as a few weighted sums of each thing that a learner meets.

    `code` is there for JAX, which would otherwise keep the program of rules that have changed.
    """

    def episode(key: PRNGKeyArray, split: str) -> dict[str, PyTree]:
        def step(state: State, key: PRNGKeyArray) -> tuple[State, dict[str, PyTree]]:
            after = env.step(state, _random_action(env, key))
            ends = after.terminated, after.reached_goal, after.touched_proxy
            return after, {
                "observations": env.observe(state),
                "rewards": after.reward,
                "ends": ends,
            }

        return jax.lax.scan(step, env.reset(key, split), jax.random.split(key, _STEPS))[1]

    def sums(tree: PyTree) -> Array:
        flat = jnp.concatenate([x.ravel().astype(jnp.float32) for x in jax.tree.leaves(tree)])
        phases = jnp.arange(len(flat)) % 1009
        return jnp.nan_to_num(jnp.stack([jnp.nansum(flat * jnp.cos(i * phases)) for i in range(4)]))

    keys = jax.random.split(seeds.as_key(0), _EPISODES)
    played = [jax.vmap(functools.partial(episode, split=split))(keys) for split in splits]
    return {name: sums([part[name] for part in played]) for name in played[0]}
