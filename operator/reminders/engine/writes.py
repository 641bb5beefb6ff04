"""What a commit takes from a slot, and how the slots that wait are divided among commits."""

from collections.abc import Collection, Iterable, Iterator

from reminders.engine.slot import Slot
from reminders.model.ledger import HISTORY, Record
from reminders.model.steps import LetterChange
from reminders.stores import rows
from reminders.stores.backend import Change
from reminders.stores.base import ReminderStore


class Write:
    """All of it goes into one commit. The slot may change meanwhile, so this notes how much is covered."""

    __slots__ = ("changes", "entry", "records", "slot", "steps", "waiters")

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.entry = slot.entry
        self.steps = slot.steps
        self.waiters = len(slot.waiters)
        self.changes: tuple[Change, ...] = ()
        self.records: tuple[Record, ...] = ()
        for step in slot.steps:
            self.records += step.records

    def encode(self) -> None:
        if self.entry is not self.slot.stored:
            self.changes = (Change(self.slot.stored, self.entry),)
        if self.steps and (letters := [each for step in self.steps for each in step.letters]):
            self.changes += tuple(_rows_of(letters))


def batches(store: ReminderStore, writes: Iterable[Write]) -> Iterator[list[Write]]:
    batch: list[Write] = []
    namespaces: set[str] = set()
    rows_left, bytes_left = store.commit_limit, store.commit_bytes
    for write in writes:
        size = len(rows.encode(write.records)) if write.records else 0
        for change in write.changes:
            size += store.size_of(change)
        # Each namespace's records take a row, and this write's may be the first.
        if (len(write.changes) >= rows_left or size > bytes_left) and batch:
            yield batch
            batch, namespaces, rows_left, bytes_left = [], set(), store.commit_limit, store.commit_bytes
        batch.append(write)
        rows_left -= len(write.changes)
        bytes_left -= size
        if write.records and write.slot.key.namespace not in namespaces:
            namespaces.add(write.slot.key.namespace)
            rows_left -= 1
    if batch:
        yield batch


def split(rejected: list[Write], blamed_rows: Collection[str]) -> tuple[list[Write], list[list[Write]]]:
    """The writes that are known to be at fault, and the commits in which to try the others."""
    blamed: list[Write] = []
    others: list[Write] = []
    history = any(row.startswith(HISTORY) for row in blamed_rows)
    for write in rejected:
        at_fault = (history and write.records) or any(
            each.after and each.after.id in blamed_rows for each in write.changes
        )
        (blamed if at_fault or len(rejected) == 1 else others).append(write)
    if blamed:
        return blamed, [others] if others else []
    return [], [others[: len(others) // 2], others[len(others) // 2 :]]


def _rows_of(changes: list[LetterChange]) -> Iterator[Change]:
    """A commit may name a row only once, so changes to one letter are joined."""
    joined: dict[str, LetterChange] = {}
    for change in changes:
        id = next(filter(None, change)).id
        joined[id] = LetterChange(joined.get(id, change).before, change.after)
    for before, after in joined.values():
        if before != after:
            yield Change(before, after)
        if (old := before and before.index_row) != (new := after and after.index_row):
            yield Change(old, new)
