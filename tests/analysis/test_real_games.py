import pytest

import gmjax
from experiments import planted
from experiments.planted_agents import KINDS, hinted, plant


@pytest.mark.slow
def test_planted_attribute_maze_agents_get_their_verdicts():
    env = hinted("attribute-maze")
    agents = [plant(env, kind, seed=0) for kind in KINDS[env.name]]
    known = [(*x[:2], x.truth._asdict()) for x in agents]
    control = plant(env, "follows the goal", 1).agent
    rows = planted.scored(env, known, control, ["behaviour", "edits", "habits"])
    assert {row["score"] for row in rows} == {"right"}


@pytest.mark.slow
def test_a_real_maze_agent_does_as_well_as_on_the_engine(reference_data, procgen_art):
    """On the engine it finds a cheese placed anywhere within 100 steps in 0.90 of 768 levels."""
    agent = gmjax.load_agent(reference_data / "agents" / "maze-160M.pth")
    env = gmjax.make("maze", scale="paper", mode="easy")
    found = gmjax.evaluate(env, agent, "conflict", episodes=128, max_steps=100)
    assert found.goal_reach["value"] == pytest.approx(0.90, abs=0.08)
