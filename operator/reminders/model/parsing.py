"""From a spec's text to the typed values that the rest of the operator works with."""

from datetime import UTC, tzinfo
from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec.structs import astuple, fields, replace

from reminders.model.days import MAX_DAYS_LENGTH, Days, parse_days
from reminders.model.durations import DAY, MAX_LENGTH, SECOND, Duration, parse_duration
from reminders.model.errors import InvalidSpec, TooLarge, field, in_field, quoted
from reminders.model.identity import digest
from reminders.model.schedule import NEVER, Schedule, gap_at
from reminders.model.spec import MAX_PAYLOAD, ReminderSpec, RetrySpec, check_nesting
from reminders.model.times import END_OF_TIME, check_time, parse_end, parse_time, to_millis
from reminders.model.zones import parse_zone

MIN_INTERVAL = 10

_texts_of = attrgetter(*(each.name for each in fields(ReminderSpec) if each.type == str | None))


class Rules(msgspec.Struct, frozen=True, gc=False):
    """The parts of a spec that matter at each tick, in milliseconds."""

    period: Duration | None
    days: Days | None
    zone: tzinfo
    end: int | None
    deadline: int | None
    jitter: int
    ttl: int | None
    max_attempts: int | None
    backoff: int
    max_backoff: int
    # The period, zone and days, as they go into a schedule's hash.
    recurrence: tuple[str | int, ...]


class ParsedSpec(msgspec.Struct, frozen=True, gc=False):
    written: ReminderSpec
    rules: Rules
    # The schedule that `dueAt` fixes; without it, the time to the first tick.
    start: Schedule | Duration

    def schedule(self, since: int) -> Schedule:
        """The schedule that the spec means when it is first seen at `since`."""
        if isinstance(self.start, Schedule):
            return self.start
        schedule = Schedule.after(since, self.start, self.rules.period, self.rules.zone)
        if schedule.first_due == NEVER:
            spec = self.written
            name, text = ("period", spec.period or "") if spec.due_in is None else ("dueIn", spec.due_in)
            raise InvalidSpec(f"{name}: {quoted(text)} from now is after the year 9999")
        return replace(schedule, days=self.rules.days) if self.rules.days else schedule

    def schedule_hash(self, first_due: int | None = None) -> str:
        """Changes when the schedule does, and not when it is only spelt another way.

        `first_due` is what `dueAt` came to under other time zone rules.
        """
        if isinstance(self.start, Schedule):
            schedule = self.start if first_due is None else Schedule(first_due)
            return digest("at", schedule.first_due, schedule.gap, *self.rules.recurrence)[:16]
        return _relative_hash(None if self.written.due_in is None else self.start, self.rules.recurrence)


@lru_cache(maxsize=64)  # A program has few delays, and schedules each many times.
def _relative_hash(due_in: Duration | None, recurrence: tuple[str | int, ...]) -> str:
    return digest(*(() if due_in is None else ("in", *due_in)), *recurrence)[:16]


def validate(spec: ReminderSpec, now: int) -> ParsedSpec:
    """For a spec that is being written."""
    check_times(parsed := check_fields(spec, now))
    return parsed


def parse(spec: ReminderSpec) -> ParsedSpec:
    """For a spec that is stored, to which the rules for new writes do not apply."""
    rules = rules_of(spec)
    if spec.due_at is not None:
        try:
            local = parse_time(spec.due_at, None if spec.time_zone is None else rules.zone)
        except InvalidSpec as error:
            raise in_field("dueAt", error) from None
        gap = 0 if spec.time_zone is None else gap_at(local)
        return ParsedSpec(
            spec, rules, Schedule(to_millis(local), rules.period, rules.zone, gap, 0, rules.days)
        )
    if spec.due_in is None and rules.period is not None:
        return ParsedSpec(spec, rules, rules.period)
    try:
        return ParsedSpec(spec, rules, parse_duration(spec.due_in or ""))
    except InvalidSpec as error:
        raise in_field("dueIn", error) from None


def check_fields(spec: ReminderSpec, now: int) -> ParsedSpec:
    # First, since `rules_of` keeps what it is given. Most specs are short enough even as a whole.
    if spec.retry or len("".join(filter(None, _texts_of(spec)))) > MAX_LENGTH:
        _check_lengths(spec)
    if spec.due_in is not None and spec.due_at is not None:
        raise InvalidSpec("dueIn and dueAt: give one, not both")
    if spec.due_in is None and spec.due_at is None and spec.period is None:
        raise InvalidSpec("dueIn, dueAt or period: one is needed, or nothing would ever fire")
    if spec.count is not None and not 1 <= spec.count < 2**63:
        raise InvalidSpec("count: must be a positive 64-bit number")
    if len(spec.payload) > MAX_PAYLOAD:
        raise TooLarge(f"payload: has {len(spec.payload)} bytes; the limit is {MAX_PAYLOAD}")
    check_nesting(spec.payload)
    parsed = parse(spec)
    # It raises past the year 9999. The margin is for long months, and for zones that are ahead.
    if isinstance(parsed.start, Duration) and now + 2 * parsed.start.nominal > END_OF_TIME - DAY:
        parsed.schedule(now)
    return parsed


def _check_lengths(part: ReminderSpec | RetrySpec, prefix: str = "") -> None:
    for name, value in zip(part.__struct_encode_fields__, astuple(part), strict=True):
        most = MAX_DAYS_LENGTH if name == "days" else MAX_LENGTH
        if isinstance(value, RetrySpec):
            _check_lengths(value, f"{name}.")
        elif isinstance(value, str) and len(value) > most:
            raise InvalidSpec(f"{prefix}{name}: has {len(value)} characters; the limit is {most}")


def check_times(parsed: ParsedSpec) -> None:
    spec, rules, start = parsed.written, parsed.rules, parsed.start
    zone = None if spec.time_zone is None else rules.zone
    if spec.due_at is not None:
        try:
            check_time(spec.due_at, zone)
        except InvalidSpec as error:
            raise in_field("dueAt", error) from None
    if spec.end_at is None or rules.end is None:
        return
    with field("endAt"):
        check_time(spec.end_at, zone)
    if isinstance(start, Schedule) and rules.end < start.instant(0):
        first = "dueAt" if rules.end < start.first_due else "the first of its days"
        raise InvalidSpec(f"endAt: {quoted(spec.end_at)} is before {first}, so nothing would ever fire")


def rules_of(spec: ReminderSpec) -> Rules:
    """Cached, since every row that is read from the store asks, and most share their rules."""
    return _rules(
        spec.period,
        spec.days,
        spec.time_zone,
        spec.end_at,
        spec.deadline,
        spec.jitter,
        spec.ttl_after_finished,
        spec.retry,
    )


def parse_millis(name: str, text: str, *, at_least: int = 0) -> int:
    with field(name):
        millis = parse_duration(text).nominal
        if millis < at_least:
            raise InvalidSpec(f"{quoted(text)} is under {at_least} ms")
    return millis


@lru_cache(maxsize=4096)
def _rules(
    period: str | None,
    days: str | None,
    time_zone: str | None,
    end_at: str | None,
    deadline: str | None,
    jitter: str | None,
    ttl: str | None,
    retry: RetrySpec | None,
) -> Rules:
    def optional(name: str, text: str | None, at_least: int = 0) -> int | None:
        return None if text is None else parse_millis(name, text, at_least=at_least)

    with field("timeZone"):
        zone = None if time_zone is None else parse_zone(time_zone)
    with field("endAt"):
        end = None if end_at is None else parse_end(end_at, zone)
    optional("period", period, MIN_INTERVAL)
    every = None if period is None else parse_duration(period)
    with field("days"):
        dates = None if days is None else parse_days(days)
        if dates and every != Duration(days=1):
            raise InvalidSpec("needs period: 1d, whose ticks it narrows to some dates")
    retry = retry or RetrySpec()
    if retry.max_attempts is not None and not 1 <= retry.max_attempts < 2**63:
        raise InvalidSpec("retry.maxAttempts: must be a positive 64-bit number")
    backoff = optional("retry.backoff", retry.backoff, MIN_INTERVAL) or SECOND
    return Rules(
        period=every,
        days=dates,
        zone=zone or UTC,
        end=end,
        deadline=optional("deadline", deadline, MIN_INTERVAL),
        jitter=optional("jitter", jitter) or 0,
        ttl=optional("ttlAfterFinished", ttl),
        max_attempts=retry.max_attempts,
        backoff=backoff,
        max_backoff=optional("retry.maxBackoff", retry.max_backoff, MIN_INTERVAL)
        or max(backoff, 30 * SECOND),
        recurrence=("every", *(every or ()), str(zone or UTC), *(dates.masks if dates else ())),
    )
