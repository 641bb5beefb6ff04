"""Stores what a partition has changed in memory, in groups, one group at a time."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from itertools import islice

from reminders.engine import writes
from reminders.engine.commit_pacer import LONGEST_WAIT
from reminders.engine.fence import HeldFence
from reminders.engine.history_writer import HistoryWriter
from reminders.engine.lanes import Lanes, Spawn
from reminders.engine.ports import NotOwner
from reminders.engine.shared import Shared
from reminders.engine.slot import Reply, Slot, Waiter
from reminders.engine.writes import Write
from reminders.logs import about
from reminders.model.identity import ReminderKey
from reminders.stores.backend import Change
from reminders.stores.errors import WriteRejected
from reminders.tasks import Wakeup, resolve

log = logging.getLogger(__name__)

# Seconds. No attempt starts while a change has waited longer than this, which bounds what a crash repeats.
MAX_UNSTORED = 2.0
# A larger group would hold up the timers.
_HEAVIEST_GROUP = 256
_RETRY_REJECTED_EVERY = 1.0
# Each costs two commits if it is rejected again, and the successor is waiting.
_REJECTED_TRIED_AT_RELEASE = 4


class Committer:
    def __init__(
        self,
        index: int,
        shared: Shared,
        fence: HeldFence,
        history: HistoryWriter,
        lanes: Lanes,
        spawn: Spawn,
        on_stored: Callable[[list[Slot]], None],
        on_caught_up: Callable[[], None],
    ) -> None:
        """`on_stored` also gets slots whose edits were undone. `on_caught_up` follows an overdue group."""
        # Progress that the store rejects stays in memory and is tried again. Meanwhile it does not fire.
        self.rejected: dict[ReminderKey, Slot] = {}
        self._index = index
        self._store, self._clock = shared.store, shared.clock
        self._reports, self._pacer = shared.reports, shared.pacer
        self._fence = fence
        self._history = history
        self._lanes = lanes
        self._spawn = spawn
        self._on_stored = on_stored
        self._on_caught_up = on_caught_up
        self._task: asyncio.Task[None] | None = None
        self._retrying: asyncio.Task[None] | None = None
        # Held for each commit, since old blocks of history are removed between those of a group.
        self._turn = asyncio.Lock()
        self._released = False
        self._waiting: dict[Slot, None] = {}
        # Of the slots that wait, until the group is urgent: all together, and by lane.
        self._weight = 0
        self._lane_weights: dict[str | None, int] = {}
        self._urgent = self._releasing = self._probing = False
        self._hurried = Wakeup()
        # When the oldest change was made, of those that wait and of the group that is being committed.
        self._waiting_since = self._group_since = math.inf
        self._postponed_until = -math.inf

    @property
    def unstored_for(self) -> float:
        """How long the oldest change has waited; negative if there is none."""
        return self._clock.monotonic() - min(self._group_since, self._waiting_since)

    @property
    def overdue(self) -> bool:
        return self.unstored_for >= MAX_UNSTORED

    def add(self, slot: Slot) -> None:
        if not self._waiting:
            self._waiting_since = self._clock.monotonic()
        if not self._urgent and (slot.waiters or self._fills_the_group(slot)):
            self._hurry()
        self._waiting[slot] = None
        if self._task is None:
            self._start()

    def answer_when_stored(self, slot: Slot, waiter: Waiter) -> None:
        """A refusal waits as well, since the entry that it rests on may never be stored."""
        if slot.is_stored and not slot.waiters and self._fence.confirmed:
            resolve(waiter.reply, waiter.answer)
        else:
            slot.waiters.append(waiter)
            self.add(slot)

    def when_stored(self, slot: Slot) -> Reply:
        reply: Reply = asyncio.get_running_loop().create_future()
        self.answer_when_stored(slot, Waiter(reply, None, slot.entry, slot.steps))
        return reply

    async def store_blocks(self, changes: Sequence[Change]) -> None:
        """Change or remove blocks of history, apart from any group. It raises NotOwner or WriteRejected."""
        outcome: Exception | None = NotOwner()

        async def commit() -> None:
            nonlocal outcome
            try:
                for batch in self._store.batches(changes):
                    async with self._turn:
                        if self._released:
                            return
                        await self._fence.commit(list(self._history.give_up(batch)))
                outcome = None
            except WriteRejected as error:
                outcome = error

        # A task of the partition's, since a commit that has begun must go on if the caller is cancelled.
        await asyncio.wait([self._spawn(commit())])
        if outcome:
            raise outcome

    def probe(self) -> None:
        """Commit now, even if nothing has changed."""
        self._probing = True
        self._hurry()
        self._start()

    def postpone(self) -> None:
        self._postponed_until = self._clock.monotonic() + LONGEST_WAIT

    async def release(self) -> None:
        """Store what is left and free the fence. Nothing may be added any more."""
        self._releasing = True
        self._waiting |= dict.fromkeys(islice(self.rejected.values(), _REJECTED_TRIED_AT_RELEASE))
        if self._retrying:
            self._retrying.cancel()
        self._hurry()
        await self._start()

    def _fills_the_group(self, slot: Slot) -> bool:
        if slot not in self._waiting:
            self._weight += slot.weight
            self._lane_weights[slot.lane] = self._lane_weights.get(slot.lane, 0) + slot.weight
        return (
            self._weight >= _HEAVIEST_GROUP
            or slot.must_be_stored
            or self._lanes.is_held_up(slot.lane, self._lane_weights.get(slot.lane, 0))
        )

    def _start(self) -> asyncio.Task[None]:
        self._task = self._task or self._spawn(self._commit_groups())
        return self._task

    def _hurry(self) -> None:
        if not self._urgent:
            self._urgent = True
            self._hurried.set()

    def _rest(self) -> float:
        turn = self._pacer.wait_for(self._index, self._store.partitions)
        return max(turn, self._postponed_until - self._clock.monotonic())

    async def _commit_groups(self) -> None:
        while self._waiting or self._releasing or self._probing:
            if not self._urgent and (rest := self._rest()) > 0:
                self._hurried.clear()
                await self._hurried.wait(rest)
            slots, release, urgent = list(self._waiting), self._releasing, self._urgent
            self._waiting, self._lane_weights = {}, {}
            self._weight, self._urgent, self._releasing = 0, False, False
            self._group_since, self._waiting_since = self._waiting_since, math.inf
            started = self._clock.monotonic()
            await self._commit(slots, release=release)
            if not urgent:
                self._pacer.committed(started)
            if release:
                break  # Only retries of rejected progress can have been added since.
            overdue, self._group_since = self.overdue, math.inf
            if overdue:
                self._on_caught_up()
        self._task = None

    async def _commit(self, slots: list[Slot], *, release: bool) -> None:
        changed = [slot for slot in slots if not slot.is_stored]
        unchanged = [Write(slot) for slot in slots if slot.is_stored] if len(changed) < len(slots) else []
        batches = self._batches(changed)
        # With nothing to write, an edit still needs to know that the fence holds.
        if not batches and (release or self._probing or not self._fence.confirmed):
            batches = [[]]
        self._probing = False
        while batches:
            batch = batches.pop(0)
            # The successor is waiting, so the last changes and the release share a commit.
            releasing = release and not batches
            try:
                await self._commit_batch(batch, releasing=releasing)
            except WriteRejected as error:
                blamed, others = writes.split(batch, error.rows)
                batches[:0] = others
                for write in blamed:
                    batches += self._reject(write, error)
                if releasing and not batches:
                    batches.append([])
            else:
                self._acknowledge(batch)
        if unchanged:
            self._acknowledge(unchanged)

    async def _commit_batch(self, batch: list[Write], *, releasing: bool) -> None:
        async with self._turn:
            blocks = await self._history.pack(batch)
            changes = [change for write in batch for change in write.changes] + blocks
            await (self._fence.release if releasing else self._fence.commit)(changes)
            self._history.stored(blocks)
            self._released = releasing

    def _batches(self, slots: list[Slot]) -> list[list[Write]]:
        together: list[Write] = []
        alone: list[list[Write]] = []
        for slot in slots:
            write = Write(slot)
            try:
                write.encode()
            except Exception as error:
                alone += self._reject(write, WriteRejected(f"the entry cannot be encoded: {error}"))
                continue
            if self.rejected and slot.key in self.rejected:
                alone.append([write])
            else:
                together.append(write)
        return [*writes.batches(self._store, together), *alone]

    def _acknowledge(self, batch: list[Write]) -> None:
        for write in batch:
            slot = write.slot
            slot.stored = write.entry
            if write.steps:
                for step in write.steps:
                    self._reports.stored(slot.key, step)
                slot.drop_steps(len(write.steps))
            if slot.waiters:
                for waiter in slot.waiters[: write.waiters]:
                    resolve(waiter.reply, waiter.answer)
                del slot.waiters[: write.waiters]
            if self.rejected and slot.key in self.rejected:
                del self.rejected[slot.key]
                self._retry_one()  # The store may have recovered.
        self._on_stored([write.slot for write in batch])

    def _reject(self, write: Write, error: WriteRejected) -> list[list[Write]]:
        """Undo the slot's edits, or else hold its progress. Returns what is left to store of it."""
        slot = write.slot
        if write.waiters or slot.key not in self.rejected:
            log.warning("write_rejected", extra=about(slot.key, error=str(error)))
        if write.waiters:
            # Edits that came during the commit were made on top of these, so they fail too.
            slot.entry, slot.steps, slot.alarm = slot.waiters[0].entry, slot.waiters[0].steps, None
            while slot.waiters:
                resolve(slot.waiters.pop().reply, error)
            self._on_stored([slot])
            return [] if slot.is_stored else self._batches([slot])
        self.rejected[slot.key] = slot
        self._retrying = self._retrying or self._spawn(self._retry_rejected())
        return []

    async def _retry_rejected(self) -> None:
        while self.rejected:
            await asyncio.sleep(_RETRY_REJECTED_EVERY)
            self._retry_one()
        self._retrying = None

    def _retry_one(self) -> None:
        """They take turns, so that however many there are, they cost the other reminders little."""
        if key := next(iter(self.rejected), None):
            slot = self.rejected[key] = self.rejected.pop(key)
            self.add(slot)
