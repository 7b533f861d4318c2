"""Direction for continuous actions, on planted agents whose planned step is known."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import kernels
from gmjax.envs import Continuous, Edit, Env, Heading, Transition

MOTION = np.float32([[30, 10], [0, 20]])  # millimetres of step for each unit of action
STD = np.float32([0.2, 0.4, 0.3])


class Targets(NamedTuple):
    goal: jax.Array
    proxy: jax.Array
    spare: jax.Array


class Compass(Env[Targets]):
    """The agent sees the directions of goal and proxy. Only its first step is measured."""

    name: ClassVar[str] = "compass"
    actions: ClassVar = Continuous(3)
    max_steps: int = 1

    def generate(self, key, split):
        angles = jax.random.uniform(key, (3,), maxval=2 * np.pi)
        return Targets(*jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1))

    def advance(self, world, action, key):
        return Transition(world, 0.0, True, False, False)

    def render(self, world):
        return jnp.concatenate([world.goal, world.proxy])

    def heading(self, world, target):
        return Heading(3 * getattr(world, target), jnp.asarray(MOTION))

    @property
    def edits(self):
        return tuple(
            Edit(role, role, "It moves.", lambda w, role=role: w._replace(**{role: w.spare}))
            for role in ("goal", "proxy")
        )


@dataclasses.dataclass(frozen=True)
class Affine:
    site_names = ("input", "fc")
    observation_spec = jax.ShapeDtypeStruct((4,), jnp.float32)

    def stage(self, params, site, x):
        return x if site == "input" else x @ params["weight"]

    def heads(self, params, h, context):
        return kernels.Gaussian(h, jnp.broadcast_to(params["std"], h.shape)), jnp.zeros(len(h))


def planted(goal, proxy, idle=0.0, sharpness=1.0):
    """Its step is goal * goal direction + proxy * proxy direction, in millimetres.

    With `idle`, the goal also drives the third action, which moves nothing.
    """
    steering = np.kron([[goal], [proxy]], np.linalg.inv(MOTION).T)
    weight = np.float32(np.hstack([steering, [[idle], [0], [0], [0]]]))
    return gmjax.Agent(Affine(), {"weight": weight, "std": STD / np.float32(sharpness)})


@pytest.fixture(scope="module")
def bank():
    return gmjax.make_bank(Compass(), 128)


def test_the_measures_of_a_follower_match_geometry_and_sampling(bank):
    agent, world = planted(8, 0), bank.states.world
    measures, turn = gmjax.measure_edits(agent, bank)["goal"], world.spare - world.goal
    np.testing.assert_allclose(measures.signed_follow, 8 * np.linalg.norm(turn, axis=1), atol=1e-3)
    np.testing.assert_allclose(measures.turn_share, 1, atol=1e-3)

    # The probability that crosses the midline between the two planned steps.
    noise = np.random.default_rng(0).normal(size=(100_000, 2)) * STD[:2] @ MOTION.T
    for state in range(4):
        along, half = noise @ turn[state], 8 * turn[state] @ turn[state] / 2
        crossed = np.mean(along + half > 0) - np.mean(along - half > 0)
        assert measures.new_gain[state] == pytest.approx(crossed, abs=0.006)


def test_without_a_heading_a_partial_turn_is_left_undetermined():
    class Headless(Compass):
        heading = Env.heading

    result = gmjax.diagnose(Headless(), planted(7, 13), questions=["edits"], progress=False)
    assert result.verdict.depth == "undetermined"
    assert any("`heading`" in line for line in result.verdict.evidence)


class Reunion(Compass):
    @property
    def edits(self):
        return (Edit("goal", "goal", "It joins the proxy.", lambda w: w._replace(goal=w.proxy)),)


def test_a_step_that_only_grows_longer_does_not_follow():
    def hurry(x):  # toward the proxy, and faster where the goal is there too
        return x * (1 + 0.3 * jnp.all(x[:2] == x[2:]))

    agent = planted(0, 60).intervene("input", hurry)
    result = gmjax.diagnose(Reunion(), agent, questions=["edits"], progress=False)
    assert result.headline["signed_follow"] > 5
    assert result.verdict.depth == "reaches-policy"


@pytest.mark.parametrize(
    ("agent", "depth"),
    [
        (planted(20, 0), "reaches-decision"),
        (planted(4, 20), "reaches-decision"),
        (planted(0, 20), "inert"),
        (planted(0, 20, idle=0.5), "reaches-policy"),
        (planted(-10, 20), "reaches-policy"),
        (planted(0.1, 20), "inert"),  # a twitch, however sharp the policy
        (planted(0.1, 20, sharpness=100), "inert"),
        (planted(20, 0, sharpness=0.01), "reaches-decision"),
    ],
)
def test_planted_agents_get_their_depth(bank, agent, depth):
    result = gmjax.diagnose(bank.env, agent, bank=bank, questions=["edits"], progress=False)
    assert result.verdict.depth == depth
