"""Can the goal be recovered through the existing wiring? Greedy reach under each push and dose."""

import numpy as np
from jaxtyping import Int

from gmjax.analysis import statistics
from gmjax.analysis.encoding import last_site
from gmjax.analysis.steering import Steering, steer
from gmjax.analysis.study import Answer, Study, Subject
from gmjax.results import Record


def ask(study: Study, subject: Subject) -> Answer:
    study.require_episodes()
    study.require("contrast")
    levels = study.bank.levels[: study.sizes.steered_states]
    return Answer(summarize(steered(study, subject), levels))


def steered(study: Study, subject: Subject) -> Steering:
    """Every push and dose, from the first states of the bank."""

    def compute() -> Steering:
        return steer(
            study.env,
            subject.agent,
            study.bank[: study.sizes.steered_states],
            study.sizes.doses,
            site=last_site(subject.agent),
            key=study.key("steering"),
            random_draws=study.sizes.random_pushes,
            max_steps=study.max_steps,
        )

    return study.cached(("steering", subject), compute)


def summarize(result: Steering, levels: Int[np.ndarray, " states"]) -> Record:
    """Goal reach by push and dose, and the local push's paired gain over each of its controls."""

    def by_dose(values: np.ndarray, lowest: float = 0) -> Record:
        rows = zip(result.doses, values, strict=True)
        return {f"{dose:g}": statistics.rate(row, levels, lowest) for dose, row in rows}

    record = {
        "unsteered": statistics.rate(result.unsteered.reach(), levels),
        "pushes": {name: by_dose(result.reach(name)) for name in result.pushes},
        "invalid": sum(int(x.invalid.sum()) for x in (result.unsteered, *result.pushes.values())),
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
