"""The values that each measure can take. A t interval over few checkpoints spills past them."""

import math
from collections.abc import Sequence

from gmjax.results import Record, lookup

_RATES = {"goal_reach", "proxy_reach", "events", "unsteered", "pushes", "total_variation"}
_RATES |= {"extreme_share", "null_extreme_share", "variants", "random_trunk_variants"}
_RATES |= {"native", "reach", "chance", "random_trunk", "floor"}
_SIZES = {"kl", "q", "gain", "displacement", "mean_sensitivity", "calibration", "directed_share"}
_SIZES |= {"enrichment"}


def possible(design: Record, path: Sequence[str]) -> tuple[float, float]:
    """The least and the greatest value of the measure at this path of an agent's record."""
    question, *rest = path
    if question == "probes":
        return 0 if lookup(design, "probes", rest[0], "score") == "AUC" else -math.inf, 1
    # The names of edits, tests and sites are the user's, and say nothing about the measure.
    rest = rest[1:] if question in ("edits", "habits") else rest
    rest = rest[2:] if rest[:1] == ["sites"] else rest
    measure = rest[-1] if question in ("behaviour", "competition") else "".join(rest[:1])
    if measure in _RATES:
        return 0, 1
    if measure in _SIZES:
        return 0, math.inf
    if question == "edits":
        signed = measure == "signed_follow" and design.get("policy") != "gaussian"
    else:
        signed = question in ("steering", "rewiring")  # gains
        signed |= measure.endswith(("_cosine", "_alignment", "_orientation"))
    return (-1, 1) if signed else (-math.inf, math.inf)
