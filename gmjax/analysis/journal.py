"""Keeps each finished answer of a diagnosis on disk, so that an interrupted one can resume."""

import contextlib
import functools
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import jax
import numpy as np

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.networks.records import FAMILIES, network_to_dict
from gmjax.analysis.question import Answer
from gmjax.analysis.study import Study, Subject
from gmjax.banks import npz
from gmjax.envs import rules
from gmjax.errors import InputError
from gmjax.results import StateValues
from gmjax.runtime import backend, devices, files
from gmjax.runtime.programs import array_digest, function_digest

_PACKAGE = Path(__file__).parents[1]


class Kept(Protocol):
    """Work whose answers can be kept, such as a question."""

    @property
    def name(self) -> str: ...

    def digest(self) -> str | None:
        """Of its code, where that is not gmjax's own. With None, nothing is kept."""


class Journal:
    """One file for each question and subject, under a name that only the same study gives."""

    def __init__(self, folder: files.PathLike | None, study: Study, free: Collection[str]) -> None:
        self._study = study
        self._digest: Callable[..., str | None] = functools.cache(lambda x: x.digest())
        self.folder = (
            None if folder is None else Path(folder).expanduser() / _fingerprint(study, free)
        )
        self.look = 0  # a later one has files of its own
        self.used: set[Path] = set()  # for `discard`

    def read(self, question: Kept, subjects: Sequence[Subject]) -> dict[Subject, Answer]:
        """The answers that were kept. A damaged file counts as absent."""
        if self.folder is None or self._digest(question) is None:
            return {}
        found = [_read(self._file(question, subject)) for subject in subjects]
        kept = devices.in_every_process([answer is not None for answer in found])
        return {s: x for s, x, usable in zip(subjects, found, kept, strict=True) if usable and x}

    def write(self, question: Kept, subject: Subject, answer: Answer) -> None:
        if self.folder is None or self._digest(question) is None or not devices.leads():
            return
        arrays = dict(_arrays(answer))
        # One with a type that NumPy's files lack, such as bfloat16, is computed again.
        if all(array.dtype.kind in "biuf" for array in arrays.values()):
            with files.atomic_file(self._file(question, subject)) as draft:
                npz.write(draft, iter(arrays.items()))

    def _file(self, question: Kept, subject: Subject) -> Path:
        assert self.folder is not None
        name = self._digest(question) or question.name  # a user's name need not suit a file
        file = self.folder / f"{name}-{self._study.subjects.index(subject)}{'+' * self.look}.npz"
        self.used.add(file)
        return file


def discard(used: Collection[Path]) -> None:
    """Removes these answers of a journal, and its folders unless they hold those of other work."""
    for file in used if devices.leads() else ():
        with contextlib.suppress(OSError):
            for path in (file, *file.parent.glob(f"{files.DRAFT_PREFIX}*-{file.name}")):
                path.unlink(missing_ok=True)
            file.parent.rmdir()
            file.parent.parent.rmdir()


def _arrays(answer: Answer) -> Iterator[tuple[str, np.ndarray]]:
    labels = [values._replace(values=None, levels=None) for values in answer.states]
    text = {"record": answer.record, "states": labels, "seconds": answer.seconds}
    yield "answer", np.frombuffer(json.dumps(text).encode(), np.uint8)
    yield from ((f"exhibits/{name}", array) for name, array in (answer.exhibits or {}).items())
    yield from ((f"weights/{index}", array) for index, array in enumerate(answer.weights))
    for index, values in enumerate(answer.states):
        yield from ((f"values/{index}", values.values), (f"levels/{index}", values.levels))


def _read(file: Path) -> Answer | None:
    try:
        with npz.opened(file) as archive:

            def group(prefix: str) -> dict[str, np.ndarray]:
                names = (name for name in archive.headers if name.startswith(prefix))
                return {name.removeprefix(prefix): archive.read(name) for name in names}

            text = json.loads(archive.read("answer").tobytes())
            rows = zip(
                text["states"], *(group(x).values() for x in ("values/", "levels/")), strict=True
            )
            states = [StateValues(*label)._replace(values=x, levels=y) for label, x, y in rows]
            weights = list(group("weights/").values())
            return Answer(text["record"], group("exhibits/"), states, weights, text["seconds"])
    except (InputError, KeyError, ValueError, TypeError):
        return None


def _fingerprint(study: Study, free: Collection[str]) -> str:
    """Of all that decides an answer: the code, environment, bank, sizes, seed and agents."""
    env = study.env
    sources = [file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))]
    run = jax.__version__, backend.device().platform, repr(study.sizes), sorted(free), study.seed
    task = (
        env.name,
        repr(env.settings),
        [*rules.digests(env).items()],
        study.bank.states,
        study.bank.history,
        study.given is None,
    )
    agents = [
        (s.cohort, s.agent.name, s.agent.is_deterministic, _agent_digest(s.agent))
        for s in study.subjects
    ]
    return array_digest((sources, run, task, agents))


def _agent_digest(agent: Agent) -> str:
    """The traced program stands for interventions and wrapped functions, and what they read."""
    one = jax.tree.map(lambda x: x.update(shape=(1, *x.shape)), agent.network.observation_spec)
    sites = tuple(agent.network.site_names)
    if type(agent.network) in FAMILIES.values() and not agent.interventions:
        program = files.as_json(network_to_dict(agent.network))  # which says it all, and sooner
    else:
        program = function_digest(lambda a, x: stepped(a, x, sites, {}), agent, one)
    return array_digest((program, sites, jax.tree.leaves(agent), agent.initial_memory))
