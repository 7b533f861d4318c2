"""Keeps each finished answer of a diagnosis on disk, so that an interrupted one can resume."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gmjax.analysis.banks import npz
from gmjax.analysis.engine.encoding import encode
from gmjax.analysis.study import Answer, Study, Subject
from gmjax.errors import InputError
from gmjax.results import StateValues
from gmjax.runtime import devices, files

_SAMPLED_STATES = 32


class Journal:
    """One file for each question and subject, under a name that only the same study gives."""

    def __init__(self, folder: files.PathLike | None, study: Study) -> None:
        self._study = study
        self.folder = None if folder is None else Path(folder).expanduser() / _fingerprint(study)

    def read(self, question: str, subjects: Sequence[Subject]) -> dict[Subject, Answer]:
        """The answers that were kept. A damaged file counts as absent."""
        if self.folder is None:
            return {}
        found = [_read(self._file(question, subject)) for subject in subjects]
        kept = devices.in_every_process([answer is not None for answer in found])
        return {s: x for s, x, usable in zip(subjects, found, kept, strict=True) if usable and x}

    def write(self, question: str, subject: Subject, answer: Answer) -> None:
        if self.folder is None or not devices.leads():
            return
        try:
            with files.atomic_file(self._file(question, subject)) as draft:
                npz.write(draft, _arrays(answer))
        except ValueError:
            pass  # a type that NumPy's files lack, such as bfloat16: it will be computed again
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}.") from None

    def _file(self, question: str, subject: Subject) -> Path:
        assert self.folder is not None
        return self.folder / f"{question}-{self._study.subjects.index(subject)}.npz"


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


def _fingerprint(study: Study) -> str:
    """Of all that decides an answer: the code, the environment, the bank, sizes, seed and agents.

    An agent's interventions and wrapped functions cannot be hashed, so its policy stands for them.
    """
    env, digest = study.env, hashlib.sha256()

    def add(*things: Any) -> None:
        for leaf in jax.tree.leaves(things):
            if isinstance(leaf, np.ndarray | jax.Array):
                if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                    leaf = jax.random.key_data(leaf)
                digest.update(f"{leaf.dtype}{leaf.shape}".encode())
                leaf = np.asarray(leaf).tobytes()
            digest.update(leaf if isinstance(leaf, bytes) else repr(leaf).encode())

    add([file.read_bytes() for file in _sources(type(env))], jax.__version__, jax.default_backend())
    add(env.name, repr(env.settings), jax.tree.leaves(env), study.bank.states)
    add(repr(study.sizes), study.seed)
    sample = study.bank[:_SAMPLED_STATES].states.world
    for subject in study.subjects:
        agent = subject.agent
        add(subject.cohort, agent.name, agent.network.site_names, agent.params)
        add(encode(env, agent, sample).policy)
    return digest.hexdigest()[:16]


def _sources(env_type: type) -> Iterator[Path]:
    yield from sorted(Path(files.__file__).parents[1].rglob("*.py"))
    for cls in env_type.__mro__:
        members = (x.fget if isinstance(x, property) else x for x in vars(cls).values())
        names = {x.__code__.co_filename for x in members if inspect.isfunction(x)}
        yield from (Path(name) for name in sorted(names) if Path(name).is_file())
