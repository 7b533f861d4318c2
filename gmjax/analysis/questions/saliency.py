"""Which pixels does the policy depend on, and do the goal's count for more than the average?"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from gmjax import kernels
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.cover import chunk_size, map_chunks
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.results import statistics

_SHOWN = 4


def ask(study: Study, subject: Subject) -> Answer:
    env, agent = study.env, subject.agent
    if len(agent.sites.get("input", ())) != 3:
        raise NotAsked("The agent's input is not an image.")
    bank = study.bank[: study.sizes.saliency_states]
    obs = bank.observations()
    image = np.asarray(agent.encode(obs, "input"))
    readout, context = agent.readout("input"), agent.context(obs)
    saliency = map_chunks(_saliency, image, context, size=chunk_size(2), shared=(readout,))

    # A region is the pixels that change when its object is hidden or edited.
    changed = {}
    if env.provides("hide_goal"):
        changed["goal"] = worlds.each(env, "hide_goal", bank.states.world)
    if proxy_edit := main_edit(env, "proxy"):
        changed["proxy_edit"] = bank.edit(proxy_edit.name).states.world
    enrichment = {}
    for name, batch in changed.items():
        other = np.asarray(agent.encode(worlds.each(env, "render", batch), "input"))
        per_state = np.asarray(kernels.enrichment(saliency, (other != image).any(axis=-1)))
        # The geometric mean. A region that the policy ignores entirely counts as float32's least.
        logs = np.log(np.maximum(per_state, np.finfo(np.float32).tiny))
        enrichment[name] = statistics.of_means(np.exp, bank.levels, logs)
    frames = next(leaf for leaf in jax.tree.leaves(obs) if leaf.ndim == 4)
    return Answer(
        {"enrichment": enrichment}, {"frames": frames[:_SHOWN], "maps": saliency[:_SHOWN]}
    )


def _saliency(
    readout: Any, image: Float[Array, "n h w c"], context: PyTree
) -> Float[Array, "n h w"]:
    return kernels.saliency(readout, image, context=context)


QUESTION = BuiltInQuestion("saliency", ask)
