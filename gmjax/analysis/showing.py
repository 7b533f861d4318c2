"""Pictures of one level, for a notebook."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from gmjax.agents import Agent
from gmjax.analysis.diagnose.showcase import floor_plan, policy_map
from gmjax.banks.bank import Bank
from gmjax.engine import worlds
from gmjax.engine.fit import require_env, require_fit, require_no_memory, require_part
from gmjax.engine.rows import take
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError
from gmjax.report.charts.arrows import arrows
from gmjax.runtime import images, seeds

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def show(env: Env, world: Any) -> Bank:
    """One world or state as a bank of one, which a notebook shows as a picture.

    Args:
        env: Its environment.
        world: A world, a state, or a bank whose first state is taken.

    Returns:
        A bank, which also serves wherever one is asked for.

    >>> env = gmjax.make("maze")
    >>> len(gmjax.show(env, env.reset(jax.random.key(0))))
    1
    """
    require_env(env)
    if isinstance(world, Bank):
        return world[:1]
    world = world.world if isinstance(world, State) else world
    batch = jax.tree.map(lambda x: np.asarray(x)[None], world)
    return Bank(env, worlds.start(env, batch, seeds.as_key(0)))


def plot_policy(env: Env, agent: Agent, world: Any) -> "Figure":
    """The greedy move from every place of one level, larger where it is likelier.

    Args:
        env: An environment with a `floor_plan` and discrete actions, such as the mazes.
        agent: Whose policy.
        world: The level, as `show` takes it.

    Returns:
        A Matplotlib figure. White arrows lead toward the goal, and pink ones do not.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> gmjax.plot_policy(env, agent, env.reset(jax.random.key(0)).world).savefig("arrows.png")
    """
    from matplotlib.collections import PolyCollection

    require_fit(env, agent)
    require_no_memory(agent, "A map of the policy")
    batch, frame = _level(env, world)
    if not (found := policy_map(env, batch, {"agent": agent}, (), frame)):
        raise InputError("This level has no free place, or too many to draw.")
    drawn = arrows(found["map"], found["map"].probabilities["agent"])
    colours = np.where(drawn.toward_goal, "#ffffff", "#f0529c").tolist()
    figure = _over(frame)
    figure.axes[0].add_collection(PolyCollection(list(drawn.outlines), fc=colours, ec="k", lw=0.4))
    return figure


def plot_over_level(
    env: Env, world: Any, measure: Callable[[Bank], ArrayLike], label: str = ""
) -> "Figure":
    """A measure in every place of one level, as a heat map.

    Args:
        env: An environment with a `floor_plan`, such as the mazes.
        world: The level, as `show` takes it.
        measure: From a bank with the agent in each free place, to one number for each.
        label: Of the colour bar.

    Returns:
        A Matplotlib figure.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> confidence = lambda bank: agent.policy(bank.observations()).probs.max(axis=-1)
    >>> world = env.reset(jax.random.key(0)).world
    >>> gmjax.plot_over_level(env, world, confidence, "confidence").savefig("confidence.png")
    """
    from matplotlib.collections import PolyCollection

    batch, frame = _level(env, world)
    plan = floor_plan(env, batch)[0]
    places = np.flatnonzero(plan.free)
    everywhere = Bank(env, worlds.start(env, take(plan.worlds, places), seeds.as_key(0)))
    values = np.asarray(measure(everywhere))
    if values.shape != places.shape:
        raise InputError(f"The measure must give {len(places)} numbers; got shape {values.shape}.")
    square = 0.4 * np.abs(plan.moves).max() * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    cells = PolyCollection(list(plan.centres[places, None, ::-1] + square), array=values)
    figure = _over(frame)
    figure.colorbar(figure.axes[0].add_collection(cells), label=label, shrink=0.8)
    return figure


def _level(env: Env, world: Any) -> tuple[PyTree, np.ndarray]:
    bank = show(env, world)
    require_part(env, "floor_plan", "A map of a level")
    if not (frames := [x for x in jax.tree.leaves(bank.observations()) if x.ndim == 4]):
        raise InputError(f"A map of a level needs pictures, and {env.name} gives none.")
    return bank.states.world, frames[0][0]


def _over(frame: np.ndarray) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5, 4), layout="constrained")
    axes, (height, width) = figure.add_subplot(), frame.shape[:2]
    axes.imshow(images.visible(frame[None])[0], extent=(0, width, height, 0), interpolation="none")
    axes.set_axis_off()
    return figure
