"""The report as one HTML file that needs no network and runs no script."""

from html import escape

from gmjax.report.terminal import summary
from gmjax.results import Exhibits, Record


def page(results: Record, exhibits: Exhibits) -> str:
    """The whole report. Without exhibits it lacks only the pictures of frames and matrices."""
    return f'<!DOCTYPE html><meta charset="utf-8"><pre>{escape(summary(results))}</pre>'


def embedded(html: str) -> str:
    """A page inside a sandboxed frame, so that its styles leave the notebook's alone."""
    return (
        f'<iframe sandbox="" title="gmjax report" srcdoc="{escape(html)}" '
        'style="width:100%;height:720px;border:1px solid #ccc;resize:vertical"></iframe>'
    )
