"""What `locate` found: a summary for the terminal, a page, figures and CSV files."""

from pathlib import Path
from typing import TYPE_CHECKING

from gmjax.report import terminal, tidy
from gmjax.report.charts import plots, svg
from gmjax.report.located import charts, sentences, tables
from gmjax.report.located.charts import Activity
from gmjax.report.located.layout import page
from gmjax.report.located.tables import Results
from gmjax.runtime.files import PathLike, atomic_set, require_vacant, write_json, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["FILES", "figures", "page", "save", "summary"]

_FIGURE_FILES = {name: f"figures/{name}.svg" for name in charts.NAMES}
FILES = ("locate.json", "locate.html", *tables.FILES, *_FIGURE_FILES.values())
_MOST_ROWS = 9  # of the terminal's table: the paper's IMPALA has as many sites


def save(folder: PathLike, results: Results, activity: Activity, overwrite: bool = False) -> Path:
    """Writes locate.json, locate.html, two CSV files and figures/locate-*.svg, all or none.

    Args:
        folder: Where to write them.
        results: `Located.results`.
        activity: `Located.activity`.
        overwrite: Whether earlier files may be replaced.

    Returns:
        The page's path.
    """
    written = require_vacant(folder, FILES, overwrite)[1]
    with atomic_set(folder, FILES) as draft:
        write_json(draft / FILES[0], results)
        write_text(draft / FILES[1], page(results, activity))
        for name, lines in tables.FILES.items():
            tidy.write(draft / name, lines(results))
        for name, part in charts.parts(results, activity).items():
            write_text(draft / _FIGURE_FILES[name], svg.file(charts.sheet(results, part)))
    return written


def figures(results: Results, activity: Activity) -> dict[str, "Figure"]:
    parts = charts.parts(results, activity)
    return {name: plots.figure(charts.sheet(results, part)) for name, part in parts.items()}


def summary(results: Results) -> str:
    """The answer, its evidence, and a row for each site, in one screen."""

    def paragraph(*lines: str) -> str:
        return terminal.wrapped("", " ".join(filter(None, lines)))

    header, rows = tables.brief(results)
    left_out = f"The page has {len(rows) - _MOST_ROWS} more sites." * (len(rows) > _MOST_ROWS)
    key = paragraph(sentences.table_key(results), sentences.bypassed(results), left_out)
    parts = [
        paragraph(sentences.answer(results)),
        paragraph(*sentences.evidence(results)),
        f"{key}\n{terminal.table(header, rows[:_MOST_ROWS])}" if rows else "",
        *(paragraph(*sentences.zeroing(*x)) for x in tables.ablated(results).items()),
        "\n".join(
            [
                *(terminal.wrapped("Note: ", note) for note in results["notes"]),
                paragraph(sentences.setting(results)),
            ]
        ),
    ]
    return "\n\n".join(filter(None, parts))
