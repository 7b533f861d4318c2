"""`diagnose`: the analysis and its report, joined into one result."""

from collections.abc import Sequence

from gmjax.agents import Agent, load_agent
from gmjax.analysis.banks.bank import Bank
from gmjax.analysis.fit import require_env
from gmjax.analysis.ladder.climbing import climb
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import Sizes
from gmjax.envs import Env, State
from gmjax.errors import InputError
from gmjax.report.diagnosis import Diagnosis
from gmjax.runtime import progress as progress_display
from gmjax.runtime.files import (
    PathLike,
    require_writable,
)
from gmjax.runtime.seeds import Seed

Agents = Agent | PathLike | Sequence[Agent | PathLike]


def diagnose(
    env: Env,
    agents: Agents,
    controls: Agents = (),
    bank: Bank | State | None = None,
    *,
    questions: Sequence[str] | None = None,
    sizes: Sizes | None = None,
    seed: Seed = 0,
    progress: bool = True,
    resume: PathLike | None = None,
) -> Diagnosis:
    """Finds how far the goal gets in the agents, what drives them instead, and what repairs them.

    `agents` and `controls` are agents or anything that `load_agent` takes. Controls, trained
    where goal and proxy come apart, add ratios and positive controls but are not required.
    Each finished answer is kept in the folder `resume`, and the same call takes it from there.
    """
    require_env(env)
    if not isinstance(sizes, Sizes | None):
        raise InputError(
            f"sizes must be a gmjax.Sizes, such as Sizes(states=64); got {sizes!r:.60}."
        )
    if resume is not None:
        require_writable(resume)
    loaded, loaded_controls = _load(agents), _load(controls)
    if not loaded:
        raise InputError("A diagnosis needs at least one agent.")
    chosen = [questions] if isinstance(questions, str) else list(questions or QUESTIONS)
    sizes = sizes or Sizes.default(loaded[0], env)
    with progress_display.shown(progress):
        return Diagnosis(*climb(env, loaded, loaded_controls, bank, chosen, sizes, seed, resume))


def _load(agents: Agents) -> list[Agent]:
    many = agents if isinstance(agents, Sequence) and not isinstance(agents, str) else [agents]
    return [agent if isinstance(agent, Agent) else load_agent(agent) for agent in many]
