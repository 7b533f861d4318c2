"""Environment and PPO steps a second at each scale, beside the real Procgen engine.

Run it as `python benchmarks/training.py`. GMJAX_ENGINE_PYTHON names a Python with the engine,
which runs on the same cores. Environment steps take random actions, and include the frames,
the restarts and the making of levels, exactly as training collects them.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import timing

from gmjax import InputError, envs, kernels, training
from gmjax.agents import init_agent
from gmjax.envs.registry import GAMES
from gmjax.runtime import backend
from gmjax.training import experience, ppo
from gmjax.training.recipe import Recipe

ENGINE_GAMES = {"maze": "maze", "coin": "coinrun"}
ROLLOUT = 64
STEPS_PER_LEVEL = {"small": 4, "medium": 16, "paper": 64}  # far more than random play uses up
# One update of the paper's 65,536 steps takes a CPU many minutes. This keeps the work per step.
PAPER_ON_CPU = {"envs": 32, "rollout": 8, "level_pool": 16}


class RandomAgent(NamedTuple):
    def act(self, frames: jax.Array) -> tuple[kernels.Categorical, jax.Array]:
        return kernels.Categorical(jnp.zeros((len(frames), 15))), jnp.zeros(len(frames))


def environment_rate(env: envs.Env, count: int, options: argparse.Namespace) -> dict[str, float]:
    levels = count * ROLLOUT // STEPS_PER_LEVEL[env.settings["scale"]]

    @jax.jit
    def play(env: envs.Env, key: jax.Array) -> experience.Rollout:
        level_key, episode_key, play_key = jax.random.split(key, 3)
        pool = experience.make_levels(env, "conflict", levels, 0, level_key)
        first = jax.tree.map(lambda leaf: leaf[-count:], pool)
        states = jax.vmap(env.start)(first, jax.random.split(episode_key, count))
        return experience.collect(env, RandomAgent(), states, pool, ROLLOUT, play_key)[1]

    key = jax.random.key(0)
    return _rate("steps", count * ROLLOUT, lambda: play(env, key), options)


def ppo_rate(env: envs.Env, options: argparse.Namespace) -> dict[str, Any]:
    config = training.preset(env, "gm").replace(bfloat16=options.bfloat16)
    if env.settings["scale"] == "paper" and backend.on_cpu():
        config = config.replace(PAPER_ON_CPU)
    agent = init_agent(Recipe(env, "gm", 0, config).network(), jax.random.key(0))
    learner = ppo.start(env, agent, jax.random.key(1), "gm", config)
    rate = _rate("ppo_steps", config.batch, lambda: ppo.update(env, learner, "gm", config), options)
    shape = f"{config.envs} x {config.rollout}, epochs {config.epochs}, {agent.network.dtype}"
    return rate | {"ppo_update": shape}


def engine_rate(game: str, count: int, cores: int, options: argparse.Namespace) -> float | None:
    python = os.environ.get("GMJAX_ENGINE_PYTHON")
    if not python or game not in ENGINE_GAMES:
        return None
    script = Path(__file__).with_name("engine_steps.py")
    words = [python, script, ENGINE_GAMES[game], count, cores, 2 * options.seconds, options.clock]
    engine = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if engine.returncode:
        sys.exit(f"The engine failed in {python}:\n{engine.stderr}")
    return float(engine.stdout)


def _rate(name: str, count: int, call: Any, options: argparse.Namespace) -> dict[str, float]:
    compiling = timing.first_call(call)[1]
    seconds = timing.median_seconds({name: call}, options.seconds, options.clock, warm=True)[name]
    return {f"{name}/s": count / seconds, f"{name}_compile_s": compiling}


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=["maze"])
    parser.add_argument("--no-ppo", action="store_true", help="PPO is slow to compile")
    parser.add_argument("--scales", nargs="+", choices=envs.SCALES, default=envs.SCALES)
    parser.add_argument("--bfloat16", action="store_true", help="for the PPO network")
    options = timing.start(parser)

    machine, rows = timing.describe_machine(), []
    count = 64 if backend.on_cpu() else 1024
    for game in options.games:
        for scale in options.scales:
            try:
                env = envs.make(game, scale=scale)
            except InputError as error:
                print(f"Skipping {game} at {scale} scale: {error}", file=sys.stderr)
                continue
            print(f"Timing {game} at {scale} scale", file=sys.stderr)
            row = {"work": f"{game} at {scale} scale", "envs": count}
            row |= environment_rate(env, count, options)
            if scale == "paper" and (engine := engine_rate(game, count, machine["cores"], options)):
                row |= {"method": "Procgen engine", "engine_steps/s": engine}
                row["gmjax_speedup"] = row["steps/s"] / engine
            rows.append(row | ({} if options.no_ppo else ppo_rate(env, options)))
    timing.report(rows, options)


if __name__ == "__main__":
    main()
