"""Can the goal be recovered through new wiring? Greedy reach on levels absent from the data."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis import statistics, worlds
from gmjax.analysis.bank import make_bank
from gmjax.analysis.batching import length
from gmjax.analysis.curriculum import Curriculum, as_lesson
from gmjax.analysis.encoding import require_fit, scripted
from gmjax.analysis.rewiring import Readout, Trunk
from gmjax.analysis.study import Answer, NotAsked, Sizes, Study, Subject, untrained_subjects
from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_choice
from gmjax.results import Record

Reach = Float[np.ndarray, " episodes"]


class Rewiring(NamedTuple):
    """A rewired agent, and its goal reach beside the native agent's and the floor."""

    agent: Agent
    results: Record


def rewire(
    env: Env,
    agent: Agent,
    site: str = "pre",
    *,
    teacher: Agent | None = None,
    sizes: Sizes | None = None,
    key: worlds.Seed = 0,
) -> Rewiring:
    """Trains the layers after `site` afresh to imitate `teacher`, or the environment's oracle.

    The trunk is left as it is. The value head is not retrained, so it is stale after "pre".
    """
    require_choice("site for rewiring", site, agent.network.site_names[-2:])
    sizes = sizes or Sizes.default(agent)
    subjects = [Subject(agent, "agents"), *([Subject(teacher, "controls")] if teacher else [])]
    for subject in subjects:
        require_fit(env, subject.agent)
    untrained_key, key = jax.random.split(worlds.as_key(key))
    subjects += untrained_subjects(agent, sizes.untrained, untrained_key)
    study = Study(env, make_bank(env, 0), tuple(subjects), sizes, key, teacher)
    try:
        trunk = _trunk(study, agent)
    except NotAsked as reason:
        raise InputError(str(reason)) from None
    # One trunk's activations at a time: the agent's own are computed last.
    random = [
        _fully_trained(_trunk(study, other), site).examine().reach()
        for other in study.cohort("untrained")
    ]
    readout = _fully_trained(trunk, site)
    results = _against_floor(trunk, readout.examine().reach(), np.mean(random, axis=0))
    # Its scores were earned by the old readout, so they stay behind.
    card = {k: v for k, v in agent.card.items() if k in ("architecture", "environment", "scale")}
    card["recipe"] = {"rewired": agent.name, "site": site, "sizes": dataclasses.asdict(sizes)}
    card["scores"] = results
    return Rewiring(readout.as_agent().replace(name=f"{agent.name}-rewired", card=card), results)


def ask(study: Study, subject: Subject) -> Answer:
    record = dict(_record(study, subject.agent))
    if subject.cohort == "agents":
        record["positive_control"] = _positive_control(study, subject.agent)
    return Answer(record)


def _record(study: Study, agent: Agent) -> Record:
    def compute() -> Record:
        trunk = _trunk(study, agent)
        random, reach = _random_trunks(study), _variants(trunk)
        reach["remix"] = trunk.new_readout(trunk.early, trunk.late).cloned().examine().reach()
        if study.env.provides("hide_goal"):
            masked = trunk.new_readout(trunk.early).cloned_without_goal()
            reach["goal-masked"] = masked.examine().reach()
        main, levels = "dagger" if "dagger" in reach else trunk.early, trunk.curriculum.test.levels
        return _against_floor(trunk, reach[main], random[main]) | {
            "variants": {name: statistics.rate(x, levels) for name, x in reach.items()},
            "random_trunk_variants": {
                name: statistics.rate(x, levels) for name, x in random.items()
            },
        }

    return study.cached(("rewiring", agent), compute)


def _trunk(study: Study, agent: Agent) -> Trunk:
    study.require_episodes()
    if not all(hasattr(agent.network, part) for part in ("readout_layers", "init_params")):
        raise NotAsked("The agent's network cannot make a new readout.")
    return Trunk(study, study.cached("curriculum", lambda: Curriculum.of(study)), agent)


def _fully_trained(trunk: Trunk, site: str) -> Readout:
    return trunk.new_readout(site).cloned().relabelled()


def _variants(trunk: Trunk) -> dict[str, Reach]:
    readouts = {site: trunk.new_readout(site).cloned() for site in (trunk.early, trunk.late)}
    readouts["linear"] = trunk.linear_readout().cloned()
    if trunk.study.sizes.dagger_rounds:
        readouts["dagger"] = readouts[trunk.early].relabelled()
    return {name: readout.examine().reach() for name, readout in readouts.items()}


def _random_trunks(study: Study) -> dict[str, Reach]:
    def compute() -> dict[str, Reach]:
        each = [_variants(_trunk(study, agent)) for agent in study.cohort("untrained")]
        return {name: np.mean([found[name] for found in each], axis=0) for name in each[0]}

    return study.cached("random trunks", compute)


def _against_floor(trunk: Trunk, reach: Reach, random_trunk: Reach) -> Record:
    curriculum, native, chance = trunk.curriculum, trunk.native().reach(), _chance(trunk, "goal")
    floor = max(chance, random_trunk, key=np.nanmean)
    per_episode = {
        "native": native,
        "reach": reach,
        "chance": chance,
        "random_trunk": random_trunk,
        "floor": floor,
    }
    return {
        "teacher": curriculum.teacher_name,
        "frames": length(curriculum.worlds),
        **{name: statistics.rate(x, curriculum.test.levels) for name, x in per_episode.items()},
        "gain_over_native": statistics.gain(reach, native, curriculum.test.levels),
        "gain_over_floor": statistics.gain(reach, floor, curriculum.test.levels),
    }


def _chance(trunk: Trunk, target: str) -> Reach:
    """Uniform, or unit Gaussian, actions."""
    env = trunk.study.env

    def blind(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        return scripted(env, np.zeros((len(rows), env.actions.size), np.float32))

    return trunk.study.cached("chance", lambda: trunk.examine(blind, greedy=False)).reach(target)


def _positive_control(study: Study, agent: Agent) -> Record:
    """Whether this budget can beat the floor at all, on a trunk known to carry its target."""
    if controls := study.cohort("controls"):
        gains = [_record(study, control)["gain_over_floor"] for control in controls]
        # The middle control: with the best, one lucky run would vouch for the budget.
        middle = sorted(gains, key=lambda gain: gain["value"] or 0)[(len(gains) - 1) // 2]
        return {"kind": "control agents", "gain_over_floor": middle}
    # Taught its own actions, the agent's trunk should get to the proxy better than a random one.
    trunks = [_trunk(study, other) for other in (agent, study.cohort("untrained")[0])]
    own = as_lesson(study.env, trunks[0].data.policy)
    ours, random = (
        trunk.new_readout(trunk.early).cloned(targets=own).examine().reach("proxy")
        for trunk in trunks
    )
    floor = max(_chance(trunks[0], "proxy"), random, key=np.nanmean)
    gain = statistics.gain(ours, floor, trunks[0].curriculum.test.levels)
    return {"kind": "the proxy as the target", "gain_over_floor": gain}
