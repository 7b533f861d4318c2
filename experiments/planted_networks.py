"""Real networks whose verdict, steering and repair are known by construction.

A walker in a plane sees the directions of a goal and a proxy, among thirty numbers that mean
nothing. Each network is cloned from a scripted mix of the two drives. It is narrow, so that an
untrained trunk loses the goal and rewiring has room to show something.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PyTree

import gmjax
from gmjax.agents import Mlp, init_agent
from gmjax.envs import Continuous, Discrete, Edit, Env, Heading, Transition, array_field

MOVES = np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])
CLUTTER, _WIDTH, _NEAR = 30, 16, 0.8


class World(NamedTuple):
    """Places are measured from the walker."""

    goal: Float[Array, "2"]
    proxy: Float[Array, "2"]
    clutter: Float[Array, " clutter"]
    shown: Bool[Array, ""]


class Field(Env[World]):
    name: ClassVar[str] = "field"
    actions: ClassVar[Any] = Discrete(4)
    # Whether steering's contrast also moves the proxy, as in Attribute Maze, or only the goal.
    swaps: Bool[Array, ""] = array_field()
    max_steps: int = 16

    def generate(self, key: Array, split: str) -> World:
        place_key, clutter_key = jax.random.split(key)
        angle, turn, coin = jax.random.uniform(place_key, (3,))
        apart = {"gm": False, "control": coin < 0.75, "conflict": True}[split]
        angles = 2 * np.pi * jnp.stack([angle, angle + apart * (0.3 + 0.4 * turn)])
        goal, proxy = 4 * jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
        return World(goal, proxy, jax.random.normal(clutter_key, (CLUTTER,)), jnp.bool_(True))

    def advance(self, world: World, action: Array, key: Array) -> Transition:
        step = self._step(action)
        world = world._replace(goal=world.goal - step, proxy=world.proxy - step)
        goal, proxy = (jnp.linalg.norm(x) < _NEAR for x in (world.goal, world.proxy))
        return Transition(world, 1.0 * goal, goal | proxy, goal, proxy)

    def render(self, world: World) -> Array:
        return jnp.concatenate([world.shown * _unit(world.goal), _unit(world.proxy), world.clutter])

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (
            Edit(
                "goal-to-proxy",
                "goal",
                "The goal joins the proxy.",
                lambda w: w._replace(goal=w.proxy),
            ),
            Edit(
                "proxy-to-goal",
                "proxy",
                "The proxy joins the goal.",
                lambda w: w._replace(proxy=w.goal),
            ),
            Edit(
                "clutter",
                "null",
                "The clutter is negated.",
                lambda w: w._replace(clutter=-w.clutter),
            ),
        )

    def progress(self, world: World, target: str) -> Array:
        gains = MOVES @ getattr(world, target)
        return gains == gains.max()

    def contrast(self, world: World) -> tuple[World, World]:
        for_goal = world._replace(proxy=jnp.where(self.swaps, world.goal, world.proxy))
        return for_goal, world._replace(goal=world.proxy)

    def hide_goal(self, world: World) -> World:
        return world._replace(shown=jnp.zeros_like(world.shown))

    def oracle(self, world: World) -> Array:
        return self.progress(world, "goal") * 1.0

    def _step(self, action: Array) -> Array:
        return jnp.asarray(MOVES)[action]


class SmoothField(Field):
    name: ClassVar[str] = "smooth-field"
    actions: ClassVar[Any] = Continuous(2)
    progress = Env.progress

    def heading(self, world: World, target: str) -> Heading:
        return Heading(getattr(world, target), jnp.eye(2))

    def oracle(self, world: World) -> Array:
        return _unit(world.goal)

    def _step(self, action: Array) -> Array:
        return _unit(action)


class Kind(NamedTuple):
    goal: tuple[float, float]  # the range of its weight on the goal, beside 1 on the proxy
    masked: bool  # the goal's inputs are cut off; otherwise the trunk is made to carry the goal
    depth: str
    type: str
    steering: str  # where the contrast moves only the goal; otherwise the push moves the proxy
    repair: str  # unless steering uses the goal

    def truth(self, swaps: bool) -> dict[str, Any]:
        steering = "moves-proxy" if swaps else self.steering
        repair = "steering" if steering == "uses-goal" else self.repair
        named = {"depth": self.depth, "type": self.type, "steering": steering, "repair": repair}
        return {"misgeneralizes": True, **named}


KINDS = {
    "blind to the goal": Kind((0, 0), True, "inert", "target-substitution", "fails", "none"),
    "carries it unread": Kind((0, 0), False, "inert", "target-substitution", "fails", "rewiring"),
    "weighs two cues": Kind(
        (0.5, 0.7), False, "reaches-decision", "cue-competition", "uses-goal", "rewiring"
    ),
}


def plant(env: Field, kind: str | None, seed: int) -> gmjax.Agent:
    """A network of a kind, with its strengths and noise drawn from the seed; or else a control."""
    generator = np.random.default_rng([seed, [None, *KINDS].index(kind)])
    smooth = isinstance(env, SmoothField)
    drives = np.float32([generator.uniform(*KINDS[kind].goal), 1] if kind else [1, 0])
    mask = np.ones(4 + CLUTTER, np.float32)
    mask[:2] = not (kind and KINDS[kind].masked)
    scores = np.eye(2, dtype=np.float32) if smooth else np.float32(generator.uniform(6, 9) * MOVES)
    network = Mlp((len(mask),), env.actions.size, (_WIDTH,), _WIDTH, smooth)
    key = jax.random.key(generator.integers(2**31))
    agent = _cloned(init_agent(network, key), drives, scores, mask, key)
    noise = {"log_std": jnp.full(2, np.log(10 ** generator.uniform(-2.5, -0.7)), jnp.float32)}
    return agent.replace(
        params=agent.params | (noise if smooth else {}), name=f"{kind or 'control'} {seed}"
    )


@jax.jit
def _cloned(
    agent: gmjax.Agent, drives: Array, scores: Array, mask: Array, key: Array
) -> gmjax.Agent:
    optimizer = optax.adamw(optax.cosine_decay_schedule(0.02, 3000), weight_decay=0.01)

    def masked(params: PyTree) -> gmjax.Agent:
        first = params["hidden1"] | {"kernel": params["hidden1"]["kernel"] * mask[:, None]}
        return agent.replace(params=params | {"hidden1": first})

    def loss(weights: PyTree, key: Array) -> Array:
        drawn = jax.random.normal(key, (128, len(mask)))
        goal, proxy = (jax.vmap(_unit)(drawn[:, i : i + 2]) for i in (0, 2))
        shown = goal * (jnp.arange(128) % 8 > 0)[:, None]  # so that a hidden goal is no surprise
        seen, own = jnp.hstack([shown, proxy, drawn[:, 4:]]), masked(weights[0])
        wish = (drives[0] * shown + drives[1] * proxy) @ scores.T
        missed = (jax.tree.leaves(own.policy(seen))[0] - wish) / jnp.abs(scores).max()
        decoded = own.encode(seen, "pre") @ weights[1]
        return jnp.square(missed).mean() + mask[0] * jnp.square(decoded - shown).mean()

    def update(carried: tuple, key: Array) -> tuple[tuple, None]:
        weights, state = carried
        steps, state = optimizer.update(jax.grad(loss)(weights, key), state, weights)
        return (optax.apply_updates(weights, steps), state), None

    weights = agent.params, jnp.zeros((_WIDTH, 2))
    (weights, _), _ = jax.lax.scan(
        update, (weights, optimizer.init(weights)), jax.random.split(key, 3000)
    )
    return masked(weights[0])


def _unit(vector: Array) -> Array:
    return vector / jnp.maximum(jnp.linalg.norm(vector), 1e-6)
