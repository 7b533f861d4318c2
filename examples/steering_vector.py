"""Optimizes a steering vector through exact reach, and scores it on other layouts."""

import jax
import jax.numpy as jnp

import gmjax

env, agent = gmjax.make("attribute-maze"), gmjax.load_agent("attribute-maze/gm-0")
bank = gmjax.make_bank(env, 32)
held_out = bank.levels % 2 == 1


def reach(vector: jax.Array, states: gmjax.Bank) -> jax.Array:
    return gmjax.exact_reach(env, agent, states, push=gmjax.Push("fc", vector)).goal.mean()


slope = jax.jit(jax.grad(lambda vector, states=bank[~held_out]: reach(vector, states)))
vector = start = jnp.zeros(agent.sites["fc"])
for _ in range(20):
    gradient = slope(vector)
    vector += 0.2 * gradient / jnp.linalg.norm(gradient)
print(reach(start, bank[held_out]), reach(vector, bank[held_out]))
