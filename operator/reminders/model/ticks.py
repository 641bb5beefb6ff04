"""What an entry owes, and when."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from reminders.model.durations import HOUR
from reminders.model.entry import Backoff, Overtaken, ReminderEntry, Replay
from reminders.model.identity import Origin, digest
from reminders.model.ledger import EXTRA, Record
from reminders.model.parsing import parse, rules_of
from reminders.model.schedule import NEVER, Schedule
from reminders.model.spec import MAX_PAYLOAD
from reminders.model.times import END_OF_TIME

MAX_OVERTAKEN = 8
# Under `catchUp: All`, a first tick this recent was meant to fire. An older one only says where ticks fall.
RECENT = HOUR


class Firing(msgspec.Struct, frozen=True, gc=False):
    """One attempt at one tick, or at an extra firing if `tick` is EXTRA."""

    entry: ReminderEntry
    scheduled_at: int
    tick: int
    attempt: int
    missed: int = 0
    # The record of the dead letter that it sends again.
    replay: Record | None = None

    @property
    def origin(self) -> Origin:
        """A dead letter may have outlived its resource, and its entry then has the other origin."""
        return (self.replay or self.entry).origin

    @property
    def payload(self) -> msgspec.Raw:
        if replay := self.replay_in(self.entry):
            return replay.letter.payload
        return (self.overtaken_in(self.entry) or self.entry.spec).payload

    def overtaken_in(self, entry: ReminderEntry) -> Overtaken | None:
        return entry.overtaken_at(self.scheduled_at) if entry.overtaken and self.tick != EXTRA else None

    def replay_in(self, entry: ReminderEntry) -> Replay | None:
        """It may have been cancelled since it was sent."""
        replay = entry.letters.replay if self.replay and entry.letters else None
        return replay if replay and replay.letter.record.is_for(self.scheduled_at, self.tick) else None


class Timetable:
    """An entry's ticks, with its count, end and jitter applied."""

    __slots__ = ("entry", "limit", "offset", "owed", "rules", "schedule")

    def __init__(self, entry: ReminderEntry) -> None:
        self.entry = entry
        self.rules = rules = rules_of(entry.spec)
        self.schedule = Schedule(entry.first_due, rules.period, rules.zone, entry.gap, entry.day, rules.days)
        self.offset = int(digest(*entry.key)[:16], 16) % (rules.jitter + 1) if rules.jitter else 0
        self.limit = 1 if rules.period is None else entry.spec.count or 2**63
        if rules.end is not None:
            self.limit = min(self.limit, self.schedule.ticks_until(rules.end))
        # The scheduled time of the oldest tick that is neither delivered nor given up. What has finished
        # stays so until it is edited, even if its end has come to mean a later time.
        self.owed: int | None = None
        if not entry.stopped and entry.finished_at is None and entry.tick < self.limit:
            instant = self.schedule.instant(entry.tick)
            self.owed = None if instant == NEVER else instant

    def owes(self, instant: int) -> bool:
        """Whether a tick that is still to come or to end falls at this very instant."""
        tick = self.schedule.ticks_until(instant) - 1
        ahead = self.owed is not None and self.entry.tick <= tick < self.limit
        return ahead and self.schedule.instant(tick) == instant

    def ticks_due(self, now: int) -> int:
        return min(self.schedule.ticks_until(now - self.offset), self.limit)

    def next_tick_attempt(self) -> int:
        if self.owed is None or (self.entry.overtaken and not has_room_for_overtaken(self.entry)):
            return NEVER
        return min(_after(self.entry.backoff, self.owed + self.offset), END_OF_TIME)

    def next_overtaken_attempt(self) -> int:
        return min(map(_next_attempt_at, self.entry.overtaken)) if self.entry.overtaken else NEVER

    def next_extra_attempt(self) -> int:
        return _after(self.entry.extra_backoff, self.entry.extras[0]) if self.entry.extras else NEVER

    def next_replay_attempt(self) -> int:
        return (
            _after(replay.backoff, replay.since)
            if self.entry.letters and (replay := self.entry.replay)
            else NEVER
        )

    def next_attempt(self) -> int:
        entry = self.entry
        if entry.held or entry.spec.suspend:
            return NEVER
        if entry.extras or entry.overtaken or entry.letters:
            return min(self.next_tick_attempt(), *self._next_attempts_apart())
        return self.next_tick_attempt()

    def tick_deadline(self) -> int:
        if self.rules.deadline is None or self.owed is None:
            return NEVER
        return max(self.owed + self.offset, self.entry.retried_at or self.owed) + self.rules.deadline

    def extra_deadline(self) -> int:
        if self.rules.deadline is None or not self.entry.extras:
            return NEVER
        return self.entry.extras[0] + self.rules.deadline

    def overtaken_deadline(self) -> int:
        if self.rules.deadline is None or not self.entry.overtaken:
            return NEVER
        return self.entry.overtaken[0].scheduled_at + self.offset + self.rules.deadline

    def replay_deadline(self) -> int:
        if self.rules.deadline is None or (replay := self.entry.replay) is None:
            return NEVER
        return replay.since + self.rules.deadline

    def deadline(self) -> int:
        return NEVER if self.rules.deadline is None else min(self.tick_deadline(), *self._other_deadlines())

    def newest_deadline(self, now: int) -> int:
        """Under `catchUp: Latest` no tick is given up while the newest that is due is still in time."""
        newest = self.schedule.instant(max(0, self.ticks_due(now) - 1)) + self.offset
        return min(newest + (self.rules.deadline or 0), *self._other_deadlines())

    def next_firing(self, now: int) -> Firing | None:
        """The attempt to make now, if one is due."""
        entry = self.entry
        tick_at, (extra_at, overtaken_at, replay_at) = self.next_tick_attempt(), self._next_attempts_apart()
        if (
            (soonest := min(tick_at, extra_at, overtaken_at, replay_at)) > now
            or entry.held
            or entry.spec.suspend
        ):
            return None
        if replay_at == soonest and (replay := entry.replay):
            was, attempt = replay.letter.record, _attempts(replay.backoff) + 1
            return Firing(entry, was.scheduled_at, was.tick, attempt, was.missed, replay=was)
        if overtaken_at == soonest:
            first = min(entry.overtaken, key=_next_attempt_at)
            return Firing(entry, first.scheduled_at, first.tick, _attempts(first.backoff) + 1, first.missed)
        if extra_at < tick_at:
            return Firing(entry, entry.extras[0], EXTRA, _attempts(entry.extra_backoff) + 1)
        tick, missed = entry.tick, entry.missed
        if self.rules.period and entry.backoff is None and entry.spec.catch_up == "Latest":
            tick = self.ticks_due(now) - 1
            missed = tick - entry.tick
        return Firing(entry, self.schedule.instant(tick), tick, _attempts(entry.backoff) + 1, missed)

    def _next_attempts_apart(self) -> tuple[int, int, int]:
        entry = self.entry
        if not (entry.extras or entry.overtaken or entry.letters):
            return NEVER, NEVER, NEVER
        return self.next_extra_attempt(), self.next_overtaken_attempt(), self.next_replay_attempt()

    def _other_deadlines(self) -> tuple[int, ...]:
        return self.extra_deadline(), self.overtaken_deadline(), self.replay_deadline()


def has_room_for_overtaken(entry: ReminderEntry) -> bool:
    """Any tick that is sent may be overtaken, so without room the ticks wait. That bounds a row's size."""
    size = sum(len(each.payload) for each in entry.overtaken)
    return len(entry.overtaken) < MAX_OVERTAKEN and size <= MAX_PAYLOAD


def revise(entry: ReminderEntry, now: int, **changes: Any) -> ReminderEntry | None:
    """Change an entry and work out what follows. None: it came through the API, and its time is over."""
    entry = replace(entry, **changes) if changes else entry
    timetable = Timetable(entry)
    finished_at = None
    if not entry.failed and timetable.owed is None:
        finished_at = now if entry.finished_at is None else entry.finished_at
    due, expired = NEVER, False
    if (
        finished_at is not None
        and entry.source is None
        and not (entry.extras or entry.overtaken or entry.held)
    ):
        due = finished_at + (timetable.rules.ttl or 0)
        if (
            (expired := due <= now)
            and entry.spec.catch_up == "All"
            and entry.spec.due_at
            and entry.spec.period
        ):
            due = min(timetable.schedule.instant(0), finished_at) + RECENT + 1
        if due <= now and entry.letters is None:
            return None
        if expired and entry.spec.suspend:
            # Nobody could resume it any more, and a replay of its dead letters would wait for ever.
            entry = replace(entry, spec=replace(entry.spec, suspend=False))
            timetable = Timetable(entry)
        if due <= now or entry.replay:
            due = NEVER
    if due == NEVER and (attempt := timetable.next_attempt()) < NEVER:
        due = min(attempt, timetable.deadline())
    if entry.letters_need_work:
        due = now if entry.due is None else min(entry.due, now)
    return replace(entry, finished_at=finished_at, expired=expired, due=due if due < NEVER else None)


def refresh(entry: ReminderEntry, now: int) -> ReminderEntry | None:
    """Bring a stored entry in line with today's time zone rules, and with a clock that has gone back."""
    return revise(with_bounded_backoffs(rezoned(entry, now), now), now)


def rezoned(entry: ReminderEntry, now: int) -> ReminderEntry:
    """If a zone's rules have changed under `dueAt`, the ticks follow, and keep their numbers."""
    spec = entry.spec
    if spec.time_zone is None or spec.due_at is None:
        return entry
    parsed = parse(spec)
    if (hash := parsed.schedule_hash()) == entry.schedule_hash:
        return entry
    schedule = parsed.schedule(0)
    follows_calendar = schedule.period is not None and (schedule.period.months or schedule.period.days)
    if not follows_calendar and (entry.first_due <= now or entry.tick):
        return replace(entry, schedule_hash=hash)  # it has begun, and its times make its firings' ids
    moved = replace(entry, schedule_hash=hash, first_due=schedule.first_due, gap=schedule.gap)
    tried = Timetable(entry).owed if entry.backoff else None
    return moved if tried is None else overtake(entry, moved, entry.tick, tried)


def overtake(before: ReminderEntry, after: ReminderEntry, tick: int, instant: int) -> ReminderEntry:
    """`after`, owing a tick of `before` as that has sent it."""
    missed = before.missed if before.backoff else tick - before.tick
    if after.has_schedule_of(before):
        after = replace(after, tick=tick + 1, missed=0, backoff=None)
    else:
        after = replace(after, skipped=max(0, after.skipped - (tick + 1 - before.tick)))
    overtaken = Overtaken(instant, tick, before.spec.payload, missed, before.backoff)
    return replace(after, overtaken=(*after.overtaken, overtaken))


def with_bounded_backoffs(entry: ReminderEntry, now: int) -> ReminderEntry:
    longest = rules_of(entry.spec).max_backoff

    def bounded(backoff: Backoff | None) -> Backoff | None:
        return backoff and replace(backoff, until=min(backoff.until, now + max(longest, backoff.asked)))

    return with_backoffs(entry, bounded)


def with_backoffs(entry: ReminderEntry, change: Callable[[Backoff | None], Backoff | None]) -> ReminderEntry:
    if entry.letters and (replay := entry.replay):
        replay = replace(replay, backoff=change(replay.backoff))
        entry = replace(entry, letters=replace(entry.letters, replay=replay))
    return replace(
        entry,
        backoff=change(entry.backoff),
        extra_backoff=change(entry.extra_backoff),
        overtaken=tuple(replace(each, backoff=change(each.backoff)) for each in entry.overtaken),
    )


def _next_attempt_at(overtaken: Overtaken) -> int:
    return _after(overtaken.backoff, overtaken.scheduled_at)


def _after(backoff: Backoff | None, instant: int) -> int:
    return instant if backoff is None else max(instant, backoff.until)


def _attempts(backoff: Backoff | None) -> int:
    return 0 if backoff is None else backoff.attempts
