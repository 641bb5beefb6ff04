"""The records of the firings that were due when an edit or a cancel did away with them."""

from collections.abc import Iterator
from functools import partial

from reminders.model.entry import ReminderEntry
from reminders.model.ledger import EXTRA, Record
from reminders.model.letters import CANCELLED
from reminders.model.steps import record_of
from reminders.model.ticks import Firing, Timetable

EDITED, STOPPED = "the reminder was edited", "the actor cancelled the reminder"


def why_dropped(before: ReminderEntry, after: ReminderEntry | None) -> str:
    if after is None or after.expired or after.owner != before.owner:
        return CANCELLED
    return STOPPED if after.stopped else EDITED


def dropped(
    before: ReminderEntry, after: ReminderEntry | None, in_flight: Firing | None, now: int
) -> Iterator[Record]:
    """What is in flight is left out: it gets its record when the attempt ends."""
    record = partial(record_of, before, "Dropped", now=now, reason=why_dropped(before, after))
    sent = (
        None if in_flight is None or in_flight.replay else (in_flight.scheduled_at, in_flight.tick == EXTRA)
    )
    kept = Timetable(after) if after else None
    owed = kept.owed if kept else None

    for each in before.overtaken:
        at = each.scheduled_at
        if (at, False) != sent and at != owed and not (after and after.overtaken_at(at)):
            yield record(tick=each.tick, scheduled_at=at, tried=each.backoff, missed=each.missed)

    if extras := [at for at in before.extras if (at, True) != sent and not (after and at in after.extras)]:
        if before.extra_backoff and extras[0] == before.extras[0]:
            yield record(tick=EXTRA, scheduled_at=extras.pop(0), tried=before.extra_backoff)
        if extras:
            yield record(tick=EXTRA, scheduled_at=extras[-1], missed=len(extras) - 1)

    ticks = _dropped_ticks(before, after, sent[0] if sent and not sent[1] else None, now)
    instant = Timetable(before).schedule.instant if ticks else int
    # A pod has seen the id of a tick that was tried, so that one gets a record of its own.
    if ticks and before.backoff and ticks[0] == before.tick:
        if not (kept and kept.owes(instant(ticks[0]))):
            yield record(
                tick=ticks[0], scheduled_at=instant(ticks[0]), tried=before.backoff, missed=before.missed
            )
        ticks = ticks[1:]
    if ticks:
        yield record(tick=ticks[-1], scheduled_at=instant(ticks[-1]), missed=len(ticks) - 1)


def _dropped_ticks(before: ReminderEntry, after: ReminderEntry | None, sent: int | None, now: int) -> range:
    timetable = Timetable(before)
    if (oldest := timetable.owed) is None or oldest > now:
        return range(0)
    schedule, first, end = timetable.schedule, before.tick, timetable.ticks_due(now)
    # Those that are still to end, with the ticks that they stand for.
    for instant in (sent, *(each.scheduled_at for each in (after.overtaken if after else ()))):
        if instant is not None and instant >= oldest:
            tick = schedule.ticks_until(instant) - 1
            if tick < timetable.limit and schedule.instant(tick) == instant:
                first = max(first, tick + 1)
    if after is not None and (owed := (kept := Timetable(after)).owed) is not None:
        if after.has_schedule_of(before) and after.owner == before.owner:
            first = max(first, kept.limit)
        elif (tick := schedule.ticks_until(owed) - 1) >= before.tick and schedule.instant(tick) == owed:
            end = min(end, tick)  # From here on the new schedule owes the same ids.
        elif end > first and kept.owes(schedule.instant(end - 1)):
            # The record has the id of the newest, which must not be one that is yet to fire.
            in_step = end - 1 > first and kept.owes(schedule.instant(end - 2))
            end = schedule.ticks_until(owed - 1) if in_step else end - 1
    return range(first, end)
