"""Learning curves from a run's log."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from gmjax.runtime.files import atomic_file

_PANELS = {
    "Share of episodes": {"goal_reach": "goal", "proxy_reach": "proxy"},
    "Episode return": {"return": ""},
    "Episode length": {"length": ""},
    "Policy entropy (nats)": {"entropy": ""},
    "Value loss": {"value_loss": ""},
    "KL per update (nats)": {"kl": ""},
}
_EPISODE_MEANS = ("goal_reach", "proxy_reach", "return", "length")
_POINTS = 100


def plot_curves(history: dict[str, list[float]], title: str, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import; without pyplot it needs no display
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(10, 5.5), layout="constrained")
    figure.suptitle(title)
    even = [1.0] * len(history["steps"])
    steps = binned_means(history["steps"], even)
    for axes, (name, lines) in zip(figure.subplots(2, 3).flat, _PANELS.items(), strict=True):
        for column, label in lines.items():
            weights = history["episodes"] if column in _EPISODE_MEANS else even
            axes.plot(steps, binned_means(history[column], weights), ".-", ms=2, label=label)
        axes.set_title(name, loc="left", fontsize=10)
        axes.set_xlabel("steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        if len(lines) > 1:
            axes.set_ylim(-0.02, 1.02)
            axes.legend(frameon=False)
    with atomic_file(path) as draft:
        figure.savefig(draft, format="png", dpi=110)


def binned_means(
    values: list[float], weights: list[float], bins: int = _POINTS
) -> Float[np.ndarray, " bins"]:
    """Weighted means over at most `bins` stretches of updates; NaN where the weight is 0."""
    index = np.arange(len(values)) * min(bins, len(values)) // len(values)
    weighted = np.where(np.asarray(weights) > 0, np.multiply(values, weights), 0)
    with np.errstate(invalid="ignore"):
        return np.bincount(index, weighted) / np.bincount(index, weights)
