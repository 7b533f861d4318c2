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
from gmjax.envs.adapters.gymnasium import history, trials
from gmjax.envs.adapters.gymnasium.history import HEAD, LINK_WORDS, START
from gmjax.envs.adapters.gymnasium.pool import MOVE, Pool
from gmjax.envs.adapters.gymnasium.simulator import CODE, Outcome, Patch, Task
from gmjax.envs.adapters.gymnasium.spaces import Format
from gmjax.errors import InputError
from gmjax.runtime.callbacks import on_host
from gmjax.runtime.sources import sources

_MEMO_BYTES = 64 << 20
_ENTRY_BYTES = 200  # what Python adds to each
_MOST_WORKERS = 8
# A round trip to another process takes a millisecond, and starting one takes seconds.
_LONG_BATCH_SECONDS = 0.004
_SECONDS_BEFORE_WORKERS = 10.0
_WORKER_IDLE_SECONDS = 120

_OUTCOME = Outcome(*(jax.ShapeDtypeStruct((), x) for x in ("float32", *["bool"] * 5, "uint32")))
_LINK = jax.ShapeDtypeStruct((LINK_WORDS,), "uint32")
_sent = b""  # in a worker process: its pool, pickled


class Host:
    """Any thread may ask. The simulators stay on one, as OpenGL needs, or in worker processes."""

    def __init__(self, pool: Pool, thread: ThreadPoolExecutor, workers: int | None) -> None:
        self.pool, self._thread, self._wanted_workers = pool, thread, workers
        formats = pool.task.formats
        self._formats = formats | {MOVE: Format((_OUTCOME, _LINK, formats["observe"].spec))}
        self._memo: dict[tuple[str, bytes], bytes] = {}
        self._memo_bytes, self._era, self._sample = 0, 0, ""
        self._workers: list[Executor] = []
        self._undecided, self._long_seconds = False, 0.0
        self._lock = threading.Lock()
        self.sources = sources(pool.task.given)
        self._choose_workers()

    def refresh(self, always: bool = True) -> None:
        """Forgets every answer, or without `always` only if the user's code is seen to differ."""
        now = sources(self.pool.task.given)
        if changed := now != self.sources:
            self.sources = now
            self.close()  # each worker has its own copy of what the code reads
            self._choose_workers()
        if always or changed:
            with self._lock:
                self._memo, self._memo_bytes, self._era, self._sample = {}, 0, self._era + 1, ""

    def rules(self) -> str:
        """A digest of the user's code and of a sample of its play, as of the last `refresh`."""
        self._sample = self._sample or self.run(trials.sample_digest, self.pool.task)
        return f"{self.sources.digest} {self._sample}"

    def ask(self, question: str, request: UInt32[Array, " words"]) -> PyTree:
        """`request` is a count of the latest moves, a checksum and a replay; its start may be 0."""
        return on_host(_Call(self, question), self._formats[question].spec, request)

    def answers(self, question: str, table: UInt32[np.ndarray, "*batch words"]) -> PyTree:
        rows = table.reshape(-1, table.shape[-1])
        live = np.flatnonzero(rows[:, 2])
        ends = 1 + (CODE.size + HEAD + rows[live, 0] * self.pool.replays.move_bytes) // 4
        asked = [rows[i, 1:end].tobytes() for i, end in zip(live, ends.tolist(), strict=True)]
        if full := np.flatnonzero(rows[live, 0] == self.pool.replays.room).tolist():
            history.file(asked[i][CODE.size :] for i in full)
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
        found = self._asked(question, requests, [], {})
        if unknown := [request for request, answer in found.items() if answer is None]:
            # A worker is told an episode's earlier moves only when it has to replay them.
            earlier = {x for request in unknown for x in history.pieces(request[CODE.size :])}
            codes = {CODE.unpack_from(request, CODE.size)[0] for request in unknown}
            patches = {x: self.pool.task.patches[x] for x in codes & self.pool.task.patches.keys()}
            found |= self._asked(question, unknown, list(earlier), patches)
        with self._lock:
            if self._memo_bytes > _MEMO_BYTES:
                self._memo, self._memo_bytes = {}, 0
            for request, answer in found.items():
                self._memo[question, request] = answer
                self._memo_bytes += len(request) + len(answer) + _ENTRY_BYTES
            if self._undecided and self._long_seconds > _SECONDS_BEFORE_WORKERS:
                self._undecided = False
                self._spread(_cores())
        return found

    def _asked(
        self, question: str, requests: list[bytes], earlier: list[bytes], patches: dict[int, Patch]
    ) -> dict[bytes, Any]:
        if not (workers := self._workers):
            return dict(zip(requests, self.run(self._timed, question, requests), strict=True))
        # By seed, so that an episode always finds its own simulator.
        shares: dict[int, list[bytes]] = {}
        for request in requests:
            seed = START.unpack_from(request, CODE.size)[1]
            shares.setdefault(seed % len(workers), []).append(request)
        asked = [
            (share, workers[i].submit(_answer, question, share, self._era, earlier, patches))
            for i, share in shares.items()
        ]
        return {
            x: y for share, future in asked for x, y in zip(share, _result(future), strict=True)
        }

    def _timed(self, question: str, requests: list[bytes]) -> list[bytes | None]:
        begun = time.thread_time()
        answers = self.pool.answer(question, requests, self._era)
        seconds = time.thread_time() - begun
        self._long_seconds += seconds * (len(requests) > 1 and seconds > _LONG_BATCH_SECONDS)
        return answers

    def _choose_workers(self) -> None:
        self._undecided, self._long_seconds = self._wanted_workers is None, 0.0
        self._spread(self._wanted_workers or 1)

    def _spread(self, count: int) -> None:
        if count > 1:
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
        share = Pool(pool.task, pool.shortcuts, pool.replays, most)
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
            ours = self.run(_rules_of, pool.task)
            if any(future.result() != ours for future in theirs):
                raise ValueError("it plays differently there, or a global has another value")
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


def _cores() -> int:
    import joblib

    return min(joblib.cpu_count(), _MOST_WORKERS)


def _rules_of(task: Task) -> tuple[str, str]:
    """The sample comes first, since a function may import a module only when it runs."""
    return trials.sample_digest(task), sources(task.given).digest


def _result(future: Future) -> list[bytes | None]:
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


def _sample() -> tuple[str, str]:
    return _rules_of(_own_pool().task)


def _answer(
    question: str, requests: list[bytes], era: int, earlier: list[bytes], patches: dict[int, Patch]
) -> list[bytes | None]:
    if earlier:
        history.file(earlier)
    if patches:  # any that it drops are sent again when they are needed
        _own_pool().task.patches.clear()
        _own_pool().task.patches.update(patches)
    return _own_pool().answer(question, requests, era)
