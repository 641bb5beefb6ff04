"""A reminder's status, for resources and the API alike."""

from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from reminders.model.entry import ReminderEntry
from reminders.model.errors import quoted
from reminders.model.ledger import EXTRA
from reminders.model.schedule import NEVER
from reminders.model.spec import Document
from reminders.model.ticks import Timetable
from reminders.model.times import format_time

Phase = Literal["Scheduled", "Retrying", "Suspended", "Completed", "Failed", "Invalid"]
# Whether a firing for the actor has somewhere to go.
Reach = Literal["Reachable", "NoActorPool", "NoReadyPods", "PoolSuspended"]


class Condition(Document, frozen=True):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str | None = None
    observed_generation: int | None = None


class OwedFiring(Document, frozen=True):
    """An extra firing, or a tick of an earlier schedule. The API server would rewrite a payload's JSON."""

    scheduled_at: str
    tick: int
    missed: int = 0
    payload_json: str = "null"


class Checkpoint(Document, frozen=True):
    """Enough to rebuild a lost row. `uid` tells a restored status from one written for this resource."""

    hash: str
    first_due: str
    next_tick: int
    uid: str | None = None
    last_delivered: str | None = None
    finished_at: str | None = None
    stopped: bool = False
    # Where later ticks return to, if the calendar moved the first.
    gap_millis: int = 0
    day_of_month: int = 0
    owed: tuple[OwedFiring, ...] = ()


class Status(Document, frozen=True):
    observed_generation: int | None = None
    phase: Phase | None = None
    next_fire_time: str | None = None
    last_fire_time: str | None = None
    fire_count: int | None = None
    skipped_count: int | None = None
    missed_count: int | None = None
    last_gave_up: str | None = None
    last_handled_fire_now: str | None = None
    schedule: Checkpoint | None = None
    conditions: tuple[Condition, ...] = ()


@lru_cache(maxsize=64)  # Most reminders have the same few.
def condition(type: str, holds: bool, reason: str, message: str) -> Condition:
    return Condition(type, str(holds), reason, message)


def find(conditions: tuple[Condition, ...], type: str) -> Condition | None:
    for each in conditions:
        if each.type == type:
            return each
    return None


def phase_of(entry: ReminderEntry) -> Phase:
    if entry.held:
        return "Invalid"
    if entry.failed:
        return "Failed"
    if entry.finished_at is not None:
        return "Completed"
    if entry.spec.suspend:
        return "Suspended"
    return "Retrying" if entry.backing_off else "Scheduled"


def status_of(entry: ReminderEntry, reach: Reach, now: int) -> Status:
    source, next_attempt = entry.source, _next_fire_time(entry, now)
    return Status(
        observed_generation=source.generation if source else None,
        phase=phase_of(entry),
        next_fire_time=None if next_attempt == NEVER else format_time(next_attempt),
        last_fire_time=_time(entry.last_fire_time),
        fire_count=entry.fire_count,
        skipped_count=entry.skipped or None,
        missed_count=entry.missed_count or None,
        last_gave_up=_time(entry.last_gave_up),
        last_handled_fire_now=source.fire_now if source else None,
        schedule=Checkpoint(
            hash=entry.schedule_hash,
            first_due=format_time(entry.first_due),
            next_tick=entry.tick,
            uid=source.uid if source else None,
            last_delivered=_time(entry.last_delivered),
            finished_at=_time(entry.finished_at),
            stopped=entry.stopped,
            gap_millis=entry.gap,
            day_of_month=entry.day,
            owed=_owed(entry) if source else (),
        ),
        conditions=(_ready(entry, reach), _fired(entry, reach, overdue=next_attempt <= now)),
    )


def not_ready(status: Status, reason: str, message: str) -> Status:
    """The status of a resource that is not stored as it stands."""
    fired = find(status.conditions, "Fired") or condition("Fired", False, "Pending", "nothing has fired yet")
    conditions = (condition("Ready", False, reason, message), fired)
    if reason in ("StoreUnavailable", "InternalError"):
        return replace(status, conditions=conditions)
    stalled = condition("Stalled", True, reason, message)
    return replace(status, phase="Invalid", next_fire_time=None, conditions=(*conditions, stalled))


def _owed(entry: ReminderEntry) -> tuple[OwedFiring, ...]:
    overtaken = (
        OwedFiring(format_time(each.scheduled_at), each.tick, each.missed, bytes(each.payload).decode())
        for each in entry.overtaken
    )
    return (*overtaken, *(OwedFiring(format_time(instant), EXTRA) for instant in entry.extras))


def _next_fire_time(entry: ReminderEntry, now: int) -> int:
    """A handler that has just rescheduled asks about its new schedule, and not about the firing in hand."""
    timetable = Timetable(entry)
    soonest = timetable.next_attempt()
    if soonest < NEVER and timetable.next_overtaken_attempt() <= now:
        others = min(timetable.next_tick_attempt(), timetable.next_extra_attempt())
        return soonest if others == NEVER else others
    return soonest


def _ready(entry: ReminderEntry, reach: Reach) -> Condition:
    if entry.held:
        return condition("Ready", False, "InvalidSpec", "its Reminder resource is invalid, and says why")
    if reach == "NoActorPool" and entry.finished_at is None:
        message = f"no ActorPool in this namespace lists the actor type {quoted(entry.key.actor_type)}"
        return condition("Ready", False, "NoActorPool", message)
    return condition("Ready", True, "Stored", "the reminder is durably stored")


def _fired(entry: ReminderEntry, reach: Reach, *, overdue: bool) -> Condition:
    if overdue and reach == "NoReadyPods":
        return condition("Fired", False, "NoReadyPods", "a firing is waiting for a ready pod")
    if failing := next((each for each in entry.overtaken if each.detail), None):
        return condition("Fired", False, "DeliveryFailed", f"a tick of an earlier schedule: {failing.detail}")
    if entry.verdict == "Delivered":
        return condition("Fired", True, "Delivered", "the latest attempt was acknowledged")
    if entry.verdict != "Pending":
        return condition("Fired", False, entry.verdict, entry.detail)
    if overdue and reach == "PoolSuspended":
        return condition("Fired", False, "Pending", "a firing is waiting while its ActorPool is suspended")
    return condition("Fired", False, "Pending", "nothing has fired under this schedule yet")


def _time(instant: int | None) -> str | None:
    return None if instant is None else format_time(instant)
