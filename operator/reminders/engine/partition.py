"""One partition, from waiting for its fence to releasing or losing it. Taking it again makes a new object."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from enum import Enum, auto

from msgspec.structs import replace

from reminders import metrics
from reminders.engine.committer import Committer
from reminders.engine.drafts import Drafts
from reminders.engine.drain import Drain
from reminders.engine.editor import Editor
from reminders.engine.fence import FENCE_WINDOW, HeldFence
from reminders.engine.handover_list import HandoverList
from reminders.engine.history_writer import HistoryWriter
from reminders.engine.inherited import InheritedAttempts
from reminders.engine.ledger_reader import LedgerEdit, LedgerReader
from reminders.engine.letter_tender import LetterTender
from reminders.engine.ports import NotOwner
from reminders.engine.quarantine import Quarantine
from reminders.engine.shared import Shared
from reminders.engine.slot import Alarm, Reply, Slot, still_valid
from reminders.engine.trimmer import Trimmer
from reminders.engine.window import Window
from reminders.logs import about
from reminders.model.edits import Edit
from reminders.model.entry import ReminderEntry
from reminders.model.identity import ReminderKey
from reminders.model.steps import Step
from reminders.model.ticks import Firing
from reminders.stores.backend import Change, Fence
from reminders.stores.calls import OpenCall, open_calls
from reminders.stores.errors import Fenced, StoreError
from reminders.tasks import Wakeup

log = logging.getLogger(__name__)

RELEASE_TIMEOUT = 3.0
# Two machines' clocks do not run at quite the same rate.
_TAKEOVER_WAIT = FENCE_WINDOW * 1.05


class State(Enum):
    """A partition goes through these in order. It may skip some, and may close at any point."""

    IDLE = auto()  # Another replica may still hold the fence.
    TAKING = auto()
    WAITING_OUT_FENCE = auto()  # The last owner did not release it, and may still be firing.
    SERVING = auto()
    DRAINING = auto()  # No attempt starts, but edits go on.
    RELEASING = auto()
    CLOSED = auto()


class Partition:
    def __init__(self, index: int, shared: Shared) -> None:
        store, clock = shared.store, shared.clock
        self.index = index
        self.state = State.IDLE
        self.window = Window(index, store, shared.timers, shared.read_ahead, shared.memory, self._spawn)
        self.since = clock.monotonic()
        self.fence = HeldFence(store, clock, shared.replicas, self.unpark)
        history = HistoryWriter(index, store, clock, shared.admission)
        self.committer = Committer(
            index, shared, self.fence, history, self.window.lanes, self._spawn, self._stored, self.unpark
        )
        self.quarantine = Quarantine(clock)
        handover_list = HandoverList(store, index)
        self.inherited = InheritedAttempts(handover_list, shared, self._spawn, self.update, self._actor_freed)
        self.drain = Drain(index, shared, handover_list, self.inherited)
        drafts, ledger = (
            Drafts(store, clock, shared.admission, self.inherited, history),
            LedgerReader(index, store),
        )
        self.editor = Editor(clock, self.window, self.committer, drafts, ledger, self._spawn)
        self.trimmer = Trimmer(
            index, store, clock, shared.ledger, shared.reports, self.update, self.store_blocks
        )
        self.tender = LetterTender(clock, self.update)
        self._shared = shared
        self._wanted = True
        self._parked: list[Alarm] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._loops: set[asyncio.Task[None]] = set()
        self._changed = Wakeup()
        self._closed: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    @property
    def epoch(self) -> int:
        return self.fence.epoch

    @property
    def editable(self) -> bool:
        # An actor may reschedule from inside the very firing that a drain is waiting for.
        return self.state is State.SERVING or self.state is State.DRAINING

    @property
    def firing(self) -> bool:
        return self.state is State.SERVING and self.fence.confirmed

    @property
    def busy(self) -> bool:
        return bool(self.drain.attempts or self._tasks - self._loops)

    async def run(self, on_taken: Callable[[], object]) -> None:
        """Return once the partition is released, lost or not wanted. Raise the error if one closed it."""
        self._loops.add(self._spawn(self._go_through_states(on_taken)))
        try:
            if error := await self._closed:
                raise error
        except Fenced:
            # Without an epoch it was never ours: the fence moved between our reading and our swapping it.
            if self.epoch:
                self._log("partition_lost")
                if await self.fence.went_back():
                    self._shared.on_fence_went_back(self.index)
        except Exception:
            log.exception("partition_failed", extra={"partition": self.index, "epoch": self.epoch})
            raise
        finally:
            self.close()

    def assign(self, *, wanted: bool) -> None:
        self._wanted = wanted
        self._changed.set()
        if self.state is State.IDLE and not wanted:
            self.close()

    def close(self, error: Exception | None = None) -> None:
        """Stop at once, and drop what is in memory. The next owner starts from the store."""
        self.state = State.CLOSED
        for task in self._tasks:
            task.cancel()
        self.editor.close()
        self.window.close()
        if not self._closed.done():
            self._closed.set_result(error)

    def update(self, key: ReminderKey, edit: Edit | LedgerEdit) -> Reply:
        if not self.editable:
            raise NotOwner
        reply: Reply = self._closed.get_loop().create_future()
        self.editor.submit([(key, edit, reply)])
        return reply

    async def store_blocks(self, changes: Sequence[Change]) -> None:
        if not self.editable:
            raise NotOwner
        await self.committer.store_blocks(changes)

    def store_calls(self) -> list[OpenCall]:
        return open_calls(self._tasks)

    def holds(self, key: ReminderKey) -> bool:
        """Whether this reminder must wait, perhaps for long, while the partition's others may fire."""
        return (
            self.inherited.holds(key)
            or key in self.committer.rejected
            or self.quarantine.holds(key)
            or self._shared.departure.holds(key)
        )

    def may_fire(self, entry: ReminderEntry) -> bool:
        return (
            self.state is State.SERVING
            and not self.holds(entry.key)
            and self._shared.admission.admits(self.index, entry)
            and not self._shared.clock.doubt()
            # A store may answer reads while its writes fail, so also stop when commits are overdue.
            and not self.committer.overdue
            and self.fence.confirmed
        )

    def may_tend(self, key: ReminderKey) -> bool:
        """Work on dead letters sends nothing, so it needs no admission."""
        ready = self.state is State.SERVING and not self._shared.clock.doubt()
        return ready and not self.holds(key) and not self.tender.holds(key)

    def park(self, alarm: Alarm) -> None:
        """Keep an alarm that may not fire now, until something has happened that may allow it."""
        self._parked.append(alarm)
        if len(self._parked) > 2 * len(self.window) + 64:
            self._parked = still_valid(self._parked)

    def unpark(self) -> None:
        while self._parked and self.state is State.SERVING:
            self._shared.timers.rearm(self._parked.pop())

    def count_due(self, slot: Slot, entry: ReminderEntry) -> None:
        if slot.counted != entry.due and entry.backoff is None and entry.finished_at is None:
            slot.counted = entry.due
            metrics.DUE.value += 1

    def start_attempt(self, slot: Slot, firing: Firing) -> None:
        slot.alarm, slot.in_flight = None, firing
        self.drain.attempts[slot] = 0.0  # The time-out is known when it is sent.

    def end_attempt(self, slot: Slot, step: Step) -> None:
        if (sent := slot.in_flight) and not sent.entry.belongs_to(
            self._shared.admission.namespace_uid(slot.key.namespace)
        ):
            step = replace(step, records=())  # Its namespace has gone, and another may have the name.
        slot.in_flight = None
        del self.drain.attempts[slot]
        self.record(slot, step)
        if self.state is State.DRAINING:
            self.drain.attempt_ended.set()

    def set_aside(self, slot: Slot, error: Exception) -> None:
        """Working on one reminder has raised an exception. It waits, and the others go on."""
        fields = self._shared.reports.about(slot.in_flight) if slot.in_flight else about(slot.key)
        log.error("reminder_failed", extra=fields, exc_info=error)
        self.quarantine.add(slot.key)
        try:
            if slot.in_flight:
                self.end_attempt(slot, Step(slot.entry))
            elif self.window.get(slot.key) is slot:
                self.record(slot, Step(slot.entry))
        except Exception as second:
            self.close(second)

    def record(self, slot: Slot, step: Step) -> None:
        """Progress takes effect at once, and is stored with the next group."""
        if self.editable:
            slot.alarm = None
            if step.records or step.letters:
                slot.steps += (step,)
            if step.entry is not slot.entry or slot.steps:
                slot.entry = step.entry
                self.committer.add(slot)
            self.window.place(slot)

    def announce(self, slot: Slot) -> None:
        if slot.stored is not None and slot.stored.source is not None:
            for listener in self._shared.listeners:
                try:
                    listener.entry_changed(slot.stored)
                except Exception:
                    log.exception("reminder_failed", extra=about(slot.key))

    async def _go_through_states(self, on_taken: Callable[[], object]) -> None:
        found = await self._wait_until_free()
        self.state = State.TAKING
        await self.fence.take(found, self._shared.identity)
        on_taken()
        self._loops.add(self._spawn(self._check_fence()))
        if found.holder:
            self.state = State.WAITING_OUT_FENCE
        # The last owner may fire a little longer, but it can write nothing, so reading need not wait.
        wait_until = self._shared.clock.monotonic() + _TAKEOVER_WAIT
        loading = self._spawn(self.inherited.load())
        await self.window.find_lanes()
        await loading
        if found.holder:
            await asyncio.sleep(wait_until - self._shared.clock.monotonic())
        if self._wanted:
            await self._serve(handed_over=not found.holder)
            self.state = State.DRAINING
            # The last replies can be stored with the release, which would otherwise wait behind their commit.
            self.committer.postpone()
            await self.drain.run(self.epoch)
        self.state = State.RELEASING
        await self.editor.finish()
        await self.committer.release()
        self._log("partition_released")
        self.close()

    async def _wait_until_free(self) -> Fence:
        shared = self._shared
        # A holder that is alive gets the time to drain, and no more.
        deadline = shared.clock.monotonic() + shared.drain_timeout + RELEASE_TIMEOUT
        patient_until = None
        while True:
            found, read_at = await shared.takeovers.read(self.index)
            if found.holder not in ("", shared.identity) and shared.probe.lately_down:
                # Its holder may seem unfit only because it is a moment later to find the store back.
                patient_until = patient_until or shared.clock.monotonic() + FENCE_WINDOW
                if read_at < patient_until:
                    continue
            if shared.replicas.may_take("" if read_at > deadline else found.holder):
                return found

    async def _serve(self, *, handed_over: bool) -> None:
        for listener in self._shared.listeners:
            listener.partition_taken(self.index, handed_over=handed_over)
        self.state = State.SERVING
        self.window.advance()
        self.unpark()
        self._log("partition_taken")
        self._loops.add(self._spawn(self._check_index()))
        self._loops.add(self._spawn(self.trimmer.run()))
        self._spawn(self.inherited.follow())
        while self._wanted:
            await self._changed.wait()

    async def _check_fence(self) -> None:
        while True:
            self.fence.check(*await self._shared.checks.read(self.index))

    async def _check_index(self) -> None:
        while True:
            await asyncio.sleep(self._shared.read_ahead.every)
            if self._shared.store.index_lags and self.state is State.SERVING:
                with suppress(StoreError):
                    await self.window.find_late_entries()

    def _actor_freed(self) -> None:
        self.drain.attempt_ended.set()
        self.unpark()

    def _stored(self, slots: list[Slot]) -> None:
        self.quarantine.lift(slots)
        for slot in slots:
            self.announce(slot)
            # A slot that had nothing to write may have left memory meanwhile.
            if self.window.get(slot.key) is slot:
                self.window.place(slot)

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self._closed.get_loop().create_task(work))
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.close(error)

    def _log(self, event: str) -> None:
        log.info(event, extra={"partition": self.index, "epoch": self.epoch})
