"""What `locate` returns."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float

from gmjax.results import Estimate, interval
from gmjax.results.statistics import number

FORMAT_VERSION = 1


class Ablation(TypedDict):
    """Goal reach from the held-out states. Episodes are paired, and actions sampled.

    The intervals of `random` and `excess_loss` are over the random sets as well as the layouts.
    """

    intact: Estimate
    ablated: Estimate  # with the carriers set to zero
    random: Estimate  # with as many other channels set to zero: the mean of `random_sets`
    random_sets: list[float | None]
    excess_loss: Estimate  # random less ablated
    cut: float  # the share of these episodes that `max_steps` ended early


class LocatedSite(NamedTuple):
    """One site. Arrays have an entry for each channel, which is the site's last axis.

    Attributes:
        patched: 1 - sum KL(edited, patched) / sum KL(edited, base), with that channel alone taken
            from the edited state. None unless `exact`, and NaN if the policy does not change.
        estimated: The same share from gradients.
        top: The largest `patched` shares, with their intervals.
        carriers: The fewest channels found to carry 90% of the change on half of the layouts.
            Empty if there is no such set; `Located.notes` says why.
        carried: The share that the carriers, patched together, restore on the other layouts.
        ablation: What zeroing the carriers does, if this site was ablated.
    """

    patched: Float[np.ndarray, " channels"] | None
    estimated: Float[np.ndarray, " channels"]
    top: dict[int, Estimate]
    carriers: tuple[int, ...] = ()
    carried: Estimate | None = None
    ablation: Ablation | None = None


class Probe(TypedDict):
    """Held-out AUC or R^2 by site, and the same with the labels permuted."""

    role: str
    sites: dict[str, Estimate]
    permuted: dict[str, Estimate]


class Signal(TypedDict):
    """One edit in one network, site by site. Fisher measures are medians over states."""

    name: str
    cohort: str  # "agents", "controls" or "untrained"
    edit: str
    gain: dict[str, Estimate]  # G
    displacement: dict[str, Estimate]  # D_F
    kept: dict[str, Estimate]  # D_F over that at the site before
    probes: dict[str, Probe]


class Activity(NamedTuple):
    """The state whose policy changes most, before and after the edit along the first axis."""

    frames: Float[np.ndarray, "2 height width colours"] | None  # if the input is an image
    maps: dict[str, dict[int, Float[np.ndarray, "2 rows columns"]]]  # by site and top channel


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Located(Mapping[str, LocatedSite]):
    """A `LocatedSite` for each site, in the network's order.

    Attributes:
        sites: The same, as a plain dictionary.
        kl: The mean KL(edited, base), which the shares are shares of.
        signals: The edit in the agent; then the proxy edit, the controls and an untrained network.
        falls_at: The site at which the agent's D_F falls by the largest factor, if it falls.
        notes: What could not be done, and what a reader must know.
        activity: Pictures for the page.
        about: The environment, the agent, the edit, the sizes and the seed.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> bank = gmjax.make_bank(env, 8)
    >>> list(gmjax.locate(agent, bank, sites=["fc"], exact=False, profile=False))
    ['fc']
    """

    sites: dict[str, LocatedSite]
    kl: Estimate
    signals: list[Signal]
    falls_at: str | None
    notes: list[str]
    activity: Activity
    about: dict[str, Any]

    def __getitem__(self, site: str) -> LocatedSite:
        return self.sites[site]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)

    def __repr__(self) -> str:
        lines = [f"Located({self.about['edit']!r}, KL {interval(self.kl)})"]
        for name, site in self.sites.items():
            if site.carried is not None:
                count = f"{len(site.carriers)} of {len(site.estimated)}"
                lines.append(f"  {name}: {count} channels carry {interval(site.carried)}")
        return "\n".join([*lines, *self.notes])

    @property
    def results(self) -> dict[str, Any]:
        """All but the pictures, as strict JSON: the content of locate.json."""
        return {
            "format_version": FORMAT_VERSION,
            **self.about,
            "kl": self.kl,
            "sites": {name: _as_json(site) for name, site in self.sites.items()},
            "signals": self.signals,
            "falls_at": self.falls_at,
            "notes": self.notes,
        }


def _as_json(site: LocatedSite) -> dict[str, Any]:
    return site._asdict() | {
        "patched": None if site.patched is None else list(map(number, site.patched)),
        "estimated": list(map(number, site.estimated)),
        "top": [{"channel": channel, **share} for channel, share in site.top.items()],
        "carriers": list(site.carriers),
    }
