from hall_train import Hall

import gmjax
from gmjax.envs import Edit


def stage(env, rng, split):
    env.mark = {"gm": env.goal, "conflict": -env.goal, "control": rng.choice([-1, 1])}[split]


def reached(env, reward):
    return env.side == env.goal, env.side == env.mark


edits = [
    Edit("goal-swap", "goal", "The goal changes sides.", lambda x: setattr(x, "goal", -x.goal)),
    Edit("mark-swap", "proxy", "The mark changes sides.", lambda x: setattr(x, "mark", -x.mark)),
]
env = gmjax.from_gymnasium(Hall, stage=stage, reached=reached, edits=edits, max_steps=10)
result = gmjax.diagnose(env, "hall.zip")
print(result.verdict.memory, result.verdict.memory_use)
result.save("gmjax-hall")
