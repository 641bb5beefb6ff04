"""The room that a database has on its volume, and the ballast file that holds some of it.

Even a delete needs room, for the log. The reserve keeps reminders from taking the last of it. The ballast is
the part of the reserve that other programs cannot take either: it is given up when SQLite finds no room.
"""

import math
import os
import shutil
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from reminders.stores.backend import Space
from reminders.stores.sqlite.files import LEAST_WAL_LIMIT

_MIB = 1024 * 1024
_LEAST_RESERVE, _MOST_RESERVE = 16 * _MIB, 256 * _MIB
# A checkpoint may need as much room as the log has.
_MOST_BALLAST = _MOST_WAL_LIMIT = 32 * _MIB
# Ballast is made once less than this is free, so that a roomy disk gets no file that it does not need.
_ROOMY = 4096 * _MIB
# The share of the reserve that is closed even to writes that were accepted before the store was full.
_UNTOUCHABLE = 0.75


class Room(NamedTuple):
    """The bytes that each kind of growth may still take."""

    additions: float = math.inf
    progress: float = math.inf
    # A cancel may need a record. History is trimmed every few seconds, so this room comes back.
    history: float = math.inf


def reserve_of(size: int) -> int:
    """It covers the ballast, the log, and the writes that were accepted just before the store was full."""
    return min(_LEAST_RESERVE + size // 20, size // 2, _MOST_RESERVE)


def wal_limit_of(size: int) -> int:
    """A longer log needs fewer checkpoints, but the reserve must cover it."""
    return max(LEAST_WAL_LIMIT, min(reserve_of(size) // 5, _MOST_WAL_LIMIT))


class Volume:
    def __init__(self, database: Path) -> None:
        self._main = database.resolve()
        # It is asked after every write, and a Path is slow to hand to the system.
        self._directory = str(self._main.parent)
        self._ballast = Path(f"{self._main}-reserve")

    @property
    def free(self) -> int:
        return shutil.disk_usage(self._directory).free

    @cached_property
    def wal_limit(self) -> int:
        return wal_limit_of(shutil.disk_usage(self._directory).total)

    def space(self, *, used: int, log: int) -> Space:
        """`used` is the bytes of the pages that are in use, and `log` is the size of the log."""
        size, _, free = shutil.disk_usage(self._directory)
        # A log that has grown far past its limit is held by some reader, and cannot be counted on.
        ours = self._main.stat().st_size + min(log, 4 * self.wal_limit) + self._held()
        return Space(size, max(0, free + ours - used), reserve_of(size))

    def room(self, space: Space, *, log: int) -> Room:
        # Without the last quarter of the ballast a checkpoint could fail, and then so would every write.
        pages, quarter = space.free - min(log, 4 * self.wal_limit), self._wanted() // 4
        return Room(space.free - _UNTOUCHABLE * space.reserve, pages - 2 * quarter, pages - quarter)

    def give_up_ballast(self, *, keep_half: bool = False) -> bool:
        """Only a little, as whatever filled the volume may take it at once. False if none is left to give."""
        with suppress(OSError):
            held, kept = self._held(), self._wanted() // 2 if keep_half else 0
            if held > kept:
                os.truncate(self._ballast, max(kept, held - _MIB))
                return True
        return False

    def missing_ballast(self) -> int:
        """As much of it as there is room for."""
        free = self.free
        return max(0, min(self._wanted() - self._held(), free - 2 * _MIB)) if free < _ROOMY else 0

    def restore_ballast(self) -> None:
        """It does not append, since another process may be restoring the same part."""
        held = self._held()
        if missing := self.missing_ballast():
            self._ballast.touch()
            with self._ballast.open("r+b") as ballast:
                ballast.seek(held)
                # Zeros would take no room on a filesystem that compresses.
                ballast.write(os.urandom(missing))

    def _wanted(self) -> int:
        return min(reserve_of(shutil.disk_usage(self._directory).total) // 3, _MOST_BALLAST)

    def _held(self) -> int:
        try:
            return self._ballast.stat().st_size
        except FileNotFoundError:
            return 0
