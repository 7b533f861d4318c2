"""Check an environment, train an agent and a control in it, and diagnose the agent."""

import gmjax
from gmjax.training import train

env = gmjax.make("lamp.py")
gmjax.check_env(env)
agent = train(env, "gm", seed=0, out="runs/lamp-gm").agent
control = train(env, "control", seed=0, out="runs/lamp-control").agent

result = gmjax.diagnose(env, agent, control, questions=["behaviour", "edits"])
print(result)
result.save("gmjax-lamp")
