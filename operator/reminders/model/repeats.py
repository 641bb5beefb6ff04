"""Keeps an edit from owing once more a firing that has ended, as a repeated request otherwise would."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from reminders.model import letters
from reminders.model.entry import Overtaken, ReminderEntry
from reminders.model.ledger import EXTRA, DeadLetter, Record
from reminders.model.outcomes import passed
from reminders.model.steps import Step
from reminders.model.ticks import Firing, Timetable


def newly_owed(before: ReminderEntry | None, after: ReminderEntry | None, until: int) -> int | None:
    """The instant, up to `until`, from which the edit owes ticks, if the ledger must be asked about those."""
    if after is None or after is before or after.first_due > until:
        return None
    timetable = Timetable(after)
    if (owed := timetable.owed) is None or owed > until:
        return None
    if before and after.has_schedule_of(before):
        previous = Timetable(before)
        if previous.owed == owed and previous.limit >= timetable.limit:
            return None
    return owed


def without_repeats(
    entry: ReminderEntry,
    history: Collection[Record],
    dead: Sequence[DeadLetter],
    in_flight: Firing | None,
    now: int,
) -> Step:
    """`history` and `dead` are the reminder's, from the instant that it owes on. Revise the result."""
    timetable = Timetable(entry)

    def tick_of(firing: Record | Overtaken | Firing) -> int:
        tick = timetable.schedule.ticks_until(firing.scheduled_at) - 1
        ours = (
            entry.tick <= tick < timetable.limit and timetable.schedule.instant(tick) == firing.scheduled_at
        )
        return tick if ours and firing.tick != EXTRA else -1

    # A one-shot that was given up is asked for again. A periodic reminder's dead letters wait for a replay.
    taken: list[Record | Overtaken] = [each for each in history if each.outcome == "Delivered"]
    taken += (*(letter.record for letter in dead if entry.spec.period), *entry.overtaken)
    taken.sort(key=lambda each: each.scheduled_at, reverse=True)
    last = next((each for each in taken if tick_of(each) >= 0), None)
    after = replace(entry, **passed(entry, tick_of(last))) if last else entry
    if isinstance(last, Record) and last.outcome == "Delivered":
        at = last.scheduled_at
        after = replace(after, verdict="Delivered", last_delivered=max(at, entry.last_delivered or at))
    if in_flight and (tick := tick_of(in_flight)) > after.tick:
        # It was cancelled on its way. Its outcome counts only for the oldest tick that is owed.
        after = replace(after, **passed(after, tick - 1))
    if after is not entry:
        return Step(after)
    return letters.remove(entry, [letter for letter in dead if tick_of(letter.record) >= 0], now)
