"""Live simulators, each filed under the replay that led to its state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gmjax.envs.adapters.gymnasium.history import HEAD, START, Replays, UnknownLink, is_long
from gmjax.envs.adapters.gymnasium.simulator import ACTION, CODE, OUTCOME, Simulator, Task
from gmjax.envs.adapters.gymnasium.snapshot import Snapshot
from gmjax.errors import InputError
from gmjax.runtime.sources import sources

MOVE = ""  # the question "what did the last part of this replay lead to?"; any other is a reading


class Shortcuts(NamedTuple):
    """Faster ways than making an environment and replaying, as far as they give the same state."""

    reuse: bool = False  # an environment can be put back as it was when it was new
    copy_from: float = float("inf")  # the steps from which a copy costs less than a replay


class Pool:
    """Answers questions about worlds, on one thread.

    A request is a checksum and a replay. The checksum is that of the observation before the last
    move for `MOVE`, and after it for a reading.
    """

    def __init__(self, task: Task, shortcuts: Shortcuts, replays: Replays, most: int) -> None:
        self.task, self.shortcuts, self.replays, self.most = task, shortcuts, replays, most
        self._running: dict[bytes, Simulator] = {}  # the longest unused first
        self._idle: list[Simulator] = []
        # Idle too, since most starts are never played; but one that is then needs no second reset.
        self._started: dict[bytes, Simulator] = {}
        self._unplayed: Simulator | None = None  # which shows what all environments share
        self._made, self._era = "", 0  # a digest of what `make` gave

    def answer(self, question: str, requests: Sequence[bytes], era: int) -> list[bytes | None]:
        """None where a replay's earlier moves are needed and unknown. Between two eras, whatever
        the user's code reads may have changed."""
        if era != self._era:
            self._era = era
            self._forget()
        answers: list[bytes | None] = []
        for request in requests:
            asked = CODE.unpack_from(request)[0], request[CODE.size :]
            try:
                answers.append(self._read(question, *asked) if question else self._move(*asked))
            except UnknownLink:
                answers.append(None)
        return answers

    def looked_at(self, origin: bytes, moves: Sequence[bytes], look: Callable[[Any], Any]) -> list:
        """`look(env)` at the start of an episode, and after each of these moves."""
        simulator = self._spare()
        simulator.start(origin)
        seen = [look(simulator.env)]
        for move in moves:
            simulator.move(move)
            seen.append(look(simulator.env))
        self._put(simulator, None)
        return seen

    def close(self) -> None:
        self._end_episodes()
        for simulator in filter(None, (*self._idle, self._unplayed)):
            simulator.close()
        self._idle, self._unplayed = [], None

    def _end_episodes(self) -> None:
        for filed in (self._running, self._started):
            while filed:
                self._put(filed.popitem()[1], None)

    def _forget(self) -> None:
        """Ends the episodes. Their environments serve on only if `make` gives what it gave."""
        self._end_episodes()
        if self._unplayed is not None:
            made = self._made
            self._look_at_make()
            while self._idle and self._made != made:
                self._idle.pop().close()

    def _look_at_make(self) -> Simulator:
        if self._unplayed is not None:
            self._unplayed.close()
        self._unplayed = new = Simulator(self.task)
        new.snapshot, self._made = Snapshot.of(new.env), sources(new.env).digest
        return new

    def _move(self, checksum: int, replay: bytes) -> bytes:
        before, move = replay[: -self.replays.move_bytes], replay[-self.replays.move_bytes :]
        if len(replay) == HEAD:
            simulator, goes_on = self._spare(), False
            outcome = simulator.start(replay[: START.size])
        elif CODE.unpack_from(move)[0] == ACTION:
            running = self._running.pop(before, None)
            simulator = running or self._replayed(before)
            outcome = _verified(simulator, checksum).move(move)
            ended = outcome.terminated or outcome.truncated
            goes_on = not ended and simulator.steps != self.task.max_steps
        else:
            simulator, goes_on = self._branch(before), False
            outcome = _verified(simulator, checksum).move(move)
        replay = self.replays.linked(replay)
        if len(replay) == HEAD and not is_long(replay) and replay not in self._started:
            self._started[replay] = simulator
        else:
            self._put(simulator, replay if goes_on else None)
        return OUTCOME.pack(*outcome) + replay[START.size : HEAD] + simulator.seen

    def _read(self, name: str, checksum: int, replay: bytes) -> bytes:
        running = self._running.pop(replay, None)
        simulator = running or self._replayed(replay)
        answer = _verified(simulator, checksum).read(name)
        # The states of a long episode are often read in turn, and each then costs one step.
        self._put(simulator, replay if running or is_long(replay) else None)
        return answer

    def _branch(self, replay: bytes) -> Simulator:
        """A simulator in this state, which leaves the episode's own as it is."""
        running = self._running.get(replay)
        if running is None:
            running = self._replayed(replay)
            if not is_long(replay) or running.steps < self.shortcuts.copy_from:
                return running
            self._running[replay] = running
        return running.copy() if running.steps >= self.shortcuts.copy_from else self._anew(replay)

    def _replayed(self, replay: bytes) -> Simulator:
        """A long episode goes on from an earlier state of its own, if one is running."""
        if replay in self._started:
            return self._started.pop(replay)
        moves: list[bytes] = []
        for before, move in self.replays.backwards(replay) if is_long(replay) else ():
            if CODE.unpack_from(move)[0] != ACTION:
                break  # the simulator before an edit is that of the unedited episode
            moves.append(move)
            if before in self._running:
                simulator = self._running.pop(before)
                while moves:
                    simulator.move(moves.pop())
                return simulator
        return self._anew(replay)

    def _anew(self, replay: bytes) -> Simulator:
        moves = [move for _, move in self.replays.backwards(replay)]
        return self._spare().after(replay[: START.size], *reversed(moves))

    def _spare(self) -> Simulator:
        """A simulator that nothing tells from a new one."""
        if not self._idle and self._started:
            self._put(self._started.popitem()[1], None)
        elif not self._idle and len(self._running) >= self.most:
            self._put(self._running.pop(next(iter(self._running))), None)
        while self._idle:
            if (simulator := self._idle.pop()).snapshot.restore():
                return simulator
            simulator.close()
        if not self.shortcuts.reuse:
            return Simulator(self.task)
        shared = (self._unplayed or self._look_at_make()).snapshot.reached
        simulator = Simulator(self.task)
        simulator.snapshot = Snapshot.of(simulator.env, shared)
        return simulator

    def _put(self, simulator: Simulator, replay: bytes | None) -> None:
        if replay is not None and replay not in self._running:
            self._running[replay] = simulator
        elif self.shortcuts.reuse and not simulator.is_copy:
            self._idle.append(simulator)
        else:
            simulator.close()


def _verified(simulator: Simulator, checksum: int) -> Simulator:
    if simulator.checksum != checksum:
        raise InputError(
            "Replaying a state's seed, edits and actions gave another observation than it holds. "
            "Either the environment has changed since the state was made, or it does not repeat "
            f"under one seed.{simulator.place}"
        )
    return simulator
