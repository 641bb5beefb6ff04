"""How an entry moves on when an attempt ends or a deadline passes, and what the ledger gets."""

from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from reminders.model import letters
from reminders.model.drops import dropped, why_dropped
from reminders.model.durations import SECOND
from reminders.model.entry import Backoff, Overtaken, ReminderEntry, Replay
from reminders.model.identity import digest
from reminders.model.in_flight import backoff_of, is_owed, owed_tick
from reminders.model.ledger import EXTRA, Ending, Record
from reminders.model.parsing import rules_of
from reminders.model.spec import MAX_PAYLOAD
from reminders.model.steps import Step, record_of
from reminders.model.ticks import Firing, Timetable, revise

# Of the ticks that pass their deadline together, so many of the latest get a dead letter each.
MAX_LAPSED_LETTERS = 1000
_LAPSED_IN_ONE_STEP = 8


class Delivered(msgspec.Struct, frozen=True):
    cancel: bool = False
    pod: str = ""


class Failed(msgspec.Struct, frozen=True):
    """`cause` is the operator's account of it, and `reason` the pod's own."""

    cause: str
    retry_after: int = 0
    final: bool = False
    reason: str = ""
    pod: str = ""
    # The pod has no outcome yet, and is asked again after `retry_after`. That spends no attempt.
    pending: bool = False


class Misdirected(msgspec.Struct, frozen=True):
    """The pod does not host the actor; `owner` may name the pod that does."""

    owner: str | None = None


Outcome = Delivered | Failed


def settle(entry: ReminderEntry | None, firing: Firing, outcome: Outcome | None, now: int) -> Step:
    """Record an attempt against the entry as it is now. With no outcome, it never reached the actor."""
    if isinstance(outcome, Delivered):
        return _delivered(entry, firing, outcome, now)
    if entry is None or not is_owed(entry, firing):
        attempts, pod = (firing.attempt, outcome.pod) if outcome else (firing.attempt - 1, "")
        why = letters.DISCARDED if firing.replay else why_dropped(firing.entry, entry)
        return Step(entry, (_record(firing, "Dropped", attempts, pod, why, now),))
    if outcome is None or (entry.letters and entry.letters.cancelled):
        return Step(entry)  # It can get no dead letter among cancelled ones, so it is sent again.
    return _failed(entry, firing, outcome, now)


def lapse(entry: ReminderEntry, now: int) -> Step:
    """Give up the oldest firings whose deadline has passed. There may be more after this step."""
    timetable = Timetable(entry)
    if timetable.rules.deadline is None or timetable.deadline() > now:
        return Step(entry)
    late = f"not delivered within its deadline of {entry.spec.deadline}"

    def record(tick: int, instant: int, tried: Backoff | None, missed: int = 0) -> Record:
        reason = f"{late}: {tried.reason}" if tried and tried.reason else late
        return record_of(
            entry,
            "GaveUp",
            tick=tick,
            scheduled_at=instant,
            now=now,
            tried=tried,
            missed=missed,
            reason=reason,
        )

    if (replay := entry.replay) and timetable.replay_deadline() <= now:
        return letters.give_up_again(entry, replay.backoff, record(0, 0, replay.backoff).reason, now)
    if timetable.overtaken_deadline() <= now:
        oldest = entry.overtaken[0]
        lapsed = record(oldest.tick, oldest.scheduled_at, oldest.backoff, oldest.missed)
        return _give_up_overtaken(entry, oldest, lapsed, late + (oldest.detail and f": {oldest.detail}"), now)
    detail = f"{late}: {entry.detail}" if entry.verdict == "DeliveryFailed" else late
    if timetable.extra_deadline() <= now:
        return _give_up(entry, record(EXTRA, entry.extras[0], entry.extra_backoff), detail, now)
    step = Step(entry)
    for tick in _lapsed_ticks(timetable, now):
        if (current := step.entry) and tick >= current.tick:
            missed = current.missed if current.backoff else tick - current.tick
            lapsed = record(tick, timetable.schedule.instant(tick), current.backoff, missed)
            step = step.then(_give_up(current, lapsed, detail, now))
    return step


def passed(entry: ReminderEntry, tick: int) -> dict[str, Any]:
    """The changes that take an entry past a tick, or past its first extra firing."""
    if tick == EXTRA:
        return {"extras": entry.extras[1:], "extra_backoff": None}
    following = tick + 1
    if (period := rules_of(entry.spec).period) and period.days:
        # Where a zone skips a whole day, two ticks share an instant.
        schedule = Timetable(entry).schedule
        following = schedule.ticks_until(schedule.instant(tick))
    return {"tick": following, "missed": 0, "backoff": None, "retried_at": None}


def _lapsed_ticks(timetable: Timetable, now: int) -> range:
    """Those to give up next. The first stands for any that are owed before it."""
    entry, period = timetable.entry, timetable.rules.period
    end = timetable.ticks_due(now - (timetable.rules.deadline or 0))
    if entry.backoff is not None or period is None:
        return range(entry.tick, entry.tick + 1)
    if entry.spec.catch_up == "Latest":
        # A newer tick that is still in time will count these as missed.
        return range(end - 1, end) if timetable.ticks_due(now) == end else range(0)
    if period.nominal < SECOND:
        return range(end - 1, end)  # They could lapse faster than their letters are stored.
    at_once = min(_LAPSED_IN_ONE_STEP, max(1, MAX_PAYLOAD // len(entry.spec.payload)))
    return range(max(entry.tick, end - MAX_LAPSED_LETTERS), end)[:at_once]


def _delivered(entry: ReminderEntry | None, firing: Firing, outcome: Delivered, now: int) -> Step:
    replay = firing.replay_in(entry) if entry and firing.replay else None
    failure = backoff_of(entry or firing.entry, firing) if firing.attempt > 1 else None
    reason = failure.reason if failure else replay.letter.record.reason if replay else ""
    at = firing.scheduled_at
    records = (_record(firing, "Delivered", firing.attempt, outcome.pod, reason, now),)
    if entry is None:
        return Step(None, records)
    changes: dict[str, Any] = {"fire_count": entry.fire_count + 1, "last_fire_time": now}
    if replay:
        if firing.tick != EXTRA and owed_tick(entry, firing) is not None:
            # It was cancelled on its way, and its instant has been scheduled again.
            changes |= passed(entry, entry.tick) | {"verdict": "Delivered", "last_delivered": at}
        return Step(entry, records).then(_replayed(replace(entry, **changes), replay, now))
    if overtaken := firing.overtaken_in(entry):
        # Its reply has no say over the schedule that replaced its own.
        changes |= _folded(entry, firing.missed) | {"last_delivered": max(at, entry.last_delivered or at)}
        return Step(revise(entry, now, overtaken=_without(entry, overtaken), **changes), records)
    if firing.tick != EXTRA and not firing.replay:
        changes["last_delivered"] = at
    if (tick := owed_tick(entry, firing)) is not None:
        changes |= passed(entry, tick)
        if firing.missed:
            changes |= _folded(entry, firing.missed)
        # An extra firing outlives a new schedule, but its reply has no say over that.
        if tick != EXTRA or entry.has_schedule_of(firing.entry):
            changes |= {"verdict": "Delivered", "detail": "", "stopped": entry.stopped or outcome.cancel}
            if outcome.cancel and not entry.stopped:
                stopped = replace(entry, **changes)
                backlog = dropped(replace(stopped, stopped=False), stopped, None, now)
                return Step(revise(stopped, now), (*records, *backlog))
    elif entry.owner != firing.entry.owner:
        return Step(entry, records)
    return Step(revise(entry, now, **changes), records)


def _replayed(entry: ReminderEntry, replay: Replay, now: int) -> Step:
    """It leaves the schedule alone, except that a one-shot has now done what it had failed to do."""
    at = replay.letter.record.scheduled_at
    if replay.letter.record.tick != EXTRA and entry.has_letters:
        entry = replace(entry, last_delivered=max(at, entry.last_delivered or at))
        if entry.failed and at == entry.first_due:
            entry = replace(entry, failed=False, verdict="Delivered", detail="")
    if entry.verdict == "GaveUp" and at == entry.last_gave_up and not entry.failed:
        entry = replace(entry, verdict="Delivered", detail="")
    return letters.remove(entry, [replay.letter], now)


def _failed(entry: ReminderEntry, firing: Firing, failure: Failed, now: int) -> Step:
    rules, reason = rules_of(entry.spec), failure.reason or failure.cause
    delay = min(rules.backoff << min(firing.attempt - 1, 48), rules.max_backoff)
    # Up to a fifth less, so that reminders which failed together do not return together.
    delay -= int(digest(entry.id, firing.attempt)[:12], 16) % (delay // 5 + 1)
    until = now + max(delay, failure.retry_after)
    backoff = Backoff(firing.attempt, until, failure.retry_after, failure.pod, reason)
    final = failure.final or firing.attempt >= (rules.max_attempts or 2**63)
    detail = f"{failure.cause}{failure.reason and f': {failure.reason}'} (attempt {firing.attempt})"
    if failure.pending:
        before = backoff_of(entry, firing) or Backoff(0, 0, pod=failure.pod)
        backoff, final = replace(before, until=now + failure.retry_after, asked=failure.retry_after), False
    record = partial(_record, firing, "GaveUp", backoff.attempts, backoff.pod, reason, now)

    if entry.letters and (replay := firing.replay_in(entry)):
        if final:
            return letters.give_up_again(entry, backoff, reason, now)
        return Step(
            revise(entry, now, letters=replace(entry.letters, replay=replace(replay, backoff=backoff)))
        )
    if overtaken := firing.overtaken_in(entry):
        if final:
            return _give_up_overtaken(entry, overtaken, record(), detail, now, sent=firing.payload)
        failed = replace(overtaken, backoff=backoff, detail=overtaken.detail if failure.pending else detail)
        return Step(
            revise(entry, now, overtaken=tuple(failed if o is overtaken else o for o in entry.overtaken))
        )
    tick = owed_tick(entry, firing)
    assert tick is not None
    if final:
        return _give_up(entry, record(), detail, now, tick=tick, sent=firing.payload)
    changes: dict[str, Any] = {"extra_backoff": backoff}
    if tick != EXTRA:
        changes = {"tick": tick, "missed": firing.missed, "backoff": backoff}
    if not failure.pending:
        changes |= {"verdict": "DeliveryFailed", "detail": detail}
    return Step(revise(entry, now, **changes))


def _record(firing: Firing, outcome: Ending, attempts: int, pod: str, reason: str, now: int) -> Record:
    _, actor_type, actor_id, name = firing.entry.key
    at, origin, tick, missed = firing.scheduled_at, firing.origin, firing.tick, firing.missed
    return Record(
        actor_type, actor_id, name, origin, tick, at, max(now, at), outcome, attempts, pod, missed, reason
    )


def _give_up(
    entry: ReminderEntry,
    record: Record,
    detail: str,
    now: int,
    *,
    tick: int | None = None,
    sent: msgspec.Raw | None = None,
) -> Step:
    """An edit may have come during the attempt: `tick` is its number now, and `sent` the payload it had."""
    tick = record.tick if tick is None else tick
    failed = entry.failed or (tick != EXTRA and entry.spec.period is None)
    changes = passed(entry, tick) | _folded(entry, record.missed)
    entry = replace(
        entry, verdict="GaveUp", detail=detail, last_gave_up=record.scheduled_at, failed=failed, **changes
    )
    return letters.add(entry, record, sent or entry.spec.payload, now)


def _give_up_overtaken(
    entry: ReminderEntry,
    overtaken: Overtaken,
    record: Record,
    detail: str,
    now: int,
    *,
    sent: msgspec.Raw | None = None,
) -> Step:
    entry = replace(entry, overtaken=_without(entry, overtaken), **_folded(entry, overtaken.missed))
    # A one-shot that has failed keeps its own story, from which a lost row is rebuilt.
    if not entry.failed:
        entry = replace(entry, verdict="GaveUp", detail=detail, last_gave_up=overtaken.scheduled_at)
    return letters.add(entry, record, sent or overtaken.payload, now)


def _folded(entry: ReminderEntry, missed: int) -> dict[str, Any]:
    return {"missed_count": entry.missed_count + missed} if entry.spec.catch_up == "Latest" else {}


def _without(entry: ReminderEntry, overtaken: Overtaken) -> tuple[Overtaken, ...]:
    return tuple(each for each in entry.overtaken if each is not overtaken)
