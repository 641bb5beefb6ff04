"""Works out what follows from an edit: its due time, what it drops, and what becomes of its dead letters."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from reminders.engine.history_writer import MOST_SKEW, HistoryWriter
from reminders.engine.inherited import InheritedAttempts
from reminders.engine.ledger_reader import LedgerEdit, LedgerReader
from reminders.engine.ports import Admission, Clock
from reminders.engine.slot import Slot
from reminders.model.drops import dropped
from reminders.model.edits import Edit
from reminders.model.entry import ReminderEntry
from reminders.model.in_flight import keep_in_flight
from reminders.model.ledger import EXTRA, DeadLetter, Record
from reminders.model.letters import CANCELLED, carry_over, drop
from reminders.model.repeats import newly_owed, without_repeats
from reminders.model.steps import Step
from reminders.model.ticks import Firing, revise
from reminders.retry import retry
from reminders.stores.base import ReminderStore
from reminders.stores.errors import StoreError, StoreFull

T = TypeVar("T")

_READ_PATIENCE = 5.0  # seconds


class Drafts:
    def __init__(
        self,
        store: ReminderStore,
        clock: Clock,
        admission: Admission,
        inherited: InheritedAttempts,
        history: HistoryWriter,
    ) -> None:
        self._store = store
        self._clock = clock
        self._admission = admission
        self._inherited = inherited
        self._history = history

    def step_of(self, slot: Slot, edit: Edit) -> Step | LedgerEdit:
        """A LedgerEdit if the result owes a tick that may have been delivered already."""
        step = self._unchecked(slot, edit, now := self._clock.now())
        after = step.entry
        begun = after is not None and after.first_due <= now + MOST_SKEW
        if begun and newly_owed(slot.entry, after, self._latest_ended(slot, after, now)) is not None:
            return LedgerEdit(partial(self._checked, slot, edit))
        return self.fit_for_ledger(slot, step)

    def fit_for_ledger(self, slot: Slot, step: Step) -> Step:
        """Without the records that are not this step's to write."""
        if not step.records:
            return step
        entry = slot.entry
        if entry and not entry.belongs_to(self._admission.namespace_uid(slot.key.namespace)):
            # They would show in the history of another namespace of that name.
            return replace(step, records=())
        if (firing := self._in_flight(slot)) and firing.replay:
            # The attempt may yet succeed, and writes the record when it ends.
            others = (each for each in step.records if not each.is_for(firing.scheduled_at, firing.tick))
            return replace(step, records=tuple(others))
        return step

    def _latest_ended(self, slot: Slot, after: ReminderEntry | None, now: int) -> int:
        """No later tick can have fired. Our clock may have stepped back, or be behind a former owner's."""
        newest = self._history.newest_times.get(slot.key.namespace)
        if slot.steps or (newest is None and after is not None and after.spec.due_at):
            return now + MOST_SKEW
        return max(now, min(newest or 0, now + MOST_SKEW))

    def _in_flight(self, slot: Slot) -> Firing | None:
        return slot.in_flight or self._inherited.in_flight(slot.key)

    def _unchecked(self, slot: Slot, edit: Edit, now: int) -> Step:
        before = slot.entry
        if (after := edit(before)) is before:
            return Step(after)
        if after is not None and self._store.full and _adds(before, after):
            raise StoreFull("the store is full, and takes only writes that add nothing")
        uid = self._admission.namespace_uid(slot.key.namespace) or ""
        if after is not None and after.source is not None and uid and after != before:
            after = replace(after, namespace_uid=uid)
        if before is None:
            return Step(after and revise(after, now))
        firing = self._in_flight(slot)
        if after is not None and firing is not None and firing.tick != EXTRA and not firing.replay:
            after = keep_in_flight(before, after, firing.scheduled_at)
        records = self._dropped(slot, after, now)
        after = carry_over(before, after, uid, now)
        step = Step(after and revise(after, now), records)
        if after is not None and after.letters and after.letters.cancelled:
            # A full store rejects a new dead letter, and would reject the cancel along with it.
            return step.then(drop(step.entry, _unstored_letters(slot), CANCELLED, now))
        return step

    def _dropped(self, slot: Slot, after: ReminderEntry | None, now: int) -> tuple[Record, ...]:
        records = dropped(slot.entry, after, self._in_flight(slot), now) if slot.entry else ()
        # A clock that is doubted cannot say what was due, except for what has been tried.
        return tuple(each for each in records if each.attempts or not self._clock.doubt())

    async def _checked(
        self, slot: Slot, edit: Edit, before: ReminderEntry | None, ledger: LedgerReader
    ) -> Step:
        now, key = self._clock.now(), slot.key
        step = self._unchecked(slot, edit, now)
        if step.entry is None or (since := newly_owed(before, step.entry, now + MOST_SKEW)) is None:
            return step
        uid = self._admission.namespace_uid(key.namespace)
        await _patiently(partial(self._history.find_newest_time, key.namespace))
        history = await _patiently(partial(ledger.history, key, uid, since=since))
        has_letters = step.entry.has_letters
        letters = await _patiently(partial(ledger.letters_since, key, since)) if has_letters else []
        step = without_repeats(step.entry, history, letters, self._in_flight(slot), now)
        # Only now is it known which of the ticks that were due are still owed.
        return Step(
            step.entry and revise(step.entry, now), self._dropped(slot, step.entry, now), step.letters
        )


async def _patiently(read: Callable[[], Awaitable[T]]) -> T:
    """One failed read must not fail the edit. Not for ever, since the reminder waits meanwhile."""
    return await retry(read, on=StoreError, timeout=_READ_PATIENCE)


def _unstored_letters(slot: Slot) -> list[DeadLetter]:
    added: dict[str, DeadLetter] = {}
    for before, after in (change for step in slot.steps for change in step.letters):
        if before:
            added.pop(before.id, None)
        elif after:
            added[after.id] = after
    return list(added.values())


def _adds(before: ReminderEntry | None, after: ReminderEntry) -> bool:
    return (
        before is None
        or len(after.spec.payload) > len(before.spec.payload)
        or len(after.extras) > len(before.extras)
    )
