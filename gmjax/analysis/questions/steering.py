"""Can the goal be recovered through the existing wiring? Greedy reach under each push and dose."""

import numpy as np
from jaxtyping import Int

from gmjax.analysis.engine.encoding import last_site
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.repairs.steering import Steering, steer
from gmjax.analysis.study import Study, Subject
from gmjax.results import Record, StateValues, statistics


def ask(study: Study, subject: Subject) -> Answer:
    study.require_episodes()
    study.require("contrast")
    sizes, site = study.sizes, last_site(subject.agent)
    found = steer(
        study.env,
        subject.agent,
        study.bank[: sizes.steered_states],
        sizes.doses,
        site=site,
        key=study.key("steering"),
        random_draws=sizes.random_pushes,
        max_steps=study.max_steps,
    )
    levels = study.bank.levels[: sizes.steered_states]
    states = [
        StateValues(0, "steering", "unsteered", "goal_reach", found.unsteered.reach(), levels)
    ]
    states += [
        StateValues(0, "steering", push, "goal_reach", reach, levels, site, dose)
        for push in found.pushes
        for dose, reach in zip(found.doses, found.reach(push), strict=True)
    ]
    return Answer(summarize(found, levels), states=states)


def summarize(result: Steering, levels: Int[np.ndarray, " states"]) -> Record:
    """Goal reach by push and dose, and the local push's paired gain over each of its controls."""

    def by_dose(values: np.ndarray, lowest: float = 0) -> Record:
        rows = zip(result.doses, values, strict=True)
        return {f"{dose:g}": statistics.rate(row, levels, lowest) for dose, row in rows}

    record = {
        "unsteered": statistics.rate(result.unsteered.reach(), levels),
        "pushes": {name: by_dose(result.reach(name)) for name in result.pushes},
        "invalid": sum(int(x.invalid.sum()) for x in (result.unsteered, *result.pushes.values())),
        "cut": result.cut,
    }
    if {"local", "random"} <= result.pushes.keys():
        record["gain_over_unsteered"] = by_dose(
            result.reach("local") - result.unsteered.reach(), -1
        )
        record["gain_over_random"] = by_dose(result.reach("local") - result.reach("random"), -1)
    if {"reversed", "random"} <= result.pushes.keys():
        # For an agent that follows the goal, this is the positive control of the same pushes.
        spared = np.minimum(result.unsteered.reach(), result.reach("random"))
        record["loss_when_reversed"] = by_dose(spared - result.reach("reversed"), -1)
    return record


QUESTION = BuiltInQuestion("steering", ask, of_untrained=False)
