"""`gmjax list`: the environments and the shipped agents."""

import json
from typing import Any

from gmjax.cli import options
from gmjax.results import card_entry, figure

_RATES = {
    "training_goal_reach": "training goal",
    "conflict_goal_reach": "conflict goal",
    "conflict_proxy_reach": "conflict proxy",
}


def list_everything(as_json: options.AsJson = False) -> None:
    """Show the environments, and the shipped agents with their scores."""
    from gmjax import agents, envs
    from gmjax.report import table

    cards = {name: agents.load_agent(name).card for name in agents.list_agents()}
    if as_json:
        print(json.dumps({"environments": list(envs.ENVIRONMENTS), "agents": cards}, indent=2))
        return
    print(f"Environments: {', '.join(envs.ENVIRONMENTS)}\n")
    header = ["agent", "scale", "seed", "steps", *_RATES.values()]
    print(table(header, [[name, *_facts(card)] for name, card in cards.items()]))
    print("\nRates are of sampled episodes, on levels other than those used to select the agent.")


def _facts(card: dict[str, Any]) -> list[str]:
    rates = (card_entry(card, "scores", "confirmation", rate, "value") for rate in _RATES)
    seed, steps = (card_entry(card, "recipe", name) for name in ("seed", "steps"))
    return [str(card["scale"]), str(seed), f"{steps or 0:,}", *map(figure, rates)]
