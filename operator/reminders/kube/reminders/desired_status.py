"""The status that a Reminder resource should have, and the Event that marks a change in it."""

from typing import Any

from msgspec.structs import replace

from reminders.kube.client.api import GROUP
from reminders.kube.reminders.resource import Resource
from reminders.kube.reminders.setbacks import Setback
from reminders.model.entry import ReminderEntry
from reminders.model.status import Condition, Reach, Status, find, not_ready, status_of
from reminders.model.times import format_time

_NORMAL_REASONS = {"Stored", "Delivered"}


def desired_status(
    resource: Resource, entry: ReminderEntry | None, reach: Reach, now: int, *, setback: Setback | None
) -> Status | None:
    """None while the resource is on its way into the store, and has met no `setback`."""
    source = entry.source if entry else None
    status = resource.status
    if entry and resource.is_source_of(entry):
        status = status_of(entry, reach, now)
    if resource.spec is None and not resource.fault:
        status = not_ready(status, "InvalidSpec", resource.problem)
    elif source and source.uid != resource.uid:
        message = (
            f"the Reminder {source.name!r} has the same actor and name; this one takes over when it is gone"
        )
        status = not_ready(replace(status, schedule=None), "Conflict", message)
    elif setback:
        status = not_ready(status, *setback)
    elif source is None or source.generation != resource.generation:
        return None
    return _observed(resource, status, now)


def failed_status(resource: Resource, error: Exception, now: int) -> Status:
    """For when `desired_status` has raised."""
    return _observed(resource, not_ready(resource.status, *Setback.of(error)), now)


def _observed(resource: Resource, status: Status, now: int) -> Status:
    conditions = stamped(status.conditions, resource.status.conditions, resource.generation, now)
    return replace(status, observed_generation=resource.generation, conditions=conditions)


def stamped(
    conditions: tuple[Condition, ...], before: tuple[Condition, ...], generation: int, now: int
) -> tuple[Condition, ...]:
    def stamp(condition: Condition) -> Condition:
        old = find(before, condition.type)
        since = old.last_transition_time if old and old.status == condition.status else None
        return replace(
            condition, observed_generation=generation, last_transition_time=since or _whole_seconds(now)
        )

    return tuple(map(stamp, conditions))


def is_transition(before: Status, after: Status) -> bool:
    """Whether someone may be waiting for this change, which is then more than counts and times."""

    def essentials(status: Status) -> object:
        reasons = [(each.type, each.reason) for each in status.conditions]
        origin = status.schedule.uid if status.schedule else None
        return status.observed_generation, status.phase, status.last_handled_fire_now, origin, reasons

    return essentials(before) != essentials(after)


def events(resource: Resource, before: Status, after: Status, now: int) -> list[dict[str, Any]]:
    """One for each condition that has a new reason, except for `Stalled` and for the reason `Pending`."""
    known = {(each.type, each.reason) for each in before.conditions}
    return [
        {
            "metadata": {"generateName": f"{resource.name[:200].rstrip('.-')}-"},
            "involvedObject": {
                "apiVersion": f"{GROUP}/v1",
                "kind": "Reminder",
                "namespace": resource.key.namespace,
                "name": resource.name,
                "uid": resource.uid,
            },
            "type": "Normal" if condition.reason in _NORMAL_REASONS else "Warning",
            "reason": condition.reason,
            "message": condition.message,
            "source": {"component": "reminder-operator"},
            "firstTimestamp": _whole_seconds(now),
            "lastTimestamp": _whole_seconds(now),
            "count": 1,
        }
        for condition in after.conditions
        if (condition.type, condition.reason) not in known
        if condition.type != "Stalled" and condition.reason != "Pending"
    ]


def _whole_seconds(instant: int) -> str:
    return f"{format_time(instant)[:19]}Z"
