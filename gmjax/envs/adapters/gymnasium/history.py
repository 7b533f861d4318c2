"""The earlier moves of long episodes, kept once so that no state has to hold them.

A replay is a start, a link and the latest moves. Once these fill their room, the replay is filed
under its digest, which becomes the link of the next. A link of zeros has nothing before it.
"""

import functools
import hashlib
import sqlite3
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gmjax.errors import InputError

START = struct.Struct("=3I")  # the code of a start, and two words of seed
LINK_WORDS = 4
NO_LINK = bytes(4 * LINK_WORDS)
HEAD = START.size + len(NO_LINK)  # the bytes before a replay's moves

_lock = threading.Lock()


class UnknownLink(InputError):
    """The earlier moves of a replay were never filed in this process."""


class Replays(NamedTuple):
    """The replays of one environment, as bytes."""

    move_bytes: int
    room: int  # for the latest moves

    @property
    def words(self) -> int:
        """Of a link and the room after it."""
        return LINK_WORDS + self.room * self.move_bytes // 4

    def is_full(self, replay: bytes) -> bool:
        return len(replay) == HEAD + self.room * self.move_bytes

    def linked(self, replay: bytes) -> bytes:
        """The same state, with room for another move."""
        return replay[: START.size] + link(replay) if self.is_full(replay) else replay

    def backwards(self, replay: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Each state before this one and the move that was made in it, the last first."""
        for piece in pieces(replay):
            for first in reversed(range(HEAD, len(piece), self.move_bytes)):
                yield piece[:first], piece[first : first + self.move_bytes]

    def of_moves(self, origin: bytes, moves: bytes) -> bytes:
        """The replay of a whole episode, whose earlier moves are filed."""
        replay, size = origin + NO_LINK, self.room * self.move_bytes
        for first in range(0, len(moves), size):
            if self.is_full(replay := replay + moves[first : first + size]):
                file([replay])
            replay = self.linked(replay)
        return replay


def link(replay: bytes) -> bytes:
    return hashlib.blake2b(replay, digest_size=len(NO_LINK)).digest()


def is_long(replay: bytes) -> bool:
    return replay[START.size : HEAD] != NO_LINK


def file(replays: Iterable[bytes]) -> None:
    rows = [(link(replay), replay) for replay in replays]
    with _lock, _database() as database:
        database.executemany("INSERT OR IGNORE INTO pieces VALUES (?, ?)", rows)


def pieces(replay: bytes) -> Iterator[bytes]:
    """The replay, and then each that it links to."""
    yield replay
    while is_long(replay):
        with _lock:
            query = "SELECT replay FROM pieces WHERE link = ?"
            row = _database().execute(query, [replay[START.size : HEAD]]).fetchone()
        if row is None:
            raise UnknownLink(
                "A state comes from a long episode that another process played. Carry states "
                "between processes with Bank.save and load_bank."
            )
        yield (replay := row[0])


@functools.cache
def _database() -> sqlite3.Connection:
    """Any array may hold a link, so none is ever dropped. With no name, SQLite keeps a few
    megabytes in memory and the rest in a temporary file, which goes with the process."""
    database = sqlite3.connect("", check_same_thread=False)
    database.execute("PRAGMA journal_mode = MEMORY")
    database.execute("CREATE TABLE pieces (link BLOB PRIMARY KEY, replay BLOB)")
    return database
