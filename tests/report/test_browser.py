"""The page in Chromium, driven through its debugging pipe."""

import base64
import io
import json
import os
import select
import shutil
import subprocess

import pytest
from PIL import Image

from gmjax.report import html_page

pytestmark = pytest.mark.slow

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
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
        return self("Runtime.evaluate", expression=expression)["result"].get("value")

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


@pytest.fixture
def tab(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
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
    tab(
        "Emulation.setDeviceMetricsOverride",
        width=360,
        height=780,
        deviceScaleFactor=1,
        mobile=True,
    )
    tab("Page.navigate", url=file.as_uri())
    while tab.receive().get("method") != "Page.loadEventFired":
        pass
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
