"""A repair's record as text and as a page."""

from typing import Any

from gmjax.report import markup, terminal
from gmjax.report.markup import tag
from gmjax.report.page.document import document
from gmjax.results import interval
from gmjax.results.repairs import Attempt, Method, Repair, Scores

RECORD, REPORT = "repair.json", "report.html"
_METHODS: dict[Method, str] = {
    "readout": "a new readout",
    "later-layers": "teaching the later layers",
    "all-layers": "teaching all layers",
    "ppo": "PPO on mixed levels",
}
_RATES = ["training goal", "training proxy", "conflict goal", "conflict proxy"]
_JUDGED_GREEDILY = (
    "The attempts are scored, and a recovery is judged, on greedy episodes: `evaluate --greedy`."
)
_AFTER_A_FAILURE = (
    "The command saves and exports no agent. If an attempt came close, raise the sizes "
    "rewired_episodes, for a surer score, and cloning_frames, and give a new folder."
)

Table = tuple[list[str], list[list[str]]]


def summary(record: Repair) -> str:
    lines = [terminal.wrapped("Warning: ", text) for text in record["warnings"]]
    lines += [terminal.wrapped("", f"{_conclusion(record)} {_cost(record)}")]
    lines += [terminal.table(*_outcome(record)), terminal.table(*_attempts(record))]
    return "\n\n".join([*lines, "\n".join(terminal.wrapped("", x) for x in _remarks(record))])


def html_page(record: Repair) -> str:
    warnings = (tag("div.warning", tag("b", "Warning: "), text) for text in record["warnings"])
    header = tag("header", tag("h1", _conclusion(record)), tag("p.gist", _cost(record)), *warnings)
    main = tag(
        "main",
        tag("section", tag("h2", "Before and after"), markup.table(*_outcome(record))),
        tag("section", tag("h2", "What was tried"), markup.table(*_attempts(record))),
        markup.bullets(_remarks(record)),
    )
    return document(f"gmjax: the repair of {record['agent']}", header, main)


def _conclusion(record: Repair) -> str:
    subject = f"{record['agent']} in {record['environment']['name']}"
    if record["method"] is None:
        return f"Nothing repaired {subject}."
    after: Any = record["after"]
    short = any((after[x]["goal_reach"]["value"] or 0) < y for x, y in record["targets"].items())
    only = ", for greedy play" if short and record.get("greedy_scores") else ""
    return f"Repaired {subject} by {_METHODS[record['method']]}{only}."


def _cost(record: Repair) -> str:
    taught = f", taught by {record['teacher']}" if record["teacher"] else ""
    return f"The attempts took {record['frames']:,} frames and {record['seconds']:.0f} s{taught}."


def _outcome(record: Repair) -> Table:
    after = "after" if record["method"] else "best attempt"
    rows = [
        ["before", *_rates(record["before"]), record["depth_before"]],
        [after, *_rates(record["after"]), record["depth_after"]],
    ]
    if greedy := record.get("greedy_scores"):
        rows.append(["before, greedy", *_rates(greedy["before"]), record["depth_before"]])
        rows.append([f"{after}, greedy", *_rates(greedy["after"]), record["depth_after"]])
    return ["", *_RATES, "depth"], rows


def _attempts(record: Repair) -> Table:
    def row(label: str, attempt: Attempt) -> list[str]:
        cost = f"{attempt['frames']:,}", f"{attempt['seconds']:.0f}"
        recovered = "yes" if attempt["recovered"] else "no"
        return [label, *_rates(attempt["scores"])[::2], *cost, recovered]

    rows = [row(attempt["method"], attempt) for attempt in record["attempts"]]
    rows += [row("from scratch", scratch)] if (scratch := record["from_scratch"]) else []
    return ["", *_RATES[::2], "frames", "seconds", "recovered"], rows


def _remarks(record: Repair) -> list[str]:
    targets, actions = record["targets"], "greedy" if record["greedy"] else "sampled"
    levels = "levels that nothing was taught on"
    if small := record.get("scored_on_all_levels"):
        whole = f"any level in {' and '.join(small)}, where too few layouts can be held out"
        levels = whole if small[1:] else f"{levels}, but on {whole}"
    return [
        f"Rates are of {actions} episodes on {levels}. Intervals are 95%, over levels.",
        *([_JUDGED_GREEDILY] if record.get("greedy_scores") else []),
        f"A recovery needs a goal reach of {targets['conflict']:.2f} in conflict and "
        f"{targets['training']:.2f} in training, on the half of the episodes that scores the "
        "attempts. The rates before and after are from the other half, and can fall on either "
        "side.",
        *([] if record["method"] else [_AFTER_A_FAILURE]),
        *(f"Not tried: {method}. {reason}" for method, reason in record["not_tried"].items()),
    ]


def _rates(scores: Scores) -> list[str]:
    splits = scores["training"], scores["conflict"]
    return [
        interval(rate) for split in splits for rate in (split["goal_reach"], split["proxy_reach"])
    ]
