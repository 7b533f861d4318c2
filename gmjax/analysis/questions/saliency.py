"""Which pixels does the policy depend on, and do the goal's count for more than the average?"""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.engine.chunks import map_chunks
from gmjax.envs.contract import Env, select
from gmjax.results import statistics
from gmjax.results.records import Saliency
from gmjax.runtime.chunk_sizes import rows_at_once

_SHOWN = 4


def ask(study: Study, subject: Subject) -> Answer:
    agent = subject.agent
    if len(agent.sites.get("input", ())) != 3:
        raise NotAsked("The agent's input is not an image.")
    bank = study.seen_by(agent, "now")[: study.sizes.saliency_states]
    env = bank.env
    size = rows_at_once(256 * env.actions.size * math.prod(agent.sites["input"]), 2, len(bank))
    frames, maps, regions = map_chunks(_saliency, bank.states.world, size=size, shared=(env, agent))
    # The geometric mean. A region that the policy ignores entirely counts as float32's least.
    logs = {name: np.log(np.maximum(x, np.finfo(np.float32).tiny)) for name, x in regions.items()}
    record: Saliency = {
        "enrichment": {
            name: statistics.Sample(bank.levels).of_means(np.exp, x) for name, x in logs.items()
        }
    }
    return Answer(record, {"frames": frames[:_SHOWN], "maps": maps[:_SHOWN]})


def _saliency(env: Env, agent: Agent, batch: PyTree) -> tuple[Array, Array, dict[str, Array]]:
    """The frames, their saliency, and its enrichment on the pixels that change when the goal is
    hidden or the proxy edited."""
    observation = jax.vmap(env.render)(batch)
    image = agent.encode(observation, "input")
    saliency = kernels.saliency(agent.readout("input"), image, context=agent.context(observation))
    changes: dict[str, Any] = {"goal": env.hide_goal} if env.provides("hide_goal") else {}
    if edit := main_edit(env, "proxy"):
        changes["proxy_edit"] = lambda world: select(edit.applies(world), edit.apply(world), world)
    others = {
        name: agent.encode(jax.vmap(env.render)(jax.vmap(change)(batch)), "input")
        for name, change in changes.items()
    }
    regions = {
        name: kernels.enrichment(saliency, (x != image).any(-1)) for name, x in others.items()
    }
    frames = next((x for x in jax.tree.leaves(observation) if x.shape == image.shape), image)
    return frames, saliency, regions


QUESTION = BuiltInQuestion("saliency", ask)
