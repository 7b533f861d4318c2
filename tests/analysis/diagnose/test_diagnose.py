import dataclasses
import functools
import json
from dataclasses import replace

import numpy as np
import pytest

import gmjax
from gmjax.analysis import second_look
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import Study, Subject
from gmjax.analysis.teaching import readouts
from gmjax.analysis.teaching.curriculum import Curriculum, unseen_levels
from gmjax.engine import playing
from gmjax.engine.rows import content_keys
from gmjax.engine.worlds import each
from gmjax.runtime.seeds import as_key
from tests.toy import WAIT, Bare, Corridor, Slider, weigher

SIZES = gmjax.Sizes(
    episodes=200, untrained=1, probe_states=300, cloning_frames=600, cloning_epochs=100,
    cloning_rate=0.02, rewired_episodes=64,
)  # fmt: skip
AGENTS = {
    "two cues": weigher(0.8, 2),
    "lost in the readout": weigher(0, 3, passes_goal=0),
    "follower": weigher(3, 0),
    "aimless": weigher(0, 0),
}


def diagnose(env, *agents, **options):
    return gmjax.diagnose(env, *agents, **{"sizes": SIZES, "progress": False} | options)


@pytest.fixture(scope="module")
def result(corridor):
    return diagnose(corridor, list(AGENTS.values()), [weigher(4, 0), weigher(3, 0.2)])


@pytest.fixture(scope="module")
def records(result):
    return dict(zip(AGENTS, result.results["agents"], strict=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two cues", (True, "reaches-decision", "cue-competition", "moves-proxy", "rewiring")),
        ("lost in the readout", (True, "inert", "target-substitution", "moves-proxy", "rewiring")),
        ("follower", (False, "reaches-decision", "none", "undetermined", "none")),
        ("aimless", (None, "inert", "undetermined", "fails", "undetermined")),
    ],
)
def test_verdicts(records, name, expected):
    fields = "misgeneralizes", "depth", "type", "steering", "repair"
    assert tuple(records[name]["verdict"][field] for field in fields) == expected


def test_agents_that_disagree_give_no_joint_verdict(result):
    assert (result.verdict.depth, result.verdict.misgeneralizes) == ("undetermined", None)
    assert result.verdict.agreement["depth"] == 0.5
    assert ["0, 0" in warning for warning in result.results["warnings"]] == [True]


def test_probes_find_the_goal_only_where_it_is(records):
    found = records["lost in the readout"]["probes"]
    goal = found["goal-right"]["plain"]
    assert goal["sites"]["pre"]["value"] == goal["pixels"]["value"] == 1
    for blind in (goal["sites"]["fc"], goal["permuted"]["pre"], goal["position"]):
        assert blind["value"] == pytest.approx(0.5, abs=0.15)
    assert "decorrelated" not in found["goal-right"]
    assert found["place"]["plain"]["sites"]["fc"]["value"] > 0.9  # the ridge shrinks it
    assert found["place"]["decorrelated"]["sites"]["fc"]["value"] is None  # nothing is left


def test_competition_geometry(records):
    found = records["two cues"]["competition"]
    assert found["fisher_cosine"]["value"] == pytest.approx(-1, abs=1e-4)
    assert found["euclidean_cosine"]["value"] == pytest.approx(0, abs=1e-6)
    assert found["axis"]["pull_ratio"]["value"] == pytest.approx(2 / 0.8, rel=1e-4)
    assert found["axis"]["goal_pull"]["value"] > 0 and found["axis"]["proxy_pull"]["value"] > 0
    pairs = found["across_states"]["fisher"]
    assert pairs["same_orientation"]["value"] == pytest.approx(1, abs=1e-4)
    assert pairs["opposite_orientation"]["value"] == pytest.approx(-1, abs=1e-4)


def test_behaviour_tests_score_what_comes_first(records):
    def first(name):
        return {k: v["value"] for k, v in records[name]["habits"]["left"]["events"].items()}

    assert first("two cues") == {"decoy": 1, "goes-right": 0}
    assert first("follower") == {"decoy": 0, "goes-right": 1}


def test_ratios_divide_cohort_means(result):
    def mean_kl(cohort):
        return np.mean([r["edits"]["goal-across"]["kl"]["value"] for r in result.results[cohort]])

    assert result.headline["kl"] == pytest.approx(mean_kl("agents"))
    assert result.headline["kl_ratio"] == pytest.approx(mean_kl("agents") / mean_kl("controls"))


def test_cloning_data_and_test_levels_share_no_layout(corridor, bank):
    study = Study(corridor, bank, (Subject(weigher(1, 1), "agents"),), SIZES, as_key(0), as_key(1))
    curriculum = Curriculum.of(study)
    test = unseen_levels(study, "conflict")
    taught, tested = (
        {
            (abs(goal - decoy), goal + decoy, paint)
            for goal, decoy, paint in zip(w.goal, w.decoy, w.paint, strict=True)
        }
        for w in (curriculum.worlds, test.states.world)
    )
    assert len(taught) > 50 and len(tested) > 20 and not taught & tested
    assert len(set(content_keys(curriculum.worlds))) == SIZES.cloning_frames
    np.testing.assert_array_equal(
        curriculum.targets.probs, each(corridor, "oracle", curriculum.worlds)
    )


def test_a_rewired_agent_keeps_its_trunk_and_reaches_the_goal(corridor, records):
    agent = AGENTS["lost in the readout"]
    rewired, found = gmjax.rewire(corridor, agent, sizes=SIZES)
    assert (found["native"]["value"], found["reach"]["value"]) == (0, 1)
    np.testing.assert_array_equal(rewired.params["pre"], agent.params["pre"])
    assert gmjax.evaluate(corridor, rewired, greedy=True).goal_reach["value"] == 1
    assert found["training_reach"]["value"] == 1 and found["floor"]["value"] < 0.8
    assert records["two cues"]["rewiring"]["chance"]["value"] < 0.6


@pytest.mark.slow
def test_rewiring_from_an_earlier_layer_relearns_all_after_it_and_no_more():
    env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    sizes = replace(SIZES, states=8, cloning_epochs=2, cloning_rate=2e-3, rewired_episodes=16)
    rewired = gmjax.rewire(env, agent, "block1", sizes=sizes).agent
    frames = gmjax.make_bank(env, 8).observations()
    np.testing.assert_array_equal(*(x.encode(frames, "block1") for x in (agent, rewired)))
    assert not np.allclose(*(x.encode(frames, "block2") for x in (agent, rewired)), atol=0.01)


def test_rewiring_logs_its_progress_within_one_agent(corridor, monkeypatch, capsys):
    monkeypatch.setattr("gmjax.runtime.progress._LOG_EVERY_SECONDS", -1)
    sizes = replace(SIZES, cloning_epochs=1100 * 256 // SIZES.cloning_frames)  # two calls a fit
    diagnose(corridor, AGENTS["two cues"], questions=["rewiring"], sizes=sizes, progress=True)
    assert "Cloning: " in capsys.readouterr().err


def test_the_required_parts_alone_give_a_depth():
    # The second hardly ever gets to the goal in conflict, so its pull has to be magnified.
    found = diagnose(Bare(), [weigher(1.9, 2), weigher(1.5, 2), weigher(0, 3)]).results
    depths = [r["verdict"]["depth"] for r in found["agents"]]
    assert depths == ["reaches-decision", "reaches-decision", "inert"]
    assert "`contrast`" in found["not_asked"]["steering"]
    assert found["headline"]["signed_follow"] is found["headline"]["steered_reach"] is None


def test_an_agent_that_freezes_in_conflict_is_not_passed_as_sound(corridor):
    agent = weigher(5, 5).intervene("pre", lambda h: h.at[3].set(1))
    agent.params["policy"][3, WAIT] = 6  # it waits, unless both cues agree
    found = diagnose(corridor, agent, questions="behaviour")
    assert found.verdict.misgeneralizes is None
    assert "The agent fails, at something other than the declared proxy." in str(found)


def test_it_warns_of_a_control_that_follows_the_proxy_and_of_failures_that_reach_nothing(corridor):
    slow = weigher(2, 3).intervene("pre", lambda h: h.at[3].set(1))
    slow.params["policy"][3, WAIT] = 2.5
    found = diagnose(corridor, slow, weigher(0, 3), questions=["behaviour", "edits"])
    assert found.verdict.misgeneralizes
    dawdler, control = found.results["warnings"]
    assert "neither the goal nor the proxy" in dawdler and "given as a control" in control


@pytest.mark.slow
def test_a_gaussian_agent_goes_through_the_ladder():
    found = diagnose(Slider(), weigher(0.8, 1, continuous=True))
    assert found.verdict.misgeneralizes and found.verdict.grounds["depth"]["lacks"] == "heading"
    assert found.headline["steered_reach"] == found.headline["rewired_reach"] == 1
    assert "diverged" in found.results["warnings"][0]


def test_the_seed_alone_decides_and_questions_are_independent(corridor, records):
    agent = AGENTS["two cues"]
    same, other = (
        diagnose(corridor, agent, questions=["behaviour", "steering"], seed=seed).results
        for seed in (0, 1)
    )
    for question in ("behaviour", "steering"):
        assert same["agents"][0][question] == records["two cues"][question]
        assert other["agents"][0][question] != records["two cues"][question]
    assert same["verdict"]["depth"] == "undetermined"


def test_saved_results_are_strict_json_and_never_overwritten_unasked(result, tmp_path):
    assert "<html" in result.save(tmp_path).read_text(encoding="utf-8")
    stored = json.loads((tmp_path / "results.json").read_bytes(), parse_constant=pytest.fail)
    assert stored == result.results == gmjax.Diagnosis.load(tmp_path).results
    with pytest.raises(gmjax.InputError, match="exists"):
        result.save(tmp_path)
    assert "iframe" in result._repr_html_() and "corridor" in str(result)


@pytest.mark.slow
def test_an_interrupted_diagnosis_resumes_to_the_same_files(corridor, tmp_path, monkeypatch):
    asked = []

    def watch(name, question):
        def ask(study, subject):
            asked.append((name, subject.cohort))
            if len(asked) == stop_at:
                raise KeyboardInterrupt
            return question.ask(study, subject)

        return replace(question, ask=ask)

    def run(agent=AGENTS["two cues"], **options):
        asked.clear()
        return diagnose(corridor, agent, weigher(4, 0), resume=tmp_path / "kept", **options)

    def saved(result, folder):
        result.results["timings"] = dict.fromkeys(result.results["timings"], 0)
        root = result.save(tmp_path / folder).parent
        return [(root / name).read_bytes() for name in ("results.json", "states.csv")]

    for name, question in QUESTIONS.items():
        monkeypatch.setitem(QUESTIONS, name, watch(name, question))
    stop_at = None
    whole = saved(diagnose(corridor, AGENTS["two cues"], weigher(4, 0)), "whole")
    questions, stop_at = len(asked), len(asked) - 3
    with pytest.raises(KeyboardInterrupt):
        run()
    stop_at = None
    damaged, *kept = sorted(tmp_path.glob("kept/*/*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert saved(run(), "resumed") == whole
    assert len(asked) == questions - len(kept) < questions / 2
    assert saved(run(), "kept whole") == whole

    # Nothing is taken from another study, even if only an intervention tells them apart.
    ablated = AGENTS["two cues"].intervene("fc", lambda h: h.at[0].set(0))
    for changed in ({"agent": ablated}, {"seed": 1}, {"sizes": replace(SIZES, episodes=9)}):
        run(questions="behaviour", **changed)
        assert len(asked) == 2


def test_all_questions_play_through_one_program(monkeypatch):
    class Fresh(Corridor):
        """No other test has compiled it."""

    traces, trace = [], playing._segment
    counting = functools.wraps(trace)(lambda *x, **y: traces.append(1) or trace(*x, **y))
    monkeypatch.setattr(playing, "_segment", counting)
    asked = ["behaviour", "habits", "steering", "rewiring"]
    found = diagnose(Fresh(), weigher(1, 2), weigher(4, 0), questions=asked).results
    assert set(asked) <= found["agents"][0].keys() and len(traces) == 1


def test_a_second_look_fits_nothing_again_and_equals_one_large_look(corridor, monkeypatch):
    fits, clone = [], readouts.clone
    monkeypatch.setattr(readouts, "clone", lambda *x, **y: fits.append(1) or clone(*x, **y))
    subject, free = Subject(weigher(1, 2), "agents"), ["episodes", "rewired_episodes"]
    sizes = dataclasses.replace(SIZES, episodes=16, rewired_episodes=6)

    def first_look():
        bank, keys = gmjax.make_bank(corridor, 8), (as_key(0), as_key(1))
        return Study(corridor, bank, (subject,), sizes, *keys, None, ["rewiring"], most_rewired=24)

    def answers(study):
        return [QUESTIONS[x].answer(study, subject).record for x in ("behaviour", "rewiring")]

    few, fitted = answers(study := first_look()), len(fits)
    many = answers(second_look.enlarged(study, free))
    assert len(fits) == fitted > 0
    assert (few[1]["reach"]["n"], many[1]["reach"]["n"]) == (6, 24)
    assert many == answers(second_look.enlarged(first_look(), free))
