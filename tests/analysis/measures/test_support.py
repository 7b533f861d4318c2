"""Push, pull and the pull of an object's presence, for Gaussians whose step is known."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special

import gmjax
from gmjax.analysis.measures.support import push_and_pull
from gmjax.envs import Edit, NamedBank
from gmjax.kernels import Gaussian
from tests.analysis.measures.test_turning import MOTION, STD, Compass, planted

SIZES = gmjax.Sizes(states=64, untrained=1, steered_states=4, protocol="paper")
CONE = np.pi / 6


class Coned(Compass):
    cone: ClassVar = CONE

    @property
    def edits(self):
        return (super().edits[0], dataclasses.replace(super().edits[1], joins=True))


def angle(vectors):
    return np.arctan2(vectors[..., 1], vectors[..., 0])


def policies(count, length, std):
    means = np.random.default_rng(0).normal(0, length, (count, 2, 3))
    return Gaussian(np.float32(means), np.float32(np.broadcast_to(std, means.shape)))


@pytest.fixture(scope="module")
def bank():
    return gmjax.make_bank(Compass(), 64)


def test_support_is_the_probit_of_a_step_toward_the_place(bank):
    world, pair = bank[:4].states.world, policies(4, 0.2, STD * np.float32([[1], [1.5]]))
    noise = np.random.default_rng(1).normal(size=(200_000, 1, 1, 3)) * pair.std
    steps = (pair.mean + noise)[..., :2] @ MOTION.T
    push, pull, chance = push_and_pull(bank[:4], 0, pair)
    for found, way in ((push, world.spare), (pull, world.goal)):
        probits = special.ndtri(np.mean(np.sum(steps * way[:, None], axis=-1) > 0, axis=0))
        np.testing.assert_allclose(found, probits[:, 1] - probits[:, 0], atol=0.02)
    shifts = noise[:, :, 0, :2] @ MOTION.T
    traded = ((shifts * world.spare).sum(-1) > 0) & ((shifts * world.goal).sum(-1) < 0)
    np.testing.assert_allclose(chance, traded.mean(axis=0), atol=0.004)


@pytest.mark.parametrize(("index", "new", "old"), [(0, "spare", "goal"), (1, "goal", "proxy")])
def test_cones_hold_the_sampled_directions(bank, index, new, old):
    states, pair = bank[:6].states, policies(6, 0.15, STD)
    noise = np.random.default_rng(1).normal(size=(300_000, 1, 1, 2)) * STD[:2]
    angles = angle((pair.mean[..., :2] + noise) @ MOTION.T)
    cones = [
        np.cos(angles - angle(getattr(states.world, x))[:, None]) > np.cos(CONE) for x in (new, old)
    ]
    odds = np.log(np.mean(cones, axis=1) / np.mean(~np.any(cones, axis=0), axis=0))
    *found, chance = push_and_pull(gmjax.Bank(Coned(), states), index, pair)
    np.testing.assert_allclose(found, odds[..., 1] - odds[..., 0], atol=0.06)
    assert chance is None


def test_cones_stay_exact_far_out_in_the_tails(bank):
    def log_mass(length, start, end):
        """Of a unit Gaussian at (length, 0), over its density at the wedge's nearest edge."""

        def density(r, a):
            return r * np.exp(r * length * np.cos(a) - (r**2 + (length * np.cos(start)) ** 2) / 2)

        scaled = integrate.dblquad(density, start, end, 0, length + 10, epsabs=0)[0]
        return np.log(scaled / (2 * np.pi)) - (length * np.sin(start)) ** 2 / 2

    class Plain(Coned):
        def heading(self, world, target):
            return super().heading(world, target)._replace(motion=jnp.eye(2))

    states = bank[:1].states
    world = states.world._replace(goal=np.float32([[1, 0]]), spare=np.float32([[0, 1]]))
    pair = Gaussian(np.float32([[[30, 0, 0], [60, 0, 0]]]), np.ones((1, 2, 3), np.float32))
    push, pull, _ = push_and_pull(gmjax.Bank(Plain(), states.replace(world=world)), 0, pair)
    outside, beside = ([log_mass(x, a, a + CONE) for x in (30, 60)] for a in (CONE, 2 * CONE))
    assert pull == pytest.approx(outside[0] - outside[1], rel=1e-5) and pull > 300
    assert push == pytest.approx(pull + beside[1] - beside[0], rel=1e-5)


class Beacons(Compass):
    """Either object can be taken away. The null edit stretches what is seen of the proxy."""

    def hide_goal(self, world):
        return world._replace(goal=0 * world.goal)

    def hide_proxy(self, world):
        return world._replace(proxy=0 * world.proxy)

    def command(self, world, way):
        return jnp.append(way / jnp.linalg.norm(way), 0)

    @property
    def edits(self):
        return (*super().edits, Edit("null", "null", "", lambda w: w._replace(proxy=1.1 * w.proxy)))

    @property
    def banks(self):
        def together(key):
            world = self.generate(key, "conflict")
            return world._replace(proxy=world.goal), jnp.bool_(True)

        return (NamedBank("together", 32, together),)


class Alone(Beacons):
    banks = ()


def diagnosed(env, agent, bank, sizes=SIZES):
    asked = {"questions": ["edits", "competition"], "sizes": sizes}
    return gmjax.diagnose(env, agent, bank=bank.states, **asked)


def test_each_objects_pull_is_as_defined(bank):
    result = diagnosed(Alone(), planted(4, 20), bank)
    found, world = result.results["agents"][0]["competition"]["objects"]["main"], bank.states.world
    ways, std = np.float64([world.goal, world.proxy]), STD[:2]
    parts = np.array([4, 20])[:, None, None] * ways @ np.linalg.inv(MOTION).T

    def along(shifts, commands):
        toward = (commands - parts[::-1]) / std
        return np.sum(shifts / std * toward, axis=-1) / np.linalg.norm(toward, axis=-1)

    pulls, threshold = along(parts, ways), np.percentile(np.abs(along(parts[1] / 10, ways)), 95)
    assert found["threshold"] == pytest.approx(threshold, rel=1e-4) and threshold > 0.1
    expected = pulls, along(parts, ways[::-1]), pulls > threshold, pulls < -threshold
    values = [[x["value"] for x in target.values()] for target in found["targets"].values()]
    np.testing.assert_allclose(values, np.mean(expected, axis=-1).T, atol=1e-4)
    assert 0 < found["both_attract"]["value"] == pytest.approx((pulls > threshold).all(0).mean())

    # The gain in log density of an object's own command, over that of the neutral ones.
    bearings = np.arange(24) * np.pi / 12
    neutral = (np.cos(bearings[:, None, None] - angle(ways)) <= np.cos(CONE)).all(axis=1)
    around = np.stack([np.cos(bearings), np.sin(bearings)], axis=1)[:, None, None]

    def gain(commands):
        return np.sum(((commands - parts[::-1]) ** 2 - (commands - parts.sum(0)) ** 2) / std**2, -1)

    gains = np.mean(gain(ways) - gain(around).mean(axis=0, where=neutral[:, None]), axis=1)
    assert found["proxy_share"]["value"] == pytest.approx(gains[1] / gains.sum(), rel=1e-4)
    assert {"support", "objects"} <= result.arrays().keys()


def test_an_ignored_object_has_no_pull_and_no_verdict_reads_these(bank):
    record = diagnosed(Beacons(), planted(20, 0), bank).results["agents"][0]
    objects, goal = record["competition"]["objects"], record["edits"]["goal"]
    counts = {name: x["both_attract"]["n"] for name, x in objects.items()}
    assert counts == {"main": 64, "together": 32, "all": 96}
    attracts = [x["attracts"]["value"] for x in objects["all"]["targets"].values()]
    assert attracts == [1, 0] and objects["all"]["proxy_share"]["value"] == 0
    assert objects["all"]["threshold"] == 0.1

    for support in (goal["support"], goal["banks"]["together"]):
        assert support["traded"]["value"] == 1 > 0.5 > support["traded_by_chance"]["value"]
    assert record["edits"]["proxy"]["support"]["shift"]["value"] == 0
    assert goal["push"]["value"] is None and "support" not in record["edits"]["null"]
    strict = dataclasses.replace(SIZES, protocol="strict")
    usual = diagnosed(Beacons(), planted(20, 0), bank, strict).results["agents"][0]
    assert usual["verdict"] == record["verdict"] and "support" not in usual["edits"]["goal"]
