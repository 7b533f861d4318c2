"""Through which sites and channels an edit reaches the policy, and where it falls away."""

from gmjax.analysis.locating.records import Ablation, Located, LocatedSite
from gmjax.analysis.locating.searching import locate

__all__ = ["Ablation", "Located", "LocatedSite", "locate"]
