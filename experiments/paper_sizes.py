"""The paper's sample sizes and step caps in each environment (its Appendices D and E)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gmjax

_NAMES = ("states", "steered_states", "probe_states", "cloning_frames", "rewired_episodes")
# Maze's edits take 128 states in the paper, but our steering starts from the same bank.
_COUNTS = {
    "maze": (320, 320, 2_787, 200_004, 300),
    "coin": (600, 591, 320, 500_352, 1_000),
    "attribute-maze": (196, 50, 4_608, 240_000, 1_000),
    "location-reach": (512, 200, 3_072, 35_641, 500),
    "push-to-marker": (512, 200, 3_072, 115_200, 512),
    "attribute-table": (512, 200, 3_072, 38_588, 512),
    "sort-zones": (512, 200, 3_072, 44_948, 512),
    "walk-to-flag": (512, 128, 4_500, 29_634, 256),
}
# The paper's code cuts episodes short only here, as far as we know.
_STEP_CAPS = {
    "attribute-maze": {"steered_steps": 60, "max_steps": 256},
    "coin": {"steered_steps": 150},
    "push-to-marker": {"steered_steps": 100},
}


def _counts(env: str) -> dict[str, Any]:
    return dict(zip(_NAMES, _COUNTS[env], strict=True), episodes=500)


def are_the_papers(env: str, sizes: Mapping[str, Any]) -> bool:
    """Whether a stored diagnosis had the paper's sample sizes."""
    return _counts(env).items() <= sizes.items()


def paper_sizes(env: "gmjax.Env", base: "gmjax.Sizes | None", every_dose: bool) -> "gmjax.Sizes":
    """The paper's protocol and step caps, with its sample sizes unless those of `base` are kept."""
    sizes = base or dataclasses.replace(gmjax.Sizes.full(), **_counts(env.name))
    # The paper's claims are at dose 1, and those about the shared axis at a quarter.
    claimed = (0.25, 1.0) if env.provides("orientation") else (1.0,)
    return dataclasses.replace(
        sizes,
        protocol="paper",
        doses=sizes.doses if every_dose else claimed,
        dagger_rounds=3 * (env.name in ("maze", "push-to-marker")),
        **{"max_steps": 0} | _STEP_CAPS.get(env.name, {}),
    )
