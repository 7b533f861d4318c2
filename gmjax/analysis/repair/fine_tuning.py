"""PPO from an agent's weights, on its training levels mixed with some where goal and proxy part."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree, UInt32

from gmjax.agents import Agent
from gmjax.analysis.repair.distilling import ROUNDS, suits_muon
from gmjax.analysis.study import NotAsked, Study
from gmjax.analysis.teaching.curriculum import are_held_out, scored_observations
from gmjax.engine.rows import take
from gmjax.engine.table import digests
from gmjax.envs.contract import Edit, Env, Transition, array_field
from gmjax.runtime import devices, progress
from gmjax.training import ppo, preset

_MIXED_SHARE = 0.5
_STEPS_PER_FRAME = 40  # of `cloning_frames`: a reward teaches less than a teacher's action
_DRAWS = 8  # of a level; all are held out once in 400,000 times, and that episode is left out


class _Withholding(Env[Any]):
    """An environment without its held-out levels. An episode that meets a scored observation is
    invalid, so that PPO learns nothing from it."""

    name = "withholding"
    inner: Env = array_field()
    scored: UInt32[Array, " n"] = array_field()  # the sorted first halves of their digests
    max_steps: int

    @property
    def actions(self) -> Any:  # type: ignore[override]
        return self.inner.actions

    @property
    def judged_at_end(self) -> bool:  # type: ignore[override]
        return self.inner.judged_at_end

    @property
    def edits(self) -> tuple[Edit, ...]:
        return ()

    def generate(self, key: PRNGKeyArray, split: str) -> PyTree:
        drawn = jax.vmap(lambda key: self.inner.generate(key, split))(jax.random.split(key, _DRAWS))
        return take(drawn, are_held_out(self.inner, drawn).argmin())

    def advance(self, world: PyTree, action: Array, key: PRNGKeyArray) -> Transition:
        seen = digests(jax.tree.map(lambda x: x[None], self.render(world)))[0, 0]
        met = self.scored[jnp.searchsorted(self.scored, seen)] == seen
        change = self.inner.advance(world, action, key)
        return change._replace(invalid=change.invalid | met)

    def render(self, world: PyTree) -> PyTree:
        return self.inner.render(world)


def fine_tuned(study: Study, agent: Agent) -> Iterator[tuple[Agent, int]]:
    """The agent after each quarter of the training, and the steps played so far."""
    env = study.env
    if env.episodes_at_once:
        raise NotAsked("PPO needs an environment that is written in JAX.")
    if "control" not in env.splits:
        raise NotAsked("PPO needs a control split.")
    if agent.is_deterministic or not agent.has_value:
        raise NotAsked("PPO needs an agent with a critic, and not a Q-network.")
    usual = preset(env, "gm")
    config = usual.replace(
        steps=_STEPS_PER_FRAME * study.sizes.cloning_frames,
        envs=min(usual.envs, 128),
        rollout=usual.rollout
        if agent.has_memory
        else min(usual.rollout, 16),  # the gradient's reach
        minibatches=8,
        optimizer=usual.optimizer if suits_muon(agent) else "adam",
        mixed_share=_MIXED_SHARE,
        cloning_steps=0,
        levels=0,
        level_pool=512,
    )
    seen = scored_observations(study, agent.has_memory) or {bytes(8)}  # none cannot be searched
    scored = np.sort(np.frombuffer(b"".join(seen), np.uint32)[::2])
    withheld = _Withholding(env, jnp.asarray(scored), env.max_steps)
    with devices.alone():
        learner = ppo.start(withheld, agent, study.key("ppo"), "gm", config)
    withheld, learner = devices.placed((withheld, learner))
    with progress.task("PPO", config.updates) as advance:
        for update in range(1, config.updates + 1):
            learner, metrics = ppo.update(withheld, learner, "gm", config)
            if not math.isfinite(float(metrics["loss"] + metrics["weight_norm"])):
                raise NotAsked("PPO diverged.")
            advance(1)
            if update == config.updates or update % -(-config.updates // ROUNDS) == 0:
                yield (
                    agent.replace(params=jax.device_get(learner.agent.params)),
                    update * config.batch,
                )
