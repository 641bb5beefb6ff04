"""The entry that the store should have for an actor and name, given the resources that have them."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import DecodeError, Raw, json
from msgspec.structs import replace

from reminders.kube.reminders.resource import Resource
from reminders.model import edits
from reminders.model.durations import DAY, HOUR
from reminders.model.entry import Overtaken, ReminderEntry, Source, Verdict
from reminders.model.errors import Conflict, InvalidSpec
from reminders.model.ledger import EXTRA
from reminders.model.parsing import ParsedSpec
from reminders.model.status import Checkpoint, find
from reminders.model.ticks import Timetable, rezoned
from reminders.model.times import parse_instant

_VERDICTS: dict[str, Verdict] = {"Delivered": "Delivered", "GaveUp": "GaveUp"}


def desired_entry(
    entry: ReminderEntry | None, resources: Sequence[Resource], now: int
) -> ReminderEntry | None:
    """A draft, as from any edit: the engine works out when it is next due."""
    holder = next((each for each in resources if entry and each.is_source_of(entry)), None)
    if entry is None or holder is None:
        # A status may tell which one held the identity before the store was lost. Else the oldest gets it.
        valid = [each for each in resources if each.spec is not None]
        if not valid:
            return entry if entry is not None and entry.source is None else None
        holder = min(valid, key=lambda each: (each.status.schedule is None, each.created, each.name))
        entry = _first_entry(holder, entry, now)
    elif (checkpoint := holder.status.schedule) and checkpoint.uid != holder.uid:
        entry = _restored(holder, entry) or entry  # a restore brings the status a moment later
    assert entry.source is not None
    source = replace(entry.source, generation=holder.generation)
    if holder.spec is None:
        return replace(entry, source=source, held=True)
    if (entry := rezoned(entry, now)).schedule_hash == holder.schedule_hash:
        entry = edits.amend(entry, holder.spec.written, now)
    else:
        entry = edits.arm(holder.key, holder.spec, since=holder.since, source=source, previous=entry)
    if holder.fire_now and holder.asks_to_fire(source.fire_now):
        source = replace(source, fire_now=holder.fire_now)
        with suppress(Conflict):
            entry = edits.fire(entry, now)
    return replace(entry, source=source, held=False)


def _first_entry(resource: Resource, other: ReminderEntry | None, now: int) -> ReminderEntry:
    if entry := _restored(resource, other):
        return entry
    # The ticks that fell while it waited for the identity were another's to deliver.
    if (ready := find(resource.status.conditions, "Ready")) and ready.reason == "Conflict":
        entry = _fresh(resource, served=now, owes=now)
    else:
        entry = _fresh(resource, served=other.last_delivered if other else None)
    owed = Timetable(entry).owed
    if other is not None and entry.spec.period and owed is not None and edits.has_passed(other, owed):
        return replace(entry, tick=entry.tick + 1)
    return entry


def _fresh(resource: Resource, *, served: int | None = None, owes: int | None = None) -> ReminderEntry:
    status, spec, since = resource.status, resource.spec, resource.since
    assert spec is not None
    handled = status.last_handled_fire_now if status.schedule else resource.initial_fire_now
    source = Source(resource.name, resource.uid, resource.generation, handled)
    entry = edits.arm(resource.key, spec, since=since, owes_from=owes, served_until=served, source=source)
    return replace(entry, fire_count=status.fire_count or 0, missed_count=status.missed_count or 0)


def _restored(resource: Resource, other: ReminderEntry | None) -> ReminderEntry | None:
    """The entry that the status describes, or a stored one that has got further on the same schedule."""
    if (spec := resource.spec) is None or (checkpoint := resource.status.schedule) is None:
        return None
    status, entry = resource.status, _fresh(resource)
    try:
        first_due = parse_instant(checkpoint.first_due)
        times = checkpoint.last_delivered, checkpoint.finished_at, status.last_fire_time, status.last_gave_up
        delivered, finished, fired, gave_up = (None if at is None else parse_instant(at) for at in times)
        owed = [(parse_instant(each.scheduled_at), each) for each in checkpoint.owed]
        overtaken = tuple(
            Overtaken(at, each.tick, Raw(json.format(each.payload_json.encode(), indent=-1)), each.missed)
            for at, each in owed
            if each.tick != EXTRA
        )
    except (InvalidSpec, DecodeError):
        return None
    if checkpoint.hash != resource.schedule_hash and not (
        resource.status_is_current and _moved_by_zone_rules(spec, checkpoint, first_due)
    ):
        return None
    tick = max(0, checkpoint.next_tick)
    if (
        other is not None
        and other.source is not None
        and (other.schedule_hash, other.first_due) == (checkpoint.hash, first_due)
        and other.tick >= tick
        # One that was armed anew, before the status came, is ahead only because it skipped ticks.
        and other.fire_count >= entry.fire_count
    ):
        return replace(other, source=replace(other.source, name=resource.name, uid=resource.uid))
    condition = find(status.conditions, "Fired")
    # `lastGaveUp` goes with the dead letter.
    given_up = gave_up == first_due or (
        gave_up is None and condition is not None and condition.reason == "GaveUp"
    )
    entry = replace(
        entry,
        schedule_hash=checkpoint.hash,
        first_due=first_due,
        gap=checkpoint.gap_millis if spec.written.due_at is None else entry.gap,
        day=checkpoint.day_of_month,
        tick=tick,
        skipped=status.skipped_count or 0,
        extras=tuple(at for at, each in owed if each.tick == EXTRA),
        overtaken=overtaken,
        stopped=checkpoint.stopped,
        failed=spec.rules.period is None and tick > 0 and given_up and first_due != delivered,
        verdict=_VERDICTS.get(condition.reason if condition else "", "Pending"),
        detail=condition.message if condition and condition.reason == "GaveUp" else "",
        last_delivered=delivered,
        last_fire_time=fired,
        last_gave_up=gave_up,
    )
    # Ticks after a finish mean that it was extended, but for those of the day that `endAt` names.
    timetable = Timetable(entry)
    ahead, end = timetable.owed, timetable.rules.end
    stays = ahead is None or (resource.status_is_current and end is not None and end - ahead < DAY + HOUR)
    return replace(entry, finished_at=finished if stays else None)


def _moved_by_zone_rules(spec: ParsedSpec, checkpoint: Checkpoint, first_due: int) -> bool:
    return (
        spec.written.time_zone is not None
        and spec.written.due_at is not None
        and abs(spec.schedule(0).first_due - first_due) <= 2 * HOUR
        and spec.schedule_hash(first_due) == checkpoint.hash
    )
