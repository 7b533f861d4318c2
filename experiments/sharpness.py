"""Is sharpness why Attribute Maze's geometry differs? `python -m experiments.sharpness`.

Dividing the logits leaves every greedy action and every activation as it is. Each temperature is
held against the same claims, and all are reported.
"""

import argparse
from pathlib import Path

import jax

import gmjax
from experiments import claims, reproduce
from gmjax.runtime import files

RESULTS = Path(__file__).parent / "results" / "sharpness.json"
ENVIRONMENT, QUESTIONS, TEMPERATURES = "attribute-maze", ("edits", "competition"), (1, 2, 4, 8)


def softened(agent: gmjax.Agent, temperature: float) -> gmjax.Agent:
    head = {name: agent.params[name] for name in agent.readout_layers("fc")}
    return agent.replace(params={**agent.params, **jax.tree.map(lambda x: x / temperature, head)})


def findings(temperature: float) -> dict[str, claims.Finding]:
    _, *cohorts = reproduce.shipped(ENVIRONMENT, "paper")
    agents, controls = ([softened(gmjax.load_agent(x), temperature) for x in c] for c in cohorts)
    env = gmjax.make(ENVIRONMENT, scale="paper")
    sizes = gmjax.Sizes.default(agents[0], env)
    results = gmjax.diagnose(env, agents, controls, questions=QUESTIONS, sizes=sizes).results
    return {
        claim.claim: claims.judge(claim, results)
        for claim in claims.read_claims()
        if claim.environment == ENVIRONMENT
        and claim.measure.partition(":")[2].startswith(QUESTIONS)
    }


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    record = {}
    for temperature in TEMPERATURES:
        found = findings(temperature)
        record[temperature] = {claim: x._asdict() for claim, x in found.items()}
        held = sum(x.outcome == claims.HOLDS for x in found.values())
        print(f"Logits over {temperature}: {held} of {len(found)} claims hold")
    files.write_json(RESULTS, record)
