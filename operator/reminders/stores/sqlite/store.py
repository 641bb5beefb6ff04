"""Settings, fences and rows in one SQLite file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, Unpack

import msgspec

from reminders.stores import rows
from reminders.stores.backend import Change, DuePage, Fence, LaneQuery, Page, Position, Space
from reminders.stores.base import DEFAULT_SERVICE_ID, ReminderStore
from reminders.stores.coalescing import Coalescer
from reminders.stores.errors import StoreError
from reminders.stores.rows import Row
from reminders.stores.sqlite import statements
from reminders.stores.sqlite.commits import Commit, CommitWriter
from reminders.stores.sqlite.database import Database

T = TypeVar("T")

# Commits or fetches in one statement.
_GROUP = 32
# A statement holds its rows in memory several times over, and a commit needs room for them in the log.
_GROUP_BYTES, _GROUP_IDS = 2 * 1024 * 1024, 512

_Wanted = tuple[int, Sequence[str]]  # Partition and ids.
_Found = list[tuple[str, bytes]]  # Id and JSON.


class SqliteReminderStore(ReminderStore):
    """Several processes on one host may share the file; processes on several hosts may not."""

    # There is usually one replica, and in fewer partitions more writes share a read and a commit.
    default_partitions = 8

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        service_id: str = DEFAULT_SERVICE_ID,
        partitions: int | None = None,
        create: bool = True,
    ) -> None:
        super().__init__(service_id=service_id, partitions=partitions, create=create)
        self._path = Path(path).absolute()
        self._database = Database(self._path)
        self._commits = Coalescer[Commit, None](self._commit_group, limit=_GROUP, max_weight=_GROUP_BYTES)
        self._fetches = Coalescer[_Wanted, _Found](self._fetch_group, limit=_GROUP, max_weight=_GROUP_IDS)

    async def _connect(self) -> None:
        self._database = Database(self._path)
        check = statements.SCHEMA if self._create else "SELECT 1 FROM reminders LIMIT 0;"
        await self._database.open(check + statements.COMMIT_VIEW, create=self._create)

    async def close(self) -> None:
        await self._commits.drain()
        await self._fetches.drain()
        await self._database.close()

    @property
    def space(self) -> Space | None:
        return self._database.space

    async def setting(self, name: str) -> str | None:
        [value] = await self._read("SELECT max(value) FROM settings WHERE service = ?1 AND name = ?2", name)
        return None if value is None else str(value)

    async def settings(self, prefix: str) -> dict[str, str]:
        sql = "SELECT json_group_object(name, value) FROM settings WHERE service = ?1 AND instr(name, ?2) = 1"
        [found] = await self._read(sql, prefix)
        return msgspec.json.decode(found, type=dict[str, str])

    async def swap_setting(self, name: str, before: str | None, after: str) -> bool:
        sql = """
        REPLACE INTO settings SELECT :service, :name, :after
        WHERE :before IS (SELECT value FROM settings WHERE service = :service AND name = :name) RETURNING 1
        """
        values = {"service": self.service_id, "name": name, "before": before, "after": after}
        return bool(await self._database.write(sql, values))

    async def fences(self, partitions: Sequence[int]) -> list[Fence]:
        [found] = await self._read(statements.FENCES, rows.to_text(list(partitions)))
        stored = msgspec.json.decode(found, type=dict[int, str])
        fences = {partition: bytes.fromhex(fence) for partition, fence in stored.items()}
        return [Fence.decoded(partition, fences.get(partition)) for partition in partitions]

    async def commit(self, before: Fence, after: Fence, changes: Sequence[Change] = ()) -> None:
        size = sum(len(change.row) for change in changes)
        await self._commits.submit(Commit(before, after, changes, size, self.format > 1), weight=size)

    async def fetch(self, partition: int, ids: Sequence[str]) -> list[Row]:
        return rows.decode_all(await self._fetches.submit((partition, ids), weight=len(ids)))

    async def scan(self, partition: int, prefix: str, *, after: str = "", limit: int) -> Page:
        start, end = max(prefix, after and f"{after} "), f"{prefix}~"
        found, last = await self._read(statements.SCAN, partition, start, end, limit)
        return Page(rows.decode_all(sorted(_split(found))), last)

    async def last_rows(self, partition: int, prefix: str, *, before: str = "", limit: int) -> list[Row]:
        [found] = await self._read(statements.LAST_ROWS, partition, prefix, before or f"{prefix}~", limit)
        return rows.decode_all(sorted(_split(found), reverse=True))

    async def lanes(self, partition: int, *, after: str = "", limit: int | None = None) -> dict[str, int]:
        [found] = await self._read(statements.LANES, partition, after, limit)
        return _from_index(found, dict[str, int])

    async def read_lane(self, partition: int, lane: str, **query: Unpack[LaneQuery]) -> DuePage:
        values = partition, lane, *query["start"], query["until"], query["limit"]
        max_bytes, only, skip = query.get("max_bytes"), query.get("only", ""), query.get("skip", ())
        if max_bytes is None and not only and not skip:
            found, rest = await self._read(statements.READ_LANE, *values)
        else:
            found, rest = await self._read(
                statements.WALK_LANE, *values, max_bytes, only, rows.to_text([*skip])
            )
        entries = sorted(
            rows.entries_among(rows.decode_all(_split(found))), key=lambda entry: (entry.due, entry.id)
        )
        return DuePage(entries, rest and _from_index(rest, Position))

    async def _commit_group(self, commits: list[Commit]) -> list[Exception | None]:
        return await CommitWriter(self._database, self.service_id, self.fences).write(commits)

    async def _fetch_group(self, fetches: list[_Wanted]) -> list[_Found | Exception]:
        wanted: defaultdict[int, list[str]] = defaultdict(list)
        for partition, ids in fetches:
            wanted[partition] += ids
        [joined] = await self._read(statements.FETCH, rows.to_text(wanted))
        found = dict(_split(joined))
        return [
            [(id, row) for id in dict.fromkeys(ids) if (row := found.get(f"{part} {id}")) is not None]
            if found
            else []
            for part, ids in fetches
        ]

    async def _read(self, sql: str, *values: object) -> Sequence[Any]:
        [row] = await self._database.read(sql, (self.service_id, *values))
        return row


def _from_index(found: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(found, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"SQLite: a due time is damaged: {error}") from None


def _split(joined: bytes | None) -> list[tuple[str, bytes]]:
    pairs = (row.partition(b"\x1f") for row in joined.split(b"\x1e")) if joined else ()
    return [(id.decode(errors="replace"), entry) for id, _, entry in pairs]
