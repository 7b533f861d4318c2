"""Scores the verdict on planted agents, with and without controls.

python -m experiments.planted --seeds 0 1              # seeds that the rule was fixed on
python -m experiments.planted --out experiments/results/planted.json
"""

import argparse
from collections import Counter

import jax

import gmjax
from experiments.planted_agents import KINDS, UNTRAINED, Planted, Truth, hinted, plant
from gmjax.analysis.verdict import judge
from gmjax.analysis.verdict.findings import UNDETERMINED
from gmjax.report import table
from gmjax.runtime.files import write_json

HELD_OUT_SEEDS = [200, 201, 202, 203]
QUESTIONS = ("behaviour", "edits", "habits")  # the repair has no truth by construction
CONTROL_SEED = 999


def score(verdict: dict, truth: Truth) -> str:
    """ "right" if every field is, "wrong" if any says something false, else "undetermined"."""
    missed = [verdict[field] for field, true in truth._asdict().items() if verdict[field] != true]
    if any(said not in (None, UNDETERMINED) for said in missed):
        return "wrong"
    return UNDETERMINED if missed else "right"


def diagnose(env: gmjax.Env, planted: list[Planted], control: gmjax.Agent) -> list[dict]:
    sizes = gmjax.Sizes(untrained=1)
    agents = [one.agent for one in planted]
    results = gmjax.diagnose(env, agents, control, questions=QUESTIONS, sizes=sizes).results
    rows = []
    for one, record in zip(planted, results["agents"], strict=True):
        verdicts = {"with": record["verdict"], "without": judge(record, results["design"])}
        row = {"game": env.name, "kind": one.kind, "agent": one.agent.name}
        row["truth"] = one.truth._asdict()
        for controls, verdict in verdicts.items():
            row[controls] = {field: verdict[field] for field in Truth._fields}
            row[controls]["score"] = score(verdict, one.truth)
            if row[controls]["score"] != "right":
                row[controls]["evidence"] = verdict["evidence"]
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=HELD_OUT_SEEDS)
    parser.add_argument("--games", nargs="+", default=list(KINDS), choices=list(KINDS))
    parser.add_argument("--no-untrained", action="store_true", help="needs no shipped agent")
    parser.add_argument("--out", help="a JSON file for every agent's verdicts")
    options = parser.parse_args()

    rows = []
    for game in options.games:
        env = hinted(game)
        planted = [plant(env, kind, seed) for kind in KINDS[game] for seed in options.seeds]
        rows += diagnose(env, planted, plant(env, "follows the goal", CONTROL_SEED).agent)
        if not options.no_untrained:
            control = gmjax.load_agent(f"{game}/control-0")
            blank = [control.reinitialized(jax.random.key(seed)) for seed in options.seeds]
            rows += diagnose(
                gmjax.make(game), [Planted("untrained", a, UNTRAINED) for a in blank], control
            )
    if options.out:
        write_json(options.out, {"seeds": options.seeds, "agents": rows})

    columns = [(c, s) for c in ("with", "without") for s in ("right", UNDETERMINED, "wrong")]
    counts = Counter(
        (r["game"], r["kind"], c, r[c]["score"]) for r in rows for c in ("with", "without")
    )
    kinds = dict.fromkeys((row["game"], row["kind"]) for row in rows)
    lines = [[*kind, *(str(counts[*kind, *column]) for column in columns)] for kind in kinds]
    print(table(["game", "kind", *(f"{s[:5]}{'*' * (c == 'without')}" for c, s in columns)], lines))
    print("* without controls")


if __name__ == "__main__":
    main()
