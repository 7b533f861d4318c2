"""Plays Maze in the real engine and saves what it saw. Runs under the engine's own Python.

Usage: maze_engine.py MODE PLAN.npz RECORD.npz, where the plan holds `seeds` and their `actions`.
"""

import sys

import numpy as np
from procgen import ProcgenGym3Env


def play(mode, seed, actions):
    engine = ProcgenGym3Env(
        1, "maze", distribution_mode=mode, start_level=int(seed), num_levels=1, num_threads=0
    )
    frames, rewards = [engine.observe()[1]["rgb"][0].copy()], []
    for action in actions:
        engine.act(np.array([action]))
        reward, observation, ended = engine.observe()
        rewards.append(reward[0])
        if ended[0]:  # this frame already shows the next level
            break
        frames.append(observation["rgb"][0].copy())
    return frames, rewards


if __name__ == "__main__":
    plan, record = np.load(sys.argv[2]), {}
    for seed, actions in zip(plan["seeds"], plan["actions"], strict=True):
        record[f"frames{seed}"], record[f"rewards{seed}"] = play(sys.argv[1], seed, actions)
    np.savez(sys.argv[3], **record)
