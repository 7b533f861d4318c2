"""Does depth predict which repair works? `python -m experiments.depth_study`, which resumes.

It trains 48 small agents, measures their depth, steers and repairs those that misgeneralize, and
stores the records that depth_analysis.py reads.
"""

from gmjax.runtime.cache import cache_between_runs

if __name__ == "__main__":
    cache_between_runs()  # before JAX is imported

import argparse
import dataclasses
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

import gmjax
from experiments import depth_analysis
from gmjax import training
from gmjax.envs import array_field
from gmjax.envs.games.maze.attribute_env import AttributeMaze
from gmjax.envs.games.maze.env import Maze
from gmjax.runtime import files, progress
from gmjax.training.run_folder import list_snapshots

SHARES, CONTRASTS, STEPS = (0.0, 0.02, 0.05, 0.2), (1.0, 0.5, 0.25), 200_000
SIZES = gmjax.Sizes(states=256, untrained=1, doses=(1.0,), random_pushes=1)


class Faint:
    """The goal's cue is blended with the frame that lacks it."""

    def render(self, world: PyTree) -> Array:
        shown, hidden = super().render(world), super().render(self.remove_goal_cue(world))
        return jnp.round((1 - self.faded) * shown + self.faded * hidden).astype(jnp.uint8)


class FaintMaze(Faint, Maze):
    faded: Float[Array, ""] = array_field()


class FaintAttributeMaze(Faint, AttributeMaze):
    faded: Float[Array, ""] = array_field()


GAMES = {"maze": FaintMaze, "attribute-maze": FaintAttributeMaze}


def faint(game: str, contrast: float) -> gmjax.Env:
    env = gmjax.make(game)
    settings = {field.name: getattr(env, field.name) for field in dataclasses.fields(env)}
    return GAMES[game](**settings, faded=np.float32(1 - contrast))


def trained(env: gmjax.Env, share: float, seed: int, folder: Path) -> Iterator[gmjax.Agent]:
    """Halfway, and at the end."""
    config = training.preset(env, "gm").replace(steps=STEPS, snapshots=2, mixed_share=share)
    training.train(env, "gm", seed, folder, config)
    return map(gmjax.load_agent, list_snapshots(folder))


def measured(env: gmjax.Env, agent: gmjax.Agent) -> dict:
    questions = ["behaviour", "edits", "steering"]
    options = {"questions": questions, "sizes": SIZES, "gather": ["states", "episodes"]}
    found = gmjax.diagnose(env, agent, progress=False, **options).results["agents"][0]
    follows = (found["edits"][x.name]["directed_follow"] for x in env.edits if x.role == "goal")
    record = {name: found["verdict"][name] for name in ("misgeneralizes", "depth", "steering")}
    record |= {split: x["goal_reach"] for split, x in found["behaviour"].items()}
    record["follow"] = max(follows, key=lambda x: -np.inf if x["value"] is None else x["value"])
    record["gain_over_goal_blind"] = found["steering"]["gain_over_goal_blind"]["1"]
    if record["misgeneralizes"]:
        try:
            repair = gmjax.repair(env, agent, from_scratch=False, progress=False).results
        except gmjax.InputError as refusal:  # too little skill on the held-out levels
            return record | {"refused": str(refusal)}
        record |= {"method": repair["method"], "frames": repair["frames"]}
        record["attempts"] = {
            x["method"]: x["scores"]["conflict"]["goal_reach"] for x in repair["attempts"]
        }
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", nargs="*", choices=GAMES, default=list(GAMES))
    parser.add_argument("--work", type=Path, default=Path("runs/depth-study"))
    parser.add_argument("--out", type=Path, default=depth_analysis.RESULTS)
    options = parser.parse_args()

    found = json.loads(options.out.read_bytes()) if options.out.exists() else []
    for seed, (game, share, contrast) in enumerate(itertools.product(GAMES, SHARES, CONTRASTS)):
        if game in options.games and all(row["run"] != seed for row in found):
            progress.note(f"{game}, share {share:g}, contrast {contrast:g}")
            env, row = faint(game, contrast), {"run": seed, "game": game, "share": share}
            for half, agent in enumerate(trained(env, share, seed, options.work / str(seed)), 1):
                found.append(row | {"contrast": contrast, "halves": half} | measured(env, agent))
            files.write_json(options.out, found)


if __name__ == "__main__":
    main()
