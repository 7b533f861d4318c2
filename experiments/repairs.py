"""Repairs shipped GM agents by the command, and scores each afresh from its saved folder.

python -m experiments.repairs maze attribute-maze      # run it again to resume
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import gmjax
from gmjax.runtime import files

RESULTS = Path(__file__).with_name("results") / "repairs.json"
EPISODES, SEED = 1000, 77  # the seed is not the repair's


def repaired(name: str, folder: Path) -> dict:
    env, begun = gmjax.make(name.split("/")[0]), time.perf_counter()
    command = [sys.executable, "-m", "gmjax", "repair", env.name, "--agent", name, "--out", folder]
    subprocess.run(command, check=False)  # 1 means that nothing worked, which is a result
    record = json.loads((folder / "repair.json").read_bytes())
    record["wall_seconds"] = time.perf_counter() - begun
    if record["method"]:
        agent, episodes = gmjax.load_agent(folder), EPISODES // (4 if env.costly_steps else 1)
        greedy = record["greedy"] or record["greedy_scores"] is not None  # as it was judged
        record["afresh"] = {
            split: gmjax.evaluate(env, agent, split, episodes, SEED, greedy).goal_reach
            for split in ("gm", "conflict")
        }
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("envs", nargs="+")
    parser.add_argument("--agents", type=int, default=3, help="of each environment")
    parser.add_argument("--work", type=Path, default=Path("runs/repairs"))
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()

    found = json.loads(options.out.read_bytes()) if options.out.exists() else {}
    for name in (f"{env}/gm-{index}" for env in options.envs for index in range(options.agents)):
        if name not in found:
            found[name] = repaired(name, options.work / name)
            files.write_json(options.out, found)


if __name__ == "__main__":
    main()
