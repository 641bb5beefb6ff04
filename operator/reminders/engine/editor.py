"""Applies edits to a partition's reminders, in the order in which they came for each."""

import asyncio
import math
from collections.abc import Iterable
from itertools import islice

from reminders.engine.committer import Committer
from reminders.engine.drafts import Drafts
from reminders.engine.lanes import Spawn
from reminders.engine.ledger_reader import LedgerEdit, LedgerReader
from reminders.engine.ports import Clock, NotOwner
from reminders.engine.slot import Reply, Slot, Waiter
from reminders.engine.window import Window
from reminders.model.edits import Edit
from reminders.model.identity import ReminderKey
from reminders.model.steps import Step
from reminders.stores.errors import StoreError
from reminders.tasks import resolve

_LOAD_LIMIT = 200
# Seconds. By now requests time out and leave their edits behind, so more of them would pile up without limit.
_STUCK_AFTER = 8.0

Request = tuple[ReminderKey, Edit | LedgerEdit, Reply]


class Editor:
    def __init__(
        self,
        clock: Clock,
        window: Window,
        committer: Committer,
        drafts: Drafts,
        ledger: LedgerReader,
        spawn: Spawn,
    ) -> None:
        self._clock = clock
        self._window = window
        self._committer = committer
        self._drafts = drafts
        self._ledger = ledger
        self._spawn = spawn
        self._unloaded: dict[ReminderKey, list[Request]] = {}
        self._loading: asyncio.Task[None] | None = None
        self._load_started = math.inf
        # An edit that is reading the ledger, and those that wait behind it.
        self._reading: dict[ReminderKey, tuple[asyncio.Task[None], list[Request]]] = {}

    def submit(self, requests: Iterable[Request]) -> None:
        writes_stuck = self._committer.unstored_for > _STUCK_AFTER
        reads_stuck = self._clock.monotonic() - self._load_started > _STUCK_AFTER
        for request in requests:
            key, _, reply = request
            if writes_stuck:
                resolve(reply, _stuck("taking this partition's writes"))
            elif self._reading and key in self._reading:
                self._reading[key][1].append(request)
            elif key not in self._unloaded and (slot := self._window.get(key)):
                self._apply(slot, [request])
            elif reads_stuck:
                resolve(reply, _stuck("answering this partition's reads"))
            else:
                self._unloaded.setdefault(key, []).append(request)
        if self._unloaded and self._loading is None:
            self._loading = self._spawn(self._load())

    async def finish(self) -> None:
        """Wait until every edit that was submitted has been applied."""
        while task := self._loading or next((task for task, _ in self._reading.values()), None):
            await task

    def close(self) -> None:
        for requests in (*self._unloaded.values(), *(each for _, each in self._reading.values())):
            for _, _, reply in requests:
                resolve(reply, NotOwner())

    async def _load(self) -> None:
        while keys := list(islice(self._unloaded, _LOAD_LIMIT)):
            self._load_started = self._clock.monotonic()
            await self._window.load(keys, lambda slot: self._apply(slot, self._unloaded.pop(slot.key)))
        self._loading, self._load_started = None, math.inf

    def _apply(self, slot: Slot, requests: list[Request]) -> None:
        for number, (_, edit, reply) in enumerate(requests):
            if reply.cancelled():
                continue
            try:
                step = edit if isinstance(edit, LedgerEdit) else self._drafts.step_of(slot, edit)
            except Exception as error:
                self._answer(slot, reply, error)
                continue
            if isinstance(step, LedgerEdit):
                slot.reading, slot.alarm = True, None
                self._reading[slot.key] = self._spawn(self._read(slot, step)), requests[number:]
                break
            self._answer(slot, reply, step)
        self._window.place(slot)

    async def _read(self, slot: Slot, edit: LedgerEdit) -> None:
        result: Step | Exception | None = None
        try:
            while result is None:
                while not slot.is_stored:
                    await self._committer.when_stored(slot)
                # No attempt can start, so this is repeated once at most.
                in_flight, step = slot.in_flight, await edit.run(slot.entry, self._ledger)
                if slot.in_flight is in_flight:
                    result = self._drafts.fit_for_ledger(slot, step)
        except Exception as error:
            result = error
        (_, _, reply), *waiting = self._reading.pop(slot.key)[1]
        slot.reading = False
        if not reply.cancelled():
            self._answer(slot, reply, result)
        self._apply(slot, waiting)

    def _answer(self, slot: Slot, reply: Reply, result: Step | Exception) -> None:
        if isinstance(result, Exception):
            waiter = Waiter(reply, result, slot.entry, slot.steps)
        else:
            waiter = Waiter(reply, result.entry, slot.entry, slot.steps)
            if result.entry != slot.entry:
                slot.entry, slot.alarm = result.entry, None
            if result.records or result.letters:
                slot.steps += (result,)
        self._committer.answer_when_stored(slot, waiter)


def _stuck(not_doing: str) -> StoreError:
    return StoreError(f"the store is not {not_doing}; nothing was changed")
