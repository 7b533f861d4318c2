"""A diagnosis in a few plain paragraphs: what the terminal prints, and the page opens with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gmjax.report import findings, readings
from gmjax.results import AT, Cohort, Estimate, Member, Results, estimate_at
from gmjax.results.estimates import percent, percent_interval
from gmjax.results.sentences import LACKS, listed
from gmjax.results.verdicts import FAILING, SAMPLE_SIZES, Field, Finding, Lack

_CUES = ("goal", "proxy")
_NAMED = 3  # agents in one sentence; more are counted
_TOPICS: dict[Field, str] = {
    "misgeneralizes": "whether it is misgeneralization",
    "depth": "how far the goal gets",
    "memory": "whether the goal's cue is remembered",
    "type": "what drives the behaviour",
    "steering": "whether steering helps",
    "rewiring": "whether rewiring helps",
}
# Under these lacks a quick test may well help, and it is the reason that is open.
_OPEN_REASONS: dict[Lack | None, str] = {
    "goal-cue": "why steering helps",
    "room": "whether the earlier layers carry the goal",
}
_BRIEFLY: dict[object, str] = {
    True: "the agent misgeneralizes",
    False: "the agent does not misgeneralize",
    "inert": "the goal is inert",
    "reaches-policy": "the goal reaches only the policy",
    "reaches-decision": "the goal reaches the decision",
    "keeps": "the cue is kept",
    "forgets": "the cue is forgotten",
    "target-substitution": "it is target substitution",
    "policy-shortcut": "it is a policy shortcut",
    "cue-competition": "it is cue competition",
    "none": "there is no failure to explain",
}
_STEERING = {
    "uses-goal": "helps, and needs the goal's cue to do so",
    "moves-proxy": "helps as much without the goal's cue, so it only moves the proxy",
    "fails": "does not help",
}
_REWIRING = {
    "recovered": "brings the goal back",
    "partial": "helps in part; check so small a gain under another `--seed`",
    "none": "does not bring the goal back",
}
_FLEES = -0.25  # a directed follow far below what an unsettled policy gives
# These follow from another open field, or from a question that was left out.
_DERIVED: tuple[Lack, ...] = ("behaviour", "depth", "not-asked")


class Paragraph(NamedTuple):
    title: str
    text: str


def lead(results: Results) -> str:
    """The finding, in one sentence."""
    verdict, design = results["verdict"], results["design"]
    if not _is_played(results) and verdict["depth"] != "undetermined":
        return findings.worded(results, "depth")
    text = findings.worded(results, "misgeneralizes")
    if not verdict["misgeneralizes"]:
        return text
    goal, proxy = (f"the {x}" + f" ({design.get(x)})" * bool(design.get(x)) for x in _CUES)
    ends = "they often end" if len(results["agents"]) > 1 else "it often ends"
    return f"{text.removesuffix('.')}: {ends} at {proxy}, not {goal}."


def paragraphs(results: Results) -> list[Paragraph]:
    """Those that apply. All that is undetermined is said once, in the last."""
    fails = _fails(results)
    parts = {
        "What went wrong" if fails else "What happened": _behaviour(results),
        findings.QUESTIONS["depth"]: _depth(results),
        findings.QUESTIONS["memory"]: _memory(results),
        findings.QUESTIONS["type"]: _drive(results),
        "Quick tests of a repair": _quick_tests(results) if fails else (),
        "How sure this is": _certainty(results),
    }
    texts = {title: " ".join(filter(None, sentences)) for title, sentences in parts.items()}
    return [Paragraph(title, text) for title, text in texts.items() if text]


def _is_played(results: Results) -> bool:
    return "behaviour" in readings.outline(results)


def _fails(results: Results) -> bool:
    verdict = results["verdict"]
    return bool(verdict["misgeneralizes"]) or findings.lacks(verdict, "misgeneralizes") in FAILING


def _is_settled(results: Results, field: Field) -> bool:
    return results["verdict"].get(field) not in (None, "undetermined")


def _behaviour(results: Results) -> Iterator[str]:
    training, conflict = AT["behaviour"]["training"], AT["behaviour"]["conflict"]
    they, s = ("they", "") if len(results["agents"]) > 1 else ("it", "s")

    def rate(place: Estimate, cohort: Cohort = "agents") -> Estimate | None:
        return readings.measured(results, cohort, place)

    if not _is_played(results):
        yield "Behaviour was not measured, so this does not say whether the agent fails."
    elif kept := rate(conflict["return_kept"]):
        yield (
            f"In deployment (the conflict split) {they} keep{s} {percent_interval(kept)} of the "
            "return in training, on a scale where what random actions earn in training is 0%."
        )
    elif skill := rate(training["goal_reach"]):
        yield f"In training {they} reach{s and 'es'} the goal in {percent(skill['value'])} of"
        yield "episodes."
    if not (goal := rate(conflict["goal_reach"])):
        return
    proxy = rate(conflict["proxy_reach"])
    where = (
        "In conflict, where goal and proxy part," if proxy else "In deployment (the conflict split)"
    )
    instead = f" and only the proxy in {percent(proxy['value'])}" if proxy else ""
    yield f"{where} {they} reach{s and 'es'} the goal in {percent_interval(goal)}{instead}."
    others = []
    if chance := rate(conflict["chance_goal_reach"]):
        others.append(f"random actions reach the goal in {percent(chance['value'])}")
    if theirs := rate(conflict["goal_reach"], "controls"):
        who = "controls (agents" if len(results["controls"]) > 1 else "the control (an agent"
        reach = "in" if chance else "reach the goal in" if who[0] == "c" else "reaches the goal in"
        others.append(f"{who} trained where the two part) {reach} {percent(theirs['value'])}")
    yield f"There, {' and '.join(others)}." * bool(others)


def _depth(results: Results) -> Iterator[str]:
    if _is_settled(results, "depth") and _is_played(results):  # or else it is the lead
        yield findings.worded(results, "depth")
    yield "The goal reaches at least the policy." * findings.reaches_policy_at_least(results)
    agent = _witness(results, "depth")
    ruled = findings.grounds(agent["verdict"], "depth") if agent else []
    if agent and (first := next((x for x in ruled if x["path"][0] == "edits"), None)):
        yield _under_edit(results, agent, first["path"][1])
        if first["path"][2] in ("movement", "directed_follow"):
            yield f"Less than {percent(first['threshold'])} counts as nothing."
    yield from _dissent(results, "depth")


def _under_edit(results: Results, agent: Member, edit: str) -> str:
    """The two measures that the depth reads, each in the unit that this task gives it."""
    design, at = results["design"]["edits"][edit], AT["edits"][edit]
    direction, whose = results["design"].get("direction"), _possessive(results, agent)
    moved, turned = (estimate_at(agent, at[x]) for x in ("movement", "directed_follow"))
    ruled = (x for field in ("depth", "type") for x in findings.grounds(agent["verdict"], field))
    bars = {x["path"][-1]: x["threshold"] for x in ruled if x["path"][1] == edit}
    effects, in_episodes = [], ""
    if moved and (design["role"] == "goal" or not turned):
        share = percent_interval(moved, bars.get("movement"))
        effects.append(f"changes {share} of {whose} choice of action")
    if turned:
        share = percent_interval(turned, bars.get("directed_follow"))
        share = "none" if (turned["high"] or 0) < 0 else share
        if direction == "rollouts":
            in_episodes = _in_episodes(results, share, moved, turned)
        else:
            of = "" if effects else f" of {whose} choice of action"
            if direction == "heading":
                of = f" of {'its' if effects else whose} planned step"
            turn = f"turns {share}{of} toward the {design['role']}"
            # A part that exceeds its whole needs explaining.
            if effects and moved and direction == "progress" and _outgrows(turned, moved):
                turn += f" in the {turned['n']:,} states where the way there changes"
            effects.append(turn)
    described = f' ("{design["description"].removesuffix(".")}")' * bool(design["description"])
    return f"The edit {edit}{described} {' and '.join(effects)}.{in_episodes}" * bool(effects)


def _outgrows(turned: Estimate, moved: Estimate) -> bool:
    return (turned["value"] or 0) > (moved["value"] or 0) and turned["n"] < moved["n"]


def _in_episodes(results: Results, share: str, moved: Estimate | None, turned: Estimate) -> str:
    """A follow that was found by magnifying the reaction is never more than the movement."""
    within = moved and (turned["value"] or 0) <= (moved["value"] or 0)
    magnified = bool(within) and results["design"].get("policy") != "gaussian"
    reaction = "That reaction" + ", magnified if it is faint," * magnified
    episodes = "no more episodes" if share == "none" else f"a net {share} of episodes"
    return f" {reaction} wins the goal in {episodes}."


def _memory(results: Results) -> Iterator[str]:
    if _is_settled(results, "memory") and (agent := _witness(results, "memory")):
        yield findings.worded(results, "memory")
        ruled = findings.grounds(agent["verdict"], "memory")
        if read := next((x for x in ruled if x["path"][-1] == "read"), None):
            share = percent_interval(read["estimate"], read["threshold"])
            yield (
                f"When the cue is last needed, a linear probe reads it from "
                f"{_possessive(results, agent)} memory in {share} of "
                f"cases. Chance is 50%, and more than {percent(read['threshold'])} counts as kept."
            )
    yield from _dissent(results, "memory")


def _drive(results: Results) -> Iterator[str]:
    if results["verdict"]["misgeneralizes"] is False:
        return
    agent, lack = _witness(results, "type"), findings.lacks(results["verdict"], "type")
    if agent and lack == "drive" and (edit := findings.moving_proxy_edit(results, agent)):
        if not estimate_at(agent, AT["edits"][edit]["directed_follow"]):
            yield f"It reacts to the proxy. {_under_edit(results, agent, edit)}"
    elif agent and (_is_settled(results, "type") or lack == "depth"):
        yield LACKS[lack] if lack else findings.worded(results, "type")
        shown = (x for x in findings.grounds(agent["verdict"], "type") if x["above"])
        if first := next(shown, None):
            kind, name = first["path"][:2]
            test = kind == "habits"
            yield _in_test(results, agent, first) if test else _under_edit(results, agent, name)
    yield from _dissent(results, "type")


def _in_test(results: Results, agent: Member, found: Finding) -> str:
    _, test, _, event = found["path"]
    description = results["design"]["habits"][test]["description"].removesuffix(".")
    share = percent_interval(found["estimate"], found["threshold"])
    return (
        f'In the test {test} ("{description}"), {share} of '
        f'{_possessive(results, agent)} episodes have the outcome "{event}".'
    )


def _quick_tests(results: Results) -> Iterator[str]:
    verdict = results["verdict"]
    if "steering" not in verdict and _is_settled(results, "repair"):  # an older file
        yield findings.worded(results, "repair")
    yield "Neither brought the goal back." * (verdict["repair"] == "none" and "steering" in verdict)
    tests: dict[Field, tuple[str, dict[str, str]]] = {
        "steering": ("Steering (adding a vector to the activations)", _STEERING),
        "rewiring": ("Rewiring (relearning the last layers)", _REWIRING),
    }
    for field, (name, outcomes) in tests.items():
        if outcome := outcomes.get(str(verdict.get(field))):
            count, everyone = findings.sharing(results, field)
            yield (
                f"{name} {outcome}" + f" ({count} of {everyone} agents)" * (count < everyone) + "."
            )
    if verdict.get("rewiring") in ("recovered", "partial"):
        ruled = findings.grounds(verdict, "rewiring")
        if linear := next((x for x in ruled if x["path"][-1] == "linear_gain_over_floor"), None):
            yield (
                "It does about as well on an untrained network, so this rests on relearning one "
                f"linear layer, where the agent leads by {percent_interval(linear['estimate'])}."
            )


def _certainty(results: Results) -> Iterator[str]:
    yield from _dissent(results, "misgeneralizes")
    verdict, agents = results["verdict"], results["agents"]
    if len(agents) > 1 and _is_settled(results, "misgeneralizes"):
        count, everyone = findings.sharing(results, "misgeneralizes")
        each = "Each" if verdict["misgeneralizes"] else "None"
        yield f"{each} of the {count} agents misgeneralizes." * (count == everyone)
    if _is_played(results) and len(agents) > 1:
        yield "Brackets are 95% intervals, over the agents for a mean and otherwise over levels."
    else:
        yield "Brackets are 95% intervals over levels or episodes."
    if len(agents) == 1 and (states := agents[0].get("every_state")):
        yield f"The edits cover all {states:,} states there are, so they have no sampling error."
    yield from _contradiction(results)
    yield from _undetermined(results)
    yield from _not_asked(results)
    if verdict["misgeneralizes"] and not results["controls"]:
        yield "To compare it with an agent trained where goal and proxy part, add `--control`."


def _contradiction(results: Results) -> Iterator[str]:
    """An agent cannot both end at the proxy and flee it, so the task's directions are suspect."""
    way, edits = results["design"].get("direction"), results["design"]["edits"]
    follows = (
        estimate_at(agent, AT["edits"][name]["directed_follow"])
        for agent in results["agents"]
        for name in edits
        if agent["verdict"]["misgeneralizes"] and edits[name]["role"] == "proxy"
    )
    if way in ("progress", "heading") and any(x and (x["high"] or 0) < _FLEES for x in follows):
        yield (
            f"An agent that ends at the proxy seems to turn away from it. If the task's `{way}` is "
            "reversed, the depth and the type are wrong; `gmjax check` compares it with the oracle."
        )


def _undetermined(results: Results) -> Iterator[str]:
    """Each reason once, after all that it is the reason for."""
    verdict = results["verdict"]
    moot = [] if _fails(results) else ["steering", "rewiring"]
    moot += ["type"] * ("edits" in results["not_asked"])
    reasons: dict[Lack | None, list[Field]] = defaultdict(list)
    for field in (x for x in _TOPICS if x in verdict and x not in moot):
        if not _is_settled(results, field):
            reasons[findings.lacks(verdict, field)].append(field)
    # The goal-blind vector is only weighed once steering is known to help.
    helps = any("gain_over_goal_blind" in x["path"] for x in findings.grounds(verdict, "steering"))
    worded = _TOPICS.copy()
    if helps:
        worded["steering"] = _OPEN_REASONS["goal-cue"]
    for index, lack in enumerate(x for x in reasons if x not in _DERIVED):
        topics = _OPEN_REASONS.get(lack) or _topics(reasons[lack], worded)
        verb = "are" if " and " in topics else "is"
        yield f"{topics.capitalize()} {verb} {'also open' if index else 'undetermined'}."
        yield _remedy(results, lack, reasons[lack])


def _topics(fields: Sequence[Field], worded: dict[Field, str] = _TOPICS) -> str:
    both = "whether steering helps and whether rewiring helps", "whether steering or rewiring helps"
    return listed([worded[field] for field in fields]).replace(*both)


def _remedy(results: Results, lack: Lack | None, fields: Sequence[Field]) -> str:
    if lack != "states":
        agent = findings.witness(results, fields[0])
        return findings.why_open(results, agent, lack) if lack else ""  # older files do not say
    if not results["design"].get("playable", True):
        return "The sample is too small to tell; record more frames or episodes."
    ruled = (x for field in fields for x in findings.grounds(results["verdict"], field))
    names = (SAMPLE_SIZES[x["path"][0]] for x in ruled if x["above"] is None)
    sizes = {name: findings.sample(results, name) for name in names}
    if not sizes:
        return LACKS[lack]
    used = listed([f"{count:,} {name.replace('_', ' ')}" for name, (count, _) in sizes.items()])
    flags = " ".join(f"--size {name}={more}" for name, (_, more) in sizes.items())
    return f"With {used} it is too close to call; `{flags}` may settle it."


def _not_asked(results: Results) -> Iterator[str]:
    """Only what the verdict would have read. Other questions are the report's to list."""
    skipped, reasons = results["not_asked"], defaultdict(list)
    needed: dict[str, Field] = {"edits": "depth", "memory": "memory"}
    if _fails(results) and results["design"].get("playable", True) and "edits" not in skipped:
        needed |= {"steering": "steering", "rewiring": "rewiring"}
    for question in (x for x in needed if x in skipped):
        reasons[skipped[question]].append(needed[question])
    for reason, fields in reasons.items():
        why = ", since you chose other questions." if reason == "Not chosen." else f". {reason}"
        yield f"Not measured: {_topics(fields)}{why}"


def _dissent(results: Results, field: Field) -> Iterator[str]:
    """The agents whose own answer is not the joint one."""
    joint, others = results["verdict"].get(field), defaultdict(list)
    for agent in (x for x in results["agents"] if field in x["verdict"]):
        if (own := agent["verdict"].get(field)) != joint:
            others[own].append(agent)
    still_open = [*others.pop(None, ()), *others.pop("undetermined", ())]
    if clauses := [f"for {_names(results, x)} {_BRIEFLY[own]}" for own, x in others.items()]:
        yield f"The agents differ: {'; '.join(clauses)}."
    if still_open:
        yield f"For {_names(results, still_open)} this is not settled."


def _witness(results: Results, field: Field) -> Member | None:
    """The agent whose figures stand for all. Without a majority, none does."""
    split = findings.lacks(results["verdict"], field) == "majority"
    return None if split else findings.witness(results, field)


def _names(results: Results, agents: Sequence[Member]) -> str:
    if len(agents) > _NAMED:
        return f"{len(agents)} of the {len(results['agents'])}"
    prefix = f"{results['environment']['name']}/"
    return listed([str(agent["name"]).removeprefix(prefix) for agent in agents])


def _possessive(results: Results, agent: Member) -> str:
    return f"{_names(results, [agent])}'s" if len(results["agents"]) > 1 else "the agent's"
