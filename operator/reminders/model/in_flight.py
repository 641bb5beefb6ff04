"""What a firing that has been sent means to an entry, which may have been edited since."""

from reminders.model.entry import Backoff, ReminderEntry
from reminders.model.ledger import EXTRA
from reminders.model.ticks import Firing, Timetable, has_room_for_overtaken, overtake


def owed_tick(entry: ReminderEntry, firing: Firing) -> int | None:
    """The firing's tick under the entry's present schedule, unless an edit has dropped it."""
    sent = firing.entry
    if firing.tick == EXTRA:
        return EXTRA if entry.extras[:1] == (firing.scheduled_at,) else None
    if not firing.replay and (
        entry is sent
        or (entry.has_schedule_of(sent) and entry.tick == sent.tick and _is_tick_of(sent, firing))
    ):
        return firing.tick
    # The same instant means the same id: sending it again would be a duplicate.
    return entry.tick if Timetable(entry).owed == firing.scheduled_at else None


def is_owed(entry: ReminderEntry | None, firing: Firing) -> bool:
    return entry is not None and (
        bool(firing.replay_in(entry) or firing.overtaken_in(entry)) or owed_tick(entry, firing) is not None
    )


def backoff_of(entry: ReminderEntry, firing: Firing) -> Backoff | None:
    """What the entry knows of this firing's failures."""
    if apart := firing.replay_in(entry) or firing.overtaken_in(entry):
        return apart.backoff
    if (tick := owed_tick(entry, firing)) is None:
        return None
    return entry.extra_backoff if tick == EXTRA else entry.backoff


def keep_in_flight(before: ReminderEntry, after: ReminderEntry, instant: int) -> ReminderEntry:
    """`after`, still owing the tick at `instant`, which was in flight when an edit made it from `before`."""
    tick = _tick_at(before, instant)
    if after.overtaken_at(instant):
        return after
    if after.has_schedule_of(before):
        kept = _tick_at(after, instant) is not None
    else:
        kept = Timetable(after).owed == instant
    # Under another owner it is another reminder, and this one was cancelled.
    if tick is None or kept or after.owner != before.owner or not has_room_for_overtaken(after):
        return after
    return overtake(before, after, tick, instant)


def _tick_at(entry: ReminderEntry, instant: int) -> int | None:
    """The number of the tick at this instant, if it is owed and could have been sent."""
    timetable = Timetable(entry)
    if (owed := timetable.owed) is None or owed == instant:
        return None if owed is None else entry.tick
    tick = timetable.schedule.ticks_until(instant) - 1
    could_lead = entry.spec.catch_up == "Latest" and entry.tick < tick < timetable.limit
    return tick if could_lead and timetable.schedule.instant(tick) == instant else None


def _is_tick_of(entry: ReminderEntry, firing: Firing) -> bool:
    """False for one that was sent as overtaken, whose number is that of an earlier schedule."""
    return firing.tick >= entry.tick and Timetable(entry).schedule.instant(firing.tick) == firing.scheduled_at
