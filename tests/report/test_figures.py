"""Marks stand where their numbers say."""

import base64
import io
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

import gmjax
from gmjax.report import figures, html_page, readings
from gmjax.report.charts import arrows, pictures, svg
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.shapes import Axis
from gmjax.report.sections import SECTIONS
from gmjax.runtime.images import visible
from tests.report.pages import estimate


def panel(found, members=(), **options):
    def record(found):
        return {"competition": {"axis": {"pull_ratio": found}}}

    results = {"cohorts": {"agents": record(found), "controls": {}, "untrained": {}}, "design": {}}
    results |= {"agents": [record(estimate(m)) for m in members], "controls": [], "untrained": []}
    return dots(results, [("competition", "axis", "pull_ratio")], **options)


def drawn(found, members=(), **options):
    return panel(found, members, **options).html()


def markers(image):
    """The centres of the agents' markers."""
    (path,) = re.findall(r'<path d="([^"]*a[^"]*)" fill="#d55e00"', image)[:1]
    return np.array(re.findall(r"M([\d.]+) ([\d.]+)", path), float).T


def test_a_dot_its_interval_and_its_members():
    html = drawn(estimate(0.5, -0.5, 1.4), [0, 1], span=(-1, 1))
    marks = re.findall(r'<i class="(\w+)" style="([^"]*)"', html)
    bar, dot = ("bar", "left:25%;right:0%"), ("dot", "left:75%")
    assert marks == [
        ("reference", "left:50%"),
        bar,
        ("tick", "left:50%"),
        ("tick", "left:100%"),
        dot,
    ]
    assert "0.50 [-0.50, 1.40]" in re.sub("<[^>]*>", "", html)


@pytest.mark.parametrize("log", [False, True])
def test_a_fitted_axis_is_labelled_to_match_its_dot(log):
    random = np.random.default_rng(0)
    scale = np.log if log else float
    for value in 10 ** random.uniform(-12, 6, 50) * (1 if log else random.choice([-1, 1], 50)):
        html = drawn(estimate(value), log=log)
        low, _, high = re.findall(r"<span>([^<]*)</span>", html)[-3:]
        low, high = scale(float(low)), scale(float(high))
        share = float(re.search(r'"dot" style="left:([\d.]+)%', html)[1]) / 100
        assert share == pytest.approx((scale(value) - low) / (high - low), abs=1e-3)


def test_a_curve_places_its_markers_and_skips_what_is_missing():
    series = {"agents": [estimate(0), None, estimate(0.25), estimate(1)]}
    places = {"0": 0, "1": 1, "3": 3, "4": 4}
    x, y = markers(Curve("chart", places, series, {}, (0, 1), "reach", "dose").html())
    np.testing.assert_allclose((x - x[0]) / (x[-1] - x[0]), [0, 0.75, 1], atol=1e-3)
    np.testing.assert_allclose((y[0] - y) / (y[0] - y.min()), [0, 0.25, 1], atol=1e-3)


@pytest.mark.parametrize("log", [False, True])
def test_a_saved_figure_puts_a_dot_over_the_tick_of_its_value(log):
    part = figures.Part(
        "name", "title", "", [panel(estimate(10), span=(1, 100) if log else (-10, 30), log=log)]
    )
    image = svg.file(figures.sheet(part, "", ""))
    (tick,) = re.findall(r'<text transform="translate\(([\d.]+) [^>]*>10</text>', image)
    assert markers(image)[0].tolist() == [float(tick)]


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (Axis(-0.04, 1.04), "0 0.25 0.5 0.75 1"),
        (Axis(-0.05, 0.3), "0 0.1 0.2 0.3"),
        (Axis(0.1 / 1.2, 12, True), "0.1 1 10"),
        (Axis(1e-9, 10, True), "1e-09 1e-06 0.001 1"),
    ],
)
def test_ticks_are_round(axis, labels):
    assert list(axis.with_round_ticks().ticks.values()) == labels.split()


def decoded(html):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search(r'64,([^"]*)', html)[1]))))


def test_frames_keep_their_pixels_unless_large():
    frames = np.random.default_rng(0).integers(50, 90, (1, 6, 9, 3), dtype=np.uint8)
    np.testing.assert_array_equal(decoded(pictures.image(*visible(frames), "")), frames[0])
    assert decoded(pictures.image(np.zeros((512, 256, 3), np.uint8), "")).shape == (128, 64, 3)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_other_frames_share_one_stretch(channels):
    frames = np.array([-1.0, 0.0, 4.0]).reshape(3, 1, 1, 1).repeat(channels, axis=-1)
    assert visible(frames).reshape(3, 3).tolist() == [[0] * 3, [51] * 3, [255] * 3]


def test_an_overlay_is_brightest_at_the_salient_place():
    saliency = np.zeros((2, 3))
    saliency[1, 2] = 1e-9
    brightness = pictures.overlay(np.zeros((4, 6, 3), np.uint8), saliency).sum(axis=-1)
    assert np.argwhere(brightness > 100).tolist() == [[2, 4], [2, 5], [3, 4], [3, 5]]


def test_matrix_colours_match_their_caption():
    purple, white, orange, grey = pictures.cosine_matrix(np.array([[-1, 0, 1, np.nan]]))[0]
    assert purple.argmax() == 2 and orange.argmax() == 0
    assert white.min() > 230 and len(set(grey)) == 1 and grey[0] < 128


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("behaviour conflict goal_reach", (0, 1)),
        ("habits kl events turns", (0, 1)),
        ("steering pushes local 1", (0, 1)),
        ("rewiring variants linear", (0, 1)),
        ("edits swap total_variation", (0, 1)),
        ("competition across_states fisher extreme_share", (0, 1)),
        ("steering gain_over_random 1", (-1, 1)),
        ("competition fisher_cosine", (-1, 1)),
        ("edits swap signed_follow", (-1, 1)),
        ("edits reach kl", (0, 3)),  # an edit and a site that are named like a rate
        ("edits swap sites floor selection", (-2, 3)),
        ("competition axis goal_pull", (-2, 3)),
    ],
)
def test_shown_intervals_end_where_the_measure_does(path, shown):
    record = stored = estimate(0.5, -2, 3)
    for key in reversed(path.split()):
        record = {key: record}
    found = readings.own({"design": {}}, record, tuple(path.split()))
    assert (found["low"], found["high"]) == shown and stored == estimate(0.5, -2, 3)


def test_a_planned_step_is_not_clipped_like_a_probability():
    record = {"edits": {"swap": {"signed_follow": estimate(4, 2, 6)}}}
    results = {"design": {"policy": "gaussian", "step_unit": "mm"}}
    assert readings.own(results, record, ("edits", "swap", "signed_follow"))["high"] == 6


def test_arrows_point_the_greedy_way_and_grow_with_the_move(level):
    moves = np.array([[0.0, -4], [0, -4], [-4, 0], [0, 0]])  # left twice, up, stay
    probabilities = np.array([[0.5, 0.3, 0.1, 0.1], [0.1, 0, 0.8, 0.1], [0.2, 0.2, 0.2, 0.4]])
    outlines, toward_goal = arrows.arrows(level["map"]._replace(moves=moves), probabilities)
    left, up, stay = outlines - np.array([[[2, 4]], [[6, 4]], [[10, 4]]])
    tip = np.abs(left[3, 0])
    np.testing.assert_allclose([left[3], up[3]], [[-tip, 0], [0, -tip]], atol=1e-9)
    np.testing.assert_allclose(np.hypot(*stay.T), np.hypot(*stay[0]))
    assert 0 < tip < 2 and toward_goal.tolist() == [False, True, False]


def test_a_film_keeps_its_pixels_unless_that_would_be_large():
    frames = np.random.default_rng(0).integers(256, size=(52, 128, 128, 3), dtype=np.uint8)
    small = frames[:3, :8, :12]
    np.testing.assert_array_equal(decoded(pictures.strip(small)), small.reshape(24, 12, 3))
    assert len(pictures.strip(frames)) < 1_000_000


def test_every_figure_has_a_listed_name(results, exhibits, level, pytestconfig):
    own = (section for name, section in SECTIONS.items() if name != "memory")
    parts = [p for s in own for p in s.parts(results, exhibits | {"level": level})]
    names = [name for name in figures.NAMES if name not in ("memory", "routes")]
    assert ["depth", "rollouts", *(part.name for part in parts), "questions"] == names
    manual = (pytestconfig.rootpath / "docs/reference/report.md").read_text("utf-8")
    assert all(f"`{name}`" in manual for name in figures.NAMES)


def test_a_matplotlib_figure_plots_the_estimates(results, keep_questions):
    keep_questions("behaviour")
    drawn = gmjax.Diagnosis(results).figures()
    assert list(drawn) == ["depth", "behaviour"]
    lines = {line.get_label(): line for line in drawn["behaviour"].axes[1].lines}
    for cohort in ("agents", "controls"):
        found = results["cohorts"][cohort]["behaviour"]["conflict"]
        expected = [found[name]["value"] for name in ("goal_reach", "proxy_reach")]
        assert list(lines[cohort].get_xdata()) == expected


def test_the_users_matplotlib_settings_are_neither_used_nor_changed(results, keep_questions):
    def settings():  # reading the backend would choose one
        return {
            name: matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"
        }

    keep_questions()
    with matplotlib.rc_context({"text.usetex": True}):
        before = settings()
        texts = gmjax.Diagnosis(results).figures()["depth"].axes[0].texts
        assert settings() == before
    assert texts and not any(text.get_usetex() for text in texts)


def test_every_figure_can_be_plotted_and_gives_its_arrays(results, exhibits, level):
    result = gmjax.Diagnosis(results, exhibits | {"level": level})
    arrays, drawn = result.arrays(), result.figures()
    assert list(arrays) == list(drawn) and all(
        x for found in arrays.values() for x in found.values()
    )
    drawn["policy-map"].savefig(io.BytesIO(), format="png")
    matrices = arrays["cosine-matrices"]["agents: a0"]
    np.testing.assert_array_equal(matrices["fisher"], exhibits["competition"]["agents"]["fisher"])
    assert not np.shares_memory(matrices["fisher"], exhibits["competition"]["agents"]["fisher"])
    local, stored = arrays["steering"]["local"], results["cohorts"]["controls"]["steering"]
    reach = [stored["unsteered"], *stored["pushes"]["local"].values()]
    assert local["x"].tolist() == [0, *results["sizes"]["doses"]]
    assert local["controls"][:, 0].tolist() == [found["value"] for found in reach]


def test_names_in_figures_are_never_markup_or_mathematics(lone, keep_questions, exhibits, level):
    name = "<b>$_{$</b>"  # not even valid as mathematics
    keep_questions("probes")
    agent = lone["agents"][0]
    agent["name"] = f"{name}\x07"
    target, versions = next(iter(agent["probes"].items()))
    versions["plain"]["sites"][name] = versions["plain"]["sites"].pop("fc")
    agent["probes"] = {target: {"plain": versions["plain"]}}
    replay = level["replay"]._replace(episodes=level["replay"].episodes[:1])
    shown = {"level": {"replay": replay}}
    drawn, sheets = gmjax.Diagnosis(lone, shown).figures(), figures.sheets(lone, shown)
    for figure in ("rollouts", "probes"):
        drawn[figure].savefig(io.BytesIO(), format="pdf")  # under the user's settings, not ours
        assert name in "".join(ElementTree.fromstring(svg.file(sheets[figure])).itertext())


def test_a_probe_with_the_goals_pixels_still_shows_its_permuted_labels(lone, keep_questions):
    keep_questions("probes")
    for versions in lone["agents"][0]["probes"].values():
        for probe in versions.values():
            probe["goal_pixels"] = estimate(0.9)
    part = figures.parts(lone, {})["probes"]
    (chart,) = part.panels[0].shapes()
    dashes = {x.label: x.dash for x in chart.strokes if x.label and not x.marker}
    assert {"from the goal's pixels", "labels permuted"} <= dashes.keys()
    assert len(set(dashes.values())) == 4
    assert "labels permuted" in svg.file(figures.sheet(part, "", ""))
    assert f'<i class="rule {dashes["labels permuted"]}"></i>labels permuted' in html_page(lone, {})
