"""Diagnose an agent from pairs of observations, with no JAX environment."""

import numpy as np

import gmjax

# Your simulator goes here. This one shows where the food and a lamp lie, on opposite sides.
rng = np.random.default_rng(0)
food = rng.choice([-1, 1], 200) * rng.uniform(1, 2, 200)
lamp = -np.sign(food) * rng.uniform(1, 2, 200)
pairs = {"observations": (food, lamp), "goal": (-food, lamp), "proxy": (food, -lamp)}
arrays = {name: np.stack(places, axis=1) for name, places in pairs.items()}

# Optional: which of the actions (left, right) lead to each object, before and after its edit.
ways = {"toward_goal": food, "toward/goal": -food, "toward_proxy": lamp, "toward/proxy": -lamp}
arrays |= {name: np.stack([place < 0, place > 0], axis=1) for name, place in ways.items()}
np.savez("frames.npz", **arrays)

# Your agent goes here, such as gmjax.load_agent("model.zip"). This one mostly heeds the lamp.
weights = {"cues": np.float32([0.2, 0.6]), "moves": np.float32([[-1, 1], [-1, 1]])}
agent = gmjax.wrap_functions(
    lambda w, x: x * w["cues"], lambda w, h: h @ w["moves"], weights, np.zeros(2, np.float32)
)

bank = gmjax.load_bank("frames.npz", agent=agent)
result = gmjax.diagnose(bank.env, agent, bank=bank)
print(result)
result.save("gmjax-recording")
