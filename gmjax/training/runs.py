"""A whole training run: updates, with checkpoints, snapshots and a log between them."""

import contextlib
import dataclasses
import math
import time
from pathlib import Path

import jax

from gmjax.agents import Agent, init_agent
from gmjax.envs.contract import Env
from gmjax.errors import InputError
from gmjax.runtime import devices, files, progress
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
    """Where training stands. `history` holds the columns of metrics.csv."""

    agent: Agent
    folder: Path
    steps: int
    finished: bool
    history: History = dataclasses.field(repr=False)

    def recent(self, column: str) -> float:
        """The mean of an episode measure over the last ten updates; NaN if no episode ended."""
        values, episodes = (self.history[name][-_RECENT_UPDATES:] for name in (column, "episodes"))
        return float(binned_means(values, episodes, bins=1)[0])


def train(
    env: Env,
    cohort: str,
    seed: int,
    out: files.PathLike,
    config: TrainConfig | None = None,
    *,
    minutes: float | None = None,
) -> Run:
    """Trains an agent by PPO on the split `cohort`, into the folder `out`, which then loads as it.

    The same call resumes a run that was stopped or killed, and on CPU ends with the weights that
    it would have had. `config` defaults to `preset(env, cohort)`. With `minutes`, it returns
    unfinished after the first update that ends past that time.
    """
    deadline = time.monotonic() + budget_seconds(minutes)
    recipe = Recipe(env, cohort, seed, preset(env, cohort) if config is None else config)
    record = recipe.record()
    folder = run_folder.check(out, record)
    devices.in_every_process(True)  # all have looked before the first writes
    try:
        with run_folder.claim(folder, record) if devices.leads() else contextlib.nullcontext():
            learner, history = _advance(recipe, folder, *_begin(recipe, folder), deadline)
            steps = int(history["steps"][-1])
            agent = _labelled(recipe, learner, steps).replace(name=folder.name)
            with devices.writing() as mine:
                if mine:
                    run_folder.write_log(folder, history)
                    _plot(recipe, folder, history)
                    run_folder.publish(folder, agent)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    return Run(agent, folder, steps, steps >= recipe.config.steps, history)


def budget_seconds(minutes: float | None) -> float:
    if minutes is None:
        return math.inf
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not minutes > 0:
        raise InputError(f"The time budget must be above 0 minutes; got {minutes!r}.")
    return 60 * minutes


def _begin(recipe: Recipe, folder: Path) -> tuple[ppo.Learner, History]:
    network = recipe.network()

    def start() -> ppo.Learner:
        weight_key, key = jax.random.split(jax.random.key(recipe.seed))
        agent = init_agent(network, weight_key)
        with devices.alone():
            return ppo.start(recipe.training_env, agent, key, recipe.cohort, recipe.config)

    saved = (folder / run_folder.CHECKPOINT).exists()
    resumed, fresh = devices.in_every_process([saved, not saved])
    if fresh:
        return start(), {}
    if not resumed:
        raise InputError(f"Only some hosts see the run in {folder}; use a shared file system.")
    learner, history = run_folder.load_checkpoint(folder, jax.eval_shape(start))
    progress.note(f"Resuming {folder.name} from step {int(history['steps'][-1]):,}")
    return learner, history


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
                    run_folder.save_checkpoint(folder, learner, history)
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


def _plot(recipe: Recipe, folder: Path, history: History) -> None:
    plot_curves(history, _title(recipe), folder / "curves.png")


def _title(recipe: Recipe) -> str:
    return f"{recipe.env.name} {recipe.cohort}, seed {recipe.seed}"


def _divergence(steps: int, saved: int) -> str:
    kept = f"The checkpoint of step {saved:,} is intact" if saved else "Nothing was saved yet"
    return (
        f"The loss or the weights stopped being finite by step {steps:,}. {kept}. "
        "Check the rewards, or train into a new folder with a lower learning_rate."
    )
