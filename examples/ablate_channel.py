"""Ablates the channel that carries most of the cheese's effect in an imported Maze agent."""

import sys

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import gmjax
from gmjax import kernels

SITE = "block2.res1"

agent = gmjax.load_agent(sys.argv[1])
env = gmjax.make("maze", scale="paper", mode="easy")
edit = next(edit.name for edit in env.edits if edit.role == "goal")
states = gmjax.make_bank(env, 96, 0)
chosen_on, bank = states[:32], states[32:]

# The rule: rank the channels by the mean Q of the goal edit, kept to one channel at a time.
h = agent.encode(chosen_on.observations(), SITE)
delta = agent.encode(chosen_on.edit(edit).observations(), SITE) - h
ranked = np.argsort(-kernels.channel_sensitivity(agent.readout(SITE), h, delta).mean(axis=0))
top, middle = ranked[0], ranked[len(ranked) // 2]

frames = bank.observations()
print(f"{'':22}{'goal reach':>12}{'KL from intact':>16}{'edit KL':>9}{'edit Q':>9}")
for label, channel in {"intact": -1, "first: channel": top, "middle: channel": middle}.items():
    kept = np.arange(len(ranked)) != channel
    ablated = agent.intervene(SITE, Partial(jnp.multiply, kept))
    reach = gmjax.rollout(env, ablated, bank, max_steps=50).reached_goal.mean()
    shift = kernels.kl(agent.policy(frames), ablated.policy(frames)).mean()
    measures = gmjax.measure_edits(ablated, bank, site="fc")[edit]
    kl, q = np.nanmean(measures.kl), np.nanmedian(measures.q)
    name = label if kept.all() else f"{label} {channel}"
    print(f"{name:22}{reach:12.2f}{shift:16.3f}{kl:9.3f}{q:9.3f}")
