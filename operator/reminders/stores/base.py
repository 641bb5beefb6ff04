"""`ReminderStore`, which the rest of the operator calls: a backend, and what is the same for all of them."""

import heapq
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Self

from reminders.model.entry import ReminderEntry
from reminders.model.identity import ReminderKey, partition_of_row, row_ids
from reminders.parts import in_parts
from reminders.stores import rows
from reminders.stores.backend import Backend, Change, Page, Position
from reminders.stores.errors import StoreRefused
from reminders.stores.tally import Totals

# Format 2 adds optional fields to rows, which a release that knows only format 1 would drop.
FORMAT = 2
DEFAULT_SERVICE_ID = "reminders"

# Names of settings. The installation's id follows its reminders through a migration or an export.
INSTALLATION = "installation"
RECEIPTS = "imported/"
MIGRATION = "migration"
# How many partitions there were before a migration first split them.
SPLIT_FROM = "split-from"
# A running 0.1.0 never reads the format again. But it reads the migration's record every second and before
# it takes a fence, and stops if that is not JSON. So an upgrade puts this in front of the record.
LOCKOUT = "format 2;"


class ReminderStore(Backend):
    default_partitions = 32

    def __init__(
        self, *, service_id: str = DEFAULT_SERVICE_ID, partitions: int | None = None, create: bool = True
    ) -> None:
        """`partitions` is for a new store; an existing one has its own count, and refuses another."""
        self.service_id = service_id
        self.partitions = partitions or self.default_partitions
        # As it was when the store was opened or last upgraded. Opening never changes it.
        self.format = FORMAT
        self._asked_partitions = partitions
        self._create = create
        self._expected = False
        # By the number of partitions, how many each of the original ones has been split into.
        self._parts: dict[int, int] = {}

    async def open(self) -> None:
        try:
            await self._connect()
            await self._check_layout()
        except BaseException:
            await self.close()
            raise

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @property
    def migrating(self) -> bool:
        """True while there are two stores. Few settings are carried from the old one to the new."""
        return False

    async def upgrade(self) -> None:
        """Move to the current format, and stop earlier releases that are running. It is safe to repeat."""
        while (found := await self._read_format()) < FORMAT:
            record = await self.setting(MIGRATION)
            if await self.swap_setting(MIGRATION, record, LOCKOUT + (record or "").removeprefix(LOCKOUT)):
                await self.swap_setting("format", str(found), str(FORMAT))
        self.format = FORMAT

    def inherit_layout(self, other: "ReminderStore") -> None:
        """Before `open`: a new store gets the other's format, and its partitions if none were asked for."""
        self.partitions = self._asked_partitions or other.partitions
        self.format = other.format

    def expected(self) -> Self:
        """Before `open`: refuse a service id that the store has never seen, rather than find it empty."""
        self._create, self._expected = False, True
        return self

    async def ensure_setting(self, name: str, initial: str) -> str:
        """The setting's value, after setting it to `initial` if it had none."""
        while (value := await self.setting(name)) is None:
            await self.swap_setting(name, None, initial)
        return value

    def partition_of(self, key: ReminderKey) -> int:
        return partition_of_row(row_ids(key)[0], self.partitions)

    async def load(self, key: ReminderKey) -> ReminderEntry | None:
        return (await self.load_many(self.partition_of(key), [key])).get(key)

    async def load_many(
        self, partition: int, keys: Iterable[ReminderKey]
    ) -> dict[ReminderKey, ReminderEntry]:
        entries = await self.fetch(partition, [id for key in keys for id in row_ids(key)])
        return {entry.key: entry for entry in rows.entries_among(entries)}

    async def history_partitions(self, partition: int) -> range:
        """Where its actors' history is. When a partition is split, each block goes to any of the parts."""
        if (count := self.partitions) not in self._parts:
            self._parts[count] = count // int(await self.setting(SPLIT_FROM) or count)
        first = partition - partition % self._parts[count]
        return range(first, first + self._parts[count])

    def totals(self, partition: int) -> Totals:
        """About what a partition holds, if this process owns it and the store keeps count."""
        return {}

    async def load_due(self, now: int, limit: int) -> list[ReminderEntry]:
        """The entries that have been due the longest at `now`, in Unix milliseconds."""
        oldest: list[ReminderEntry] = []
        for partition in range(self.partitions):
            for lane, first in (await self.lanes(partition)).items():
                start: Position | None = Position(first)
                found: list[ReminderEntry] = []
                while start and start.due <= now and len(found) < limit:
                    page = await self.read_lane(partition, lane, start=start, until=now, limit=limit)
                    found, start = found + page.entries, page.rest
                oldest = heapq.nsmallest(limit, oldest + found, key=lambda entry: (entry.due, entry.id))
        return oldest

    async def pages(self, partition: int, prefix: str = "", *, size: int = 200) -> AsyncIterator[Page]:
        after: str | None = ""
        while after is not None:
            page = await self.scan(partition, prefix, after=after, limit=size)
            yield page
            after = page.last

    async def save(self, entry: ReminderEntry) -> None:
        await self.overwrite(self.partition_of(entry.key), {entry.key: entry})

    async def remove(self, key: ReminderKey) -> None:
        await self.overwrite(self.partition_of(key), {key: None})

    async def overwrite(
        self,
        partition: int,
        entries: Mapping[ReminderKey, ReminderEntry | None],
        *,
        only_if_absent: bool = False,
    ) -> None:
        async def commits() -> Iterable[list[Change]]:
            stored = await self.load_many(partition, entries)
            wanted = (key for key in entries if not (only_if_absent and key in stored))
            return self.batches(Change(stored.get(key), entries[key]) for key in wanted)

        await self.write_directly(partition, commits)

    async def write_directly(
        self, partition: int, commits: Callable[[], Awaitable[Iterable[list[Change]]]]
    ) -> None:
        """Write from outside the operator. It takes the fence; a running owner takes it back and reloads.

        `commits` is called once the fence is ours, so what it reads stays true.
        """
        [seen] = await self.fences([partition])
        fence = seen.taken_by(f"direct-write-{uuid.uuid4()}")
        await self.commit(seen, fence)
        for batch in await commits():
            await self.commit(fence, fence := fence.advanced(), batch)
        # If it had an owner, that one may still be firing. A fence that stays held makes the next one wait.
        if not seen.holder:
            await self.commit(fence, fence.released())

    def batches(self, changes: Iterable[Change]) -> Iterable[list[Change]]:
        """Split changes into commits that the backend accepts."""
        real = (change for change in changes if change.before or change.after)
        return in_parts(real, self.size_of, most=self.commit_limit, most_bytes=self.commit_bytes)

    def size_of(self, change: Change) -> int:
        """What it counts towards `commit_bytes`."""
        old, new, size = change.before, change.after, len(change.row)
        if not (old and self.counts_old_rows):
            return size
        old_size = len(rows.encode(old))
        return max(size, old_size) if new and new.id == old.id else size + old_size

    async def _check_layout(self) -> None:
        if self._expected and await self.setting("format") is None:
            raise StoreRefused(f"the store has nothing under the service id {self.service_id!r}")
        self.format = await self._read_format()
        self.partitions = int(await self.ensure_setting("partitions", str(self.partitions)))
        if self._asked_partitions not in (None, self.partitions):
            raise StoreRefused(
                f"the store has {self.partitions} partitions, not {self._asked_partitions}; "
                "only a migration changes their number"
            )

    async def _read_format(self) -> int:
        if (found := int(await self.ensure_setting("format", str(self.format)))) > FORMAT:
            raise StoreRefused(
                f"the store has format {found}, and this release reads up to {FORMAT}; upgrade the operator"
            )
        return found
