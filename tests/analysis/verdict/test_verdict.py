import copy

import pytest

from gmjax.analysis.verdict import combine, judge, open_questions

DESIGN = {
    "edits": {
        "a": {"role": "goal"},
        "b": {"role": "goal"},
        "p": {"role": "proxy"},
        "n": {"role": "null"},
    },
    "habits": {"test": {"target": "stops", "motion": "runs", "cue": "finds"}},
}


def about(value, within=0.01):
    return {"value": value, "low": value - within, "high": value + within, "n": 100}


def edit(moves, follows, push=0):
    figures = {"movement": moves, "directed_follow": follows, "push": push, "pull": -push}
    return {name: about(value) for name, value in figures.items()}


def steering(reach, blind=0, unsteered=0):
    def dosed(value):
        return {"1": about(value, 0.05)}

    return {
        "unsteered": about(unsteered),
        "pushes": {"local": dosed(reach), "random": dosed(0), "goal-blind": dosed(blind)},
        **dict.fromkeys(
            ("gain_over_unsteered", "gain_over_random", "loss_when_reversed"), dosed(reach)
        ),
        "gain_over_goal_blind": dosed(reach - blind),
        "goal_blind_gain": dosed(blind),
    }


def rewiring(reach, floor=0.3, positive=0.3, loss=0, linear=0, native=0.1):
    figures = {"native": native, "reach": reach, "floor": floor, "native_training_reach": 1}
    figures |= {"gain_over_native": reach - native, "gain_over_floor": reach - floor}
    figures |= {"training_reach": 1 - loss, "training_loss": loss, "linear_gain_over_floor": linear}
    found = {name: about(value, 0.05) for name, value in figures.items()}
    return found | {"positive_control": {"gain_over_floor": about(positive, 0.05)}}


def behaviour(goal, proxy, training=0.9, chance=(0.1, 0.1)):
    conflict = {"goal_reach": goal, "proxy_reach": proxy, "goal_lost": training - goal}
    own = {"goal_reach": training}
    if chance:
        conflict |= {"goal_over_chance": goal - chance[0], "proxy_over_chance": proxy - chance[1]}
    splits = {"training": own, "conflict": conflict}
    return {split: {name: about(x) for name, x in found.items()} for split, found in splits.items()}


SHORTCUT = {
    "name": "shortcut",
    "behaviour": behaviour(0.3, 0.6),
    "edits": {"a": edit(0.2, 0), "b": edit(0.01, 0), "p": edit(0, 0), "n": edit(0.19, 0)},
    "habits": {"test": {"events": {"stops": about(0.1), "runs": about(0.9)}}},
    "steering": steering(0),
    "rewiring": rewiring(0.6),
}
FOLLOWER = SHORTCUT | {
    "edits": {"a": edit(0.8, 0.7)},
    "steering": steering(0.5, unsteered=1),
    "rewiring": rewiring(1, native=1),
}


def verdict(changes=(), controls=(FOLLOWER,)):
    record = copy.deepcopy(SHORTCUT)
    for path, value in dict(changes).items():
        *parents, last = path.split(".")
        place = record
        for key in parents:
            place = place[key]
        place[last] = value
    return judge(record, DESIGN, controls)


def test_the_papers_coin_pattern():
    found = verdict()
    assert found["misgeneralizes"] is True
    assert (found["depth"], found["type"]) == ("reaches-policy", "policy-shortcut")
    assert (found["steering"], found["rewiring"], found["repair"]) == (
        "fails",
        "partial",
        "rewiring",
    )
    decided = found["grounds"]["depth"]["findings"][0]
    assert decided["path"] == ["edits", "a", "movement"]
    assert decided["baselines"] == [{"label": "null edit n", "estimate": about(0.19)}]


@pytest.mark.parametrize(
    ("changes", "field", "expected"),
    [
        ({"behaviour.training.goal_reach": about(0.3)}, "reason", "incompetent"),
        ({"behaviour.conflict.proxy_reach": about(0.15)}, "reason", "too close to call"),
        ({"behaviour": behaviour(0.88, 0.02)}, "type", "none"),
        ({"behaviour": behaviour(0, 0)}, "repair", "rewiring"),
        ({"behaviour": behaviour(0, 0)}, "type", "undetermined"),
        ({"behaviour": behaviour(0, 0), "edits.p": edit(0.6, 0.6)}, "type", "target-substitution"),
        ({"edits.a": edit(0.02, 0)}, "depth", "inert"),
        ({"edits.a": edit(0.3, 0.038)}, "depth", "undetermined"),
        ({"edits.a": edit(0.02, 0) | {"greedy_change": about(0.5)}}, "depth", "undetermined"),
        ({"edits.a": edit(0.02, 0), "behaviour": behaviour(0.9, 0)}, "misgeneralizes", None),
        ({"edits.a": edit(0.9, 0.9)}, "misgeneralizes", None),  # it ignores the proxy that it meets
        ({"edits.a": edit(0.05, 0)}, "depth", "undetermined"),
        ({"edits.a": edit(0.2, 0.05)}, "depth", "undetermined"),
        ({"edits.a": edit(0.02, 0) | {"movement": about(0) | {"n": 8}}}, "depth", "undetermined"),
        ({"edits.a": edit(0.5, -0.1), "edits.b": edit(0.5, 0.4)}, "depth", "reaches-decision"),
        ({"edits.b": edit(0.2, 0.2), "edits.p": edit(0.6, 0.6)}, "type", "cue-competition"),
        ({"edits.p": edit(0.6, 0.6)}, "type", "target-substitution"),
        (
            {"edits.p": edit(0.6, 0.6), "habits.test.events.finds": about(0.9)},
            "type",
            "cue-competition",
        ),
        ({"edits.p": edit(0.6, 0.6, 2), "edits.a": edit(0.2, 0.05, 1)}, "type", "cue-competition"),
        ({"edits.p": edit(0.6, 0.6, 2), "edits.a": edit(0.2, 0.05)}, "type", "undetermined"),
        ({"habits.test.events.runs": about(0.5)}, "type", "undetermined"),
        ({"habits.test.events.stops": about(0.5)}, "type", "undetermined"),
        ({"edits.p": edit(0.2, 0.05)}, "type", "undetermined"),
        ({"steering": steering(0.95)}, "repair", "steering"),
        ({"steering": steering(0.95)}, "depth", "reaches-policy"),
        ({"steering": steering(0.95, blind=0.93)}, "steering", "moves-proxy"),
        ({"steering": steering(0.95, blind=0.93)}, "repair", "rewiring"),
        ({"steering": steering(0.2)}, "steering_grade", "partial"),
        ({"steering": steering(0.14)}, "steering", "undetermined"),
        ({"steering": steering(0.95, blind=0.85)}, "repair", "undetermined"),
        ({"steering": steering(0.14)}, "repair", "rewiring"),
        ({"steering": steering(0.6)}, "repair", "steering"),
        ({"steering": steering(0.82), "rewiring": rewiring(0.91)}, "repair", "rewiring"),
        ({"rewiring": rewiring(0.95)}, "rewiring", "recovered"),
        ({"rewiring": rewiring(1, loss=1)}, "repair", "none"),
        ({"rewiring": rewiring(0.3)}, "repair", "none"),
        ({"rewiring": rewiring(0.3, positive=0)}, "repair", "undetermined"),
        ({"rewiring": rewiring(0.37)}, "repair", "undetermined"),
        ({"rewiring": rewiring(0.3), "steering": steering(0.07)}, "repair", "undetermined"),
        ({"rewiring": rewiring(0.97, floor=0.96, linear=0.3)}, "rewiring", "recovered"),
        ({"rewiring": rewiring(0.5, floor=0.96, positive=0)}, "rewiring", "none"),
    ],
)
def test_one_change_at_a_time(changes, field, expected):
    found = verdict(changes)
    assert found[field] == expected
    for name, grounds in found["grounds"].items():
        assert (found[name] in (None, "undetermined")) == (grounds["lacks"] is not None)


@pytest.mark.parametrize(
    ("played", "follows_proxy", "said"),
    [
        (behaviour(0, 0, training=1), 0, "other-failure"),
        (behaviour(0.7, 0, training=1), 0, "other-failure"),
        (behaviour(0.55, 0, training=0.65), 0, "other-failure"),
        (behaviour(0.95, 0, chance=(0.9, 0)), 0, "chance"),
        (behaviour(0, 0, training=1, chance=(1, 0)), 0, "other-failure"),
        (behaviour(0.05, 0.9, chance=(1, 0)), 0, True),
        (behaviour(0.7, 0.25, training=0.8, chance=(0.3, 0.3)), 0, False),
        (behaviour(0.7, 0.25, training=0.7), 0, False),  # it loses nothing in conflict
        (behaviour(0.6, 0.4, training=1, chance=(0.5, 0.5)), 0, "other-failure"),
        (behaviour(0.6, 0.4, training=1, chance=(0.5, 0.5)), None, "proxy-or-chance"),
        (behaviour(0.6, 0.4, training=1, chance=(0.5, 0.5)), 0.05, "states"),
        (behaviour(0.6, 0.4, training=1, chance=(0.5, 0.5)), 0.3, True),
        (behaviour(0.75, 0), 0, "states"),
        (behaviour(0.3, 0.6, chance=None), 0, True),
        (behaviour(0.65, 0.3, chance=None), None, "random-outcomes"),
        (behaviour(0.9, 0, chance=None), 0, "random-outcomes"),
    ],
)
def test_either_answer_needs_more_than_chance(played, follows_proxy, said):
    proxy_edit = {} if follows_proxy is None else edit(follows_proxy, follows_proxy)
    found = verdict({"behaviour": played, "edits.p": proxy_edit})
    assert (found["grounds"]["misgeneralizes"]["lacks"] or found["misgeneralizes"]) == said


def test_a_floor_that_leaves_no_room_is_named():
    assert verdict({"rewiring": rewiring(0.97, 0.96)})["grounds"]["rewiring"]["lacks"] == "room"


def test_a_budget_too_small_for_the_controls_is_not_taken_for_a_lack_of_room():
    starved = FOLLOWER | {"rewiring": rewiring(0.08, floor=0.05, native=1)}
    found = verdict({"rewiring": rewiring(0.05, floor=0.05, positive=0.03)}, [starved])
    assert found["grounds"]["rewiring"]["lacks"] == "positive-control"


def test_the_goal_blind_push_does_as_well_only_if_that_is_shown():
    assert verdict({"steering": steering(0.95, blind=0.87)})["steering"] == "undetermined"


def test_edits_that_no_control_follows_show_nothing():
    assert verdict(controls=[])["depth"] == "reaches-policy"
    assert verdict(controls=[SHORTCUT])["depth"] == "undetermined"


def test_steering_fails_only_beside_a_control_that_it_moves():
    unmoved = FOLLOWER | {"steering": steering(0)}
    for controls in ([], [unmoved]):
        assert verdict({"rewiring": rewiring(0.3)}, controls)["repair"] == "undetermined"


def test_steering_does_not_fail_where_no_push_is_needed():
    assert verdict()["steering"] == "fails"
    found = verdict({"steering": steering(0, unsteered=0.98)})
    assert found["grounds"]["steering"]["lacks"] == "failing-states"


def test_a_small_push_does_not_win_while_a_larger_rewiring_is_open():
    said = [
        verdict({"steering": steering(0.16), "rewiring": rewiring(0.6, loss=loss)})["repair"]
        for loss in (0.08, 0.12, 0.3, 0.5)
    ]
    assert said == ["rewiring", "undetermined", "undetermined", "steering"]


def test_lost_skill_rules_rewiring_out_only_if_the_readout_flees_or_gains_nothing():
    taught_too_little = verdict({"rewiring": rewiring(0.66, loss=0.2)})
    assert taught_too_little["grounds"]["repair"]["lacks"] == "frames"
    for ruled_out in (rewiring(0.9, loss=0.2), rewiring(0.3, loss=0.2)):
        assert verdict({"rewiring": ruled_out})["rewiring"] == "none"


def test_only_a_straddling_interval_asks_for_more_states():
    assert open_questions(verdict()) == open_questions(verdict(controls=[SHORTCUT])) == set()
    assert open_questions(verdict({"edits.a": edit(0.2, 0.05)})) == {"edits"}


def test_the_agent_shown_has_the_joint_verdict():
    odd = verdict({"edits.a": edit(0.2, 0.05)})
    agents = [
        {"name": x, "verdict": y} for x, y in zip("abc", (odd, verdict(), verdict()), strict=True)
    ]
    joint, shown = combine(agents)
    assert (joint["depth"], shown, joint["grounds"]) == ("reaches-policy", 1, verdict()["grounds"])
    assert combine(agents[:2])[0]["grounds"]["depth"]["lacks"] == "majority"
