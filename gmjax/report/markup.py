"""HTML from parts. Every string is text, and is escaped, unless it is already `Html`."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from gmjax.report import tidy
from gmjax.results import Estimate, figure, interval

Cell = str | Estimate | None

_EXPONENT = re.compile(r"<svg.*?</svg>|<[^>]*>|(\d+(?:\.\d+)?e[-+]\d+)", re.S)


class Html(str):
    """Markup that this package made."""


def join(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(str(part)) for part in parts))


def tag(name: str, /, *children: str, **attributes: str) -> Html:
    """An element. `name` may end in classes, as in "div.grid.wide"; `aria_label` is aria-label."""
    name, *classes = name.split(".")
    attributes = ({"class": " ".join(classes)} if classes else {}) | attributes
    opening = name + "".join(f' {k.replace("_", "-")}="{escape(v)}"' for k, v in attributes.items())
    void = name in ("img", "input", "meta")  # of HTML; SVG has none
    return Html(f"<{opening}>" if void else f"<{opening}>{join(children)}</{name}>")


def spelled(cell: Cell) -> str:
    return interval(cell) if isinstance(cell, dict) else figure(None) if cell is None else str(cell)


def number(cell: Cell) -> Html:
    """An estimate's interval may go under its value."""
    if not isinstance(cell, dict):
        return join([spelled(cell)])
    value, _, bounds = interval(cell).partition(" ")
    return join([tag("b", value), " ", tag("span.bounds", bounds)])


def unbroken(html: Html) -> Html:
    """Marks each number with an exponent, at whose sign a browser would break the line."""
    return Html(_EXPONENT.sub(lambda x: tag("data", x[1], value=x[1]) if x[1] else x[0], html))


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    meanings: Sequence[str] = (),
    name: str = "table",
) -> Html:
    """A table that wraps to any width and can be saved as CSV; nothing if it has no rows.

    A row's meaning stands under its label, unless the row above has the same.
    """
    if not rows:
        return Html()
    body, meanings = [], meanings or [""] * len(rows)
    for (label, *cells), meaning, above in zip(rows, meanings, ["", *meanings], strict=False):
        note = tag("small", meaning) if meaning not in ("", above) else ""
        values = (tag("td", number(cell)) for cell in cells)
        body.append(tag("tr", tag("th", spelled(label), note, scope="row"), *values))
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header)))
    return tag("div.table", tag("table", head, tag("tbody", *body)), csv_link(name, header, rows))


def csv_link(name: str, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Html:
    """A column of estimates becomes three columns, with every digit."""

    def columns() -> Iterator[list[object]]:
        for title, *cells in zip(header, *rows, strict=True):
            if any(isinstance(cell, dict) for cell in cells):
                for part in ("value", "low", "high"):
                    values = (cell[part] if isinstance(cell, dict) else None for cell in cells)
                    yield [f"{title} {part}", *values]
            else:
                yield [title, *cells]

    return download(f"{name}.csv", "text/csv", "".join(tidy.lines(zip(*columns(), strict=True))))


def download(name: str, kind: str, content: str) -> Html:
    """The file is inside the link, so a page that travels alone still has it."""
    address = f"data:{kind};base64,{base64.b64encode(content.encode()).decode()}"
    return tag("a.download", f"Download {name}", href=address, download=name)


def slider(name: str, last: int, value: int) -> Html:
    # A browser that restored its place after Back would not tell the script.
    state = {"min": "0", "max": str(last), "value": str(value), "autocomplete": "off"}
    return tag("input", type="range", aria_label=name, **state)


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
