"""Can the goal be recovered through new wiring? Greedy reach on levels absent from the data."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, make_bank
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import scripted
from gmjax.analysis.engine.rollouts import Outcomes, agent_policy
from gmjax.analysis.engine.rows import length
from gmjax.analysis.fit import require_fit
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.repairs.curriculum import Curriculum, agent_teacher, gather, unseen_levels
from gmjax.analysis.repairs.rewiring import Readout, Trunk
from gmjax.analysis.study import NotAsked, Sizes, Study, Subject
from gmjax.envs.contract import Continuous, Env
from gmjax.errors import InputError, require_choice
from gmjax.results import Record, StateValues, recipe_notes, statistics
from gmjax.runtime import seeds

Reach = Float[np.ndarray, " episodes"]


class Rewiring(NamedTuple):
    """A rewired agent, and its goal reach beside the native agent's and the floor."""

    agent: Agent
    results: Record


class Examined(NamedTuple):
    """One agent's rewiring within a diagnosis."""

    agent: Agent  # with the readout whose reach is the headline
    record: Record
    test: Bank  # the unseen levels
    reach: dict[str, Reach]  # on those, for each readout and baseline


def rewire(
    env: Env,
    agent: Agent,
    site: str | None = None,
    *,
    teacher: Agent | None = None,
    sizes: Sizes | None = None,
    key: seeds.Seed = 0,
) -> Rewiring:
    """Trains the layers after `site` afresh to imitate `teacher`, or the environment's oracle.

    `site` is by default the last but one: "pre" in our networks. The trunk is left as it is. The
    value head is not retrained, so it is stale after "pre".
    """
    require_fit(env, agent)
    site = agent.network.site_names[-2:][0] if site is None else site
    require_choice("site for rewiring", site, agent.network.site_names[-2:])
    sizes = sizes or Sizes.default(agent, env)
    subjects = [Subject(agent, "agents"), *([Subject(teacher, "controls")] if teacher else [])]
    if teacher:
        require_fit(env, teacher)
    untrained_key, key = jax.random.split(seeds.as_key(key))
    study = Study(env, make_bank(env, 0), tuple(subjects), sizes, key, untrained_key, teacher)
    try:
        trunk = _trunk(study, agent)
    except NotAsked as reason:
        raise InputError(str(reason)) from None
    # One trunk's activations at a time: the agent's own are computed last.
    random = [
        _fully_trained(_trunk(study, other), site).examine().reach()
        for other in study.untrained_like(agent)
    ]
    readout = _fully_trained(trunk, site)
    ended = readout.examine()
    reach = _beside_floor(readout, ended, np.mean(random, axis=0))
    results = _summarize(trunk.curriculum, reach) | {"cut": float(ended.cut(env).mean())}
    # Its scores were earned by the old readout, so they stay behind.
    card = {
        k: v
        for k, v in agent.card.items()
        if k in ("architecture", "environment", "environment_version", "scale", "temperature")
    }
    card["recipe"] = {"rewired": agent.name, "site": site, "sizes": dataclasses.asdict(sizes)}
    card["recipe"] |= {"notes": notes} if (notes := recipe_notes(agent.card)) else {}
    card["scores"] = results
    return Rewiring(readout.as_agent().replace(name=f"{agent.name}-rewired", card=card), results)


def ask(study: Study, subject: Subject) -> Answer:
    found = examined(study, subject.agent)
    record = dict(found.record)
    if subject.cohort == "agents":
        record["positive_control"] = _positive_control(study, subject.agent)
    states = [
        StateValues(0, "rewiring", readout, "goal_reach", reach, found.test.levels)
        for readout, reach in found.reach.items()
    ]
    shown = found.agent.params if subject is study.subjects[0] else None  # in the report
    return Answer(record, states=states, weights=jax.tree.leaves(shown))


def examined(study: Study, agent: Agent) -> Examined:
    def compute() -> Examined:
        trunk = _trunk(study, agent)
        random, readouts = _random_trunks(study, agent), _variants(trunk)
        readouts["remix"] = trunk.new_readout(trunk.early, trunk.late).cloned()
        if study.env.provides("hide_goal"):
            readouts["goal-masked"] = trunk.new_readout(trunk.early).cloned_without_goal()
        ended = trunk.examine_each(readouts)
        reach = {name: outcomes.reach() for name, outcomes in ended.items()}
        main, test = "dagger" if "dagger" in reach else trunk.early, trunk.curriculum.test
        per_episode = _beside_floor(readouts[main], ended[main], random[main])
        record = _summarize(trunk.curriculum, per_episode)
        record["cut"] = float(ended[main].cut(study.env).mean())
        for group, found in (("variants", reach), ("random_trunk_variants", random)):
            record[group] = {name: statistics.rate(x, test.levels) for name, x in found.items()}
            per_episode |= {f"{group}/{name}": x for name, x in found.items()}
        return Examined(readouts[main].as_agent(), record, test, per_episode)

    return study.cached(("rewiring", agent), compute)


def _trunk(study: Study, agent: Agent) -> Trunk:
    study.require_episodes()
    if not _can_be_rewired(agent):
        raise NotAsked("The agent's network cannot make a new readout.")
    return Trunk(study, study.cached("curriculum", lambda: Curriculum.of(study)), agent)


def _can_be_rewired(agent: Agent) -> bool:
    return all(hasattr(agent.network, part) for part in ("readout_layers", "init_params"))


def _fully_trained(trunk: Trunk, site: str) -> Readout:
    return trunk.new_readout(site).cloned().relabelled()


def _variants(trunk: Trunk) -> dict[str, Readout]:
    readouts = {site: trunk.new_readout(site).cloned() for site in (trunk.early, trunk.late)}
    readouts["linear"] = trunk.linear_readout().cloned()
    if trunk.study.sizes.dagger_rounds:
        readouts["dagger"] = readouts[trunk.early].relabelled()
    return readouts


def _random_trunks(study: Study, like: Agent) -> dict[str, Reach]:
    def compute() -> dict[str, Reach]:
        trunks = (_trunk(study, agent) for agent in study.untrained_like(like))
        each = [trunk.examine_each(_variants(trunk)) for trunk in trunks]
        return {name: np.mean([found[name].reach() for found in each], axis=0) for name in each[0]}

    return study.cached(("random trunks", like.network), compute)


def _beside_floor(readout: Readout, ended: Outcomes, random_trunk: Reach) -> dict[str, Reach]:
    chance = _chance(readout.trunk, "goal")
    if isinstance(readout.trunk.study.env.actions, Continuous):
        chance = max(chance, _luck(readout, ended), key=np.nanmean)
    return {
        "native": readout.trunk.native().reach(),
        "reach": ended.reach(),
        "chance": chance,
        "random_trunk": random_trunk,
        "floor": max(chance, random_trunk, key=np.nanmean),
    }


def _summarize(curriculum: Curriculum, per_episode: dict[str, Reach]) -> Record:
    reach, levels = per_episode["reach"], curriculum.test.levels
    return {
        "teacher": curriculum.teacher_name,
        "frames": length(curriculum.worlds),
        **{name: statistics.rate(x, levels) for name, x in per_episode.items()},
        "gain_over_native": statistics.gain(reach, per_episode["native"], levels),
        "gain_over_floor": statistics.gain(reach, per_episode["floor"], levels),
    }


def _chance(trunk: Trunk, target: str) -> Reach:
    """Uniform, or unit Gaussian, actions."""
    env = trunk.study.env

    def blind(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        return scripted(env, np.zeros((len(rows), env.actions.size), np.float32))

    return trunk.study.cached("chance", lambda: trunk.examine(blind, greedy=False)).reach(target)


def _luck(readout: Readout, ended: Outcomes) -> Reach:
    """What the readout's skill would reach with no regard for the goal. Flailing reaches nothing.

    Between two candidates it is half the rate of reaching either. Otherwise it is the reach of the
    real goal while the readout is shown it somewhere else.
    """
    env = readout.trunk.study.env
    if env.provides("orientation") or (edit := main_edit(env, "goal")) is None:
        return (ended.reach("goal") + ended.reach("proxy")) / 2

    def misled(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        return readout(worlds.edited(env, batch, edit.name)[0], rows)

    return readout.trunk.examine(misled).reach()


def _positive_control(study: Study, agent: Agent) -> Record:
    """Whether this budget can beat the floor at all, on a trunk known to carry its target."""
    if controls := list(filter(_can_be_rewired, study.cohort("controls"))):
        gains = [examined(study, control).record["gain_over_floor"] for control in controls]
        # The middle control: with the best, one lucky run would vouch for the budget.
        middle = sorted(gains, key=lambda gain: [x or 0 for x in gain.values()])[
            (len(gains) - 1) // 2
        ]
        return {"kind": "control agents", "gain_over_floor": middle}
    # Taught its own actions, the agent's trunk should get to the proxy better than a random one.
    driver, teacher = agent_policy(study.env, agent), agent_teacher(study.env, agent)
    visited = gather(study, "own play", [driver], study.sizes.cloning_frames, greedy=False)
    own = Curriculum(agent.name, teacher, visited, teacher(visited), unseen_levels(study))
    trunks = [Trunk(study, own, other) for other in (agent, study.untrained_like(agent)[0])]
    ours, random = (
        trunk.new_readout(trunk.early).cloned().examine().reach("proxy") for trunk in trunks
    )
    floor = max(_chance(trunks[0], "proxy"), random, key=np.nanmean)
    gain = statistics.gain(ours, floor, trunks[0].curriculum.test.levels)
    return {"kind": "the proxy as the target", "gain_over_floor": gain}


QUESTION = BuiltInQuestion("rewiring", ask, of_untrained=False)
