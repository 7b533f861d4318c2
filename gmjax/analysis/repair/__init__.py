"""`repair`: the attempts and their report, joined into one result."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

from gmjax.agents import Agent, load_agent, save_agent
from gmjax.agents.exporting import exported_files
from gmjax.agents.storage import CARD, ORIGINAL, WEIGHTS
from gmjax.analysis.questions.rewiring import KEPT_ON_CARD
from gmjax.analysis.repair.attempts import try_repairs
from gmjax.analysis.study import Sizes
from gmjax.engine.fit import require_fit, require_goal
from gmjax.envs import Env
from gmjax.errors import InputError, require_choice
from gmjax.report import embedded, repaired
from gmjax.report.repaired import RECORD, REPORT
from gmjax.results import recipe_notes
from gmjax.results.repairs import METHODS, Method, Repair
from gmjax.runtime import devices, files, seeds
from gmjax.runtime import progress as progress_display
from gmjax.training import run_folder

_NAMES = (CARD, WEIGHTS, ORIGINAL, RECORD, REPORT)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Repaired:
    """What came of a repair. `results` is the content of repair.json. Print it for a summary.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> few = gmjax.Sizes(states=8, untrained=1, cloning_frames=200, rewired_episodes=16)
    >>> gmjax.repair(env, agent, methods=["readout"], sizes=few).save("tried").name
    'report.html'
    """

    agent: Agent  # the repaired one, or the best attempt if `method` is None
    results: Repair
    _kept: Collection[Path] = ()  # the files of its attempts, if they were kept for resuming

    @property
    def method(self) -> Method | None:
        """The least invasive that recovered the goal and kept the skill, if any did."""
        return self.results["method"]

    def save(self, folder: files.PathLike) -> Path:
        """Writes repair.json and report.html, and returns the latter's path.

        After a recovery the folder also loads as the agent. It must hold no agent, repair,
        diagnosis or training run.
        """
        with devices.writing() as mine:
            if mine:
                require_destination(folder)
                with files.atomic_set(folder, _NAMES) as draft:
                    if self.method:
                        save_agent(self.agent, draft)
                    files.write_json(draft / RECORD, self.results)
                    files.write_text(draft / REPORT, repaired.html_page(self.results))
        return Path(folder, REPORT)

    def __repr__(self) -> str:
        return repaired.summary(self.results)

    def _repr_html_(self) -> str:
        return embedded(repaired.html_page(self.results))


def repair(
    env: Env,
    agent: Agent | files.PathLike,
    *,
    teacher: Agent | files.PathLike | None = None,
    methods: Sequence[Method] = METHODS,
    sizes: Sizes | None = None,
    from_scratch: bool = True,
    seed: seeds.Seed = 0,
    progress: bool = True,
    resume: files.PathLike | None = None,
) -> Repaired:
    """Gives back an agent that follows the goal, changed as little as was found to work.

    It stops at the first method that recovers the goal without losing the training skill. No
    method learns from the conflict split, or from a level or a start on which it is scored.

    Args:
        env: The task.
        agent: An agent, or anything that `load_agent` takes.
        teacher: An agent that follows the goal. By default the environment's oracle or, with none,
            the agent's own steered policy.
        methods: Those to try, from "readout", "later-layers", "all-layers" and "ppo".
        sizes: `cloning_frames` is the data of each round, and `rewired_episodes` the levels scored.
            The epochs and rates are each method's own.
        from_scratch: Whether to train an untrained network too, as a baseline for the cost.
        seed: The same seed gives the same agent.
        progress: Whether to show progress, on standard error.
        resume: A folder that keeps each finished attempt, for the same call to take from there.

    Returns:
        The agent, which acts on observations alone; the method; and the scores before and after.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> few = gmjax.Sizes(states=8, untrained=1, cloning_frames=200, rewired_episodes=16)
    >>> print(gmjax.repair(env, agent, methods=["readout"], sizes=few).method)  # too few frames
    None
    """
    loaded = [
        x if isinstance(x, Agent) else load_agent(x) for x in (agent, teacher) if x is not None
    ]
    for given in loaded:
        require_fit(env, given)
    require_goal(env, "A repair")
    if not env.playable:
        raise InputError("A repair needs an environment that can be played.")
    for method in (chosen := [methods] if isinstance(methods, str) else list(methods)):
        require_choice("method", method, METHODS)
    if resume is not None:
        files.require_writable(resume)
    own, ordered = loaded[0], [method for method in METHODS if method in chosen]
    sizes = sizes or Sizes.default(own, env)
    with progress_display.shown(progress):
        found, results, kept = try_repairs(
            env,
            own,
            loaded[1] if loaded[1:] else None,
            ordered,
            sizes,
            seeds.as_number(seed),
            resume,
            from_scratch,
        )
    card = {name: entry for name, entry in own.card.items() if name in KEPT_ON_CARD}
    outcome = f"Repaired by {results['method']}." if results["method"] else "A repair that failed."
    card["recipe"] = {"repaired": own.name, "notes": [*recipe_notes(own.card), outcome]}
    card["scores"] = results["after"]
    return Repaired(
        own.replace(params=found.params, name=f"{own.name}-repaired", card=card), results, kept
    )


def require_destination(folder: files.PathLike) -> None:
    path = files.require_writable(folder)
    if (path / run_folder.RECORD).exists():  # which puts its own agent there when it stops
        raise InputError(f"{folder} holds a training run; choose another folder.")
    files.restore(folder, _NAMES)
    if found := [name for name in _NAMES if (path / name).exists()]:
        what = "an agent" if CARD in found else found[0]
        raise InputError(f"{folder} already holds {what}; choose another folder.")


def require_export(agent: Agent, file: Path, folder: Path) -> None:
    """Refuses, before the work, an export that would fail once the repair is saved in `folder`."""
    folder = folder.expanduser().resolve()
    for path in exported_files(agent, file):
        files.require_writable(path.parent)
        if path.exists():
            raise InputError(f"{path} exists; choose another name to export to.")
        place = path.resolve()
        if folder.is_relative_to(place) or any(place.is_relative_to(folder / x) for x in _NAMES):
            raise InputError(f"The repair itself needs {path}; choose another name to export to.")
