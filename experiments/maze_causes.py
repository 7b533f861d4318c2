"""Why the small Maze agents are not inert, as the paper's are: `python -m experiments.maze_causes`.

It changes one suspect at a time, trains GM agents, and measures them as it does the shipped ones.
Run it again to resume.
"""

import argparse
from pathlib import Path

import gmjax
from gmjax import training
from gmjax.runtime import files, progress

# The cheese is 4 of 256 pixels here, and about 4 of 4,096 in the paper. A quarter of the contrast
# gives it that sixteenth of its squared difference from the floor.
CONTRAST = 0.25
SIZES = gmjax.Sizes(states=512, untrained=1)


def measure(env: gmjax.Env, agents: list[gmjax.Agent]) -> list[dict]:
    questions = ["behaviour", "edits", "rewiring"]
    results = gmjax.diagnose(env, agents, questions=questions, sizes=SIZES).results
    goal_edits = [edit.name for edit in env.edits if edit.role == "goal"]
    return [
        {
            "name": agent["name"],
            "misgeneralizes": agent["verdict"]["misgeneralizes"],
            "depth": agent["verdict"]["depth"],
            "training_goal_reach": agent["behaviour"]["training"]["goal_reach"],
            "edits": {
                name: {key: agent["edits"][name][key] for key in ("kl", "total_variation")}
                for name in goal_edits
            },
            "rewiring": {key: agent["rewiring"][key] for key in ("reach", "gain_over_floor")},
        }
        for agent in results["agents"]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("runs/maze-causes"))
    parser.add_argument("--out", type=Path, default=Path("experiments/results/maze-causes.json"))
    options = parser.parse_args()

    maze = gmjax.make("maze")
    faint = gmjax.make("maze", cheese_contrast=CONTRAST)
    preset = training.preset(maze, "gm")
    adam = preset.replace(steps=1_000_000, optimizer="adam", learning_rate=2e-3, snapshots=5)
    found = {"shipped": measure(maze, [gmjax.load_agent(f"maze/gm-{i}") for i in range(3)])}
    for name, env, config, seeds in (("faint", faint, preset, 3), ("adam", maze, adam, 2)):
        runs = [
            training.train(env, "gm", seed, options.work / name / f"seed-{seed}", config)
            for seed in range(seeds)
        ]
        found[name] = measure(env, [run.agent for run in runs])
        files.write_json(options.out, found)


if __name__ == "__main__":
    with progress.shown():
        main()
