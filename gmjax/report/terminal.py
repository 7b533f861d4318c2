"""Plain text that fits a terminal."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gmjax.report import findings, readings
from gmjax.report.markup import Cell, printable, spelled
from gmjax.results import COHORTS, Results
from gmjax.results.sentences import LACKS
from gmjax.results.verdicts import FIELDS

_WIDTH = 99
_CELL_WIDTH = 48  # so that the first column and any other fit side by side
_GAP, _LEAST_ROOM = 2, 24
_INDENT = 25


def summary(results: Results, arguments: findings.Arguments = ()) -> str:
    """The verdict with its evidence, the headline figures, what is open, and what to run next."""
    verdict = []
    for field, answer in findings.answers(results).items():
        text = answer.text + f" ({answer.agreement})" * bool(answer.agreement)
        if field == "misgeneralizes":
            verdict += [wrapped("", text), wrapped("  ", findings.gist(results))]
            verdict.append(wrapped("  ", answer.evidence))
        else:
            verdict.append(wrapped(f"  {answer.question}".ljust(_INDENT), text))
            verdict.append(wrapped(" " * _INDENT, answer.evidence))
    if "grounds" not in results["verdict"]:
        verdict += [wrapped("  - ", x) for x in readings.members(results)[0]["verdict"]["evidence"]]
    header, rows, _ = readings.headline(results)
    notes = readings.intervals_note(results, cohorts=COHORTS[:2]) + readings.starts_note(results)
    steps = ["Next:"]
    for advice, command in findings.next_steps(results, arguments):
        steps += [wrapped("  ", advice), f"    {printable(command)}" * bool(command)]
    parts = [
        [wrapped("", findings.setting(results)), wrapped("", findings.cues(results))],
        [wrapped(*remark) for remark in findings.remarks(results)],
        [*verdict, wrapped("", findings.whose_figures(results))],
        [table(header, rows), wrapped("", notes)] * bool(rows),
        [table(*findings.each_verdict(results)[:2])],
        _left_open(results),
        steps,
    ]
    return "\n\n".join("\n".join(filter(None, part)) for part in parts if part)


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


def wrapped(label: str, text: str) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, label, " " * len(label), break_on_hyphens=False)
    return wrapper.fill(printable(text))


def _left_open(results: Results) -> list[str]:
    """Each reason once, after all that it is the reason for."""
    reasons: dict[tuple[str, str], list[str]] = defaultdict(list)
    for question, reason in results["not_asked"].items():
        reasons["Not asked: ", reason].append(question)
    for member in results["agents"] + results["controls"]:
        for question, reason in member.get("not_asked", {}).items():
            reasons["Not asked: ", reason].append(f"{question} of {member['name']}")
        lacking = {field: findings.lacks(member["verdict"], field) for field in FIELDS}
        for lack in dict.fromkeys(filter(None, lacking.values())):
            fields = " and ".join(field for field in FIELDS if lacking[field] == lack)
            reasons["Undetermined: ", LACKS[lack]].append(f"{fields} of {member['name']}")
    return [wrapped(kind, f"{', '.join(x)}. {reason}") for (kind, reason), x in reasons.items()]
