"""The verbs, each in a folder of its name, and the questions, measures and verdict below them."""

from gmjax.analysis.checking import check_env
from gmjax.analysis.measures.edits import EditMeasures, measure_edits
from gmjax.analysis.measures.exact import Reach, exact_reach
from gmjax.analysis.measures.rollouts import Evaluation, evaluate, rollout
from gmjax.analysis.measures.steering import PUSHES, Steering, steer
from gmjax.analysis.question import Question
from gmjax.analysis.questions.rewiring import Rewiring, rewire
from gmjax.analysis.study import Sizes
from gmjax.banks.bank import Bank, make_bank
from gmjax.banks.loading import load_bank
from gmjax.engine.playing import Outcomes
from gmjax.engine.pushes import Push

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
