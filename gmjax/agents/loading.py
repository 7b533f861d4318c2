"""Finding an agent from what the user calls it."""

import contextlib
import difflib
import os
from collections.abc import Iterator
from pathlib import Path

from gmjax.agents.agent import Agent
from gmjax.agents.importers.formats import import_agent
from gmjax.agents.importers.normalization import Normalize
from gmjax.agents.importers.statements import Statement
from gmjax.agents.storage import CARD, read_agent
from gmjax.errors import InputError, plain
from gmjax.runtime.files import PathLike

_PACKAGE = Path(__file__).resolve().parent.parent
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED_FOLDERS = (_PACKAGE / "checkpoints", _PACKAGE.parent / "checkpoints")


def list_agents() -> list[str]:
    """The names of the shipped agents, which `load_agent` takes.

    Returns:
        Each name, as ENVIRONMENT/AGENT, in alphabetical order.

    Example:
        >>> "maze/gm-0" in gmjax.agents.list_agents()
        True
    """
    return sorted(_shipped())


def load_agent(
    source: PathLike,
    *,
    normalize: Normalize = None,
    key: str | None = None,
    temperature: float | None = None,
    std: float | None = None,
    activation: str | None = None,
    output: str | None = None,
    pixel_channels: int | None = None,
) -> Agent:
    """Loads a shipped agent, a saved one, or another library's file. No code from it is ever run.

    The options are for another library's file. If it needs one, the refusal says which.

    Args:
        source: A name from `list_agents`, a folder, or a file. A path that exists wins over a name.
        normalize: The file that Stable-Baselines3's `VecNormalize` saved, or False if observations
            need no more normalizing. By default it is looked for beside the agent.
        key: Which state dict to take from a file that holds several, such as "ema/policy".
        temperature: A Q-network acts as softmax(Q / temperature); 1 by default.
        std: A deterministic actor is measured as a Gaussian with this std round its action. For
            TD3 and DDPG, it is by default a twentieth of the range of each action.
        activation: What follows each hidden layer of a state dict with `actor` and `critic`:
            "tanh", "relu", "leakyrelu", "elu", "gelu" or "silu".
        output: What the last layer of that actor gives: "logits", the "mean" action, or the mean
            once it has passed a "tanh".
        pixel_channels: How many of an image's channels, from the first, are divided by 255, for
            CleanRL's Atari network with other than four.

    Returns:
        The agent, named after its source.

    Example:
        >>> gmjax.load_agent("maze/gm-0").card["cohort"]
        'gm'
    """
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(f"An agent is named by a path or a shipped name; got {source!r:.60}.")
    if not (normalize is False or isinstance(normalize, str | os.PathLike | None)):
        raise InputError(f"normalize must be a file's path, False or None; got {normalize!r:.60}.")
    if not isinstance(key, str | None):
        raise InputError(f"key must be text, such as 'ema/policy'; got {key!r:.60}.")
    options = (normalize, key, temperature, std, activation, output, pixel_channels)
    statement = Statement(*plain(options))
    with failing_to(f"load {source}"):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)
        if path.is_file():
            return import_agent(path, statement)
        agent = read_agent(path, path.resolve().name) if path.is_dir() else _by_name(str(source))
        if given := statement.given():
            raise InputError(f"{next(iter(given))} is for another library's file only.")
        return agent


@contextlib.contextmanager
def failing_to(action: str) -> Iterator[None]:
    """Puts what was tried before the reason, which importers word as "it is ..."."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action}: {error.strerror}.") from None
    except InputError as error:
        reason = str(error)
        raise InputError(f"Cannot {action}: {reason[0].lower()}{reason[1:]}") from None


def _by_name(name: str) -> Agent:
    shipped = _shipped()
    if name in shipped:
        return read_agent(shipped[name], name)
    if ".py:" in name:
        raise InputError("a saved agent is needed here. Save it first, with gmjax.save_agent.")
    near = difflib.get_close_matches(name, shipped, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "`gmjax list` names the shipped agents."
    raise InputError(f"there is no such file, folder or shipped agent. {hint}")


def _shipped() -> dict[str, Path]:
    return {
        card.parent.relative_to(root).as_posix(): card.parent
        for root in reversed(SHIPPED_FOLDERS)
        for card in root.glob(f"[!.]*/[!.]*/{CARD}")
    }
