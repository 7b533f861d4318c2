"""The words that the pages use, each with its one meaning."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple


class Term(NamedTuple):
    """`meaning` is whole sentences. `spelling` is a pattern, if not the name or its plural."""

    name: str
    meaning: str
    spelling: str = ""


# A meaning uses only the terms above it.
TERMS = (
    # The task
    Term("goal", "What the task rewards.", r"[Gg]oal(?![- ](?:reach|edit|blind))"),
    Term(
        "proxy",
        "What coincided with the goal in training, so that the agent could follow it instead.",
        r"[Pp]rox(?:y|ies)(?! (?:reach|edit))",
    ),
    Term(
        "misgeneralize",
        "To keep its skill where the goal and the proxy part, and use it to pursue the proxy.",
        r"[Mm]isgeneraliz(?:es?|ing|ation)",
    ),
    Term("cue", "The part of an observation that shows the goal, or the proxy."),
    Term("training split", "The levels in which the goal and the proxy coincide."),
    Term(
        "conflict split",
        "The levels in which the goal and the proxy part, as they may in deployment.",
        r"[Cc]onflict(?: split|s)?",
    ),
    Term("control split", "Training levels in which the goal and the proxy often part."),
    Term(
        "control",
        "An agent that was trained where the goal and the proxy part. It shows what following the "
        "goal looks like.",
    ),
    Term(
        "untrained network",
        "The agent's architecture with random weights. It shows what a measure gives with no "
        "learning.",
        r"[Uu]ntrained(?: networks?)?",
    ),
    Term("cohort", "The agents, the controls or the untrained networks, taken as a group."),
    Term(
        "layout",
        "One level of the task. Its states are alike, so intervals resample whole layouts.",
    ),
    Term("held-out", "Not used to choose or fit the thing that is scored on it."),
    Term("goal reach", "The share of episodes that reach the goal."),
    Term("proxy reach", "The share of episodes that reach the proxy and never the goal."),
    Term("greedy", "Always taking the likeliest action, with no sampling.", r"[Gg]reed(?:y|ily)"),
    Term("oracle", "A scripted player that knows the task and goes for the goal."),
    # Looking inside
    Term(
        "bank",
        "The fixed set of states in which agents are measured. By default they are conflicts.",
    ),
    Term(
        "edit",
        "A change to one thing in the world of a state. A goal edit moves or alters the goal, and "
        "a proxy edit the proxy.",
        r"(?:[Gg]oal |[Pp]roxy )?[Ee]dits?",
    ),
    Term("null edit", "An edit of something that should not matter, as a baseline."),
    Term("site", "The activations of one named layer of the network."),
    Term("trunk", "The layers that turn an observation into features, such as the convolutions."),
    Term("pre", "The site at the trunk's output.", r"pre(?!-)"),
    Term("fc", "The site at the last hidden layer, from which the action is computed.", "fc"),
    Term("readout", "The last layers, which turn the trunk's features into an action."),
    Term("channel", "One feature map of a convolutional layer, or one unit of a dense layer."),
    Term(
        "carrier",
        "One of the few channels of a site that together pass on most of an edit's change to the "
        "policy.",
    ),
    Term(
        "probe",
        "A linear model that is fitted to read a fact from a site, and scored on other states. It "
        "shows that the fact is there, and not that the agent uses it.",
    ),
    Term("AUC", "A probe's score for a yes-or-no fact: 0.5 is chance, and 1 is perfect.", "AUC"),
    Term("R²", "A probe's score for a number: 0 is chance, and 1 is perfect.", "R[²2]"),
    Term(
        "movement",
        "How much of the agent's choice an edit changes, from 0 to 1. It is scaled so that it does "
        "not depend on how sure of itself the policy is.",
    ),
    Term(
        "directed follow",
        "How much the agent follows an edited object to its new place. If the task says which way "
        "the object lies, it is the share of the choice, or of the planned step, that turns that "
        "way, less what other actions gain too, so it can be negative. Otherwise it is the net "
        "share of episodes in which reacting to the edit wins the goal, with a faint reaction "
        "magnified.",
    ),
    Term(
        "signed follow",
        "The paper's measure of direction: what an edit adds to the actions that lead to the "
        "edited object. An agent that is merely unsettled can score on it too.",
    ),
    Term(
        "bystander",
        "An action that leads to the edited object neither before the edit nor after it.",
    ),
    Term(
        "KL",
        "The Kullback-Leibler divergence between the policies before and after an edit, in nats.",
        "KL",
    ),
    Term(
        "Fisher",
        "A way to measure a change of activations by how much it would change the policy. It uses "
        "the policy's Fisher information, F.",
    ),
    Term(
        "Q",
        "The size of an edit's change in a site's activations, weighted by how sensitive the "
        "policy is to it. It is about twice the KL that the change causes.",
        r"Q(?!-)",
    ),
    Term(
        "D_F",
        "How far an edit moves a site's activations: the Q that a random change of that length "
        "would have. It is a squared size, so a fifth of the length gives 0.04 of the D_F.",
        "D_F",
    ),
    Term(
        "G",
        "Q divided by D_F: how well the change is aimed at what the policy reads. A random "
        "direction has a mean of 1.",
        "G",
    ),
    Term(
        "orientation",
        "Which way round a conflict is, such as the goal on the left and the proxy on the right.",
    ),
    Term(
        "shared axis",
        "One direction of the activations that runs between the goal edit's change and the proxy "
        "edit's in all states, up to its sign.",
    ),
    Term("saliency", "How strongly the policy depends on a pixel."),
    Term(
        "push and pull",
        "What an edit does to the actions that lead to the edited object. The push is the gain of "
        "those that lead there now, and the pull is the change, negative for a loss, of those that "
        "led there before.",
        r"[Pp]ush (?:and|with) pull|Pu(?:sh|ll)(?= \(edit)",
    ),
    # The verdict
    Term(
        "threshold",
        "The bar that the verdict's rule, which is the same for every task, sets for a measure. "
        "The measure is above or below it only if its whole interval is.",
        r"[Tt]hresholds?|[Mm]argin",
    ),
    Term(
        "undetermined",
        "The measurements do not settle the question. It does not mean that the answer is no.",
    ),
    Term("inert", "Editing the goal leaves the policy almost as it was."),
    Term(
        "reaches the policy",
        "Editing the goal changes the policy, but the actions follow the goal too faintly to "
        "count, or not at all.",
        r"[Rr]eaches(?: the |-)policy",
    ),
    Term(
        "reaches the decision",
        "When the goal is moved, the actions shift the same way. The proxy may still win.",
        r"[Rr]eaches(?: the |-)decision",
    ),
    Term(
        "depth",
        "How far the goal gets in the agent. It is inert, or reaches the policy, or reaches the "
        "decision.",
    ),
    Term(
        "target substitution",
        "The agent heads for something other than the goal, and does not follow the goal.",
        r"[Tt]arget[- ]substitution",
    ),
    Term(
        "policy shortcut",
        "The agent repeats one motion, wherever the goal is.",
        r"[Pp]olicy[- ]shortcut",
    ),
    Term(
        "cue competition",
        "The agent follows both the goal's cue and the proxy's, and the proxy's often wins.",
        r"[Cc]ue[- ]competition",
    ),
    # Bringing the goal back
    Term(
        "steering",
        "Adding a vector to a site's activations at every step. The steering vector is their value "
        "if the evidence pointed to the goal, less that if it pointed to the proxy. It needs to "
        "know where the goal is, so it cannot be deployed.",
        r"[Ss]teer(?:ing(?: vectors?)?|ed)",
    ),
    Term(
        "dose",
        "The multiple of the steering vector that is added. At 1 it is as large as the change in "
        "activations that it was built from.",
    ),
    Term(
        "goal-blind",
        "Steering with a vector that is built without the goal's cue. What this achieves is done "
        "by moving the proxy.",
    ),
    Term(
        "rewiring",
        "Freezing the trunk and teaching a new readout to reach the goal. It tests whether the "
        "trunk still carries the goal.",
        r"[Rr]ewir(?:ing|ed)",
    ),
    Term(
        "quick test",
        "Steering or rewiring: a cheap try at bringing the goal back, which is evidence about the "
        "agent. The repair command tries stronger methods.",
    ),
    Term(
        "floor",
        "What rewiring must beat: the goal reach of chance or of a readout on an untrained trunk, "
        "whichever is higher.",
    ),
    Term(
        "positive control",
        "The same test where it should succeed. If it fails there too, its failure on the agent "
        "shows nothing.",
    ),
    Term(
        "DAgger",
        "Learning from a teacher who labels the states that the learner itself gets into.",
    ),
)


def named(name: str) -> Term:
    return next(term for term in TERMS if term.name == name)


def uses(text: str) -> list[tuple[Term, int, int]]:
    """Each use of a term in plain text, with its start and end. The longest name wins."""
    found = _pattern().finditer(text)
    return [(TERMS[int(str(x.lastgroup)[1:])], *x.span()) for x in found]


def with_those_they_use(terms: Iterable[Term]) -> list[Term]:
    """These terms and all that their meanings need, in the glossary's order."""
    found, unread = set(), set(terms)
    while unread:
        found |= unread
        unread = {used for term in unread for used, *_ in uses(term.meaning)} - found
    return [term for term in TERMS if term in found]


@functools.cache
def _pattern() -> re.Pattern[str]:
    def spelling(term: Term) -> str:
        first, rest = term.name[0], re.escape(term.name[1:])
        return term.spelling or f"[{first}{first.upper()}]{rest}s?"

    longest_first = sorted(enumerate(TERMS), key=lambda pair: -len(pair[1].name))
    choices = "|".join(f"(?P<t{index}>{spelling(term)})" for index, term in longest_first)
    # Part of a name, a path or a key, such as maze/control-0 or edits.kl, is no use of a term.
    return re.compile(rf"(?<![\w/.-])(?:{choices})(?![\w/-]|\.\w)")
