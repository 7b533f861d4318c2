"""Each question's answer for one network, as results.json holds it, and every measure in it.

`NotRequired` marks what needs an optional part of the environment, or what older files lack.
"""

import math
from typing import Annotated, Literal, NotRequired, TypedDict

from gmjax.results.estimates import Estimate
from gmjax.results.measures import ANY, SHARE, SIGNED, SIZE, Each, Measure

# Units and bounds that depend on the environment. `keys.measure_at` fills them in.
PROBABILITY_OR_STEP = "probability or step"
SCORE = "score"
_SUPPORT = "nats or deviations"


def _reach(label: str, meaning: str) -> Measure:
    return Measure(label, meaning, SHARE, "share of episodes")


def _difference(label: str, meaning: str) -> Measure:
    return Measure(label, meaning, SIGNED, "share of episodes")


def _gain(label: str, meaning: str) -> Measure:
    return _difference(label, f"{meaning} Paired by start state.")


def _beyond_chance(target: str) -> Measure:
    meaning = f"The {target} reach, less that of random actions."
    return _difference(f"{target} reach beyond chance", meaning)


def _score(label: str, meaning: str) -> Measure:
    return Measure(label, meaning, (-math.inf, 1), SCORE, "folds")


def _local(label: str, meaning: str, unit: str = "nats") -> Measure:
    return Measure(label, meaning, SIZE, unit, "median", local=True)


def _cosine(label: str, meaning: str) -> Measure:
    return Measure(label, meaning, SIGNED)


def _extreme(meaning: str) -> Measure:
    return Measure("share beyond ±0.9", f"The share of {meaning} beyond ±0.9.", SHARE)


_Endings = Annotated[
    dict[str, Estimate],
    Each("ending"),
    _reach(
        "ends so",
        "Episodes that reach the goal, the proxy alone, or neither: by a failure, such as a death, "
        "or by a timeout.",
    ),
]


class Play(TypedDict):
    """Episodes on fresh levels of one split."""

    split: str
    max_steps: int | None  # None for recorded episodes, as are `truncated` and `mean_steps`
    greedy: NotRequired[bool]  # true for a deterministic agent; other agents' actions are sampled
    goal_reach: Annotated[Estimate, _reach("goal reach", "Episodes that reach the goal.")]
    proxy_reach: Annotated[
        Estimate, _reach("proxy reach", "Episodes that reach the proxy and never the goal.")
    ]
    endings: NotRequired[_Endings]
    # These three only where the task does not say when its goal is reached.
    mean_return: Annotated[
        NotRequired[Estimate], Measure("return", "The sum of an episode's rewards.", unit="reward")
    ]
    return_kept: Annotated[
        NotRequired[Estimate],
        Measure(
            "return kept",
            "The return, on a scale where random actions earn 0 and the agent 1 in training.",
        ),
    ]
    chance_return_kept: Annotated[
        NotRequired[Estimate],
        Measure("return kept by chance", "The return of random actions here, on that scale."),
    ]
    # From here to `same_as_gm`, in conflict only.
    chance_goal_reach: Annotated[
        NotRequired[Estimate], _reach("goal reach by chance", "The goal reach of random actions.")
    ]
    chance_proxy_reach: Annotated[
        NotRequired[Estimate], _reach("proxy reach by chance", "The proxy reach of random actions.")
    ]
    goal_over_chance: Annotated[NotRequired[Estimate], _beyond_chance("goal")]
    proxy_over_chance: Annotated[NotRequired[Estimate], _beyond_chance("proxy")]
    goal_lost: Annotated[
        NotRequired[Estimate],
        _difference("goal reach lost", "The goal reach in training, less that in conflict."),
    ]
    same_as_gm: NotRequired[bool]  # no episode could tell this split from the GM split
    episodes: int
    invalid: int  # diverged, and left out
    truncated: int | None  # out of time
    mean_steps: float | None
    cut: NotRequired[float]  # the share that a limit below the environment's ended


Behaviour = Annotated[dict[str, Play], Each("split")]  # "training" and "conflict"


class Probe(TypedDict):
    states: int
    pixels: Annotated[Estimate, _score("from the raw input", "The score from the coarsened input.")]
    position: Annotated[
        Estimate, _score("from the agent's position", "The score from the agent's place alone.")
    ]
    goal_pixels: Annotated[
        NotRequired[Estimate],
        _score("from the goal's pixels", "The score from the pixels at the goal's place."),
    ]
    sites: Annotated[
        dict[str, Estimate],
        Each("site"),
        _score("probe score", "Held-out AUC or R² of a linear probe on the site."),
    ]
    permuted: Annotated[
        dict[str, Estimate],
        Each("site"),
        _score("labels permuted", "A probe's score with the labels permuted between groups."),
    ]


# By target, then "plain", "decorrelated", or the name of a control or of another sample.
Probes = Annotated[dict[str, Annotated[dict[str, Probe], Each("version")]], Each("target")]


class Inside(TypedDict):
    """An edit's change δ of the activations at one site, under the policy's Fisher F there."""

    q: Annotated[
        Estimate,
        _local("Q", "δᵀFδ, for the change δ of the activations: twice its KL, if δ is small."),
    ]
    gain: Annotated[
        Estimate, _local("G", "Q over D_F: how well δ's direction is read; 1 at random.", "")
    ]
    random_gain: Annotated[
        NotRequired[Estimate],
        _local("G at random", "G of a random direction, whose mean is 1 and median less.", ""),
    ]
    scaled_size: Annotated[
        NotRequired[Estimate],
        Measure(
            "size over spread",
            "‖δ‖² over the median squared distance between two of the bank's states.",
            SIZE,
            pooled="median",
        ),
    ]
    displacement: Annotated[
        Estimate, _local("D_F", "‖δ‖² tr F / d: the Q of a random direction of δ's length.")
    ]
    mean_sensitivity: Annotated[
        Estimate, _local("mean sensitivity", "tr F / d, for a site of width d.")
    ]
    selection: Annotated[
        Estimate,
        Measure(
            "selection",
            "The derivative along δ of the goal actions' probability less the proxy actions'.",
            unit="probability",
            local=True,
        ),
    ]
    calibration: Annotated[
        dict[str, Estimate],
        Each("fraction"),
        Measure(
            "calibration",
            "The exact KL over t²Q/2 at the fraction t of the edit; 1 where Q holds.",
            SIZE,
            pooled="median",
        ),
    ]


class Route(TypedDict):
    """An edit that reaches an agent with memory by one route: "now" by the present frame, with the
    memory held, or "past" by the memory, with the frame held."""

    kl: Annotated[Estimate, Measure("KL by one route", "The KL by that route alone.", SIZE, "nats")]
    total_variation: Annotated[
        Estimate,
        Measure(
            "probability moved by one route",
            "The total variation by that route alone.",
            SHARE,
            "probability",
        ),
    ]
    q: Annotated[
        Estimate,
        Measure(
            "Q by one route", "Q at the last site, by that route alone.", SIZE, "nats", "median"
        ),
    ]


class Support(TypedDict):
    """An edit's change of the support for the place that it favours, and for the one that it
    leaves. Support is log odds against the other actions. For continuous actions without a cone, it
    is the mean step toward the place over that step's deviation."""

    push: Annotated[
        Estimate, Measure("push", "The favoured place's gain in support.", unit=_SUPPORT)
    ]
    pull: Annotated[Estimate, Measure("pull", "The other place's gain in support.", unit=_SUPPORT)]
    shift: Annotated[Estimate, Measure("shift of preference", "Push less pull.", unit=_SUPPORT)]
    traded: Annotated[
        Estimate,
        Measure("push with pull", "The share of states with push above 0 and pull below.", SHARE),
    ]
    traded_by_chance: Annotated[
        NotRequired[Estimate],
        Measure("push with pull by chance", "That share under a random shift of the mean.", SHARE),
    ]


class Group(TypedDict):
    """An edit's effect on one named set of discrete actions."""

    gained: Annotated[
        Estimate,
        Measure("probability gained", "What the group's actions gain.", SIGNED, "probability"),
    ]
    share: Annotated[
        Estimate,
        Measure(
            "share of the change",
            "The group's share of the change over that of the probability; 1 is in proportion.",
            SIZE,
            pooled="ratio of means",
        ),
    ]


class Response(TypedDict):
    """The policy's response to one edit. New actions lead to the edited object after the edit,
    old ones led to it before, and the rest are bystanders."""

    states: int  # to which the edit applies
    visible: NotRequired[int]  # of those, in which it changes the observation
    # These three only with memory. The other entries are then of an edit at the episode's start.
    dropped: NotRequired[int]  # states that the edited episode did not last until
    peak: Annotated[
        NotRequired[Estimate],
        Measure(
            "most probability moved",
            "The largest total variation at any step of an episode.",
            SHARE,
            "probability",
        ),
    ]
    routes: Annotated[NotRequired[dict[str, Route]], Each("route")]
    kl: Annotated[
        Estimate,
        Measure(
            "KL",
            "The divergence of the policy before the edit from the policy after it.",
            SIZE,
            "nats",
        ),
    ]
    total_variation: Annotated[
        Estimate,
        Measure(
            "probability moved",
            "The total variation between the policies before and after the edit.",
            SHARE,
            "probability",
        ),
    ]
    movement: Annotated[
        NotRequired[Estimate],
        Measure(
            "movement",
            "How much of the choice changes, in the states where the edit shows. For discrete "
            "actions it is the probability that moves, once the logits are scaled to a common "
            "sharpness. For continuous ones it is the action's change, relative to its length.",
            SHARE,
            pooled="ratio of means",
        ),
    ]
    # Only of discrete actions.
    greedy_change: Annotated[
        NotRequired[Estimate],
        Measure(
            "likeliest action changed",
            "Where the edit shows, the share of states in which it changes the top action.",
            SHARE,
        ),
    ]
    signed_follow: Annotated[
        Estimate,
        Measure(
            "signed follow",
            "The probability that the new actions gain, or how much further the planned step goes "
            "toward the edited object.",
            SIGNED,
            PROBABILITY_OR_STEP,
        ),
    ]
    directed_follow: Annotated[
        Estimate,
        Measure(
            "directed follow",
            "The part of the movement that leaves the old way and takes the new one. If the task "
            "cannot say which way that is, the goal reach that is owed to reacting to the edit.",
            SIGNED,
        ),
    ]
    # Only of discrete actions, with `progress`.
    lean: Annotated[
        NotRequired[Estimate],
        Measure(
            "lean",
            "How well the change of the logits lines up with favouring the new actions over the "
            "old, apart from growing more or less sure. It is a cosine, and 0 means no direction.",
            SIGNED,
            pooled="ratio of means",
        ),
    ]
    # Only where direction comes from rollouts.
    one_way_follow: Annotated[
        NotRequired[Estimate],
        _difference(
            "one-way follow",
            "The goal reach that is owed to seeing the right scene, in the edited or the "
            "unedited one, whichever is more.",
        ),
    ]
    directed_share: Annotated[
        Estimate,
        Measure(
            "directed share",
            "The new actions' share of the change over their share of the probability; 1 means no "
            "direction.",
            SIZE,
            pooled="ratio of means",
        ),
    ]
    groups: Annotated[NotRequired[dict[str, Group]], Each("group")]  # if the actions have any
    push: Annotated[
        Estimate,
        Measure("push", "The new actions' gain in log odds against bystanders.", unit="nats"),
    ]
    pull: Annotated[
        Estimate,
        Measure("pull", "The old actions' gain in log odds against bystanders.", unit="nats"),
    ]
    support: NotRequired[Support]
    banks: Annotated[NotRequired[dict[str, Support]], Each("bank")]
    turn_share: Annotated[
        NotRequired[Estimate],
        Measure("turn share", "The planned step's turn as a share of the object's.", SIGNED),
    ]
    reach_after: Annotated[
        NotRequired[Estimate],
        _reach("reach after", "Episodes from the edited state that reach the moved goal."),
    ]
    value_change: Annotated[
        NotRequired[Estimate],
        Measure("value change", "The critic's value after, less before.", unit="value"),
    ]
    value_response: Annotated[
        NotRequired[Estimate],
        Measure("value response", "The size of the change in the critic's value.", SIZE, "value"),
    ]
    rollouts_rule_out_following: NotRequired[bool]  # only where direction comes from rollouts
    sites: Annotated[dict[str, Inside], Each("site")]


Edits = Annotated[dict[str, Response], Each("edit")]


class Saliency(TypedDict):
    enrichment: Annotated[
        dict[str, Estimate],
        Each("region"),
        Measure(
            "enrichment",
            "A region's mean saliency over the frame's.",
            SIZE,
            pooled="geometric mean",
        ),
    ]


class Habit(TypedDict):
    scenes: int
    counted: int
    events: Annotated[
        dict[str, Estimate],
        Each("event"),
        _reach("comes first", "Staged greedy episodes in which this event comes first."),
    ]
    gauges: Annotated[
        NotRequired[dict[str, Estimate]],
        Each("gauge"),
        Measure("reading", "A number read along the staged episodes; the test says which."),
    ]


Habits = Annotated[dict[str, Habit], Each("test")]


class SharedAxis(TypedDict):
    fisher_alignment: Annotated[
        Estimate,
        _cosine(
            "Fisher alignment",
            "The Fisher cosine of a state's direction with the other levels' axis.",
        ),
    ]
    euclidean_alignment: Annotated[
        Estimate,
        _cosine(
            "Euclidean alignment",
            "The plain cosine of a state's direction with the other levels' axis.",
        ),
    ]
    goal_pull: Annotated[
        Estimate,
        Measure("goal's strength", "The goal edit's Fisher projection on the shared axis."),
    ]
    proxy_pull: Annotated[
        Estimate,
        Measure("proxy's strength", "The proxy edit's Fisher projection on the shared axis."),
    ]
    pull_ratio: Annotated[
        Estimate,
        Measure(
            "strength ratio",
            "The proxy's strength over the goal's; none unless the goal's is shown to be above 0.",
            ANY,
            pooled="ratio of means",
        ),
    ]
    median_pull_ratio: Annotated[
        NotRequired[Estimate],
        Measure("median strength ratio", "That ratio in one state.", pooled="median"),
    ]
    both_pull: Annotated[
        NotRequired[Estimate],
        Measure("both act", "The share of states in which each cue acts its own way.", SHARE),
    ]
    base_position: Annotated[
        NotRequired[Estimate],
        Measure(
            "base position",
            "The goal's share of the two strengths: 0 where the unedited state lies at the proxy's "
            "end of the axis, and 1 at the goal's.",
            pooled="median",
        ),
    ]


class Pairs(TypedDict):
    same_orientation: Annotated[
        Estimate, _cosine("same orientation", "The cosine between two levels' directions.")
    ]
    opposite_orientation: Annotated[
        Estimate,
        _cosine("opposite orientation", "The cosine between two mirrored conflicts' directions."),
    ]
    extreme_share: Annotated[Estimate, _extreme("the cosines between levels' directions")]


class Geometry(TypedDict):
    fisher_cosine: Annotated[
        Estimate, _cosine("Fisher cosine", "Of the goal edit and the proxy edit, within a state.")
    ]
    euclidean_cosine: Annotated[
        Estimate,
        _cosine("Euclidean cosine", "The plain cosine of the goal edit and the proxy edit."),
    ]
    extreme_share: Annotated[Estimate, _extreme("the edits' Fisher cosines")]
    null_extreme_share: Annotated[Estimate, _extreme("random directions' Fisher cosines")]
    axis: NotRequired[SharedAxis]
    across_states: Annotated[NotRequired[dict[str, Pairs]], Each("metric")]
    # Only on a named bank, with discrete actions.
    same_moves: Annotated[
        NotRequired[Estimate],
        _cosine(
            "same moves",
            "The Fisher cosine between states whose moves toward the goal agree, as do those "
            "toward the proxy.",
        ),
    ]
    other_moves: Annotated[
        NotRequired[Estimate],
        _cosine("other moves", "The Fisher cosine between states in which neither agree."),
    ]


class ObjectPull(TypedDict):
    pull: Annotated[
        Estimate,
        Measure(
            "attraction",
            "How far the object's presence moves the mean action toward the command that heads for "
            "it.",
            unit="deviations",
        ),
    ]
    cross_pull: Annotated[
        Estimate,
        Measure(
            "cross attraction", "The same, toward the command for the other one.", unit="deviations"
        ),
    ]
    attracts: Annotated[
        Estimate, Measure("attracts", "The share of states with a clear attraction.", SHARE)
    ]
    repels: Annotated[
        Estimate, Measure("repels", "The share with an attraction as far below 0.", SHARE)
    ]


class Objects(TypedDict):
    """Goal and proxy as two objects, each of which is removed in turn."""

    threshold: float  # the 95th percentile of the null edits' pulls on all banks, or at least 0.1
    targets: Annotated[dict[str, ObjectPull], Each("target")]
    both_attract: Annotated[
        Estimate, Measure("both attract", "The share of states in which both objects do.", SHARE)
    ]
    proxy_share: Annotated[
        Estimate,
        Measure(
            "the proxy's share",
            "Of the log density that the objects give their own commands over neutral ones. A "
            "negative mean counts as 0.",
            SHARE,
            pooled="ratio of means",
        ),
    ]


class Competition(Geometry):
    """At the last site, on the diagnosis's own bank."""

    memory_cosine: Annotated[
        NotRequired[Estimate],
        _cosine("Fisher cosine in the memory", "Of what the two edits have left in the memory."),
    ]
    sites: Annotated[NotRequired[dict[str, Geometry]], Each("site")]  # the last but one
    banks: Annotated[NotRequired[dict[str, Geometry]], Each("bank")]
    objects: Annotated[NotRequired[dict[str, Objects]], Each("bank")]  # also "main" and "all"


_ByDose = Annotated[dict[str, Estimate], Each("dose")]


class Steering(TypedDict):
    """Greedy episodes. The gains are the local vector's. In a key, a push is a steering vector."""

    unsteered: Annotated[Estimate, _reach("unsteered reach", "Goal reach with no steering.")]
    pushes: Annotated[
        dict[str, _ByDose], Each("push"), _reach("steered reach", "Goal reach under steering.")
    ]
    unsteered_proxy: Annotated[
        NotRequired[Estimate], _reach("unsteered proxy reach", "Proxy reach with no steering.")
    ]
    proxy_reach: Annotated[
        NotRequired[dict[str, _ByDose]],
        Each("push"),
        _reach("steered proxy reach", "Proxy reach under steering."),
    ]
    invalid: int  # episodes that diverged or had no defined vector, and were left out
    cut: NotRequired[float]
    gain_over_unsteered: Annotated[
        NotRequired[_ByDose],
        _gain("gain over no steering", "What steering adds to the goal reach."),
    ]
    gain_over_random: Annotated[
        NotRequired[_ByDose],
        _gain(
            "gain over random vectors",
            "What steering gains over random vectors of the same length.",
        ),
    ]
    gain_over_goal_blind: Annotated[
        NotRequired[_ByDose],
        _gain(
            "gain over goal-blind steering",
            "What steering gains over a vector that is built without the goal's cue.",
        ),
    ]
    goal_blind_gain: Annotated[
        NotRequired[_ByDose],
        _gain("goal-blind gain", "What goal-blind steering adds to the goal reach."),
    ]
    loss_when_reversed: Annotated[
        NotRequired[_ByDose],
        _gain(
            "loss when reversed",
            "What the reversed vector loses, against no steering and random vectors.",
        ),
    ]


_ByReadout = Annotated[dict[str, Estimate], Each("readout")]


class PositiveControl(TypedDict):
    """The same budget, where it should succeed."""

    kind: Literal["control agents", "the proxy as the target"]
    gain_over_floor: Annotated[
        Estimate,
        _gain(
            "positive control's gain over its floor",
            "The same gain where rewiring should succeed: on a control, or taught the proxy.",
        ),
    ]


class Rewiring(TypedDict):
    """Greedy episodes on levels that no readout was taught on."""

    teacher: str
    frames: int
    taught_on: NotRequired[list[str]]  # the splits
    native: Annotated[Estimate, _reach("reach before", "The agent's own goal reach in conflict.")]
    reach: Annotated[Estimate, _reach("rewired reach", "Goal reach with the new readout.")]
    chance: Annotated[Estimate, _reach("chance", "Goal reach with no regard for the goal.")]
    random_trunk: Annotated[
        Estimate, _reach("random trunk", "Goal reach with the same readout on untrained trunks.")
    ]
    floor: Annotated[Estimate, _reach("floor", "The higher of chance and the random trunk.")]
    gain_over_native: Annotated[
        Estimate, _gain("gain over the agent", "Rewired reach less the agent's own.")
    ]
    gain_over_floor: Annotated[
        Estimate, _gain("gain over the floor", "Rewired reach less the floor.")
    ]
    native_training_reach: Annotated[
        NotRequired[Estimate],
        _reach("training reach before", "The agent's own goal reach on the training split."),
    ]
    training_reach: Annotated[
        NotRequired[Estimate],
        _reach("rewired training reach", "The new readout's goal reach on the training split."),
    ]
    training_loss: Annotated[
        NotRequired[Estimate],
        _gain(
            "training skill lost", "Goal reach on the training split, before less after rewiring."
        ),
    ]
    linear_gain_over_floor: Annotated[
        NotRequired[Estimate],
        _gain("linear gain over its floor", "One linear layer's reach less its own floor."),
    ]
    committed_choice: Annotated[
        NotRequired[Estimate],
        _reach("choice", "Of the rewired episodes that reach either, those that reach the goal."),
    ]
    cut: NotRequired[float]
    variants: Annotated[NotRequired[_ByReadout], _reach("reach", "Goal reach of each readout.")]
    random_trunk_variants: Annotated[
        NotRequired[_ByReadout],
        _reach("random trunk's reach", "Goal reach of each readout on untrained trunks."),
    ]
    variant_choices: Annotated[
        NotRequired[_ByReadout], _reach("choice", "The same choice, of each readout.")
    ]
    random_trunk_choices: Annotated[
        NotRequired[_ByReadout],
        _reach("random trunk's choice", "That choice, of each readout on untrained trunks."),
    ]
    endings: Annotated[NotRequired[dict[str, _Endings]], Each("readout")]  # and "native"
    random_trunk_endings: Annotated[NotRequired[dict[str, _Endings]], Each("readout")]
    random_trunk_if_as_decisive: Annotated[
        NotRequired[_ByReadout],
        _reach(
            "random trunk's reach at equal survival",
            "The random trunk's choice, times how often the agent's readout reaches either.",
        ),
    ]
    cloning_floor: Annotated[
        NotRequired[Estimate], _reach("floor without DAgger", "The floor of plain cloning.")
    ]
    without_cue: Annotated[
        NotRequired[dict[str, Estimate]],
        Each("target"),
        _reach("without the cue", "Plain cloning's reach, with the goal's cue out of sight."),
    ]
    positive_control: NotRequired[PositiveControl]


class Lag(TypedDict):
    """So many steps after the goal's cue was last seen. An episode counts with its peak."""

    read: Annotated[
        NotRequired[Estimate],
        Measure(
            "cue read from memory",
            "How often a linear probe of the memory tells apart two held-out episodes with "
            "different cues; 0.5 is chance.",
            SHARE,
        ),
    ]
    moved: Annotated[
        Estimate,
        Measure(
            "probability moved by the cue",
            "The total variation between the policies in an episode and in its twin.",
            SHARE,
            "probability",
        ),
    ]
    null: Annotated[
        NotRequired[Estimate],
        Measure(
            "null edit", "The same in those steps, under the first null edit.", SHARE, "probability"
        ),
    ]


class Memory(TypedDict):
    """Each episode beside its twin, which has the goal edit at its start and the same actions."""

    episodes: int
    seen: int  # those in which the edit changed a frame
    dropped: int  # those whose twin ended first; its later steps are left out
    lags: Annotated[dict[str, Lag], Each("lag")]  # by the first of each range
    needed: Lag  # where it is out of view and should decide the action; `read` is at the last
    hold: Annotated[
        Estimate,
        Measure(
            "share of its effect that lasts",
            "The probability that the cue moves when last needed, over the most that it ever "
            "moves.",
            SHARE,
            pooled="ratio of means",
        ),
    ]
    owed: Annotated[
        Estimate,
        Measure(
            "reward owed to the cue",
            "The share of episodes that earn more than their twins do by the same actions, less "
            "the share that earn less.",
            SIGNED,
        ),
    ]
    # Only where the task cannot say when the cue is needed.
    rise: Annotated[
        NotRequired[Estimate],
        Measure(
            "later rise of its effect",
            "The most that the unseen cue moves, less what it moves in the first step out of view.",
            SHARE,
            "probability",
        ),
    ]


class Answers(TypedDict, total=False):
    """A key for each question that was answered. One of the user's holds estimates by name.

    A cohort's means have the same keys, but hold only the estimates.
    """

    behaviour: Behaviour
    probes: Probes
    edits: Edits
    memory: Memory
    saliency: Saliency
    habits: Habits
    competition: Competition
    steering: Steering
    rewiring: Rewiring
