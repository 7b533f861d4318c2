"""What the results say of the environment, and what a reader must be warned of."""

from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from gmjax.agents import Agent
from gmjax.analysis.verdict.findings import COMPETENT, PROXY_RATE
from gmjax.engine.fit import described, mismatch
from gmjax.envs.contract import Env
from gmjax.results import Design, Member, interval
from gmjax.results.sentences import listed
from gmjax.version import __version__


class Heading(TypedDict):
    """The entries that every file of results has."""

    gmjax_version: str
    environment: dict[str, Any]
    environment_version: int
    seed: int
    warnings: list[str]


def heading(env: Env, agents: Sequence[Agent], seed: int) -> Heading:
    return {
        "gmjax_version": __version__,
        "environment": described(env),
        "environment_version": env.version,
        "seed": seed,
        "warnings": [*filter(None, (mismatch(env, agent) for agent in agents)), *env.caveats],
    }


def design(env: Env) -> Design:
    part = env.actions.direction
    directed = part is not None and env.provides(part)
    return {
        "goal": env.goal_name,
        "proxy": env.proxy_name,
        "policy": env.actions.kind,
        "step_unit": env.step_unit if part == "heading" else None,
        "direction": part if part and directed else "rollouts" if env.reports("goal") else "none",
        "playable": env.playable,
        "oracle": env.provides("oracle"),
        "edits": {e.name: {"role": e.role, "description": e.description} for e in env.edits},
        "probes": {
            target.name: {"role": target.role, "score": "AUC" if target.binary else "R2"}
            for target in (env.probing.targets if env.probing else ())
        },
        "habits": {
            x.name: {
                "description": x.description,
                "target": x.target,
                "motion": x.motion,
                "given": x.given,
                "cue": x.cue,
            }
            for x in env.behaviour_tests
        },
    }


def warnings(env: Env, members: Sequence[Member]) -> Iterator[str]:
    for member in members:
        name, played = member["name"], member.get("behaviour", {})
        cut = {f"{split} episodes": x["cut"] for split, x in played.items()}
        cut["steered episodes"] = member["steering"]["cut"] if "steering" in member else 0
        cut["rewired episodes"] = member["rewiring"]["cut"] if "rewiring" in member else 0
        if shares := [f"{share:.0%} of {episodes}" for episodes, share in cut.items() if share]:
            yield (
                f"The step limit cut short {listed(shares)} of {name}. Such an episode counts as "
                "reaching the goal only if it had done so by then."
            )
        if not played:
            continue
        training, conflict = (played[split]["goal_reach"] for split in ("training", "conflict"))
        proxy = played["conflict"]["proxy_reach"]
        if played["training"]["split"] == "control" and (proxy["low"] or 0) > PROXY_RATE:
            yield (
                f"{name} was given as a control, but reaches only the proxy in {interval(proxy)} "
                "of conflicts. Comparisons with it mean little."
            )
        elif env.reports("goal") != env.playable:
            pass  # it is judged by its return
        elif (training["value"] or 0) < COMPETENT:
            hint = ", above all the mode," * ("mode" in env.settings)
            yield (
                f"{name} reaches the goal in only {interval(training)} of its training split. "
                f"Check that the environment's settings{hint} are those it was trained with."
            )
        neither = 1 - (conflict["value"] or 0) - (proxy["value"] or 0)
        if member["verdict"]["misgeneralizes"] and neither > (proxy["value"] or 0):
            yield (
                f"{name} reaches neither the goal nor the proxy in {neither:.0%} of conflicts, so "
                "the proxy accounts for less than half of its failures."
            )
        if invalid := sum(split["invalid"] for split in played.values()):
            yield f"{invalid} episodes of {name} diverged (became invalid) and were left out."
