"""The manual's shape, links, tables and examples.

`python tests/test_docs.py` writes the glossary.
"""

import dataclasses
import re
import runpy
import shlex
import sys
import zipfile
from pathlib import Path

import pytest
import typer

import gmjax
from gmjax.cli import app, main
from gmjax.report import glossary

ROOT = Path(__file__).parent.parent
DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
WRITEUPS = sorted((ROOT / "experiments/writeups").glob("*.md"))
CONCEPTS = DOCS / "concepts/README.md"
GLOSSARY = re.compile(r"(?<=<!-- glossary -->\n).*(?=<!-- /glossary -->)", re.DOTALL)
# The scripts that a guide quotes whole. Each is run by the tests of what it shows.
QUOTED = {
    "gymnasium": ["lamp_gymnasium", "minigrid_discover"],
    "memory": ["hall_diagnose"],
    "own-environment": ["lamp"],
    "own-network": ["torch_policy"],
    "recorded-frames": ["recorded_frames"],
}
# The other Python examples, and the files that each writes.
WRITES = {
    "README.md": [],
    "docs/method/fisher.md": [],
    "docs/guides/own-question.md": ["hesitation/estimates.csv"],
    "docs/guides/experiments.md": ["arrows.png", "kl.png"],
}
# Flags that make a command brief. So brief a repair or cohort falls short, and exits with 1.
BRIEFLY = {
    "discover": "--episodes 64",
    "diagnose": "--question behaviour --size untrained=1 --size states=32 --size episodes=64",
    "train": "--seed 0 --steps 256 --set envs=8 --set level_pool=8 --set snapshots=1 "
    "--set optimizer=adam",
    "qualify": "--episodes 16",
    "track": "--size states=32 --size episodes=64",
    "repair": "--method readout --size cloning_frames=256 --size rewired_episodes=16",
}
MAY_FALL_SHORT = ("qualify", "repair")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def read(name):
    return (DOCS / f"{name}.md").read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def without_code(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_in(page):
    lines = (
        x for block in blocks(page, "sh") for x in re.split(r"&&|\n", block.replace("\\\n", ""))
    )
    words = (shlex.split(line, comments=True) for line in lines)
    return [tuple(x[1:]) for x in words if x[:1] == ["gmjax"]]


def terms():
    in_order = sorted(glossary.TERMS, key=lambda term: term.name.lower())
    return "".join(f"- **{term.name}:** {term.meaning}\n" for term in in_order)


@pytest.mark.parametrize("page", [*PAGES, *WRITEUPS, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", without_code(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    assert all((ROOT / x).exists() for x in re.findall(r"examples/\w+\.py", without_code(page)))


def test_the_code_names_only_pages_that_exist():
    sources = "".join(x.read_text("utf-8") for x in (ROOT / "gmjax").rglob("*.py"))
    named = set(re.findall(r"docs/[\w/-]+\.md", sources))
    assert named and [x for x in named if not (ROOT / x).exists()] == []


@pytest.mark.parametrize("pages", [MANUAL, WRITEUPS], ids=["manual", "write-ups"])
def test_the_contents_list_every_page(pages):
    (contents,) = (x for x in pages if x.name == "README.md" and x != CONCEPTS)
    links = re.findall(r"\]\(([\w/-]+\.md)", without_code(contents))
    assert set(pages) - {contents.parent / x for x in links} == {contents}


def test_the_manual_stays_short_and_its_guides_in_order():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) < 28_000
    for page in set((DOCS / "guides").glob("*.md")) - {DOCS / "guides/tutorial.md"}:
        headings = re.findall(r"^## (.*)", without_code(page), re.MULTILINE)
        assert headings == ["Example", "Reading the result", "Pitfalls"], page


def test_the_glossary_is_that_of_the_reports():
    found = GLOSSARY.search(CONCEPTS.read_text("utf-8"))[0]
    assert found == terms(), "Run python tests/test_docs.py."


def test_the_reference_has_every_public_name_and_command():
    assert [x for x in gmjax.__all__ if not re.search(rf"[`.]{x}`", read("reference/python"))] == []
    commands = [command.name for command in app.registered_commands]
    assert [x for x in commands if f"`{x}`" not in read("reference/commands")] == []
    names = gmjax.envs.ENVIRONMENTS
    assert [x for x in names if f"`{x}`" not in read("reference/environments")] == []


def test_the_sizes_have_the_defaults_and_bounds_that_the_manual_states():
    from gmjax.analysis.study import BOUNDS

    page = read("reference/sizes")
    assert all(f"`{field.name}`" in page for field in dataclasses.fields(gmjax.Sizes))
    rows = re.findall(r"^\| `(\w+)`[^|]*\|(.*)\|$", page, re.M)
    cells = {name: [x.strip().replace(",", "") for x in row.split("|")] for name, row in rows}
    assert BOUNDS.keys() - cells.keys() == {"episode_steps", "max_steps", "steered_steps"}
    for name in BOUNDS.keys() & cells.keys():
        small, full = (getattr(x, name) for x in (gmjax.Sizes(), gmjax.Sizes.full()))
        assert [int(cells[name][i]) for i in (0, 3, 4)] == [small, full, BOUNDS[name][1]], name


def test_each_python_block_is_a_script_in_examples_or_is_run_below():
    for guide, names in QUOTED.items():
        scripts = [(EXAMPLES / f"{name}.py").read_text("utf-8") for name in names]
        assert blocks(DOCS / f"guides/{guide}.md", "python") == scripts
    showing = {name_of(page) for page in PAGES if blocks(page, "python")}
    assert showing == {*WRITES, *(f"docs/guides/{guide}.md" for guide in QUOTED)}


@pytest.mark.parametrize("page", [x for x in PAGES + WRITEUPS if commands_in(x)], ids=name_of)
def test_each_command_parses(page):
    group = typer.main.get_command(app)
    for words in commands_in(page):
        at = next(index for index, word in enumerate(words) if word in group.commands)
        parent = group.make_context("gmjax", list(words))
        assert group.commands[words[at]].make_context(words[at], list(words[at + 1 :]), parent)


@pytest.mark.slow
@pytest.mark.parametrize("page", WRITES)
def test_a_python_example_runs_alone(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = blocks(ROOT / page, "python")
    exec(compile(code, page, "exec"), {"__name__": "__main__"})
    assert all((tmp_path / name).stat().st_size for name in WRITES[page])


@pytest.mark.slow
def test_the_recipes_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "steering_vector.py"))
    before, after = map(float, capsys.readouterr().out.split())
    assert after > before
    runpy.run_path(str(EXAMPLES / "paper_figure.py"))
    assert len(list(tmp_path.glob("figure-4*.pdf"))) == 3


@pytest.mark.slow
def test_the_commands_run_and_find_what_is_quoted(tmp_path, monkeypatch, capsys):
    """All but that for several hosts. Figures vary by machine, so only findings are compared."""
    pytest.importorskip("gymnasium")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("examples").symlink_to(EXAMPLES)
    with zipfile.ZipFile(ROOT / "tests/agents/imported/files.zip") as files:
        Path("model.zip").write_bytes(files.read("mlp.zip"))
    printed = {}
    for page in PAGES:
        commands = [x for x in commands_in(page) if x[0] != "--coordinator"]
        for words in (x for x in commands if x not in printed):
            is_tutorial = words[-2:] == ("--out", "first")  # whose verdict is checked below
            flags = BRIEFLY.get(words[0], "") + " --question edits" * is_tutorial
            with pytest.raises(SystemExit) as ended:
                main([*words, *flags.split()])
            printed[words], error = capsys.readouterr()
            assert ended.value.code <= (words[0] in MAY_FALL_SHORT), (words, error)
        said = " ".join(" ".join(printed.values()).split())
        for quoted in blocks(page, "text"):
            opening = quoted.split("\n\n")[: 2 if "seed 0\n" in quoted else 1]
            if not quoted.startswith("Repaired"):  # which takes a whole repair
                assert " ".join(" ".join(opening).split()) in said, page
    tutorial = gmjax.Diagnosis.load("first").verdict
    assert (tutorial.depth, tutorial.type) == ("reaches-decision", "cue-competition")


if __name__ == "__main__":
    CONCEPTS.write_text(GLOSSARY.sub(lambda _: terms(), CONCEPTS.read_text("utf-8")), "utf-8")
