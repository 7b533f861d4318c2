"""Films, maps and per-state values come from a real diagnosis, and agree with its results."""

import collections
import csv
import dataclasses

import numpy as np
import pytest

import gmjax
from gmjax.report import tidy
from gmjax.results import StateValues, estimate_at, recipe_notes
from gmjax.results.sentences import sentence
from tests.report.pictured import NAME, SIZES, Pictured, PicturedSlider, diagnose, viewer
from tests.toy import LENGTH, MOVES, probabilities


@pytest.fixture(scope="module")
def result():
    agent = viewer(0.8, 2, name=NAME).replace(card={"recipe": {"notes": ["Set by hand."]}})
    questions = ["behaviour", "edits", "steering"]
    return diagnose(Pictured(), agent, viewer(3, 0), questions=questions)


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("diagnosis")).parent


def rows_of(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def means(file):
    groups = collections.defaultdict(list)
    for row in rows_of(file):
        key = (row[c] for c in ("cohort", "question", "condition", "site", "dose", "measure"))
        groups[tuple(key)].append(float(row["value"]))
    return {key: np.mean(values) for key, values in groups.items()}


def test_the_details_and_the_stages_show_what_the_rule_compared(result):
    verdict, text = result.verdict, " ".join(result.details().split())
    for field in ("misgeneralizes", "depth", "type", "steering"):
        assert sentence(verdict.grounds[field]["findings"][0], result.results["design"]) in text
    (stages,) = result.arrays()["depth"].values()
    ruled = {x["path"][-1]: x for x in verdict.grounds["depth"]["findings"]}
    for stage, measure in (("Policy", "movement"), ("Decision", "directed_follow")):
        assert stages[stage][0, 0] == ruled[measure]["estimate"]["value"]


def test_the_films_start_together_and_end_as_they_say(result):
    replay = result._exhibits["level"]["replay"]
    assert replay.shows_proxy and replay.proxy_levels == replay.candidates > 1
    outcomes = {episode.role: episode.outcome for episode in replay.episodes}
    assert outcomes == {"agent": "proxy", "control": "goal", "steered": "goal"}
    for episode in replay.episodes:
        np.testing.assert_array_equal(episode.frames[0], replay.episodes[0].frames[0])
        goal_side, decoy_side, _, place = episode.frames[:, 0, :, 0].T
        assert len(place) == episode.steps + 1
        assert (goal_side if episode.outcome == "goal" else decoy_side)[-1] == 0


def test_the_map_holds_the_steered_policy_of_every_place(result):
    level = result._exhibits["level"]["map"]
    walker = 4 * level.centres[:, 1] - 0.5
    goal, decoy = (
        LENGTH * episode.frames[-1, 0, 3, 0]
        for episode in result._exhibits["level"]["replay"].episodes[1::-1]
    )
    assert set(range(LENGTH)) - set(walker) == {goal, decoy}
    to_goal, to_decoy = np.sign(goal - walker), np.sign(decoy - walker)
    assert list(level.steered) == [quarter / 4 for quarter in range(9)]
    for dose, found in level.steered.items():
        lean = 0.8 * to_goal + 2 * to_decoy + dose * 2.8 * (to_goal - to_decoy)
        np.testing.assert_allclose(found, probabilities(lean), atol=1e-5)
    np.testing.assert_allclose(level.probabilities["control"], probabilities(3 * to_goal), 1e-5)
    np.testing.assert_array_equal(level.toward_goal, to_goal[:, None] == MOVES)


@pytest.mark.parametrize("second_look", [False, True])
def test_each_edit_is_shown_in_all_states_and_at_their_ranks(second_look, monkeypatch):
    agent, control, sizes = viewer(0.8, 2, paint=-3), viewer(3, 0), SIZES
    if second_look:
        monkeypatch.setattr("gmjax.analysis.verdict.open_questions", lambda found: {"edits"})
        sizes = dataclasses.replace(SIZES, states=8)
    options = {"sizes": sizes, "gather": ["states"] * second_look, "progress": False}
    found = gmjax.diagnose(Pictured(), agent, control, questions="edits", **options)
    panels, record = found.arrays()["edit-examples"], found.results["agents"][0]["edits"]
    for (edit, response), panel in zip(record.items(), panels.values(), strict=True):
        moved, frames = panel["moved_agents"], panel["picked_frames"]
        assert len(moved) == (64 if second_look else 48), edit
        assert np.nanmean(moved) == pytest.approx(response["total_variation"]["value"])
        ranked = np.sort(moved[~np.isnan(moved)])[::-1]
        places = [round(share * (len(ranked) - 1)) for share in (0, 0.1, 0.5, 1)]
        np.testing.assert_array_equal(moved[panel["picked_states"]], ranked[places])
        assert ranked[0] > ranked[-1] and (frames[:, 0] != frames[:, 1]).any(axis=(1, 2, 3)).all()
        # The frames, the probabilities and the plot are of the same states.
        goal, decoy, paint, _ = np.moveaxis(frames[:, :, 0, :, 0], -1, 0)
        own = probabilities(0.8 * goal + 2 * decoy - 3 * paint)
        np.testing.assert_allclose(panel["picked_agents"], own, atol=1e-5)
        np.testing.assert_allclose(panel["picked_controls"], probabilities(3 * goal), atol=1e-5)
        np.testing.assert_allclose(np.ptp(own, axis=1).sum(axis=1) / 2, ranked[places], atol=1e-5)
        np.testing.assert_array_equal(panel["frames"], frames[0])


def test_an_agent_that_follows_the_goal_is_not_shown_at_its_worst():
    replay = diagnose(Pictured(), viewer(3, 0), questions="behaviour")._exhibits["level"]["replay"]
    assert not replay.shows_proxy and [e.outcome for e in replay.episodes] == ["goal"]


def test_the_csv_averages_to_the_results(result, folder):
    found = means(folder / "states.csv")
    for cohort in ("agents", "controls", "untrained"):
        for edit, record in result.results[cohort][0]["edits"].items():
            assert found[cohort, "edits", edit, "", "", "kl"] == pytest.approx(
                record["kl"]["value"]
            )
    for push, doses in result.results["agents"][0]["steering"]["pushes"].items():
        for dose, reach in doses.items():
            mean = found["agents", "steering", push, "fc", dose, "goal_reach"]
            assert mean == pytest.approx(reach["value"])
    rows = [row for row in rows_of(folder / "states.csv") if row["cohort"] == "agents"]
    assert {row["agent"] for row in rows} == {f"'{NAME}"}
    assert len({tuple(row.values())[:-1] for row in rows}) == len(rows)
    q = [float(r["value"]) for r in rows if [*r.values()][4:8] == ["repaint", "fc", "", "q"]]
    assert len(q) == result.results["agents"][0]["edits"]["repaint"]["states"] < SIZES.states


def test_pandas_takes_the_estimates_as_they_are(result, folder):
    pandas = pytest.importorskip("pandas")
    table, saved = pandas.DataFrame(result.estimates()), pandas.read_csv(folder / "estimates.csv")
    assert list(table) == list(saved) and set(saved.agent[saved.cohort == "agents"].dropna()) == {
        f"'{NAME}"
    }
    np.testing.assert_allclose(saved[["value", "low", "dose"]], table[["value", "low", "dose"]])
    chosen = table.query("cohort == 'agents' and member == 0 and measure == 'kl'")
    edits = result.results["agents"][0]["edits"]
    assert dict(zip(chosen.condition, chosen.value, strict=True)) == {
        name: x["kl"]["value"] for name, x in edits.items()
    }


@pytest.mark.parametrize(
    ("name", "cell"),
    [("<b>x</b>", "<b>x</b>"), ("a,\r\n迷", "a,\r\n迷"), ("-1+A1", "'-1+A1"), (" @x", "' @x")],
)
def test_names_stay_text_in_the_csv(tmp_path, name, cell):
    values = StateValues(0, "edits", name, name, np.float32([np.nan, -0.1]), np.array([0, 7]))
    states = {"agents": [values], "controls": [], "untrained": []}
    tidy.write(
        tmp_path / "s.csv", tidy.state_lines({"agents": [{"name": name}]}, {"states": states})
    )
    (row,) = rows_of(tmp_path / "s.csv")
    assert (row["agent"], row["condition"], row["state"], row["level"]) == (cell, cell, "1", "7")
    assert row["measure"] == cell
    assert np.float32(row["value"]) == np.float32(-0.1)


def test_notes_and_the_kind_of_policy_reach_the_results(result):
    assert result.results["agents"][0]["notes"] == ["Set by hand."]
    assert f"Note: Set by hand. ({NAME})" in str(result)
    assert result.results["design"]["policy"] == "categorical"
    assert recipe_notes({"recipe": {"notes": "One."}}) == ["One."]
    assert recipe_notes({"recipe": "by hand"}) == []


@pytest.mark.parametrize(
    "taken", ["states.csv", "estimates.csv", "figures/steering.svg", "figures"]
)
def test_no_file_is_written_if_any_would_be_overwritten(result, tmp_path, taken):
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    with pytest.raises(gmjax.InputError, match=taken):
        result.save(tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["mine"]


def test_overwriting_leaves_nothing_of_the_old_diagnosis(folder, lone, keep_questions, tmp_path):
    saved = [file.relative_to(folder) for file in folder.rglob("*.*")]
    assert {"rollouts.svg", "policy-map.svg", "states.csv"} <= {file.name for file in saved}
    (tmp_path / "figures").mkdir()
    for file in (*saved, "figures/mine.svg"):
        (tmp_path / file).touch()
    keep_questions("behaviour")
    gmjax.Diagnosis(lone).save(tmp_path, overwrite=True)
    left = {file.name for file in tmp_path.rglob("*.*")}
    assert left == {
        "results.json",
        "report.html",
        "estimates.csv",
        "depth.svg",
        "behaviour.svg",
        "mine.svg",
    }


@pytest.mark.slow
def test_rewiring_and_competition_are_exhibited(tmp_path):
    questions = ["behaviour", "competition", "rewiring"]
    result = diagnose(Pictured(), viewer(0.8, 2), questions=questions)
    replay = result._exhibits["level"]["replay"]
    assert replay.unseen and [e.outcome for e in replay.episodes] == ["proxy", "goal"]
    found, record = (
        means(result.save(tmp_path).with_name("states.csv")),
        result.results["agents"][0],
    )
    for condition in ("native", "reach", "floor", "variants/linear", "random_trunk_variants/fc"):
        stored = estimate_at(record, ("rewiring", *condition.split("/")))["value"]
        assert found["agents", "rewiring", condition, "", "", "goal_reach"] == pytest.approx(stored)
    cosine = found["agents", "competition", "", "fc", "", "fisher_cosine"]
    assert cosine == pytest.approx(record["competition"]["fisher_cosine"]["value"])


@pytest.mark.slow
def test_a_gaussian_policy_is_filmed(tmp_path):
    agents = viewer(0.8, 2, continuous=True), viewer(3, 0, continuous=True)
    result = diagnose(PicturedSlider(), *agents, questions=["behaviour", "edits", "steering"])
    outcomes = [episode.outcome for episode in result._exhibits["level"]["replay"].episodes]
    assert outcomes == ["proxy", "goal", "goal"]
    assert result.results["design"]["step_unit"] == "action units"
    assert "mean action" in result.save(tmp_path).read_text("utf-8")
