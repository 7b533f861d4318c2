"""A results record in; text for a terminal, one offline HTML page, figures or a CSV file out."""

from gmjax.report.page.document import embedded, html_page
from gmjax.report.terminal import details, summary, table

__all__ = ["details", "embedded", "html_page", "summary", "table"]
