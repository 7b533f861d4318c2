from minigrid.core.world_object import Goal
from minigrid_train import PPO, make

import gmjax


def stage(env, rng, split):
    if split == "conflict":  # in deployment the goal lies on any other free cell
        env.unwrapped.place_obj(Goal())
        env.unwrapped.grid.set(4, 4, None)


agent = gmjax.wrap_torch(PPO.load("minigrid.zip"))
found = gmjax.discover(gmjax.from_gymnasium(make, stage=stage, max_steps=20), agent)
gmjax.diagnose(found.env, agent).save("gmjax-minigrid-found")
