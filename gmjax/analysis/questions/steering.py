"""Can the goal be recovered through the existing wiring? Greedy reach under each push and dose."""

import functools

import numpy as np

from gmjax.analysis.measures.steering import Steering, steered, supported_pushes
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import Study, Subject
from gmjax.engine.encoding import last_site
from gmjax.results import Estimate, StateValues, records, statistics


def ask(study: Study, subject: Subject) -> Answer:
    study.require_episodes()
    study.require("contrast")
    sizes, site = study.sizes, last_site(subject.agent)
    bank = study.steering_bank
    found = steered(
        study.player(subject.agent),
        (bank.starts() if subject.agent.has_memory else bank)[: sizes.steered_states],
        sizes.doses,
        supported_pushes(study.env, study.takes_side_measures),
        study.key("steering"),
        sizes.random_pushes,
        greedy=True,
        max_steps=study.steered_steps,
        extend=functools.partial(study.extended, ("steered", subject.agent)),
    )
    levels = bank.levels[: sizes.steered_states]
    states = [
        StateValues(0, "steering", "unsteered", "goal_reach", found.unsteered.reach(), levels)
    ]
    states += [
        StateValues(0, "steering", push, "goal_reach", reach, levels, site, dose)
        for push in found.pushes
        for dose, reach in zip(found.doses, found.reach(push), strict=True)
    ]
    return Answer(summarize(found, study.sample(levels)), states=states)


def summarize(result: Steering, sample: statistics.Sample) -> records.Steering:
    """Reach by push and dose, and the local push's paired gain over each of its controls."""

    def by_dose(values: np.ndarray, lowest: float = 0) -> dict[str, Estimate]:
        rows = zip(result.doses, values, strict=True)
        return {f"{dose:g}": sample.rate(row, lowest) for dose, row in rows}

    unsteered, reach = result.unsteered.reach(), {x: result.reach(x) for x in result.pushes}
    record: records.Steering = {
        "unsteered": sample.rate(unsteered),
        "pushes": {name: by_dose(values) for name, values in reach.items()},
        "unsteered_proxy": sample.rate(result.unsteered.reach("proxy")),
        "proxy_reach": {name: by_dose(result.reach(name, "proxy")) for name in reach},
        "invalid": sum(int(x.invalid.sum()) for x in (result.unsteered, *result.pushes.values())),
        "cut": result.cut,
    }
    if {"local", "random"} <= reach.keys():
        record["gain_over_unsteered"] = by_dose(reach["local"] - unsteered, -1)
        record["gain_over_random"] = by_dose(reach["local"] - reach["random"], -1)
    if {"local", "goal-blind"} <= reach.keys():
        record["gain_over_goal_blind"] = by_dose(reach["local"] - reach["goal-blind"], -1)
        record["goal_blind_gain"] = by_dose(reach["goal-blind"] - unsteered, -1)
    if {"reversed", "random"} <= reach.keys():
        # For an agent that follows the goal, this is the positive control of the same pushes.
        spared = np.minimum(unsteered, reach["random"])
        record["loss_when_reversed"] = by_dose(spared - reach["reversed"], -1)
    return record


QUESTION = BuiltInQuestion("steering", ask, of_untrained=False)
