"""What `locate` returns."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float

from gmjax.report import embedded, located
from gmjax.results import Estimate
from gmjax.results.statistics import number
from gmjax.runtime import devices
from gmjax.runtime.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1

Measure = Literal["displacement", "kept", "gain"]
Kind = Literal["one-step", "spread", "unplaced", "not-lost", "undetermined"]


class Compared(TypedDict):
    """Goal reach from the held-out states. Episodes are paired, and actions sampled.

    The intervals of `random` and `excess_loss` are over the random sets as well as the layouts.
    """

    intact: Estimate
    ablated: Estimate  # with the carriers set to zero
    random: Estimate  # with as many other channels set to zero: the mean of `random_sets`
    random_sets: list[float | None]
    excess_loss: Estimate  # random less ablated
    change: Estimate  # ablated less intact


class Ablation(Compared):
    """With what it takes to tell a broken agent from one that has lost only the goal."""

    chance: Estimate  # with random actions
    proxy_reach: dict[str, Estimate]  # "intact" and "ablated"; no value if it is not reported
    cut: float  # the share of these episodes that `max_steps` ended early


class LocatedSite(NamedTuple):
    """One site. Arrays have an entry for each channel, which is the site's last axis.

    Attributes:
        patched: 1 - sum KL(edited, patched) / sum KL(edited, base), with that channel alone taken
            from the edited state. None unless `exact`, and NaN if the policy does not change.
        estimated: The same share from gradients.
        top: The three largest `patched` shares, with their intervals. A channel that restores
            nothing is left out.
        carriers: The fewest channels found to carry 90% of the change on half of the layouts.
            Empty if there is no such set; `Located.notes` says why.
        carried: The share that the carriers, patched together, restore on the other layouts.
        ablation: What zeroing the carriers does, if this site was ablated.
        same_as: The earlier site of which this one is only a second name.
    """

    patched: Float[np.ndarray, " channels"] | None
    estimated: Float[np.ndarray, " channels"]
    top: dict[int, Estimate]
    carriers: tuple[int, ...] = ()
    carried: Estimate | None = None
    ablation: Ablation | None = None
    same_as: str | None = None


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
    movement: Estimate  # how much of the choice it changes, from 0 to 1
    q: dict[str, Estimate]
    gain: dict[str, Estimate]  # G
    displacement: dict[str, Estimate]  # D_F
    kept: dict[str, Estimate]  # D_F over that at the site before
    probes: dict[str, Probe]


class Step(TypedDict):
    """How much of the edit gets from the site `since` to `site`, which is None for the policy.

    The measure is `kept` into a site, and G at the last site into the policy. A first step that
    has no site before it, or only the memory, compares D_F itself.
    """

    site: str | None
    since: str | None
    measure: Measure
    own: Estimate
    reference: Estimate | None
    ratio: Estimate  # own over reference; without a reference, own


class Loss(TypedDict):
    """Whether the edit is lost, and where."""

    kind: Kind
    beside: int | None  # the reference, as an index into the signals
    negligible: bool  # whether its movement is shown to be under the verdict's margin
    steps: list[Step]
    at: list[int]  # the steps that make up most of the loss, the worst first


class Activity(NamedTuple):
    """The state whose policy changes most, before and after the edit along the first axis."""

    frames: Float[np.ndarray, "2 height width colours"] | None  # if the input is an image
    maps: dict[str, dict[int, Float[np.ndarray, "2 rows columns"]]]  # by site and top channel


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Located(Mapping[str, LocatedSite]):
    """A `LocatedSite` for each site, in the network's order. Print it for the answer.

    Attributes:
        sites: The same, as a plain dictionary.
        kl: The mean KL(edited, base), which the shares are shares of.
        signals: The edit in the agent; then the proxy edit, the controls and an untrained network.
        falls_at: The site at which the agent's D_F falls by the largest factor, if it falls. It
            falls in healthy networks too, so read `loss` for where the edit is lost.
        notes: What could not be done, and what a reader must know.
        activity: Pictures for the page.
        about: The environment, the agent, the edit, the sizes and the seed.
        loss: Whether and where the edit is lost. None without the profile.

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
    loss: Loss | None = None

    def __getitem__(self, site: str) -> LocatedSite:
        return self.sites[site]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)

    def __repr__(self) -> str:
        return located.summary(self.results)

    def _repr_html_(self) -> str:
        return embedded(located.page(self.results, self.activity))

    def figures(self) -> dict[str, "Figure"]:
        """The page's figures as new Matplotlib objects, by name."""
        return located.figures(self.results, self.activity)

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        """Writes locate.json, locate.html, two CSV files and figures/locate-*.svg, or none.

        Args:
            folder: Where to write. It is made if need be.
            overwrite: Whether to replace those files.

        Returns:
            The page's path.
        """
        with devices.writing() as mine:
            if not mine:
                return Path(folder, located.FILES[1])
            return located.save(folder, self.results, self.activity, overwrite)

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
            "loss": self.loss,
            "notes": self.notes,
        }


def _as_json(site: LocatedSite) -> dict[str, Any]:
    return site._asdict() | {
        "patched": None if site.patched is None else list(map(number, site.patched)),
        "estimated": list(map(number, site.estimated)),
        "top": [{"channel": channel, **share} for channel, share in site.top.items()],
        "carriers": list(site.carriers),
    }
