"""The version of gmjax, which results and files record."""

__version__ = "0.2.0"
