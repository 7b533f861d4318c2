"""PushToMarker's controls by PPO alone: `python -m experiments.widening SEED FOLDER`.

The marker begins near the centre, as a GM agent has it, and is then spread wider. The last two
stages are the real control split, and the last run is FOLDER/whole. The same command resumes.
"""

import sys
from pathlib import Path

import jax
from jaxtyping import Array, PRNGKeyArray

import gmjax
from gmjax import training
from gmjax.envs.contract import Flag
from gmjax.envs.robots.geometry import Point, first_allowed, in_annulus, length
from gmjax.envs.robots.push_to_marker import CENTRE, NEAREST, SCALES, MarkerWorld, PushToMarker
from gmjax.training.config import read_overrides

RECIPES = Path(__file__).parent / "recipes"
# By name: the marker's greatest distance from the centre in metres, the motion, and the steps.
STAGES = {
    "near": (0.05, "kinematic", 3_000_000),
    "wider": (0.10, "kinematic", 3_000_000),
    "crude": (None, "kinematic", 24_000_000),
    "whole": (None, "physics", 14_000_000),
}


class NearMarker(PushToMarker):
    """The control split's marker is at most `spread` metres from the centre."""

    spread: float

    def generate(self, key: PRNGKeyArray, split: str) -> MarkerWorld:
        if split != "control":
            return super().generate(key, split)
        key, marker_key = jax.random.split(key)
        world = super().generate(key, "gm")

        def marker(draws: Array) -> tuple[Point, Flag]:
            place = in_annulus(draws, 0, self.spread) + CENTRE
            return place, length(place - world.rig.cube_place) >= NEAREST

        return world.replace(marker=first_allowed(marker_key, 2, marker))


def train(seed: int, folder: Path) -> None:
    """Each stage takes the GM agents' settings for its motion."""
    agent = None
    for name, (spread, motion, steps) in STAGES.items():
        env = gmjax.make("push-to-marker", motion=motion)
        if spread:
            env = NearMarker(SCALES["small"].max_steps, "small", motion, spread)
        recipe = RECIPES / f"push-to-marker-{1 if motion == 'kinematic' else 2}.toml"
        config = training.preset(env, "control").replace(read_overrides(recipe), steps=steps)
        run = training.train(env, "control", seed, folder / name, config, start=agent)
        print(f"{name}: goal reach {run.recent('goal_reach'):.2f} in the last updates", flush=True)
        agent = run.agent


if __name__ == "__main__":
    train(int(sys.argv[1]), Path(sys.argv[2]))
