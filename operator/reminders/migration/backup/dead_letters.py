"""The lines that an export has for a page of entries, with their dead letters.

An export is no snapshot, so it holds no count of a reminder's letters. An import counts what it adds.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from reminders.migration.backup.lines import Content, WithLetters
from reminders.model import letters
from reminders.model.entry import ReminderEntry
from reminders.model.ledger import EXTRA, DeadLetter, Record, letters_of
from reminders.model.ticks import Timetable
from reminders.parts import in_parts
from reminders.stores.backend import Page
from reminders.stores.base import ReminderStore

# An import holds a batch of lines in memory, so these keep one about as small as a reminder's own.
_IN_A_LINE, _BYTES_IN_A_LINE = 32, 64 * 1024
_READS_AT_ONCE = 16
_PAGE = 200


async def lines_of(
    store: ReminderStore, entries: Sequence[ReminderEntry], now: int
) -> AsyncIterator[Content]:
    for entry in entries:
        if entry.letters is None:
            yield entry
    others = [entry for entry in entries if entry.letters]
    for start in range(0, len(others), _READS_AT_ONCE):
        some = others[start : start + _READS_AT_ONCE]
        pages = await asyncio.gather(*(_page(store, entry, "") for entry in some))
        for entry, page in zip(some, pages, strict=True):
            async for line in _lines_of_one(store, entry, page, now):
                yield line


async def _lines_of_one(
    store: ReminderStore, entry: ReminderEntry, page: Page, now: int
) -> AsyncIterator[Content]:
    bare, written = replace(entry, letters=None), False
    while True:
        # One that was given up after the entry was read is still owed there, and will fire again.
        found = (
            each for each in page.of(DeadLetter) if each.key == entry.key and not owes(entry, each.record)
        )
        marked = (replace(each, queued=letters.is_replayed(entry, each)) for each in found)
        for part in in_parts(
            marked, lambda each: each.stored_bytes, most=_IN_A_LINE, most_bytes=_BYTES_IN_A_LINE
        ):
            yield WithLetters(bare, part, continued=written)
            written = True
        if page.last is None:
            break
        page = await _page(store, entry, page.last)
    if written:
        return
    # They have gone since the entry was read, and whatever took them has changed that too.
    current = await store.load(entry.key)
    if current == entry:
        current = letters.forget(entry, now)
    async for line in lines_of(store, [current] if current else [], now):
        yield line


async def _page(store: ReminderStore, entry: ReminderEntry, after: str) -> Page:
    if not entry.has_letters:
        return Page([], None)
    return await store.scan(store.partition_of(entry.key), letters_of(entry.key), after=after, limit=_PAGE)


def owes(entry: ReminderEntry, record: Record) -> bool:
    at = record.scheduled_at
    if record.tick == EXTRA:
        return at in entry.extras
    return bool(entry.overtaken_at(at)) or Timetable(entry).owes(at)
