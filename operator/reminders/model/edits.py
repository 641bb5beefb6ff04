"""What users do to an entry. Each edit maps the entry, or None if there is none, to what replaces it."""

from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec.structs import replace

from reminders.model.durations import HOUR, MINUTE
from reminders.model.entry import ReminderEntry, Source
from reminders.model.errors import AlreadyExists, Conflict, InvalidSpec, NotFound, ProblemType
from reminders.model.identity import ReminderKey, row_id
from reminders.model.in_flight import keep_in_flight
from reminders.model.parsing import ParsedSpec, rules_of
from reminders.model.spec import ReminderSpec
from reminders.model.ticks import RECENT, Timetable, rezoned, with_backoffs, with_bounded_backoffs
from reminders.model.times import format_time

MAX_EXTRA_FIRINGS = 100

# None removes the entry. Whoever stores the result works out, with `revise`, what follows from it.
Edit = Callable[[ReminderEntry | None], ReminderEntry | None]


class Terms(msgspec.Struct, frozen=True, gc=False):
    """What a caller of `schedule` says beside the spec."""

    only_if_absent: bool = False
    # When it called, which may be well before the request lands. Relative times count from then.
    called_at: int | None = None
    # If false, `dueIn` does not start a periodic reminder anew whose period, days and zone are unchanged.
    restart: bool = True
    # The scheduled time of this reminder's tick that the caller is handling, perhaps for an earlier owner.
    handling: int | None = None
    # The W3C traceparent of the call.
    trace: str = ""
    # If false, `dueIn` does not start a reminder anew that has this very schedule.
    renew: bool = True
    # The write is refused from this time on, so that a request that was held up cannot undo a later one.
    not_after: int | None = None


def arm(
    key: ReminderKey,
    spec: ParsedSpec,
    *,
    since: int,
    owes_from: int | None = None,
    served_until: int | None = None,
    source: Source | None = None,
    previous: ReminderEntry | None = None,
) -> ReminderEntry:
    """An entry at the start of a schedule that counts from `since`. It keeps the history of `previous`.

    Up to `served_until`, the identity's ticks were those of another schedule.
    """
    schedule = spec.schedule(since)
    entry = ReminderEntry(
        id=row_id("api" if source is None else "resource", key),
        key=key,
        spec=spec.written,
        schedule_hash=spec.schedule_hash(),
        first_due=schedule.first_due,
        gap=schedule.gap,
        day=schedule.day,
        source=source,
    )
    owes_from = since if owes_from is None else owes_from
    if schedule.period and schedule.first_due < owes_from:
        served_until = served_until if previous is None else previous.last_delivered
        entry = _past_what_is_not_owed(entry, owes_from, served_until)
    if previous is None:
        return entry
    entry = with_bounded_backoffs(_with_history_of(previous, entry), since)
    return replace(entry, skipped=entry.skipped + _dropped(previous, entry, since))


def _dropped(previous: ReminderEntry, entry: ReminderEntry, now: int) -> int:
    """How many ticks were due under the previous schedule, and are not under this one."""
    timetable = Timetable(previous)
    if (oldest := timetable.owed) is None or oldest == Timetable(entry).owed:
        return 0
    return max(0, timetable.ticks_due(now) - previous.tick)


def _past_what_is_not_owed(entry: ReminderEntry, owes_from: int, served_until: int | None) -> ReminderEntry:
    timetable = Timetable(entry)
    schedule = timetable.schedule
    served = 0 if served_until is None else schedule.ticks_until(served_until)
    if entry.spec.catch_up == "All" and not served and schedule.instant(0) >= owes_from - RECENT:
        return entry
    tick = schedule.ticks_until(owes_from - 1)
    newest = min(tick, timetable.limit) - 1
    if newest >= 0 and schedule.instant(tick) > owes_from > schedule.instant(newest) > owes_from - MINUTE:
        tick = newest
    return replace(entry, tick=tick, skipped=max(0, min(tick, timetable.limit) - served))


def _with_history_of(previous: ReminderEntry, entry: ReminderEntry) -> ReminderEntry:
    schedule, tick = Timetable(entry).schedule, entry.tick
    instant = schedule.instant(tick)
    delivered = has_passed(previous, instant) if schedule.period else instant == previous.last_delivered
    if delivered and previous.last_delivered is not None:
        tick = schedule.ticks_until(previous.last_delivered)
    entry = replace(entry, tick=tick)
    owed = Timetable(entry).owed
    return replace(
        entry,
        verdict="Delivered" if delivered else "Pending",
        extras=previous.extras,
        extra_backoff=previous.extra_backoff,
        # The same instant means the same id, which is owed once.
        overtaken=tuple(each for each in previous.overtaken if each.scheduled_at != owed),
        fire_count=previous.fire_count,
        last_fire_time=previous.last_fire_time,
        last_delivered=previous.last_delivered,
        last_gave_up=previous.last_gave_up,
        missed_count=previous.missed_count,
    )


def amend(entry: ReminderEntry, spec: ReminderSpec, now: int) -> ReminderEntry:
    """Give the entry another spec with the same schedule."""
    amended = replace(entry, spec=spec)
    if (spec.count, spec.end_at) != (entry.spec.count, entry.spec.end_at):
        reopened = replace(amended, finished_at=None)
        amended = amended if Timetable(reopened).owed is None else reopened
    return amended if spec.retry == entry.spec.retry else with_bounded_backoffs(amended, now)


def has_passed(entry: ReminderEntry, instant: int) -> bool:
    """Whether the entry has delivered a tick at this instant, or one after it that stands for it."""
    if entry.last_delivered is None or instant > entry.last_delivered:
        return False
    ticks = Timetable(entry).schedule
    return instant == entry.last_delivered or ticks.ticks_until(instant) > ticks.ticks_until(instant - 1)


def schedule(
    entry: ReminderEntry | None,
    key: ReminderKey,
    parsed: ParsedSpec,
    now: int,
    terms: Terms = Terms(),  # noqa: B008
    *,
    namespace_uid: str = "",
) -> ReminderEntry:
    """Schedule or replace through the API."""
    _refuse_if_late(terms, now)
    spec = parsed.written
    before = rezoned(entry, now) if entry is not None and visible(entry, namespace_uid) else None
    since, scheduled_suspended = _time_of_call(spec, terms, now), spec.suspend
    if before is not None and before.expired:
        # To users it is gone, so a period alone starts anew too, unless this is its own request again.
        repeated = spec.due_at is not None or parsed.schedule(since).first_due == before.first_due
        before = before if repeated and _goes_on(before, parsed, since) else None
    elif before is not None:
        _refuse_resource(before)
        if terms.only_if_absent:
            raise AlreadyExists("the reminder exists already")
        if before.spec.suspend and not before.scheduled_suspended:
            spec, scheduled_suspended = replace(spec, suspend=True), False
            parsed = replace(parsed, written=spec)
    same = not terms.renew and before is not None and before.schedule_hash == parsed.schedule_hash()
    if before is not None and (same or _goes_on(before, parsed, since)):
        after = amend(before, spec, now)
    elif before is not None and not terms.restart and spec.due_in and _has_period_of(before, parsed):
        kept = before.spec
        spec = replace(
            spec, due_in=kept.due_in, due_at=kept.due_at, time_zone=kept.time_zone or spec.time_zone
        )
        after = amend(before, spec, now)
    else:
        after = arm(key, parsed, since=since, owes_from=min(since, now), previous=before)
    after = replace(
        after, namespace_uid=namespace_uid, trace=terms.trace, scheduled_suspended=scheduled_suspended
    )
    return (
        after if before is None or terms.handling is None else keep_in_flight(before, after, terms.handling)
    )


def _time_of_call(spec: ReminderSpec, terms: Terms, now: int) -> int:
    """No request is an hour on its way, so then the caller's clock is wrong, and must not make the time."""
    if terms.called_at is not None and abs(terms.called_at - now) <= HOUR:
        return terms.called_at
    if terms.called_at is not None and terms.called_at < now and terms.not_after is not None:
        return terms.called_at  # It has waited in a queue, and `not_after` shows that the clocks agree.
    if terms.called_at is None or spec.due_at is not None:
        return now
    raise InvalidSpec(
        f"the call was made at {format_time(terms.called_at)} by the caller's clock, and the operator's says "
        f"{format_time(now)}; a relative time needs them to agree within an hour"
    )


def _goes_on(entry: ReminderEntry, spec: ParsedSpec, since: int) -> bool:
    """`dueIn` starts anew, unless it comes to the same time, as when a request is repeated."""
    return entry.schedule_hash == spec.schedule_hash() and (
        spec.written.due_in is None or spec.schedule(since).first_due == entry.first_due
    )


def _has_period_of(entry: ReminderEntry, spec: ParsedSpec) -> bool:
    ours = rules_of(entry.spec)
    return ours.period is not None and ours.recurrence == spec.rules.recurrence


def cancel(entry: ReminderEntry | None) -> None:
    if entry is not None:
        _refuse_resource(entry)


def cancel_in_time(entry: ReminderEntry | None, terms: Terms, now: int) -> None:
    _refuse_if_late(terms, now)
    cancel(entry)


def suspend(entry: ReminderEntry, now: int) -> ReminderEntry:
    _refuse_resource(entry)
    return replace(entry, spec=replace(entry.spec, suspend=True), scheduled_suspended=False)


def resume(entry: ReminderEntry, now: int) -> ReminderEntry:
    _refuse_resource(entry)
    return replace(entry, spec=replace(entry.spec, suspend=False), scheduled_suspended=False)


def fire(entry: ReminderEntry, now: int) -> ReminderEntry:
    """One extra firing; on a failed one-shot, another try at the firing that was given up."""
    if entry.failed:
        return retry(entry, now)
    if len(entry.extras) >= MAX_EXTRA_FIRINGS:
        raise Conflict(
            f"{MAX_EXTRA_FIRINGS} extra firings are waiting already",
            problem_type=ProblemType.TOO_MANY_FIRINGS,
        )
    # Its time makes its id, so no two may share one.
    at = max(now, max(*entry.extras[-1:], entry.last_fire_time or 0, entry.last_gave_up or 0) + 1)
    return replace(entry, extras=(*entry.extras, at))


def retry(entry: ReminderEntry, now: int) -> ReminderEntry:
    """Try a failed one-shot again, or cut a backoff short."""
    if entry.failed:
        return replace(entry, failed=False, tick=0, retried_at=now, verdict="Pending", detail="")
    if not entry.backing_off:
        raise Conflict(
            "the reminder has not failed and is not backing off, so there is nothing to retry",
            problem_type=ProblemType.NOTHING_TO_RETRY,
        )
    return with_backoffs(entry, lambda backoff: backoff and replace(backoff, until=now, asked=0))


# What a user can do to a reminder without changing its schedule.
Action = Literal["fire", "retry", "suspend", "resume"]
ACTIONS: dict[Action, Callable[[ReminderEntry, int], ReminderEntry]] = {
    "fire": fire,
    "retry": retry,
    "suspend": suspend,
    "resume": resume,
}


def hold(entry: ReminderEntry) -> ReminderEntry:
    return replace(entry, held=True)


def adopt(entry: ReminderEntry, namespace_uid: str) -> ReminderEntry:
    return replace(entry, held=False, namespace_uid=namespace_uid)


def visible(entry: ReminderEntry, namespace_uid: str) -> bool:
    """Whether the entry belongs to the namespace as it is today."""
    return entry.source is not None or (entry.namespace_uid == namespace_uid and not entry.held)


def shown(entry: ReminderEntry | None, namespace_uid: str) -> bool:
    return entry is not None and visible(entry, namespace_uid) and not entry.expired


def shows_letters(entry: ReminderEntry | None, namespace_uid: str) -> bool:
    """Dead letters outlive a reminder that has finished."""
    if entry is None or not entry.has_letters:
        return False
    return entry.belongs_to(namespace_uid) and visible(entry, namespace_uid)


def existing(entry: ReminderEntry | None, namespace_uid: str) -> ReminderEntry:
    if entry is None or not shown(entry, namespace_uid):
        raise NotFound("there is no such reminder", problem_type=ProblemType.NO_SUCH_REMINDER)
    return entry


def _refuse_if_late(terms: Terms, now: int) -> None:
    if terms.not_after is not None and not now <= terms.not_after <= now + HOUR:
        raise Conflict(
            f"notAfter: {format_time(terms.not_after)} is not within the hour from the operator's time, "
            f"{format_time(now)}; nothing was changed",
            problem_type=ProblemType.TOO_LATE,
        )


def _refuse_resource(entry: ReminderEntry) -> None:
    if entry.source is not None:
        raise Conflict(
            f"the Reminder resource {entry.source.name!r} owns this reminder; change that instead",
            problem_type=ProblemType.OWNED_BY_RESOURCE,
        )
