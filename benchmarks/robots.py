"""Physics, rendering and PPO throughput of the robot tasks, with compile times apart.

Run it as `python benchmarks/robots.py`. Physics is timed in control steps under the oracle, from
states in the middle of its episodes, so that the contacts are real ones.
"""

import argparse
import sys
from typing import Any

import jax
import timing

from gmjax import InputError, envs, training
from gmjax.agents import init_agent
from gmjax.envs.registry import ROBOTS
from gmjax.runtime import backend
from gmjax.training import ppo
from gmjax.training.recipe import Recipe

ONE_OF_EACH_MODEL = ("location-reach", "sort-zones", "walk-to-flag")  # arm, arm and cube, walker
LEAD_IN = 12  # steps
# One update of the paper's takes a CPU minutes. This keeps the work per step.
PAPER_ON_CPU = {"envs": 16, "rollout": 16, "level_pool": 16}


def rate(name: str, count: int, options: argparse.Namespace, fn: Any, *given: Any) -> dict:
    program = timing.compile_program(fn, *given, clock=options.clock)
    calls = {name: lambda: program.run(*given)}
    seconds = timing.median_seconds(calls, options.seconds, options.clock)[name]
    return {f"{name}/s": count / seconds, f"{name}_compile_s": program.seconds}


def world_rates(env: envs.Env, count: int, options: argparse.Namespace) -> dict[str, Any]:
    def stepper(env: envs.Env) -> Any:
        return jax.vmap(lambda state: env.step(state, env.oracle(state.world)))

    cheap = jax.jit(stepper(env.stand_in()))
    states = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), count))
    for _ in range(LEAD_IN):
        states = cheap(states)
    return (
        rate("physics", count, options, stepper(env), states)
        | rate("stand-in", count, options, cheap, states)
        | rate("frames", count, options, jax.vmap(env.observe), states)
    )


def ppo_rate(env: envs.Env, options: argparse.Namespace) -> dict[str, Any]:
    """With the task's preset, which says whether the physics or its stand-in is stepped."""
    config = training.preset(env, "gm")
    if env.settings["scale"] == "paper" and backend.on_cpu():
        config = config.replace(PAPER_ON_CPU, kl_stop=0)
    recipe = Recipe(env, "gm", 0, config)
    played, agent = recipe.training_env, init_agent(recipe.network(), jax.random.key(0))
    learner = ppo.start(played, agent, jax.random.key(1), "gm", config)

    def update(learner: ppo.Learner) -> Any:
        return ppo.update(played, learner, "gm", config)

    stepped = {"ppo_on": played.settings["motion"]}
    return rate("ppo", config.batch, options, update, learner) | stepped


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=ROBOTS, default=ONE_OF_EACH_MODEL)
    parser.add_argument("--scales", nargs="+", choices=envs.SCALES, help="on a CPU, only small")
    parser.add_argument("--no-ppo", action="store_true", help="PPO is slow to compile")
    options = timing.start(parser)

    rows = []
    count = 64 if backend.on_cpu() else 1024
    for task in options.tasks:
        for scale in options.scales or (
            ["small"] if backend.on_cpu() else envs.registry.scales(task)
        ):
            print(f"Timing {task} at {scale} scale", file=sys.stderr)
            env = envs.make(task, scale=scale)
            row = {"task": task, "scale": scale, "envs": count} | world_rates(env, count, options)
            rows.append(row | ({} if options.no_ppo else ppo_rate(env, options)))
    timing.report(rows, options)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"robots.py: {error}")
