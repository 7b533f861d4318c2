"""Carries batches of worlds from traced programs to the simulators, and their answers back."""

import dataclasses
import functools
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree, UInt32

from gmjax.envs import references
from gmjax.envs.adapters.gymnasium import trials
from gmjax.envs.adapters.gymnasium.pool import MOVE, Pool
from gmjax.envs.adapters.gymnasium.simulator import CODE, START, Outcome
from gmjax.envs.adapters.gymnasium.spaces import Format
from gmjax.errors import InputError
from gmjax.runtime.callbacks import on_host

_MEMO_BYTES = 64 << 20
_ENTRY_BYTES = 200  # what Python adds to each
_MOST_WORKERS = 8
# A round trip to another process takes a millisecond, and starting one takes seconds.
_LONG_BATCH_SECONDS = 0.004
_SECONDS_BEFORE_WORKERS = 10.0
_WORKER_IDLE_SECONDS = 120

_OUTCOME = Outcome(*(jax.ShapeDtypeStruct((), x) for x in ("float32", *["bool"] * 5, "uint32")))
_sent = b""  # in a worker process: its pool, pickled


class Host:
    """Any thread may ask. The simulators stay on one, as OpenGL needs, or in worker processes."""

    def __init__(
        self, pool: Pool, thread: ThreadPoolExecutor, workers: int | None, rules: Callable[[], str]
    ) -> None:
        self.pool, self.rules, self._thread = pool, rules, thread
        formats = pool.task.formats
        self._formats = formats | {MOVE: Format((_OUTCOME, formats["observe"].spec))}
        self._memo: dict[tuple[str, bytes], bytes] = {}
        self._memo_bytes = 0
        self._workers: list[Executor] = []
        self._undecided, self._long_seconds = workers is None, 0.0
        self._lock = threading.Lock()
        if workers is not None and workers > 1:
            self._workers = self._started(workers)

    def ask(self, question: str, request: UInt32[Array, " words"]) -> PyTree:
        """`request` is the number of moves, a checksum and a replay; zeros if its start is 0."""
        return on_host(_Call(self, question), self._formats[question].spec, request)

    def answers(self, question: str, table: UInt32[np.ndarray, "*batch words"]) -> PyTree:
        rows = table.reshape(-1, table.shape[-1])
        live = np.flatnonzero(rows[:, 2])
        ends = 1 + (CODE.size + START.size + rows[live, 0] * self.pool.move_bytes) // 4
        if (ends > rows.shape[1]).any():
            raise InputError(
                f"A state of this environment has room for {self.pool.max_steps} steps and a few "
                "edits. Give from_gymnasium a larger max_steps."
            )
        asked = [rows[i, 1:end].tobytes() for i, end in zip(live, ends.tolist(), strict=True)]
        known = {request: self._memo.get((question, request)) for request in asked}
        if new := [request for request, answer in known.items() if answer is None]:
            known |= self._simulated(question, new)
        form = self._formats[question]
        found = [bytes(form.row.itemsize)] * len(rows)
        for row, request in zip(live.tolist(), asked, strict=True):
            found[row] = known[request]  # type: ignore[assignment]
        return form.unpack(found, table.shape[:-1])

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return self._thread.submit(work, *arguments).result()

    def close(self) -> None:
        with self._lock:
            workers, self._workers, self._memo, self._memo_bytes = self._workers, [], {}, 0
        for worker in workers:
            worker.shutdown()
        self.run(self.pool.close)

    def _simulated(self, question: str, requests: list[bytes]) -> dict[bytes, bytes]:
        if workers := self._workers:
            # By seed, so that an episode always finds its own simulator.
            shares: dict[int, list[bytes]] = {}
            for request in requests:
                seed = START.unpack_from(request, CODE.size)[1]
                shares.setdefault(seed % len(workers), []).append(request)
            asked = [workers[i].submit(_answer, question, x) for i, x in shares.items()]
            requests = [request for share in shares.values() for request in share]
            answers = [answer for future in asked for answer in _result(future)]
        else:
            answers = self.run(self._timed, question, requests)
        with self._lock:
            if self._memo_bytes > _MEMO_BYTES:
                self._memo, self._memo_bytes = {}, 0
            for request, answer in zip(requests, answers, strict=True):
                self._memo[question, request] = answer
                self._memo_bytes += len(request) + len(answer) + _ENTRY_BYTES
            if self._undecided and self._long_seconds > _SECONDS_BEFORE_WORKERS:
                self._undecided = False
                self._spread()
        return dict(zip(requests, answers, strict=True))

    def _timed(self, question: str, requests: list[bytes]) -> list[bytes]:
        begun = time.thread_time()
        answers = self.pool.answer(question, requests)
        seconds = time.thread_time() - begun
        self._long_seconds += seconds * (len(requests) > 1 and seconds > _LONG_BATCH_SECONDS)
        return answers

    def _spread(self) -> None:
        import joblib

        if (count := min(joblib.cpu_count(), _MOST_WORKERS)) > 1:
            try:
                self._workers = self._started(count)
            except InputError as error:
                warnings.warn(f"{error} It stays on one core.", stacklevel=1)
            else:
                self.run(self.pool.close)

    def _started(self, count: int) -> list[Executor]:
        """Loky, unlike multiprocessing, does not run the user's script again in each process."""
        import cloudpickle
        import gymnasium
        from joblib.externals.loky import ProcessPoolExecutor

        pool, workers = self.pool, []
        most = min(pool.most, 2 * pool.most // count + 1)  # seeds do not fall evenly
        share = Pool(pool.task, pool.shortcuts, pool.move_bytes, pool.max_steps, most)
        for name, module in list(sys.modules.items()):
            if name.startswith(references.FILE_MODULE):  # which no other process can import
                cloudpickle.register_pickle_by_value(module)
        try:
            sent = cloudpickle.dumps((dict(gymnasium.registry), share))
            options = {"initializer": _install, "initargs": (sent,)}
            workers = [
                ProcessPoolExecutor(1, timeout=_WORKER_IDLE_SECONDS, **options)
                for _ in range(count)
            ]
            theirs = [worker.submit(_sample) for worker in workers]
            ours = self.run(trials.sample_digest, pool.task)
            if any(future.result() != ours for future in theirs):
                raise ValueError("it plays differently there")
        except Exception as error:
            for worker in workers:
                worker.shutdown()
            raise InputError(
                f"The environment cannot run in another process: {references.explain(error)}"
            ) from error
        return workers


@dataclasses.dataclass(frozen=True, repr=False)
class _Call:
    host: Host
    question: str

    def __call__(self, requests: np.ndarray) -> PyTree:
        return self.host.answers(self.question, requests)

    def __repr__(self) -> str:
        """Part of a traced program's text, and so of the digests that guard kept work."""
        return f"Gymnasium({self.question!r}, rules={self.host.rules()})"


def _result(future: Future) -> list[bytes]:
    try:
        return future.result()
    except BrokenExecutor:
        raise InputError(
            "A process that ran the environment crashed. Give from_gymnasium workers=1 to see why."
        ) from None


def _install(sent: bytes) -> None:
    global _sent
    _sent = sent


@functools.cache
def _own_pool() -> Pool:
    """Unpickled on first use, so that an error reaches the caller."""
    import gymnasium

    registry, pool = pickle.loads(_sent)
    gymnasium.registry.update(registry)
    return pool


def _sample() -> str:
    return trials.sample_digest(_own_pool().task)


def _answer(question: str, requests: list[bytes]) -> list[bytes]:
    return _own_pool().answer(question, requests)
