"""Finds a user's environment from `module:attribute`, `file.py` or `file.py:attribute`.

This runs the code that it names. So a reference must come from the user, never from a file.
"""

import dataclasses
import hashlib
import importlib
import inspect
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_choice

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
# A file's own name may hold a colon, as after a drive letter.
_FILE = re.compile(rf"(?P<source>.+\.py)(?::(?P<attribute>{_DOTTED}))?", re.IGNORECASE)
_MODULE = re.compile(rf"(?P<source>{_DOTTED}):(?P<attribute>{_DOTTED})")
FILE_MODULE = "_gmjax_"  # how the name of the module that a file becomes begins
_PACKAGE = Path(__file__).parent.parent


def is_reference(name: object) -> bool:
    return isinstance(name, str) and bool(_FILE.fullmatch(name) or _MODULE.fullmatch(name))


def find(reference: str) -> Any:
    """The environment, the `Env` subclass or the function that a reference names."""
    if match := _FILE.fullmatch(reference):
        module = _run_file(match["source"])
    else:
        match = _MODULE.fullmatch(reference)
        assert match is not None
        module = _import(match["source"])
    if match["attribute"] is None:
        return _only_environment(module, reference)
    found = module
    for part in match["attribute"].split("."):
        if not hasattr(found, part):
            names = ", ".join(_environments(module))
            where = getattr(module, "__file__", None) or match["source"]
            hint = f" Its environments: {names}." if names else ""
            raise InputError(f"{where} has no {match['attribute']}.{hint}")
        found = getattr(found, part)
    return found


def option_names(maker: Any) -> list[str] | None:
    """The options that `build` takes for this maker; None if it takes any."""
    try:
        parameters = inspect.signature(type(maker) if isinstance(maker, Env) else maker).parameters
    except (TypeError, ValueError):
        return []
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    return list(parameters)


def build(reference: str, options: dict[str, Any]) -> Env:
    maker = find(reference)
    is_other_class = isinstance(maker, type) and not issubclass(maker, Env)
    if is_other_class or not (isinstance(maker, Env) or callable(maker)):
        raise _not_an_environment(f"{reference} is", maker)
    if inspect.isabstract(maker):
        missing = ", ".join(sorted(maker.__abstractmethods__))
        raise InputError(f"{reference} lacks {missing}, which every environment must define.")
    known = option_names(maker)
    for option in options if known is not None else ():
        if not known:
            raise InputError(f"{reference} takes no options; got {option}.")
        require_choice(f"{reference} option", option, known)
    for option, value in options.items():
        default = getattr(maker, option, None)
        if type(default) in (int, float) and isinstance(value, str):
            raise InputError(
                f"The option {option} must be a number, like {default}; got {value!r}."
            )
    # JSON has no tuples, and settings must be hashable.
    options = {name: _frozen(value) for name, value in options.items()}
    try:
        given: Any = maker
        env = dataclasses.replace(given, **options) if isinstance(maker, Env) else maker(**options)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot build {reference}: {explain(error)}") from error
    if not isinstance(env, Env):
        raise _not_an_environment(f"{reference} gives", env)
    return env


def explain(error: BaseException) -> str:
    """An error from the user's code in one line, with the last line of theirs that it passed."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    libraries = (str(_PACKAGE), str(Path(os.__file__).parent), "<")
    theirs = [
        f" ({Path(frame.filename).name}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries) and "-packages" not in frame.filename
    ]
    return f"{type(error).__name__}: {first_line:.200}{''.join(theirs[-1:])}."


def _run_file(name: str) -> ModuleType:
    """Once for each content of the file, so that an edit takes effect in a running notebook."""
    try:
        path = Path(name).expanduser().resolve()
        source = path.read_bytes()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
    module_name = f"{FILE_MODULE}{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if module_name not in sys.modules:
        _make_importable(path.parent)
        module = sys.modules[module_name] = ModuleType(module_name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException as error:
            del sys.modules[module_name]
            if isinstance(error, KeyboardInterrupt):
                raise
            raise InputError(f"Cannot import {name}: {explain(error)}") from error
    return sys.modules[module_name]


def _import(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot import {name}: {explain(error)}") from error


def _make_importable(folder: Path) -> None:
    """Last on the path, so that a file there cannot stand in for a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _environments(module: ModuleType) -> dict[str, Any]:
    """A module's environments if it builds any, and else the `Env` classes that it defines."""
    public = {name: x for name, x in vars(module).items() if not name.startswith("_")}
    classes = {
        name: x
        for name, x in public.items()
        if isinstance(x, type) and issubclass(x, Env) and x.__module__ == module.__name__
    }
    built = {name: x for name, x in public.items() if isinstance(x, Env)}
    return built or {name: x for name, x in classes.items() if not inspect.isabstract(x)} or classes


def _only_environment(module: ModuleType, reference: str) -> Any:
    found = _environments(module)
    if len(found) == 1:
        return next(iter(found.values()))
    if not found and any(_is_from_gymnasium(x) for x in vars(module).values()):
        raise InputError(
            f"{reference} defines no subclass of gmjax.Env. Say what the goal and the proxy of "
            "its Gymnasium environment are, with `env = gmjax.from_gymnasium(...)`."
        )
    what = f"several environments ({', '.join(found)})" if found else "no subclass of gmjax.Env"
    raise InputError(f"{reference} defines {what}. Name the one to use, as {reference}:NAME.")


def _is_from_gymnasium(found: object) -> bool:
    classes = (found if isinstance(found, type) else type(found)).__mro__
    return any(cls.__module__ == "gymnasium.core" for cls in classes)


def _not_an_environment(subject: str, found: object) -> InputError:
    kind = f"the class {found.__name__}" if isinstance(found, type) else type(found).__name__
    return InputError(
        f"{subject} {kind}, not a gmjax.Env. Adapt another library's environment with "
        "gmjax.from_gymnasium or gmjax.from_gymnax."
    )


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
