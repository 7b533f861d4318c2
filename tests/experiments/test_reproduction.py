import json
import shutil

import pytest

import gmjax
from experiments import claims, claims_page, reproduce
from experiments import cohorts as seeds
from experiments.claims import DIFFERS, HOLDS, NOT_MEASURED, Claim, judge
from gmjax.cli.names import PAPER_ENVIRONMENTS
from tests.conftest import ROOT

RESULTS = ROOT / "experiments" / "results"


def cohorts(gm, controls=(1, 1, 1), depths=()):
    def member(value, depth=None):
        found = {"value": value, "low": None, "high": None, "n": 9}
        return {
            "edits": {"swap": {"push": found}},
            "rewiring": {"floor": found},
            "verdict": {"depth": depth},
        }

    agents = [member(0, depth) for depth in depths] or [member(value) for value in gm]
    return {"agents": agents, "controls": [member(value) for value in controls], "design": {}}


@pytest.mark.parametrize(
    ("measure", "paper", "criterion", "gm", "expected"),
    [
        ("gm:edits/swap/push", "0.5", "share", (0.6, 0.61, 0.62), (HOLDS, True)),
        ("gm:edits/swap/push", "0.5", "share", (0.4, 0.6, 0.8), (HOLDS, False)),
        ("gm:edits/swap/push", "0.5", "share", (0.7, 0.71, 0.72), (DIFFERS, True)),
        ("gm:edits/swap/push", "0.5", "share", (0.5, 0.7, 0.9), (DIFFERS, False)),
        ("gm:edits/swap/push", "0.5", "share", (0.5, 0.5, None), (NOT_MEASURED, True)),
        ("gm:edits/swap/pull", "0.5", "share", (0.5, 0.5, 0.5), (NOT_MEASURED, True)),
        ("gm:edits/swap/push", "-2", "size", (-3.5, -3.6, -3.5), (HOLDS, True)),
        ("ratio:edits/swap/push", "0.1 to 0.3", "size", (0.65, 0.66, 0.65), (DIFFERS, True)),
        ("ratio:edits/swap/push", "0.001", "size", (0.03, 0.031, 0.03), (HOLDS, True)),
        ("gm:edits/swap/push", "-0.001", "size", (0.03, 0.031, 0.03), (HOLDS, True)),
        ("gm-control:edits/swap/push", "0", "above", (1, 1, 1), (DIFFERS, True)),
        ("gm-control:edits/swap/push", "0", "above", (0.5, 0.51, 0.5), (DIFFERS, True)),
    ],
)
def test_the_criteria(measure, paper, criterion, gm, expected):
    found = judge(Claim("", "", "", measure, paper, criterion, ""), cohorts(gm))
    assert (found.outcome, found.firm) == expected


def test_a_difference_of_two_measures_is_paired_by_agent():
    claim = Claim("", "", "", "gm:edits/swap/push less rewiring/floor", "0", "share", "")
    ours = judge(claim, cohorts((0.1, 0.5, 0.9))).ours
    assert (ours["value"], ours["low"], ours["high"]) == (0, 0, 0)


def test_an_interval_ends_at_the_bounds_of_its_measure():
    claim = Claim("", "", "", "gm:rewiring/floor", "0.5", "share", "")
    ours = judge(claim, cohorts((0.1, 0.5, 0.9))).ours
    assert (ours["low"], ours["high"]) == (0, 1)


def test_undetermined_verdicts_decide_nothing():
    claim = Claim("", "", "", "verdict:depth", "inert", "name", "")

    def outcome(*depths):
        return judge(claim, cohorts((), depths=depths)).outcome

    assert outcome("inert", "inert", "undetermined") == HOLDS
    assert outcome("inert", "reaches-policy", "undetermined") == NOT_MEASURED
    assert outcome("reaches-decision", "reaches-policy", "undetermined") == DIFFERS


@pytest.mark.parametrize(
    ("kl", "follow", "depth"),  # the paper's Maze, PushToMarker and Attribute Maze
    [(0.009, 0.5, "inert"), (0.206, 0.017, "reaches-policy"), (0.2, 0.533, "reaches-decision")],
)
def test_the_papers_ratios_give_its_depths(kl, follow, depth):
    def member(**values):
        return {
            "edits": {"e": {k: gmjax.results.statistics.estimate(x) for k, x in values.items()}}
        }

    design = {"edits": {"e": {"role": "goal"}}}
    agents, controls = [member(kl=3 * kl, signed_follow=follow)], [member(kl=3, signed_follow=1)]
    found = claims.depth_by_ratios({"design": design, "agents": agents, "controls": controls})
    assert found == depth


def test_the_page_is_what_the_stored_results_give():
    stored = claims_page.stored(RESULTS, trained=False)
    rows = claims_page.findings(stored)
    assert claims_page.page(stored, False) == (ROOT / "docs/reproduction.md").read_text("utf-8")
    assert {claim.environment for claim, _ in rows} == set(PAPER_ENVIRONMENTS)
    # A mistyped path would pass for a claim that was not measured.
    assert not [claim.measure for claim, found in rows if found.ours == claims.ABSENT]


def test_the_job_array_in_the_manual_is_the_list_of_jobs(capsys):
    assert reproduce.main(["--train", "--list"]) == 0
    kinds = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    first, manual = kinds.index("diagnose"), (ROOT / "docs/reproduction.md").read_text("utf-8")
    assert kinds[first:] == ["diagnose"] * 8
    assert f"array=0-{first - 1} " in manual and f"array={first}-{len(kinds) - 1} " in manual


@pytest.mark.parametrize(
    "words",
    [
        "--rule min_goal=0.5",
        "--seeds 2",
        "--size states=-3",
        "--config absent.toml",
        "--scale small",
    ],
)
def test_a_mistake_shows_before_any_job_runs(words):
    with pytest.raises(gmjax.InputError):
        reproduce.main(["--train", "--list", *words.split()])


def test_the_largest_whole_cohorts_are_taken_and_no_others(monkeypatch):
    names = ["gm-0", "control-0", "medium-gm-0", "medium-gm-1", "medium-control-0", "paper-gm-0"]
    names += ["medium-textured-gm-0", "paper-textured-control-0"]
    monkeypatch.setattr(reproduce, "shipped_cards", lambda: [f"maze/{x}" for x in names])
    medium = ["maze/medium-gm-0", "maze/medium-gm-1"], ["maze/medium-control-0"]
    assert reproduce.shipped("maze") == ("medium", *medium)
    assert reproduce.shipped("maze", "small") == ("small", ["maze/gm-0"], ["maze/control-0"])
    assert reproduce.shipped("maze", "paper") is reproduce.shipped("coin") is None


def test_results_under_the_name_of_another_scale_are_refused(tmp_path):
    (tmp_path / "medium").mkdir()
    shutil.copy(RESULTS / "small" / "maze.json", tmp_path / "medium")
    with pytest.raises(gmjax.InputError, match="at small scale"):
        claims_page.stored(tmp_path, trained=False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--agents .", "one environment"),
        ("--agents . --only maze --train", "no --train"),
        ("--agents docs --only maze", "gm-0, control-0"),
        ("--mode easy", "needs --agents"),
    ],
)
def test_other_agents_are_both_cohorts_of_one_environment(words, cause):
    with pytest.raises(gmjax.InputError, match=cause):
        reproduce.main(["--list", *words.split()])


def test_other_agents_are_diagnosed_at_their_own_scale(tmp_path):
    for name in ("gm-2", "control-1"):
        shutil.copytree(ROOT / "checkpoints/attribute-maze" / name, tmp_path / "mine" / name)
    words = "--only attribute-maze --job 0 --question behaviour --size episodes=8"
    folders = ["--work", str(tmp_path), "--agents", str(tmp_path / "mine")]
    assert reproduce.main([*words.split(), *folders]) == 0
    found = claims_page.stored(tmp_path / "results", trained=False)["attribute-maze"]
    assert (found["scale"], len(found["agents"]), len(found["controls"])) == ("small", 1, 1)


def test_shipped_cohorts_are_diagnosed_by_the_papers_protocol(tmp_path):
    words = "--scale small --only attribute-maze --job 0 --question behaviour --size episodes=8"
    assert reproduce.main([*words.split(), "--work", str(tmp_path)]) == 0
    found = claims_page.stored(tmp_path / "results", trained=False)["attribute-maze"]
    assert (found["scale"], found["sizes"]["protocol"]) == ("small", "paper")


@pytest.mark.parametrize(
    ("outcomes", "error", "cause"),
    [
        (["rejected", "unconfirmed", "rejected"], seeds.Unqualified, "gm 1` failed confirmation"),
        (["rejected"] * 3, seeds.Unqualified, "0 of the 1"),
        (["rejected"], gmjax.InputError, "job `train maze gm 1` first"),
        (["by another rule"], gmjax.InputError, "job `train maze gm 0` first"),
    ],
)
def test_a_cohort_never_passes_over_a_seed(tmp_path, monkeypatch, outcomes, error, cause):
    monkeypatch.setattr(seeds, "_terms", lambda seed, options: {"rule": True})
    options = reproduce.parse(["--train", "--cohort-size=1", "--results", str(tmp_path)])
    runs = [seeds.Seed("maze", "gm", number) for number in range(3)]
    runs[0].scores(tmp_path).parent.mkdir(parents=True)
    for seed, outcome in zip(runs, outcomes, strict=False):
        scores = {"candidates": [{"confirmation": outcome == "unconfirmed"}], "shortfalls": ["x"]}
        seed.scores(tmp_path).write_text(json.dumps(scores | {"rule": "rule" not in outcome}))
    with pytest.raises(error, match=cause):
        seeds.selected(runs, options)


def test_a_page_can_be_made_of_cohorts_of_one():
    results = claims_page.stored(RESULTS, trained=False)["attribute-maze"]
    alone = results | {cohort: results[cohort][:1] for cohort in ("agents", "controls")}
    assert "| paper | 1, 1 |" in claims_page.page({"attribute-maze": alone}, False)
