"""A whole training run: updates, with checkpoints, snapshots and a log between them."""

import contextlib
import dataclasses
import functools
import math
import time
from pathlib import Path

import jax

from gmjax.agents import Agent, init_agent, load_agent
from gmjax.envs.contract import Env
from gmjax.errors import InputError, is_real, plain
from gmjax.runtime import devices, files, progress, seeds
from gmjax.training import ppo, run_folder
from gmjax.training.config import TrainConfig
from gmjax.training.curves import binned_means, plot_curves
from gmjax.training.presets import preset
from gmjax.training.recipe import Recipe
from gmjax.training.run_folder import History

CHECKPOINT_SECONDS = 15.0
_RECENT_UPDATES = 10


class DivergenceError(ArithmeticError):
    """The loss or the weights stopped being finite. The last checkpoint is as it was."""


@dataclasses.dataclass(frozen=True)
class Run:
    """Where a call of `train` left its run.

    Attributes:
        agent: The agent that `folder` loads as.
        folder: The run's folder.
        steps: The environment steps so far.
        finished: False if time ran out first; the same call then continues.
        history: The columns of metrics.csv, with one entry an update.
    """

    agent: Agent
    folder: Path
    steps: int
    finished: bool
    history: History = dataclasses.field(repr=False)

    def recent(self, column: str) -> float:
        """The mean of an episode measure over the last ten updates; NaN if no episode ended."""
        if not self.history:
            return math.nan
        values, episodes = (self.history[name][-_RECENT_UPDATES:] for name in (column, "episodes"))
        return float(binned_means(values, episodes, bins=1)[0])


def train(
    env: Env,
    cohort: str,
    seed: seeds.Seed,
    out: files.PathLike,
    config: TrainConfig | None = None,
    *,
    minutes: float | None = None,
    start: Agent | None = None,
) -> Run:
    """Trains an agent by PPO (Schulman et al., 2017) into a folder, which then loads as it.

    The same call resumes a run that was stopped or killed, and on a CPU ends with the weights that
    it would have had. A finished agent is never replaced.

    A timeout bootstraps from the value of the final frame. That takes one more step, which counts
    toward `steps` but is not learnt from. Invalid episodes, such as diverged physics, are logged
    and left out of the loss and of all statistics.

    An agent with memory has it reset when an episode restarts, and otherwise carries it from one
    rollout into the next. A minibatch then consists of whole rollouts of single environments, so
    `minibatches` must divide `envs`. The gradient goes back no further than a rollout's start.

    A run in your own environment is refused if its rules have changed. After an upgrade of JAX or
    gmjax only a sample of play can tell, so a change that random play does not meet goes unseen.
    Without rules.json, a run takes the present rules. A folder of other files, and a second
    process, are refused too.

    Args:
        env: The environment.
        cohort: The split to train on, "gm" or "control".
        seed: A whole number or a random key.
        out: A new folder, or that of this same run.
        config: The settings; by default `preset(env, cohort)`.
        minutes: Return unfinished after the first update that ends past this time.
        start: An agent whose network and weights to begin with. The optimizer starts afresh.

    Returns:
        The run as it stands.

    Raises:
        InputError: If `out` holds a run with other settings or rules, or one that has lost its
            checkpoint.
        DivergenceError: If the loss or the weights stop being finite.

    Example:
        >>> brief = gmjax.training.TrainConfig(steps=64, envs=8, rollout=8, level_pool=8)
        >>> gmjax.training.train(gmjax.make("maze"), "gm", 0, "runs/maze", brief).agent.sites["fc"]
        (256,)
    """
    deadline = time.monotonic() + budget_seconds(minutes)
    config = preset(env, cohort) if config is None else config
    recipe = Recipe(env, cohort, seeds.as_number(seed), config, start)
    record, rules = recipe.record(), recipe.rules()
    folder = run_folder.check(out, record, rules)
    devices.in_every_process(True)  # all have looked before the first writes
    claim = run_folder.claim(folder, record, rules) if devices.leads() else contextlib.nullcontext()
    with files.failing_as(out), claim:
        devices.in_every_process(True)  # and what a kill left has been put right
        steps = run_folder.published_steps(folder)
        if devices.in_every_process(steps >= config.steps):
            progress.note(f"{folder.name} is finished already")
            agent = load_agent(folder).replace(name=folder.name)
            return Run(agent, folder, steps, True, run_folder.read_log(folder))
        learner, history = _advance(recipe, folder, *_begin(recipe, folder, steps), deadline)
        steps = int(history["steps"][-1])
        agent = _labelled(recipe, learner, steps).replace(name=folder.name)
        with devices.writing() as mine:
            if mine:
                plot = functools.partial(plot_curves, history, _title(recipe))
                run_folder.publish(folder, agent, history, plot)
    return Run(agent, folder, steps, steps >= config.steps, history)


def budget_seconds(minutes: float | None) -> float:
    if minutes is None:
        return math.inf
    if not (plain(minutes) == math.inf or (is_real(minutes) and minutes > 0)):
        raise InputError(f"The time budget must be above 0 minutes; got {minutes!r}.")
    return 60 * float(minutes)


def _begin(recipe: Recipe, folder: Path, published: int) -> tuple[ppo.Learner, History]:
    """A new learner, or the saved one, which must be no older than the `published` steps."""
    network = recipe.network()

    def start() -> ppo.Learner:
        weight_key, key = jax.random.split(seeds.as_key(recipe.seed))
        agent = init_agent(network, weight_key)
        if recipe.start is not None:
            agent = agent.replace(params=recipe.start.params)
        with devices.alone():
            return ppo.start(recipe.training_env, agent, key, recipe.cohort, recipe.config)

    saved = (folder / run_folder.CHECKPOINT).exists()
    resumed, fresh = devices.in_every_process([saved, not saved])
    if fresh:
        if published or (folder / run_folder.LOG).exists():
            raise InputError(_lost(folder, "is missing"))
        return start(), {}
    if not resumed:
        raise InputError(f"Only some hosts see the run in {folder}; use a shared file system.")
    like = jax.eval_shape(start)
    learner, history = run_folder.load_checkpoint(folder, recipe.training_env, like)
    if history["steps"][-1] < published:
        raise InputError(_lost(folder, "is older than the agent beside it"))
    progress.note(f"Resuming {folder.name} from step {int(history['steps'][-1]):,}")
    return learner, history


def _lost(folder: Path, how: str) -> str:
    return (
        f"Cannot resume: {folder / run_folder.CHECKPOINT} {how}. Put it back, or train into a new "
        "folder; --from (start=) takes the weights of an agent or snapshot."
    )


def _advance(
    recipe: Recipe, folder: Path, learner: ppo.Learner, history: History, deadline: float
) -> tuple[ppo.Learner, History]:
    config, done = recipe.config, int(learner.updates)
    snapshots = {-(-config.updates * (i + 1) // config.snapshots) for i in range(config.snapshots)}
    saved_update, saved_time = done, time.monotonic()
    origin = saved_time - history.get("seconds", [0])[-1]
    env, learner = devices.placed((recipe.training_env, learner))
    with contextlib.ExitStack() as tasks:
        advance = tasks.enter_context(progress.task(f"Compiling for {_title(recipe)}", 1))
        for update in range(done + 1, config.updates + 1):
            learner, metrics = ppo.update(env, learner, recipe.cohort, config)
            row = {name: float(value) for name, value in jax.device_get(metrics).items()}
            steps, now = update * config.batch, time.monotonic()
            if not math.isfinite(row["loss"] + row["weight_norm"]):
                raise DivergenceError(_divergence(steps, saved_update * config.batch))
            for name, value in ({"steps": steps, "seconds": now - origin} | row).items():
                history.setdefault(name, []).append(value)
            # Before the checkpoint, so that a kill between the two cannot skip a snapshot.
            if update in snapshots:
                with devices.writing() as mine:
                    if mine:
                        run_folder.save_snapshot(folder, _labelled(recipe, learner, steps), steps)
            stop = update == config.updates or not devices.in_every_process(now <= deadline)
            if stop or update in snapshots or now - saved_time > CHECKPOINT_SECONDS:
                if devices.leads():
                    run_folder.save_checkpoint(folder, recipe.training_env, learner, history)
                saved_update, saved_time = update, now
            if stop:
                break
            advance(1)
            if update == done + 1:  # it included compiling, which would spoil the time left
                tasks.close()
                task = progress.task(f"Training {_title(recipe)}", config.updates - update)
                advance = tasks.enter_context(task)
    return learner, history


def _labelled(recipe: Recipe, learner: ppo.Learner, steps: int) -> Agent:
    """On one device, as a loaded agent is."""
    return jax.device_put(jax.device_get(learner.agent)).replace(card=recipe.card(steps))


def _title(recipe: Recipe) -> str:
    return f"{recipe.env.name} {recipe.cohort}, seed {recipe.seed}"


def _divergence(steps: int, saved: int) -> str:
    kept = f"The checkpoint of step {saved:,} is intact" if saved else "Nothing was saved yet"
    return (
        f"The loss or the weights stopped being finite by step {steps:,}. {kept}. "
        "Check the rewards, or train into a new folder with a lower learning_rate."
    )
