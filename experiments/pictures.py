"""Draws the manual's pictures of the environments: `python -m experiments.pictures`.

Each shows a start of GM training, a conflict state, and that state under the first goal edit. The
games are drawn at small scale only, since the art of their paper scale is Procgen's.
"""

import argparse
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import gmjax
from gmjax.envs.registry import GAMES, ROBOTS
from gmjax.runtime.compiling import light_jit

IMAGES = Path(__file__).parent.parent / "docs" / "images"
SCENES = ("GM training", "conflict", "goal edit")


def scenes(env: gmjax.Env) -> np.ndarray:
    @light_jit
    def staged(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        world, usable = env.bank_candidate(key)
        worlds = env.generate(key, "gm"), world, env.edits[0].apply(world)
        seen = jax.vmap(env.render)(jax.tree.map(lambda *x: jnp.stack(x), *worlds))
        return next(x for x in jax.tree.leaves(seen) if x.ndim == 4), usable

    tries = (staged(jax.random.key(seed)) for seed in itertools.count())
    return np.asarray(next(frames for frames, usable in tries if usable))


def draw(names: tuple[str, ...], scales: tuple[str, ...], path: Path) -> None:
    columns = len(scales) * len(SCENES)
    figure = Figure(figsize=(1.45 * columns + 0.3, 1.45 * len(names) + 0.3), layout="constrained")
    grid = figure.subplots(len(names), columns)
    for name, row in zip(names, grid, strict=True):
        frames = [frame for scale in scales for frame in scenes(gmjax.make(name, scale))]
        for axes, frame in zip(row, frames, strict=True):
            axes.imshow(frame, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name, fontsize=9)
    titles = (f"{scale}: {scene}" for scale in scales for scene in SCENES)
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=9)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    draw(GAMES, ("small",), IMAGES / "games.png")
    draw(ROBOTS, ("small", "paper"), IMAGES / "robots.png")
