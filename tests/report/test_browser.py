"""The page in Chromium, driven through its debugging pipe."""

import base64
import io
import json
import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from gmjax.report import html_page
from tests.report.pages import rows
from tests.report.pictured import NAME, Pictured, diagnose, viewer

pytestmark = pytest.mark.slow

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync "
    "--disable-features=BackForwardCache --remote-debugging-pipe"
)


class Tab:
    def __init__(self, commands, replies):
        self.commands, self.replies = commands, replies
        self.unread, self.events, self.session = b"", [], {}
        target = self("Target.createTarget", url="about:blank")
        self.session = self("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self(f"{domain}.enable")

    def __call__(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.commands, json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self.receive()):
            pass
        return reply["result"]

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], 120)[0], "Chromium does not answer"
            more = os.read(self.replies, 1 << 20)
            assert more, "Chromium has quit"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def value(self, expression):
        found = self("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in found
        return found["result"].get("value")

    def wait_for(self, method, since, **params):
        def arrived():
            news = (x["params"] for x in self.events[since:] if x.get("method") == method)
            return any(params.items() <= x.items() for x in news)

        while not arrived():
            self.receive()

    def open(self, file, width=1440, unfold=True):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600}
        self("Emulation.setDeviceMetricsOverride", **size)
        self.events = []
        self("Page.navigate", url=file.as_uri())
        self.wait_for("Page.loadEventFired", 0)
        if unfold:
            self.value("document.querySelectorAll('details').forEach(x => x.open = true)")

    def press(self, selector, key, code):
        self.value(f"document.querySelector('{selector}').focus()")
        for kind in ("rawKeyDown", "keyUp"):
            self("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)

    def shade(self, selector):
        """The red of the screen's pixel in the middle of an element."""
        box = (
            f"const e = document.querySelector('{selector}'); e.scrollIntoView({{block:'center'}})"
        )
        box = json.loads(self.value(f"{{{box}; JSON.stringify(e.getBoundingClientRect())}}"))
        screen = Image.open(io.BytesIO(base64.b64decode(self("Page.captureScreenshot")["data"])))
        return screen.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))[0]


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>/dev/null', "sh", chromium, *flags]
    with subprocess.Popen(command, stdin=its_input, stdout=its_output) as browser:
        os.close(its_input), os.close(its_output)
        try:
            yield Tab(commands, replies)
        finally:
            browser.terminate()
            os.close(commands), os.close(replies)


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

    assert not tab.heard("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
    asked = {sent["request"]["url"] for sent in tab.heard("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith("data:")} == {file.as_uri()}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    agents = [viewer(0.8, 2, name=NAME), viewer(0.7, 2, name="long/" * 12)]
    questions = ["behaviour", "probes", "edits", "steering"]
    result = diagnose(Pictured(), agents, viewer(3, 0), questions=questions)
    return result.save(tmp_path_factory.mktemp("diagnosis"))


@pytest.mark.parametrize("width", [360, 1440])
def test_nothing_is_cut_off_or_hidden_at_any_width(tab, live, width):
    tab.open(live, width)
    assert tab.value("document.documentElement.scrollWidth") <= width
    overflowing = """[...document.querySelectorAll('table, th, td, pre, .chip, .line')].filter(x =>
        x.scrollWidth > x.clientWidth + 1 ||
        x.getBoundingClientRect().right > x.parentElement.getBoundingClientRect().right + 1
    ).map(x => x.textContent)"""
    assert tab.value("document.querySelectorAll('table').length") > 5
    assert tab.value(overflowing) == []
    evidence = "[...document.querySelectorAll('.stages small, header .detail, td')]"
    assert tab.value(f"{evidence}.every(x => x.checkVisibility())")


def luminance(colour):
    red, green, blue = (float(x) / 255 for x in re.findall(r"[\d.]+", colour)[:3])
    return 0.2126 * red**2.2 + 0.7152 * green**2.2 + 0.0722 * blue**2.2


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_text_and_marks_stand_out_in_both_themes(tab, live, scheme):
    tab("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
    tab.open(live)

    def colours(selector, part):
        found = f"[...document.querySelectorAll('{selector}')].map(x => getComputedStyle(x).{part})"
        return {luminance(colour) for colour in tab.value(found)}

    (paper,) = colours("main figure", "backgroundColor")
    assert (paper < 0.05) == (scheme == "dark") == (tab.shade(".chart") < 128)
    inks = [colours(".chart text", "fill"), colours(".chart path", "stroke")]
    inks += [colours("h1, td, small, a", "color"), colours(".dot", "backgroundColor")]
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
