"""The manual's links, tables and Python examples. Those quoted from examples/ have their own tests.

`python tests/test_docs.py` writes the generated table.
"""

import dataclasses
import re
from pathlib import Path

import pytest

import gmjax
from gmjax.results.keys import table
from gmjax.results.measures import Each

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
WRITEUPS = sorted((ROOT / "experiments/writeups").glob("*.md"))
GENERATED = re.compile(r"(?<=<!-- measures -->\n).*(?=<!-- /measures -->)", re.DOTALL)
# Each block of these pages runs alone: the files that it writes, and the most lines it may have.
GUIDES = {
    ("tutorial", 0): ([], 10),
    ("own-question", 0): (["hesitation/estimates.csv"], 19),
    ("repair", 0): (["repair-trial/repair.json"], 10),
    ("experiments", 0): (["arrows.png", "kl.png"], 24),
    ("experiments", 1): (["figure-4a.pdf", "figure-4bc.pdf", "figure-4d.pdf"], 14),
    ("experiments", 2): ([], 24),
}


def read(name):
    return (DOCS / f"{name}.md").read_text("utf-8")


def python_in(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def measures():
    lines, question = [], None
    for pattern, measure in table():
        first, *steps = (x.name.upper() if isinstance(x, Each) else x for x in pattern)
        if first != question:
            question = first
            lines += ["", f"| Under `{question}` | Meaning | Unit |", "|---|---|---|"]
        pooled = "" if measure.pooled in ("mean", "folds") else f" A {measure.pooled}."
        lines.append(f"| `{'.'.join(steps)}` | {measure.meaning}{pooled} | {measure.unit} |")
    return "\n".join([*lines, "", ""])


@pytest.mark.parametrize(
    "page", [*PAGES, *WRITEUPS, ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", without_code(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_contents_list_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)", read("README")))
    assert {page.name for page in DOCS.glob("*.md")} - listed == {"README.md"}


def test_the_list_of_measures_is_what_the_table_gives():
    assert GENERATED.search(read("results"))[0] == measures(), "Run python tests/test_docs.py."


def test_the_reference_has_every_public_name_and_command():
    from gmjax.cli import app

    assert [x for x in gmjax.__all__ if not re.search(rf"[`.]{x}\b", read("python"))] == []
    commands = [command.name or command.callback.__name__ for command in app.registered_commands]
    assert [x for x in commands if f"| `gmjax {x}" not in read("commands")] == []


def test_the_sizes_have_the_defaults_and_bounds_that_the_manual_states():
    from gmjax.analysis.study import BOUNDS

    rows = re.findall(r"^\| `(\w+)`[^|]*\|(.*)\|$", read("diagnosis").split("## Sizes")[1], re.M)
    cells = {name: [x.strip().replace(",", "") for x in row.split("|")] for name, row in rows}
    assert cells.keys() == {field.name for field in dataclasses.fields(gmjax.Sizes)}
    for name, (_, most) in BOUNDS.items():
        small, full = (getattr(x, name) for x in (gmjax.Sizes(), gmjax.Sizes.full()))
        assert [int(cells[name][i]) for i in (0, 3, 4)] == [small, full, most], name


@pytest.mark.slow
@pytest.mark.parametrize(("page", "index"), GUIDES)
def test_a_guide_runs_alone(page, index, tmp_path, monkeypatch):
    code, (files, most_lines) = python_in(read(page))[index], GUIDES[page, index]
    assert len(code.splitlines()) <= most_lines
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page, "exec"), {"__name__": "__main__"})
    assert all((tmp_path / name).stat().st_size for name in files)


@pytest.mark.slow
def test_the_other_python_examples_run_in_order(tmp_path, monkeypatch):
    pytest.importorskip("brax")
    tested = [file.read_text("utf-8") for file in (ROOT / "examples").glob("*.py")]
    tested += [python_in(read(page))[index] for page, index in GUIDES]
    monkeypatch.chdir(tmp_path)
    names, count = {"__name__": "__main__"}, 0
    for page in PAGES:
        for code in python_in(page.read_text("utf-8")):
            if not any(code in example for example in tested):
                exec(compile(code, page.name, "exec"), names)
                count += 1
    assert count >= 12
    assert (tmp_path / "my-diagnosis" / "report.html").exists()


if __name__ == "__main__":
    (DOCS / "results.md").write_text(GENERATED.sub(lambda _: measures(), read("results")), "utf-8")
