"""The lanes of one partition that are in memory, and a note of those for which there is no room.

A namespace may have any number of actor types, and so of lanes. Once an account has too many, a lane with no
slots is forgotten, and only the earliest due time of all such lanes is kept. When that comes within the
horizon, a sweep lists the namespace's lanes in the store and brings back those that are due.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from heapq import heappop, heappush

from reminders.engine.lane import END, SOON, Account, Lane, Owner
from reminders.engine.memory import MemoryBudget
from reminders.engine.read_ahead import ReadAhead
from reminders.engine.slot import Slot, size_of, weight_of
from reminders.model.entry import ReminderEntry
from reminders.model.identity import lane_of
from reminders.model.schedule import NEVER
from reminders.stores.backend import ID_SUFFIX, Position
from reminders.stores.base import ReminderStore
from reminders.stores.calls import until_answered

_PAGE = 500
# By one sweep, which holds their names meanwhile.
_MOST_RESTORED = 2000
_HOLDS_UP_A_LANE = 16

# Starts a task that ends with its partition, and whose failure closes the partition.
Spawn = Callable[[Coroutine[None, None, None]], asyncio.Task[None]]


@dataclass(slots=True)
class _Forgotten:
    """The forgotten lanes of one origin and namespace: either those that have a pod, or those that do not."""

    # None of their rows is due before this.
    due: int = NEVER
    # The last lane that the sweep has dealt with, and what `due` will be once it has come to the end.
    after: str = ""
    next_due: int = NEVER
    sweeping: bool = False


class Lanes:
    def __init__(
        self,
        index: int,
        store: ReminderStore,
        read_ahead: ReadAhead,
        memory: MemoryBudget,
        spawn: Spawn,
        owner: Owner,
        refill: Callable[[Lane], None],
    ) -> None:
        """`refill` queues a lane to be read, if that is needed."""
        self._index = index
        self._store = store
        self._read_ahead = read_ahead
        self._memory = memory
        self._spawn = spawn
        self._owner = owner
        self._refill = refill
        self._lanes: dict[str, Lane] = {}
        # By the prefix of the lanes' names, and whether they have a pod.
        self._forgotten: dict[tuple[str, bool], _Forgotten] = {}

    def __iter__(self) -> Iterator[Lane]:
        return iter(self._lanes.values())

    def forgotten_dues(self) -> Iterator[int]:
        return (each.due for each in self._forgotten.values())

    def forgotten_with_pods(self) -> Iterator[tuple[str, int]]:
        """Namespaces, each with a time before which none of those lanes is due."""
        return ((prefix[2:-1], each.due) for (prefix, routable), each in self._forgotten.items() if routable)

    def of_row(self, row: str) -> Lane:
        lane = self.named(lane_of(row))
        return lane.children.get(row[:-ID_SUFFIX], lane) if lane.children else lane

    def named(self, name: str) -> Lane:
        if (lane := self._lanes.get(name)) is None:
            account = self._memory.account_for(name)
            forgotten = self._forgotten.get(_group(name, account)) if self._forgotten else None
            lane = self._add(Lane(name, self._owner, account, Position(forgotten.due) if forgotten else END))
        return lane

    def has_yet_to_read(self, row: str, due: int) -> bool:
        """True only if the row's lane is in memory and will come to this time, as it does for most writes."""
        lane = self._lanes.get(lane_of(row))
        return lane is not None and not lane.children and lane.frontier.due < due

    def is_held_up(self, name: str | None, unstored: int) -> bool:
        """Whether rows that are due soon need the room that so many slots keep until they are stored."""
        if (lane := self._lanes.get(name or "")) is None:
            return False
        if lane.account.waiting and not lane.account.has_room:
            return True
        enough = unstored >= _HOLDS_UP_A_LANE or 2 * unstored >= len(lane.slots)
        return enough and lane.unread.due <= self._read_ahead.clock.now() + SOON

    def join(self, slot: Slot, lane: Lane, entry: ReminderEntry) -> None:
        left = self.leave(slot)
        slot.weight, slot.size = weight_of(entry), size_of(entry)
        lane.add(slot)
        self._memory.charge(lane, slot.size)
        if left and left is not lane:
            self.settle(left)

    def leave(self, slot: Slot) -> Lane | None:
        """Refund the slot. The lane that it was in is returned, and must be settled."""
        self.resize(slot, 0)
        if slot.lane is None:
            return None
        (lane := self._lanes[slot.lane]).remove(slot)
        return lane

    def resize(self, slot: Slot, size: int) -> None:
        if slot.lane is not None:
            self._memory.charge(self._lanes[slot.lane], size - slot.size)
        elif size != slot.size:
            self._memory.charge_edit(slot.key.namespace, size - slot.size)
        slot.size = size

    def split(self, parent: Lane, row: str) -> Lane:
        """A lane for this row's actor alone."""
        name = row[:-ID_SUFFIX]
        parent.children[name] = self._add(
            Lane(name, self._owner, parent.account, parent.unread, parent=parent)
        )
        return parent.children[name]

    def settle(self, lane: Lane, *, scarce: bool = False) -> None:
        """After a change to a lane: drop it if it is not needed, or else have it read if it must be.

        `scarce`: it can wait, so drop it once half of the places are taken, to leave some for the sweeps.
        """
        account, due = lane.account, lane.frontier.due <= self._read_ahead.horizon
        if self._lanes.get(lane.name) is not lane:
            return
        # Merging a child that is due would put its parent's frontier behind slots that have their timers.
        stays = not lane.idle or (due and lane.parent and lane.parent.slots)
        if not stays and (
            (lane.parent and not due)
            or (scarce and len(account.lanes) > account.max_lanes // 2)
            or self._is_surplus(account, due=due)
        ):
            self._drop(lane)
        elif due:
            self._refill(lane)
        if account.waiting:
            self._memory.reads.wake(account)

    def advance(self) -> None:
        for lane in list(self._lanes.values()):
            if lane.frontier is END and lane.idle and lane.name in self._lanes:
                self._drop(lane)
            else:
                self.settle(lane, scarce=lane.frontier.due > self._read_ahead.horizon)
        for group in self._forgotten:
            self._start_sweep(group)

    async def find(self) -> None:
        """At a takeover, before anything is written."""
        async for name, first in self.listing():
            if name not in self._lanes:
                self._restore(name, first, self._memory.account_for(name), gave_way_at=0)

    async def listing(self, prefix: str = "", after: str = "") -> AsyncGenerator[tuple[str, int], None]:
        """The stored lanes whose names have this prefix, each with a time no later than its first entry's."""
        after = after or prefix
        while True:
            page = await until_answered(
                "lanes", partial(self._store.lanes, self._index, after=after, limit=_PAGE)
            )
            for after, first in page.items():
                if not after.startswith(prefix):
                    return
                yield after, first
            if len(page) < _PAGE:
                return

    def close(self) -> None:
        self._memory.on_reroute.discard(self._reroute)
        lanes, self._lanes = self._lanes.values(), {}
        for lane in lanes:
            self._memory.close(lane)
        for lane in lanes:
            if lane.is_reading:
                self._memory.reads.return_permit(lane)
            # The void tickets of other lanes may still refer to it.
            lane.slots.clear()

    def _is_surplus(self, account: Account, *, due: bool, more: int = 0) -> bool:
        """However many lanes an account has, each partition may keep one in line, so that all move on."""
        if len(account.lanes) + more <= account.max_lanes:
            return False
        return not due or len(account.waiting.get(self._owner, ())) + more > 1

    def _add(self, lane: Lane) -> Lane:
        self._lanes[lane.name] = lane
        self._memory.open(lane)
        return lane

    def _drop(self, lane: Lane) -> None:
        del self._lanes[lane.name]
        self._memory.close(lane)
        if parent := lane.parent:
            del parent.children[lane.name]
            parent.frontier = min(parent.frontier, lane.frontier)
            self.settle(parent)
        elif lane.frontier is not END:
            self._forget(_group(lane.name, lane.account), lane.frontier.due)

    def _forget(self, group: tuple[str, bool], due: int) -> None:
        if (forgotten := self._forgotten.get(group)) is None:
            forgotten = self._forgotten[group] = _Forgotten()
            self._memory.on_reroute.add(self._reroute)
        forgotten.due, forgotten.next_due = min(forgotten.due, due), min(forgotten.next_due, due)

    def _restore(self, name: str, first: int, account: Account, *, gave_way_at: int) -> bool:
        if self._is_surplus(account, due=first <= self._read_ahead.horizon, more=1):
            self._forget(_group(name, account), first)
            return False
        self.settle(self._add(Lane(name, self._owner, account, Position(first), gave_way_at=gave_way_at)))
        return True

    def _reroute(self, namespace: str) -> None:
        """A forgotten lane may have gained a pod, or lost it."""
        for (prefix, routable), forgotten in list(self._forgotten.items()):
            if prefix[2:-1] == namespace:
                self._forget((prefix, not routable), forgotten.due)
                self._start_sweep((prefix, True))

    def _start_sweep(self, group: tuple[str, bool]) -> None:
        forgotten = self._forgotten[group]
        if forgotten.due <= self._read_ahead.horizon and not forgotten.sweeping:
            forgotten.sweeping = True
            self._spawn(self._sweep(group, forgotten))

    async def _sweep(self, group: tuple[str, bool], forgotten: _Forgotten) -> None:
        if not forgotten.after:
            forgotten.next_due = NEVER
        if group[1]:
            await self._restore_oldest(group)
        elif not await self._restore_next_page(group, forgotten):
            forgotten.sweeping = False
            return
        self._forgotten[group] = _Forgotten(forgotten.next_due)
        if forgotten.next_due == NEVER:
            del self._forgotten[group]

    async def _restore_oldest(self, group: tuple[str, bool]) -> None:
        """Lanes with a pod are all looked at. If not all fit, those that have waited longest go first."""
        oldest: list[tuple[int, str]] = []
        async for name, first in self.listing(group[0]):
            if self._account_if_forgotten(name, group):
                heappush(oldest, (-first, name))
                if len(oldest) > _MOST_RESTORED:
                    self._forget(group, -heappop(oldest)[0])
        for negated, name in sorted(oldest, reverse=True):
            self._look_at(name, -negated, group)

    async def _restore_next_page(self, group: tuple[str, bool], forgotten: _Forgotten) -> bool:
        """Lanes with no pod cannot fire, so they get one page at a time. True at the end of the last."""
        seen = 0
        async with aclosing(self.listing(group[0], forgotten.after)) as listing:
            async for name, first in listing:
                if not self._look_at(name, first, group):
                    return False
                forgotten.after, seen = name, seen + 1
                if seen == _PAGE:
                    return False
        return True

    def _account_if_forgotten(self, name: str, group: tuple[str, bool]) -> Account | None:
        account = None if name in self._lanes else self._memory.account_for(name)
        return account if account and _group(name, account) == group else None

    def _look_at(self, name: str, first: int, group: tuple[str, bool]) -> bool:
        """Bring back a lane that a sweep has found, if it is due. False if there is no room for it."""
        if not (account := self._account_if_forgotten(name, group)):
            return True
        if first > self._read_ahead.horizon:
            self._forget(group, first)
            return True
        # The lane may have been written to, and forgotten, since it was listed.
        first = min(first, self._forgotten[group].next_due)
        return self._restore(name, first, account, gave_way_at=self._read_ahead.clock.now())


def _group(lane: str, account: Account) -> tuple[str, bool]:
    return f"{lane[:2]}{account.tenant.name}/", account.destination is not None
