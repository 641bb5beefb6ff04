"""The connections to one SQLite file, its checkpoints and room, and the checks that it is the same file."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiosqlite

from reminders.stores.backend import Space
from reminders.stores.errors import Fenced, StoreError, StoreLost, StoreRefused, WriteRejected
from reminders.stores.sqlite.access import why_unwritable
from reminders.stores.sqlite.files import FileLost, FileMonitor
from reminders.stores.sqlite.volume import Room, Volume

log = logging.getLogger(__name__)

_OLDEST_SQLITE = (3, 38)
_BUSY_TIMEOUT = 1.0
# Some builds overwrite every page that they free. Cancelling would then need as much log as it frees.
_WRITING = """
PRAGMA secure_delete = FAST;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 0;
PRAGMA journal_size_limit = {wal_limit};
"""
_USED = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_MEASURE_EVERY = 1.0
_ROOM_TO_OPEN = 256 * 1024
# The log's index is a file of its own, which fails with a code of its own.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
# These come from the values or from the pages that they belong on, and the statement has been undone.
_PERMANENT = ("SQLITE_TOOBIG", "SQLITE_CONSTRAINT", "SQLITE_MISMATCH", "SQLITE_CORRUPT")


class NoRoom(StoreError):
    """The volume has no room for the write, even with the log emptied and ballast given up."""


class Database:
    def __init__(self, path: Path) -> None:
        self.space: Space | None = None
        self.room = Room()
        self._measured_at = 0.0
        self._volume = Volume(path)
        self._path = path
        self._files = FileMonitor(path)
        # Reads have their own connection, so that they never queue behind a commit's fsync.
        self._connections: dict[str, aiosqlite.Connection] = {}
        self._checkpointing: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        # The first write is followed by a checkpoint, whose number tells the file from all earlier copies.
        self._checkpointed = False
        self._lost: FileLost | None = None

    async def open(self, script: str, *, create: bool) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            version = sqlite3.sqlite_version
            raise StoreRefused(f"SQLite 3.38 or later is needed, and this Python has {version}")
        if not (create or self._path.exists()):
            raise StoreRefused(f"cannot open {self._path}: there is no such file")
        # SQLite would open a file that it cannot write for reading, which only an export can do with.
        if create and (unwritable := why_unwritable(self._path)):
            raise StoreRefused(f"cannot open {self._path}: {unwritable}")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Even a reader must be able to make the log's index.
            if self._volume.free < _ROOM_TO_OPEN:
                self._volume.give_up_ballast()
            writing = _WRITING.format(wal_limit=self._volume.wal_limit)
            await self._connect("writer", "rwc", writing + script)
            await self._connect("locker", "rw", writing)
            await self._connect("reader", "ro", "PRAGMA user_version")
        except (sqlite3.Error, OSError) as error:
            if _name_of(error) in _NO_ROOM:
                raise StoreError(f"cannot open {self._path}: its volume is full") from error
            busy = _name_of(error).startswith("SQLITE_BUSY")
            cause = error if busy else why_unwritable(self._path) or error
            raise (StoreError if busy else StoreRefused)(f"cannot open {self._path}: {cause}") from error

    async def close(self) -> None:
        if self._checkpointing:
            await asyncio.shield(self._checkpointing)
        async with self._writing:
            if self._lost and self._lost.intact:
                self._lost = None  # Check again: worse may have happened since, and limits what we salvage.
            with suppress(StoreError):
                self._check()
            if self._lost and "reader" in self._connections:
                await self._salvage(self._lost)
            connections, self._connections = self._connections, {}
            # The last connection to close checkpoints, unless it is read-only.
            for role in ("writer", "locker", "reader") if self._lost else ("reader", "locker", "writer"):
                if role in connections:
                    await connections[role].close()

    async def read(self, sql: str, values: Any) -> list[Sequence[Any]]:
        found = await self._execute("reader", sql, values)
        # Others fill and free the volume too, and a store that is full may get no writes.
        if time.monotonic() > self._measured_at + _MEASURE_EVERY and not self._writing.locked():
            async with self._writing:
                await self._measure()
        return found

    async def write(self, sql: str, values: Any) -> list[Sequence[Any]]:
        async with self._writing:
            # Check before the write too: it would extend a truncated file, and so hide the damage.
            self._check()
            try:
                found = await self._execute("writer", sql, values)
            except NoRoom:
                found = await self._write_making_room(sql, values)
            finally:
                await self._measure()
        if self._files.wal_size > self._volume.wal_limit or not self._checkpointed:
            self._start_checkpoint()
        return found

    async def _write_making_room(self, sql: str, values: Any) -> list[Sequence[Any]]:
        try:
            await self._empty_log(wait_for_reads=True)
        except sqlite3.Error as error:
            raise NoRoom(f"SQLite: the volume of {self._path} is full: {error}") from error
        while True:
            try:
                return await self._execute("writer", sql, values)
            except NoRoom:
                # The other half is for checkpoints. If the log took it all, it could never be emptied.
                if not self._volume.give_up_ballast(keep_half=True):
                    raise

    async def _measure(self) -> None:
        """Once a second, and after every write when the reserve is near. A failure keeps the last value."""
        with suppress(StoreError, OSError):
            recent = time.monotonic() < self._measured_at + _MEASURE_EVERY
            if recent and self.space and self._volume.free > 2 * self.space.reserve:
                return
            self._measured_at = time.monotonic()
            [[used]] = await self._execute("writer", _USED, ())
            self.space = self._volume.space(used=used, log=self._files.wal_size)
            self.room = self._volume.room(self.space, log=self._files.wal_size)
            # Only a process that has written makes ballast, so an export leaves no file behind.
            if self._checkpointed and not recent and self._volume.missing_ballast():
                self._start_checkpoint()

    async def _connect(self, role: str, mode: str, script: str) -> None:
        self._connections[role] = await aiosqlite.connect(
            f"{self._path.as_uri()}?mode={mode}", uri=True, isolation_level=None, timeout=_BUSY_TIMEOUT
        )
        await self._connections[role].executescript(script)

    async def _execute(self, role: str, sql: str, values: Any) -> list[Sequence[Any]]:
        if "reader" not in self._connections:
            raise StoreError("the store is not open")
        try:
            found = await self._connections[role].execute_fetchall(sql, values)
        except sqlite3.Error as error:
            self._check()
            if error.args == ("fenced",):
                raise Fenced from None
            if (name := _name_of(error)) == "SQLITE_IOERR_SHORT_READ":
                self._lost = FileLost(self._files.wal, "truncated", intact=False)
                self._check()
            if name in _NO_ROOM:
                raise NoRoom(f"SQLite: the volume of {self._path} is full") from error
            if name.startswith("SQLITE_READONLY"):
                raise StoreError(f"SQLite: {why_unwritable(self._path) or error}") from error
            rejected = role == "writer" and name.startswith(_PERMANENT)
            raise (WriteRejected if rejected else StoreError)(f"SQLite: {error}") from error
        self._check()
        return list(found)

    def _start_checkpoint(self) -> None:
        self._checkpointing = self._checkpointing or asyncio.create_task(self._checkpoint())

    async def _checkpoint(self) -> None:
        try:
            async with self._writing:
                await self._empty_log(wait_for_reads=self._files.wal_size > 2 * self._volume.wal_limit)
                self._checkpointed = True
                if self._volume.missing_ballast():
                    await asyncio.to_thread(self._volume.restore_ballast)
        except (sqlite3.Error, StoreError, OSError) as error:
            log.warning("store_failed", extra={"operation": "checkpoint", "error": str(error)})
        finally:
            self._checkpointing = None

    async def _empty_log(self, *, wait_for_reads: bool) -> None:
        """The log starts anew only if no read spans the checkpoint, so reads with no gap let it grow."""
        self._check()
        # This fails on a full disk. Go on, as only a checkpoint makes room in the log.
        with suppress(sqlite3.OperationalError):
            await self._number_checkpoint()
        self._check()
        if wait_for_reads:
            await self._execute("reader", "SELECT 1", ())
        while True:
            try:
                await self._checkpoint_under_lock()
                break
            except sqlite3.OperationalError as error:
                if _name_of(error) not in _NO_ROOM or not self._volume.give_up_ballast():
                    raise
        if wait_for_reads:
            await self._execute("reader", "SELECT 1", ())

    async def _number_checkpoint(self) -> None:
        """Count checkpoints in the file's header, so that `FileMonitor` can tell it from an older copy."""
        locker = self._connections["locker"]
        await locker.execute("BEGIN IMMEDIATE")
        try:
            [[count]] = await locker.execute_fetchall("PRAGMA user_version")
            await locker.execute(f"PRAGMA user_version = {max(count, self._files.checkpoints) + 1}")
            await locker.commit()
        finally:
            await locker.rollback()

    async def _checkpoint_under_lock(self) -> None:
        """Before 3.51.3, a commit that resets the log as a checkpoint begins can be lost: the WAL-reset bug.

        SQLite's own checkpoints hold no write lock, and a FULL one goes on without if it is taken.
        """
        await self._connections["locker"].execute("BEGIN IMMEDIATE")
        try:
            await self._connections["writer"].execute_fetchall("PRAGMA wal_checkpoint(PASSIVE)")
        finally:
            await self._connections["locker"].rollback()

    def _check(self) -> None:
        if "reader" not in self._connections:
            raise StoreError("the store is not open")
        if self._lost is None:
            try:
                self._files.check()
            except FileLost as lost:
                self._lost = lost
            except (OSError, sqlite3.OperationalError) as error:
                raise StoreError(f"SQLite: {error}") from error
        if self._lost:
            raise StoreLost(f"SQLite: {self._lost}, so nothing more is written to it")

    async def _salvage(self, lost: FileLost) -> None:
        """Keep what can be kept of the log, and never let it into a main file that is not its own."""
        if lost.intact and lost.file != self._files.index:
            with suppress(sqlite3.Error):
                await self._checkpoint_under_lock()
        if lost.file == self._files.main:
            self._files.set_wal_aside()


def _name_of(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")
