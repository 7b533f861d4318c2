"""Banks, rollouts, one module for each question of the diagnosis, and the verdict."""

from gmjax.analysis.bank import Bank, make_bank
from gmjax.analysis.rollouts import Evaluation, Outcomes, evaluate, rollout

__all__ = ["Bank", "Evaluation", "Outcomes", "evaluate", "make_bank", "rollout"]
