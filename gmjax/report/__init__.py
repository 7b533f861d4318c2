"""A results record in; text for a terminal, one offline HTML page, figures or a CSV file out."""

from gmjax.report.page.document import embedded, html_page
from gmjax.report.terminal import summary, table

__all__ = ["embedded", "html_page", "summary", "table"]
