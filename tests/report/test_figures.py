"""Marks stand where their numbers say."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from gmjax.report import pictures
from gmjax.report.curves import curve
from gmjax.report.intervals import dots


def estimate(value, low=None, high=None):
    return {"value": value, "low": low, "high": high, "n": 3}


def drawn(found, members=(), **options):
    results = {"cohorts": {"agents": {"x": found}}, "agents": [{"x": estimate(m)} for m in members]}
    return dots(results, "title", {"row": ["x"]}, **options)


def test_a_dot_its_interval_and_its_members():
    html = drawn(estimate(0.5, -0.5, 1.4), [0, 1], span=(-1, 1))
    marks = re.findall(r'<i class="(\w+)" style="([^"]*)"', html)
    bar, dot = ("bar", "left:25%;right:0%"), ("dot", "left:75%")
    assert marks == [bar, ("tick", "left:50%"), ("tick", "left:100%"), dot]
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
    svg = curve("chart", places, series, {}, span=(0, 1), x_label="dose")
    x, y = np.array(re.findall(r'x="([\d.]+)" y="([\d.]+)" style="fill: #d55e00', svg), float).T
    np.testing.assert_allclose((x - x[0]) / (x[-1] - x[0]), [0, 0.75, 1], atol=1e-3)
    np.testing.assert_allclose((y[0] - y) / (y[0] - y.min()), [0, 0.25, 1], atol=1e-3)


def decoded(html):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search(r'64,([^"]*)', html)[1]))))


def test_frames_keep_their_pixels_unless_large():
    frames = np.random.default_rng(0).integers(50, 90, (1, 6, 9, 3), dtype=np.uint8)
    np.testing.assert_array_equal(decoded(pictures.image(*pictures.visible(frames), "")), frames[0])
    assert decoded(pictures.image(np.zeros((512, 256, 3), np.uint8), "")).shape == (128, 64, 3)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_other_frames_share_one_stretch(channels):
    frames = np.array([-1.0, 0.0, 4.0]).reshape(3, 1, 1, 1).repeat(channels, axis=-1)
    assert pictures.visible(frames).reshape(3, 3).tolist() == [[0] * 3, [51] * 3, [255] * 3]


def test_an_overlay_is_brightest_at_the_salient_place():
    saliency = np.zeros((2, 3))
    saliency[1, 2] = 1e-9
    brightness = pictures.overlay(np.zeros((4, 6, 3), np.uint8), saliency).sum(axis=-1)
    assert np.argwhere(brightness > 100).tolist() == [[2, 4], [2, 5], [3, 4], [3, 5]]


def test_matrix_colours_match_their_caption():
    purple, white, orange, grey = pictures.cosine_matrix(np.array([[-1, 0, 1, np.nan]]))[0]
    assert purple.argmax() == 2 and orange.argmax() == 0
    assert white.min() > 230 and len(set(grey)) == 1 and grey[0] < 128
