"""Scores the verdict on planted agents, and the intervals' coverage over repeated seeds.

python -m experiments.planted --seeds 0 1              # seeds that the rule was fixed on
python -m experiments.planted --out experiments/results/planted.json
"""

import argparse
from collections import Counter
from collections.abc import Iterator

import jax
import numpy as np

import gmjax
from experiments import planted_networks, planted_traps
from experiments.planted_agents import KINDS, UNTRAINED, hinted, plant
from experiments.planted_networks import Field, SmoothField
from gmjax.analysis.second_look import GROWABLE
from gmjax.analysis.verdict.findings import UNDETERMINED
from gmjax.report import table
from gmjax.results.keys import estimates_in
from gmjax.runtime.files import write_json

HELD_OUT_SEEDS = [700, 701, 702, 703]
CONTROL_SEED = 999
FIELDS = {"field": Field, "smooth-field": SmoothField}
TASKS = [*KINDS, *FIELDS, "yard"]
SCORES = ("right", UNDETERMINED, "wrong")

Planted = tuple[str, gmjax.Agent, dict]  # its kind, and the truth of some fields


def score(verdict: dict, truth: dict) -> str:
    """ "right" if every field is, "wrong" if any says something false, else "undetermined"."""
    missed = [verdict[field] for field, true in truth.items() if verdict[field] != true]
    missed = [None if said == verdict["reason"] else said for said in missed]  # it claims nothing
    if any(said not in (None, UNDETERMINED) for said in missed):
        return "wrong"
    return UNDETERMINED if missed else "right"


def scored(
    env: gmjax.Env, planted: list[Planted], control: gmjax.Agent | tuple, questions: list[str]
) -> Iterator[dict]:
    options = {"questions": questions, "sizes": gmjax.Sizes(untrained=1), "gather": GROWABLE}
    results = gmjax.diagnose(env, [agent for _, agent, _ in planted], control, **options).results
    for (kind, agent, truth), record in zip(planted, results["agents"], strict=True):
        verdict = record["verdict"]
        row = {"task": env.name, "kind": kind, "agent": agent.name, "truth": truth}
        row |= {"said": {field: verdict[field] for field in truth}, "score": score(verdict, truth)}
        yield row | ({} if row["score"] == "right" else {"evidence": verdict["evidence"]})


def in_game(game: str, seeds: list[int]) -> Iterator[dict]:
    """Scripted agents, whose repair has no truth by construction, and untrained networks."""
    env, questions = hinted(game), ["behaviour", "edits", "habits"]
    planted = [plant(env, kind, seed) for kind in KINDS[game] for seed in seeds]
    control = plant(env, "follows the goal", CONTROL_SEED).agent
    yield from scored(env, [(*x[:2], x.truth._asdict()) for x in planted], control, questions)
    control = gmjax.load_agent(f"{game}/control-0")
    blank = [
        ("untrained", control.reinitialized(jax.random.key(x)), UNTRAINED._asdict()) for x in seeds
    ]
    yield from scored(gmjax.make(game), blank, control, questions)


def in_field(name: str, seeds: list[int]) -> Iterator[dict]:
    for swaps in (False, True):
        env = FIELDS[name](np.bool_(swaps))
        planted = [
            (
                f"{kind}{', contrast moves the proxy' * swaps}",
                planted_networks.plant(env, kind, seed),
                x.truth(swaps),
            )
            for kind, x in planted_networks.KINDS.items()
            for seed in seeds
        ]
        control = planted_networks.plant(env, None, CONTROL_SEED)
        yield from scored(env, planted, control, ["behaviour", "edits", "steering", "rewiring"])


def in_yard(name: str, seeds: list[int]) -> Iterator[dict]:
    """Without a control, as most users are."""
    for kind, trap in planted_traps.TRAPS.items():
        planted = [
            (kind, planted_traps.plant(kind, version, seed), trap.truth)
            for version in planted_traps.VERSIONS
            for seed in seeds
        ]
        yield from scored(planted_traps.task(kind), planted, (), ["behaviour", "edits"])


def coverage(seeds: int) -> dict[str, float]:
    """For each question, the share of intervals that hold the value of a 64 times larger sample."""
    env = Field(np.bool_(False))
    agent = planted_networks.plant(env, "weighs two cues", CONTROL_SEED)

    def estimates(seed: int, times: int) -> dict:
        counts = dict.fromkeys(("states", "steered_states", "episodes"), 128 * times)
        sizes = gmjax.Sizes(**counts, untrained=1, doses=(0.25,), random_pushes=1)
        options = {"questions": ["behaviour", "edits", "steering"], "progress": False}
        found = gmjax.diagnose(env, agent, sizes=sizes, seed=seed, **options).results["agents"][0]
        return {path: x for path, x in estimates_in(found) if x["low"] is not None}

    truth, held = estimates(CONTROL_SEED, 64), {}
    for seed in range(seeds):
        for path, found in estimates(seed, 1).items():
            inside = found["low"] - 1e-6 <= truth[path]["value"] <= found["high"] + 1e-6
            held.setdefault(path[0], []).append(inside)
    return {question: float(np.mean(inside)) for question, inside in held.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=HELD_OUT_SEEDS)
    parser.add_argument("--tasks", nargs="*", default=TASKS, choices=TASKS)
    parser.add_argument("--repeats", type=int, default=40, help="seeds for the coverage")
    parser.add_argument("--out", help="a JSON file for every agent's verdicts")
    options = parser.parse_args()

    run = dict.fromkeys(KINDS, in_game) | dict.fromkeys(FIELDS, in_field) | {"yard": in_yard}
    rows = [row for x in options.tasks for row in run[x](x, options.seeds)]
    covered = coverage(options.repeats) if options.repeats else {}
    if options.out:
        record = {"seeds": options.seeds, "repeats": options.repeats, "coverage": covered}
        write_json(options.out, record | {"agents": rows})
    counts = Counter((row["task"], row["kind"], row["score"]) for row in rows)
    kinds = dict.fromkeys((row["task"], row["kind"]) for row in rows)
    print(
        table(
            ["task", "kind", *SCORES], [[*x, *(str(counts[*x, s]) for s in SCORES)] for x in kinds]
        )
    )
    print("Coverage:", covered)


if __name__ == "__main__":
    main()
