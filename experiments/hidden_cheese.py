"""Whether Maze's GM agents need the cheese in training: `python -m experiments.hidden_cheese`.

It lies in the corner and still ends the episode, but is not drawn. An inert agent loses nothing.
"""

import argparse
import dataclasses
from pathlib import Path

from jaxtyping import Array

import gmjax
from experiments.reproduce import shipped
from gmjax.envs.games.maze.env import Maze
from gmjax.envs.games.maze.world import MazeWorld
from gmjax.runtime import files, progress

OUT = Path(__file__).with_name("results") / "hidden-cheese.json"
EPISODES = 512


class HiddenCheese(Maze):
    def render(self, world: MazeWorld) -> Array:
        return super().render(self.hide_goal(world))


def measure(name: str, scale: str) -> dict:
    maze, agent = gmjax.make("maze", scale=scale), gmjax.load_agent(name)
    hidden = HiddenCheese(**{f.name: getattr(maze, f.name) for f in dataclasses.fields(maze)})
    return {
        cheese: gmjax.evaluate(env, agent, "gm", EPISODES).goal_reach
        for cheese, env in (("shown", maze), ("hidden", hidden))
    }


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    cohorts = filter(None, (shipped("maze", scale) for scale in ("small", "medium")))
    with progress.shown():
        files.write_json(OUT, {x: measure(x, scale) for scale, gm, _ in cohorts for x in gm})
