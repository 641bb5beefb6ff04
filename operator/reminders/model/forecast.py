"""Divides time into buckets, and says in which of them a reminder's ticks fall."""

from collections.abc import Iterator
from typing import NamedTuple

from reminders.model.durations import DAY, SECOND
from reminders.model.entry import ReminderEntry
from reminders.model.errors import InvalidSpec
from reminders.model.parsing import parse_millis
from reminders.model.schedule import NEVER
from reminders.model.ticks import Timetable
from reminders.model.times import END_OF_TIME

DEFAULT_WITHIN, DEFAULT_STEP = "24h", "1h"
MAX_BUCKETS = 1000
_LONGEST = 3660 * DAY


class Extent(NamedTuple):
    """A length of time and that of its buckets, in milliseconds."""

    within: int
    step: int

    @classmethod
    def parse(cls, within: str, step: str) -> "Extent":
        extent = cls(
            parse_millis("within", within, at_least=SECOND), parse_millis("step", step, at_least=SECOND)
        )
        if extent.within > _LONGEST:
            raise InvalidSpec("within: is over ten years")
        if extent.within > MAX_BUCKETS * extent.step:
            raise InvalidSpec(f"within and step: make over {MAX_BUCKETS:,} buckets; give a longer step")
        return extent

    def starts(self, start: int) -> range:
        """Of the buckets. The last one ends at the range's `stop`, and may be shorter than the others."""
        if not 0 <= start <= END_OF_TIME - self.within:
            raise InvalidSpec("start: the buckets must lie between the years 1970 and 9999")
        return range(start, start + self.within, self.step)


def ticks_by_bucket(timetable: Timetable, starts: range, now: int) -> Iterator[tuple[range, int]]:
    """Runs of buckets, and how many ticks after `now` are in each bucket of the run. No tick is walked."""
    if timetable.owed is None:
        return
    period = timetable.rules.period
    # Such a period, which is the usual kind, puts as many ticks into every whole bucket.
    even = period and period.nominal == period.millis and starts.step % period.millis == 0
    in_each = starts.step // period.millis if period and even else 0
    tick = max(timetable.entry.tick, timetable.ticks_due(max(now, starts.start - 1)))
    while (
        tick < timetable.limit and (due := timetable.schedule.instant(tick) + timetable.offset) < starts.stop
    ):
        bucket = (due - starts.start) // starts.step
        after = timetable.ticks_due(min(starts[bucket] + starts.step, starts.stop) - 1)
        yield range(bucket, bucket + 1), after - tick
        tick = after
        if in_each and (whole := (timetable.ticks_due(starts[-1] - 1) - tick) // in_each) > 0:
            yield range(bucket + 1, bucket + 1 + whole), in_each
            tick += whole * in_each


def overdue_firings(timetable: Timetable, now: int) -> int:
    """Those that could have been sent by `now`. One that waits out a backoff is not among them."""
    entry, ticks = timetable.entry, 0
    if timetable.next_tick_attempt() <= now:
        ticks = timetable.ticks_due(now) - entry.tick if entry.spec.catch_up == "All" else 1
    apart = timetable.next_overtaken_attempt(), timetable.next_replay_attempt()
    extras = len(entry.extras) if timetable.next_extra_attempt() <= now else 0
    return ticks + extras + sum(attempt <= now for attempt in apart)


def is_due_between(entry: ReminderEntry, since: int | None, before: int | None) -> bool:
    """Whether its next attempt is before `before`, and, with `since`, it owes a tick between the two."""
    timetable, before = Timetable(entry), NEVER if before is None else before
    if timetable.next_attempt() >= before:
        return False
    if since is None:
        return True
    whole = range(since, before, max(1, before - since))
    return any(ticks_by_bucket(timetable, whole, since - 1))
