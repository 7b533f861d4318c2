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
_KEY = (
    "A gm agent was trained where the goal and a proxy coincide, and a control where they part. "
    "The rates are the shares of episodes that reach the goal in training, the goal in conflict "
    "(where the two part), and only the proxy in conflict. Actions were sampled, on other levels "
    "than those that were used to select the agent."
)


def list_everything(as_json: options.AsJson = False) -> None:
    """Show the environments, and the shipped agents with their scores."""
    from gmjax import agents, envs
    from gmjax.report.terminal import table, wrapped

    cards = {name: agents.load_agent(name).card for name in agents.list_agents()}
    if as_json:
        print(json.dumps({"environments": list(envs.ENVIRONMENTS), "agents": cards}, indent=2))
        return
    print(f"Environments: {', '.join(envs.ENVIRONMENTS)}\n")
    header = ["agent", "scale", "seed", "steps", *_RATES.values()]
    print(table(header, [[name, *_facts(card)] for name, card in cards.items()]))
    print(f"\n{wrapped('', _KEY)}")


def _facts(card: dict[str, Any]) -> list[str]:
    rates = (card_entry(card, "scores", "confirmation", rate, "value") for rate in _RATES)
    seed, steps = (card_entry(card, "recipe", name) for name in ("seed", "steps"))
    return [str(card["scale"]), str(seed), f"{steps or 0:,}", *map(figure, rates)]
