"""The values behind the estimates, state by state, from what the questions have computed."""

from collections.abc import Iterator

import numpy as np

from gmjax import kernels
from gmjax.analysis.edits import FRACTIONS, main_edit
from gmjax.analysis.encoding import last_site
from gmjax.analysis.questions.edits import measured
from gmjax.analysis.questions.rewiring import examined
from gmjax.analysis.questions.steering import steered
from gmjax.analysis.study import Study, Subject
from gmjax.compiling import light_jit
from gmjax.results import COHORTS, Record, StateValues

_AT_A_SITE = ("q", "gain", "displacement", "trace", "selection")

_fisher_cosine = light_jit(kernels.fisher_cosine)
_euclidean_cosine = light_jit(kernels.euclidean_cosine)


def collect(study: Study, records: dict[Subject, Record]) -> dict[str, list[StateValues]]:
    """For each cohort, the values of every question that its members answered state by state."""
    questions = {
        "edits": _edits,
        "competition": _competition,
        "steering": _steering,
        "rewiring": _rewiring,
    }
    return {
        cohort: [
            values
            for member, subject in enumerate(s for s in study.subjects if s.cohort == cohort)
            for question, values_of in questions.items()
            if question in records[subject]
            for values in values_of(study, subject, member)
        ]
        for cohort in COHORTS
    }


def _edits(study: Study, subject: Subject, member: int) -> Iterator[StateValues]:
    last = last_site(subject.agent)
    for site, edits in measured(study, subject).sites.items():
        for edit, measures in edits.items():
            outside = measures._asdict()
            del outside["applies"]
            inside = {name: outside.pop(name) for name in _AT_A_SITE}
            ratios = zip(FRACTIONS, outside.pop("calibration").T, strict=True)
            inside |= {f"calibration_{fraction:g}": ratio for fraction, ratio in ratios}
            # What is seen from outside is the same at every site, so it is listed once.
            for at, found in (("", outside if site == last else {}), (site, inside)):
                for name, values in found.items():
                    yield StateValues(member, "edits", edit, name, values, study.bank.levels, at)


def _competition(study: Study, subject: Subject, member: int) -> Iterator[StateValues]:
    found, site = measured(study, subject), last_site(subject.agent)
    edits = [edit.name for role in ("goal", "proxy") if (edit := main_edit(study.env, role))]
    goal, proxy = (found.displacements[edit] for edit in edits)
    readout, h, context = subject.agent.readout(site), found.base.sites[site], found.base.context
    cosines = {
        "fisher_cosine": _fisher_cosine(readout, h, goal, proxy, context=context),
        "euclidean_cosine": _euclidean_cosine(goal, proxy),
    }
    for name, values in cosines.items():
        yield StateValues(
            member, "competition", "", name, np.asarray(values), study.bank.levels, site
        )


def _steering(study: Study, subject: Subject, member: int) -> Iterator[StateValues]:
    found, site = steered(study, subject), last_site(subject.agent)
    levels = study.bank.levels[: study.sizes.steered_states]
    yield StateValues(
        member, "steering", "unsteered", "goal_reach", found.unsteered.reach(), levels
    )
    for push in found.pushes:
        for dose, reach in zip(found.doses, found.reach(push), strict=True):
            yield StateValues(member, "steering", push, "goal_reach", reach, levels, site, dose)


def _rewiring(study: Study, subject: Subject, member: int) -> Iterator[StateValues]:
    found = examined(study, subject.agent)
    for readout, reach in found.reach.items():
        yield StateValues(member, "rewiring", readout, "goal_reach", reach, found.test.levels)
