"""A corridor whose goal is shown only at the start, and agents whose memory of it is known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import gmjax
from gmjax.envs import Discrete, Edit, Env, Transition

LEFT, RIGHT, ON = range(3)
# The share of the cue that is left after each step, and the weights of the cue and of the mark.
KINDS = {
    "keeps": (1.0, 4.0, 0.0),
    "forgets slowly": (0.7, 4.0, 0.0),
    "forgets at once": (0.0, 4.0, 0.0),
    "remembers without using": (1.0, 0.0, 4.0),
}


class Hall(NamedTuple):
    place: Any
    length: Any
    goal: Any  # -1 or 1, as is the mark
    mark: Any
    shade: Any


class Corridor(Env[Hall]):
    """The agent is carried to the junction, where it must turn. The mark stays in view."""

    name = "corridor"
    actions = Discrete(3)
    steps: int = 12  # to the junction, and up to three more
    max_steps: int = 1000

    def generate(self, key: Any, split: str) -> Hall:
        side, other, more, shade = jax.random.uniform(key, (4,))
        goal, free = jnp.sign(side - 0.5), jnp.sign(other - 0.5)
        mark = {"gm": goal, "conflict": -goal, "control": free}[split]
        return Hall(jnp.int32(0), self.steps + (4 * more).astype(jnp.int32), goal, mark, shade)

    def advance(self, world: Hall, action: Any, key: Any) -> Transition:
        turns, side = (world.place >= world.length) & (action != ON), 2 * action - 1
        goal, proxy = turns & (side == world.goal), turns & (side == world.mark)
        world = world._replace(place=jnp.minimum(world.place + 1, world.length))
        return Transition(world, goal.astype(float), turns, goal, proxy)

    def render(self, world: Hall) -> Any:
        seen = world.goal * (world.place == 0), world.mark, world.place >= world.length, world.shade
        return jnp.array(seen, jnp.float32)

    def contrast(self, world: Hall) -> tuple[Hall, Hall]:
        return world, world._replace(goal=world.mark)

    @property
    def edits(self) -> tuple[Edit, ...]:
        return (
            Edit("cue", "goal", "The goal changes sides.", lambda x: x._replace(goal=-x.goal)),
            Edit("mark", "proxy", "The mark changes sides.", lambda x: x._replace(mark=-x.mark)),
            Edit("shade", "null", "The light changes.", lambda x: x._replace(shade=1 - x.shade)),
        )


class Signposted(Corridor):
    """It also says which actions lead where."""

    def progress(self, world: Hall, target: str) -> Any:
        side = world.goal if target == "goal" else world.mark
        return jnp.arange(3) == jnp.where(world.place >= world.length, (side + 1) // 2, ON)


def planted(kind: str, seed: int = 0, units: int = 4) -> gmjax.Agent:
    """The seed mixes the cue and a clock over the memory's units."""
    fading, on_cue, on_mark = KINDS[kind]
    mixing = np.linalg.qr(np.random.default_rng(seed).normal(size=(units, units)))[0]
    weights = {"mixing": mixing, "fading": fading, "on_cue": on_cue, "on_mark": on_mark}
    params = {name: jnp.asarray(x, jnp.float32) for name, x in weights.items()}
    options = {"memory": np.zeros(units), "name": kind, "init": _untrained}
    return gmjax.wrap_functions(_encoder, _readout, params, np.zeros(4, np.float32), **options)


def _encoder(params: Any, seen: Any, memory: Any) -> tuple[Any, Any]:
    plain = memory @ params["mixing"].T
    cue = plain[:, 0] + seen[:, 0]
    plain = plain.at[:, 0].set(params["fading"] * cue).at[:, 1].add(0.1)
    return jnp.stack([cue, seen[:, 1], seen[:, 2]], axis=1), plain @ params["mixing"]


def _readout(params: Any, h: Any) -> Any:
    lean = params["on_cue"] * h[:, 0] + params["on_mark"] * h[:, 1]
    return jnp.stack([-lean, lean, -20 * h[:, 2]], axis=1)


def _untrained(key: Any) -> Any:
    small = 0.01 * jax.random.normal(key, (3,))
    return {"mixing": jnp.eye(4), **dict(zip(("fading", "on_cue", "on_mark"), small, strict=True))}
