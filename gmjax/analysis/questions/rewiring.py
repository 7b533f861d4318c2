"""Can the goal be recovered through new wiring? Greedy reach on levels absent from the data."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from gmjax.agents import Agent
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Sizes, Study, Subject
from gmjax.analysis.teaching.curriculum import Curriculum, splits, teaching_control, unseen_levels
from gmjax.analysis.teaching.readouts import Trial, Trunk, examined, learnt, scored
from gmjax.banks.bank import make_bank
from gmjax.engine.fit import require_fit, require_goal
from gmjax.engine.player import early_site
from gmjax.engine.playing import Outcomes, play
from gmjax.engine.rows import length, take
from gmjax.engine.worlds import side_by_side
from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_choice
from gmjax.results import Estimate, StateValues, recipe_notes, records, statistics
from gmjax.runtime import seeds
from gmjax.training.imitation import Student

Reach = Float[np.ndarray, " episodes"]

_SMALL_DATA = 24 << 20  # bytes
# What stays true of an agent whose weights have changed. Its scores were earned by the old ones.
KEPT_ON_CARD = ("architecture", "environment", "environment_version", "scale", "temperature")


class Rewiring(NamedTuple):
    """A rewired agent, and its goal reach beside the native agent's and the floor."""

    agent: Agent
    results: records.Rewiring


class _Reached(NamedTuple):
    goal: Reach
    proxy: Reach
    failure: Reach
    timeout: Reach

    @classmethod
    def of(cls, ended: Outcomes) -> Self:
        return cls(**ended.endings())

    @classmethod
    def averaged(cls, each: Sequence[Self]) -> Self:
        return cls(*np.mean(each, axis=0))

    def choice(self, sample: statistics.Sample) -> Estimate:
        """The goal's share of the episodes that reach either, pooled over any several trunks."""
        either = self.goal + self.proxy
        either = np.where(either > 0, either, np.nan)
        if (either < 1).any():
            return sample.of_means(np.divide, self.goal, either)
        return sample.rate(self.goal / either)

    def shares(self, sample: statistics.Sample) -> dict[str, Estimate]:
        return {name: sample.rate(x) for name, x in self._asdict().items()}

    def if_as_decisive_as(self, other: Self, sample: statistics.Sample) -> Estimate:
        """The goal reach with this choice, had as many episodes reached either as `other`'s did."""
        means = self.goal, self.goal + self.proxy, other.goal + other.proxy
        return sample.of_means(lambda goal, either, theirs: goal / either * theirs, *means)


class _Examined(NamedTuple):
    agent: Agent  # with the readout whose reach is the headline
    record: records.Rewiring
    reach: dict[str, Reach]  # on the unseen conflict levels, for each readout and baseline


def rewire(
    env: Env,
    agent: Agent,
    site: str | None = None,
    *,
    teacher: Agent | None = None,
    sizes: Sizes | None = None,
    key: seeds.Seed = 0,
) -> Rewiring:
    """Trains the layers after `site` afresh by cloning and DAgger, the trunk frozen (Section 4.2).

    The value head is not retrained, so it is stale after "pre". The std stays the agent's own.

    Args:
        env: The task.
        agent: Whose trunk.
        site: By default the last but one: "pre" in our networks. An earlier one takes longer.
        teacher: An agent to imitate. By default, the environment's oracle.
        sizes: How much data and training, and how many levels to score on.
        key: A whole number or a random key.

    Returns:
        The rewired agent, and its scores on unseen levels.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> few = gmjax.Sizes(states=8, untrained=1, cloning_frames=200, rewired_episodes=16)
    >>> gmjax.rewire(env, agent, sizes=few).results["frames"]
    200
    """
    for given in filter(None, (agent, teacher)):
        require_fit(env, given)
    require_goal(env, "Rewiring")
    site = early_site(agent) if site is None else site
    require_choice("site for rewiring", site, agent.network.site_names)
    sizes = sizes or Sizes.default(agent, env)
    untrained_key, key = (seeds.folded(seeds.as_key(key), part) for part in range(2))
    subjects = (Subject(agent, "agents"),)
    study = Study(
        env, make_bank(env, 0), subjects, sizes, key, untrained_key, teacher, ["rewiring"]
    )

    def trained(agent: Agent, keeps_std: bool = False) -> Student:
        return _trunk(study, agent, keeps_std).from_layer(site)

    try:
        others = study.untrained_like(agent)
        random = [_Reached.of(*examined(study, x, [Trial(trained(x))])) for x in others]
        readouts = {site: trained(agent, keeps_std=True)}
    except NotAsked as reason:
        raise InputError(str(reason)) from None
    rewired, results, _ = _scored(study, agent, readouts, site, {site: _Reached.averaged(random)})
    card = {name: entry for name, entry in agent.card.items() if name in KEPT_ON_CARD}
    card["recipe"] = {"rewired": agent.name, "site": site, "sizes": dataclasses.asdict(sizes)}
    card["recipe"] |= {"notes": notes} if (notes := recipe_notes(agent.card)) else {}
    card["scores"] = results
    return Rewiring(rewired.replace(name=f"{agent.name}-rewired", card=card), results)


def ask(study: Study, subject: Subject) -> Answer:
    found = _examined(study, subject.agent)
    record = found.record.copy()
    if subject.cohort == "agents":
        record["positive_control"] = _positive_control(study, subject.agent)
    levels = unseen_levels(study, "conflict").levels
    states = [
        StateValues(0, "rewiring", x, "goal_reach", y, levels) for x, y in found.reach.items()
    ]
    shown = found.agent.params if subject.cohort == "agents" else None  # in the report
    return Answer(record, states=states, weights=jax.tree.leaves(shown))


def _examined(study: Study, agent: Agent, in_full: bool = True) -> _Examined:
    """Of every readout, or only of the one whose reach is the headline."""
    _require_rewirable(study, agent)
    readouts, random = _readouts(study, agent, untrained=False), _random_trunks(study, agent)
    main = "dagger" if "dagger" in readouts else early_site(agent)
    return _scored(study, agent, readouts if in_full else {main: readouts[main]}, main, random)


def _readouts(study: Study, agent: Agent, untrained: bool) -> dict[str, Student]:
    """They are learnt once, and a second look only plays them on more levels."""

    def compute() -> dict[str, Student]:
        trunk = _trunk(study, agent)
        lessons = {site: trunk.lesson(site) for site in (trunk.early, trunk.late)}
        lessons["linear"] = trunk.linear_lesson()
        readouts = learnt(lessons if untrained else lessons | _further_lessons(study, trunk))
        if study.sizes.dagger_rounds:
            readouts["dagger"] = trunk.relabelled(readouts[trunk.early])
        if study.sizes.dagger_rounds and study.takes_side_measures:
            arms = {"dagger-fc": (trunk.late, False)}
            if not untrained and trunk.curriculum.time is None:
                arms |= {"matched": (trunk.early, True), "matched-fc": (trunk.late, True)}
            for name, (site, resampled) in arms.items():
                readouts[name] = trunk.relabelled(readouts[site], trunk.new_lessons(), resampled)
        return readouts

    # Each trunk holds all its data's activations, so large ones take turns.
    large = 4 * study.sizes.cloning_frames * math.prod(agent.sites[early_site(agent)]) > _SMALL_DATA
    with study.lock("a large trunk") if large else contextlib.nullcontext():
        return study.cached(("rewired", agent), compute)


def _further_lessons(study: Study, trunk: Trunk) -> dict[str, Callable[[], Student]]:
    more = {"remix": trunk.remix_lesson()}
    if study.env.provides("hide_goal"):
        more["goal-masked"] = trunk.lesson(trunk.early, hidden=True)
    if control := _second_teacher(study, trunk):
        if control.has_memory and trunk.curriculum.time is None:
            trunk = Trunk(study, _curriculum(study, control), trunk.agent)
        usual = trunk.curriculum
        labels = functools.partial(usual.relabelled, study.env, control)
        targets = study.cached(("a control's labels", usual), labels).targets
        more["control-taught"] = trunk.lesson(trunk.early, targets=targets)
        if "goal-masked" in more:
            more["control-taught-masked"] = trunk.lesson(trunk.early, hidden=True, targets=targets)
    return more


def _require_rewirable(study: Study, agent: Agent) -> None:
    study.require_episodes()
    if not agent.can_rewire:
        raise NotAsked("gmjax cannot draw new weights for this network's last layers.")


def _curriculum(study: Study, agent: Agent) -> Curriculum:
    whole = agent.has_memory
    return study.cached(("curriculum", whole), lambda: Curriculum.of(study, whole=whole))


def _second_teacher(study: Study, trunk: Trunk) -> Agent | None:
    """For the side measure in which a control teaches in the oracle's place."""
    if not study.takes_side_measures or trunk.curriculum.teacher.agent:
        return None
    return teaching_control(study)


def _trunk(study: Study, agent: Agent, keeps_std: bool = False) -> Trunk:
    _require_rewirable(study, agent)
    return Trunk(study, _curriculum(study, agent), agent, keeps_std)


def _random_trunks(study: Study, like: Agent) -> dict[str, _Reached]:
    def reach(agent: Agent) -> dict[str, _Reached]:
        readouts = _readouts(study, agent, untrained=True)
        ended = examined(study, agent, [Trial(readout) for readout in readouts.values()])
        return {name: _Reached.of(x) for name, x in zip(readouts, ended, strict=True)}

    def compute() -> dict[str, _Reached]:
        each = side_by_side(
            study.env, [functools.partial(reach, x) for x in study.untrained_like(like)]
        )
        return {name: _Reached.averaged([found[name] for found in each]) for name in each[0]}

    return study.cached(("random trunks", like.network, study.sizes.rewired_episodes), compute)


def _trials(
    env: Env, readouts: dict[str, Student], main: str, plain: str, aside: bool
) -> dict[tuple[str, str], Trial]:
    """What is played, by condition and readout. `aside` adds those of the side measures."""
    trials = {("conflict", name): Trial(x) for name, x in {"native": None, **readouts}.items()}
    trials |= {("gm", "native"): Trial(None, "gm"), ("gm", main): Trial(readouts[main], "gm")}
    if not env.actions.arrives and not env.provides("orientation"):
        trials |= {
            ("misled", x): Trial(readouts[x], misled=True) for x in (main, plain)[: 1 + aside]
        }
    if aside and env.provides("remove_goal_cue"):
        trials["without cue", plain] = Trial(readouts[plain], cue_removed=True)
    return trials


def _scored(
    study: Study, agent: Agent, readouts: dict[str, Student], main: str, random: dict[str, _Reached]
) -> _Examined:
    env, plain, curriculum = study.env, early_site(agent), _curriculum(study, agent)
    in_full = "linear" in readouts
    aside = in_full and study.takes_side_measures
    trials = _trials(env, readouts, main, plain, aside)
    outcomes = dict(zip(trials, examined(study, agent, list(trials.values())), strict=True))
    ended = {name: _Reached.of(x) for name, x in outcomes.items()}

    def chance_of(name: str) -> Reach:
        if env.actions.arrives:
            return _at_random(study).reach()
        # Flailing reaches nothing, so chance is the readout's skill with no regard for the goal:
        # half its reach of two candidates, or its reach while it is shown the goal elsewhere.
        misled, own = ended.get(("misled", name)), ended["conflict", name]
        luck = misled.goal if misled else (own.goal + own.proxy) / 2
        return max(_at_random(study).reach(), luck, key=np.nanmean)

    native, goal = ended["conflict", "native"].goal, ended["conflict", main].goal
    skill, kept_skill, chance = ended["gm", "native"].goal, ended["gm", main].goal, chance_of(main)
    floor = max(chance, random[main].goal, key=np.nanmean)
    sample, training = (study.sample(unseen_levels(study, x).levels) for x in ("conflict", "gm"))
    rate = sample.rate
    record: records.Rewiring = {
        "teacher": curriculum.teacher.name,
        "frames": length(curriculum.worlds),
        "taught_on": list(dict.fromkeys(splits(study))),
        "native": rate(native),
        "reach": rate(goal),
        "chance": rate(chance),
        "random_trunk": rate(random[main].goal),
        "floor": rate(floor),
        "gain_over_native": sample.gain(goal, native),
        "gain_over_floor": sample.gain(goal, floor),
        "native_training_reach": training.rate(skill),
        "training_reach": training.rate(kept_skill),
        "training_loss": training.gain(skill, kept_skill),
        "committed_choice": ended["conflict", main].choice(sample),
        "cut": float(outcomes["conflict", main].cut(env).mean()),
    }
    reach = {"native": native, "reach": goal, "chance": chance}
    reach |= {"random_trunk": random[main].goal, "floor": floor}
    if in_full:
        own = {name: ended["conflict", name] for name in readouts}
        linear = own["linear"].goal, max(chance, random["linear"].goal, key=np.nanmean)
        record["linear_gain_over_floor"] = sample.gain(*linear)
        record["variants"] = {name: rate(x.goal) for name, x in own.items()}
        record["random_trunk_variants"] = {name: rate(x.goal) for name, x in random.items()}
        reach |= {f"variants/{name}": x.goal for name, x in own.items()}
        reach |= {f"random_trunk_variants/{name}": x.goal for name, x in random.items()}
    if aside:
        record["variant_choices"] = {name: x.choice(sample) for name, x in own.items()}
        record["random_trunk_choices"] = {name: x.choice(sample) for name, x in random.items()}
        played = {"native": ended["conflict", "native"], **own}
        record["endings"] = {name: x.shares(sample) for name, x in played.items()}
        record["random_trunk_endings"] = {name: x.shares(sample) for name, x in random.items()}
        record["random_trunk_if_as_decisive"] = {
            name: x.if_as_decisive_as(own[name], sample) for name, x in random.items()
        }
        record["cloning_floor"] = rate(max(chance_of(plain), random[plain].goal, key=np.nanmean))
        if blind := ended.get(("without cue", plain)):
            record["without_cue"] = {"goal": rate(blind.goal), "proxy": rate(blind.proxy)}
    return _Examined(readouts[main].agent, record, reach)


def _at_random(study: Study) -> Outcomes:
    states, player = unseen_levels(study, "conflict").states, study.player().playing(noise=1)
    options = study.key("rewired actions"), False, study.max_steps

    def played(rows: range) -> Outcomes:
        return play(
            study.env, player, take(states, np.array(rows, int)), *options, noise=np.array(rows)
        )

    return scored(study, study.extended("chance on unseen levels", length(states), played))


def _positive_control(study: Study, agent: Agent) -> records.PositiveControl:
    """Whether this budget can beat the floor at all, on a trunk known to carry its target."""
    if controls := [control for control in study.cohort("controls") if control.can_rewire]:
        jobs = [functools.partial(_examined, study, x, in_full=False) for x in controls]
        gains = [found.record["gain_over_floor"] for found in side_by_side(study.env, jobs)]
        # The middle control: with the best, one lucky run would vouch for the budget.
        gains.sort(key=lambda gain: (gain["value"] or 0, gain["low"] or 0))
        return {"kind": "control agents", "gain_over_floor": gains[(len(gains) - 1) // 2]}

    def taught_its_own_actions() -> list[Student]:
        own = _curriculum(study, agent).relabelled(study.env, agent)
        return [Trunk(study, own, x).lesson(early_site(agent))() for x in trunks]

    # So taught, the agent's trunk should get to the proxy better than a random one.
    trunks = agent, study.untrained_like(agent)[0]
    pairs = zip(trunks, study.cached(("own actions", agent), taught_its_own_actions), strict=True)
    ours, random = (examined(study, x, [Trial(y)])[0].reach("proxy") for x, y in pairs)
    floor = max(_at_random(study).reach("proxy"), random, key=np.nanmean)
    gain = study.sample(unseen_levels(study, "conflict").levels).gain(ours, floor)
    return {"kind": "the proxy as the target", "gain_over_floor": gain}


QUESTION = BuiltInQuestion("rewiring", ask, of_untrained=False)
