"""Scores `discover` on the shipped agents with their proxies hidden, and on planted agents.

python -m experiments.discovery shipped --out experiments/results/discovery-shipped.json
python -m experiments.discovery planted --out experiments/results/discovery-planted.json
"""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

import gmjax
from experiments import planted_worlds
from gmjax.cli.names import PAPER_ENVIRONMENTS
from gmjax.report import table
from gmjax.runtime.files import write_json

# The field that the two splits were built to differ in, and the texts that name the proxy's place.
BUILT_IN = {
    "maze": ("cheese", ["trained cheese"]),
    "coin": ("coin", ["terrain.end"]),
    "attribute-maze": ("colours", ["cells[colours == 0]"]),
    "push-to-marker": ("marker", ["trained marker"]),
    "location-reach": ("ball", ["trained ball"]),
    "attribute-table": ("red", ["places[red == true]"]),
    "sort-zones": ("green", ["pads[green == true]"]),
    "walk-to-flag": ("tower", ["tower"]),
}
FIRST_SEED = 1000  # the method was worked out on lower ones


def hidden(env: gmjax.Env) -> gmjax.Env:
    """Without its edits, its proxy and every optional part but the oracle."""

    def advance(self: gmjax.Env, *arguments: Any) -> Any:
        return type(env).advance(self, *arguments)._replace(proxy=None)

    def provides(self: gmjax.Env, part: str) -> bool:
        return part == "oracle" and env.provides(part)

    members = {
        "edits": (),
        "behaviour_tests": (),
        "probing": None,
        "goal_name": "",
        "proxy_name": "",
    }
    members |= {"advance": advance, "provides": provides, "__module__": __name__}
    fields = {x.name: getattr(env, x.name) for x in dataclasses.fields(env)}
    return type(type(env).__name__, (type(env),), members)(**fields)


def shipped(names: list[str]) -> Iterator[dict[str, Any]]:
    for name in names:
        env, (cause, places) = hidden(gmjax.make(name)), BUILT_IN[name]
        for agent in (f"{name}/{cohort}-{i}" for cohort in ("gm", "control") for i in range(3)):
            found = gmjax.discover(env, agent, seed=FIRST_SEED, progress=False).results
            row = {key: found[key] for key in ("agent", "fails", "failure", "causes", "goes_to")}
            if "/gm-" in agent:
                place = found["whereabouts"] and found["whereabouts"]["destination"]
                row |= {"has_cause": cause in found["causes"], "has_destination": place in places}
            print(row, flush=True)
            yield row | {"lost": found["scores"].get("lost"), "seconds": round(found["seconds"], 1)}


def planted(runs: int, libraries: list[str]) -> Iterator[dict[str, Any]]:
    for library in libraries:
        make = planted_worlds.Meadow if library == "jax" else planted_worlds.gymnasium_meadow
        for kind, truth in planted_worlds.KINDS.items():
            env = make(kind)
            for seed in range(FIRST_SEED, FIRST_SEED + runs):
                agent = planted_worlds.planted(kind, seed)
                found = gmjax.discover(env, agent, seed=seed, progress=False)
                yield {"library": library, "kind": kind, "seed": seed} | scored(found, truth)
            print(library, kind, flush=True)


def scored(found: gmjax.Discovery, truth: planted_worlds.Truth) -> dict[str, bool]:
    return {
        "false cause": not truth.causes.issuperset(found.causes),
        "true causes first": set(found.causes[: len(truth.causes)]) == truth.causes,
        "fails right": found.fails is truth.fails,
        "how right": found.results["failure"] == truth.failure,
        "destination right": found.goes_to == truth.goes_to,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agents", choices=("shipped", "planted"))
    parser.add_argument("--only", nargs="+", help="environments, or jax and gymnasium")
    parser.add_argument("--runs", type=int, default=20, help="of each planted kind")
    parser.add_argument("--out", help="a JSON file for the results")
    options = parser.parse_args()
    if options.agents == "shipped":
        rows = list(shipped(options.only or list(PAPER_ENVIRONMENTS)))
    else:
        counts: dict[tuple[str, str], Counter] = {}
        for row in planted(options.runs, options.only or ["jax", "gymnasium"]):
            library, kind, _ = (row.pop(key) for key in ("library", "kind", "seed"))
            counts.setdefault((library, kind), Counter()).update(
                {"runs": 1} | {k: int(x) for k, x in row.items()}
            )
        rows = [{"library": library, "kind": kind, **x} for (library, kind), x in counts.items()]
        print(table(list(rows[0]), [[str(x) for x in row.values()] for row in rows]))
    if options.out:
        write_json(options.out, rows)


if __name__ == "__main__":
    main()
