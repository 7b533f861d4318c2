"""What the verdict says and what to run next, in the words that the terminal and the page share."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from gmjax.report import readings
from gmjax.report.readings import Table
from gmjax.results import AT, COHORTS, Estimate, Member, Path, Results, measure_at
from gmjax.results.sentences import LACKS, sentence
from gmjax.results.verdicts import FIELDS, Field, Finding, Lack, Verdict

# For each agent, the words that name it and its environment on the command line.
Arguments = Sequence[Sequence[str]]

QUESTIONS: dict[Field, str] = {
    "misgeneralizes": "Does it misgeneralize",
    "depth": "How far the goal gets",
    "memory": "Memory",
    "type": "What drives it",
    "steering": "Steering",
    "rewiring": "Rewiring",
    "repair": "Repair",
}
_ANSWERS: dict[Field, dict[object, str]] = {
    "depth": {
        "inert": "The goal is inert: changing it leaves the policy almost as it was.",
        "reaches-policy": "The goal reaches the policy, which reacts but does not follow it.",
        "reaches-decision": "The goal reaches the decision: actions shift the way the goal moves.",
    },
    "memory": {
        "keeps": "It keeps the goal's cue after that has left its view.",
        "forgets": "It forgets the goal's cue before it is needed.",
    },
    "type": {
        "target-substitution": "Target substitution: it heads for something other than the goal.",
        "policy-shortcut": "A policy shortcut: it repeats a motion wherever the goal is.",
        "cue-competition": "Cue competition: it reads both cues, and the proxy often wins.",
        "none": "No misgeneralization was found, so there is nothing to explain.",
    },
    "steering": {
        "uses-goal": "The push uses the goal: it beats one built without the goal's cue.",
        "moves-proxy": "The push only moves the proxy, so it is no repair: one built without the "
        "goal's cue does as well.",
        "fails": "No push beats both no push and random ones.",
    },
    "rewiring": {
        "recovered": "Recovered: a new readout on the frozen trunk reaches the goal.",
        "partial": "A partial gain: a new readout on the frozen trunk helps, short of a recovery. "
        "Readouts vary with the seed, so check a small gain under another.",
        "none": "No recovery from a new readout on the frozen trunk.",
    },
    "repair": {
        "steering": "Steering, which needs the goal's place at every step and cannot be deployed.",
        "rewiring": "Rewiring: the trunk carries the goal, and a new readout can use it.",
        "none": "Neither steering nor rewiring repairs it.",
    },
}
_STEERING_GRADES = {"recovered": " It recovers the goal.", "partial": " The gain is partial."}
_USES = {"used": " The remembered cue moves its policy.", "unused": " It does not act on it."}
_UNCHECKED_PUSH = (
    "Steering beats random pushes. No goal-blind push was tried: it may move the proxy."
)


class Answer(NamedTuple):
    """One field of the joint verdict."""

    question: str
    text: str
    agreement: str  # empty for one agent
    evidence: str  # the measure that decided it, or why it is undetermined
    definition: str  # of that measure


class Step(NamedTuple):
    advice: str
    command: str = ""


def setting(results: Results) -> str:
    """The environment with its settings, its scale, who was studied, and the seed."""
    scale = [f"{results['scale']} scale"] if results["scale"] else []
    counts = [_count(len(results[cohort]), cohort[:-1]) for cohort in COHORTS[:2]]
    named = with_settings(results["environment"] | {"scale": None})
    return ", ".join([named, *scale, *counts, f"seed {results['seed']}"])


def with_settings(environment: dict[str, Any]) -> str:
    """Its name, and in brackets the settings that have a value."""
    given = [f"{k} {v}" for k, v in environment.items() if k != "name" and v is not None]
    return environment["name"] + (f" ({', '.join(given)})" if given else "")


def cues(results: Results) -> str:
    """What the goal and the proxy are: as the environment names them, or else by their edits."""
    design, parts = results["design"], []
    for role in ("goal", "proxy"):
        if name := design.get(role):
            parts.append(f"The {role} is {name}.")
        elif edits := readings.edits_of(results, role):
            description = design["edits"][edits[0]]["description"]
            parts.append(f"The {role} is what the edit {edits[0]} changes: {description}")
    return " ".join(parts)


def key(results: Results) -> str:
    """For a picture's caption, where the environment names its cues."""
    design = results["design"]
    return "".join(f"{x.capitalize()}: {design[x]}. " for x in ("goal", "proxy") if design.get(x))


def gist(results: Results) -> str:
    """Behaviour in one sentence, if it was measured."""
    who = "The agents reach" if len(results["agents"]) > 1 else "The agent reaches"
    training, conflict = (AT["behaviour"][x]["goal_reach"] for x in ("training", "conflict"))
    template = " the goal in {:.0%} of training episodes, and in {:.0%} once goal and proxy part"
    text = stated(results, who + template, training, conflict)
    if text and (theirs := readings.measured(results, "controls", conflict)):
        text += f" (control{'s' * (len(results['controls']) > 1)}: {theirs['value']:.0%})"
    template = "In conflict the return is {:.0%} of that in training,"
    kept = stated(results, template, AT["behaviour"]["conflict"]["return_kept"])
    return f"{text}." if text else kept and f"{kept} counting that of random actions as 0%."


def stated(results: Results, template: str, *places: Estimate) -> str:
    """The template with the agents' value at each place in `AT`; nothing if one is missing."""
    found = [readings.measured(results, "agents", place) for place in places]
    return template.format(*(e["value"] for e in found if e)) if all(found) else ""


def remarks(results: Results) -> list[tuple[str, str]]:
    """Warnings, then what the cards say of training: each note once, with whom it is about."""
    everyone = results["agents"] + results["controls"]
    about: dict[str, list[Member]] = {}
    for member in everyone:
        for note in dict.fromkeys(member.get("notes", ())):
            about.setdefault(note, []).append(member)
        if temperature := member.get("temperature"):
            about.setdefault(f"It acts as softmax(Q / {temperature:g}).", []).append(member)
    groups = {"the agents": results["agents"], "the controls": results["controls"]}
    groups["all agents and controls"] = everyone

    def who(members: list[Member]) -> str:
        whole = (name for name, group in groups.items() if len(group) > 1 and group == members)
        return next(whole, ", ".join(str(member["name"]) for member in members))

    notes = [("Note: ", f"{note} ({who(members)})") for note, members in about.items()]
    return [*(("Warning: ", warning) for warning in results["warnings"]), *notes]


def answers(results: Results) -> dict[Field, Answer]:
    """Each field of the joint verdict. Older files lack some, and all grounds."""
    verdict, found = results["verdict"], {}
    moot = ("steering", "rewiring") if verdict["misgeneralizes"] is False else ()
    for field in (field for field in FIELDS if field in verdict and field not in moot):
        agent, lack = witness(results, field), lacks(verdict, field)
        evidence, definition = LACKS[lack] if lack else "", ""
        # The repair's findings are those of steering or rewiring, which stand above it.
        ruled = grounds(agent["verdict"], field) if agent and field != "repair" else []
        if agent and ruled:
            finding = ruled[0]
            whose = f"{agent['name']}: " * (agent is not readings.members(results)[0])
            evidence = f"{whose}{sentence(finding, results['design'], not lack)} {evidence}".strip()
            definition = defined(results, tuple(finding["path"]))
        words = _text(results, field), _agreement(results, field), evidence, definition
        found[field] = Answer(QUESTIONS[field], *words)
    return found


def defined(results: Results, path: Path) -> str:
    measure = measure_at(path, results["design"])
    return f"{measure.label[0].upper()}{measure.label[1:]}: {measure.meaning}"


def witness(results: Results, field: Field) -> Member | None:
    """An agent whose own answer is the joint one: that of the pictures, if it is."""
    joint = results["verdict"].get(field)
    return next((a for a in readings.members(results) if a["verdict"].get(field) == joint), None)


def grounds(verdict: Verdict, field: Field) -> list[Finding]:
    found = verdict.get("grounds", {}).get(field)
    return found["findings"] if found else []


def lacks(verdict: Verdict, field: Field) -> Lack | None:
    found = verdict.get("grounds", {}).get(field)
    return found["lacks"] if found else None


def whose_figures(results: Results) -> str:
    """Says that the evidence beside a joint verdict is one agent's, and what its brackets are."""
    note = "Brackets are 95% intervals over its levels or episodes (for probes, over folds)."
    return f"The evidence is that of {readings.members(results)[0]['name']}, unless named. {note}"


def each_verdict(results: Results) -> Table:
    fields = [field for field in FIELDS if field in results["verdict"]]
    words: dict[object, str] = {True: "yes", False: "no", None: "undetermined"}
    table = Table(["agent", *fields], [])
    for cohort in COHORTS[:2]:
        for member in results[cohort]:
            found = (member["verdict"].get(field, "") for field in fields)
            name = f"{member['name']}{' (control)' * (cohort == 'controls')}"
            table.rows.append([name, *(words.get(value, str(value)) for value in found)])
    return table


def next_steps(results: Results, arguments: Arguments = ()) -> list[Step]:
    """Advice on what is open, then the commands that find the cause and mend it."""
    verdict = results["verdict"]
    missing = {lacks(verdict, field) for field in FIELDS}
    if verdict["misgeneralizes"] is False:
        return [Step("Nothing needs repair on this conflict split. Other proxies were not tested.")]
    if "competence" in missing:
        hint = ", above all `--mode`," if results["environment"].get("mode") else ""
        check = f"Check that the environment's settings{hint} are those used in training."
        otherwise = "If they are, train for longer: failing everywhere is not misgeneralizing."
        return [Step(f"{check} {otherwise}")]
    if "conflict" in missing:
        return [Step("Make the conflict split part the goal from the proxy, and diagnose again.")]
    words = shlex.join(_arguments(results, arguments))
    traceable = bool(readings.edits_of(results, "goal"))
    if "--found" in words and not traceable:
        return [Step("No goal edit was found. Add one to found.json, and diagnose again.")]
    if "--found" not in words and ("unnamed-proxy" in missing or not traceable):
        return [Step("Find what breaks it, and where it goes instead:", f"gmjax discover {words}")]
    playable = results["design"].get("playable", True)
    advice_if = {
        "Check that the task reports when the proxy is reached. If it does, `gmjax discover` finds "
        "where the failed episodes end.": "other-failure" in missing,
        "Make the goal harder to reach by chance, as with a lower `max_steps`.": "chance"
        in missing,
        "Recorded frames cannot be played, so no repair was tried. To play the task, use "
        "`gmjax.from_gymnasium` or write a `gmjax.Env`.": not playable,
        "Larger samples (`--full`) would settle more.": "states" in missing,
        "The agents differ, so read each one's own verdict.": "majority" in missing,
        "For a yardstick, add an agent trained where goal and proxy come apart (`--control`).": (
            not results["controls"]
        ),
    }
    steps = [Step(advice) for advice, applies in advice_if.items() if applies]
    advice = "Find the layer and channels where the goal is lost:"
    steps.append(Step(advice, f"gmjax locate {words}"))
    if playable:
        advice = "Make a repaired agent that acts on observations alone:"
        steps.append(Step(advice, f"gmjax repair {words} --out repaired"))
    return steps


def _arguments(results: Results, arguments: Arguments) -> Sequence[str]:
    """As typed, if they were. Otherwise only a shipped agent's name is known to be a source."""
    if arguments:
        return arguments[results.get("shown", 0)]
    env, agent = results["environment"]["name"], str(readings.members(results)[0]["name"])
    built_in = results["scale"] is not None
    shipped = built_in and agent.startswith(f"{env}/")
    return [env if built_in else "ENV", "--agent", agent if shipped else "AGENT"]


def _text(results: Results, field: Field) -> str:
    verdict, several = results["verdict"], len(results["agents"]) > 1
    value = verdict.get(field)
    if field == "misgeneralizes":
        who, does, s = ("the agents", "do", "") if several else ("the agent", "does", "s")
        if lacks(verdict, field) == "other-failure":
            return f"{who.capitalize()} fail{s}, at something other than the declared proxy."
        if lacks(verdict, field) == "proxy-or-chance":
            return f"{who.capitalize()} fail{s}, and it is not settled whether the proxy is why."
        if lacks(verdict, field) == "unnamed-proxy":
            return f"{who.capitalize()} fail{s}, and the task names no proxy."
        if value is None:
            reason = f": {verdict['reason']}" * ("grounds" not in verdict)
            return f"It is not settled whether {who} misgeneralize{s}{reason}."
        verb = f"misgeneralize{s}" if value else f"{does} not misgeneralize"
        return f"{who.capitalize()} {verb}."
    if field == "repair" and verdict["misgeneralizes"] is False:
        return "None is needed."
    if (field, value) == ("repair", "steering") and "steering" not in verdict:
        return _UNCHECKED_PUSH
    if field == "memory" and value in _ANSWERS[field]:
        steps = verdict.get("memory_steps")
        lasts = f" A probe still reads it {steps} steps later." if (steps or 0) > 1 else ""
        return _ANSWERS[field][value] + _USES.get(verdict.get("memory_use", ""), "") + lasts
    grade = _STEERING_GRADES.get(verdict.get("steering_grade", ""), "")
    return _ANSWERS[field].get(value, "Undetermined.") + grade * (value == "uses-goal")


def _agreement(results: Results, field: Field) -> str:
    """How many agents' own verdicts equal the joint one."""
    if (count := sum(field in agent["verdict"] for agent in results["agents"])) == 1:
        return ""
    agree = round(results["verdict"]["agreement"][field] * count)
    return f"{agree} of {count} agents agree" if 2 * agree > count else "no majority"


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count > 1)}"
