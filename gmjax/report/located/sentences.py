"""What a `locate` found, in the words that the terminal and the page share."""

from collections.abc import Sequence

import numpy as np

from gmjax.report import findings
from gmjax.report.located import tables
from gmjax.report.located.tables import Results
from gmjax.results import Estimate, figure, interval, statistics

_FAR_AWAY = -0.5  # a share below this gets a word
_CHOSEN_FOR = 0.9  # the share that carriers restore on the layouts that they were chosen on
_VERBS = {1: "rises", -1: "falls", 0: "goes"}
_ALIKE = 2  # Qs within this factor are about the same


def answer(results: Results) -> str:
    """What the goal is and where it is lost, in one sentence."""
    subject, loss = _subject(results), results.get("loss")
    if not loss:
        return (
            f"This run ranks the channels that carry {subject}, and does not say where it is lost."
        )
    subject = subject[0].upper() + subject[1:]
    lost = f"{subject} is {'lost' if loss['negligible'] else 'largely lost'}"
    steps = [loss["steps"][index] for index in sorted(loss["at"])]
    places = _listed([_place(results, step) for step in steps])
    match loss["kind"]:
        case "one-step":
            return f"{lost}, mainly {places}{': it is there, but unread' * _is_last(steps[0])}."
        case "spread":
            return f"{lost} over several steps, most of all {places}."
        case "unplaced":
            return f"{lost}, but these measurements do not show where."
        case "not-lost":
            return f"{subject} is not lost: it gets through to the policy."
    return f"{subject} is not shown to be lost, nor to get through in full."


def _subject(results: Results) -> str:
    if (role := results.get("edit_role")) not in ("goal", "proxy"):
        return f"the effect of the edit {results['edit']}"
    name = results[role] or f"what the edit {results['edit']} changes"
    return f"the {role} ({name})"


def _is_last(step: Results) -> bool:
    return step["site"] is None


def _place(results: Results, step: Results) -> str:
    if _is_last(step):
        return f"after {step['since']}"
    if step["measure"] == "displacement":
        if step["since"]:
            return "on its way into or through the agent's memory"
        return "in the observation" if step["site"] == "input" else f"on its way to {step['site']}"
    if results["every_site"]:
        return f"at {step['site']}"
    return f"between {step['since']} and {step['site']}"


def evidence(results: Results) -> list[str]:
    """The edit, how much it does, and the steps at which it falls behind."""
    edit, description = results["edit"], (results.get("edit_description") or "").strip()
    lines = [f'The edit is {edit}: "{description}"'] * bool(description)
    if not (loss := results.get("loss")):
        again = (
            "Run it without --quick (with profile=True)"
            if "loss" in results
            else "Run it with this release"
        )
        return [*lines, change(results), f"{again} to see where it is lost."]
    (own, *others), beside = results["signals"], _beside(results)
    against = ""
    if beside:
        first = results["signals"][loss["beside"]]
        against = f", against {interval(first['movement'])} for {beside}"
        controls = [interval(x["movement"]) for x in others if x["cohort"] == "controls"]
        if controls and first["cohort"] != "controls":
            against += f" and {_listed(controls)} in the control{'s' * (len(controls) > 1)}"
    lines.append(
        f"Its movement (how much of the agent's choice it changes, from 0 to 1) is "
        f"{interval(own['movement'])}{against}."
    )
    lines += _falls(results, [loss["steps"][index] for index in sorted(loss["at"])])
    if loss["kind"] == "not-lost":
        lines.append("Whether the actions change the right way is a question for `gmjax diagnose`.")
    elif loss["kind"] == "undetermined" and any(x["cohort"] == "controls" for x in others):
        lines.append("It is too close to call. More states (--states) may settle it.")
    elif loss["kind"] == "undetermined" and beside:
        lines.append("A control (--control) would show how much movement the task needs.")
    elif loss["kind"] == "unplaced" and beside and loss["steps"]:
        lines.append("In the median state, no steps are shown to account for that.")
    elif not loss["at"]:
        lines.append(
            "To tell, it takes a proxy edit that moves the agent, or a control (--control) with "
            "the same sites and an edit that shows in the present observation."
        )
    return lines


def _beside(results: Results) -> str:
    if (index := results["loss"]["beside"]) is None:
        return ""
    signal = results["signals"][index]
    if signal["cohort"] == "agents":
        return f"the proxy edit {signal['edit']}"
    return f"the same edit in the control ({signal['name']})"


def reference(results: Results) -> str:
    """What the steps are measured against, if anything."""
    if (index := results["loss"]["beside"]) is None:
        return ""
    in_control = results["signals"][index]["cohort"] == "controls"
    return "the edit in the control" if in_control else "the proxy edit"


def _falls(results: Results, steps: Sequence[Results]) -> list[str]:
    other, lines = reference(results), []
    kept = [x for x in steps if x["measure"] == "kept"]
    for step in (x for x in steps if x["measure"] == "displacement"):
        lines.append(
            f"At {step['site']}, the change that it makes already has only "
            f"{interval(step['ratio'])} times the squared size (D_F) of the proxy edit's, or about "
            f"{figure((step['ratio']['value'] or 0) ** 0.5)} times its length."
        )
        if step["since"]:
            lines.append("It is out of view by then, so it was never stored, or has faded since.")
    if kept:
        first, *rest = kept
        size = "of its squared size (D_F)"
        amount = f"times as much {size} as {other} does" if other else size
        later = (f", and from {tables.step_name(x)} {interval(x['ratio'])}" for x in rest)
        lines.append(
            f"From {tables.step_name(first)}, the change in activations keeps "
            f"{interval(first['ratio'])} {amount}{''.join(later)}."
        )
    for step in filter(_is_last, steps):
        lines.append(
            f"At {step['since']}, the policy is {interval(step['ratio'])} times as sensitive to it "
            f"as to {other or 'a random change'}, in KL per unit of squared size."
        )
    return [" ".join([*lines, "This rests on medians over states."])] if lines else []


def steps_reading(results: Results) -> str:
    other = reference(results)
    compared = (
        f"Each is divided by the same figure for {other}, since healthy networks shrink a change "
        "too. A ratio under 1 means that the edit falls behind there."
        if other
        else "There is nothing to compare them with, and healthy networks shrink a change too, so "
        "only a step that keeps under 0.05 counts as a loss."
    )
    return (
        "D_F is the squared size of the change that an edit makes at a site, weighted by the "
        "policy's mean sensitivity there, so a fifth of the length gives 0.04 of it. A step from "
        "one site to the next keeps some of it. The last step is G, or how well what is left is "
        f"aimed at what the policy reads. All are medians over states. {compared}"
    )


def change(results: Results) -> str:
    return (
        f"The edit changes the policy by a KL of {interval(results['kl'])} nats on average, taken "
        "from the edited policy to the original."
    )


def table_key(results: Results) -> str:
    if not tables.is_exact(results):
        return (
            "A channel's share is the part of the policy's change that it alone passes on, as "
            "estimated from gradients."
        )
    return (
        "The figure beside a top channel is its share: how much of the policy's change it alone "
        "passes on. Carriers are the few that pass on most of it together, scored on new layouts."
    )


def bypassed(results: Results) -> str:
    """The sites that the map and the table leave out."""
    shown = tables.shared(results)
    idle = [name for name in tables.distinct(results) if name not in shown]
    return f"Every channel has a share of 0 at {_listed(idle)}." if idle else ""


def channel_remarks(results: Results) -> list[str]:
    """Whatever in the map or its table would puzzle a reader."""
    sites, lines = tables.shared(results), [*filter(None, [bypassed(results)])]
    if (results.get("loss") or {}).get("negligible"):
        lines.append("The edit barely moves the policy, so these are shares of very little.")
    for name, site in sites.items():
        if not tables.top(site) and len(site["carriers"]) > 1:
            lines.append(
                f"At {name} there is no top channel: none restores even {tables.LEAST_SHARE} of "
                f"the change alone. Its {len(site['carriers'])} carriers work only together."
            )
    if away := [name for name, x in sites.items() if tables.shares(x).min() < _FAR_AWAY]:
        worst = min(away, key=lambda name: tables.shares(sites[name]).min())
        found = tables.shares(sites[worst])
        lines.append(
            f"Channel {found.argmin()} at {worst} has a share of {figure(found.min())}. Taken "
            "without the others, it makes activations that belong to neither state, and the policy "
            "ends further from the edited one than it began."
        )
    carried = {name: site["carried"] for name, site in sites.items() if site["carried"]}
    if fitted := [x for x in carried if statistics.bounds(carried[x])[2] < _CHOSEN_FOR]:
        lines.append(
            f"At {_listed(fitted)}, the carriers restore less on held-out layouts than the "
            f"{_CHOSEN_FOR} that they were chosen for, so other layouts use other channels too."
        )
    return lines


def zeroing(name: str, site: Results) -> list[str]:
    """What zeroing the carriers did to goal reach, and what that does and does not show."""
    found = site["ablation"]
    intact, ablated = found["intact"], found["ablated"]
    sign = _sign(found.get("change") or statistics.difference(ablated, intact))
    verb = _VERBS[sign]
    lines = [
        f"With the carriers at {name} set to zero, goal reach from the held-out states {verb} from "
        f"{interval(intact)} to {interval(ablated)}; with as many random channels, it is "
        f"{interval(found['random'])}.",
        {1: _rise, -1: _fall, 0: _no_change}[sign](found),
    ]
    if sign < 1 and _sign(statistics.difference(found["random"], intact)) > 0:
        lines.append("The random sets raise it, as any damage may that weakens a wrong habit.")
    if proxy := found.get("proxy_reach"):
        change = _sign(statistics.difference(proxy["ablated"], proxy["intact"]))
        span = f"from {figure(proxy['intact']['value'])} to {figure(proxy['ablated']['value'])}"
        lines += [f"Proxy reach {_VERBS[change]} {span}."] * abs(change)
    return lines + [f"The step limit cut short {found['cut']:.0%} of episodes."] * bool(
        found["cut"]
    )


def _rise(found: Results) -> str:
    if "chance" not in found:
        return (
            "That need not be a repair: a disturbed agent wanders, and may meet the goal by luck."
        )
    chance = interval(found["chance"])
    if _sign(statistics.difference(found["ablated"], found["chance"])) > 0:
        return (
            f"Random actions reach only {chance}, so these channels may also be what draws the "
            "agent away. Its skill in training was not tested, so that is not yet a repair."
        )
    return (
        f"That is no sign of a repair: random actions reach the goal in {chance}, so an agent that "
        "is only disturbed can gain as much."
    )


def _fall(found: Results) -> str:
    if _sign(found["excess_loss"]) > 0:
        return "So the agent needs these channels more than it needs others."
    return "The carriers are not shown to matter more than those, so this may be general damage."


def _no_change(found: Results) -> str:
    if not found["intact"]["value"]:
        return "With no goal reach to lose, this shows nothing."
    if "chance" in found and _sign(statistics.difference(found["intact"], found["chance"])) <= 0:
        return (
            "No change is shown, but there was little to lose: random actions reach the goal in "
            f"{interval(found['chance'])}."
        )
    return "No change is shown, so other channels may be enough to reach the goal."


def q_range(results: Results) -> str:
    """Q estimates one quantity at every site, so a reader must be told why it varies."""
    found = results["signals"][0].get("q", {})
    qs = {x: found[x]["value"] for x in tables.distinct(results) if found.get(x, {}).get("value")}
    if len(qs) < 2:
        return ""
    least, most = min(qs, key=qs.__getitem__), max(qs, key=qs.__getitem__)
    span = f"from {figure(qs[least])} at {least} to {figure(qs[most])} at {most}"
    if qs[most] < _ALIKE * qs[least]:
        return f"The edit's Q is about the same at every site that it passes through: {span}."
    return (
        f"Where it is not 0, the edit's Q runs {span}. That gap is no loss: at every site Q is a "
        "linear estimate of the same change of the policy. It varies where the later layers are "
        "far from linear over a change this large, or where part of the edit goes round the site."
    )


def setting(results: Results, marks: str = "Square brackets") -> str:
    place = findings.with_settings(results["environment"])
    softened = f" at temperature {results['temperature']}" if results["temperature"] else ""
    return (
        f"{results['agent']}{softened} in {place}, seed {results['seed']}: {results['states']:,} "
        f"states of {results['levels']:,} layouts. {marks} are 95% intervals."
    )


def _sign(found: Estimate) -> int:
    """0 unless the whole interval is on one side."""
    _, low, high = statistics.bounds(found)
    return int(np.greater(low, 0)) - int(np.less(high, 0))


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
