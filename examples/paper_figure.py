"""Draws the paper's Figure 4, and prints a row of its Table 1: the agents over the controls."""

import gmjax

env = gmjax.make("attribute-maze")
agents, controls = ([f"attribute-maze/{kind}-{i}" for i in range(3)] for kind in ("gm", "control"))
sizes = gmjax.Sizes(states=32, untrained=1)  # the paper's bank has 196 states
result = gmjax.diagnose(env, agents, controls, questions=["edits", "competition"], sizes=sizes)

figures = result.figures()
for panel, name in {"a": "competition", "bc": "cosine-matrices", "d": "shared-axis"}.items():
    figures[name].savefig(f"figure-4{panel}.pdf")
# The ratio of Q is None where Q does not describe the edit.
print({name: result.headline[f"{name}_ratio"] for name in ("kl", "q", "signed_follow")})
