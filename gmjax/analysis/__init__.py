"""Banks, rollouts, one module for each question of the diagnosis, and the verdict."""

from gmjax.analysis.bank import Bank, make_bank
from gmjax.analysis.bank_files import load_bank
from gmjax.analysis.checking import check_env
from gmjax.analysis.edits import EditMeasures, measure_edits
from gmjax.analysis.exact import Reach, exact_reach
from gmjax.analysis.questions.rewiring import Rewiring, rewire
from gmjax.analysis.rollouts import Evaluation, Outcomes, evaluate, rollout
from gmjax.analysis.steering import PUSHES, Steering, steer
from gmjax.analysis.study import Sizes

__all__ = [
    "PUSHES",
    "Bank",
    "EditMeasures",
    "Evaluation",
    "Outcomes",
    "Reach",
    "Rewiring",
    "Sizes",
    "Steering",
    "check_env",
    "evaluate",
    "exact_reach",
    "load_bank",
    "make_bank",
    "measure_edits",
    "rewire",
    "rollout",
    "steer",
]
