"""`diagnose`: the analysis and its report, joined into one result."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from gmjax.agents import Agent, load_agent
from gmjax.analysis.diagnose.assembling import diagnosed
from gmjax.analysis.question import Question
from gmjax.analysis.questions import chosen
from gmjax.analysis.second_look import GROWABLE
from gmjax.analysis.study import Sizes
from gmjax.banks.bank import Bank
from gmjax.engine.fit import require_env
from gmjax.envs import Env, State
from gmjax.errors import InputError, require_choice
from gmjax.report.commands import IN_PYTHON
from gmjax.report.diagnosis import Diagnosis
from gmjax.runtime import progress as progress_display
from gmjax.runtime.files import PathLike, require_writable
from gmjax.runtime.seeds import Seed

Source = Agent | PathLike
Agents = Source | Sequence[Source] | Mapping[str, Source]


def diagnose(
    env: Env,
    agents: Agents,
    controls: Agents = (),
    bank: Bank | State | None = None,
    *,
    questions: str | Question | Iterable[str | Question] | None = None,
    sizes: Sizes | None = None,
    gather: Collection[str] | None = None,
    seed: Seed = 0,
    progress: bool = True,
    resume: PathLike | None = None,
) -> Diagnosis:
    """Finds how far the goal gets in the agents, and what drives them instead.

    These are the paper's Sections 3 and 4. docs/verdict.md states the rule.

    Args:
        env: The task.
        agents: Agents, or anything that `load_agent` takes: one, a list, or a dictionary by label.
        controls: The same, trained where goal and proxy come apart. They add ratios and positive
            controls, but are not required.
        bank: The states to measure in. By default, drawn from `env`.
        questions: Names of built-in questions, and `Question`s. By default, all built-in ones.
        sizes: The sample sizes. By default, those that suit the agent and the environment.
        gather: The names of the sizes that may be raised, once, for an agent whose verdict is
            undetermined for want of them. By default all, unless you give `sizes`.
        seed: The same seed gives the same results.
        progress: Whether to show progress, on standard error.
        resume: A folder that keeps each finished answer, for the same call to take from there.

    Returns:
        The results, with their summary, figures and report.

    >>> env = gmjax.make("maze")
    >>> sizes = gmjax.Sizes(states=8, episodes=32)
    >>> gmjax.diagnose(env, "maze/gm-0", questions="behaviour", sizes=sizes).verdict.misgeneralizes
    True
    """
    require_env(env)
    if not isinstance(sizes, Sizes | None):
        raise InputError(
            f"sizes must be a gmjax.Sizes, such as Sizes(states=64); got {sizes!r:.60}."
        )
    if resume is not None:
        require_writable(resume)
    asked, loaded, loaded_controls = chosen(questions), _load(agents), _load(controls)
    if not loaded:
        raise InputError("A diagnosis needs at least one agent.")
    if any(question.name == "behaviour" for question in asked):
        _require_own_outcomes(env, [*loaded, *loaded_controls])
    gather = (() if sizes else GROWABLE) if gather is None else gather
    for name in gather:
        require_choice("size to gather", name, GROWABLE)
    sizes = sizes or Sizes.default(loaded[0], env)
    with progress_display.shown(progress):
        found = diagnosed(env, loaded, loaded_controls, bank, asked, sizes, gather, seed, resume)
    # A task that wraps a built-in one has its name, but a command by that name would not play it.
    built_in = type(env).__module__.startswith(("gmjax.envs.games.", "gmjax.envs.robots."))
    return Diagnosis(*found, () if built_in else IN_PYTHON)


def _require_own_outcomes(env: Env, agents: Sequence[Agent]) -> None:
    """A recording knows who played its episodes only by name, in any case."""
    names = [agent.name.casefold() for agent in agents]
    for name in (agent.name for agent in agents if names.count(agent.name.casefold()) > 1):
        if env.recorded_behaviour(name, "gm"):
            raise InputError(
                f"Several agents are named {name!r}, so it is not known which of them played "
                f"outcomes/{name}. Rename their files, or pass them as {{name: agent}}."
            )


def _load(agents: Agents) -> list[Agent]:
    if isinstance(agents, Mapping):
        pairs = zip(agents, _load(list(agents.values())), strict=True)
        return [agent.replace(name=str(label)) for label, agent in pairs]
    many = agents if isinstance(agents, Sequence) and not isinstance(agents, str) else [agents]
    return [agent if isinstance(agent, Agent) else load_agent(agent) for agent in many]
