"""What `locate` found, as a table for the terminal and as a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gmjax.report import findings, terminal
from gmjax.report.charts.galleries import Row
from gmjax.report.charts.pictures import overlay
from gmjax.report.markup import Html, folded, grid, panel, table, tag
from gmjax.report.page.document import document
from gmjax.results import figure, interval
from gmjax.runtime.files import PathLike, atomic_set, require_vacant, write_json, write_text
from gmjax.runtime.images import visible

FILES = ("locate.json", "locate.html")
_MOST_CELLS = 128  # in a row of the map; of a wider site, those with the largest shares
_MOST_NAMED = 6  # carriers in a table
_COHORTS = {"agents": "", "controls": " (control)", "untrained": ""}

Results = dict[str, Any]
Activity = tuple[np.ndarray | None, dict[str, dict[int, np.ndarray]]]


def save(folder: PathLike, results: Results, activity: Activity, overwrite: bool = False) -> Path:
    """Writes locate.json and locate.html, both or neither.

    Args:
        folder: Where to write them.
        results: `Located.results`.
        activity: `Located.activity`.
        overwrite: Whether earlier files may be replaced.

    Returns:
        The page's path.
    """
    _, written = require_vacant(folder, FILES, overwrite)
    with atomic_set(folder, FILES) as draft:
        write_json(draft / FILES[0], results)
        write_text(draft / FILES[1], page(results, activity))
    return written


def summary(results: Results) -> str:
    """The findings, and a row for each site."""
    parts = [terminal.wrapped("", line) for line in (_setting(results), *_findings(results))]
    notes = [terminal.wrapped("Note: ", note) for note in results["notes"]]
    header, rows = _sites(results)
    return "\n\n".join([*parts, *([terminal.table(header, rows)] if rows else []), *notes])


def page(results: Results, activity: Activity) -> str:
    """One HTML file that needs no network."""
    title = f"Where {results['edit']} goes in {results['agent']}"
    header = tag(
        "header",
        tag("p.setting", _setting(results)),
        tag("h1", title),
        *(tag("p.gist", line) for line in _findings(results)),
        *(tag("p.warning", note) for note in results["notes"]),
    )
    sections = _channels(results), _pictures(results, activity), _profile(results)
    return document(title, header, tag("main", *(tag("section", *x) for x in sections if x)))


def _setting(results: Results) -> str:
    place = findings.with_settings(results["environment"])
    softened = f" at temperature {results['temperature']}" if results["temperature"] else ""
    return (
        f"{results['agent']}{softened} in {place}, seed {results['seed']}: {results['states']:,} "
        f"states of {results['levels']:,} layouts. Intervals are 95%, over layouts and over any "
        "random sets of channels."
    )


def _findings(results: Results) -> list[str]:
    lines = [
        f"The edit {results['edit']} changes the policy by {interval(results['kl'])} nats, as "
        "KL(edited, base). A diagnosis gives the reverse."
    ]
    for name, site in results["sites"].items():
        if ablation := site["ablation"]:
            cut = f" The step limit cut short {ablation['cut']:.0%}." if ablation["cut"] else ""
            if not ablation["intact"]["value"]:
                cut += " With no goal reach to lose, this shows nothing."
            lines.append(
                f"At {name}, {_carriers(site)} carry {interval(site['carried'])} of that on "
                f"held-out layouts. Goal reach there is {interval(ablation['intact'])}; with them "
                f"zeroed {interval(ablation['ablated'])}; with as many random channels zeroed "
                f"{interval(ablation['random'])}.{cut}"
            )
    if site := results["falls_at"]:
        own, *others = (x for x in results["signals"] if site in x["kept"])
        beside = "".join(f"; {_label(x)}: {figure(x['kept'][site]['value'])}" for x in others)
        lines.append(
            f"Its size D_F falls most at {site}, which keeps {interval(own['kept'][site])} of it "
            f"from the site before{beside}."
        )
    return lines


def _carriers(site: Results) -> str:
    chosen = site["carriers"]
    named = f" ({', '.join(map(str, chosen))})" if len(chosen) <= _MOST_NAMED else ""
    return f"{len(chosen)} of {len(site['estimated'])} channels{named}"


def _label(signal: Results) -> str:
    return f"{signal['name']}{_COHORTS[signal['cohort']]}, {signal['edit']}"


def _shares(site: Results) -> np.ndarray:
    return np.array(site["patched"] or site["estimated"], float)


def _sites(results: Results) -> tuple[list[str], list[list[str]]]:
    rows = []
    for name, site in results["sites"].items():
        if np.isfinite(shares := _shares(site)).any():
            best = int(np.nanargmax(shares))
            share = interval(site["top"][0]) if site["top"] else f"about {figure(shares[best])}"
            joint = [_carriers(site), interval(site["carried"])] if site["carriers"] else ["", ""]
            rows.append([name, str(best), share, *joint])
    return ["site", "top channel", "its share", "carriers", "their held-out share"], rows


def _channels(results: Results) -> list[Html]:
    header, rows = _sites(results)
    if not rows:
        return []
    exact = any(site["patched"] for site in results["sites"].values())
    reading = (
        "Each cell is a channel: the share of the policy's change that "
        f"{'patching it alone restores' if exact else 'gradients estimate it to restore'}. Orange "
        "is toward the edited policy and blue away from it; full colour is a share of 1, on a "
        f"square-root scale. Carriers are outlined. Of more than {_MOST_CELLS} channels, the "
        "largest are shown. Point at a cell for its numbers."
    )
    lines = [_row(name, site) for name, site in results["sites"].items()]
    return [tag("h2", "Sites by channels"), tag("p.reading", reading), *lines, table(header, rows)]


def _row(name: str, site: Results) -> Html:
    shares = np.nan_to_num(_shares(site))
    shown = np.sort(np.argsort(-np.abs(shares), kind="stable")[:_MOST_CELLS])

    def cell(channel: int) -> Html:
        colour = "213,94,0" if shares[channel] > 0 else "0,114,178"
        strength = min(abs(shares[channel]), 1) ** 0.5
        edge = "currentColor" if channel in site["carriers"] else "#8883"
        look = f"flex:1;background:rgba({colour},{strength:.3f});box-shadow:inset 0 0 0 1px {edge}"
        patched = f"patched {figure(site['patched'][channel])}, " if site["patched"] else ""
        numbers = f"{patched}estimated {figure(site['estimated'][channel])}"
        return tag("i", style=look, title=f"{name}, channel {channel}: {numbers}")

    label = tag("small", name, style="flex:0 0 7.5em;overflow:hidden;white-space:nowrap")
    return tag("div", label, *map(cell, shown), style="display:flex;height:22px;margin:2px 0")


def _pictures(results: Results, activity: Activity) -> list[Html]:
    frames, maps = activity
    if frames is None or not maps:
        return []
    frames = visible(frames)

    def channel_panel(site: str, channel: int, both: np.ndarray) -> Html:
        # One scale for both states: they are drawn as one picture, and then cut apart.
        heat = overlay(np.concatenate(frames), np.concatenate(both - np.median(both)) ** 2)
        change = overlay(frames[1], (both[1] - both[0]) ** 2)
        share = figure(_shares(results["sites"][site])[channel])
        row = Row("", [*np.split(heat, 2), change], ["base", "edited", "change"])
        return panel(f"Channel {channel}", row.html(), note=f"share {share}")

    ablated = [site for site in maps if results["sites"][site]["ablation"]]
    reading = (
        "The state whose policy changes most. A channel is bright where it is far from its median, "
        "in either direction. Maps are stretched over the frame, and each has its own scale."
    )
    seen = panel("What the agent sees", Row("", list(frames), ["base", "edited"]).html())
    parts = [tag("h2", "The top channels over a frame"), tag("p.reading", reading), grid(seen)]
    for site, channels in maps.items():
        panels = grid(*(channel_panel(site, *item) for item in channels.items()))
        parts.append(folded(site, panels, opened=site in (ablated or list(maps)[:1])))
    return parts


def _profile(results: Results) -> list[Html]:
    if not (signals := results["signals"]):
        return []

    def by_site(columns: Sequence[tuple[str, Results]]) -> Html:
        rows = [
            [site, *(interval(x[site]) if site in x else "" for _, x in columns)]
            for site in results["sites"]
            if any(site in x for _, x in columns)
        ]
        return table(["site", *(label for label, _ in columns)], rows)

    reading = (
        "Every site is a whole cut, so Q = G x D_F is nearly the same at all, and cannot show "
        "where an edit is lost. D_F is how far the edit moves the site, in Fisher units. G is how "
        "well that is aimed at what the policy reads, and is 1 for a random direction. An edit "
        "that keeps its D_F with a G far below the others' is there but unread. One whose D_F "
        "falls more than the others' is dropped."
    )
    parts = [tag("h2", "Site by site"), tag("p.reading", reading)]
    for title, key in (("Relative gain G", "gain"), ("Displacement D_F", "displacement")):
        parts += [tag("h3", title), by_site([(_label(x), x[key]) for x in signals])]
    for target, own in signals[0]["probes"].items():
        columns = [(x["name"], x["probes"][target]["sites"]) for x in signals if x["probes"]]
        scores = by_site([*columns, ("permuted labels", own["permuted"])])
        parts.append(folded(f"Probes of {target} ({own['role']}): held-out AUC or R²", scores))
    return parts
