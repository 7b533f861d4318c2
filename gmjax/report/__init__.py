"""A results record in; text for a terminal, or one offline HTML page, out."""

from gmjax.report.document import embedded, page
from gmjax.report.terminal import summary, table

__all__ = ["embedded", "page", "summary", "table"]
