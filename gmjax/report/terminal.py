"""Plain text that fits a terminal."""

import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gmjax.report import account, findings, readings
from gmjax.report.markup import Cell, printable, spelled
from gmjax.results import COHORTS, Results
from gmjax.results.sentences import listed

_WIDTH = 99
_HEIGHT = 31  # of a summary, which leaves a screen of 35 lines room for the command's own
_CELL_WIDTH = 48  # so that the first column and any other fit side by side
_GAP, _LEAST_ROOM = 2, 24
_INDENT = 23
_NO_RATIO = (
    " The ratio is the agents' figure over the controls'. It is left out for a cosine, where the "
    "controls' is not positive, and for Q where that is far from twice the KL."
)
# An interval stays on its estimate's line, and a size on its flag's.
_UNBROKEN = re.compile(r" \[[-\d.e%]+, [-\d.e%]+\]|--size ")


def summary(results: Results, arguments: findings.Arguments = ()) -> str:
    """The finding, its grounds and what to run next, on one screen.

    To fit, it gives up the notes on how the agents were trained, and then the blank lines. It never
    gives up a warning.
    """
    steps = findings.next_steps(results, arguments)
    onward = [step(label, *x) for label, x in zip(("Next", "Then"), steps, strict=False)]
    warnings = [paragraph("Warning", text) for text in _merged(results)]
    notes = [paragraph("Note", text) for text in findings.notes(results)]
    pointer = ["Note: The report has notes on how the agents were trained."] * bool(notes)

    def laid_out(remarks: list[str], gap: str) -> str:
        parts = [
            [wrapped("", findings.setting(results))],
            [wrapped("", account.lead(results))],
            *([paragraph(*x)] for x in account.paragraphs(results)),
            [*warnings, *remarks],
            onward,
        ]
        return gap.join("\n".join(filter(None, part)) for part in parts if part)

    layouts = [laid_out(x, gap) for gap in ("\n\n", "\n") for x in (notes, pointer)]
    return next((text for text in layouts if text.count("\n") < _HEIGHT), layouts[-1])


def details(results: Results) -> str:
    """Each answer with the comparison that decided it, the tables, and all that is left open."""
    verdict = []
    for answer in findings.answers(results).values():
        text = answer.text + f" ({answer.agreement})" * bool(answer.agreement)
        verdict.append(wrapped(answer.question.ljust(_INDENT), text))
        verdict.append(wrapped(" " * _INDENT, answer.evidence))
    if "grounds" not in results["verdict"]:
        verdict += [wrapped("  - ", x) for x in readings.members(results)[0]["verdict"]["evidence"]]
    header, rows, meanings = readings.headline(results)
    key = {str(row[0]).split(",")[0]: x for row, x in zip(rows, meanings, strict=True)}
    lacks_ratio = header[-1] == "ratio" and any(all(x[:-1]) and not x[-1] for x in rows)
    notes = readings.intervals_note(results, cohorts=COHORTS[:2]) + readings.starts_note(results)
    parts = [
        [wrapped("", findings.cues(results)), *(wrapped(*x) for x in findings.remarks(results))],
        [*verdict, wrapped("", findings.whose_figures(results))],
        [table(header, rows), wrapped("", notes + _NO_RATIO * lacks_ratio)] * bool(rows),
        [paragraph(name, meaning) for name, meaning in key.items()],
        [table(*findings.each_verdict(results)[:2])],
        _left_open(results),
    ]
    return "\n\n".join("\n".join(filter(None, part)) for part in parts if any(part))


def table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Aligned columns. Those that do not fit continue below, beside the first column again."""
    cells = [[printable(spelled(cell)) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(cell_len, column)), _CELL_WIDTH) for column in zip(*cells, strict=True)]
    room = _WIDTH - sum(widths[1:]) - _GAP * len(widths[1:])
    if room >= max([_LEAST_ROOM, *(cell_len(word) for row in cells for word in row[0].split())]):
        widths[0] = min(widths[0], room)  # labels wrap between words, to keep the table whole
    blocks = [[0]]
    for column, width in enumerate(widths[1:], 1):
        if sum(widths[shown] + _GAP for shown in blocks[-1]) + width > _WIDTH:
            blocks.append([0])
        blocks[-1].append(column)
    output = io.StringIO()
    console = Console(file=output, width=2 * _WIDTH, color_system=None, force_jupyter=False)
    for block in blocks:
        columns = (Column(max_width=widths[column] or None, overflow="fold") for column in block)
        grid = Table.grid(*columns, padding=(0, _GAP, 0, 0))
        for row in cells:
            grid.add_row(*(Text(row[column]) for column in block))
        console.print(grid, "")
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).rstrip()


def wrapped(label: str, text: str, indent: int | None = None) -> str:
    """Later lines start under the text's first word, or else at `indent`."""
    margin = " " * (len(label) if indent is None else indent)
    whole = _UNBROKEN.sub(lambda found: found[0].replace(" ", "\0"), printable(text))
    lines = textwrap.TextWrapper(_WIDTH, label, margin, break_on_hyphens=False).fill(whole)
    return lines.replace("\0", " ")


def paragraph(title: str, text: str) -> str:
    return wrapped(f"{title}: ", text, _GAP)


def step(label: str, advice: str, command: str = "") -> str:
    """The command is never wrapped, so that it can be copied."""
    return paragraph(label, advice) + f"\n    {printable(command)}" * bool(command)


def _merged(results: Results) -> list[str]:
    """The warnings. Of those that differ only in the agent and the figures, the first."""
    names = sorted({str(x["name"]) for x in results["agents"] + results["controls"]}, key=len)
    anyone = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, reversed(names)))})(?!\w)")
    alike: dict[str, list[str]] = defaultdict(list)
    for text in dict.fromkeys(results["warnings"]):
        pattern = re.sub(r"(?<![\w=])[0-9][0-9.,]*", "", anyone.sub("", text))
        alike[pattern if anyone.search(text) and "=" not in text else text].append(text)
    more = " The report has a similar warning for {} more of the agents and controls."
    return [first + more.format(len(rest)) * bool(rest) for first, *rest in alike.values()]


def _left_open(results: Results) -> list[str]:
    """Each reason once, after all that it is the reason for."""
    reasons: dict[tuple[str, str], list[str]] = defaultdict(list)
    for question, reason in results["not_asked"].items():
        reasons["Not asked: ", reason].append(question)
    for member in results["agents"] + results["controls"]:
        for question, reason in member.get("not_asked", {}).items():
            reasons["Not asked: ", reason].append(f"{question} of {member['name']}")
        asked = findings.applicable(member["verdict"])
        lacking = {field: findings.lacks(member["verdict"], field) for field in asked}
        for lack in dict.fromkeys(filter(None, lacking.values())):
            fields = listed([field for field in asked if lacking[field] == lack])
            why = findings.why_open(results, member, lack)
            reasons["Undetermined: ", why].append(f"{fields} of {member['name']}")
    return [wrapped(kind, f"{'; '.join(x)}. {reason}") for (kind, reason), x in reasons.items()]
