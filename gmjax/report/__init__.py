"""A results record in; text for a terminal, one offline HTML page, figures or a CSV file out."""

from gmjax.report.document import embedded, page
from gmjax.report.terminal import summary, table

__all__ = ["embedded", "page", "summary", "table"]
