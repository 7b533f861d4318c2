"""A verdict's grounds in words. They are written last, and no code reads them."""

from gmjax.results.diagnoses import Design
from gmjax.results.estimates import interval
from gmjax.results.keys import declared_at
from gmjax.results.measures import Each
from gmjax.results.verdicts import Field, Finding, Grounds, Lack

LACKS: dict[Lack, str] = {
    "states": "An interval straddles its threshold, or rests on fewer than 32 states; more would "
    "settle it.",
    "not-asked": "The question that it rests on was not asked.",
    "competence": "Too few goals are reached even in training.",
    "conflict": "The conflict split does not seem to part the goal from the proxy, so the task "
    "cannot tell. Check that `stage` or `generate` uses its split.",
    "chance": "Random actions reach the goal about as often, so the task cannot tell.",
    "random-outcomes": "It is not known what chance would reach. Record episodes of random actions "
    "as `outcomes/random/conflict`.",
    "other-failure": "It fails in conflict, but seldom ends at the declared proxy, or is not moved "
    "by it. It may follow something else, stop between goal and proxy, or find conflicts harder.",
    "proxy-or-chance": "It fails in conflict and often ends at the proxy, but so do random "
    "actions, and no edit of the proxy shows that it is followed.",
    "unnamed-proxy": "It fails in conflict, but the task does not say what the proxy is. "
    "`gmjax discover` looks for it.",
    "visible-edit": "No goal edit changed an observation, so the depth cannot be read.",
    "direction": "It reacts to the goal. Which way would take action sets or rollouts.",
    "faint-pull": "It turns toward the goal, but too faintly to count as following it.",
    "sharpness": "The goal moves its own policy, but not the one at the common sharpness, which a "
    "few far-off actions may have set.",
    "preferences": "It has not learnt the task and its policy barely moves, so the way that it "
    "leans may be luck.",
    "heading": "Rollouts cannot show which way it turns. Give the task `progress` or a `heading`.",
    "positive-control": "The same test shows nothing where it should, so it proves nothing here.",
    "goal-cue": "A goal-blind push needs the environment's `remove_goal_cue` or `hide_goal`.",
    "drive": "No proxy edit or behaviour test settles what drives the agent instead.",
    "room": "The floor leaves no room for a gain, and the linear readout shows none.",
    "frames": "The new readout gains, but lacks some training skill. Raise `cloning_frames`.",
    "failing-states": "From the bank's states it needs no push, so there is no room for a gain.",
    "behaviour": "It is not settled whether there is anything to explain or to repair.",
    "depth": "It follows the proxy; the type depends on the depth, which is undetermined.",
    "unseen-cue": "The goal edit changed no frame of any episode, so there was nothing to "
    "remember.",
    "visible-cue": "The cue was never out of view when it was needed, so memory was not "
    "put to the test.",
    "ended-twins": "The edited episodes ended before the cue was needed out of view. Use a goal "
    "edit under which the same actions last as long.",
    "need": "The cue is gone when last needed, but it seems to have decided something: earlier, or "
    "while in view. The curves by steps show when.",
    "moment": "The goal moves its policy at other steps than the bank's. Give the task "
    "`progress`, or let the diagnosis draw the bank.",
    "majority": "No answer is shared by more than half of the agents.",
}
_SIDES = {True: "above", False: "not above", None: "too close to"}


def named(finding: Finding, design: Design) -> str:
    """The measure, with the edit, dose or split that it is of."""
    pattern, measure = declared_at(tuple(finding["path"]), design)
    steps = zip(pattern, finding["path"], strict=True)
    names = ", ".join(f"{kind.name} {step}" for kind, step in steps if isinstance(kind, Each))
    return f"{measure.label} ({names})" if names else measure.label


def sentence(finding: Finding, design: Design, settled: bool = False) -> str:
    """In a `settled` field, the rule read the value of a finding whose interval is open."""
    name, side = named(finding, design), _SIDES[finding["above"]]
    if settled and finding["above"] is None:
        reached = (finding["estimate"]["value"] or 0) >= finding["threshold"]
        side = f"by its value {'at least' if reached else 'under'}"
    beside = "".join(f"; {x['label']}: {interval(x['estimate'])}" for x in finding["baselines"])
    return (
        f"{name[0].upper()}{name[1:]} is {interval(finding['estimate'])}, "
        f"{side} {finding['threshold']:.2g}{beside}."
    )


def evidence(grounds: dict[Field, Grounds], design: Design) -> list[str]:
    """Each finding once, and what each undetermined field lacks."""
    lines = []
    for field, found in grounds.items():
        lines += [sentence(x, design, not found["lacks"]) for x in found["findings"]]
        lines += [f"Undetermined, {field}: {LACKS[found['lacks']]}"] if found["lacks"] else []
    return list(dict.fromkeys(lines))
