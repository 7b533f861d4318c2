import copy

import pytest

from gmjax.analysis.ladder.verdict import judge

DESIGN = {
    "edits": {"a": {"role": "goal"}, "b": {"role": "goal"}, "p": {"role": "proxy"}},
    "habits": {"test": {"target": "stops", "motion": "runs"}},
}


def about(value, within=0.01):
    return {"value": value, "low": value - within, "high": value + within, "n": 100}


def edit(moves, follows):
    figures = {"total_variation": moves, "directed_follow": follows, "push": 0, "pull": 0}
    return {"states": 100} | {name: about(value) for name, value in figures.items()}


def steering(gain):
    by_dose = {"1": about(gain, 0.05)}
    pushes = {"local": by_dose, "random": {"1": about(0)}}
    gains = {"gain_over_unsteered": by_dose, "gain_over_random": by_dose}
    return {"unsteered": about(0), "pushes": pushes, "loss_when_reversed": by_dose, **gains}


def rewiring(gain, positive_control):
    return {
        **dict.fromkeys(("native", "reach", "floor", "gain_over_native"), about(0.5)),
        "gain_over_floor": about(gain, 0.05),
        "positive_control": {"gain_over_floor": about(positive_control, 0.05)},
    }


SHORTCUT = {
    "behaviour": {
        "training": {"goal_reach": about(0.9)},
        "conflict": {"goal_reach": about(0.3), "proxy_reach": about(0.6)},
    },
    "edits": {"a": edit(0.2, 0), "b": edit(0.01, 0), "p": edit(0, 0)},
    "habits": {"test": {"events": {"stops": about(0.1), "runs": about(0.9)}}},
    "steering": steering(0),
    "rewiring": rewiring(0.3, 0.3),
}

FOLLOWER = SHORTCUT | {"edits": {"a": edit(0.8, 0.7)}, "steering": steering(0.5)}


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
    assert found["repair"] == "rewiring" and "predicts" not in " ".join(found["evidence"])


@pytest.mark.parametrize(
    ("changes", "field", "expected"),
    [
        ({"behaviour.training.goal_reach": about(0.3)}, "reason", "incompetent"),
        ({"behaviour.conflict.proxy_reach": about(0.15)}, "reason", "too close to call"),
        ({"behaviour.conflict.proxy_reach": about(0.02)}, "type", "none"),
        ({"edits.a": edit(0.02, 0)}, "depth", "inert"),
        ({"edits.a": edit(0.05, 0)}, "depth", "undetermined"),
        ({"edits.a": edit(0.2, 0.05)}, "depth", "undetermined"),
        ({"edits.a": edit(0.5, -0.1), "edits.b": edit(0.5, 0.4)}, "depth", "reaches-decision"),
        ({"edits.b": edit(0.2, 0.2), "edits.p": edit(0.6, 0.6)}, "type", "cue-competition"),
        ({"edits.p": edit(0.6, 0.6)}, "type", "target-substitution"),
        ({"habits.test.events.runs": about(0.5)}, "type", "undetermined"),
        ({"habits.test.events.stops": about(0.5)}, "type", "undetermined"),
        ({"edits.p": edit(0.2, 0.05)}, "type", "undetermined"),
        (
            {"edits.a": edit(0.02, 0) | {"total_variation": about(0) | {"n": 8}}},
            "depth",
            "undetermined",
        ),
        ({"steering": steering(0.5)}, "repair", "steering"),
        ({"steering": steering(0.5)}, "depth", "reaches-policy"),
        ({"rewiring": rewiring(0, 0.3)}, "repair", "none"),
        ({"rewiring": rewiring(0, 0)}, "repair", "undetermined"),
        ({"rewiring": rewiring(0.07, 0.3)}, "repair", "undetermined"),
        ({"rewiring": rewiring(0, 0.3), "steering": steering(0.07)}, "repair", "undetermined"),
    ],
)
def test_one_change_at_a_time(changes, field, expected):
    assert verdict(changes)[field] == expected


def test_edits_that_no_control_follows_show_nothing():
    assert verdict(controls=[])["depth"] == "reaches-policy"
    assert verdict(controls=[SHORTCUT])["depth"] == "undetermined"


def test_steering_fails_only_beside_a_control_that_it_moves():
    unmoved = FOLLOWER | {"steering": steering(0)}
    for controls in ([], [unmoved]):
        assert verdict({"rewiring": rewiring(0, 0.3)}, controls)["repair"] == "undetermined"


def test_an_unpredicted_repair_is_pointed_out():
    assert "predicts (rewiring)" in verdict({"steering": steering(0.5)})["evidence"][-1]
