"""Reading a page, and making up what goes on it."""

import base64
import csv
import io
import re
import typing
from html.parser import HTMLParser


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


def downloads(parsed):
    """The text of each file that the page offers, by name."""
    links = (link for link in parsed.all("a") if "download" in link)
    return {x["download"]: base64.b64decode(x["href"].split(",")[1]).decode() for x in links}


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def estimate(value, low=None, high=None):
    return {"value": value, "low": low, "high": high, "n": 40}


def finding(path, found, threshold, **baselines):
    above = True if found["low"] > threshold else False if found["high"] < threshold else None
    beside = [{"label": label, "estimate": x} for label, x in baselines.items()]
    made = {"path": path.split(), "estimate": found, "threshold": threshold, "above": above}
    return made | {"baselines": beside}
