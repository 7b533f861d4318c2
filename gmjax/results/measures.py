"""How a measure is declared. `records.py` declares each of ours, once."""

import dataclasses
import math
from typing import Literal

Bounds = tuple[float, float]
SHARE: Bounds = (0, 1)
SIGNED: Bounds = (-1, 1)
SIZE: Bounds = (0, math.inf)
ANY: Bounds = (-math.inf, math.inf)


@dataclasses.dataclass(frozen=True)
class Measure:
    """What an estimate means. Files, cohort means, the report and the docs all read this.

    Args:
        label: A few words, for an axis or a row.
        meaning: One sentence that defines it.
        bounds: The least and the greatest possible value. Intervals end there.
        unit: Such as "nats"; empty for a pure number.
        pooled: How states become one value. Your own question may use "mean" or "median".
        local: Whether it is a derivative, which holds only for an edit that is small enough.

    >>> gmjax.Measure("entropy", "How undecided the policy is.", (0, np.inf), "nats").unit
    'nats'
    """

    label: str
    meaning: str = ""
    bounds: Bounds = ANY
    unit: str = ""
    pooled: Literal["mean", "median", "geometric mean", "ratio of means", "folds"] = "mean"
    local: bool = False


@dataclasses.dataclass(frozen=True)
class Each:
    """Marks a dictionary whose keys are names, and says what they name, such as "edit"."""

    name: str
