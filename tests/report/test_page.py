import json
import re

import numpy as np
import pytest

import gmjax
from gmjax.report import embedded, html_page, readings
from gmjax.report.charts.films import Films
from gmjax.report.page import document
from gmjax.report.page.overview import overview
from gmjax.report.sections import SECTIONS
from gmjax.results import Examples, Measure, interval, is_estimate
from gmjax.results.keys import as_design, estimates_in
from gmjax.results.sentences import LACKS
from tests.report.pages import Parsed, downloads, estimate, finding, rows, section

WITHOUT_MEMORY = [name for name in SECTIONS if name != "memory"]


def estimates(record):
    if is_estimate(record):
        yield record
    elif isinstance(record, dict | list):
        for part in record.values() if isinstance(record, dict) else record:
            yield from estimates(part)


def test_the_page_is_offline_and_shows_every_estimate(results, exhibits):
    html = html_page(results, exhibits)
    parsed = Parsed(html)
    assert not parsed.all("script")
    for _, attributes in parsed.elements:
        for link in filter(None, map(attributes.get, ("src", "href", "xlink:href"))):
            assert link.startswith(("data:image/png", "data:text/csv"))
    assert len(html) < 500_000

    cohort, files = results["cohorts"]["agents"], downloads(parsed)
    assert cohort.keys() == {*WITHOUT_MEMORY}
    for question in cohort:
        text = section(html, question).text
        saved = {
            row[""]: float(row["agents value"] or "nan") for row in rows(files[f"{question}.csv"])
        }
        stored = [
            x for x in estimates_in({question: cohort[question]}) if x[1]["value"] is not None
        ]
        assert stored
        for path, found in stored:
            assert interval(readings.measured(results, "agents", path)) in text, path
            assert saved[".".join(path[1:])] == found["value"]
    assert len(section(html, "edits").all("img")) == 8 * len(results["design"]["edits"])
    assert "action 00.700.10" in parsed.text
    assert "4 states of one orientation, then 2" in parsed.text


@pytest.mark.parametrize(
    ("steering", "rewiring", "ticks"),
    [("uses-goal", "partial", 2), ("moves-proxy", "recovered", 1), ("fails", "undetermined", 0)],
)
def test_a_quick_tests_film_is_ticked_only_if_the_verdict_credits_it(
    lone, ruled, level, steering, rewiring, ticks
):
    ruled("steering", steering), ruled("rewiring", rewiring)
    success = level["replay"].episodes[1]
    episodes = [success._replace(role=role) for role in ("steered", "rewired")]
    films = Films(lone, level["replay"]._replace(episodes=episodes))
    printed = " ".join(getattr(shape, "text", "") for shape in films.shapes())
    for text in (Parsed(films.html()).text, printed):
        assert text.count("✓") == ticks and text.count("goal in 8 steps, but") == 2 - ticks
    assert films.html().count("ending goal") == ticks


def test_intervals_of_no_width_are_explained_beside_their_own_agent(results):
    results["agents"][1]["every_state"] = 196
    html = html_page(results, {})
    header, first, second, *_ = html.split('<details class="agent">')
    assert "all 196 states" in second and "no width" not in header + first


def test_a_mistyped_path_is_an_error(results):
    with pytest.raises(KeyError, match="goal_reech"):
        readings.measured(results, "agents", ("behaviour", "conflict", "goal_reech"))


def test_every_table_and_figure_can_be_taken_from_a_saved_page(results, exhibits, level, tmp_path):
    page = Parsed(
        gmjax.Diagnosis(results, exhibits | {"level": level}).save(tmp_path).read_text("utf-8")
    )
    figures = {file.name: file.read_text("utf-8") for file in (tmp_path / "figures").iterdir()}
    assert {"depth.svg", "rollouts.svg", "steering.svg"} < figures.keys()
    assert figures.items() < downloads(page).items()
    tables = [a for a in page.all("a") if a.get("download", "").endswith(".csv")]
    assert len(tables) == len(page.all("table")) + 1  # and the verdicts
    beside = {a["href"] for a in page.all("a") if "download" not in a}
    assert beside == {"results.json", "estimates.csv", "figures/"}


def test_an_old_file_keeps_its_own_evidence_and_claims_no_more(results):
    results["verdict"] |= {"misgeneralizes": True, "repair": "steering"}
    html = html_page(results, {})
    text = section(html, "agents").text
    assert all(line in text for x in results["agents"] for line in x["verdict"]["evidence"])
    assert "over its own levels" in text and "over checkpoints" not in text
    assert "may only move the proxy" in Parsed(html).text and "gmjax steer" not in html


def test_a_question_that_only_some_agents_answered(results):
    first, second = results["agents"]
    del first["probes"], first["steering"], results["cohorts"]["agents"]["steering"]
    first["not_asked"] = {"steering": "It has no site."}
    text = section(html_page(results, {}), "steering").text
    assert f"Not asked of {first['name']}. It has no site." in text
    assert interval(second["steering"]["unsteered"]) in text
    assert f"steering of {first['name']}. It has no site." in gmjax.Diagnosis(results).details()


def test_the_users_own_questions_get_sections_and_a_figure(lone, keep_questions, tmp_path):
    keep_questions()
    measure = as_design(Measure("entropy", "How undecided it is.", (0, np.inf), "nats"))
    lone["design"]["questions"] = {}
    for name, value in (("doubt", 0.5), ("=../more", 0.25)):
        lone["design"]["questions"][name] = {"title": f"{name}?", "measures": {"h": measure}}
        lone["agents"][0][name] = {"h": estimate(value, 0.1, 0.9)}
    result = gmjax.Diagnosis(lone)
    parsed = section(result.save(tmp_path).read_text("utf-8"), "doubt")
    for expected in ("doubt?", "entropy (nats) 0.50", "How undecided it is.", "0.50 [0.10, 0.90]"):
        assert expected in parsed.text
    assert downloads(parsed)["questions.svg"] == (tmp_path / "figures/questions.svg").read_text(
        "utf-8"
    )
    panels = result.arrays()["questions"]
    assert [x["agents"].tolist() for x in panels.values()] == [
        [[0.5, 0.1, 0.9]],
        [[0.25, 0.1, 0.9]],
    ]
    saved = rows((tmp_path / "estimates.csv").read_text("utf-8"))
    found = {(row["question"], row["value"], row["unit"]) for row in saved}
    assert found == {("doubt", "0.5", "nats"), ("'=../more", "0.25", "nats")}


@pytest.mark.parametrize("question", [None, *WITHOUT_MEMORY])
def test_any_question_can_stand_alone_for_one_agent(lone, keep_questions, question):
    keep_questions(question)
    html = html_page(lone, {})
    for name in WITHOUT_MEMORY:
        parsed = section(html, name)
        assert ("Not asked, since you chose other" in parsed.text) == (name != question)
        assert bool(parsed.all("figure")) == (name == question)
    assert "controls" not in {a.get("class") for a in Parsed(html).all("span")}


@pytest.mark.parametrize("share", [0.5, 1])
def test_any_value_can_be_missing(results, exhibits, share):
    random = np.random.default_rng(0)
    for found in estimates(results):
        if random.random() < share:
            found |= {"value": None, "low": None, "high": None, "n": 0}
        elif random.random() < share:
            found |= {"value": 0.0, "low": None, "high": None}
    exhibits["competition"]["agents"]["fisher"][:] = np.nan
    exhibits["saliency"]["agents"]["maps"][:] = 0
    html = html_page(results, exhibits)
    assert not re.search(r"\b(nan|inf|None)\b(?! is needed)", re.sub(r'src="[^"]*"', "", html))
    assert "What was run" in Parsed(html).text


@pytest.mark.filterwarnings("error", "default::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["<b>x</b>", "$a_1$", '"&amp;{0}`迷路'])
def test_names_appear_as_typed(results, keep_questions, exhibits, name):
    keep_questions("probes", "edits", "saliency")
    target = next(iter(results["agents"][0]["probes"]))
    results["agents"][0]["probes"] = {target: results["agents"][0]["probes"][target]}
    results["agents"][0]["name"] = results["environment"]["name"] = name
    results["warnings"] = [f"Beware of {name}"]
    results = json.loads(json.dumps(results).replace('"fc"', json.dumps(name)))
    html = html_page(results, exhibits)
    text = Parsed(html).text
    for expected in ("diagnosis: {} (", "Beware of {}", "{}beforeafter", "At {}"):
        assert expected.format(name) in text
    assert name in Parsed(re.search("<svg.*?</svg>", html)[0]).text


def test_a_gaussian_policy_without_frames(lone, keep_questions):
    keep_questions("edits")
    edit = next(iter(lone["design"]["edits"]))
    lone["design"] |= {"policy": "gaussian", "step_unit": "mm", "direction": "heading"}
    policies = {"agents": np.array([[[0.0, -2.0], [0.5, 1.0]]] * 4)}
    shown = Examples({"agents": np.array([np.nan, 3.04])}, np.ones(4, int), policies, None)
    html = html_page(lone, {"edits": {edit: shown}})
    parsed = section(html, "edits")
    assert "mean actions" in parsed.text and "action 1-2.001.00" in parsed.text
    assert len(parsed.all("input")) == 1 and "State 1 moves by 3.04" in parsed.text
    assert "Signed follow (mm)" in parsed.text and "Push and pull" not in parsed.text
    assert "the planned step's turn" in Parsed(html).text
    assert not parsed.all("img")


def test_recorded_frames_lead_with_the_depth(lone, keep_questions):
    keep_questions("edits")
    lone["design"]["playable"] = False
    lone["verdict"] |= {"misgeneralizes": None, "reason": "no rollouts", "depth": "inert"}
    html = overview(lone, {})
    assert "<h1>The goal is inert" in html and "Behaviour was not measured" in html
    assert "gmjax.Env" in html and "--full" not in html and "gmjax repair" not in html


def test_films_and_maps_say_what_they_show(results, keep_questions, exhibits, level):
    keep_questions("behaviour", "edits")
    results["agents"][0]["notes"] = ["Warm-started <by> cloning."]
    html = html_page(results, exhibits | {"level": level})
    parsed = Parsed(html)
    assert "only the proxy from 9 of 16 conflict states; this is the first such" in parsed.text
    assert "proxy only, 2 steps" in parsed.text and "goal, 8 steps" in parsed.text
    assert "Note: Warm-started <by> cloning." in parsed.text
    assert "dose 0.5: 1 of 3 lead to the goal" in section(html, "behaviour").text
    assert "left0.800.20" in parsed.text  # two actions make that move
    assert Parsed(embedded(html)).all("iframe")[0]["sandbox"] == "allow-downloads allow-scripts"


@pytest.mark.slow
def test_the_largest_exhibits_fit_the_page(results, exhibits, level):
    random = np.random.default_rng(0)

    def noise(count):
        return random.integers(256, size=(count, 128, 128, 3), dtype=np.uint8)

    frames, moved = noise(8).reshape(4, 2, 128, 128, 3), {"agents": random.random(100_000)}
    for name, found in exhibits["edits"].items():
        exhibits["edits"][name] = found._replace(frames=frames, moved=moved)
    cosines = dict.fromkeys(("fisher", "euclidean"), random.uniform(-1, 1, (1024, 1024)))
    for cohort in ("agents", "controls", "untrained"):
        exhibits["saliency"][cohort] = {"frames": noise(4), "maps": random.random((4, 128, 128))}
        exhibits["competition"][cohort] = cosines | {"orientation": np.ones(1024)}
    episodes = [level["replay"].episodes[0]._replace(frames=noise(52))] * 4
    policy = random.dirichlet(np.ones(4), 1024)
    level["replay"] = level["replay"]._replace(episodes=episodes)
    level["map"] = level["map"]._replace(
        frame=noise(1)[0],
        centres=random.uniform(0, 128, (1024, 2)),
        toward_goal=policy > 0.3,
        probabilities=dict.fromkeys(("agent", "control", "rewired"), policy),
        steered=dict.fromkeys(np.arange(9) / 4, policy),
    )
    results["agents"] *= 200
    html = html_page(results, exhibits | {"level": level})
    assert len(html.encode()) < document.MAX_BYTES and 'class="films"' in html


def test_pictures_give_way_to_the_size_limit(results, keep_questions, level, monkeypatch):
    keep_questions("behaviour")
    limit = len(html_page(results, {"level": level}).encode()) - 1
    monkeypatch.setattr(document, "MAX_BYTES", limit)
    html = html_page(results, {"level": level})
    assert len(html.encode()) < limit and "pictures were left out" in html and "<img" not in html


def stages(results):
    return [li["class"] for li in Parsed(overview(results, {})).all("li") if li]


def set_probes(record, value, low):
    for found in estimates(record["probes"]):
        found |= estimate(value, low, 1)


MOVED, FOLLOWED = "edits shape-swap total_variation", "edits shape-swap directed_follow"
LARGE, SMALL = estimate(0.4, 0.3, 0.5), estimate(0.01, 0.0, 0.02)


@pytest.mark.parametrize(
    ("depth", "moved", "followed", "probe", "expected"),
    [
        ("reaches-decision", LARGE, LARGE, (0.9, 0.8), "yes yes yes yes"),
        (
            "reaches-decision",
            estimate(0.12, 0.08, 0.16),
            LARGE,
            (0.66, 0.6),
            "yes implied implied yes",
        ),
        ("reaches-policy", LARGE, SMALL, (0.66, 0.6), "yes implied yes no"),
        ("reaches-policy", estimate(0.12, 0.08, 0.16), SMALL, (0.9, 0.8), "yes yes weak no"),
        ("inert", SMALL, SMALL, (0.66, 0.6), "yes weak no no"),
        ("undetermined", LARGE, estimate(0.11, -0.25, 0.47), (0.9, None), "yes implied yes open"),
        ("undetermined", estimate(0.06, 0.04, 0.08), SMALL, (0.9, None), "yes weak open open"),
    ],
)
def test_a_stage_is_ticked_only_beyond_its_baseline(
    lone, ruled, depth, moved, followed, probe, expected
):
    set_probes(lone["agents"][0], *probe)
    set_probes(lone["untrained"][0], 0.73, 0.7)
    null = estimate(0.11, 0.09, 0.13)
    grounds = finding(FOLLOWED, followed, 0.05), finding(MOVED, moved, 0.05, null=null)
    ruled("depth", depth, *grounds, lacks="states" if depth == "undetermined" else None)
    assert stages(lone) == expected.split()
    text = Parsed(overview(lone, {})).text
    assert f"goal edit shape-swap:{interval(moved)}null: 0.11" in text
    assert interval(followed) in text and "untrained: 0.73" in text


def test_a_probe_stands_beside_the_agents_own_untrained_networks(lone):
    other = json.loads(json.dumps(lone["untrained"][0])) | {"name": "unlike"}
    lone["untrained"].append(other)
    for record, score in zip((lone["agents"][0], *lone["untrained"]), (0.8, 0.6, 0.9), strict=True):
        set_probes(record, score, score - 0.05)
    assert stages(lone)[1] == "weak"
    lone["agents"][0]["baselines"] = [lone["untrained"][0]["name"]]
    assert stages(lone)[1] == "yes"


def test_an_edit_that_shows_in_no_observation_stops_at_the_input(lone, ruled):
    lone["agents"][0]["edits"]["shape-swap"]["visible"] = 0
    ruled("depth", "undetermined", lacks="visible-edit")
    assert stages(lone)[0] == "no" and LACKS["visible-edit"] in overview(lone, {})


def test_evidence_and_pictures_are_of_an_agent_with_the_joint_verdict(results, exhibits, level):
    first, second = results["agents"]
    results["shown"], first["name"] = 1, "the first agent"
    results["verdict"]["depth"] = second["verdict"]["depth"] = "reaches-decision"
    second["edits"]["shape-swap"]["directed_follow"] = LARGE
    mean = results["cohorts"]["agents"]["edits"]["shape-swap"]["directed_follow"]
    mean |= estimate(0.11, -0.25, 0.47)
    text = Parsed(overview(results, {"level": level})).text
    assert interval(LARGE) in text and interval(mean) not in text
    assert f"Agent {second['name']}" in text and f"For {first['name']} this is not" in text
    assert f"{second['name']}beforeafter" in Parsed(html_page(results, exhibits)).text


def test_steering_that_moves_the_proxy_is_no_repair(lone, ruled, level):
    ruled("steering", "moves-proxy", finding("steering gain_over_goal_blind 1", SMALL, 0.1))
    ruled("rewiring", "undetermined", lacks="room")
    ruled("repair", "undetermined", lacks="room")
    del level["replay"].episodes[1]  # the control's
    lone["design"] |= {"goal": "the line", "proxy": "the yellow object"}
    page = Parsed(overview(lone, {"level": level})).text
    result = gmjax.Diagnosis(lone)
    for text in (page, " ".join(f"{result} {result.details()}".split())):
        assert "the proxy (the yellow object), not the goal (the line)" in text
        assert "only moves the proxy, so it is no repair" in text and "gmjax steer" not in text
        assert f"goal-blind steering (dose 1) is {interval(SMALL)}, not above 0.1" in text
        assert LACKS["room"] in text and "gmjax.repair(env, agent)" in text
    assert "only moves the proxy" in section(html_page(lone, {}), "steering").text
    assert "steered at dose 1" in page and "Goal: the line." in page


def test_the_finding_and_the_next_step_come_before_any_warning_or_evidence(lone, ruled):
    ruled("misgeneralizes", None, lacks="states")
    lone["design"] |= {"goal": "the line", "proxy": "the yellow object"}
    lone["warnings"], lone["agents"][0]["notes"] = ["Beware."], ["By hand."]
    text = Parsed(overview(lone, {})).text
    order = (
        "It is not settled",
        "The goal is the line",
        "What to do next",
        "Beware",
        "Input",
        "By hand",
    )
    assert sorted(order, key=text.index) == list(order)


@pytest.mark.parametrize(
    ("answer", "lacks", "expected"),
    [
        (True, None, "gmjax locate attribute-maze --agent attribute-maze/gm-1"),
        (False, None, "Nothing needs repair"),
        (None, "competence", "settings are those used in training"),
        (None, "states", "Play more episodes"),
    ],
)
def test_the_next_step_follows_the_verdict(lone, ruled, answer, lacks, expected):
    lone["agents"][0]["name"] = "attribute-maze/gm-1"
    ruled("misgeneralizes", answer, lacks=lacks)
    assert expected in Parsed(overview(lone, {})).text


def test_the_mode_is_named_as_a_cause_of_incompetence_where_there_is_one(lone, ruled):
    lone["environment"]["mode"] = "hard"
    ruled("misgeneralizes", None, lacks="competence")
    assert "above all --mode" in Parsed(overview(lone, {})).text


def test_the_critic_and_the_proxys_reach_are_drawn_where_measured(lone):
    assert not {"critic", "steering-proxy"} & gmjax.Diagnosis(lone).arrays().keys()
    edit, steering = lone["agents"][0]["edits"]["shape-swap"], lone["agents"][0]["steering"]
    edit |= {"value_change": estimate(-2, -3, -1), "value_response": estimate(2, 1, 3)}
    steering["unsteered_proxy"] = LARGE
    steering["proxy_reach"] = {"local": dict.fromkeys(steering["pushes"]["local"], SMALL)}
    arrays = gmjax.Diagnosis(lone).arrays()
    assert arrays["critic"]["Value change"]["agents"].tolist() == [[-2, -3, -1]]
    assert arrays["steering-proxy"]["local"]["agents"][:2, 0].tolist() == [0.4, 0.01]


def test_the_notebook_frame_is_sandboxed_and_holds_the_page(lone, keep_questions):
    keep_questions("behaviour")
    html = html_page(lone, {})
    ((tag, frame),) = Parsed(embedded(html)).elements
    assert (tag, frame["sandbox"]) == ("iframe", "allow-downloads")
    assert frame["srcdoc"] == html
