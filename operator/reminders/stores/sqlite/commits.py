"""Applies many partitions' commits in one statement, and fails only those that are at fault."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from reminders.model.entry import ReminderEntry
from reminders.model.identity import lane_of
from reminders.model.ledger import HistoryBlock
from reminders.stores import rows
from reminders.stores.backend import Change, Fence
from reminders.stores.errors import Fenced, StoreError, StoreFull, WriteRejected
from reminders.stores.sqlite import statements
from reminders.stores.sqlite.database import Database, NoRoom
from reminders.stores.sqlite.volume import Room

_PAGE = 4096
# At worst a row takes this many times its size. That is in a table without a rowid, where a row of more than
# a quarter of a page takes a whole page more.
_MOST_OVERHEAD = 5
_FULL = "the SQLite volume is full, and its reserve is kept for writes that add nothing"


class Commit(NamedTuple):
    before: Fence
    after: Fence
    changes: Sequence[Change]
    # Of the new rows' JSON.
    size: int
    # False for a store of format 1, which earlier releases may still read.
    payloads_apart: bool

    def arguments(self, entries: bytearray) -> tuple[object, ...]:
        """Its part of `statements.COMMIT`. It adds its rows to `entries`, where SQL counts from 1."""
        before = len(entries)
        saved: dict[str, tuple[str, int | None, int, int]] = {}
        # None removes one.
        payloads: dict[str, str | None] = {}
        for change in self.changes:
            if (old := change.before) and rows.large_payload(old):
                payloads.setdefault(old.id, None)
            if new := change.after:
                row = change.row
                if self.payloads_apart and (large := rows.large_payload(new)):
                    payloads[new.id] = (payload := bytes(large)).decode()
                    row = statements.APART + row.replace(payload, statements.GAP, 1)
                saved[new.id] = lane_of(new.id), new.due, len(entries) - before + 1, len(row)
                entries += row
        removed = [old.id for change in self.changes if (old := change.before) and old.id not in saved]
        fences = map(rows.to_text, (Fence(self.before.partition), self.before, self.after))
        return self.before.partition, *fences, removed, saved, payloads, before + 1, len(entries) - before


class CommitWriter:
    def __init__(
        self, database: Database, service_id: str, fences: Callable[[Sequence[int]], Awaitable[list[Fence]]]
    ) -> None:
        self._database = database
        self._service_id = service_id
        self._fences = fences

    async def write(self, commits: list[Commit]) -> list[Exception | None]:
        try:
            await self._check_room(commits)
            entries = bytearray()
            group = rows.to_text([commit.arguments(entries) for commit in commits])
            await self._database.write(statements.COMMIT, (self._service_id, group, entries))
        except (Fenced, WriteRejected, NoRoom) as error:
            if len(commits) > 1:
                # One commit aborts the whole statement, so find out which it was.
                return [(await self.write([commit]))[0] for commit in commits]
            return [_error_for(commits[0], error)]
        except StoreError as error:
            return [error] * len(commits)
        return [None] * len(commits)

    async def _check_room(self, commits: list[Commit]) -> None:
        room = self._database.room
        if sum(_MOST_OVERHEAD * each.size + _PAGE * len(each.changes) for each in commits) <= min(room):
            return
        if too_much := frozenset(_beyond(room, (change for each in commits for change in each.changes))):
            fence = commits[0].before
            # A commit that was applied already, or has lost its fence, must get that answer instead.
            if len(commits) > 1 or await self._fences([fence.partition]) == [fence]:
                raise StoreFull(_FULL, too_much)


def _beyond(room: Room, changes: Iterable[Change]) -> Iterator[str]:
    """The ids of the new rows for which the room does not last."""
    taken = 0
    for change in changes:
        # A row that is only a little longer than before may still split its page.
        size = len(change.row) + _PAGE
        if change.after is None:
            continue
        if isinstance(change.after, HistoryBlock):
            limit = room.history
        elif _adds(change):
            size, limit = min(size, _MOST_OVERHEAD * len(change.row)), room.additions
        elif _lengthens(change):
            limit = room.progress
        else:
            continue
        if taken + size > limit:
            yield change.after.id
        else:
            taken += size


def _lengthens(change: Change) -> bool:
    """A cancel does not count. It lengthens an entry that has dead letters, and only until they are gone."""
    old, new = change.before, change.after
    if not (old and isinstance(new, ReminderEntry)) or (new.letters and new.letters.cancelled):
        return False
    return len(change.row) > len(rows.encode(old))


def _adds(change: Change) -> bool:
    """Progress does not count, and nor does history, which is trimmed when space is short."""
    old, new = change.before, change.after
    if isinstance(old, ReminderEntry) and isinstance(new, ReminderEntry):
        return len(new.spec.payload) > len(old.spec.payload)
    return old is None and not isinstance(new, HistoryBlock)


def _error_for(commit: Commit, error: Exception) -> Exception:
    entries = sum(isinstance(change.before or change.after, ReminderEntry) for change in commit.changes)
    adds = any(each.after and _adds(each) for each in commit.changes)
    if isinstance(error, NoRoom) and (entries > 1 or (not entries and commit.changes) or adds):
        # Fewer changes need less of the log. A single one that adds nothing must wait for room instead.
        return StoreFull(_FULL)
    if isinstance(error, WriteRejected) and not commit.changes:
        return StoreError(str(error))
    return error
