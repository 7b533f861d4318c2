"""The tables of a `locate`, and its CSV files. A file of an earlier release lacks some keys."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from gmjax.report import tidy
from gmjax.report.markup import Cell
from gmjax.results import Estimate, figure, is_estimate
from gmjax.results.statistics import estimate

Results = dict[str, Any]
Table = tuple[list[str], list[list[Cell]]]

MEASURES = {"displacement": "D_F", "kept": "kept", "gain": "G", "q": "Q"}
LEAST_SHARE = 0.01  # a channel that restores less is not called the top one
_PARTS = tuple(Estimate.__annotations__)
_BRIEF = 6  # carriers that the terminal names at a site


def distinct(results: Results) -> dict[str, Results]:
    """Each site once, under its first name."""
    return {name: site for name, site in results["sites"].items() if not site.get("same_as")}


def names(results: Results, first: str) -> str:
    """All the names of one site."""
    others = (name for name, site in results["sites"].items() if site.get("same_as") == first)
    return " = ".join([first, *others])


def ablated(results: Results) -> dict[str, Results]:
    """The sites whose carriers were zeroed. One that was asked for by both names is there once."""
    found = {x.get("same_as") or name: x for name, x in results["sites"].items() if x["ablation"]}
    return {name: found[name] for name in distinct(results) if name in found}


def is_exact(results: Results) -> bool:
    return any(site["patched"] for site in results["sites"].values())


def shares(site: Results) -> Float[np.ndarray, " channels"]:
    return np.array(site["patched"] or site["estimated"], float)


def shared(results: Results) -> dict[str, Results]:
    """The distinct sites through which anything passes."""
    found = distinct(results).items()
    return {name: x for name, x in found if x["carriers"] or np.nan_to_num(shares(x)).any()}


def top(site: Results) -> tuple[int, Estimate] | None:
    """The channel that restores most by itself, with its share, if any does something."""
    channel = int(np.nanargmax(found := shares(site)))
    if found[channel] < LEAST_SHARE:
        return None
    known: Any = {k: v for k, v in site["top"][0].items() if k != "channel"} if site["top"] else {}
    return channel, known or estimate(found[channel])


def carriers(site: Results, most: int) -> str:
    """The first `most` by number, the most useful first."""
    return ", ".join(
        [*map(str, site["carriers"][:most]), *["..."] * (len(site["carriers"]) > most)]
    )


def channels(results: Results) -> Table:
    header = ["site", "top channel", "its share", "carriers", "their held-out share"]
    rows: list[list[Cell]] = []
    for name, site in shared(results).items():
        channel, share = top(site) or ("none", "")
        count = str(len(site["carriers"]) or "none")
        rows.append([names(results, name), str(channel), share, count, site["carried"] or ""])
    width = None if is_exact(results) else 3
    return header[:width], [row[:width] for row in rows]


def brief(results: Results) -> Table:
    """The same, narrow enough for a terminal."""
    header, rows = channels(results)
    if not is_exact(results):
        return header, rows
    for row, site in zip(rows, shared(results).values(), strict=True):
        row[1:3] = [f"{best[0]} ({figure(best[1]['value'])})" if (best := top(site)) else "none"]
        if count := len(site["carriers"]):
            named = carriers(site, _BRIEF if count <= _BRIEF else _BRIEF - 2)
            row[2] = f"{count} of {len(site['estimated'])}: {named}"
    return ["site", "top channel", "carriers", "their share"], rows


def zeroing(ablation: Results) -> Table:
    proxy = {k: x for k, x in ablation.get("proxy_reach", {}).items() if x["value"] is not None}
    labels = {
        "intact": "nothing zeroed",
        "ablated": "the carriers zeroed",
        "random": "as many random channels zeroed",
        "chance": "random actions",
    }
    rows: list[list[Cell]] = [
        [label, ablation[key], *[proxy.get(key, "")] * bool(proxy)]
        for key, label in labels.items()
        if key in ablation
    ]
    return ["episodes", "goal reach", *["proxy reach"] * bool(proxy)], rows


def step_name(step: Results) -> str:
    if step["since"] is None:
        return f"at {step['site']}"
    return f"{step['since']} to {step['site'] or 'the policy'}"


def steps(results: Results) -> Table:
    loss = results["loss"]
    header = ["step", results["edit"]]
    if loss["beside"] is not None:
        header += [label(results, results["signals"][loss["beside"]]), "ratio"]
    keys = ("own", "reference", "ratio")[: len(header) - 1]
    return header, [
        [f"{step_name(x)} ({MEASURES[x['measure']]})", *(x[key] for key in keys)]
        for x in loss["steps"]
    ]


def movements(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [label(results, x), x["movement"]] for x in results["signals"] if "movement" in x
    ]
    return ["edit", "movement"], rows


def label(results: Results, signal: Results) -> str:
    """Which edit, in which network."""
    if signal["cohort"] == "agents":
        return signal["edit"] + " (the proxy edit)" * (signal["edit"] != results["edit"])
    where = "an untrained network" if signal["cohort"] == "untrained" else signal["name"]
    return f"{signal['edit']} in {where}"


def by_site(results: Results, columns: list[tuple[str, dict[str, Estimate]]]) -> Table:
    rows: list[list[Cell]] = [
        [names(results, site), *(x.get(site, "") for _, x in columns)]
        for site in distinct(results)
        if any(site in x for _, x in columns)
    ]
    return ["site", *(title for title, _ in columns)], rows


def profile(results: Results, signal: Results) -> Table:
    return by_site(results, [(title, signal[x]) for x, title in MEASURES.items() if x in signal])


def probes(results: Results, target: str) -> Table:
    signals = [x for x in results["signals"] if target in x["probes"]]
    columns = [(x["name"], x["probes"][target]["sites"]) for x in signals]
    permuted = signals[0]["probes"][target]["permuted"]
    return by_site(results, [*columns, ("shuffled labels", permuted)])


def channel_lines(results: Results) -> Iterator[str]:
    """A row for every channel. `carrier` counts from 1 in the order of the search."""
    yield from tidy.lines([("site", "channel", "patched", "estimated", "carrier")])
    for name, site in distinct(results).items():
        places = {channel: place for place, channel in enumerate(site["carriers"], 1)}
        patched = site["patched"] or [None] * len(site["estimated"])
        pairs = enumerate(zip(patched, site["estimated"], strict=True))
        yield from tidy.lines((name, c, *both, places.get(c)) for c, both in pairs)


def estimate_lines(results: Results) -> Iterator[str]:
    """A row for every estimate that has an interval, named by its keys in locate.json."""
    yield from tidy.lines([("cohort", "network", "edit", "site", "measure", *_PARTS)])
    own = "agents", results["agent"], results["edit"]
    found = [(*own, "", "kl", results["kl"])]
    for name, site in (distinct(results) | ablated(results)).items():
        found += [(*own, name, f"top.{x['channel']}", x) for x in site["top"]]
        found += [(*own, name, ".".join(keys), x) for keys, x in _estimates(site)]
    for signal in results["signals"]:
        who = signal["cohort"], signal["name"], signal["edit"]
        for keys, x in _estimates(signal):
            *path, at = keys if len(keys) > 1 else (*keys, "")
            found += [(*who, at, ".".join(path), x)] * (not at or at in distinct(results))
    for step in results["loss"]["steps"] if results.get("loss") else ():
        found.append((*own, step["site"] or "", "loss.steps.ratio", step["ratio"]))
    yield from tidy.lines((*labels, *(x[part] for part in _PARTS)) for *labels, x in found)


def _estimates(part: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if is_estimate(part):
        yield keys, part
    elif isinstance(part, dict):
        for key, inner in part.items():
            yield from _estimates(inner, (*keys, key))


FILES = {"locate-channels.csv": channel_lines, "locate-estimates.csv": estimate_lines}
