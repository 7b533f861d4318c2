"""`gmjax compare`: several saved diagnoses in one table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from gmjax.cli import options
from gmjax.errors import InputError
from gmjax.runtime.files import as_json as to_json

if TYPE_CHECKING:
    from gmjax.results import Cohort


def compare(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Saved diagnoses, or their results.json.")
    ],
    label: Annotated[
        list[str] | None,
        typer.Option(help="A column's title, one for each DIR in order. By default, DIR itself."),
    ] = None,
    cohort: Annotated[
        str, typer.Option(help="Whose means to show: agents, controls or untrained.")
    ] = "agents",
    out: Annotated[
        Path | None, typer.Option(help="A folder for comparison.csv, .tex and .svg.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Compare saved diagnoses in one table, with units and intervals."""
    from gmjax.report import comparison

    labels = label or folders
    if len(labels) != len(folders):
        raise InputError(f"Give one --label for each of the {len(folders)} diagnoses, or none.")
    if len(set(labels)) < len(labels):
        raise InputError(f"{max(labels, key=labels.count)} is given twice.")
    rows = comparison.compare(dict(zip(labels, folders, strict=True)), cast("Cohort", cohort))
    saved = f"\n\nTable: {rows.save(out, overwrite)}" if out else ""
    print(to_json(rows) if as_json else f"{rows}{saved}")
