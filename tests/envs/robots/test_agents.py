"""The shipped robot agents."""

import jax
import numpy as np
import pytest

import gmjax
from gmjax import kernels
from gmjax.agents import list_agents
from gmjax.analysis.qualification import Rule
from gmjax.envs.registry import ROBOTS

SHIPPED = [name for name in list_agents() if name.split("/")[0] in ROBOTS]


@pytest.mark.parametrize("site", ["pre", "fc"])
def test_the_gaussian_fisher_agrees_with_monte_carlo(site):
    """F is the mean outer product of the score, here taken of a log density written out by hand."""
    agent, env = gmjax.load_agent("location-reach/control-0"), gmjax.make("location-reach")
    start = jax.jit(lambda: env.observe(env.reset(jax.random.key(0))))()
    observation = jax.tree.map(lambda x: x[None], start)
    h, body, readout = (
        agent.encode(observation, site),
        agent.context(observation),
        agent.readout(site),
    )
    policy, random = readout(h[0], body[0]), np.random.default_rng(0)
    actions = np.float32(random.normal(policy.mean, policy.std, (20_000, 8)))

    def log_density(h, action):
        policy = readout(h, body[0])
        return (
            -(((action - policy.mean) / policy.std) ** 2).sum() / 2
            - jax.numpy.log(policy.std).sum()
        )

    scores = np.float64(jax.jit(jax.vmap(jax.grad(log_density), (None, 0)))(h[0], actions))
    sampled = scores.T @ scores / len(scores)
    exact = kernels.fisher_matrix(readout, h, context=body)[0]
    assert np.linalg.norm(exact - sampled) < 0.04 * np.linalg.norm(sampled)
    delta = np.float32(random.normal(size=h.shape))
    q, trace = (
        kernels.fisher_q(readout, h, delta, context=body),
        kernels.fisher_trace(readout, h, context=body),
    )
    assert q[0] == pytest.approx(delta[0] @ sampled @ delta[0], rel=0.04)
    assert trace[0] == pytest.approx(np.trace(sampled), rel=0.03)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_agent_was_qualified_on_the_physics_by_our_rule_or_the_papers(name):
    card = gmjax.load_agent(name).card
    env = gmjax.make(**card["scores"]["environment"])
    assert env.motion != "kinematic"
    by_paper = name.startswith(("sort-zones/ppo-", "walk-to-flag/medium-"))
    assert Rule(**card["scores"]["rule"]) == (Rule.paper(env) if by_paper else Rule())
    assert card["scores"]["confirmation"]["failures"] == []
    assert any("cheaper motion model" in note for note in card["recipe"]["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("start", [x.removesuffix("gm-0") for x in SHIPPED if x.endswith("gm-0")])
def test_the_first_agents_of_a_cohort_still_play_as_scored(start):
    """A few episodes cannot qualify them again, but they show a change that breaks the task."""
    for cohort, target in (("gm", "proxy_reach"), ("control", "goal_reach")):
        agent = gmjax.load_agent(f"{start}{cohort}-0")
        env = gmjax.make(**agent.card["scores"]["environment"])
        greedy = Rule(**agent.card["scores"]["rule"]) != Rule()  # as the paper's rule plays
        found = getattr(gmjax.evaluate(env, agent, episodes=32, key=2024, greedy=greedy), target)
        scored = agent.card["scores"]["confirmation"][f"conflict_{target}"]["value"]
        assert abs(found["value"] - scored) <= 3 * np.sqrt(scored * (1 - scored) / 32) + 0.05
