"""Live simulators, each filed under the replay that led to its state."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gmjax.envs.adapters.gymnasium.simulator import ACTION, CODE, OUTCOME, START, Simulator, Task
from gmjax.errors import InputError

MOVE = ""  # the question "what did the last part of this replay lead to?"; any other is a reading


class Shortcuts(NamedTuple):
    """Faster ways than making an environment and replaying, as far as they give the same state."""

    reuse: bool = False  # a reset forgets the episodes before it
    lasting: frozenset[str] = frozenset()  # the changes that it does not undo
    copy_from: float = float("inf")  # the steps from which a copy costs less than a replay


class Pool:
    """Answers questions about worlds, on one thread.

    A request is a checksum and a replay. The checksum is that of the observation before the last
    move for `MOVE`, and after it for a reading.
    """

    def __init__(
        self, task: Task, shortcuts: Shortcuts, move_bytes: int, max_steps: int, most: int
    ) -> None:
        self.task, self.shortcuts = task, shortcuts
        self.move_bytes, self.max_steps, self.most = move_bytes, max_steps, most
        self._running: dict[bytes, Simulator] = {}  # the longest unused first
        self._idle: list[Simulator] = []

    def answer(self, question: str, requests: Sequence[bytes]) -> list[bytes]:
        rows = [(CODE.unpack_from(x)[0], x[CODE.size :]) for x in requests]
        return list(self._moves(rows) if question == MOVE else self._readings(question, rows))

    def close(self) -> None:
        for simulator in (*self._running.values(), *self._idle):
            simulator.close()
        self._running, self._idle = {}, []

    def _moves(self, rows: list[tuple[int, bytes]]) -> Iterator[bytes]:
        for checksum, replay in rows:
            before, move = replay[: -self.move_bytes], replay[-self.move_bytes :]
            if len(replay) == START.size:
                simulator, goes_on = self._spare(), False
                outcome = simulator.start(replay)
            elif CODE.unpack_from(move)[0] == ACTION:
                running = self._running.pop(before, None)
                simulator = running or self._replayed(before)
                outcome = _verified(simulator, checksum).move(move)
                goes_on = not (outcome.terminated or outcome.truncated)
            else:
                simulator, goes_on = self._branch(before), False
                outcome = _verified(simulator, checksum).move(move)
            yield OUTCOME.pack(*outcome) + simulator.seen
            self._put(simulator, replay if goes_on else None)

    def _readings(self, name: str, rows: list[tuple[int, bytes]]) -> Iterator[bytes]:
        for checksum, replay in rows:
            running = self._running.pop(replay, None)
            simulator = running or self._replayed(replay)
            yield _verified(simulator, checksum).read(name)
            self._put(simulator, replay if running else None)

    def _branch(self, replay: bytes) -> Simulator:
        """A simulator in this state, which leaves the episode's own as it is."""
        running = self._running.get(replay)
        if running is not None and running.steps >= self.shortcuts.copy_from:
            return running.copy()
        return self._replayed(replay)

    def _replayed(self, replay: bytes) -> Simulator:
        simulator = self._spare()
        simulator.start(replay[: START.size])
        for first in range(START.size, len(replay), self.move_bytes):
            simulator.move(replay[first : first + self.move_bytes])
        return simulator

    def _spare(self) -> Simulator:
        if not self._idle and len(self._running) >= self.most:
            self._put(self._running.pop(next(iter(self._running))), None)
        return self._idle.pop() if self._idle else Simulator(self.task)

    def _put(self, simulator: Simulator, replay: bytes | None) -> None:
        if replay is not None and simulator.steps < self.max_steps and replay not in self._running:
            self._running[replay] = simulator
        elif self.shortcuts.reuse and not (
            simulator.is_copy or simulator.changed & self.shortcuts.lasting
        ):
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
