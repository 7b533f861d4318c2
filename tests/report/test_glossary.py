import re

import pytest

from gmjax.report import glossary, html_page
from gmjax.report.markup import tag
from gmjax.report.page.document import document
from tests.report.pages import Parsed, section


def names(text):
    return [term.name for term, *_ in glossary.uses(text)]


def listed(html):
    return re.findall("<dt>(.*?)</dt>", html)


def test_a_meaning_uses_only_the_terms_above_it():
    known = set()
    for term in glossary.TERMS:
        assert names(term.name) == [term.name] and term.name not in known
        known.add(term.name)
        assert set(names(term.meaning)) <= known, term.name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Doses at fc, in the bank's states.", ["dose", "fc", "bank"]),
        (
            "A null edit, a goal edit, the positive control",
            ["null edit", "edit", "positive control"],
        ),
        ("maze/control-0 is a Q-network; see edits.kl and website", []),
    ],
)
def test_terms_are_found_by_their_longest_whole_name(text, expected):
    assert names(text) == expected


def test_a_term_is_listed_where_it_first_appears_and_marked_once_in_each_section():
    html = document(
        "",
        tag("header", tag("p", "A site, a <site>."), tag("pre", "gmjax --bank x")),
        tag("section", tag("h2", "The bank"), tag("p", "The site fc."), id="later"),
    )
    first, later = html.split("</header>")
    assert listed(first) == ["site"] and first.count("<dfn") == 1
    assert listed(later) == ["goal", "proxy", "conflict split", "bank", "fc"]
    assert len(section(html, "later").all("dfn")) == 2
    assert "A site, a <site>.gmjax --bank x" in Parsed(html).text


def test_the_report_explains_each_of_its_terms_once(results, exhibits, level):
    explained = listed(html_page(results, exhibits | {"level": level}))
    assert len(explained) == len(set(explained))
    assert {"bank", "site", "fc", "pre", "dose", "steering", "threshold", "Q"} <= set(explained)
