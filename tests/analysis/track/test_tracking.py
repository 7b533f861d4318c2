import json
import shutil

import numpy as np
import pytest
from PIL import Image

import gmjax
from gmjax.analysis.track.snapshots import load_runs
from gmjax.results import interval
from tests.conftest import ROOT
from tests.toy import probabilities, weigher

SIZES = gmjax.Sizes(episodes=64, untrained=1)
SAVED = ROOT / "tests" / "agents" / "format-1"
# An agent that starts on the goal and ends on the decoy.
WEIGHTS = {100: (3.0, 0.0), 200: (1.0, 2.0), 300: (0.0, 3.0)}


@pytest.fixture(scope="module")
def tracked(corridor):
    agents = {steps: weigher(*WEIGHTS[steps]) for steps in (300, 100, 200)}
    runs, controls = {"<b>x</b>$": agents}, {"control": {50: weigher(3.0, 0.0)}}
    return gmjax.track(corridor, runs, controls, sizes=SIZES, seed=3, progress=False)


def test_it_shows_when_the_goal_is_lost(tracked):
    run, control = tracked.results["runs"]
    depths = [(snapshot["steps"], snapshot["depth"]) for snapshot in run["snapshots"]]
    assert depths == [(100, "reaches-decision"), (200, "reaches-decision"), (300, "inert")]
    text = " ".join(str(tracked).split())
    assert "reaches-decision from 100 to 200; inert at 300" in text
    assert "stops reaching the decision between steps 200 and 300" in text.partition(". ")[0]
    assert control["snapshots"][0]["behaviour"]["training"]["split"] == "control"
    for snapshot in run["snapshots"]:
        goal, decoy = WEIGHTS[snapshot["steps"]]
        before, after = probabilities(goal - decoy), probabilities(-goal - decoy)
        moved = snapshot["edits"]["goal-across"]["total_variation"]["value"]
        assert moved == pytest.approx(np.abs(after - before).sum() / 2, abs=1e-6)
        assert list(snapshot["edits"]) == ["goal-across", "decoy-across"]


def test_a_snapshot_has_the_figures_of_its_diagnosis(corridor, tracked):
    agent, questions = weigher(*WEIGHTS[200]), ["behaviour", "edits"]
    result = gmjax.diagnose(corridor, agent, questions=questions, sizes=SIZES, seed=3)
    record, snapshot = result.results["agents"][0], tracked.results["runs"][0]["snapshots"][1]
    assert snapshot["behaviour"] == record["behaviour"]
    for name, edit in snapshot["edits"].items():
        whole = record["edits"][name] | record["edits"][name]["sites"]["fc"]
        assert edit == {measure: whole[measure] for measure in edit}


def test_the_plot_draws_the_results(tracked):
    axes = next(a for a in tracked.figure("goal-across").axes if a.get_title("left") == "KL")
    snapshots = tracked.results["runs"][0]["snapshots"]
    expected = [[x["steps"], x["edits"]["goal-across"]["kl"]["value"]] for x in snapshots]
    assert axes.lines[0].get_xydata().tolist() == expected


@pytest.mark.slow
def test_it_saves_loads_and_overwrites_nothing(tracked, tmp_path):
    with Image.open(tracked.save(tmp_path)) as picture:
        assert picture.width > 1000
    assert "&lt;b&gt;x&lt;/b&gt;$" in (tmp_path / "tracking.svg").read_text("utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;$" in (tmp_path / "tracking.html").read_text("utf-8")
    assert gmjax.Tracking.load(tmp_path).results == tracked.results
    with pytest.raises(gmjax.InputError, match="exists"):
        tracked.save(tmp_path)


def test_steps_come_from_names_where_there_is_no_card_for_them(tmp_path):
    for name in ("900", "10000"):
        shutil.copytree(SAVED, tmp_path / "run" / name)
    (run,) = load_runs(tmp_path / "run")
    assert (run.name, list(run.agents)) == ("run", [900, 10000])
    shutil.copytree(SAVED, tmp_path / "run" / "0900")
    with pytest.raises(gmjax.InputError, match="both read as step 900"):
        load_runs(tmp_path / "run")


@pytest.mark.parametrize("runs", [[], [3], {"run": {}}, {"run": {-1: SAVED}}, "nowhere"])
def test_what_is_not_a_run_is_refused(runs):
    with pytest.raises(gmjax.InputError):
        load_runs(runs)


@pytest.mark.parametrize("game", ["maze", "attribute-maze"])
def test_the_kept_results_open_and_are_what_the_manual_quotes(game):
    file = ROOT / "experiments" / "results" / f"tracking-{game}.json"
    results, page = gmjax.Tracking.load(file).results, (ROOT / "docs" / "tracking.md").read_text()
    assert results["format_version"] == 1 and results == json.loads(file.read_bytes())
    for edit in results["runs"][0]["snapshots"][-1]["edits"].values():
        assert interval(edit["directed_follow"]) in page
