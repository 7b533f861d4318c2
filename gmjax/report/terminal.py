"""Plain text that fits a terminal."""

import textwrap
from collections.abc import Sequence

from gmjax.report import findings
from gmjax.report.markup import printable
from gmjax.results import Record

_WIDTH = 99
_CELL_WIDTH = 46  # so that the first column and any other fit side by side
_GAP = "  "


def summary(results: Record) -> str:
    """The verdict, the headline figures, each agent's verdict, and what was left out."""
    agreement = findings.agreement(results, "misgeneralizes")
    verdict = [wrapped("", _with_note(findings.conclusion(results), agreement))]
    verdict += [
        wrapped(f"  {found.question:23}", _with_note(found.answer, found.agreement))
        for found in findings.findings(results)
    ]
    parts = [
        wrapped("", findings.setting(results)),
        "\n".join(wrapped("Warning: ", warning) for warning in results["warnings"]),
        "\n".join(wrapped("Note: ", note) for note in findings.notes(results)),
        "\n".join(verdict),
    ]
    header, rows = findings.beside_controls(results, findings.headline_paths(results))
    if rows:
        parts.append(f"{table(header, rows)}\n{wrapped('', findings.intervals_note(results))}")
    parts.append(table(*findings.each_verdict(results)))
    by_reason: dict[str, list[str]] = {}
    for question, reason in results["not_asked"].items():
        by_reason.setdefault(reason, []).append(question)
    skipped = (f"{', '.join(names)}. {reason}" for reason, names in by_reason.items())
    parts.append("\n".join(wrapped("Not asked: ", line) for line in skipped))
    return "\n\n".join(filter(None, parts))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. Those that do not fit continue below, beside the first column again."""
    cells = [[_pieces(cell) for cell in row] for row in (header, *rows)]
    widths = [
        max(len(piece) for cell in column for piece in cell) for column in zip(*cells, strict=True)
    ]
    blocks = [[0]]
    for column, width in enumerate(widths[1:], 1):
        if sum(widths[shown] + len(_GAP) for shown in blocks[-1]) + width > _WIDTH:
            blocks.append([0])
        blocks[-1].append(column)
    return "\n\n".join(
        "\n".join(
            _GAP.join("".join(row[c][line : line + 1]).ljust(widths[c]) for c in block).rstrip()
            for row in cells
            for line in range(max(len(row[c]) for c in block))
        )
        for block in blocks
    )


def _pieces(cell: str) -> list[str]:
    text = printable(cell)
    return [text[i : i + _CELL_WIDTH] for i in range(0, len(text), _CELL_WIDTH)] or [""]


def _with_note(text: str, note: str) -> str:
    return f"{text} ({note})" if note else text


def wrapped(label: str, text: str) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, label, " " * len(label), break_on_hyphens=False)
    return wrapper.fill(printable(text))
