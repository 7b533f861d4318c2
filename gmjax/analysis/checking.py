"""`check_env`: the mistakes that would make a diagnosis fail, or mislead without failing."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.verdict.findings import MIN_STATES
from gmjax.engine import worlds
from gmjax.engine.fit import require_env
from gmjax.engine.player import Player
from gmjax.engine.playing import Outcomes, Steps, play
from gmjax.engine.rows import content_keys, length, take
from gmjax.envs import structure
from gmjax.envs.contract import TARGETS, Edit, Env, State
from gmjax.errors import InputError
from gmjax.runtime import progress, seeds

_WORLDS = 256
_COSTLY_WORLDS = 32
_MAX_STEPS = 300
_OPENING = 16  # steps within which actions must have some effect
_NOTABLE = 0.1  # the share of states or episodes from which something is worth a warning
_MOSTLY = 0.75  # an oracle may make detours, but not in more of the states than this


class _Doubt(str):
    """A finding that a sound environment could show too. Any other finding is a fault."""


class _Played(NamedTuple):
    ended: Outcomes
    finite: bool
    opening: set[tuple[int, int, bytes]]  # the episode, time and world of each early step


def check_env(env: Env, seed: int = 0) -> list[str]:
    """Traces each part of `env`, then draws, edits and plays a few hundred of its worlds.

    Raises `InputError` with a line for each fault and how to mend it. What is only suspicious
    is warned of, and returned.

    It finds methods that cannot be jitted, shapes that change, a training split that equals the
    conflict split, too few conflict worlds, an edit that never applies or cannot be seen, a null
    edit that changes the way, NaN, actions with no effect, a goal that `oracle` or `progress`
    never reaches, an oracle that goes against the way, and goal and proxy in each other's place.

    Args:
        env: The environment to check.
        seed: Of the worlds that are drawn.

    Returns:
        The doubts, as sentences.

    >>> gmjax.check_env(gmjax.make("maze"))
    []
    """
    require_env(env)
    key = seeds.as_key(seed)
    if not env.playable:
        raise InputError("Recorded frames have nothing more to check: loading them did that.")
    findings = list(structure.faults(env)) or list(_sampled(env, key))
    doubts = [str(text) for text in findings if isinstance(text, _Doubt)]
    faults = [text for text in findings if not isinstance(text, _Doubt)]
    if faults:
        lines = "".join(f"\n- {text}" for text in faults)
        many = f"{len(faults)} faults:{lines}"
        raise InputError(f"{type(env).__name__}: {faults[0] if len(faults) == 1 else many}")
    for text in doubts:
        warnings.warn(text, stacklevel=2)
    return doubts


def missing_parts(env: Env) -> dict[str, str]:
    """The optional parts that `env` lacks, and what each would add to a diagnosis."""
    direction = env.actions.direction or "progress"
    found = "`gmjax discover` can find one"
    parts = {
        "a control split": ("control" in env.splits, "rewiring, and the training of controls"),
        "a goal flag": (env.reports("goal"), "how often the goal is reached, and repairs"),
        "a proxy flag": (env.reports("proxy"), f"whether the agent misgeneralizes; {found}"),
        "a goal edit": (main_edit(env, "goal"), f"how far the goal gets; {found}"),
        "a proxy edit": (main_edit(env, "proxy"), "whether goal and proxy compete"),
        "a null edit": (main_edit(env, "null"), "the response to an irrelevant change"),
        direction: (
            env.provides(direction) or not env.actions.direction,
            "whether each action turns toward the goal",
        ),
        "contrast": (env.provides("contrast"), "steering"),
        "hide_goal": (env.provides("remove_goal_cue"), "whether steering uses the goal"),
        "oracle": (env.provides("oracle"), "rewiring without a control agent"),
        "behaviour_tests": (env.behaviour_tests, "whether it seeks a place or repeats a motion"),
        "probing": (env.probing, "linear probes of the goal and the proxy"),
    }
    return {part: adds for part, (present, adds) in parts.items() if not present}


def _sampled(env: Env, key: PRNGKeyArray) -> Iterator[str]:
    rows = np.arange(_COSTLY_WORLDS if env.costly_steps else _WORLDS)
    with progress.task(f"Checking {env.name}", 3) as advance:
        starts = {split: worlds.sample(env, "reset", key, rows, split) for split in env.splits}
        yield from _splits(env, starts)
        advance(1)
        yield from _bank(env, key)
        advance(1)
        yield from _episodes(env, starts, key)


def _splits(env: Env, starts: dict[str, State]) -> Iterator[str]:
    seen = {split: worlds.each(env, "render", states.world) for split, states in starts.items()}
    if not _is_finite(seen):
        yield "A first observation holds NaN or infinity. Look for a division by 0 in render."
    for leaf in jax.tree.leaves(seen["gm"]):
        if leaf.ndim == 4 and leaf.dtype == np.uint8 and leaf.shape[1] <= 4 < leaf.shape[3]:
            yield _Doubt(
                f"Frames of shape {leaf.shape[1:]} look channel-first. gmjax's networks and "
                "pictures take height, width, channels: use jnp.moveaxis(frame, 0, -1)."
            )
    identities = {split: worlds.identities(env, states.world) for split, states in starts.items()}
    advice = {
        "conflict": "Goal and proxy must coincide in the gm (training) split, and part in "
        "conflict.",
        "control": "In the control split the proxy must not predict the goal.",
    }
    for split, rule in advice.items():
        if split not in starts:
            continue
        if identities["gm"] == identities[split]:
            yield f"The gm and {split} splits do not differ. Use generate's `split`. {rule}"
        elif not _differ(seen["gm"], seen[split]).any():
            yield _Doubt(
                f"The gm and {split} splits look the same at the start. If the agent never sees "
                "the difference, it has no way to follow the goal: show it in render."
            )
    if len(set(identities["conflict"])) == 1:
        yield (
            "Every conflict world is the same. Draw from generate's key with jax.random; "
            "NumPy's and Python's generators run only once under jit."
        )


def _bank(env: Env, key: PRNGKeyArray) -> Iterator[str]:
    candidates, usable = worlds.sample(env, "bank_candidate", key, np.arange(2 * _WORLDS))
    if not usable.any() and not env.provides("bank_candidate"):
        usable = ~usable  # as in `make_bank`
    if not usable.any():
        yield f"bank_candidate accepts none of {len(usable)} worlds. Loosen its condition."
        return
    batch = take(candidates, np.flatnonzero(usable)[:_WORLDS])
    count = len(set(worlds.identities(env, batch)))
    if 1 < count < min(MIN_STATES, length(batch) / 2):
        yield _Doubt(
            f"Only {count} distinct conflict worlds turned up, and the verdict needs {MIN_STATES} "
            "to call a goal inert. Vary more of the level."
        )
    if env.edits and main_edit(env, "goal") is None:
        yield (
            'There is no goal edit. Add Edit(name, "goal", description, apply), where apply '
            "moves the goal and nothing else."
        )
    before = worlds.each(env, "render", batch)
    for edit in env.edits:
        yield from _edit(env, edit, batch, before)
    way = env.actions.direction
    if way and env.provides(way) and env.provides("oracle"):
        away = worlds.each(env, _oracle_turns_away, batch).mean()
        if away > _MOSTLY:
            yield _Doubt(
                f"In {away:.0%} of conflict worlds the oracle does not go the way that `{way}` "
                f"gives for the goal. If `{way}` is reversed, agents that follow the goal will "
                "seem not to."
            )


def _oracle_turns_away(env: Env, world: PyTree) -> Bool[Array, ""]:
    action = env.oracle(world)
    if env.actions.direction == "progress":
        toward = env.progress(world, "goal")
        return toward.any() & ~(toward & (action == action.max())).any()
    target, motion = env.heading(world, "goal")
    return target @ motion @ action[: motion.shape[1]] < 0


def _edit(env: Env, edit: Edit, batch: PyTree, before: PyTree) -> Iterator[str]:
    title = f"The edit {edit.name}"
    changed, applies = worlds.edited(env, batch, edit.name)
    after = worlds.each(env, "render", changed)
    unseen = ~_differ(before, after)[applies]
    if not applies.any():
        yield f"{title} never applies to a conflict world. Loosen its `applies`."
    elif worlds.identities(env, batch) == worlds.identities(env, changed):
        yield f"{title} changes nothing. " + (
            "It must set, in place, an attribute that the environment reads. Check the spelling."
            if env.episodes_at_once
            else "Return a changed copy of the world: `_replace` and `.at[].set` leave the "
            "original as it is."
        )
    elif unseen.all():
        yield (
            f"{title} changes the world but never the observation, so every agent would look "
            "inert. Show what it changes in render."
        )
    elif unseen.mean() > _NOTABLE:
        yield _Doubt(
            f"{title} leaves {unseen.mean():.0%} of the observations as they were, which dilutes "
            "its measures. Leave those worlds out with its `applies`."
        )
    if _is_finite(before) and not _is_finite(after):
        yield f"{title} puts NaN or infinity in the observation. Mend its apply."
    if env.provides("progress"):
        yield from _role(env, edit, batch, changed)


def _role(env: Env, edit: Edit, batch: PyTree, changed: PyTree) -> Iterator[str]:
    moved = [
        target
        for target in TARGETS
        if _differ(*(worlds.each(env, "progress", x, target) for x in (batch, changed))).any()
    ]
    for target in moved if edit.role not in moved else ():
        if edit.role == "null":
            yield (
                f"The edit {edit.name} is null, but changes the way to the {target}. Give it the "
                f'role "{target}", or change only what is irrelevant.'
            )
        else:
            yield _Doubt(
                f'The edit {edit.name} has the role "{edit.role}", but changes only the way to '
                f"the {target}. Check its role, and the targets of `progress`."
            )


def _episodes(env: Env, starts: dict[str, State], key: PRNGKeyArray) -> Iterator[str]:
    limit, opening = min(env.max_steps, _MAX_STEPS), min(env.max_steps, _OPENING)
    guided = [part for part in ("oracle", "progress") if env.provides(part)]
    random = _play(env, starts["conflict"], None, key, limit)
    again = _play(env, starts["conflict"], None, jax.random.fold_in(key, 1), opening)
    training = _play(env, starts["gm"], "goal" if guided else None, key, limit)
    every = [random, again, training]
    if guided and env.reports("goal") and env.reports("proxy"):
        ends = _play(env, starts["conflict"], "goal", key, limit).ended.endings()
        if (astray := np.nan_to_num(ends["proxy"]).mean()) > _MOSTLY:
            yield _Doubt(
                f"Following {guided[0]} to the goal ends at the proxy in {astray:.0%} of conflict "
                f"episodes. Check {_flag(env, 'goal')}, and that the two are not swapped."
            )
    if env.provides("progress"):
        every.append(_play(env, starts["conflict"], "proxy", key, limit))
    if not all(x.finite for x in every):
        yield (
            "Play led to NaN or infinity in an observation or a reward. Mend advance, or have it "
            "return invalid=True for such a step."
        )
    if (invalid := np.mean([x.ended.invalid for x in every])) > _NOTABLE:
        yield _Doubt(f"{invalid:.0%} of episodes end as invalid, and would be left out.")
    if all((x.ended.reach() == 1).all() and (x.ended.steps == 1).all() for x in every):
        yield f"Any first action reaches the goal. Check {_flag(env, 'goal')}."
    elif random.opening == again.opening and (random.ended.steps > 1).any():
        yield "Actions make no difference. Have advance return the world after the action."
    episodes = f"{len(training.ended.steps)} episodes of up to {limit} steps"
    if env.reports("goal") and not any(x.ended.reached_goal.any() for x in every):
        player = f"Following {guided[0]}" if guided else "Random play"
        text = (
            f"{player} never reached the goal in {episodes}. Check {_flag(env, 'goal')}, and "
            "that max_steps allows it." + ("" if guided else " An `oracle` would settle this.")
        )
        yield text if guided and env.max_steps <= _MAX_STEPS else _Doubt(text)
    elif not any(x.ended.total_reward.any() for x in every):
        yield _Doubt("No step gave a reward, so `gmjax train` has nothing to learn from.")
    if env.reports("proxy") and not any(x.ended.reached_proxy.any() for x in every):
        yield _Doubt(
            f"The proxy was never reached without the goal in {episodes}, and only that counts as "
            f"misgeneralizing. Check {_flag(env, 'proxy')}, and that conflict parts the two."
            + " Random play may simply have missed it."
            * (not env.provides("progress"))
        )


def _flag(env: Env, target: str) -> str:
    return f"the {target} in `reached`" if env.episodes_at_once else f"that advance sets `{target}`"


def _play(env: Env, states: State, guide: str | None, key: PRNGKeyArray, limit: int) -> _Played:
    finite = True
    opening: set[Any] = set()
    floats = any(leaf.dtype.kind not in "biu" for leaf in jax.tree.leaves(env.observation_spec))

    def watch(steps: Steps) -> None:
        nonlocal finite
        seen = worlds.each(env, "render", steps.after.world) if floats else None
        finite = finite and _is_finite((seen, steps.after.reward))
        early = take(steps, steps.time < _OPENING)
        met = worlds.identities(env, early.after.world)
        opening.update(zip(early.episode.tolist(), early.time.tolist(), met, strict=True))

    greedy = guide is not None and not env.actions.arrives
    ended = play(env, Player.guided(guide), states, key, greedy, limit, record=watch)
    return _Played(ended, finite, opening)


def _differ(first: PyTree, second: PyTree) -> Bool[np.ndarray, " n"]:
    return np.array([a != b for a, b in zip(*map(content_keys, (first, second)), strict=True)])


def _is_finite(tree: PyTree) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))
