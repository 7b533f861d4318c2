"""HTML from parts. Every string is text, and is escaped, unless it is already `Html`."""

from collections.abc import Iterable, Sequence
from html import escape


class Html(str):
    """Markup that this package made."""


def join(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """An element. `name` may end in classes, as in "div.grid.wide"; `aria_label` is aria-label."""
    name, *classes = name.split(".")
    attributes = ({"class": " ".join(classes)} if classes else {}) | attributes
    opening = name + "".join(f' {k.replace("_", "-")}="{escape(v)}"' for k, v in attributes.items())
    void = name in ("img", "input", "meta")
    return Html(f"<{opening}>" if void else f"<{opening}>{join(children)}</{name}>")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Html:
    """A table that scrolls sideways on a narrow screen; nothing if it has no rows."""
    if not rows:
        return Html()
    head = tag("tr", *(tag("th", cell, scope="col") for cell in header))
    body = (tag("tr", tag("th", row[0]), *(_cell(cell) for cell in row[1:])) for row in rows)
    return tag("div.scroll", tag("table", tag("thead", head), tag("tbody", *body)), tabindex="0")


def _cell(text: str) -> Html:
    """On a narrow screen an interval goes under its value."""
    value, bracket, bounds = str(text).partition("[")
    return tag("td", value, tag("span.bounds", bracket, bounds) if bracket else "")


def bullets(lines: Iterable[str]) -> Html:
    return tag("ul", *(tag("li", line) for line in lines))


def folded(title: str, *children: str, opened: bool = False) -> Html:
    state = {"open": ""} if opened else {}
    return tag("details", tag("summary", title), *children, **state) if any(children) else Html()


def panel(title: str, *children: str, note: str = "") -> Html:
    caption = tag("figcaption", tag("b", title), tag("small", note) if note else "")
    return tag("figure", caption, *children)


def grid(*panels: str) -> Html:
    return tag("div.grid", *panels) if any(panels) else Html()


def printable(text: str) -> str:
    """Names come from files. A control character would command a terminal, or spoil an SVG."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
