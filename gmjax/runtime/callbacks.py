"""A mistake found on the host, inside a compiled program, as the one line that it was."""

import contextlib
import logging
import re
from collections.abc import Iterator

import jax

from gmjax.errors import InputError

_WRAPPED = re.compile(r"^(?:gmjax\.errors\.)?InputError: (.+)$", re.MULTILINE)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raises the `InputError` of a `jax.pure_callback`, of which XLA keeps only the text."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if found := _WRAPPED.findall(str(error)):
            raise InputError(found[-1]) from None
        raise


def _is_unexpected(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], InputError))


# JAX logs a callback's traceback before it raises.
logging.getLogger("jax._src.callback").addFilter(_is_unexpected)
