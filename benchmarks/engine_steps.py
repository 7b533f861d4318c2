"""Prints the real engine's steps a second in hard mode. training.py runs it in the engine's Python.

Usage: engine_steps.py GAME ENVS CORES SECONDS wall|cpu
"""

import sys
import time
from collections.abc import Callable

import numpy as np
from procgen import ProcgenGym3Env


def rate(game: str, count: int, threads: int, seconds: float, now: Callable[[], float]) -> float:
    engine = ProcgenGym3Env(count, game, distribution_mode="hard", num_threads=threads, rand_seed=0)
    random, times = np.random.default_rng(0), []
    engine.observe()
    while sum(times) < seconds or len(times) < 3:
        start = now()
        for actions in random.integers(15, size=(8, count)):
            engine.act(actions)
            engine.observe()
        times.append(now() - start)
    return 8 * count / float(np.median(times))


if __name__ == "__main__":
    game, count, cores, seconds, clock = sys.argv[1:]
    now = time.process_time if clock == "cpu" else time.perf_counter
    thread_counts = {0, int(cores), 2 * int(cores)}  # the engine gets whichever suits it best
    print(max(rate(game, int(count), threads, float(seconds), now) for threads in thread_counts))
