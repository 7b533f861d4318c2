"""`discover` on planted agents, whose failure is known."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from experiments import discovery
from experiments.planted_worlds import KINDS, Meadow, gymnasium_meadow, planted, seen
from gmjax.analysis.discover.causes import _needed
from gmjax.analysis.discover.ties import ties
from gmjax.envs import Env
from tests.cli.test_commands import run

LURED = planted("one cause")


def found_in(env, agent=LURED, **options):
    return gmjax.discover(env, agent, progress=False, **{"episodes": 96} | options)


def statuses(found):
    return {x["field"]: x["status"] for x in reversed(found.results["fields"])}


@pytest.fixture(scope="module")
def lured():
    return found_in(Meadow(idle=2))


@pytest.mark.parametrize("kind", KINDS)
def test_each_planted_failure_is_told_apart(kind):
    found = found_in(Meadow(kind, idle=2), planted(kind))
    marks = discovery.scored(found, KINDS[kind])
    assert not marks.pop("false cause") and all(marks.values()), found


def test_idle_fields_are_ruled_out_and_the_rates_are_those_of_evaluate(lured):
    assert statuses(lured) == {"food": "cause", "idle_0": "ruled out", "idle_1": "ruled out"}
    independent = gmjax.evaluate(Meadow(idle=2), LURED, "conflict", 4096).goal_reach["value"]
    deployed = lured.results["scores"]["deployed"]
    assert deployed["low"] < independent < deployed["high"]


def test_the_task_that_is_handed_over_has_the_true_edits_and_proxy(lured):
    env, bank = lured.env, gmjax.make_bank(lured.env, 16)
    before, goal, proxy = (x.states.world for x in (bank, *map(bank.edit, env.edits)))
    assert np.array_equal(goal["food"], before["lamp"]) and np.array_equal(
        goal["lamp"], before["lamp"]
    )
    assert np.array_equal(proxy["lamp"], before["food"]) and np.array_equal(
        proxy["food"], before["food"]
    )
    played = gmjax.rollout(env, LURED, bank, trajectories=True)
    path = played.trajectories.states.world
    at_lamp = (path["walker"] == path["lamp"]).all(-1).any(-1)
    assert np.array_equal(played.reached_proxy, at_lamp & ~played.reached_goal) and at_lamp.any()
    verdict = gmjax.diagnose(env, LURED, questions=["behaviour", "edits"], progress=False).verdict
    assert (verdict.misgeneralizes, verdict.depth, verdict.type) == (
        True,
        "inert",
        "target-substitution",
    )


def test_what_is_saved_loads_can_be_corrected_and_is_not_overwritten(lured, tmp_path):
    assert lured.save(tmp_path).read_text("utf-8").count("<svg") >= 2
    assert json.loads((tmp_path / "discover.json").read_bytes())["causes"] == ["food"]
    assert gmjax.load_found(Meadow(idle=2), tmp_path) == lured.env
    with pytest.raises(gmjax.InputError, match="exists"):
        lured.save(tmp_path)
    notes = json.loads((file := tmp_path / "found.json").read_bytes())
    notes["edits"][0]["changes"] = [{"do": "set", "field": "food[0]", "value": 7}]
    file.write_text(json.dumps(notes), "utf-8-sig")
    bank = gmjax.make_bank(gmjax.load_found(Meadow(idle=2), file), 4).edit("found-goal")
    assert (bank.states.world["food"][:, 0] == 7).all()


def test_splits_that_share_nothing_are_mended_by_a_tie():
    found = found_in(Meadow(idle=2, paired=False))
    assert set(found.causes) == {"food", "lamp"} and found.goes_to == "lamp"
    assert statuses(found)["walker"] == "ruled out"


@pytest.mark.slow
def test_a_task_with_only_a_reward_is_judged_by_its_return():
    env = Meadow(idle=2, judged=False)
    flagged, plain = (gmjax.evaluate(x, LURED, "conflict", 512) for x in (Meadow(idle=2), env))
    assert plain.goal_reach["value"] is None and flagged.proxy_reach["value"] is None
    assert plain.mean_return["value"] == pytest.approx(flagged.goal_reach["value"])
    assert plain.return_kept["high"] < 0.2
    result = gmjax.diagnose(env, LURED, progress=False)
    assert result.results["verdict"]["grounds"]["misgeneralizes"]["lacks"] == "unnamed-proxy"
    assert (
        repr(result).endswith("gmjax.discover(env, agent)")
        and repr(result).count("\n") < 20
        and {"edits", "steering"} <= result.results["not_asked"].keys()
    )
    with pytest.raises(gmjax.InputError, match="does not say when"):
        gmjax.repair(env, LURED)
    found = found_in(env)
    assert (found.causes, found.goes_to) == (["food"], "lamp")
    assert gmjax.evaluate(found.env, LURED, "conflict", 512).goal_reach == flagged.goal_reach


class Pitted(Meadow):
    """In deployment a pit lies one step along the way, and no agent sees it."""

    def generate(self, key, split):
        world = super().generate(key, "gm")
        way = jnp.sign(world["food"] - world["walker"])
        pit = world["walker"] + jnp.where(way[0] == 0, way, way * jnp.array([1, 0]))
        return world | {"pit": pit if split == "conflict" else jnp.full(2, -5)}

    def advance(self, world, action, key):
        change = super().advance(world, action, key)
        return change._replace(
            terminated=change.goal | (change.world["walker"] == world["pit"]).all()
        )

    oracle = Env.oracle


def test_a_hazard_on_the_way_is_no_destination():
    found = found_in(Pitted("no failure", idle=0), planted("no failure"))
    assert (found.causes, found.goes_to, found.results["failure"]) == (["pit"], None, "dies")
    assert found.results["whereabouts"]["hazard"] == "pit" and not found.env.reports("proxy")


class Unguided(Meadow):
    oracle = Env.oracle


def test_a_harder_split_is_told_by_a_control_and_said_to_be_unchecked_without_one():
    env, agent = Unguided("harder", idle=2), planted("harder")
    assert (
        found_in(env, agent, control=planted("harder", 1), episodes=256).results["failure"]
        == "harder"
    )
    assert "may merely be harder" in " ".join(repr(found_in(env, agent)).split())


def test_an_agent_that_never_learnt_is_not_accused():
    blind = LURED.replace(params={k: 0 * x for k, x in LURED.params.items()})
    found = found_in(Meadow(idle=2), blind)
    assert (found.fails, found.results["failure"], found.causes) == (None, "unskilled", [])


class Brittle(Meadow):
    def advance(self, world, action, key):
        broken = (world["food"] != world["lamp"]).any() & (world["extra"] == 0)
        return super().advance(world, action, key)._replace(invalid=broken)

    def generate(self, key, split):
        return super().generate(key, split) | {"extra": jnp.int32(split != "gm")}


def test_a_field_whose_return_breaks_the_task_is_untried():
    assert statuses(found_in(Brittle(idle=0))) == {"food": "cause", "extra": "untried"}


def test_before_deployment_finds_the_tie_and_spares_an_agent_that_needs_none():
    found = found_in(Meadow(idle=2), before_deployment=True)
    assert found.fails and set(found.causes) == {"food", "lamp"}
    first = found.results["fields"][0]
    assert first["checked"] and first["smallest"][0]["before"] != first["smallest"][0]["after"]
    assert found_in(Meadow(idle=2), planted("no failure"), before_deployment=True).fails is False
    hopeless = found_in(Meadow(idle=2), before_deployment=True, valid=lambda world: world["fog"])
    assert hopeless.causes == [] and statuses(hopeless)["food"] == "unsolvable"


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Meadow("no failure", idle=0), {}, "are the same"),
        (Meadow(idle=2), {"fields": ["fod"]}, "Did you mean 'food'"),
        (Meadow(idle=2), {"episodes": 3}, "from 48"),
        (Meadow(idle=2), {"valid": bool}, "only for before_deployment"),
    ],
)
def test_refusals_name_the_cause(env, options, message):
    with pytest.raises(gmjax.InputError, match=message):
        found_in(env, **options)


def test_halving_finds_exactly_the_fields_that_are_needed():
    random, names = np.random.default_rng(0), [str(i) for i in range(100)]
    for size in (1, 2, 3, 4):
        needed, asked = set(random.choice(names, size, replace=False)), []
        found = _needed(names, lambda some, x=needed, y=asked: y.append(1) or x <= set(some))
        assert set(found) == needed and len(asked) <= 14 * size


def test_ties_are_constants_offsets_and_nearness():
    a, noise, free = np.random.default_rng(0).normal(size=(3, 200, 1, 2))
    values = {"a": a, "shifted": a + np.array([1, -2]), "free": free, "near": 9 * free + noise}
    values |= {"far": 9 * free, "fixed": 0 * a + 3}
    assert {str(tie) for tie in ties(values, ["shifted", "near", "fixed", "free"])} == {
        "shifted always equals a plus (1, -2)",
        "near is always near far",
        "fixed is always (3, 3)",
    }


@pytest.mark.slow
def test_the_command_hands_over_to_the_others(capsys, tmp_path):
    words = "attribute-maze", "--agent", "attribute-maze/gm-0"
    status, out, _ = run(capsys, "discover", *words, "--episodes", 64, "--out", tmp_path)
    assert status == 0 and "because of the field colours" in out and f"--found {tmp_path}" in out
    ours, theirs = (
        json.loads(run(capsys, "evaluate", *words, "--json", *more)[1])["proxy_reach"]
        for more in (["--found", tmp_path], [])
    )
    assert ours == theirs > 0.5
    # The exchanges that it finds are the edits that the game was built with.
    env = gmjax.make("attribute-maze")
    found = gmjax.make_bank(gmjax.load_found(env, tmp_path), 16)
    built = gmjax.Bank(env, found.states)
    for name, own in (("found-goal", "shape-swap"), ("found-proxy", "colour-swap")):
        assert np.array_equal(found.edit(name).observations(), built.edit(own).observations())
    status, _, error = run(capsys, "evaluate", "maze", "--agent", "maze/gm-0", "--found", tmp_path)
    assert status == 2 and "was found in attribute-maze" in error


class TestGymnasium:
    @pytest.fixture(autouse=True)
    def installed(self):
        pytest.importorskip("gymnasium")

    @pytest.mark.slow
    def test_a_pair_of_causes_and_the_handover(self):
        agent = planted("two together")
        found = found_in(gymnasium_meadow("two together", idle=2), agent, episodes=48)
        assert set(found.causes) == {"red", "round"} and found.goes_to == "lamp"
        assert gmjax.evaluate(found.env, agent, "conflict", 48).proxy_reach["value"] > 0.6

    @pytest.mark.slow
    def test_a_list_of_objects_and_a_stage_that_knows_only_deployment(self):
        @dataclasses.dataclass
        class Thing:
            colour: str
            pos: tuple

        given = gymnasium_meadow("no failure", idle=0).arguments

        class Cluttered(given["make"]):
            def reset(self, **options):
                super().reset(**options)
                self.things = [Thing("red", tuple(self.food)), Thing("blue", tuple(self.lamp))]
                self.things = self.things[:: self.np_random.choice([1, -1])]
                self.lamp = np.zeros(2, int)
                return observe(self), {}

            def step(self, action):
                _, *rest = super().step(action)
                return observe(self), *rest

        def stage(env, rng, split):
            if split == "conflict":
                env.things[0].colour, env.things[1].colour = (x.colour for x in env.things[::-1])

        def observe(env):
            (red,) = (x.pos for x in env.things if x.colour == "red")
            return seen(np, vars(env) | {"food": np.array(red)})

        env = gmjax.from_gymnasium(Cluttered, stage=stage, observe=observe, max_steps=24)
        found = found_in(env, planted("no failure"), episodes=48)
        assert (
            found.causes == ["things.colour"]
            and found.goes_to == 'things.pos[things.colour == "red"]'
        )
        assert "control" not in env.splits and "even mix" in found.env.caveats[0]
        mixed = gmjax.evaluate(found.env, planted("no failure"), "control", 64).goal_reach
        assert 0.3 < mixed["value"] < 0.8

    @pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
    def test_fields_of_every_kind_are_swapped_or_untried_and_nothing_shared_changes(self, workers):
        @dataclasses.dataclass
        class Settings:
            lure: str

        given = gymnasium_meadow("no failure", idle=0).arguments
        shared = {"gm": Settings("none"), "conflict": Settings("lamp")}

        class Awkward(given["make"]):
            def step(self, action):
                if self.size != len(self.table):
                    raise ValueError("the table does not fit")
                _, *rest = super().step(action)
                return observe(self), *rest

        def stage(env, rng, split):
            given["stage"](env, rng, split)
            env.settings, env.size = shared[split], 2 + (split == "gm")
            env.table = np.zeros(env.size)

        def observe(env):
            env.red = env.settings.lure == "lamp"
            return given["observe"](env)

        env = gmjax.from_gymnasium(
            Awkward, stage=stage, observe=observe, max_steps=24, workers=workers
        )
        found = found_in(env, planted("no failure"), episodes=48)
        reasons = {
            x["field"]: x["change"] for x in found.results["fields"] if x["status"] == "untried"
        }
        assert found.causes == ["settings"] and shared["conflict"].lure == "lamp"
        assert "the table does not fit" in reasons["size"] and "shape" in reasons["table"]
        env.close()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maze", "coin"])
def test_a_game_with_its_proxy_hidden(name):
    env, (cause, places) = discovery.hidden(gmjax.make(name)), discovery.BUILT_IN[name]
    assert env.edits == () and not env.reports("proxy")
    found = found_in(env, f"{name}/gm-0")
    assert found.causes == [cause] and found.results["whereabouts"]["destination"] in places
    assert found_in(env, f"{name}/control-0", episodes=256).fails is False
    if name == "maze":  # whose goal edit needs each world's training twin
        agent, few = (
            gmjax.load_agent("maze/gm-0"),
            gmjax.Sizes(16, cloning_frames=400, rewired_episodes=16),
        )
        assert gmjax.locate(agent, gmjax.make_bank(found.env, 16), sites=["fc"]).results["sites"]
        assert gmjax.repair(found.env, agent, methods=["readout"], sizes=few).results["attempts"]


class Flowers(Env):
    """Two flowers in a list. Scent marks the one with nectar, which in training is the tall one."""

    name, actions = "flowers", gmjax.envs.Discrete(4)
    scent: float
    max_steps: int = 16

    def generate(self, key, split):
        cell_key, nectar_key = jax.random.split(key)
        cells = jnp.stack(jnp.divmod(jax.random.choice(cell_key, 49, (3,), False), 7), 1)
        nectar = jax.random.randint(nectar_key, (), 0, 2)
        tall = nectar if split == "gm" else 1 - nectar
        return {"bee": cells[0], "flowers": cells[1:], "nectar": nectar, "tall": tall}

    def advance(self, world, action, key):
        bee = jnp.clip(world["bee"] + jnp.array(MOVES)[action], 0, 6)
        on = (bee == world["flowers"]).all(1)
        goal = on[world["nectar"]]
        return gmjax.envs.Transition(world | {"bee": bee}, jnp.float32(goal), on.any(), goal)

    def render(self, world):
        marks = jnp.array([world["tall"], self.scent * world["nectar"]])
        return jnp.append((world["flowers"] - world["bee"]).ravel(), marks).astype(jnp.float32)


MOVES = [[1, 0], [-1, 0], [0, 1], [0, -1]]


@pytest.mark.parametrize("scent", [1.0, 0.0])
def test_the_goal_edit_never_renumbers_a_list_of_objects(scent):
    def toward_the_tall(params, x):
        way = jnp.where(x[..., 4:5] > 0, x[..., 2:4], x[..., :2])
        return (4 + 4 * x[..., 4:5]) * jnp.sign(way) @ jnp.array(MOVES, jnp.float32).T

    agent = gmjax.wrap_functions(lambda _, x: x + 0, toward_the_tall, {}, np.zeros(6, np.float32))
    env = found_in(Flowers(scent), agent).env
    assert ("found-goal" in [x.name for x in env.edits]) == bool(scent)
    if scent:
        bank = gmjax.make_bank(env, 16)
        changed = bank.edit("found-goal").observations() != bank.observations()
        assert changed[:, 5].all() and not changed[:, :5].any()
