"""`locate`'s answer where the place of loss was planted, and its words against its tables."""

import dataclasses
import functools
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from experiments import planted_memories
from gmjax.report import located as report
from gmjax.report.located import sentences
from gmjax.results import figure, interval
from tests import toy
from tests.report.pages import Parsed, downloads, estimate, rows, section

GOAL = "The goal (what the edit goal-across changes) is"


@dataclasses.dataclass(frozen=True)
class Deep(toy.Chain):
    """Its second layer has two names."""

    site_names = ("input", "one", "same", "two", "fc")

    def stage(self, params, site, x):
        return x if site in ("input", "same") else x @ params[site]

    def init_params(self, key):
        return deep(continuous=self.continuous).params


def deep(goal=3.0, decoy=3.0, *, one=1.0, two=1.0, scale=1.0, continuous=False):
    """`one` and `two` are what those layers pass of the goal. `scale` is the unit of the first."""
    agent = toy.weigher(goal, decoy, continuous=continuous, name="<deep>")
    layers = {"one": scale * np.diag([one, 1, 1, 1]), "two": np.diag([two, 1, 1, 1]) / scale}
    params = {x: agent.params[x] for x in ("fc", "policy")} | jax.tree.map(np.float32, layers)
    return gmjax.Agent(Deep(continuous), params, name=agent.name)


class NoProbes(toy.Corridor):
    probing = None


@functools.cache
def bank(kind=NoProbes):
    return gmjax.make_bank(kind(), 48)


def answer(agent, kind=NoProbes, **options):
    found = gmjax.locate(agent, bank(kind), exact=False, progress=False, **options)
    said = sentences.answer(found.results)
    assert " ".join(str(found).split()).startswith(said)
    return said.removeprefix(f"{GOAL} ")


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ({"one": 0.01}, "lost, mainly at one."),
        ({"two": 0.01}, "lost, mainly at two."),
        ({"two": 0.0}, "lost, mainly at two."),
        ({"one": 0.8, "two": 0.01}, "lost, mainly at two."),
        ({"two": 0.01, "scale": 1e-3}, "lost, mainly at two."),
        ({"goal": 0.03}, "lost, mainly after fc: it is there, but unread."),
        ({"goal": 0.0003, "decoy": 0.03}, "lost, mainly after fc: it is there, but unread."),
        (
            {"one": 0.1, "two": 0.1},
            "lost over several steps, most of all at one and at two.",
        ),
        ({"decoy": 2.0}, "not lost: it gets through to the policy."),
        ({"decoy": 0.0}, "not lost: it gets through to the policy."),
        # What one layer shrinks and the next restores is not lost there.
        ({"one": 0.001, "two": 1000.0, "decoy": 2.0}, "not lost: it gets through"),
        ({"one": 0.001, "two": 1000.0, "goal": 0.03}, "lost, mainly after fc"),
    ],
)
def test_the_planted_place_is_the_answer(planted, expected):
    assert answer(deep(**planted)).startswith(expected)


def test_a_choice_of_sites_says_only_what_it_can():
    assert answer(deep(one=0.01), sites=["input", "fc"]) == "lost, mainly between input and fc."
    assert answer(deep(one=0.01), sites=["two", "fc"]) == "lost, mainly on its way to two."


def test_without_a_proxy_edit_a_control_is_the_reference():
    robot = functools.partial(deep, continuous=True)
    controls = [robot(decoy=0.0)]
    assert answer(robot(two=0.01), toy.Slider, controls=controls) == "lost, mainly at two."
    assert answer(robot(0.03), toy.Slider, controls=controls).startswith("lost, mainly after fc")
    assert answer(robot(decoy=1.0), toy.Slider, controls=controls).startswith("not lost")
    # With neither, only a drastic fall is placed, and a weak response is left open.
    assert answer(robot(two=0.01), toy.Slider) == "lost, mainly at two."
    gradual = robot(one=0.3, two=0.3, goal=1.0)
    assert answer(gradual, toy.Slider) == "lost, but these measurements do not show where."
    assert answer(robot(two=0.3), toy.Slider).startswith("not shown to be lost")


@pytest.mark.slow
def test_a_goal_that_is_forgotten_is_told_from_one_that_is_kept_and_unread():
    def said(kind, **weights):
        agent = planted_memories.planted(kind)
        agent = agent.replace(params=agent.params | jax.tree.map(jnp.float32, weights))
        return " ".join(str(gmjax.locate(agent, states, exact=False)).split())

    env, keeper = planted_memories.Corridor(), planted_memories.planted("keeps")
    states = gmjax.make_bank(env, 24, agent=keeper)
    assert "into or through the agent's memory" in said("forgets slowly", on_mark=4)
    assert "there, but unread" in said("remembers without using")
    assert re.search("is not lost.*Every channel has a share of 0 at input", said("keeps"))


@pytest.mark.parametrize("kind", [NoProbes, pytest.param(toy.Slider, marks=pytest.mark.slow)])
def test_the_movement_is_that_of_a_diagnosis(kind):
    agent = toy.weigher(0.2, 0.7, continuous=kind is toy.Slider)
    own = gmjax.locate(agent, bank(kind), sites=["fc"], exact=False).signals[0]["movement"]
    sizes = gmjax.Sizes(untrained=1, episodes=8)
    found = gmjax.diagnose(kind(), agent, bank=bank(kind), questions="edits", sizes=sizes)
    expected = found.results["agents"][0]["edits"]["goal-across"]["movement"]
    assert 0.02 < own["value"] == pytest.approx(expected["value"], rel=1e-4)


@pytest.fixture(scope="module")
def found():
    """Two units of "one" see the goal. They nearly cancel, so either alone overshoots."""
    agent, one, two = deep(), np.eye(4, dtype=np.float32), np.eye(4, dtype=np.float32)
    one[:2, :2], two[:2, :2] = [[1.1, -1], [0.5, 0.5]], [[0.1, 1], [0.1, 1.1]]
    params = agent.params | {"one": one, "two": two}
    return gmjax.locate(agent.replace(params=params), bank(), ablate=["same"])


@pytest.fixture(scope="module")
def page(found):
    return report.page(found.results, found.activity)


def test_two_names_of_a_site_get_one_row(found, page):
    assert [site.same_as for site in found.values()] == [None, None, "one", None, None]
    assert found["same"].carriers == found["one"].carriers and found["same"].ablation
    files = downloads(Parsed(page))
    for name in ("locate-carriers.csv", "locate-sites-0.csv"):
        assert [row["site"] for row in rows(files[name])] == ["input", "one = same", "two", "fc"]
    assert len(re.findall("^(one|same)", str(found), re.M)) == 1


def test_a_wrapped_agent_without_a_hidden_layer_has_one_site_for_pre_and_fc():
    weights, example = np.eye(4, dtype=np.float32), np.zeros(4, np.float32)
    agent = gmjax.wrap_functions(lambda w, x: x @ w, lambda w, h: h[:, :3], weights, example)
    found = gmjax.locate(agent, bank(), exact=False, profile=False)
    # "pre" equals the input too, but only by its weights.
    assert [site.same_as for site in found.values()] == [None, None, "pre"]


def test_a_channel_that_does_nothing_is_no_top_channel(found, page):
    site = found["one"]
    assert site.patched.max() == 0 and site.top == {} and sorted(site.carriers) == [0, 1]
    assert rows(downloads(Parsed(page))["locate-carriers.csv"])[1]["top channel"] == "none"
    text = section(page, "locate-channels").text
    worst = figure(site.patched.min())
    assert "At one there is no top channel" in text
    assert f"Channel {site.patched.argmin()} at one has a share of {worst}" in text
    assert "2 of the 4 channels at one: {}, {}".format(*site.carriers) in text


def cells(row, column):
    return estimate(*(float(row[f"{column} {part}"]) for part in ("value", "low", "high")))


def test_the_sentences_agree_with_the_tables(found, page):
    parsed = Parsed(page)
    files, text = downloads(parsed), parsed.text
    steps = rows(files["locate-steps.csv"])
    columns = "goal-across", "decoy-across (the proxy edit)", "ratio"
    for own, other, ratio in ([cells(row, x)["value"] for x in columns] for row in steps):
        assert ratio == pytest.approx(own / other)
    worst = min(steps, key=lambda row: cells(row, "ratio")["value"])
    since, site = re.match(r"(\w+) to (\w+)", worst["step"]).groups()
    assert f"mainly at {site}." in text
    ratio = interval(cells(worst, "ratio"))
    assert f"From {since} to {site}, the change in activations keeps {ratio}" in text
    assert f"{ratio} times as much of its squared size (D_F)" in text

    sites = {row["site"].split()[0]: row for row in rows(files["locate-sites-0.csv"])}
    assert cells(sites[site], "kept") == cells(worst, "goal-across")
    qs = [cells(row, "Q")["value"] for row in sites.values()]
    assert re.search(
        f"Q is about the same .*: from {figure(min(qs))} at \\w+ to {figure(max(qs))} at", text
    )
    own, proxy, _ = (interval(cells(x, "movement")) for x in rows(files["locate-movement.csv"]))
    assert f"is {own}, against {proxy} for the proxy edit" in text

    reach = [interval(cells(row, "goal reach")) for row in rows(files["locate-zeroing-one.csv"])]
    rise = (
        "rises from {} to {}; with as many random channels, it is {}. That is no sign of a repair"
    )
    assert f"{rise}: random actions reach the goal in {{}}".format(*reach) in text
    assert "Proxy reach falls from" in text


def test_a_ratio_of_squared_sizes_is_not_called_one_of_lengths(found):
    loss = found.results["loss"]
    first = loss["steps"][0] | {"ratio": estimate(0.04, 0.02, 0.07)}
    text = " ".join(
        sentences.evidence(found.results | {"loss": loss | {"steps": [first], "at": [0]}})
    )
    assert "0.04 [0.02, 0.07] times the squared size" in text and "0.20 times its length" in text


def test_q_is_not_called_the_same_where_it_is_not(found):
    results = json.loads(json.dumps(found.results))
    results["signals"][0]["q"] = {"input": estimate(0.42), "two": estimate(0.012)}
    assert "runs from 0.012 at two to 0.42 at input. That gap" in sentences.q_range(results)


@pytest.mark.parametrize(
    ("intact", "ablated", "excess", "expected"),
    [
        (0.1, 0.9, -0.8, "rises .* Random actions reach only 0.30"),
        (0.9, 0.1, 0.8, "falls .* needs these channels"),
        (0.9, 0.1, 0.0, "falls .* may be general damage"),
        (0.9, 0.9, 0.0, "goes .* other channels may be enough"),
        (0.2, 0.2, 0.0, "goes .* little to lose"),
        (0.0, 0.0, 0.0, "goes .* shows nothing"),
        (0.0, 0.0, 0.3, "goes .* The random sets raise it"),
    ],
)
def test_every_outcome_of_zeroing_gets_its_sentence(intact, ablated, excess, expected):
    values = {"intact": intact, "ablated": ablated, "random": ablated + excess, "chance": 0.3}
    values |= {"excess_loss": excess, "change": ablated - intact}
    ablation = {name: estimate(x, x - 0.05, x + 0.05) for name, x in values.items()}
    assert re.search(
        expected, " ".join(sentences.zeroing("fc", {"ablation": ablation | {"cut": 0}}))
    )


def test_the_files_keep_every_digit(found, tmp_path):
    found.save(tmp_path)
    channels = rows((tmp_path / "locate-channels.csv").read_text())
    assert [float(x["patched"]) for x in channels if x["site"] == "one"] == [*found["one"].patched]
    assert sum(bool(x["carrier"]) for x in channels if x["site"] == "one") == 2
    table = rows((tmp_path / "locate-estimates.csv").read_text())
    values = {(x["cohort"], x["edit"], x["site"], x["measure"]): x["value"] for x in table}
    assert len(values) == len(table)
    expected = {
        ("", "kl"): found.kl,
        ("", "movement"): found.signals[0]["movement"],
        ("two", "kept"): found.signals[0]["kept"]["two"],
        ("one", "ablation.chance"): found["same"].ablation["chance"],
    }
    for place, known in expected.items():
        assert float(values["agents", "goal-across", *place]) == known["value"]


def test_the_summary_fits_a_screen_however_deep_the_network(found):
    results = json.loads(json.dumps(found.results))
    results["sites"] |= {f"more{index}": results["sites"]["fc"] for index in range(40)}
    lines = report.summary(results).splitlines()
    assert len(lines) < 35 and max(map(len, lines)) < 100
