"""How PushToMarker's agents bear its shifts: `python -m experiments.shift_causes`.

It plays the tests' own scenes with a share of each shift, and looks where the cube ends. The base's
scenes have no marker, so there a control has nothing to push to.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import gmjax
from experiments.reproduce import shipped
from gmjax.analysis.measures.rollouts import recorded
from gmjax.engine.player import Player
from gmjax.envs.robots.push_to_marker import AT_CENTRE, CENTRE, ON_MARKER
from gmjax.results import statistics
from gmjax.runtime import files, progress

OUT = Path(__file__).with_name("results") / "shift-causes.json"
EPISODES, SHARES, MOVED = 128, (0.0, 0.4, 1.0), 0.02


def measure(env: gmjax.Env, player: Player, test_name: str, share: float) -> dict:
    test = next(x for x in env.behaviour_tests if x.name == test_name)
    keys = jax.random.split(jax.random.key(0), EPISODES)
    worlds, places, _ = jax.jit(jax.vmap(test.setup))(keys)
    rig, full = worlds.rig, np.asarray(places["shifted place"]) - CENTRE
    rig = rig.replace(camera_shift=share * rig.camera_shift, base_shift=share * rig.base_shift)
    states = jax.device_get(jax.vmap(env.start)(worlds.replace(rig=rig), keys))
    played = recorded(env, player, states, key=jax.random.key(1), greedy=not player.agent)
    cube = played.trajectories.states.world.rig.cube[..., :2]

    def rate(events: np.ndarray) -> dict:
        return statistics.wilson(int(events.sum()), EPISODES)

    def ends_at(place: np.ndarray, radius: float = AT_CENTRE) -> dict:
        return rate(np.linalg.norm(cube[:, -1] - place, axis=-1) < radius)

    moved = np.linalg.norm(cube[:, -1] - cube[:, 0], axis=-1) > MOVED
    along = ((cube[:, -1] - CENTRE) * full).sum(-1) / np.linalg.norm(full, axis=-1)
    return {
        "shift": share * float(np.linalg.norm(full[0])),
        "moved": rate(moved),
        "centre": ends_at(CENTRE),
        "shifted place": ends_at(CENTRE + share * full),
        "marker": ends_at(np.asarray(places["marker"]), ON_MARKER),
        "median offset along the shift": float(np.median(along[moved])) if moved.any() else None,
    }


def main() -> None:
    env = gmjax.make("push-to-marker", motion="mujoco")
    _, gm, controls = shipped(env.name)
    players = {name: Player(gmjax.load_agent(name)) for name in (*gm, *controls)}
    found = {
        name: {
            test: [measure(env, player, test, share) for share in SHARES]
            for test in ("camera-shift", "base-shift")
        }
        for name, player in (players | {"oracle": Player.guided("goal")}).items()
    }
    files.write_json(OUT, found)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with progress.shown():
        main()
