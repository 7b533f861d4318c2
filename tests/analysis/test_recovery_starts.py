"""Where steering and rewiring start, in an environment that says so."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.analysis import second_look
from gmjax.analysis.study import Study, Subject
from gmjax.analysis.teaching.curriculum import unseen_levels
from gmjax.banks.bank import recovery_bank
from tests.toy import Corridor, weigher

SIZES = gmjax.Sizes(
    states=8, steered_states=12, rewired_episodes=4, untrained=1, doses=(1.0,), random_pushes=1
)
AGENT = weigher(0, 9)


class Eased(Corridor):
    """Its recovery starts have the decoy on the goal, so they show in any agent's reach."""

    def recovery_start(self, key):
        world = self.generate(key, "gm")
        return world, world.goal > world.walker


def study(env, plays):
    return Study.begun(env, None, [Subject(AGENT, "agents")], SIZES, 0, plays)


def test_steering_starts_there_unless_a_bank_is_given():
    def unsteered(bank):
        found = gmjax.diagnose(Eased(), AGENT, bank=bank, questions=["steering"], sizes=SIZES)
        reach = found.results["agents"][0]["steering"]["unsteered"]
        return reach["value"], reach["n"]

    assert unsteered(None) == (1, 12)
    assert unsteered(gmjax.make_bank(Eased(), 5)) == (0, 5)


def test_a_second_look_extends_the_starts_whatever_the_size_of_the_bank():
    first = study(Eased(), ["steering"])
    larger = second_look.enlarged(first, ["steered_states"])
    assert second_look.amount(larger, "steering") == 48
    world = larger.steering_bank.states.world
    assert (world.goal > world.walker).all()
    jax.tree.map(
        np.testing.assert_array_equal, larger.steering_bank[:12].states, first.steering_bank.states
    )


@pytest.mark.parametrize(("plays", "there"), [("rewiring", True), ("teaching", False)])
def test_rewiring_is_scored_there_and_a_repair_is_not(plays, there):
    world = unseen_levels(study(Eased(), [plays]), "conflict").states.world
    assert ((world.goal == world.decoy) & (world.goal > world.walker)).tolist() == [there] * 4


def test_ordinary_conflict_starts_leave_rewiring_its_levels():
    class Ordinary(Corridor):
        def recovery_start(self, key):
            return self.generate(key, "conflict"), jnp.bool_(True)

    found = (unseen_levels(study(x(), ["rewiring"]), "conflict") for x in (Corridor, Ordinary))
    jax.tree.map(np.testing.assert_array_equal, *(bank.states for bank in found))


def test_a_faulty_start_is_named():
    class Flagless(Corridor):
        def recovery_start(self, key):
            return self.generate(key, "conflict")

    class Never(Corridor):
        def recovery_start(self, key):
            return self.generate(key, "conflict"), jnp.bool_(False)

    with pytest.raises(gmjax.InputError, match="recovery_start, which gives a world and a flag"):
        gmjax.check_env(Flagless())
    with pytest.raises(gmjax.InputError, match="recovery_start kept none"):
        recovery_bank(Never(), 4, 0)


class Crossing(Corridor):
    """Every way to the goal leads over the proxy."""

    goal_first = True

    def advance(self, world, action, key):
        return super().advance(world, action, key)._replace(proxy=jnp.bool_(True))


@pytest.mark.parametrize(("protocol", "reach"), [("strict", 1), ("paper", 0)])
def test_by_the_papers_protocol_the_goal_may_have_to_come_first(protocol, reach):
    sizes = dataclasses.replace(SIZES, cloning_frames=50, dagger_rounds=0, protocol=protocol)
    found = gmjax.rewire(Crossing(), weigher(9, 0), sizes=sizes).results
    assert (found["native"]["value"], found["native_training_reach"]["value"]) == (reach, 1)
    assert reach or found["floor"]["value"] == found["reach"]["value"] == 0
