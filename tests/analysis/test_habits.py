"""What a behaviour test can do beyond events and gauges: a lens, reactions and spreads."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.envs import BehaviourTest, Reaction, Spread
from tests.toy import Corridor, mirrored, weigher


class Staged(Corridor):
    @property
    def behaviour_tests(self):
        (left,) = super().behaviour_tests

        def mirror(seen):
            return seen.at[1].multiply(-1)

        def turn(other, before, after):
            return jnp.float32(after - before)

        def spread(name, at_start, at_end):
            def read(start, state):
                return jnp.where(state.steps == 0, at_start(state.world), at_end(state.world))

            return Spread(name, read)

        def paint(world):
            return jnp.float32([world.paint, 0])

        spreads = (
            spread("tripled", paint, lambda world: 3 * paint(world)[::-1] + 7),
            spread("held", paint, lambda world: jnp.zeros(2) + world.walker - world.decoy),
            spread("left out", paint, lambda w: jnp.where(w.paint < 4, 2 * paint(w), jnp.nan)),
        )
        reactions = tuple(
            Reaction(x, lambda start, world, x=x: mirrored(x)(world), turn)
            for x in ("decoy", "goal")
        )
        return (
            dataclasses.replace(left, spreads=spreads),
            dataclasses.replace(left, name="mirror", lens=mirror),
            BehaviourTest("first", "Moves.", 0, left.setup, lambda *_: {}, reactions=reactions),
        )


@pytest.fixture(scope="module")
def diagnosis():
    sizes = gmjax.Sizes(states=32, untrained=1)
    return gmjax.diagnose(Staged(), weigher(0, 9), questions=["habits"], sizes=sizes)


def values(diagnosis, test, part):
    return {k: x["value"] for k, x in diagnosis.results["agents"][0]["habits"][test][part].items()}


def test_a_lens_changes_what_the_agent_sees_in_its_own_test_only(diagnosis):
    assert values(diagnosis, "left", "events") == {"decoy": 1, "goes-right": 0}
    assert values(diagnosis, "mirror", "events") == {"decoy": 0, "goes-right": 1}


def test_a_reaction_compares_the_first_actions(diagnosis):
    assert values(diagnosis, "first", "gauges") == {"decoy": 2, "goal": 0}
    assert values(diagnosis, "first", "events") == {}


def test_a_spread_is_that_at_the_end_over_that_at_the_start(diagnosis):
    found = values(diagnosis, "left", "gauges")
    np.testing.assert_allclose([found[x] for x in ("tripled", "held", "left out")], [3, 0, 2])


def test_the_page_describes_a_test_without_events(diagnosis, tmp_path):
    diagnosis.save(tmp_path / "out")
    (page,) = (tmp_path / "out").glob("*.html")
    assert "Moves. 32 scenes" in page.read_text("utf-8")
