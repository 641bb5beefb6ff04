"""A reminder that is in memory, and the alarm that wakes it."""

import asyncio
from collections.abc import Callable

import msgspec

from reminders.model.entry import ReminderEntry
from reminders.model.identity import ReminderKey
from reminders.model.steps import Step
from reminders.model.ticks import Firing

# What the caller of an edit waits for, and what it gets: the new entry, or the reason for a refusal.
Reply = asyncio.Future[ReminderEntry | None]
Answer = ReminderEntry | Exception | None
# A namespace, an actor type and an actor id.
Actor = tuple[str, str, str]

# What a slot, its alarm and its entry take, apart from the text that a user chose.
_SLOT_BYTES = 1856
# A reminder's records all go into one commit, so they must not grow without limit. One takes about this much
# beside the names in it.
_UNSTORED_RECORD_BYTES, _RECORD_BYTES = 16 * 1024, 96


class Waiter(msgspec.Struct):
    """An edit that is not yet durable, its answer, and what its slot goes back to if the store rejects it."""

    reply: Reply
    answer: Answer
    entry: ReminderEntry | None
    steps: tuple[Step, ...]


class Slot(msgspec.Struct, eq=False):
    """While a reminder has a slot, the slot is more recent than the store. Only its partition changes it."""

    partition: int
    key: ReminderKey
    entry: ReminderEntry | None
    stored: ReminderEntry | None
    lane: str | None = None
    weight: int = 0
    # The bytes that are charged for it: to its lane, or to its namespace if it is in no lane.
    size: int = 0
    alarm: "Alarm | None" = None
    in_flight: Firing | None = None
    # The reminder does not fire while it has any.
    waiters: list[Waiter] = msgspec.field(default_factory=list)
    # The due time that the metrics have counted.
    counted: int | None = None
    # What the ledger gets together with `entry`.
    steps: tuple[Step, ...] = ()
    # An edit is reading the ledger. The reminder does not fire meanwhile.
    reading: bool = False

    @property
    def actor(self) -> Actor:
        return self.key[:3]

    @property
    def is_stored(self) -> bool:
        return self.entry is self.stored and not self.steps

    @property
    def must_be_stored(self) -> bool:
        """Whether it has as much for the ledger as one commit should take, and so waits before it fires."""
        for step in self.steps:
            if step.letters:
                return True
        count = len(self.steps)
        return count > 1 and count * (_RECORD_BYTES + sum(map(len, self.key))) > _UNSTORED_RECORD_BYTES

    def drop_steps(self, count: int) -> None:
        """The oldest have been stored, and no undoing may bring them back."""
        self.steps = self.steps[count:]
        for waiter in self.waiters:
            waiter.steps = waiter.steps[count:]

    def keep_if_rejected(self, progress: Callable[[ReminderEntry | None], Step]) -> None:
        """Progress is being made on top of edits that are not stored yet, and must survive their undoing."""
        for waiter in self.waiters:
            step = progress(waiter.entry)
            waiter.entry, waiter.steps = step.entry, (*waiter.steps, step)

    def empty(self) -> None:
        """It has left its window. Void alarms may refer to it for a while, and must not keep its payload."""
        self.entry = self.stored = self.alarm = None


class Alarm(msgspec.Struct, frozen=True, order=True):
    """It passes from the timers to a queue. Heaps compare structs in C, nearly as fast as tuples."""

    due: int
    sequence: int
    slot: Slot

    @property
    def entry(self) -> ReminderEntry | None:
        """What is due. None if the alarm is void, because its slot has another alarm by now, or none."""
        return self.slot.entry if self.slot.alarm is self else None


def still_valid(alarms: list[Alarm]) -> list[Alarm]:
    """Those that are not void, once each."""
    return list({alarm.sequence: alarm for alarm in alarms if alarm.slot.alarm is alarm}.values())


def weight_of(entry: ReminderEntry) -> int:
    """A reminder weighs 1, and 1 more for each 2 KiB of payload."""
    return 1 + (entry.payload_bytes >> 11)


def size_of(entry: ReminderEntry) -> int:
    """In bytes. A payload keeps its whole row in memory, so names are there twice, at up to 4 bytes each."""
    _, actor_type, actor_id, name = entry.key
    text = len(actor_type) + len(actor_id) + len(name) + len(entry.detail)
    return _SLOT_BYTES + entry.payload_bytes + 8 * text
