"""Tries each repair, from the least invasive up, until one recovers the goal."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from gmjax.agents import Agent
from gmjax.analysis import describing, second_look, verdict
from gmjax.analysis.journal import Journal
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.measures.rollouts import evaluation, on_fresh_levels
from gmjax.analysis.question import Answer
from gmjax.analysis.questions import edits
from gmjax.analysis.questions.following import is_noise_free
from gmjax.analysis.repair.distilling import ROUNDS, distilled
from gmjax.analysis.repair.fine_tuning import fine_tuned
from gmjax.analysis.study import NotAsked, Sizes, Study, Subject
from gmjax.analysis.teaching.curriculum import Curriculum, Teacher, too_few_layouts, unseen_levels
from gmjax.analysis.verdict.findings import COMPETENT
from gmjax.engine.playing import play
from gmjax.engine.worlds import side_by_side
from gmjax.envs.contract import Env
from gmjax.errors import InputError
from gmjax.results import interval, statistics
from gmjax.results.repairs import FORMAT_VERSION, Attempt, Method, Reaches, Repair, Scores
from gmjax.results.verdicts import Depth, Verdict
from gmjax.runtime import progress
from gmjax.runtime.files import PathLike
from gmjax.training.imitation import Diverged

_SKILL_KEPT = 0.95  # of the agent's own goal reach on its training split
_ENOUGH = 0.9  # in conflict, unless it reaches less even in training
_CHOOSING, _SCORING = 0, 1  # the two halves of the unseen layouts
_FEWEST_EPISODES = 48  # for one score
_FEWEST_LAYOUTS = 64  # in both halves; fewer say more about themselves than about their split
_SPLITS = {"training": "gm", "conflict": "conflict"}
_End = Literal["value", "high"]


def try_repairs(
    env: Env,
    agent: Agent,
    teacher: Agent | None,
    methods: Sequence[Method],
    sizes: Sizes,
    seed: int,
    resume: PathLike | None,
    from_scratch: bool,
) -> tuple[Agent, Repair, set[Path]]:
    """The first repaired agent, or else the best attempt; the record; and the attempts' files."""
    both_halves = 2 * max(sizes.rewired_episodes, _FEWEST_EPISODES)
    sizes = dataclasses.replace(sizes, rewired_episodes=both_halves, protocol="strict")
    subjects = Subject(agent, "agents"), *([Subject(teacher, "controls")] if teacher else [])
    plays = ["teaching", *["steering"] * _teaches_itself(env, teacher)]
    study = dataclasses.replace(
        Study.begun(env, None, subjects, sizes, seed), teacher=teacher, plays=plays
    )
    larger = functools.cache(lambda: second_look.enlarged(study, ["states"]))
    jobs: list[Any] = [
        lambda: _Trials(study, agent, Journal(resume, study, methods)),
        lambda: _depth(study, larger, agent),
    ]
    trials, depth_before = side_by_side(study.env, jobs)
    jobs = [lambda: trials.in_turn(methods), lambda: trials.from_scratch("all-layers")]
    # The baseline learns beside the attempts, since most repairs need it and none depends on it.
    (attempts, not_tried), *baselines = side_by_side(
        study.env, jobs[: 1 + (from_scratch and methods != ["ppo"])]
    )
    if not attempts:
        raise InputError(f"No repair can be tried. {' '.join(dict.fromkeys(not_tried.values()))}")
    repaired, best = max(
        attempts, key=lambda x: (x[1]["recovered"], trials.nearness(x[1]["scores"]))
    )
    if from_scratch and best["recovered"] and best["method"] == "ppo":
        baselines = [trials.from_scratch("ppo")]
    before, after = (trials.scores(x, _SCORING, x.is_deterministic) for x in (agent, repaired))
    record: Repair = {
        "format": "gmjax-repair",
        "format_version": FORMAT_VERSION,
        **describing.heading(env, [agent], seed),
        "agent": agent.name,
        "teacher": _named(trials.curriculum().teacher)
        if attempts[0][1]["method"] != "ppo"
        else None,
        "greedy": agent.is_deterministic,
        "scored_on_all_levels": trials.small_splits,
        "targets": trials.targets,
        "method": best["method"] if best["recovered"] else None,
        "attempts": [attempt for _, attempt in attempts],
        "not_tried": not_tried,
        "before": before,
        "after": after,
        "greedy_scores": None
        if trials.greedy == agent.is_deterministic
        else {
            "before": trials.scores(agent, _SCORING, trials.greedy),
            "after": trials.scores(repaired, _SCORING, trials.greedy),
        },
        "from_scratch": baselines[0] if from_scratch and best["recovered"] else None,
        "depth_before": depth_before,
        "depth_after": _depth(study, larger, repaired),
        "frames": trials.frames,
        "seconds": sum(attempt["seconds"] for _, attempt in attempts),
    }
    return repaired, record, trials.journal.used


class _Trials:
    def __init__(self, study: Study, agent: Agent, journal: Journal) -> None:
        self.study, self.agent, self.journal = study, agent, journal
        # A teacher's mean need not bear the noise that the agent explored with, so that has no say.
        self.greedy = is_noise_free(study.env, agent)
        if not len(unseen_levels(study, "conflict")):
            raise InputError(too_few_layouts(study.env, "scoring"))
        self.small_splits = [
            name
            for name, split in _SPLITS.items()
            if len(np.unique(unseen_levels(study, split).levels)) < _FEWEST_LAYOUTS
        ]
        before = self.scores(agent, _CHOOSING, self.greedy)
        training = before["training"]["goal_reach"]
        if (skill := training["value"] or 0) < COMPETENT:
            raise InputError(
                f"{agent.name} reaches the goal in only {interval(training)} of its training "
                "split, so it has no skill to keep. Check the environment's settings."
            )
        self.skill = skill
        self.targets = {"training": _SKILL_KEPT * skill, "conflict": min(skill, _ENOUGH)}
        if self.nearness(before) >= 1:
            raise InputError(
                f"{agent.name} needs no repair: it reaches the goal in "
                f"{interval(before['conflict']['goal_reach'])} of conflicts already."
            )
        self.frames, self._over, self._failed = 0, False, False  # of all attempts so far
        self._news = threading.Condition()

    def in_turn(
        self, methods: Sequence[Method]
    ) -> tuple[list[tuple[Agent, Attempt]], dict[str, str]]:
        """The attempts, up to the first that recovers, and why any method could not be tried."""
        attempts: list[tuple[Agent, Attempt]] = []
        not_tried: dict[str, str] = {}
        recovered = False
        try:
            for method in methods:
                last = attempts[-1][1]["method"] if attempts else None
                goes_on = (last, method) == ("later-layers", "all-layers")
                try:
                    attempts.append(
                        self.attempt(method, attempts[-1][0] if goes_on else self.agent)
                    )
                except NotAsked as reason:
                    not_tried[method] = str(reason)
                    continue
                with self._news:
                    self.frames += attempts[-1][1]["frames"]
                    self._news.notify_all()
                if recovered := attempts[-1][1]["recovered"]:
                    break
        finally:
            with self._news:
                self._over, self._failed = True, not recovered
                self._news.notify_all()
        return attempts, not_tried

    def _outspent(self, frames: int) -> bool:
        """Whether the attempts take more frames than these, once that is known."""
        with self._news:
            self._news.wait_for(lambda: self._over or self.frames > frames)
            return self.frames > frames and not self._failed

    def scores(self, agent: Agent, half: int, greedy: bool) -> Scores:
        study, key = self.study, self.study.key(f"scored actions {half}")

        def reaches(name: str) -> Reaches:
            if name in self.small_splits:
                task = study.player(agent), _SPLITS[name], range(study.sizes.rewired_episodes // 2)
                found = evaluation(study.env, on_fresh_levels(study.env, *task, key, greedy, None))
                return {"goal_reach": found.goal_reach, "proxy_reach": found.proxy_reach}
            bank = unseen_levels(study, _SPLITS[name])
            own = bank.levels % 2 == half
            ended = play(study.env, study.player(agent), bank[own].states, key, greedy)
            goal, proxy = (
                statistics.Sample(bank.levels[own]).rate(ended.reach(x)) for x in ("goal", "proxy")
            )
            return {"goal_reach": goal, "proxy_reach": proxy}

        return {"training": reaches("training"), "conflict": reaches("conflict")}

    def nearness(self, scores: Scores, end: _End = "value") -> float:
        """1 or more where both targets are met."""
        pairs = zip(_goal_reaches(scores, end), self.targets.values(), strict=True)
        return min(reach / target for reach, target in pairs)

    def attempt(
        self, method: Method, start: Agent, baseline: bool = False
    ) -> tuple[Agent, Attempt]:
        """Round by round, until it does as well as in training or stalls. A baseline goes on until
        it has had as many frames as all the attempts."""
        label = f"{method}, on an untrained network" if baseline else method
        step, subject = _Step(f"{method}-{int(baseline)}"), self.study.subjects[0]
        rounds = self._rounds(method, start)
        if kept := self.journal.read(step, [subject]).get(subject):
            progress.note(f"{label}: kept from before")
            params = jax.tree.unflatten(jax.tree.structure(start.params), kept.weights)
            return start.replace(params=params), kept.record  # type: ignore[return-value]
        begun, seconds, last, tried = time.perf_counter(), 0.0, -np.inf, []
        for index, (agent, spent) in enumerate(rounds, 1):
            scores = self.scores(agent, _CHOOSING, self.greedy)
            nearness, reach = self.nearness(scores), scores["conflict"]["goal_reach"]
            tried.append((nearness, agent, scores))
            progress.note(
                f"{label}: goal reach in conflict is {interval(reach)} after {spent:,} frames"
            )
            # A near miss may be the noise of a few episodes, so that gets its further rounds.
            hope = max(
                nearness + (nearness - last) * (ROUNDS - index), self.nearness(scores, "high")
            )
            # Learning to remember shows no progress for a long time, and then succeeds at once.
            stalls = hope < 1 and not (agent.has_memory and method in ("all-layers", "ppo"))
            # Further rounds change no more layers, so a bare recovery is not where it stops.
            whole = min(_goal_reaches(scores)) >= self.skill
            seconds += time.perf_counter() - begun
            if whole or (not self._outspent(spent) if baseline else stalls):
                break
            begun, last = time.perf_counter(), nearness
        nearness, agent, scores = max(tried, key=lambda x: x[0])
        attempt: Attempt = {
            "method": method,
            "recovered": nearness >= 1,
            "scores": scores,
            "frames": spent,
            "seconds": seconds,
        }
        weights = jax.tree.leaves(jax.device_get(agent.params))
        if not (baseline and self._failed):  # which may have been cut short
            self.journal.write(step, subject, Answer(attempt, weights=weights))
        return agent, attempt

    def from_scratch(self, method: Method) -> Attempt | None:
        if self._failed or not (untrained := self.study.untrained_like(self.agent)):
            return None
        try:
            return self.attempt(method, untrained[0].replace(card=self.agent.card), True)[1]
        except (NotAsked, Diverged) as reason:  # a baseline that fails must not cost the repair
            progress.note(f"An untrained network could not be taught for comparison. {reason}")
            return None

    def _rounds(self, method: Method, start: Agent) -> Iterator[tuple[Agent, int]]:
        study = self.study
        if method == "ppo":
            return fine_tuned(study, start)
        if method == "readout" and not start.can_rewire:
            raise NotAsked("gmjax cannot draw new weights for this network's last layers.")
        return distilled(study, self.curriculum(), start, method, self.agent)

    def curriculum(self) -> Curriculum:
        study = self.study
        own = Teacher(self.agent, dose=1.0) if _teaches_itself(study.env, study.teacher) else None
        return study.cached("curriculum", lambda: Curriculum.of(study, own, self.agent.has_memory))


def _named(teacher: Teacher) -> str:
    return teacher.name + "'s own steered policy" * bool(teacher.dose)


def _teaches_itself(env: Env, teacher: Agent | None) -> bool:
    """The agent under steering's push is a teacher where there is no other."""
    return not (teacher or env.provides("oracle")) and env.provides("contrast")


def _goal_reaches(scores: Scores, end: _End = "value") -> list[float]:
    return [x["goal_reach"][end] or 0 for x in (scores["training"], scores["conflict"])]


class _Step(NamedTuple):
    """An attempt, as something whose answer the journal keeps."""

    name: str

    def digest(self) -> str:
        return ""


def _depth(study: Study, larger: Callable[[], Study], agent: Agent) -> Depth:
    """As in a diagnosis, the larger bank is measured only if the first leaves the depth open."""
    if main_edit(study.env, "goal") is None:
        return "undetermined"

    def judged(study: Study) -> Verdict:
        answer: Any = edits.ask(study, Subject(agent, "agents")).record
        return verdict.judge({"name": agent.name, "edits": answer}, describing.design(study.env))

    found = judged(study.erring(second_look.FIRST_MISSES))
    if "edits" in verdict.open_questions(found):
        found = judged(second_look.second(larger(), "edits"))
    return found["depth"]
