"""Explains the glossary's terms on a finished page, so that no writer of a page has to."""

import re
from collections.abc import Iterator

from gmjax.report import glossary
from gmjax.report.glossary import Term
from gmjax.report.markup import Html, tag

# Our own markup escapes every "<" and ">" that is no tag's, in attributes too.
_TAG = re.compile(r"(</?[^>]*>)")
_BLOCK = re.compile(r"(<(header|section)\b.*?</\2>)", re.S)
_MOST_OPEN = 8  # a longer list starts folded
_UNREAD = {"a", "button", "code", "pre", "svg"}  # files, commands and drawings
_UNMARKED = {"h1", "h2", "label", "summary"}  # headings, and what a click already operates
# A section that folds is long, so its list comes first. Any other has it last, like a footnote.
_FOLD = re.compile(r"<section[^>]*><details><summary>.*?</summary>", re.S)


def explained(body: Html) -> Html:
    """The header and each section list the terms that are new there.

    Any section may be read first, so in each one a term's first use also shows its meaning when
    it is pointed at, tapped or focused.
    """
    known: set[Term] = set()

    def block(found: re.Match[str]) -> str:
        used: dict[Term, bool] = {}
        html = "".join(_marked(found[0], used))
        new = [term for term in glossary.with_those_they_use(used) if term not in known]
        known.update(new)
        place = fold.end() if (fold := _FOLD.match(html)) else html.rindex("<")
        return html[:place] + _listed(new) + html[place:]

    return Html(_BLOCK.sub(block, body))


def _marked(html: str, used: dict[Term, bool]) -> Iterator[str]:
    """Enters each term in `used`, with whether it has been marked."""
    inside: list[str] = []
    for index, piece in enumerate(_TAG.split(html)):
        if index % 2:
            name = piece.strip("</>").partition(" ")[0]
            if name in _UNREAD | _UNMARKED:
                inside = inside[:-1] if piece.startswith("</") else [*inside, name]
        elif _UNREAD.isdisjoint(inside):
            done = 0
            for term, start, end in glossary.uses(piece):
                if not used.setdefault(term, False) and not inside:
                    tip = f"{term.name}: {term.meaning}"
                    yield piece[done:start]
                    yield tag("dfn", Html(piece[start:end]), tabindex="0", data_tip=tip)
                    done, used[term] = end, True
            piece = piece[done:]
        yield piece


def _listed(terms: list[Term]) -> Html:
    if not terms:
        return Html()
    entries = (tag("div", tag("dt", x.name), " ", tag("dd", x.meaning), " ") for x in terms)
    names = tag("span", ", ".join(term.name for term in terms))
    title = tag("summary", tag("b", "Words used here"), " ", names, " ")
    state = {"open": ""} if len(terms) <= _MOST_OPEN else {}
    return tag("details.terms", title, tag("dl", *entries), **state)
