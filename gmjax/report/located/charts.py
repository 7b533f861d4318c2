"""The figures of a `locate`."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gmjax.report import figures
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.intervals import Dots, Line, fitted
from gmjax.report.charts.parts import Part
from gmjax.report.charts.pictures import overlay
from gmjax.report.charts.shapes import Axis, Sheet
from gmjax.report.located import sentences, tables
from gmjax.report.located.channel_map import ChannelMap
from gmjax.report.located.tables import Results
from gmjax.results import Estimate, figure
from gmjax.runtime.images import visible

Activity = tuple[np.ndarray | None, dict[str, dict[int, np.ndarray]]]

NAMES = tuple(f"locate-{x}" for x in ("steps", "channels", "zeroing", "frames", "sites", "probes"))
_MOST_DECADES = 12  # of a log axis; rounding noise would otherwise flatten the rest


def parts(results: Results, activity: Activity) -> dict[str, Part]:
    """Every figure that has something to show, by name."""
    found = [draw(results) for draw in (_steps, _channels, _zeroing)]
    found += [_frames(results, activity), _sites(results), _probes(results)]
    return {part.name: part for part in found if part.panels}


def sheet(results: Results, part: Part) -> Sheet:
    return figures.sheet(part, sentences.setting(results, "Any bars"), part.reading)


def _lines(rows: dict[str, Estimate]) -> dict[str, list[Line]]:
    return {name: [Line("agents", x, [])] for name, x in rows.items() if x["value"] is not None}


def _steps(results: Results) -> Part:
    loss, panel, reading = results.get("loss") or {}, None, ""
    steps = {
        tables.step_name(x) + " (lost here)" * (index in loss["at"]): x["ratio"]
        for index, x in enumerate(loss.get("steps", ()))
    }
    if rows := _lines(steps):
        other = sentences.reference(results)
        note = f"Relative to {other}. Left of the dashed line, it falls behind." * bool(other)
        panel = Dots(
            "How much squared size gets through each step", note, rows, fitted(rows, True, 1), 1
        )
        reading = sentences.steps_reading(results)
    return Part("locate-steps", "Where is it lost?", reading, [panel])


def _channels(results: Results) -> Part:
    how = (
        "the network is run on the original state, with only that channel from the edited one"
        if tables.is_exact(results)
        else "it is estimated from gradients, for that channel alone"
    )
    reading = (
        "Each cell has a channel's number, and under it the channel's share of the policy's "
        f"change: {how}. A share of 1 (orange) restores the whole change, and one below 0 (blue) "
        "leads away from it. Channels interact, so shares need not sum to 1."
    )
    if any(site["carriers"] for site in results["sites"].values()):
        reading += (
            " Outlined cells are carriers: the fewest channels found to restore 0.9 together on "
            "half of the layouts. They are scored on the other half. A top channel is chosen and "
            "scored on all layouts, so its share leans high."
        )
    sites = {tables.names(results, name): x for name, x in tables.shared(results).items()}
    panel = ChannelMap("Each channel's share, site by site", sites) if sites else None
    return Part("locate-channels", "Which channels carry it?", reading, [panel])


def _zeroing(results: Results) -> Part:
    def panel(name: str, site: Results) -> Dots:
        rows: dict = {row[0]: row[1] for row in tables.zeroing(site["ablation"])[1]}
        note = f"Carriers: {tables.carriers(site, 32)}."
        return Dots(f"Goal reach, with zeros at {name}", note, _lines(rows), Axis(0, 1), None)

    reading = (
        "The carriers are set to zero at every step, and episodes are played from the held-out "
        "states. Zero is not a channel's usual value, so it can break more than the goal. The fair "
        "comparison is with random sets of as many channels."
    )
    panels = [panel(*item) for item in tables.ablated(results).items()]
    return Part("locate-zeroing", "What does the agent do without them?", reading, panels)


def before_and_after(frames: np.ndarray) -> Row:
    return Row("", list(visible(frames)), ["original", "edited"])


def _frames(results: Results, activity: Activity) -> Part:
    def galleries(frames: np.ndarray, maps: dict[str, dict[int, np.ndarray]]) -> Iterator[Gallery]:
        yield Gallery("What the agent sees", "", [before_and_after(frames)])
        for site, channels in maps.items():
            shares, rows = tables.shares(results["sites"][site]), []
            for channel, both in channels.items():
                # One scale for both states: they are drawn as one picture, and then cut apart.
                heat = overlay(np.concatenate(frames), np.concatenate(both - np.median(both)) ** 2)
                pixels = [*np.split(heat, 2), overlay(frames[1], (both[1] - both[0]) ** 2)]
                label = f"channel {channel}, share {figure(shares[channel])}"
                rows.append(Row(label, pixels, ["original", "edited", "change"]))
            yield Gallery(tables.names(results, site), "", rows)

    reading = (
        "These are the channels with the largest shares, in the state whose policy changes most. A "
        "channel is bright where it is far from its median, in either direction. Each map is "
        "stretched over the frame, and has its own scale."
    )
    frames, maps = activity
    panels = [] if frames is None or not maps else list(galleries(visible(frames), maps))
    return Part("locate-frames", "Where in the frame do they respond?", reading, panels)


def _curve(results: Results, title: str, found: list[tuple[Results, Results]]) -> Curve | None:
    """`found` has signals, each with its estimates by site. Of a cohort, the first is drawn."""
    sites = [site for site in tables.distinct(results) if any(site in x for _, x in found)]
    cohorts: dict[str, list] = {}
    baselines: dict[str, list] = {}
    for signal, estimates in found:
        own = signal["edit"] == results["edit"]
        lines, name = (cohorts, signal["cohort"]) if own else (baselines, "the proxy edit")
        lines.setdefault(name, [estimates.get(site) for site in sites])
    places = {site: float(place) for place, site in enumerate(sites)}
    curve = Curve(title, places, cohorts, baselines, (0, 1), "held-out score")
    return curve if _values(curve) else None


def _values(curve: Curve) -> list[float]:
    lines = (*curve.cohorts.values(), *curve.baselines.values())
    return [x["value"] for line in lines for x in line if x and x["value"] is not None]


def _sites(results: Results) -> Part:
    def panel(measure: str, title: str) -> Curve | None:
        # An untrained policy is so flat that its D_F would flatten all the others.
        drawn = (x for x in results["signals"] if measure == "gain" or x["cohort"] != "untrained")
        nonzero = [(x, {site: e for site, e in x[measure].items() if e["value"]}) for x in drawn]
        if not (curve := _curve(results, title, nonzero)):
            return None
        values = _values(curve)
        high = np.ceil(np.log10(max(values)))
        low = np.clip(np.floor(np.log10(min(values))), high - _MOST_DECADES, high - 1)
        span, name = (10.0**low, 10.0**high), tables.MEASURES[measure]
        return dataclasses.replace(curve, span=span, y_label=f"median {name}", log=True)

    reading = (
        "In each state, Q is G times D_F, and what a site has kept is its D_F over that of the "
        "site before. Every figure here is a median over states, taken on its own, so the medians "
        "do not multiply or divide into one another exactly. Compare the shapes of two networks' "
        "D_F and not their heights, which depend on how sharp each policy is. Zeros are not drawn."
    )
    titles = {"displacement": "The change's squared size", "gain": "How well it is aimed"}
    panels = [panel(*item) for item in titles.items()] if results["signals"] else []
    return Part("locate-sites", "How large is it at each site?", reading, panels)


def _probes(results: Results) -> Part:
    def panel(target: str, probe: Results) -> Curve | None:
        signals = (x for x in results["signals"] if target in x["probes"])
        found = [(x, x["probes"][target]["sites"]) for x in signals]
        if not (curve := _curve(results, target, found)):
            return None
        baselines = {"shuffled labels": [probe["permuted"].get(site) for site in curve.places]}
        return dataclasses.replace(curve, baselines=baselines, note=f"About the {probe['role']}.")

    reading = (
        "A probe can often still read a fact that no longer moves the policy, and it can read much "
        "from an untrained network too. The score is AUC for a yes-or-no fact and R² for a number."
    )
    own = results["signals"][0]["probes"] if results["signals"] else {}
    panels = [panel(*item) for item in own.items()]
    return Part("locate-probes", "Can it still be read from each site?", reading, panels)
