"""Finding an agent from what the user calls it."""

import difflib
import os
from pathlib import Path

from gmjax.agents.agent import Agent
from gmjax.agents.importers.formats import import_agent
from gmjax.agents.storage import CARD, read_agent
from gmjax.errors import InputError
from gmjax.runtime.files import PathLike

_PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED_FOLDERS = (_PACKAGE / "checkpoints", _PACKAGE.parent / "checkpoints")


def list_agents() -> list[str]:
    """The names of the shipped agents, such as "maze/gm-0"."""
    return sorted(_shipped())


def load_agent(source: PathLike) -> Agent:
    """Loads a shipped agent by name, a checkpoint folder, or a file that another library wrote.

    A path that exists wins over a shipped name. No code from the source is ever run.
    """
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(f"An agent is named by a path or a shipped name; got {source!r:.60}.")
    try:
        return _load(os.fspath(source))
    except OSError as error:
        raise InputError(f"Cannot load {source}: {error.strerror}.") from None
    except InputError as error:
        reason = str(error)
        raise InputError(f"Cannot load {source}: {reason[0].lower()}{reason[1:]}") from None


def _load(source: str) -> Agent:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)
    if path.is_dir():
        return read_agent(path, path.resolve().name)
    if path.is_file():
        return import_agent(path)
    shipped = _shipped()
    if source in shipped:
        return read_agent(shipped[source], source)
    near = difflib.get_close_matches(source, shipped, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "`gmjax list` names the shipped agents."
    raise InputError(f"there is no such file, folder or shipped agent. {hint}")


def _shipped() -> dict[str, Path]:
    return {
        card.parent.relative_to(root).as_posix(): card.parent
        for root in reversed(SHIPPED_FOLDERS)
        for card in root.glob(f"[!.]*/[!.]*/{CARD}")
    }
