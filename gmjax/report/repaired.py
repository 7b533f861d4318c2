"""A repair's record as text and as a page."""

import shlex
from collections.abc import Sequence
from typing import Any

from gmjax.report import markup, terminal
from gmjax.report.markup import Cell, tag
from gmjax.report.page.document import document
from gmjax.report.page.overview import next_steps, with_code
from gmjax.results import Estimate, interval
from gmjax.results.estimates import percent
from gmjax.results.repairs import Attempt, Method, Repair, Scores

RECORD, REPORT = "repair.json", "report.html"
_METHODS: dict[Method, str] = {
    "readout": "a new readout",
    "later-layers": "teaching the later layers",
    "all-layers": "teaching all layers",
    "ppo": "PPO on mixed levels",
}
_MEANINGS: dict[Method, str] = {
    "readout": "readout relearns the last layers from new weights",
    "later-layers": "later-layers teaches the later half of the network",
    "all-layers": "all-layers teaches the whole of it",
    "ppo": "ppo goes on training with rewards, on levels of the training and control splits",
}
_RATES = ["training goal", "training proxy", "conflict goal", "conflict proxy"]
_JUDGED_GREEDILY = (
    "The attempts are scored on greedy episodes, which always take the likeliest action, as "
    "`evaluate --greedy` does."
)
_AFTER_A_REPAIR = (
    "Once saved, the repair's folder is the repaired agent. Give it to `gmjax evaluate` or "
    "`gmjax diagnose` as the `--agent`."
)
_AFTER_A_FAILURE = (
    "The command saves and exports no agent. If an attempt came close, try again in a new folder, "
    "with more `cloning_frames` to teach on and more `rewired_episodes` to score on (`--size`)."
)
_FROM_SCRATCH = {
    True: "An untrained network that was taught the same way recovered too, so the repair does not "
    "show that the agent's own features were of use.",
    False: "An untrained network that was taught the same way did not recover.",
}

Table = tuple[list[str], list[list[Cell]]]


def summary(record: Repair, next_command: Sequence[str] = ()) -> str:
    """The command is suggested only if the repair worked."""
    lines = [terminal.wrapped("", answer(record)), terminal.wrapped("", _gist(record))]
    lines += [terminal.wrapped("Warning: ", text) for text in record["warnings"]]
    lines += [terminal.table(*_outcome(record)), terminal.table(*_attempts(record))]
    lines += ["\n".join(terminal.wrapped("", x) for x in _remarks(record))]
    if next_command and record["method"]:
        onward = terminal.step("Next", "Diagnose the repaired agent.", shlex.join(next_command))
    else:
        onward = terminal.step("Next", _next(record))
    return "\n\n".join([*lines, onward])


def html_page(record: Repair) -> str:
    header = tag(
        "header",
        tag("h1", answer(record)),
        tag("p.gist", _gist(record)),
        next_steps([(_next(record), "")]),
        *(tag("div.warning", tag("b", "Warning: "), text) for text in record["warnings"]),
    )
    remarks = markup.bullets(map(with_code, _remarks(record)))
    main = tag(
        "main",
        tag(
            "section",
            tag("h2", "Before and after"),
            markup.table(*_outcome(record), name="outcome"),
        ),
        tag(
            "section",
            tag("h2", "What was tried"),
            markup.table(*_attempts(record), name="attempts"),
        ),
        tag("section", tag("h2", "How to read these tables"), remarks),
    )
    return document(f"gmjax: the repair of {record['agent']}", header, main)


def answer(record: Repair) -> str:
    """One sentence."""
    subject = f"{record['agent']} in {record['environment']['name']}"
    after: Any = record["after"]
    short = any((after[x]["goal_reach"]["value"] or 0) < y for x, y in record["targets"].items())
    greedy = record.get("greedy_scores") if short and record["method"] else None
    scores: Any = greedy or record
    old, new = (percent(scores[x]["conflict"]["goal_reach"]["value"]) for x in ("before", "after"))
    rates = f"reaches the goal in {new} of conflict episodes, against {old} before"
    if record["method"] is None:
        return f"Nothing repaired {subject}: the best attempt {rates}."
    only = ", for greedy play" if greedy else ""
    return f"Repaired {subject} by {_METHODS[record['method']]}{only}: it now {rates}."


def _gist(record: Repair) -> str:
    teacher = "the environment's oracle" if record["teacher"] == "oracle" else record["teacher"]
    taught = f", taught by {teacher}" if teacher else ""
    cost = (
        f"The attempts took {record['frames']:,} frames{taught}. Their rounds of learning and "
        f"scoring took {record['seconds']:.0f} s, not counting the setup and other measurements."
    )
    after, scratch = record["after"], record["from_scratch"]
    kept, gained = (interval(x["goal_reach"]) for x in (after["training"], after["conflict"]))
    rates = (
        f"With {_actions(record)} actions it reaches the goal in {gained} of conflict episodes and "
        f"{kept} of training ones."
    )
    return " ".join([rates, cost, *([_FROM_SCRATCH[scratch["recovered"]]] if scratch else [])])


def _actions(record: Repair) -> str:
    return "greedy" if record["greedy"] else "sampled"


def _next(record: Repair) -> str:
    return _AFTER_A_REPAIR if record["method"] else _AFTER_A_FAILURE


def _outcome(record: Repair) -> Table:
    after = "after" if record["method"] else "best attempt"
    rows: list[list[Cell]] = [
        ["before", *_rates(record["before"]), record["depth_before"]],
        [after, *_rates(record["after"]), record["depth_after"]],
    ]
    if greedy := record.get("greedy_scores"):
        rows.append(["before, greedy", *_rates(greedy["before"]), record["depth_before"]])
        rows.append([f"{after}, greedy", *_rates(greedy["after"]), record["depth_after"]])
    return ["", *_RATES, "depth"], rows


def _attempts(record: Repair) -> Table:
    def row(label: str, attempt: Attempt) -> list[Cell]:
        cost = f"{attempt['frames']:,}", f"{attempt['seconds']:.0f}"
        recovered = "yes" if attempt["recovered"] else "no"
        return [label, *_rates(attempt["scores"])[::2], *cost, recovered]

    rows = [row(attempt["method"], attempt) for attempt in record["attempts"]]
    rows += [row("untrained network", scratch)] if (scratch := record["from_scratch"]) else []
    return ["", *_RATES[::2], "frames", "seconds", "recovered"], rows


def _remarks(record: Repair) -> list[str]:
    targets, actions = record["targets"], _actions(record)
    levels = "levels that nothing was taught on"
    if small := record.get("scored_on_all_levels"):
        whole = f"any level in {' and '.join(small)}, where too few layouts can be held out"
        levels = whole if small[1:] else f"{levels}, but on {whole}"
    methods = "; ".join(_MEANINGS[attempt["method"]] for attempt in record["attempts"])
    return [
        "Each rate is the share of episodes that reach the goal, or only the proxy, in the "
        f"training or the conflict split. The episodes take {actions} actions on {levels}. "
        "Brackets are 95% intervals over levels. The depth is how far the goal gets in the agent.",
        f"The method {methods}.",
        *([_JUDGED_GREEDILY] if record.get("greedy_scores") else []),
        f"An attempt has recovered if it reaches the goal in {targets['conflict']:.2f} of conflict "
        f"episodes and {targets['training']:.2f} of training ones. Attempts are judged on half of "
        "the episodes. The rates before and after come from the other half, so they can fall just "
        "short of those targets.",
        *(f"Not tried: {method}. {reason}" for method, reason in record["not_tried"].items()),
    ]


def _rates(scores: Scores) -> list[Estimate]:
    splits = scores["training"], scores["conflict"]
    return [rate for split in splits for rate in (split["goal_reach"], split["proxy_reach"])]
