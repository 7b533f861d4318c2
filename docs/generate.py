"""The parts of the manual that come from the code, and the hooks that put them into the site.

`python docs/generate.py NAME` prints one of `PARTS`.
"""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import typer
from latex2mathml.converter import convert

import gmjax
from gmjax.cli import app
from gmjax.envs.robots.arm import ArmTask
from gmjax.envs.robots.robot import Robot
from gmjax.results.keys import table
from gmjax.results.measures import Each

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
PACKAGES = [f"gmjax{x}" for x in ("", ".agents", ".envs", ".training", ".analysis", ".kernels")]
# What the reference shows besides those packages' public names.
MODULES = ("gmjax.agents.importers", "gmjax.agents.wrap")
OTHERS = (
    *("gmjax.envs.brax.BraxEnv", "gmjax.analysis.locate.records.LocatedSite"),
    *("gmjax.analysis.qualification.Rule", "gmjax.analysis.qualification.qualify"),
)
# A link to a source file leads to the docstring in it that this names, unless its text names one.
SHOWN_FOR = {
    "analysis/qualification/scoring.py": "gmjax.analysis.qualification.Rule",
    "analysis/track/__init__.py": "gmjax.track",
}


def _docstring(name: str, members: bool = True, level: int = 3) -> str:
    options = [f"heading_level: {level}", *([] if members else ["members: false"])]
    return f"::: {name}\n    options:\n" + "".join(f"      {x}\n" for x in options)


def python() -> Iterator[str]:
    seen = []
    for package in map(importlib.import_module, PACKAGES):
        yield _docstring(package.__name__, members=False, level=2)
        for name in sorted(package.__all__, key=str.lower):
            public = getattr(package, name)
            if callable(public) and public not in seen:
                seen.append(public)
                yield _docstring(f"{package.__name__}.{name}")
    yield "## Other parts\n"
    yield from (_docstring(name, members=False) for name in MODULES)
    yield from map(_docstring, OTHERS)


def commands() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        arguments = [x.metavar or x.name.upper() for x in command.params if x.opts[0][0] != "-"]
        yield f"\n## `{' '.join(filter(None, ['gmjax', name, *arguments]))}`\n\n{command.help}\n"
        for flag in command.params:
            words = flag.opts + flag.secondary_opts if flag.opts[0][0] == "-" else []
            spelt = " ".join(filter(None, ["/".join(words), flag.metavar])) or flag.name.upper()
            has_default = flag.default is not None and flag.default is not False
            default = f" The default is `{flag.default}`." if has_default else ""
            yield f"- `{spelt}`: {flag.help or ''}{default}"


def measures() -> Iterator[str]:
    question = None
    for pattern, measure in table():
        first, *steps = (x.name.upper() if isinstance(x, Each) else x for x in pattern)
        if first != question:
            question = first
            yield f"\n### Under `{question}`\n\n| Key | Meaning | Unit |\n|---|---|---|"
        pooled = "" if measure.pooled in ("mean", "folds") else f" A {measure.pooled}."
        yield f"| `{'.'.join(steps)}` | {measure.meaning}{pooled} | {measure.unit} |"


def environments() -> Iterator[str]:
    yield "## Each environment\n"
    for env in map(gmjax.make, gmjax.envs.ENVIRONMENTS):
        yield f"### `{env.name}` {{#{type(env).__module__}}}\n\n{_prose(type(env))}\n"
        yield "| At small scale | Kind | Description |\n|---|---|---|"
        yield from (f"| `{x.name}` | {x.role} edit | {x.description} |" for x in env.edits)
        yield from (f"| `{x.name}` | test | {x.description} |" for x in env.behaviour_tests)
        yield ""
    for title, shared in {"All robot tasks": Robot, "All arm tasks": ArmTask}.items():
        yield f"### {title} {{#{shared.__module__}}}\n\n{_prose(shared)}\n"


def _prose(documented: type) -> str:
    return inspect.getdoc(documented) or ""


PARTS = {x.__name__: x for x in (python, commands, measures, environments)}


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Makes a page that reads well in the repository into one of the site."""

    def link(found: re.Match[str]) -> str:
        text, target = found[1], (Path(page.file.abs_src_path).parent / found[2]).resolve()
        if target.is_relative_to(DOCS):
            return found[0]
        path = target.relative_to(ROOT).as_posix()
        if text.startswith("`gmjax."):
            return f"[{text}][{text.strip('`')}]"
        if name := SHOWN_FOR.get(path.removeprefix("gmjax/")):
            return f"[{text}][{name}]"
        if path.startswith(("gmjax/envs/games/", "gmjax/envs/robots/")):
            return f"[{text}](#{path.removesuffix('.py').replace('/', '.')})"
        return f"{text} (`{path}`)"  # the site holds only the manual

    def equation(found: re.Match[str]) -> str:
        return f'<div class="equation">{convert(found[1], display="block")}</div>'

    markdown = re.sub(r"\[([^\[\]]+)\]\((\.\./[^)#]+)[^)]*\)", link, markdown)
    markdown = re.sub(r"\$\$(.+?)\$\$", equation, markdown)
    return re.sub(r"<!-- generated: (\w+) -->", lambda x: "\n".join(PARTS[x[1]]()), markdown)


class FencedExamples(griffe.Extension):
    """Shows a docstring's `>>>` lines as code, which Markdown would take for quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.M)
            obj.docstring.value = re.sub(
                r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.M
            )


if __name__ == "__main__":
    print("\n".join(PARTS[sys.argv[1]]()))
