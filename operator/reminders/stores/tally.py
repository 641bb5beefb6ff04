"""What one partition stores for each namespace, kept up to date from its owner's commits. It does no I/O.

A namespace's entries are counted under its name, and each kind of its ledger's rows under their prefix.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from reminders.model.spec import Document
from reminders.stores import rows
from reminders.stores.backend import Change, Fence, Page


class Usage(NamedTuple):
    rows: int
    # Of their JSON. A database needs more, for its indexes and its pages.
    bytes: int


Totals = dict[str, Usage]
_NOTHING = Usage(0, 0)


class SavedTally(Document, frozen=True):
    """A setting's value. It is exact for as long as the fence has this epoch and sequence, if ever it was."""

    partitions: int
    at: tuple[int, int]
    exact: bool
    totals: Totals


def add(totals: Totals, account: str, count: int, size: int) -> None:
    old = totals.pop(account, _NOTHING)
    if (new := Usage(old.rows + count, old.bytes + size)) != _NOTHING:
        totals[account] = new


def add_changes(totals: Totals, changes: Iterable[Change]) -> None:
    for prefix, some in groupby(changes, _prefix_changed):
        count = size = 0
        for change in some:
            count += (change.after is not None) - (change.before is not None)
            size += len(change.row) - (len(rows.encode(change.before)) if change.before else 0)
        if prefix:
            add(totals, _account_of(prefix), count, size)


def sum_of(parts: Iterable[Totals]) -> Totals:
    """Namespaces with no rows are left out. So are those with fewer, as an estimate may have."""
    totals: Totals = {}
    for part in parts:
        for account, usage in part.items():
            add(totals, account, *usage)
    return {name: Usage(each.rows, max(0, each.bytes)) for name, each in totals.items() if each.rows > 0}


class Tally:
    def __init__(self, fence: Fence, partitions: int) -> None:
        """`fence` is as it was before the first commit that this will be told of."""
        self.fence, self.partitions = fence, partitions
        # A partition whose fence was never written is empty.
        self.exact = self.loaded = fence.sequence == 0
        self.saved: SavedTally | None = None
        # The changes of a commit that has begun. A read may or may not show them.
        self.in_flight: Sequence[Change] = ()
        # A recount has got as far as this id.
        self.cursor = ""
        self._began_at = fence.epoch, fence.sequence
        self._base: Totals = {}
        self._changes: Totals = {}
        self._recounted: Totals = {}
        # While a page is being read, the sizes of the rows that are committed meanwhile; zero if removed.
        self._overtaking: dict[str, int] | None = None

    @property
    def totals(self) -> Totals:
        return sum_of([self._base, self._changes])

    def to_save(self) -> SavedTally:
        return SavedTally(self.partitions, (self.fence.epoch, self.fence.sequence), self.exact, self.totals)

    def load(self, saved: SavedTally | None) -> None:
        """Start from what an earlier owner saved. If commits came after that, it is only an estimate."""
        self.loaded = True
        if saved and not self.exact and saved.partitions == self.partitions and saved.at <= self._began_at:
            self._base, self.exact = saved.totals, saved.exact and saved.at == self._began_at

    def committed(self, after: Fence, changes: Sequence[Change]) -> None:
        self.fence, self.in_flight = after, ()
        add_changes(self._changes, changes)
        if self.exact:
            return
        for change in changes:
            if old := change.before:
                self._recount_changed(old.id, -1, len(rows.encode(old)))
            if new := change.after:
                self._recount_changed(new.id, 1, len(change.row))

    def begin_page(self) -> None:
        self._overtaking = {}

    def end_page(self, page: Page | None) -> int:
        """Count the rows from the cursor on, as of the last commit that has ended. Returns their bytes."""
        overtaking, self._overtaking = self._overtaking or {}, None
        if page is None:
            return 0
        sizes = {row.id: len(rows.encode(row)) for row in page.rows} | overtaking
        for change in self.in_flight:
            if change.after:
                sizes[change.after.id] = 0
            if change.before:
                sizes[change.before.id] = len(rows.encode(change.before))
        for row, size in sizes.items():
            if size and row > self.cursor and (page.last is None or row <= page.last):
                add(self._recounted, _account_of(row), 1, size)
        if page.last is None:
            self._base, self._changes, self.exact = self._recounted, {}, True
        self.cursor = page.last or ""
        return sum(sizes.values())

    def _recount_changed(self, row: str, sign: int, size: int) -> None:
        if row <= self.cursor:
            add(self._recounted, _account_of(row), sign, sign * size)
        elif self._overtaking is not None:
            self._overtaking[row] = size if sign > 0 else 0


def _prefix_changed(change: Change) -> str:
    """The row's kind and namespace, each with its slash."""
    return row.id[: row.id.index("/", 2) + 1] if (row := change.after or change.before) else ""


def _account_of(row: str) -> str:
    kind, namespace, _ = row.split("/", 2)
    return namespace if kind in ("a", "r") else f"{kind}/{namespace}"
