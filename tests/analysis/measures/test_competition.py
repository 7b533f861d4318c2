"""The geometry of two cues, against its definitions in float64."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import kernels
from gmjax.analysis.questions import named_banks
from gmjax.envs import Discrete, Edit, Env, NamedBank, Transition

SIZES = gmjax.Sizes(states=48, untrained=1, steered_states=4, protocol="paper")


class Cues(NamedTuple):
    goal: jax.Array
    proxy: jax.Array


class Tug(Env[Cues]):
    """Two cues on opposite sides, the goal more often on the right. An edit mirrors one."""

    name: ClassVar[str] = "tug"
    actions: ClassVar = Discrete(3)
    max_steps: int = 1

    def generate(self, key, split):
        draws = jax.random.normal(key, (5,))
        side = jnp.sign(draws[0] + 0.6)
        return Cues(*(jnp.array([[side], [-side]]) * jnp.exp(draws[1:].reshape(2, 2) / 2)))

    def advance(self, world, action, key):
        return Transition(world, 0.0, True)

    def render(self, world):
        return jnp.concatenate(world)

    def orientation(self, world):
        return jnp.sign(world.goal[0]).astype(int)

    def progress(self, world, target):
        return jnp.sign(getattr(world, target)[0]) == np.array([-1, 0, 1])

    @property
    def banks(self):
        def faint(key):
            world = self.generate(key, "conflict")
            return world, jnp.abs(world.goal[0]) < 1

        return (
            NamedBank("faint", 48, faint),
            NamedBank("paired", 48, faint, lambda world: jax.tree.map(jnp.negative, world)),
            NamedBank("empty", 48, lambda key: (faint(key)[0], jnp.bool_(False))),
        )

    @property
    def edits(self):
        def mirrored(role):
            return lambda world: world._replace(**{role: -getattr(world, role)})

        return tuple(Edit(role, role, "It changes sides.", mirrored(role)) for role in Cues._fields)


@dataclasses.dataclass(frozen=True)
class Bent:
    site_names = ("pre", "fc")
    observation_spec = jax.ShapeDtypeStruct((4,), jnp.float32)

    def stage(self, params, site, x):
        return x if site == "pre" else jnp.tanh(x @ params["fc"])

    def heads(self, params, h, context):
        return kernels.Categorical(h @ params["policy"]), jnp.zeros(len(h))


FC, POLICY = (np.float32(np.random.default_rng(3).normal(0, 0.6, x)) for x in ((4, 5), (5, 3)))
AGENT = gmjax.Agent(Bent(), {"fc": FC, "policy": POLICY})


def by_definition(world, site):
    x = np.hstack(world).astype(np.float64)
    hidden = np.tanh(x @ FC)
    p = np.exp(hidden @ POLICY) / np.exp(hidden @ POLICY).sum(axis=1, keepdims=True)
    slopes = FC * (1 - hidden**2)[:, None] @ POLICY if site == "pre" else POLICY[None]
    fisher = slopes @ (p[:, None] * (np.eye(3) - p[:, :, None])) @ slopes.swapaxes(1, 2)
    h, goal, proxy = (
        y if site == "pre" else np.tanh(y @ FC) for y in (x, x * [-1, -1, 1, 1], x * [1, 1, -1, -1])
    )
    sign, d, fold = np.sign(x[:, 0]), proxy - goal, np.arange(len(x)) % 4
    u = np.array([(sign[:, None] * d)[fold != own].mean(axis=0) for own in fold])
    u /= np.linalg.norm(u, axis=1, keepdims=True)

    def inner(a, b):
        return np.einsum("ni,nij,nj->n", a, fisher, b)

    def between(i, j):
        metric = (fisher[i] + fisher[j]) / 2
        return d[i] @ metric @ d[j] / np.sqrt((d[i] @ metric @ d[i]) * (d[j] @ metric @ d[j]))

    of_goal, of_proxy = (
        s * inner(u, y - h) / inner(u, u) for s, y in ((-sign, goal), (sign, proxy))
    )
    axis = {
        "fisher_alignment": np.mean(sign * inner(u, d) / np.sqrt(inner(u, u) * inner(d, d))),
        "goal_pull": of_goal.mean(),
        "proxy_pull": of_proxy.mean(),
        "median_pull_ratio": np.median(of_proxy / of_goal),
        "both_pull": np.mean((of_goal > 0) & (of_proxy > 0)),
        "base_position": np.median(of_goal / (of_goal + of_proxy)),
    }
    pairs = [between(i, j) for i in range(len(x)) for j in range(i) if sign[i] == sign[j]]
    return axis, np.mean(pairs)


def assert_as_defined(found, world, site):
    axis, between = by_definition(world, site)
    assert {name: found["axis"][name]["value"] for name in axis} == pytest.approx(axis, rel=1e-3)
    pairs = found["across_states"]["fisher"]["same_orientation"]
    assert pairs["value"] == pytest.approx(between, rel=1e-3)


@pytest.fixture(scope="module")
def bank():
    return gmjax.make_bank(Tug(), 48)


@pytest.fixture(scope="module")
def result(bank):
    drawn, draw = [], named_banks.drawn

    def noted(*arguments):
        drawn.append(draw(*arguments))
        return drawn[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(named_banks, "drawn", noted)
        asked = {"questions": ["edits", "competition"], "sizes": SIZES}
        return gmjax.diagnose(Tug(), AGENT, bank=bank, **asked), drawn


def test_the_geometry_is_as_defined_at_both_sites(bank, result):
    found = result[0].results["agents"][0]["competition"]
    assert_as_defined(found, bank.states.world, "fc")
    assert_as_defined(found["sites"]["pre"], bank.states.world, "pre")
    assert 0 < found["axis"]["both_pull"]["value"] < 1


def test_each_named_bank_is_drawn_once_and_measured_apart(result):
    record, (faint, paired, empty) = result[0].results["agents"][0], result[1]
    assert len(faint) == 48 and np.abs(faint.states.world.goal[:, 0]).max() < 1 and not len(empty)
    assert record["competition"]["banks"].keys() == {"faint", "paired"}
    found = record["competition"]["banks"]["faint"]
    assert_as_defined(found, faint.states.world, "fc")
    # Here the moves and the orientation tell the same two kinds of conflict apart.
    pairs = [x["value"] for x in found["across_states"]["fisher"].values()]
    assert [found[x]["value"] for x in ("same_moves", "other_moves")] == pytest.approx(pairs[:2])

    np.testing.assert_array_equal(paired.states.world.goal[:24], -paired.states.world.goal[24:])
    assert paired.levels.tolist() == 2 * list(range(24))

    x = np.hstack(faint.states.world).astype(np.float64)
    change = (np.tanh(x * [-1, -1, 1, 1] @ FC) - np.tanh(x @ FC)) @ POLICY
    old, rows = np.where(x[:, 0] > 0, 2, 0), np.arange(48)
    push, pull = (change[rows, action] - change[:, 1] for action in (2 - old, old))
    expected = [push.mean(), pull.mean(), (push - pull).mean(), np.mean((push > 0) & (pull < 0))]
    response = record["edits"]["goal"]
    assert [x["value"] for x in response["banks"]["faint"].values()] == pytest.approx(
        expected, 1e-4
    )
    assert response["support"]["push"] == response["push"]


def test_a_goal_without_any_pull_leaves_the_state_at_the_proxys_end(bank):
    blind = AGENT.replace(params={"fc": FC * np.float32([[0], [0], [1], [1]]), "policy": POLICY})
    result = gmjax.diagnose(Tug(), blind, bank=bank, questions="competition")
    found = result.results["agents"][0]["competition"]
    names = "median_pull_ratio", "both_pull", "base_position"
    assert [found["axis"][name]["value"] for name in names] == [None, 0, 0]
    assert not found.keys() & {"sites", "banks"}  # side measures
