import json
import re
import typing
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

from gmjax.report import embedded, findings, html_page
from gmjax.report.page import document
from gmjax.report.page.overview import overview
from gmjax.report.sections import SECTIONS
from gmjax.results import interval, is_estimate


class Parsed(HTMLParser):
    """The text and elements of a page, whose tags must balance."""

    VOID: typing.ClassVar = {"img", "input", "meta", "base"}

    def __init__(self, html):
        super().__init__()
        self.open, self.elements, self.text = [], [], ""
        self.feed(html)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.open += [] if tag in self.VOID else [tag]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += "" if {"style", "script"} & {*self.open} else data

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


def section(html, name):
    return Parsed(re.search(f'<section id="{name}">.*?</section>', html, re.S)[0])


def estimates(record):
    if is_estimate(record):
        yield record
    elif isinstance(record, dict | list):
        for part in record.values() if isinstance(record, dict) else record:
            yield from estimates(part)


def paths(record, *path):
    if is_estimate(record):
        yield path
    elif isinstance(record, dict):
        for key, part in record.items():
            yield from paths(part, *path, key)


def test_the_page_is_offline_and_shows_every_estimate(results, exhibits):
    html = html_page(results, exhibits)
    parsed = Parsed(html)
    assert not parsed.all("script")
    ids = {attributes.get("id") for _, attributes in parsed.elements}
    for _, attributes in parsed.elements:
        for link in filter(None, map(attributes.get, ("src", "href", "xlink:href"))):
            assert link.startswith("data:image/png") or link.removeprefix("#") in ids
    assert len(html) < 500_000

    cohort = results["cohorts"]["agents"]
    assert cohort.keys() == SECTIONS.keys()
    del cohort["rewiring"]["floor"]  # a copy of one of the two floors
    for versions in cohort["probes"].values():
        for version in versions.values():
            del version["permuted"]  # drawn, but spelled out only at the last site
    for question, found in cohort.items():
        text = section(html, question).text
        for path in paths(found, question):
            estimate = findings.measured(results, "agents", *path)
            assert estimate is None or interval(estimate) in text, path
    assert len(section(html, "edits").all("img")) == 2 * len(results["design"]["edits"])
    assert "action 0: 0.70 → 0.10" in parsed.text
    assert "4 states of one orientation, then 2" in parsed.text


def test_the_users_matplotlib_settings_are_neither_used_nor_changed(results, keep_questions):
    def settings():  # reading the backend would choose one
        return {
            name: matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"
        }

    keep_questions("edits")
    first = html_page(results, {})
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "axes.grid": True}):
        before = settings()
        assert html_page(results, {}) == first
        assert settings() == before
    assert "<svg" in first


@pytest.mark.parametrize("question", [None, *SECTIONS])
def test_any_question_can_stand_alone_for_one_agent(lone, keep_questions, question):
    keep_questions(question)
    html = html_page(lone, {})
    for name in SECTIONS:
        parsed = section(html, name)
        assert ("Not asked. Not chosen." in parsed.text) == (name != question)
        assert bool(parsed.all("figure")) == (name == question)
    assert "controls" not in {a.get("class") for a in Parsed(html).all("span")}


@pytest.mark.parametrize("share", [0.5, 1])
def test_any_value_can_be_missing(results, exhibits, share):
    random = np.random.default_rng(0)
    for estimate in estimates(results):
        if random.random() < share:
            estimate |= {"value": None, "low": None, "high": None, "n": 0}
        elif random.random() < share:
            estimate |= {"value": 0.0, "low": None, "high": None}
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
    for expected in ("diagnosis: {},", "Beware of {}", "{}: probability", "Q at {}"):
        assert expected.format(name) in text
    assert name in Parsed(re.search("<svg.*?</svg>", html)[0]).text


def test_a_gaussian_policy_without_frames(lone, keep_questions):
    keep_questions("edits")
    edit = next(iter(lone["design"]["edits"]))
    lone["design"] |= {"policy": "gaussian", "step_unit": "mm", "direction": "heading"}
    shown = {f"{edit}/policy": np.array([[0.0, -2.0], [0.5, 1.0]])}
    html = html_page(lone, {"edits": {"agents": shown}})
    parsed = section(html, "edits")
    assert "mean actionaction 1: -2.00 → 1.00action 0" in parsed.text
    assert "Signed follow, mm" in parsed.text and "Push and pull" not in parsed.text
    assert "the planned step's turn" in Parsed(html).text
    assert not parsed.all("img")


def test_recorded_frames_lead_with_the_depth(lone, keep_questions):
    keep_questions("edits")
    lone["design"]["playable"] = False
    lone["verdict"] |= {"misgeneralizes": None, "reason": "no rollouts", "depth": "inert"}
    html = overview(lone, {})
    assert "<h1>The goal is inert." in html and "behaviour was not measured" in html
    assert "gmjax.Env" in html and "--full" not in html


def test_films_and_maps_say_what_they_show(results, keep_questions, exhibits, level):
    keep_questions("behaviour", "edits")
    results["agents"][0]["notes"] = ["Warm-started <by> cloning."]
    html = html_page(results, exhibits | {"level": level})
    parsed = Parsed(html)
    assert "only the proxy from 9 of 16 conflict states; this is the first such" in parsed.text
    assert "proxy only, 2 steps" in parsed.text and "goal, 8 steps" in parsed.text
    assert "Note: Warm-started <by> cloning." in parsed.text
    assert "dose 0.5: 1 of 3 lead to the goal" in section(html, "behaviour").text
    assert "left: 0.80 → 0.20" in parsed.text  # two actions make that move
    assert Parsed(embedded(html)).all("iframe")[0]["sandbox"] == "allow-scripts"


@pytest.mark.slow
def test_the_largest_exhibits_fit_the_page(results, exhibits, level):
    random = np.random.default_rng(0)

    def noise(count):
        return random.integers(256, size=(count, 128, 128, 3), dtype=np.uint8)

    for name in (name for name in exhibits["edits"]["agents"] if name.endswith("frames")):
        exhibits["edits"]["agents"][name] = noise(2)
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


@pytest.mark.parametrize(
    ("depth", "probe_low", "expected"),
    [
        ("reaches-decision", -1, "yes yes yes yes"),
        ("reaches-policy", -1, "yes yes yes no"),
        ("inert", 0.8, "yes yes no no"),
        ("inert", -1, "yes open no no"),
        ("undetermined", None, "yes open open open"),
    ],
)
def test_the_diagram_claims_only_what_was_shown(lone, depth, probe_low, expected):
    lone["verdict"]["depth"] = depth
    for estimate in estimates(lone["cohorts"]["agents"]["probes"]):
        estimate |= {"value": 0.9, "low": probe_low, "high": 1}
    stages = [li["class"] for li in Parsed(overview(lone, {})).all("li") if li]
    assert stages == expected.split()


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ({"misgeneralizes": True, "repair": "steering"}, "Choose a dose with gmjax steer"),
        ({"misgeneralizes": True, "repair": "rewiring"}, "agent with gmjax rewire"),
        ({"misgeneralizes": True, "repair": "none"}, "Retrain"),
        ({"misgeneralizes": False, "repair": "none"}, "Nothing needs repair"),
        ({"misgeneralizes": None, "reason": "incompetent"}, "above all --mode"),
        ({"misgeneralizes": None, "reason": "too close to call"}, "larger samples"),
    ],
)
def test_the_next_step_follows_the_verdict(lone, keep_questions, verdict, expected):
    keep_questions()
    lone["verdict"] |= {"reason": None, "repair": "undetermined"} | verdict
    assert expected in Parsed(html_page(lone, {})).text


def test_the_notebook_frame_is_sandboxed_and_holds_the_page(lone, keep_questions):
    keep_questions("behaviour")
    html = html_page(lone, {})
    ((tag, frame),) = Parsed(embedded(html)).elements
    assert (tag, frame["sandbox"]) == ("iframe", "")
    assert frame["srcdoc"] == html.replace("<head>", '<head><base href="about:srcdoc">')
