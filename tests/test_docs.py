"""The manual's links and Python examples. Those quoted from examples/ have tests of their own."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", without_code(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.slow
def test_the_python_examples_run_in_order(tmp_path, monkeypatch):
    pytest.importorskip("brax")
    quoted = [file.read_text("utf-8") for file in (ROOT / "examples").glob("*.py")]
    monkeypatch.chdir(tmp_path)
    names, count = {"__name__": "__main__"}, 0
    for page in PAGES:
        for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            if not any(code in example for example in quoted):
                exec(compile(code, page.name, "exec"), names)
                count += 1
    assert count >= 12
    assert (tmp_path / "my-diagnosis" / "report.html").exists()
