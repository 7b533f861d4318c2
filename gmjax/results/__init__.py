"""What an answer is: estimates, typed records, the table of measures, and statistics."""

from gmjax.results.cards import card_entry, recipe_notes
from gmjax.results.diagnoses import COHORTS, FORMAT_VERSION, Cohort, Design, Member, Results
from gmjax.results.estimates import Estimate, figure, interval, is_estimate
from gmjax.results.exhibits import Episode, Examples, Exhibits, PolicyMap, Replay, StateValues
from gmjax.results.keys import AT, Path, Place, contrast_at, estimate_at, measure_at, path_of
from gmjax.results.measures import Measure
from gmjax.results.records import Answers

__all__ = [
    "AT",
    "COHORTS",
    "FORMAT_VERSION",
    "Answers",
    "Cohort",
    "Design",
    "Episode",
    "Estimate",
    "Examples",
    "Exhibits",
    "Measure",
    "Member",
    "Path",
    "Place",
    "PolicyMap",
    "Replay",
    "Results",
    "StateValues",
    "card_entry",
    "contrast_at",
    "estimate_at",
    "figure",
    "interval",
    "is_estimate",
    "measure_at",
    "path_of",
    "recipe_notes",
]
