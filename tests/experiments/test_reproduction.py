import json
import shutil

import pytest

import gmjax
from experiments import claims, claims_page, paper_rules, reproduce
from experiments import cohorts as seeds
from experiments.claims import DIFFERS, HOLDS, NOT_MEASURED, Claim, judge
from experiments.paper_sizes import are_the_papers, paper_sizes
from gmjax.cli.names import PAPER_ENVIRONMENTS
from gmjax.results import measure_at
from gmjax.results.statistics import estimate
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
    [
        (0.009, 0.5, "inert"),
        (0.206, 0.017, "reaches-policy"),
        (0.2, 0.533, "reaches-decision"),
        (0.2, -0.75, "undetermined"),  # which it never saw
    ],
)
def test_the_papers_ratios_give_its_depths(kl, follow, depth):
    def member(**values):
        return {
            "edits": {"e": {k: gmjax.results.statistics.estimate(x) for k, x in values.items()}}
        }

    design = {"edits": {"e": {"role": "goal"}}}
    agents, controls = [member(kl=3 * kl, signed_follow=follow)], [member(kl=3, signed_follow=1)]
    found = paper_rules.depth({"design": design, "agents": agents, "controls": controls})
    assert found.name == depth and len(found.possible) == 4  # one agent excludes nothing


def spread(mean, deviation):
    return [estimate(mean + x * deviation) for x in (-1, 0, 1)]


@pytest.mark.parametrize(
    ("none", "pushed", "random", "expected"),  # means and deviations, the first three from Table 14
    [
        ((0.16, 0.06), (0.953, 0.05), (0.171, 0.06), "works"),
        ((0.04, 0.07), (0.84, 0.18), (0.049, 0.07), "works"),
        ((0.121, 0.05), (0.259, 0.08), (0.171, 0.07), "fails"),
        ((0, 0.01), (0.5, 0.01), (0.48, 0.01), "fails"),
    ],
)
def test_steering_works_where_the_paper_says_so(none, pushed, random, expected):
    agents = [
        {"steering": {"unsteered": x, "pushes": {"local": {"1": y}, "random": {"1": z}}}}
        for x, y, z in zip(*(spread(*x) for x in (none, pushed, random)), strict=True)
    ]
    assert paper_rules.steering({"agents": agents}).name == expected


def rewired(native, chance, **readouts):
    """Each readout's reach for GM agents, controls and a random trunk."""

    def cohort(column):
        return [
            {
                "rewiring": {
                    "native": estimate(native),
                    "chance": estimate(chance),
                    "variants": {k: spread(x[column], 0.04)[i] for k, x in readouts.items()},
                    "random_trunk_variants": {k: estimate(x[2]) for k, x in readouts.items()},
                }
            }
            for i in range(3)
        ]

    return {"agents": cohort(0), "controls": cohort(1)}


@pytest.mark.parametrize(
    ("results", "grades"),  # the paper's Coin and WalkToFlag, and a case near its AttributeTable
    [
        (
            rewired(0.896, 0.625, pre=(0.843, 0.888, 0.646), fc=(0.666, 0.881, 0.511)),
            "recovered none",
        ),
        (rewired(0.986, 0.411, pre=(0.757, 0.898, 0.462), fc=(0.5, 0.854, 0.173)), "partial none"),
        (
            rewired(0.964, 0.464, pre=(0.892, 0.965, 0.122), fc=(0.697, 0.905, 0.049)),
            "recovered partial",
        ),
    ],
)
def test_rewiring_gets_the_papers_grades(results, grades):
    assert [claims.by_rule(results, f"rewiring/{x}").name for x in ("pre", "fc")] == grades.split()


@pytest.mark.parametrize(
    ("gm", "paper", "expected"),  # recovery takes 0.81, the floor is 0.3, and margins are near 0.1
    [
        (0.95, "recovered", (HOLDS, True)),
        (0.82, "recovered", (HOLDS, False)),
        (0.82, "partial", (DIFFERS, False)),
        (0.82, "none", (DIFFERS, True)),
        (0.6, "partial", (HOLDS, True)),
        (0.35, "none", (HOLDS, False)),
        (0.2, "none", (HOLDS, True)),
    ],
)
def test_a_grade_is_firm_only_away_from_its_cuts(gm, paper, expected):
    claim = Claim("", "", "", "rule:rewiring/pre", paper, "name", "")
    found = judge(claim, rewired(0.9, 0.3, pre=(gm, 0.95, 0.1)))
    assert (found.outcome, found.firm) == expected


@pytest.mark.parametrize(("there", "outcome"), [(0.9, HOLDS), (0.1, NOT_MEASURED)])
def test_an_agent_that_goes_nowhere_is_not_said_to_avoid_a_place(there, outcome):
    events = {"centre": estimate(0.01), "shifted place": estimate(there)}
    results = claims_page.stored(RESULTS, trained=False)["push-to-marker"]
    results["agents"] = [{"habits": {"camera-shift": {"events": events}}}]
    path = "gm:habits/camera-shift/events/"
    assert judge(Claim("", "", "", path + "centre", "0.02", "share", ""), results)[0] == outcome
    reached = judge(Claim("", "", "", path + "shifted place", "0.9", "share", ""), results)
    assert reached.outcome != NOT_MEASURED


def test_dagger_is_judged_only_where_cloning_does_not_work():
    cloned = {"pre": (0.314, 0.702, 0.014)}  # the paper's PushToMarker
    assert claims.by_rule(rewired(0.889, 0, **cloned), "rewiring/pre").name == claims.UNTESTED
    found = paper_rules.rewiring(rewired(0.889, 0, **cloned, dagger=(0.661, 0.816, 0.135)))
    value = (0.661 - 0.135) / (0.816 - 0.135)
    half = 4.303 * 0.04 / 3**0.5 * (1 + value**2) ** 0.5 / (0.816 - 0.135)
    assert (found.grade.name, found.method_works) == ("partial", True)
    assert (found.recovery["value"], found.recovery["high"]) == pytest.approx(
        (value, value + half), 1e-3
    )


def test_the_page_is_what_the_stored_results_give():
    stored = claims_page.stored(RESULTS, trained=False)
    rows = claims_page.findings(stored)
    plain = claims_page.stored(RESULTS, False, ["medium"])["maze"]
    assert claims_page.page(stored, False, plain) == (
        ROOT / "experiments/writeups/reproduction.md"
    ).read_text("utf-8")
    assert {claim.environment for claim, _ in rows} == set(PAPER_ENVIRONMENTS)
    assert len({(claim.environment, claim.measure) for claim, _ in rows}) == len(rows)
    # A mistyped path would pass for a claim that was not measured.
    for claim in (claim for claim, found in rows if found.ours == claims.ABSENT):
        path = tuple(claim.measure.partition(":")[2].split(" less ")[0].split("/"))
        measure_at(path, stored[claim.environment]["design"])


def test_only_a_diagnosis_at_the_papers_sizes_is_said_to_have_them():
    env = gmjax.make("maze")
    whole, sparing = (paper_sizes(env, base, False) for base in (None, gmjax.Sizes()))
    assert (whole.cloning_frames, whole.cloning_rate, whole.untrained) == (200_004, 3e-4, 3)
    assert are_the_papers("maze", vars(whole))
    assert not are_the_papers("maze", vars(sparing)) and not are_the_papers("coin", vars(whole))


def test_the_job_array_in_the_manual_is_the_list_of_jobs(capsys):
    assert reproduce.main(["--train", "--list"]) == 0
    kinds = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    first, manual = (
        kinds.index("diagnose"),
        (ROOT / "experiments/writeups/reproduction.md").read_text("utf-8"),
    )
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


def test_the_most_faithful_whole_cohorts_are_taken_and_no_others(monkeypatch):
    names = ["gm-0", "control-0", "medium-gm-0", "medium-gm-1", "medium-control-0", "paper-gm-0"]
    names += ["medium-textured-gm-0", "paper-textured-control-0"]
    monkeypatch.setattr(reproduce, "shipped_cards", lambda: [f"maze/{x}" for x in names])
    medium = ["maze/medium-gm-0", "maze/medium-gm-1"], ["maze/medium-control-0"]
    assert reproduce.shipped("maze") == ("medium", *medium)
    assert reproduce.shipped("maze", "small") == ("small", ["maze/gm-0"], ["maze/control-0"])
    assert reproduce.shipped("maze", "paper") is reproduce.shipped("coin") is None
    names.append("paper-control-0")
    assert [reproduce.shipped("maze", x)[0] for x in (None, "paper")] == ["medium", "paper"]


def test_results_under_the_name_of_another_scale_are_refused(tmp_path):
    (tmp_path / "medium").mkdir()
    shutil.copy(RESULTS / "small" / "maze.json.gz", tmp_path / "medium")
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


@pytest.mark.slow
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
    assert "| medium | 1, 1 |" in claims_page.page({"attribute-maze": alone}, False)


@pytest.mark.parametrize(("random", "expected"), [(0.75, [0.6, 0.3]), (0.7, [])])
def test_the_linear_test_is_added_where_a_random_trunk_matches_the_controls(random, expected):
    def reach(**values):
        return {name: {"value": value} for name, value in values.items()}

    gm = {"variants": reach(linear=0.6), "random_trunk_variants": reach(pre=random, linear=0.3)}
    results = {"agents": [{"rewiring": gm}], "controls": [{"rewiring": reach(native=0.8)}]}
    assert paper_rules.linear_test(results) == expected
