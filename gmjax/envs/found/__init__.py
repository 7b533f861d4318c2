"""A task with the edits and the proxy that `discover` found in it."""

from gmjax.envs.adapters.gymnasium.env import GymnasiumEnv
from gmjax.envs.contract import Env
from gmjax.envs.found import notes as found_notes
from gmjax.envs.found.notes import Notes
from gmjax.envs.found.traced import Found
from gmjax.errors import InputError
from gmjax.runtime.files import PathLike


def load_found(env: Env, path: PathLike) -> Env:
    """The task with the edits and the proxy that `discover` saved, and that you may have corrected.

    Args:
        env: The task that `discover` was given.
        path: Its found.json, or the folder that holds it. No code is run from it.

    Returns:
        An ordinary environment, as `Discovery.env` is.

    >>> _ = gmjax.discover(gmjax.make("maze"), "maze/gm-0", episodes=64).save("maze-found")
    >>> gmjax.load_found(gmjax.make("maze"), "maze-found").edits[0].role
    'goal'
    """
    if not isinstance(env, Env) or not env.playable:
        raise InputError(f"Expected an environment that can be played; got {env!r:.60}.")
    if (notes := found_notes.read(path)).environment != env.name:
        raise InputError(f"{path} was found in {notes.environment}, not in {env.name}.")
    try:
        return with_notes(env, notes)
    except InputError as error:
        raise InputError(f"{path} does not fit {env.name}. {error}") from None


def with_notes(env: Env, notes: Notes) -> Env:
    if isinstance(env, GymnasiumEnv):
        from gmjax.envs.found import hosted

        return hosted.with_notes(env, notes)
    return Found.of(env, notes)
