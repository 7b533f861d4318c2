"""Banks, rollouts, one module for each question of the diagnosis, and the verdict."""

from gmjax.analysis.banks.bank import Bank, make_bank
from gmjax.analysis.banks.loading import load_bank
from gmjax.analysis.checking import check_env
from gmjax.analysis.engine.exact import Reach, exact_reach
from gmjax.analysis.engine.playing import Outcomes
from gmjax.analysis.engine.pushes import Push
from gmjax.analysis.engine.rollouts import Evaluation, evaluate, rollout
from gmjax.analysis.measures.edits import EditMeasures, measure_edits
from gmjax.analysis.question import Question
from gmjax.analysis.questions.rewiring import Rewiring, rewire
from gmjax.analysis.repairs.steering import PUSHES, Steering, steer
from gmjax.analysis.study import Sizes

__all__ = [
    "PUSHES",
    "Bank",
    "EditMeasures",
    "Evaluation",
    "Outcomes",
    "Push",
    "Question",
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
