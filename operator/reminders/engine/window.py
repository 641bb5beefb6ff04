"""The part of a partition that is in memory: what is about to fire, and what is yet to be recorded.

Each lane has a frontier, and every stored entry that is not in memory lies at or past it. Only entries before
the frontier get a timer, so a lane fires in order. Reading moves the frontier on; evicting pulls it back.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from reminders.engine.lane import END, Lane
from reminders.engine.lanes import Lanes, Spawn
from reminders.engine.memory import MemoryBudget
from reminders.engine.read_ahead import ReadAhead
from reminders.engine.slot import Slot, size_of, weight_of
from reminders.engine.timers import Timers
from reminders.model.entry import ReminderEntry
from reminders.model.identity import ReminderKey
from reminders.model.schedule import NEVER
from reminders.retry import retry
from reminders.stores.backend import DuePage, Position
from reminders.stores.base import ReminderStore
from reminders.stores.calls import OpenCall, log_failure, measured, until_answered
from reminders.stores.errors import StoreError
from reminders.tasks import resolve

# The actors that a lane may hold, or the weight if it is one actor's. An actor is split off at a quarter.
LANE_BUDGET = 64
_MAX_CHILDREN = 32
# A partition whose reads hang holds no more than this many of the permits that all partitions share.
_READS_AT_ONCE = 4
# Lanes whose reads are being retried do not count towards that, unless there are more than this.
_FAILED_READS = 12
# Seconds after a retry that failed too. It doubles for as long as they do.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.125, 1.0
_CHANGED_HANDS = "the partition changed hands; the write may or may not be stored"

# A page, and the keys that left memory while it was read.
_Read = tuple[DuePage, set[ReminderKey]]


class Window:
    def __init__(
        self,
        index: int,
        store: ReminderStore,
        timers: Timers,
        read_ahead: ReadAhead,
        memory: MemoryBudget,
        spawn: Spawn,
    ) -> None:
        self._index = index
        self._store = store
        self._timers = timers
        self._read_ahead = read_ahead
        self._memory = memory
        self._spawn = spawn
        self._slots: dict[ReminderKey, Slot] = {}
        self.lanes = Lanes(index, store, read_ahead, memory, spawn, self, self._refill)
        self._evictions: dict[int, set[ReminderKey]] = {}
        self._reads = self._failed_reads = 0
        self._retrying, self._pause = asyncio.Lock(), _FIRST_PAUSE
        self._closed = False

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def may_read(self) -> bool:
        return self._reads < _READS_AT_ONCE + min(self._failed_reads, _FAILED_READS) and not self._closed

    def get(self, key: ReminderKey) -> Slot | None:
        return self._slots.get(key)

    def entries(self) -> list[ReminderEntry | None]:
        """One for each slot. None is an entry whose removal is not yet stored."""
        return [slot.entry for slot in self._slots.values()]

    def next_unread(self, now: int) -> int:
        dues = chain((lane.frontier.due for lane in self.lanes), self.lanes.forgotten_dues())
        return min((due for due in dues if due > now), default=NEVER)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for slot in self._slots.values():
            if slot.lane is None:
                self.lanes.resize(slot, 0)
            if slot.alarm:
                slot.empty()
            for waiter in slot.waiters:
                resolve(waiter.reply, StoreError(_CHANGED_HANDS))
        self.lanes.close()

    async def load(self, keys: list[ReminderKey], then: Callable[[Slot], None]) -> None:
        """Call `then` with each key's slot, except for keys that left memory during the read."""
        with self._reading() as evicted:
            stored = await until_answered("load", partial(self._store.load_many, self._index, keys))
            for key in keys:
                if key in self._slots or key not in evicted:
                    then(self._slots.get(key) or self._add_slot(key, stored.get(key)))

    async def find_lanes(self) -> None:
        await self.lanes.find()

    async def find_late_entries(self) -> None:
        """Where the store's index lags, an entry can turn up behind the frontier."""
        async for name, first in self.lanes.listing():
            if first <= self._read_ahead.horizon and self._memory.account_for(name).has_room:
                parent = self.lanes.named(name)
                for lane in (parent, *parent.children.values()):
                    await self._find_late(lane, Position(first))

    def advance(self) -> None:
        """The horizon has moved."""
        self.lanes.advance()

    def place(self, slot: Slot) -> None:
        """Give a slot its timer, or let it leave memory if it is stored and not due soon."""
        entry = slot.entry
        if self._closed:
            return
        if slot.waiters:
            size = (size_of(entry) if entry else 0) + (size_of(slot.stored) if slot.stored else 0)
            return self.lanes.resize(slot, size)
        if slot.in_flight or slot.reading or (slot.steps and slot.must_be_stored):
            return
        if entry is not None and entry.due is not None and entry.due <= self._read_ahead.horizon:
            lane = self.lanes.of_row(entry.id)
            if lane.frontier > (entry.due, entry.id) < lane.reading_from:
                if slot.alarm is None:
                    self._timers.arm(slot, entry.due)
                    if slot.lane != lane.name or slot.size != size_of(entry):
                        self.lanes.join(slot, lane, entry)
                        self._fit(self._split_off(lane, entry), entry.due, slot.size)
                return
        slot.alarm = None
        if slot.is_stored:
            self._evict(slot)

    def read(self, lane: Lane) -> None:
        lane.reading_from, lane.frontier, lane.gave_way_at = lane.frontier, END, 0
        lane.account.reads += 1
        self._reads += 1
        self._memory.charge(lane, reserved := lane.account.page_bytes)
        self._spawn(self._read(lane, reserved))

    def shed(self, lane: Lane, enough: Callable[[], bool], *, keep: int) -> None:
        armed = sorted(
            (slot.alarm.due, slot.entry.id, slot) for slot in lane.slots if slot.alarm and slot.entry
        )
        while len(armed) > keep and not enough():
            due, id, slot = armed.pop()
            lane.frontier = min(lane.frontier, Position(due, id))
            if slot.counted == due:
                lane.counted = max(lane.counted, Position(due, id))
            self.place(slot)

    def give_way(self, lane: Lane) -> None:
        self._memory.reads.remove(lane)
        lane.gave_way_at = self._read_ahead.clock.now()
        self.shed(lane, lambda: False, keep=0)
        self.lanes.settle(lane, scarce=True)

    @contextmanager
    def _reading(self) -> Iterator[set[ReminderKey]]:
        """Collects the keys that leave memory meanwhile: what a read says of those may be out of date."""
        evicted: set[ReminderKey] = set()
        self._evictions[id(evicted)] = evicted
        try:
            yield evicted
        finally:
            del self._evictions[id(evicted)]

    def _add_slot(self, key: ReminderKey, stored: ReminderEntry | None) -> Slot:
        slot = self._slots[key] = Slot(self._index, key, stored, stored)
        return slot

    def _evict(self, slot: Slot) -> None:
        del self._slots[slot.key]
        for evicted in self._evictions.values():
            evicted.add(slot.key)
        left, entry = self.lanes.leave(slot), slot.entry
        slot.empty()
        if entry and entry.due is not None and not self.lanes.has_yet_to_read(entry.id, entry.due):
            lane = self.lanes.of_row(entry.id)
            if (entry.due, entry.id) < lane.frontier:
                lane.frontier = Position(entry.due, entry.id)
            if lane is not left:
                self.lanes.settle(lane)
        if left:
            self.lanes.settle(left)

    def _split_off(self, lane: Lane, entry: ReminderEntry) -> Lane:
        """Give the entry's actor a lane of its own if it has a backlog, and return the entry's lane."""
        actor = entry.key.actor_id
        weight = lane.actors.get(actor, 0)
        if weight <= LANE_BUDGET // 4 or weight <= weight_of(entry):
            return lane
        if lane.parent or len(lane.children) >= _MAX_CHILDREN:
            return lane
        child = self.lanes.split(lane, entry.id)
        for slot in [slot for slot in lane.slots if slot.key.actor_id == actor]:
            self.lanes.join(slot, child, slot.entry or entry)
        self.lanes.settle(child)
        return child

    def _fit(self, lane: Lane, due: int, added: int) -> None:
        """A lane has grown other than by a read, and so without asking for room."""
        account, size = lane.account, lane.size - added
        if lane.load > 2 * LANE_BUDGET:
            self.shed(lane, lambda: lane.load <= LANE_BUDGET, keep=1)
        elif account.used > account.limit or due > account.reach(self._read_ahead.clock.now()):
            self.shed(lane, lambda: lane.size <= size, keep=int(len(account.holding) == 1))

    def _refill(self, lane: Lane) -> None:
        if lane.load <= LANE_BUDGET // 2 and not lane.is_reading:
            self._memory.reads.add(lane)

    async def _page(self, lane: Lane, start: Position) -> _Read:
        reach = max(start.due, lane.account.reach(self._read_ahead.clock.now()))
        with self._reading() as evicted:
            page = await self._store.read_lane(
                self._index,
                (lane.parent or lane).name,
                start=start,
                until=min(self._read_ahead.horizon, reach),
                limit=LANE_BUDGET,
                max_bytes=lane.account.page_bytes,
                only=lane.name if lane.parent else "",
                skip=tuple(lane.children),
            )
        return page, evicted

    async def _read(self, lane: Lane, reserved: int) -> None:
        next_page = partial(self._page, lane, lane.reading_from)
        with OpenCall("read_lane"):
            try:
                (entries, rest), evicted = await measured("read_lane", next_page())
            except StoreError:
                # Retries may go on for ever, so they give back what all partitions share.
                self._memory.charge(lane, -reserved)
                reserved, self._failed_reads = 0, self._failed_reads + 1
                self._memory.reads.return_permit(lane)
                (entries, rest), evicted = await retry(
                    partial(self._try_again, next_page),
                    on=StoreError,
                    on_first_failure=partial(log_failure, "read_lane"),
                )
                self._failed_reads -= 1
        self._memory.charge(lane, -reserved)
        lane.frontier = min(lane.frontier, rest or END)
        fresh = [entry for entry in entries if entry.key not in self._slots and entry.key not in evicted]
        added = self._add_page(lane, fresh)
        lane.reading_from = END
        lane.account.reads -= 1
        self._reads -= 1
        self._memory.reads.return_permit(lane)
        for entry in added:
            self._split_off(lane, entry)
        self.lanes.settle(lane)

    async def _try_again(self, next_page: Callable[[], Awaitable[_Read]]) -> _Read:
        """Lanes take turns at one try each, so a store that is down gets few, and a bad lane blocks none."""
        async with self._retrying:
            try:
                read = await measured("read_lane", next_page())
            except StoreError:
                await asyncio.sleep(self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                raise
            self._pause = _FIRST_PAUSE
            return read

    async def _find_late(self, lane: Lane, start: Position) -> None:
        while lane.load <= LANE_BUDGET // 2 and lane.account.has_room:
            (entries, rest), evicted = await measured("read_lane", self._page(lane, start))
            with self._reading() as shed:
                for entry in entries:
                    if not (entry.key in self._slots or entry.key in evicted or entry.key in shed):
                        self.place(self._add_slot(entry.key, entry))
            # A page may end early, among the rows that it skips.
            if rest is None or rest.due > self._read_ahead.horizon or rest >= lane.unread:
                return
            start = rest

    def _add_page(self, lane: Lane, entries: list[ReminderEntry]) -> list[ReminderEntry]:
        added: list[ReminderEntry] = []
        for entry in entries:
            # Its actor may have been split off during the read.
            if entry.due is None or (lane.children and self.lanes.of_row(entry.id) is not lane):
                continue
            position = Position(entry.due, entry.id)
            full = lane.load >= LANE_BUDGET * 3 // 2 or lane.account.used >= lane.account.limit
            if position >= lane.frontier or (added and full):
                lane.frontier = min(lane.frontier, position)
                break
            slot = self._add_slot(entry.key, entry)
            if position <= lane.counted:
                slot.counted = entry.due
            self._timers.arm(slot, entry.due)
            self.lanes.join(slot, lane, entry)
            added.append(entry)
        return added
