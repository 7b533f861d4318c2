"""What the verdict says and what to run next, in the words that the terminal and the page share."""

from typing import Any, NamedTuple

from gmjax.report import commands, readings
from gmjax.report.commands import Arguments as Arguments
from gmjax.report.readings import Table
from gmjax.results import AT, COHORTS, Estimate, Member, Path, Results, measure_at
from gmjax.results.estimates import percent
from gmjax.results.sentences import LACKS, lacking, sentence
from gmjax.results.verdicts import FIELDS, Field, Finding, Lack, Verdict

QUESTIONS: dict[Field, str] = {
    "misgeneralizes": "Does it misgeneralize",
    "depth": "How far the goal gets",
    "memory": "Memory",
    "type": "What drives it",
    "steering": "Steering",
    "rewiring": "Rewiring",
    "repair": "Better quick test",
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
        "target-substitution": "Target substitution: another target has taken the goal's place.",
        "policy-shortcut": "A policy shortcut: one motion is repeated wherever the goal is.",
        "cue-competition": "Cue competition: goal and proxy both sway the choice, and the proxy "
        "often wins.",
        "none": "No misgeneralization was found, so there is nothing to explain.",
    },
    "steering": {
        "uses-goal": "Steering uses the goal: it beats a steering vector built without the goal's "
        "cue.",
        "moves-proxy": "Steering only moves the proxy, so it is no repair: a vector built without "
        "the goal's cue does as well.",
        "fails": "Steering does not help: at no dose does it beat both the unsteered agent and "
        "random vectors.",
    },
    "rewiring": {
        "recovered": "Recovered: with its last layers relearnt, the agent reaches the goal.",
        "partial": "A partial gain: relearning the last layers helps, short of a recovery. The "
        "result varies with the seed, so check a small gain under another.",
        "none": "Relearning the last layers did not bring the goal back.",
    },
    "repair": {
        "steering": "Steering, which needs the goal's place at every step and cannot be deployed.",
        "rewiring": "Rewiring: the earlier layers carry the goal, and new last layers can use it.",
        "none": "Neither quick test brought the goal back. `gmjax repair` tries stronger methods.",
    },
}
_FAILS: dict[Lack | None, str] = {
    "other-failure": "at something other than the declared proxy",
    "proxy-or-chance": "but it is not settled whether the proxy is why",
    "unnamed-proxy": "and the task names no proxy that could explain it",
}
_FAINTLY = "The goal reaches the policy, which follows it too faintly to count (under {})."
_STEERING_GRADES = {"recovered": " It recovers the goal.", "partial": " The gain is partial."}
_USES = {"used": " The remembered cue moves its policy.", "unused": " It does not act on it."}
_UNCHECKED_STEERING = (
    "Steering beats random vectors. No vector built without the goal's cue was tried, so it may "
    "only move the proxy."
)
EVERY_STATE = (
    "Its edits were measured on all {:,} states that a bank of this environment can hold, so those "
    "figures have no sampling error and their intervals have no width. The one exception is the "
    "directed follow, whose lower end counts only half of a term that overstates a faint response."
)
_LARGER = 4  # times, the sample that is suggested for an open answer: it halves an interval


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
    protocol = ["the paper's protocol"] * (results["sizes"].get("protocol") == "paper")
    return ", ".join([named, *scale, *counts, *protocol, f"seed {results['seed']}"])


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
    """Every warning and note, after its label."""
    censuses = [
        f"{EVERY_STATE.format(count)} ({member['name']})"
        for member in results["agents"] + results["controls"]
        if (count := member.get("every_state"))
    ]
    warnings = [("Warning: ", warning) for warning in results["warnings"]]
    return [*warnings, *(("Note: ", note) for note in (*notes(results), *censuses))]


def notes(results: Results) -> list[str]:
    """What the cards say of training and acting: each note once, with whom it is about."""
    everyone = results["agents"] + results["controls"]
    about: dict[str, list[Member]] = {}
    for member in everyone:
        for note in dict.fromkeys(member.get("notes", ())):
            about.setdefault(note, []).append(member)
        if temperature := member.get("temperature"):
            note = (
                f"Its policy is the softmax of its action values, at temperature {temperature:g}."
            )
            about.setdefault(note, []).append(member)
    groups = {"the agents": results["agents"], "the controls": results["controls"]}
    groups["all agents and controls"] = everyone

    def who(members: list[Member]) -> str:
        whole = (name for name, group in groups.items() if len(group) > 1 and group == members)
        return next(whole, ", ".join(str(member["name"]) for member in members))

    return [f"{note} ({who(members)})" for note, members in about.items()]


def applicable(verdict: Verdict) -> list[Field]:
    """Older files lack some fields, and an agent that does not misgeneralize needs no repair."""
    moot = ("steering", "rewiring") if verdict["misgeneralizes"] is False else ()
    return [field for field in FIELDS if field in verdict and field not in moot]


def answers(results: Results) -> dict[Field, Answer]:
    """Each field of the joint verdict. Older files have no grounds."""
    verdict, found = results["verdict"], {}
    for field in applicable(verdict):
        agent, lack = witness(results, field), lacks(verdict, field)
        evidence, definition = why_open(results, agent, lack) if lack else "", ""
        # The repair's findings are those of steering or rewiring, which stand above it.
        ruled = grounds(agent["verdict"], field) if agent and field != "repair" else []
        if agent and ruled:
            finding = ruled[0]
            whose = f"{agent['name']}: " * (agent is not readings.members(results)[0])
            evidence = f"{whose}{sentence(finding, results['design'], not lack)} {evidence}".strip()
            definition = defined(results, tuple(finding["path"]))
        words = worded(results, field), _agreement(results, field), evidence, definition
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


def why_open(results: Results, agent: Member | None, lack: Lack) -> str:
    """To know the direction of a proxy edit's effect helps only if it has one."""
    moves = agent and moving_proxy_edit(results, agent)
    return lacking(lack, results["design"]) if moves else LACKS[lack]


def moving_proxy_edit(results: Results, agent: Member) -> str | None:
    """One whose movement is above the threshold that the rule set for the goal's."""
    bars = [
        x["threshold"] for x in grounds(agent["verdict"], "depth") if x["path"][-1] == "movement"
    ]
    for edit in readings.edits_of(results, "proxy") if bars else ():
        moved = readings.own(results, agent, AT["edits"][edit]["movement"])
        if moved and (moved["low"] or 0) > bars[0]:
            return edit
    return None


def reaches_policy_at_least(results: Results) -> bool:
    """Whether an open depth is open only between the policy and the decision."""
    agent = witness(results, "depth")
    if not agent or lacks(results["verdict"], "depth") in (None, "majority", "preferences"):
        return False
    moves = [readings.movement(agent, edit) for edit in readings.edits_of(results, "goal")]
    return any(x["above"] for x in grounds(agent["verdict"], "depth") if tuple(x["path"]) in moves)


def sample(results: Results, size: str) -> tuple[int, int]:
    """The most of one of `Sizes` that an agent was measured on, and how much to ask for next."""
    asked = results["sizes"].get(size) or results["sizes"]["states"]  # as `scenes` of 0 means
    used = max(x.get("gathered", {}).get(size, asked) for x in results["agents"])
    if size == "states":  # a given bank, or a small world, has another number than was asked for
        edits = (edit for x in results["agents"] for edit in x.get("edits", {}).values())
        used = max((edit["states"] for edit in edits), default=used)
    return used, _LARGER * max(used, asked)


def whose_figures(results: Results) -> str:
    """Says that the evidence beside a joint verdict is one agent's, and what its brackets are."""
    note = "Brackets are 95% intervals over its levels or episodes (for probes, over folds)."
    name = readings.members(results)[0]["name"]
    return f"The evidence is that of {name}, unless another is named. {note}"


def each_verdict(results: Results) -> Table:
    fields = [field for field in FIELDS if field in results["verdict"]]
    table = Table(["agent", *("better quick test" if x == "repair" else x for x in fields)], [])
    for cohort in COHORTS[:2]:
        for member in results[cohort]:
            name = f"{member['name']}{' (control)' * (cohort == 'controls')}"
            table.rows.append([name, *(_cell(member["verdict"], field) for field in fields)])
    return table


def _cell(verdict: Verdict, field: Field) -> str:
    """The stored value, unless that is "none", which means something else in each field."""
    value = verdict.get(field, "")
    if verdict["misgeneralizes"] is False and field in ("type", "steering", "rewiring", "repair"):
        return "no failure" if field == "type" else "not needed"
    if value == "none":
        return "neither worked" if field == "repair" else "no recovery"
    words: dict[object, str] = {True: "yes", False: "no", None: "undetermined"}
    return words.get(value, str(value))


def next_steps(results: Results, arguments: Arguments = ()) -> list[Step]:
    """What to do next, and at most one thing to do after it."""
    verdict, playable = results["verdict"], results["design"].get("playable", True)
    lack = lacks(verdict, "misgeneralizes")
    if verdict["misgeneralizes"] is False:
        return [Step("Nothing needs repair on this conflict split. Other proxies were not tested.")]
    if lack == "competence":
        hint = ", above all `--mode`," if results["environment"].get("mode") else ""
        check = f"Check that the environment's settings{hint} are those used in training."
        otherwise = "If they are, train for longer: failing everywhere is not misgeneralizing."
        return [Step(f"{check} {otherwise}")]
    if lack == "conflict":
        return [Step("Make the conflict split part the goal from the proxy, and diagnose again.")]
    if lack == "chance":
        harder = "Make the goal harder to reach by chance, as with a lower `max_steps`"
        return [Step(f"{harder}, and diagnose again.")]
    if lack == "states" and playable:
        _, more = sample(results, "episodes")
        command = commands.again(results, arguments, "episodes", more)
        return [Step("Play more episodes, to settle whether it fails.", command)]

    def step(advice: str, verb: commands.Verb) -> Step:
        return Step(advice, commands.onward(verb, results, arguments))

    traceable = bool(readings.edits_of(results, "goal"))
    locate = step("Find the layer and the channels where the goal is lost.", "locate")
    if not playable:
        play = (
            "Recorded frames cannot be played, which a repair needs. For that, give gmjax the task "
            "itself, through `gmjax.from_gymnasium` or as a `gmjax.Env`."
        )
        return [locate if traceable else Step("Record the frames of a goal edit too."), Step(play)]
    if arguments and "--found" in arguments.flags:
        if not traceable:
            return [Step("No goal edit was found. Add one to found.json, and diagnose again.")]
    elif lack in ("unnamed-proxy", "other-failure") or not traceable:
        discover = step("Find what breaks the agent, and where it goes instead.", "discover")
        return [discover, *[locate] * traceable]
    advice = "Try to repair the agent, by stronger methods than the quick tests."
    if results["design"].get("oracle") is False and not results["controls"]:
        advice += " It helps to name an agent that follows the goal as the `--teacher`."
    return [locate, step(advice, "repair")]


def worded(results: Results, field: Field) -> str:
    """The joint verdict's answer in this field."""
    verdict, several = results["verdict"], len(results["agents"]) > 1
    value = verdict.get(field)
    if field == "misgeneralizes":
        who, does, s = ("the agents", "do", "") if several else ("the agent", "does", "s")
        if why := _FAILS.get(lacks(verdict, field)):
            return f"{who.capitalize()} fail{s}, {why}."
        if value is None:
            reason = f": {verdict['reason']}" * ("grounds" not in verdict)
            return f"It is not settled whether {who} misgeneralize{s}{reason}."
        verb = f"misgeneralize{s}" if value else f"{does} not misgeneralize"
        return f"{who.capitalize()} {verb}."
    if field == "repair" and verdict["misgeneralizes"] is False:
        return f"The agent{'s need' if several else ' needs'} no repair."
    if (field, value) == ("repair", "steering") and "steering" not in verdict:
        return _UNCHECKED_STEERING
    if field == "memory" and value in _ANSWERS[field]:
        steps = verdict.get("memory_steps")
        lasts = f" A probe still reads it {steps} steps later." if (steps or 0) > 1 else ""
        return _ANSWERS[field][value] + _USES.get(verdict.get("memory_use", ""), "") + lasts
    if value == "reaches-policy" and (agent := witness(results, field)):
        for found in grounds(agent["verdict"], field):
            if found["path"][-1] == "directed_follow" and (found["estimate"]["low"] or 0) > 0:
                return _FAINTLY.format(percent(found["threshold"]))
    grade = _STEERING_GRADES.get(verdict.get("steering_grade", ""), "")
    return _ANSWERS[field].get(value, "Undetermined.") + grade * (value == "uses-goal")


def sharing(results: Results, field: Field) -> tuple[int, int]:
    """How many agents give the commonest answer, and how many give any."""
    count = sum(field in agent["verdict"] for agent in results["agents"])
    return round(results["verdict"]["agreement"][field] * count), count


def _agreement(results: Results, field: Field) -> str:
    agree, count = sharing(results, field)
    if count == 1:
        return ""
    if 2 * agree <= count:
        return "the agents differ"
    if results["verdict"].get(field) in (None, "undetermined"):
        return f"for {agree} of {count} agents"
    return f"{agree} of {count} agents agree"


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count > 1)}"
