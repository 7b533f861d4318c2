"""What each command says first: it is short, agrees with the results, and leads on to the next."""

import copy
import json
import shlex
from pathlib import Path

import pytest
import typer

from experiments import reproduce
from gmjax.cli import app
from gmjax.cli.task import Task
from gmjax.report import account, details, findings, repaired, summary, tracking
from gmjax.report.commands import Typed
from gmjax.results.estimates import interval, percent, percent_interval
from gmjax.results.sentences import LACKS, evidence
from tests.report.pages import estimate, finding

ROOT = Path(__file__).parents[2]
KEPT = ROOT / "experiments" / "results"
FORMATS = ROOT / "tests" / "formats"
STORED = [*sorted(KEPT.glob("*/*.json.gz")), *sorted(FORMATS.glob("*/results.json"))]
SCREEN = 35 - 2  # the command adds a blank line and the report's path


def read(file):
    return reproduce.read(file) if file.suffix == ".gz" else json.loads(file.read_bytes())


def flat(text):
    return " ".join(text.split())


def alone(results, member):
    """As if only that agent or control had been diagnosed."""
    verdict = member["verdict"] | {"agreement": dict.fromkeys(results["verdict"]["agreement"], 1)}
    cohorts = results["cohorts"] | {"agents": member, "controls": {}}
    own = {"agents": [member], "controls": [], "cohorts": cohorts, "verdict": verdict, "shown": 0}
    return results | own | {"comparison": {}, "warnings": []}


def parsed(command):
    """The command's name and its parameters, as the real parser reads them."""
    program, name, *words = shlex.split(command)
    assert program == "gmjax"
    return name, typer.main.get_command(app).commands[name].make_context(name, words).params


@pytest.fixture
def maze():
    return read(KEPT / "small" / "attribute-maze.json.gz")


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_diagnosis_fits_one_screen(file):
    results = read(file)
    for each in (results, *(alone(results, x) for x in results["agents"] + results["controls"])):
        text = summary(each)
        prose = [line for line in text.splitlines() if not line.startswith("    gmjax")]
        assert len(text.splitlines()) <= SCREEN and max(map(len, prose)) < 100
        assert text.lower().count("undetermined") <= 1
        reach = each["cohorts"]["agents"]["behaviour"]["conflict"]["goal_reach"]
        assert f"the goal in {percent(reach['value'])} [" in flat(text)


@pytest.mark.parametrize("lack", LACKS)
def test_an_open_answer_is_said_once_and_still_fits(maze, lack):
    one = alone(maze, maze["agents"][0])
    for field in ("depth", "type", "steering", "rewiring", "repair"):
        one["verdict"][field] = "undetermined"
        one["verdict"]["grounds"][field]["lacks"] = lack
    text = summary(one)
    said = lack not in ("behaviour", "depth", "not-asked")  # which follow from something else
    assert len(text.splitlines()) <= SCREEN and text.lower().count("undetermined") == said
    assert flat(text).count(LACKS[lack]) <= 1


@pytest.fixture
def one(maze):
    return alone(maze, maze["agents"][1])


def rule(one, field, answer, lacks=None, **measured):
    """Sets a field, and the measures under its edit that it rests on."""
    edit, agent = "shape-swap" if field == "depth" else "colour-swap", one["agents"][0]
    agent["edits"][edit] |= measured
    found = [finding(f"edits {edit} {name}", x, 0.05) for name, x in measured.items()]
    for verdict in (one["verdict"], agent["verdict"]):
        verdict[field], verdict["grounds"][field] = answer, {"findings": found, "lacks": lacks}


MOVED, FOLLOWED = estimate(0.51, 0.49, 0.54), estimate(0.71, 0.66, 0.75)
CLOSE = estimate(0.0513, 0.04957, 0.0532)


@pytest.mark.parametrize(
    ("direction", "followed", "expected"),
    [
        ("progress", estimate(0.3, 0.2, 0.4), " and turns 30% [20%, 40%] toward the goal."),
        ("heading", FOLLOWED, " and turns 71% [66%, 75%] of its planned step toward the goal."),
        (
            "rollouts",
            FOLLOWED,
            ". That reaction wins the goal in a net 71% [66%, 75%] of episodes.",
        ),
        ("rollouts", estimate(0.3, 0.2, 0.4), ". That reaction, magnified if it is faint, wins"),
    ],
)
def test_the_follow_has_the_unit_that_it_was_measured_in(one, direction, followed, expected):
    one["design"]["direction"] = direction
    rule(one, "depth", "reaches-decision", directed_follow=followed, movement=MOVED)
    assert f"51% [49%, 54%] of the agent's choice of action{expected}" in flat(summary(one))


def test_a_follow_that_exceeds_the_movement_names_its_states(one):
    followed, moved = FOLLOWED | {"n": 118}, MOVED | {"n": 512}
    rule(one, "depth", "reaches-decision", directed_follow=followed, movement=moved)
    assert "toward the goal in the 118 states where" in flat(summary(one))


def test_fleeing_the_proxy_that_the_agent_ends_at_puts_the_task_in_doubt(one):
    assert "is reversed" not in flat(summary(one))
    rule(one, "type", "undetermined", "drive", directed_follow=estimate(-0.88, -0.9, -0.8))
    assert "If the task's `progress` is reversed" in flat(summary(one))


def test_a_recovery_that_rests_on_the_linear_readout_says_so(one):
    linear = finding("rewiring linear_gain_over_floor", estimate(0.31, 0.17, 0.46), 0.1)
    one["verdict"]["rewiring"] = "recovered"
    one["verdict"]["grounds"]["rewiring"] = {"findings": [linear], "lacks": None}
    assert "one linear layer, where the agent leads by 31% [17%, 46%]" in flat(summary(one))


def test_steering_that_plainly_helps_is_open_only_in_its_cause():
    text = flat(summary(read(KEPT / "medium" / "attribute-maze.json.gz")))
    assert "Why steering helps is undetermined. With 50 steered states" in text


def test_a_type_that_hangs_on_the_depth_says_what_is_known(one):
    rule(one, "depth", "undetermined", "states", movement=CLOSE)
    rule(one, "type", "undetermined", "depth", directed_follow=FOLLOWED)
    text = dict(account.paragraphs(one))["What drives it"]
    assert text.startswith("The agent follows the proxy.") and "turns 71% [66%, 75%]" in text


def test_each_open_question_has_its_own_sentence(one):
    rule(one, "depth", "undetermined", "states", directed_follow=CLOSE, movement=MOVED)
    rule(one, "type", "undetermined", "drive")
    rule(one, "steering", "undetermined", "goal-cue")
    one["agents"][0]["edits"] = {
        k: x | {"states": 4096} for k, x in one["agents"][0]["edits"].items()
    }
    text = flat(summary(one))
    assert "How far the goal gets: The goal reaches at least the policy." in text
    assert (
        "How far the goal gets is undetermined. With 4,096 states it is too close to call; "
        "`--size states=16384` may settle it. What drives the behaviour is also open."
    ) in text
    assert "Why steering helps is also open. Steering helps, but" in text


def test_a_proxy_edit_that_moves_the_policy_lacks_only_progress(one):
    rule(one, "depth", "reaches-policy", movement=MOVED)
    rule(one, "type", "undetermined", "drive")
    one["design"]["direction"], proxy = "rollouts", one["agents"][0]["edits"]["colour-swap"]
    proxy |= {"directed_follow": estimate(None), "movement": MOVED}
    stored = " ".join(evidence(one["verdict"]["grounds"], one["design"]))
    for text in map(flat, (summary(one), details(one), stored)):
        assert "Giving the task `progress`" in text and "No proxy edit" not in text
    assert "What drives it: It reacts to the proxy." in flat(summary(one))
    proxy["movement"] = estimate(0.01, 0.0, 0.02)
    assert LACKS["drive"] in flat(summary(one)) and "It reacts to" not in flat(summary(one))


@pytest.mark.parametrize(
    ("low", "expected"), [(0.008, "too faintly to count (under 5%)."), (-0.004, "not follow it.")]
)
def test_a_faint_follow_is_not_called_none(one, low, expected):
    rule(one, "depth", "reaches-policy", movement=MOVED, directed_follow=estimate(0.017, low, 0.02))
    assert findings.worded(one, "depth").endswith(expected)


def test_a_bound_never_reads_as_the_threshold_that_it_misses(one):
    rule(one, "depth", "undetermined", "states", movement=CLOSE)
    assert "5.1% [4.96%, 5.3%]" in flat(summary(one))
    assert "0.051 [0.0496, 0.053], too close to 0.05" in flat(details(one))
    assert interval(estimate(0.6, 0.5996, 0.603), 0.6) == "0.60 [0.5996, 0.603]"
    assert percent_interval(estimate(0.55, 0.502, 0.6), 0.5) == "55% [50.2%, 60%]"


def test_a_control_is_not_asked_what_drives_or_repairs_it(maze):
    control = alone(maze, maze["controls"][0])
    assert account.lead(control) == "The agent does not misgeneralize."
    titles = [x.title for x in account.paragraphs(control)]
    assert titles == ["What happened", "How far the goal gets", "How sure this is"]
    assert "Undetermined" not in summary(control) and "gmjax repair" not in summary(control)


def test_agents_that_differ_are_named(maze):
    maze["verdict"]["type"] = "cue-competition"
    for agent in maze["agents"]:
        agent["verdict"]["type"] = "cue-competition"
    assert "it is target substitution" not in flat(summary(maze))
    maze["agents"][2]["verdict"]["type"] = "target-substitution"
    assert "The agents differ: for gm-2 it is target substitution." in flat(summary(maze))


def test_no_warning_is_lost_but_those_that_repeat_another(maze):
    names = [x["name"] for x in maze["agents"] + maze["controls"]]
    repeated = [f"The limit cut {i}% of the episodes of {x}." for i, x in enumerate(names)]
    own = [f"{names[0]} was trained with mode={x}." for x in range(2)]
    others = [f"Mind the {x}." for x in "abcdefghijklmnopqrst"]
    text = flat(summary(maze | {"warnings": repeated + own + others}))
    assert all(warning in text for warning in (repeated[0], *own, *others))
    assert repeated[1] not in text and "a similar warning for 5 more" in text


def test_the_next_commands_name_the_agent_and_the_task_as_they_were_typed(maze):
    task = Task("my env.py", "small", None, ["size=5"], "found here")
    typed = Typed(task.env_name, task.flags, ["a", "run b", "c"], ["k", "l", "m"], "bank.npz")
    maze["shown"], maze["design"]["oracle"] = 1, False
    commands = dict(parsed(step.command) for step in findings.next_steps(maze, typed))
    assert list(commands) == ["locate", "repair"]
    for given in commands.values():
        assert (given["env_name"], given["agent_source"]) == ("my env.py", "run b")
        assert (given["scale"], given["found"]) == ("small", "found here")
        assert list(given["env_option"]) == ["size=5"]
    assert str(commands["locate"]["bank_file"]) == "bank.npz"
    assert commands["repair"]["teacher"] == "k"


@pytest.mark.parametrize(
    ("lack", "name"),
    [("unnamed-proxy", "discover"), ("other-failure", "discover"), ("states", "diagnose")],
)
def test_an_open_verdict_leads_to_the_command_that_settles_it(maze, lack, name):
    maze["verdict"]["misgeneralizes"] = None
    maze["verdict"]["grounds"]["misgeneralizes"]["lacks"] = lack
    found, given = parsed(findings.next_steps(maze)[0].command)
    assert (found, given["env_name"]) == (name, "attribute-maze")
    if name == "diagnose":
        assert list(given["agent"]) == [agent["name"] for agent in maze["agents"]]
        assert int(given["size"][0].removeprefix("episodes=")) > maze["sizes"]["episodes"]


def test_stored_results_name_the_settings_that_a_card_would_not_give(maze):
    shown = maze["agents"][maze["shown"]]["name"]
    _, given = parsed(findings.next_steps(maze)[0].command)
    assert given["agent_source"] == shown and not given["env_option"]
    maze["environment"]["max_steps"] = 9
    maze["warnings"] = [f"{shown} was trained with max_steps=40, not 9."]
    _, given = parsed(findings.next_steps(maze)[0].command)
    settings = Task(given["env_name"], env_option=given["env_option"]).settings
    assert {"name": "attribute-maze", **settings} == maze["environment"]


def test_recorded_frames_lead_to_no_command_that_plays(maze):
    maze["design"]["playable"] = False
    maze["verdict"]["grounds"]["misgeneralizes"]["lacks"] = "other-failure"
    steps = findings.next_steps(maze, Typed("frames.npz", (), ["a", "b", "c"]))
    assert [parsed(step.command)[0] for step in steps if step.command] == ["locate"]


def test_a_repair_leads_with_its_outcome():
    record = read(FORMATS / "7f23d67" / "repair.json") | {"warnings": ["Mind this."]}
    answer = repaired.answer(record)
    assert answer.endswith("reaches the goal in 100% of conflict episodes, against 0% before.")
    assert flat(repaired.summary(record)).startswith(answer)
    assert f"learning and scoring took {record['seconds']:.0f} s, not" in flat(
        repaired.summary(record)
    )
    assert "did not recover" in flat(repaired.summary(record))
    assert repaired.summary(record, ["gmjax", "a b"]).endswith("\n    gmjax 'a b'")
    assert "a b" not in repaired.summary(record | {"method": None}, ["gmjax", "a b"])
    record["from_scratch"]["recovered"] = True
    assert "recovered too" in flat(repaired.summary(record))
    assert repaired.answer(record | {"method": None}).startswith("Nothing repaired")


@pytest.mark.parametrize(
    ("depths", "fails", "expected"),
    [
        ("D?i", "nyy", "between steps 1 and 3, and the agent misgeneralizes from step 2 on."),
        ("iDD", "???", "the goal reaches the decision from step 2 on."),
        ("DiD", "ynn", "at step 3, and the last snapshot does not misgeneralize."),
        ("iD?", "yny", "is last shown to reach the decision at step 2, and"),
        ("i??", "yy?", "the goal is never shown to reach the decision."),
    ],
)
def test_a_track_leads_with_what_became_of_the_goal(depths, fails, expected):
    results = read(FORMATS / "7f23d67" / "tracking.json")
    (run,) = results["runs"]
    words = {"D": "reaches-decision", "i": "inert", "?": "undetermined"}
    run["snapshots"] = [
        run["snapshots"][0]
        | {"steps": step, "depth": words[depth], "misgeneralizes": {"y": True, "n": False}.get(x)}
        for step, (depth, x) in enumerate(zip(depths, fails, strict=True), 1)
    ]
    answer = tracking.answer(results)
    assert expected in answer and flat(tracking.summary(results)).startswith(answer)
    assert "What to do next" in tracking.page(results, "<svg/>")
    results["runs"].append(copy.deepcopy(run))
    count = 2 if depths.endswith("D") else "none"
    assert f"reach the decision in {count} of the 2 runs" in tracking.answer(results)
