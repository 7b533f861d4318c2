"""The version of gmjax, which results and files record."""

__version__ = "0.3.0"
