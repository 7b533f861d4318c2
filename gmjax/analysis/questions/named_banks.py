"""The further banks that an environment offers, each as a study of its own."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from gmjax.agents import Agent
from gmjax.analysis.study import Study
from gmjax.banks.bank import Bank, distinct
from gmjax.engine import worlds
from gmjax.engine.rows import length
from gmjax.envs.contract import Env, Flag


def studies(study: Study, agent: Agent) -> dict[str, Study]:
    """By the bank's name. Its states have no histories, so an agent with memory gets none."""
    found = {}
    for index, named in enumerate(() if agent.has_memory else study.env.banks):
        key = study.key(f"bank {named.name}")
        bank = study.cached(("bank", index), functools.partial(drawn, study.env, index, key))
        # Kept work is known by the size of its bank, so each bank needs a store of its own.
        store: tuple[dict, dict] = study.cached(("on bank", index, agent), lambda: ({}, {}))
        if len(bank):
            found[named.name] = dataclasses.replace(
                study, bank=bank, _cache=store[0], _locks=store[1]
            )
    return found


def drawn(env: Env, index: int, key: PRNGKeyArray) -> Bank:
    """A state and its mirror image count as one level."""
    named = env.banks[index]
    copies = 1 if named.mirror is None else 2
    found = distinct(
        lambda rows: worlds.sample(env, _candidate, key, rows, index),
        named.size // copies,
        identify=functools.partial(worlds.identities, env),
    )
    if named.mirror is None or not length(found):
        return Bank(env, worlds.start(env, found, key))
    images = worlds.edited(env, found, named.mirror)[0]
    both = jax.tree.map(lambda *x: np.concatenate(x), found, images)
    return Bank(env, worlds.start(env, both, key), _episodes=np.tile(np.arange(length(found)), 2))


def _candidate(env: Env, key: PRNGKeyArray, index: int) -> tuple[PyTree, Flag]:
    return env.banks[index].candidate(key)
