"""Finds a page of the ledger's records, newest first.

Each partition has two streams for a namespace, both in order of time: blocks of history, and the index of
dead letters. They are merged, and each is read only as far back as the page reaches.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, chain, takewhile
from operator import attrgetter
from typing import Annotated, NamedTuple

import msgspec

from reminders.model import edits
from reminders.model.identity import digest, partition_of
from reminders.model.ledger import (
    HISTORY,
    LAST_TIME,
    LETTER_INDEX,
    DeadLetter,
    HistoryBlock,
    LetterIndex,
    Record,
    letter_id,
    newer_than,
    stream_prefix,
    time_of,
)
from reminders.protocol.operations import FiringFilter
from reminders.service.cursors import decode_cursor, encode_cursor
from reminders.stores import rows
from reminders.stores.backend import Page
from reminders.stores.base import ReminderStore
from reminders.stores.calls import measured

# However little a filter lets through, one page reads about this much at most.
_MAX_BYTES, _MAX_PAYLOAD_BYTES = 16 * 2**20, 2**20
_READS_AT_ONCE = 8
_FIRST_READ, _LARGEST_READ = 2, 256
_BLOCKS_WITHOUT_PAUSE = 64 * 1024  # bytes

# A record's place in the answer. A page goes on with those before the last one's.
_Order = tuple[Annotated[int, msgspec.Meta(ge=0, le=LAST_TIME)], int, str, int, str]


class Found(NamedTuple):
    record: Record
    # Of a dead letter.
    payload: msgspec.Raw | None = None
    replaying: bool = False


@dataclass
class _Stream:
    kind: str
    partition: int
    after: str
    # Nothing that is still unread is newer than this.
    newest: int
    limit: int = _FIRST_READ


def matches(record: Record, wanted: FiringFilter, service_id: str) -> bool:
    return (
        wanted.outcome in (None, record.outcome)
        and wanted.actor in (None, (record.actor_type, record.actor_id))
        and wanted.actor_type in (None, record.actor_type)
        and wanted.name in (None, record.name)
        and (wanted.since is None or record.scheduled_at >= wanted.since)
        and (wanted.until is None or record.scheduled_at < wanted.until)
        and wanted.reason in (None, record.reason)
        and (wanted.finished_since is None or record.finished_at >= wanted.finished_since)
        and (wanted.finished_until is None or record.finished_at < wanted.finished_until)
        and (wanted.firing is None or record.id_in(service_id, wanted.namespace) == wanted.firing)
    )


class HistoryPage:
    def __init__(
        self,
        store: ReminderStore,
        wanted: FiringFilter,
        namespace_uid: str,
        *,
        cursor: str | None,
        kept_since: int,
    ) -> None:
        """History from before `kept_since` has expired, even if its block has not been removed yet."""
        self._store = store
        self._wanted = wanted
        self._uid = namespace_uid
        self._kept_since = kept_since
        self._start: _Order = decode_cursor(cursor, _Order) if cursor else (LAST_TIME, 0, "", 0, "")
        if wanted.finished_until is not None:
            self._start = min(self._start, _before(max(0, wanted.finished_until)))
        names = wanted.actor or ([wanted.actor_type] if wanted.actor_type else None)
        self._searched = [rows.start_of_records(names)] if names else []
        self._bytes = 0
        # What the index and the entries have said of the dead letters.
        self._payload_bytes: dict[Record, int] = {}
        self._being_sent: set[str] = set()

    async def read(self, limit: int) -> tuple[list[Found], str | None]:
        streams = await self._streams()
        best: list[Record] = []
        start = self._start[0]
        # A page that has used up its allowance must still get past its first millisecond.
        while streams and (self._bytes < _MAX_BYTES or streams[0].newest >= start - 1):
            for records in await asyncio.gather(*map(self._read_on, streams[:_READS_AT_ONCE])):
                best = _newest(best + records, limit + 1)
            # No record is finished before it is scheduled.
            oldest = max(0, self._wanted.since or 0, self._wanted.finished_since or 0)
            oldest = max(oldest, best[-1].finished_at if len(best) > limit else 0)
            streams = sorted(
                (each for each in streams if each.newest >= oldest), key=lambda each: -each.newest
            )
        unread = streams[0].newest if streams else -1
        certain = sorted((each for each in best if each.finished_at > unread), key=_order, reverse=True)
        found, covered = await self._with_letters(certain[:limit])
        if covered < len(certain):
            return found, encode_cursor(*_order(certain[covered - 1]))
        return found, encode_cursor(*_before(unread + 1)) if streams else None

    async def _streams(self) -> list[_Stream]:
        store, wanted, start = self._store, self._wanted, self._start[0]
        letters = history = range(store.partitions)
        if wanted.actor:
            own = partition_of(*wanted.actor, store.partitions)
            letters, history = range(own, own + 1), await measured("setting", store.history_partitions(own))
        kinds = {
            HISTORY: history if wanted.outcome != "GaveUp" else (),
            LETTER_INDEX: letters if wanted.outcome in (None, "GaveUp") else (),
        }
        return [
            _Stream(kind, partition, newer_than(kind, wanted.namespace, start), start)
            for kind, partitions in kinds.items()
            for partition in partitions
        ]

    async def _read_on(self, stream: _Stream) -> list[Record]:
        prefix = stream_prefix(stream.kind, self._wanted.namespace)
        page = await measured(
            "scan", self._store.scan(stream.partition, prefix, after=stream.after, limit=stream.limit)
        )
        stream.after, stream.newest = page.last or "", -1 if page.last is None else time_of(page.last)
        stream.limit = min(4 * stream.limit, _LARGEST_READ)
        if stream.kind == LETTER_INDEX:
            return await self._letters_in(stream.partition, page)
        if stream.newest < self._kept_since:
            stream.newest = -1
        return await self._records_in(page)

    async def _records_in(self, page: Page) -> list[Record]:
        found: list[Record] = []
        decoded = 0
        for block in page.of(HistoryBlock):
            self._bytes += len(block.records)
            if block.namespace_uid == self._uid and (records := rows.records_in(block, self._searched)):
                found += (
                    each for each in records if self._is_wanted(each) and each.finished_at >= self._kept_since
                )
                if (decoded := decoded + len(block.records)) > _BLOCKS_WITHOUT_PAUSE:
                    decoded = 0
                    await asyncio.sleep(0)  # Timers share this loop.
        return found

    async def _letters_in(self, partition: int, page: Page) -> list[Record]:
        self._bytes += 1024 * len(page.rows)  # A row costs more to read than its size suggests.
        if not (listed := [each for each in page.of(LetterIndex) if self._is_wanted(each.record)]):
            return []
        entries = await measured("load", self._store.load_many(partition, {each.key for each in listed}))
        listed = [each for each in listed if edits.shows_letters(entries.get(each.key), self._uid)]
        self._payload_bytes |= {each.record: each.payload_bytes for each in listed}
        self._being_sent |= {each.replay.letter.id for each in entries.values() if each.replay}
        return [each.record for each in listed]

    def _is_wanted(self, record: Record) -> bool:
        return (record.finished_at < self._start[0] or _order(record) < self._start) and matches(
            record, self._wanted, self._store.service_id
        )

    async def _with_letters(self, records: list[Record]) -> tuple[list[Found], int]:
        """Those whose payloads fit, and how many of the records that accounts for."""
        sizes = accumulate(self._payload_bytes.get(each, 0) for each in records)
        records = records[: 1 + sum(size < _MAX_PAYLOAD_BYTES for size in sizes)]
        ids = defaultdict(list)
        for record in filter(self._payload_bytes.__contains__, records):
            key = record.key_in(self._wanted.namespace)
            ids[self._store.partition_of(key)].append(letter_id(key, record.scheduled_at, record.tick))
        fetched = await asyncio.gather(*(measured("load", self._store.fetch(*each)) for each in ids.items()))
        letters = {
            row.record: Found(row.record, row.payload, row.queued or row.id in self._being_sent)
            for row in chain(*fetched)
            if isinstance(row, DeadLetter)
        }
        # A letter that has gone since its index was read is left out.
        kept = (each for each in records if each.outcome != "GaveUp" or each in letters)
        return [letters.get(each) or Found(each) for each in kept], len(records)


def _newest(records: list[Record], count: int) -> list[Record]:
    """Newest first, but only by time, since `_order` is slow. So all that tie with the last are kept too."""
    records.sort(key=attrgetter("finished_at"), reverse=True)
    oldest = records[count - 1].finished_at if len(records) > count else 0
    return list(takewhile(lambda record: record.finished_at >= oldest, records))


def _order(record: Record) -> _Order:
    # Names can be long, and a cursor travels in a URL.
    names = digest(record.actor_type, record.actor_id, record.name)[:16]
    return record.finished_at, record.scheduled_at, names, record.tick, record.outcome


def _before(time: int) -> _Order:
    """Sorts between the records that finished before this time and the rest."""
    return time, -(2**62), "", 0, ""
