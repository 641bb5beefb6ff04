"""Finds the rows that a selection means, a page at a time."""

from itertools import product
from typing import Annotated

import msgspec

from reminders.model import edits
from reminders.model.entry import ReminderEntry
from reminders.model.forecast import is_due_between
from reminders.model.identity import ORIGINS, Origin, row_prefix
from reminders.model.status import phase_of
from reminders.protocol.operations import Selection
from reminders.service.cursors import decode_cursor, encode_cursor
from reminders.service.due_index import lanes_due, read_due
from reminders.service.partitions import partitions_of
from reminders.stores.backend import Position
from reminders.stores.base import ReminderStore
from reminders.stores.calls import measured

# However little a filter lets through, one page takes no more than this.
_MAX_SCANS, _MAX_ROWS, _MAX_PAYLOAD_BYTES = 256, 5000, 1024 * 1024
_SCAN_SIZE = 200

# Which of the (origin, partition) pairs to go on in, and after which row.
_Step = Annotated[int, msgspec.Meta(ge=0)]
_Row = Annotated[str, msgspec.Meta(pattern="^[-a-z0-9/]{0,200} ?\\Z")]
_Cursor = tuple[_Step, _Row]
# In the index of due times: which pair, which lane, and from which due time and row.
_DueCursor = tuple[_Step, _Row, Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)], _Row]


async def read_page(
    store: ReminderStore, selection: Selection, namespace_uid: str, *, limit: int, cursor: str | None
) -> tuple[list[ReminderEntry], str | None]:
    if selection.due_before is not None and selection.actor is None:
        return await _read_due_page(store, selection, namespace_uid, limit=limit, cursor=cursor)
    step, after = decode_cursor(cursor, _Cursor) if cursor else (0, "")
    steps = [(origin, partition) for origin in ORIGINS for partition in partitions_of(selection.actor, store)]
    found: list[ReminderEntry] = []
    rows = size = 0
    for _ in range(_MAX_SCANS):
        if step >= len(steps) or len(found) >= limit or rows >= _MAX_ROWS or size >= _MAX_PAYLOAD_BYTES:
            break
        origin, partition = steps[step]
        scan = store.scan(partition, prefix_of(selection, origin), after=after, limit=_SCAN_SIZE)
        page = await measured("scan", scan)
        entries, last = page.entries, page.last
        rows += len(entries)
        size += sum(entry.payload_bytes for entry in entries)
        found += (
            entry for entry in entries if edits.shown(entry, namespace_uid) and is_selected(entry, selection)
        )
        if len(found) > limit:
            del found[limit:]
            last = found[-1].id
        step, after = (step + 1, "") if last is None else (step, last)
    return found, encode_cursor(step, after) if step < len(steps) else None


async def _read_due_page(
    store: ReminderStore, selection: Selection, namespace_uid: str, *, limit: int, cursor: str | None
) -> tuple[list[ReminderEntry], str | None]:
    first_step, first_lane, due, row = decode_cursor(cursor, _DueCursor) if cursor else (0, "", 0, "")
    before = selection.due_before or 0
    found: list[ReminderEntry] = []
    scans = rows = size = 0
    for step, (origin, partition) in enumerate(product(ORIGINS, range(store.partitions))):
        if step < first_step:
            continue
        resumed = first_lane if step == first_step else ""
        async for lane, first in lanes_due(store, partition, prefix_of(selection, origin), before, resumed):
            start: Position | None = Position(due, row) if lane == resumed else first
            while start:
                if (
                    len(found) >= limit
                    or scans >= _MAX_SCANS
                    or rows >= _MAX_ROWS
                    or size >= _MAX_PAYLOAD_BYTES
                ):
                    return found, encode_cursor(step, lane, *start)
                entries, start = await read_due(store, partition, lane, start, before=before)
                scans, rows = scans + 1, rows + len(entries)
                size += sum(entry.payload_bytes for entry in entries)
                found += (
                    each
                    for each in entries
                    if edits.shown(each, namespace_uid) and is_selected(each, selection)
                )
                if len(found) > limit:
                    start = Position(found[limit].due or 0, found[limit].id)
                    del found[limit:]
    return found, None


def prefix_of(selection: Selection, origin: Origin) -> str:
    return row_prefix(origin, selection.namespace, *selection.actor or (selection.actor_type, None))


def is_selected(entry: ReminderEntry, selection: Selection) -> bool:
    return (
        selection.actor in (None, entry.key[1:3])
        and selection.actor_type in (None, entry.key.actor_type)
        and (selection.phase is None or selection.phase == phase_of(entry))
        and selection.gave_up in (None, entry.last_gave_up is not None)
        and (
            (selection.due_since is None and selection.due_before is None)
            or is_due_between(entry, selection.due_since, selection.due_before)
        )
    )
