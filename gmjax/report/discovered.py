"""A discovery in sentences, for the terminal and as a page."""

import shlex
from collections.abc import Iterator, Sequence

from gmjax.report import findings, markup, terminal
from gmjax.report.charts import films, pictures, points
from gmjax.report.charts.intervals import Dots, Line
from gmjax.report.charts.shapes import Axis
from gmjax.report.markup import Cell, Html, tag
from gmjax.report.page.document import asset, document
from gmjax.report.page.overview import next_steps
from gmjax.results import Estimate, figure, interval
from gmjax.results.discoveries import Discovered, Failure, FieldFinding, Pictures, Status
from gmjax.runtime.images import visible

_NAMED = 6  # fields in one sentence; the page has all
_HOW: dict[Failure, str] = {
    "habit": "It heads for no place, and has a habit of motion instead.",
    "stalls": "It still heads for the goal and does not finish. That is a lack of skill.",
    "wanders": "It seems to have lost its skill: its time runs out, and no place was found that it "
    "heads for.",
    "dies": "It seems to have lost its skill: its episodes end early, and no place was found that "
    "it heads for.",
    "unplaced": "Where it goes is not known. That needs two fields, the agent's place and the "
    "goal's, which meet when it is rewarded, and no such pair was found.",
}
_OTHERS: dict[Status, str] = {
    "eases": "Changing these fields only makes the task easier, for other players too",
    "open": "More episodes are needed to settle these",
    "unsolvable": "Too few worlds could be solved once these were changed",
    "ruled out": "These fields were ruled out as causes",
}
_SCORES = {
    "training": "The agent in training",
    "deployed": "The agent in deployment",
    "with_causes": "The same, with the causes put back",
    "with_all_fields": "The same, with every field put back",
    "chance_training": "Random actions in training",
    "chance_deployed": "Random actions in deployment",
    "reference_training": "The reference in training",
    "reference_deployed": "The reference in deployment",
}
_TRACE = "Find how far the goal gets inside the agent."
_SAY_WHEN = (
    "Have the task say when its goal is reached, which would settle whether the agent fails."
)
_ADVICE: dict[Failure, str] = {
    "easier": _SAY_WHEN,
    "slight": _SAY_WHEN,
    "open": "Play more episodes (`--episodes`), to settle whether the agent fails.",
    "unskilled": "Check that the environment's settings are those used in training.",
    "untested": "Give a test of whether a changed world can be solved (`--valid`), or an agent "
    "that "
    "follows the goal (`--control`).",
}
_TWINS = {
    "failure": ("A failure", "in deployment"),
    "mended": ("Its twin", "the cause as in training"),
}


def summary(results: Discovered, next_command: Sequence[str] = ()) -> str:
    warnings = [terminal.wrapped("Warning: ", text) for text in results["warnings"]]
    parts = [
        *(terminal.wrapped("", x) for x in (answer(results), *_paragraphs(results))),
        *warnings,
    ]
    advice = _TRACE if next_command else _advice(results)
    parts.append(terminal.step("Next", advice, shlex.join(next_command)))
    return "\n\n".join(filter(None, parts))


def answer(results: Discovered) -> str:
    """One sentence."""
    name, causes = results["agent"], _listed(results["causes"])
    fields = f"the field{'s' * (len(results['causes']) > 1)} {causes}"
    if results["fails"] and not results["before_deployment"]:
        why = f" because of {fields}" if causes else ""
        where = f", and goes instead to {results['goes_to']}" if results["goes_to"] else ""
        where = ", but still heads for the goal" if results["failure"] == "stalls" else where
        return f"{name} fails in deployment{why}{where}."
    checked = any(x.get("checked") for x in results["fields"] if x["status"] == "cause")
    doubt = "" if checked else ", though nothing shows that those can be solved"
    return {
        "fragile": f"{name} fails in worlds that differ from training in {fields}{doubt}.",
        "sturdy": f"None of the changes that could be tried makes {name} fail.",
        "none": f"{name} does not fail in deployment.",
        "harder": f"{name} does worse in deployment, but only because the task is harder there.",
        "unskilled": f"{name} is not shown to beat random actions even in training.",
        "easier": f"{name} may fail: it keeps its return, but deployment pays any player more, and "
        "it has lost much of its lead over random actions.",
        "slight": f"{name} may fail: it loses little of its lead over random actions, but far more "
        "than its return varies in training.",
        "untested": f"{name} could not be tested, since nothing that is constant in training could "
        "be changed in a way that was known to leave the task solvable.",
    }.get(results["failure"], f"It is not settled whether {name} fails.")


def is_traceable(results: Discovered) -> bool:
    """Whether a goal edit was found, which a diagnosis needs."""
    return any(edit["role"] == "goal" for edit in (results["found"] or {}).get("edits", ()))


def _advice(results: Discovered) -> str:
    if is_traceable(results):
        return f"{_TRACE} Run `gmjax diagnose` with the folder of these results as `--found`."
    if results["fails"]:
        return (
            "To look inside the agent, give the task an edit that moves its goal, and diagnose it."
        )
    return _ADVICE.get(results["failure"], "Nothing needs repair in the worlds that were tried.")


def _paragraphs(results: Discovered) -> list[str]:
    parts = _of_scores(results), _of_causes(results), _of_others(results), _of_heading(results)
    return [" ".join(filter(None, sentences)) for sentences in parts]


def _percent(estimate: Estimate) -> str:
    return "none" if estimate["value"] is None else f"{round(estimate['value'], 2) + 0:.0%}"


def _of_scores(results: Discovered) -> Iterator[str]:
    scores, reference = results["scores"], results["reference"]
    deployed = not results["before_deployment"] and "deployed" in scores
    if results["judged_by"] == "return":
        own, chance = (interval(scores[f"{x}training_return"]) for x in ("", "chance_"))
        yield f"In training its return is {own}, and that of random actions {chance}."
        yield "Those count as scores of 1 and 0." * ("training" in scores)
        if deployed:
            own, chance = interval(scores["deployed"]), figure(scores["chance_deployed"]["value"])
            yield f"In deployment its return is {interval(scores['deployed_return'])}."
            yield f"That is a score of {own}, where random actions score {chance}."
    elif deployed:
        yield (
            f"It reaches the goal in {_percent(scores['training'])} of training episodes and in "
            f"{_percent(scores['deployed'])} of deployment ones, where random actions reach it in "
            f"{_percent(scores['chance_deployed'])}."
        )
    else:
        yield f"It reaches the goal in {_percent(scores['training'])} of training episodes."
    if results["judged_by"] == "goal" and results["failure"] != "unskilled":
        lost = scores.get("lost")
        loss = f", which deployment lowers by {interval(lost)}" if lost else ""
        yield f"The share that reaches the goal is its score{loss}. Brackets are 95% intervals."
    if reference and "lost" in scores and results["failure"] != "none":
        theirs = [figure(scores[f"reference_{x}"]["value"]) for x in ("training", "deployed")]
        who = "The oracle" if reference == "the oracle" else f"The control {reference}"
        yield f"{who} scores {theirs[0]} in training and {theirs[1]} in deployment" + (
            ", so those worlds can be solved." if results["fails"] else "."
        )
    elif results["fails"] and deployed and not any(x.get("cue") for x in results["fields"]):
        yield (
            "Deployment may merely be harder. To rule that out, name an agent that follows the "
            "goal, with --control."
        )


def _of_causes(results: Discovered) -> Iterator[str]:
    causes = [x for x in results["fields"] if x["status"] == "cause"]
    yield "A field is one named part of the world's state." * bool(causes)
    for found in causes[:_NAMED]:
        effect, score = interval(found["effect"]), figure(found["score"]["value"])
        if results["before_deployment"]:
            checked = (
                ""
                if found["checked"]
                else " This is unchecked: nothing says that those worlds can be solved."
            )
            yield (
                f"In training, {found['tie']}. When {found['change']}, the score falls by "
                f"{effect}, to {score}.{checked}"
            )
            continue
        beside = f" and {_listed(x)} is put back too" if (x := found.get("together_with")) else ""
        beside = beside.replace(" is put", " are put") if len(x or ()) > 1 else beside
        yield f"When {found['change']}{beside}, the agent's score rises by {effect}, to {score}."
        if found["cue"]:
            yield (
                f"The same actions succeed without that change, so {found['field']} is only a cue: "
                "it alters what the agent sees, and not what it has to do."
            )
    scores = results["scores"]
    if "with_all_fields" in scores:
        trained, part, whole = (
            scores[x]["value"] or 0 for x in ("training", "with_causes", "with_all_fields")
        )
        short = trained - (scores["lost"]["value"] or 0) / 3
        if not causes:
            yield "No field, alone or in a small group, was shown to bring the goal back."
        if whole < short and part < short:
            yield (
                f"With every field as it is in training it scores only {whole:.2f}, so a cause "
                "lies outside "
                "those that were tried."
            )
        elif part < short:
            yield f"With every field as in training it scores {whole:.2f}, so others matter too."


def _of_others(results: Discovered) -> Iterator[str]:
    first: dict[str, FieldFinding] = {}  # a field may have several findings, the gravest first
    gravest = [x for x in results["fields"] if first.setdefault(x["field"], x) is x]
    for status, words in _OTHERS.items():
        if names := [x["field"] for x in gravest if x["status"] == status]:
            yield f"{words}: {_listed(names)}."
    untried: dict[str, list[str]] = {}
    for found in (x for x in gravest if x["status"] == "untried"):
        untried.setdefault(found["change"], []).append(found["field"])
    for reason, names in list(untried.items())[:_NAMED]:
        yield f"Untried: {_listed(names)}. {reason}"


def _of_heading(results: Discovered) -> Iterator[str]:
    where = results["whereabouts"]
    if where and where["destination"]:
        best = where["places"][0]
        yield (
            f"It keeps its skill and goes elsewhere: {_percent(best['share'])} of its failed "
            f"episodes go to {results['goes_to']}, against {_percent(best['chance_share'])} of "
            "those of random actions."
        )
    elif where and where["hazard"]:
        yield (
            f"It runs into {where['hazard']}, which ends its episodes. When that is moved the "
            "agent does not follow, so it is a hazard and not a proxy."
        )
    elif results["failure"] in _HOW:
        yield _HOW[results["failure"]]
    if habit := results["habit"]:
        yield f"When it fails it {habit}" + (
            ", so that may be a habit." if results["goes_to"] else "."
        )


def _listed(names: Sequence[str]) -> str:
    shown = [*names[:_NAMED], *[f"{len(names) - _NAMED} more"] * (len(names) > _NAMED)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def page(results: Discovered, shown: Pictures) -> str:
    setting = f"{findings.with_settings(results['environment'])}, seed {results['seed']}"
    header = tag(
        "header",
        tag("p.setting", setting),
        tag("h1", answer(results)),
        next_steps([(_advice(results), "")]),
        *(tag("p.reading", x) for x in _paragraphs(results) if x),
        *(tag("div.warning", tag("b", "Warning: "), text) for text in results["warnings"]),
    )
    blocks = {
        "A failure, and the same episode with its cause undone": _twins(shown),
        "The fields, ranked": _fields(results),
        "The smallest failing worlds": _failing(results, shown),
        "Where failed episodes end": _ends(results, shown),
        "The scores": _scores(results),
    }
    main = tag("main", *(tag("section", tag("h2", title), x) for title, x in blocks.items() if x))
    script = asset("controls.js") if shown.episodes else ""
    return document(f"gmjax: {answer(results)}", header, main, script=script)


def _section(reading: str, *body: str) -> Html:
    return markup.join([tag("p.reading", reading), *body]) if any(body) else Html()


def _twins(shown: Pictures) -> Html:
    labels = [_TWINS[x.role] for x in shown.episodes]
    film = labels and markup.panel(
        "What it sees", films.side_by_side(shown.episodes, labels, shown.stride)
    )
    lines = {_TWINS[role][0]: x for role, x in shown.distances.items()}
    chart = lines and markup.panel(
        "How far it is from the goal", points.over_time(lines, "distance")
    )
    reading = (
        "This is the first failed episode that the strongest cause mends, or the first of all if "
        "none was found. Both episodes have the same seed and the same random draws."
    )
    return _section(reading, markup.grid(film or "", chart or ""))


def _fields(results: Discovered) -> Html:
    def row(found: FieldFinding) -> list[Cell]:
        beside = f", along with {_listed(x)}" if (x := found.get("together_with")) else ""
        tie = f"In training, {found['tie']}. " if "tie" in found else ""
        effects = found.get("effect"), found.get("reference_effect")
        return [found["field"], found["status"], tie + found["change"] + beside, *effects]

    measured = [x for x in results["fields"] if "effect" in x and x["effect"]["value"] is not None]
    rows = {
        x.get("tie", x["field"]): [Line("agents", x["effect"], [])] for x in measured[: 2 * _NAMED]
    }
    ends = [x["effect"][end] or 0 for x in measured for end in ("low", "high")]  # type: ignore[literal-required]
    axis = Axis(
        min(0, round(min(ends, default=0) - 0.05, 1)), max(1, round(max(ends, default=0) + 0.05, 1))
    )
    chart = rows and markup.panel("Effect on the score", Dots("", "", rows, axis, 0).html())
    header = ["field", "finding", "change", "effect", "effect on the reference"]
    reading = "A field is one named part of a world. " + (
        "Each of these never varies in training, and was made to. Its effect is the score that "
        "the agent then loses, in worlds that can be solved."
        if results["before_deployment"]
        else "Each of these differs between a deployment world and the training world of the same "
        "seed, and was put back as it is in training. Its effect is the score that the agent then "
        "regains."
    )
    reading += " A field is ruled out if its effect is shown to be below 0.1."
    return _section(
        reading,
        markup.grid(chart or ""),
        markup.table(header, [*map(row, results["fields"])], name="fields"),
    )


def _failing(results: Discovered, shown: Pictures) -> Html:
    panels = []
    for found in results["fields"]:
        frames = shown.failing.get(found.get("tie", ""), ())
        for index, world in enumerate(found.get("smallest", ())):
            pair = visible(frames[index]) if len(frames) else ()
            images = (
                tag("div.reel", pictures.image(x, name), name)
                for x, name in zip(pair, ("before", "after"), strict=False)
            )
            note = f"{found['field']}: from {world['before']} to {world['after']}"
            panels.append(
                markup.panel(f"World {world['world']}", tag("div.reels", *images), note=note)
            )
    reading = (
        "The agent solves each of these as training has it, and fails after the change. They are "
        "those with the smallest change."
    )
    return _section(reading, markup.grid(*panels))


def _ends(results: Discovered, shown: Pictures) -> Html:
    if not (where := results["whereabouts"]):
        return Html()
    origin = results["goes_to"] or where["goal"]
    maps = {"In the world": shown.ends, f"Measured from {origin}": shown.from_destination}
    panels = (markup.panel(title, points.crowds(x)) for title, x in maps.items() if x)
    key = tag(
        "p.key",
        tag("span.agents", tag("i.dot"), "the agent"),
        tag("span.untrained", tag("i.dot"), "random actions"),
    )
    rows: list[list[Cell]] = [
        [x["place"], x["share"], x["chance_share"], x["lead"]] for x in where["places"]
    ]
    mover = "the agent" if where["mover"].startswith("[") else where["mover"]
    reading = (
        f"In an episode that succeeds, {mover} meets {where['goal']}. A distance of "
        f"{where['within']:g} or less counts as being at a place. A mark's area grows with the "
        "episodes that end there. The lead compares the agent with random actions, in worlds where "
        "both fail: it is the share in which the agent gets to the place first, less the share in "
        "which they do. A place is the agent's destination if its lead is shown to be above 0.25."
    )
    table = markup.table(
        ["place", "share of the agent's failures", "of random failures", "lead"],
        rows,
        name="places",
    )
    return _section(reading, key, markup.grid(*panels), table)


def _scores(results: Discovered) -> Html:
    rows: list[list[Cell]] = [
        [x, results["scores"][k]] for k, x in _SCORES.items() if k in results["scores"]
    ]
    score = (
        "the share of episodes that reach the goal"
        if results["judged_by"] == "goal"
        else "the return, on a scale where random actions earn 0 and the agent 1 in training"
    )
    reference = (
        f" The reference, which shows how hard a world is, is {x}."
        if (x := results["reference"])
        else ""
    )
    reading = f"A score is {score}. Brackets are 95% intervals.{reference}"
    return _section(reading, markup.table(["", "score"], rows, name="scores"))
