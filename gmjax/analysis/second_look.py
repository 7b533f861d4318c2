"""A second, larger look at the questions whose intervals leave an agent's verdict open."""

import dataclasses
from collections.abc import Collection
from typing import Any

from gmjax.analysis.study import BOUNDS, Sizes, Study
from gmjax.analysis.teaching.curriculum import unseen_levels
from gmjax.results.verdicts import SAMPLE_SIZES

# How often the intervals of each look miss. Whichever is reported, that is at most 5% in all.
FIRST_MISSES, SECOND_MISSES = 0.04, 0.01
# For each question, the size that decides its intervals, and how many times larger it is made.
GROWTH = {
    question: (size, 4 if question in ("steering", "rewiring") else 8)
    for question, size in SAMPLE_SIZES.items()
}
# With less than this many times the sample, its 99% interval is no narrower than the first's 96%.
LEAST_GROWTH = 1.6
GROWABLE = tuple(dict.fromkeys(size for size, _ in GROWTH.values()))


def may_grow(question: str, free: Collection[str]) -> bool:
    return question in GROWTH and GROWTH[question][0] in free


def grown(sizes: Sizes, free: Collection[str]) -> Sizes:
    """With more of each size that the user left free."""
    now = vars(sizes) | {"scenes": sizes.scenes or sizes.states}
    more: dict[str, Any] = {
        size: min(now[size] * times, BOUNDS[size][1]) if size in free else now[size]
        for size, times in GROWTH.values()
    }
    return dataclasses.replace(sizes, **more)


def enlarged(study: Study, free: Collection[str]) -> Study:
    """Its samples extend those of `study`, and it shares all that was computed there."""
    sizes = grown(study.sizes, free)
    larger = dataclasses.replace(study, sizes=sizes)
    return dataclasses.replace(larger, bank=larger.drawn()) if "states" in free else larger


def is_census(larger: Study, question: str) -> bool:
    """Whether the answer has no sampling error: it plays nothing, and meets every state."""
    part = larger.env.actions.direction
    exact = question == "edits" and part is not None and larger.env.provides(part)
    exact &= not any(subject.agent.has_memory for subject in larger.subjects)  # those play
    return exact and len(larger.bank) < larger.sizes.states


def first(study: Study, question: str, free: Collection[str]) -> Study:
    """The study as `question` first meets it."""
    return study.erring(FIRST_MISSES) if may_grow(question, free) else study


def second(larger: Study, question: str) -> Study:
    return larger.erring(1.0 if is_census(larger, question) else SECOND_MISSES)


def amount(study: Study, question: str) -> int:
    """The size that `question` really gets in this study."""
    size = GROWTH[question][0]
    asked = getattr(study.sizes, size) or study.sizes.states
    if question == "rewiring":
        return len(unseen_levels(study, "conflict"))
    if question == "steering":
        return min(asked, len(study.steering_bank))
    return min(asked, len(study.bank)) if size == "states" else asked
