"""Every kind of page in a browser, as a reader meets it."""

import dataclasses
import functools
import re
import shutil
from pathlib import Path

import pytest

import gmjax
from experiments import reproduce
from gmjax.report import glossary, html_page, repaired
from gmjax.report.markup import Html, tag
from gmjax.report.page.document import document
from gmjax.runtime import files
from tests.report.browser import HEIGHT, browsing
from tests.report.pages import rows
from tests.report.pictured import NAME, SIZES, Pictured, PicturedSlider, diagnose, viewer
from tests.toy import Corridor, weigher

pytestmark = pytest.mark.slow

# Pictures and discrete actions, as a game has; pictures and continuous ones, as a robot has.
TASKS = {
    "game": (Pictured(), viewer),
    "robot": (PicturedSlider(), functools.partial(viewer, continuous=True)),
    "no pictures": (Corridor(), weigher),
}
INKS = {"light": "rgb(29, 35, 42)", "dark": "rgb(230, 233, 237)"}
COMMANDS = ("diagnose", "locate", "repair", "track", "discover")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with browsing(chromium, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def run(command, env, make):
    # The faint paint gives the null edit figures with exponents.
    agent, control = make(0.8, 2, paint=1e-3, name=NAME), make(3, 0, name="long/" * 12)
    few = {"sizes": dataclasses.replace(SIZES, rewired_episodes=16), "progress": False}
    match command:
        case "diagnose":
            return diagnose(env, agent, control, questions=["behaviour", "edits", "steering"])
        case "locate":
            return gmjax.locate(agent, gmjax.make_bank(env, 48), controls=[control], progress=False)
        case "repair":
            return gmjax.repair(env, agent, methods=["readout"], from_scratch=False, **few)
        case "track":
            return gmjax.track(env, {NAME: {0: control, 1000: agent}}, **few)
        case "discover":
            return gmjax.discover(env, agent, episodes=48, progress=False)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def page(command, task):
        folder = tmp_path_factory.mktemp(command)
        result = run(command, *TASKS[task])
        if command == "repair":  # a toy's network cannot be stored, so only its page is
            files.write_text(folder / "report.html", repaired.html_page(result.results))
        else:
            result.save(folder)
        (file,) = folder.glob("*.html")
        return file

    return page


@pytest.fixture
def live(saved):
    return saved("diagnose", "game")


def bottoms(tab, selector):
    found = f"[...document.querySelectorAll('{selector}')]"
    return tab.value(f"{found}.map(x => x.getBoundingClientRect().bottom + scrollY)")


def assert_readable(tab, file):
    for width in (1280, 360):
        tab.open(file, width, unfold=False)
        (answer,) = bottoms(tab, "h1")
        assert 0 < answer < HEIGHT
        assert width == 360 or all(0 < step < HEIGHT for step in bottoms(tab, ".next"))
        tab.unfold()
        for theme in ("light", "dark"):
            tab.look(width, theme)
            assert tab.value("getComputedStyle(document.body).color") == INKS[theme]
            assert tab.faults() == [], (width, theme)
        assert not tab.complaints()
        asked = {sent["request"]["url"] for sent in tab.heard("Network.requestWillBeSent")}
        assert {url for url in asked if not url.startswith("data:")} == {file.as_uri()}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("task", TASKS)
def test_each_page_is_readable_at_both_widths_and_in_both_themes(tab, saved, task, command):
    assert_readable(tab, saved(command, task))
    assert tab.value("document.querySelectorAll('.terms dt').length")
    assert bottoms(tab, ".next") or command == "locate"
    if command == "diagnose":
        assert bool(bottoms(tab, ".reel img, .pick img")) == (task != "no pictures")


@pytest.fixture
def shipped(pytestconfig, tmp_path):
    def report(name):
        stored = pytestconfig.rootpath / "experiments" / "results" / "small" / f"{name}.json.gz"
        files.write_text(tmp_path / "report.html", html_page(reproduce.read(stored), {}))
        return tmp_path / "report.html"

    return report


def test_so_is_the_whole_report_of_a_shipped_robot(tab, shipped):
    assert_readable(tab, shipped("sort-zones"))


def test_the_first_screen_of_a_shipped_game_has_the_findings_and_the_next_step(tab, shipped):
    tab.open(shipped("attribute-maze"), unfold=False)
    for part in ("h1", ".next pre", ".stages", ".verdict > .finding:nth-of-type(2)"):
        assert 0 < max(bottoms(tab, part)) < HEIGHT, part
    assert tab.faults() == []


@pytest.mark.parametrize(
    ("fault", "markup"),
    [
        ("scrolls sideways", '<p style="width:500px">wide</p>'),
        ("cut off", '<p style="width:40px;overflow:hidden;white-space:nowrap">a long caption</p>'),
        ("spills over", '<figure style="width:60px;white-space:nowrap">a long caption</figure>'),
        ("broken number", '<p style="width:30px">12.3456</p>'),
        ("faint", '<p style="color:#999">grey</p>'),
        ("no picture", '<img src="data:image/png;base64,">'),
    ],
)
def test_each_kind_of_fault_would_be_found(tab, fault, markup, tmp_path):
    file = tmp_path / "faulty.html"
    file.write_text(document("", Html(markup)), "utf-8")
    tab.open(file, 360)
    assert [found.partition(":")[0] for found in tab.faults()] == [fault]


def test_a_number_does_not_break_in_its_exponent(tab, tmp_path):
    file = tmp_path / "numbers.html"
    lines = (tag("p", "it is 1.2e-05", style=f"width:{x}px") for x in range(40, 120, 4))
    file.write_text(document("", *lines), "utf-8")
    tab.open(file, 360)
    assert tab.faults() == []


def test_the_reader_picks_a_state_of_each_edit(tab, live):
    tab.open(live)
    shown = """[...document.querySelectorAll('.picks')].map(panel =>
        [...panel.querySelectorAll('.pick')].flatMap((x, i) => x.checkVisibility() ? [i] : []))"""
    assert tab.value(shown) == [[0], [0], [0]]
    for place in (1, 2, 3):
        tab.press(".picks :checked", "ArrowRight", 39)
        assert tab.value(shown) == [[place], [0], [0]]


def test_a_term_shows_its_meaning_when_it_is_focused(tab, live):
    tab.open(live, 360)
    tab("Emulation.setFocusEmulationEnabled", enabled=True)
    each = """Object.fromEntries([...document.querySelectorAll('header dfn')].map(term => {
        term.focus();
        const tip = getComputedStyle(term, '::after');
        const wide = document.documentElement.scrollWidth;
        return [term.textContent, [tip.content, parseFloat(tip.width), wide]];
    }))"""
    tips = tab.value(each)
    assert glossary.named("dose").meaning in tips["dose"][0]
    assert all(width > 120 and page == 360 for _, width, page in tips.values())


def test_the_page_works_offline_on_a_phone(tab, results, exhibits, level, tmp_path):
    results["agents"][0]["name"] = "<b>x</b>"
    file = tmp_path / "report.html"
    file.write_text(html_page(results, exhibits | {"level": level}), "utf-8")
    tab.open(file, 360)
    assert tab.value("document.documentElement.scrollWidth") == 360
    assert tab.value("document.querySelector('.reel small').innerText") == "<b>x</b>"

    dose = "document.querySelector('.doses .layer:not([hidden])').textContent"
    assert tab.value(dose) == "dose 1: 2 of 3 lead to the goal"
    tab.press(".doses input", "ArrowLeft", 37)
    assert tab.value(dose) == "dose 0.5: 1 of 3 lead to the goal"

    for key in [("End", 35), ("Home", 36), ("End", 35), ("ArrowLeft", 37)]:
        tab.press(".films input", *key)
    assert tab.value("document.querySelector('.films output').value") == "step 6"
    # The fourth frame of the long film, and the last of each short one.
    assert [tab.shade(f".reel:nth-child({n}) img") for n in (1, 2, 3)] == [50, 150, 0]

    assert not tab.complaints()
    asked = {sent["request"]["url"] for sent in tab.heard("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith("data:")} == {file.as_uri()}


def luminance(colour):
    red, green, blue = (float(x) / 255 for x in re.findall(r"[\d.]+", colour)[:3])
    return 0.2126 * red**2.2 + 0.7152 * green**2.2 + 0.0722 * blue**2.2


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_marks_stand_out_in_both_themes(tab, live, scheme):
    tab.open(live)
    tab.look(1280, scheme)

    def colours(selector, part):
        found = f"[...document.querySelectorAll('{selector}')].map(x => getComputedStyle(x).{part})"
        return {luminance(colour) for colour in tab.value(found)}

    (paper,) = colours("main figure", "backgroundColor")
    assert (paper < 0.05) == (scheme == "dark") == (tab.shade(".chart") < 128)
    inks = [colours(".chart path", "stroke"), colours(".dot", "backgroundColor")]
    assert all(inks)
    for ink in set.union(*inks):
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) > 3


def test_after_back_the_slider_and_its_map_agree(tab, live):
    tab.open(live)
    tab.press(".doses input", "End", 35)
    state = """[+document.querySelector('.doses input').value,
        [...document.querySelectorAll('.doses .layer')].findIndex(x => !x.hidden)]"""
    assert tab.value(state) == [8, 8]
    tab.open(live.with_name("figures") / "depth.svg", unfold=False)
    since = len(tab.events)
    tab.value("history.back()")
    tab.wait_for("Page.loadEventFired", since)
    tab("Runtime.evaluate", expression="new Promise(x => setTimeout(x, 300))", awaitPromise=True)
    slider, layer = tab.value(state)
    assert slider == layer


def test_a_page_that_travels_alone_gives_its_figures_and_tables(tab, live, tmp_path):
    tab.open(Path(shutil.copy(live, tmp_path)))
    tab(
        "Browser.setDownloadBehavior",
        behavior="allow",
        downloadPath=str(tmp_path),
        eventsEnabled=True,
    )
    for name in ("steering.svg", "verdicts.csv"):
        since, click = len(tab.events), f"document.querySelector('[download=\"{name}\"]').click()"
        tab("Runtime.evaluate", expression=click, userGesture=True)
        tab.wait_for("Browser.downloadProgress", since, state="completed")
    saved = live.with_name("figures") / "steering.svg"
    assert (tmp_path / "steering.svg").read_bytes() == saved.read_bytes()
    first = rows((tmp_path / "verdicts.csv").read_text("utf-8"))[0]
    assert (first["agent"], first["misgeneralizes"]) == (f"'{NAME}", "yes")
