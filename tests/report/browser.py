"""Chromium, driven through its debugging pipe."""

import base64
import contextlib
import io
import json
import os
import select
import subprocess
from pathlib import Path

from PIL import Image

HEIGHT = 800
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
        assert "result" in reply, reply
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

    def open(self, file, width=1280, unfold=True):
        self.look(width)
        self.events = []
        self("Page.navigate", url=file.as_uri())
        self.wait_for("Page.loadEventFired", 0)
        if unfold:
            self.unfold()

    def look(self, width, theme="light"):
        size = {"width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": width < 600}
        self("Emulation.setDeviceMetricsOverride", **size)
        self(
            "Emulation.setEmulatedMedia",
            features=[{"name": "prefers-color-scheme", "value": theme}],
        )

    def unfold(self):
        self.value("document.querySelectorAll('details').forEach(x => x.open = true)")

    def faults(self):
        return self.value(Path(__file__).with_name("faults.js").read_text("utf-8"))

    def complaints(self):
        return self.heard("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")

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


@contextlib.contextmanager
def browsing(chromium, profile):
    (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
    flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>/dev/null', "sh", chromium, *flags]
    with subprocess.Popen(command, stdin=its_input, stdout=its_output) as browser:
        os.close(its_input), os.close(its_output)
        try:
            yield Tab(commands, replies)
        finally:
            browser.terminate()
            os.close(commands), os.close(replies)
