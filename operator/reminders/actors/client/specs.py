"""From the arguments of `schedule`, or from an item of `schedule_many`, to a spec and a batch item."""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from typing import Any

import msgspec

from reminders.actors.client.turn import Turn, current_turn
from reminders.actors.identity import ActorId, checked, identify
from reminders.actors.payloads import encode_payload
from reminders.actors.times import Moment, Span, duration_text, time_text, unwrapped, zone_of
from reminders.model.durations import Duration
from reminders.model.errors import InvalidSpec
from reminders.model.fields import flat_fields
from reminders.model.identity import MAX_NAME
from reminders.model.parsing import ParsedSpec, validate
from reminders.model.spec import Actor, CatchUp, convert_spec
from reminders.model.times import format_time
from reminders.protocol.batches import ItemHead, encode_item


def spec_of(
    now: int,
    *,
    due_in: Span | datetime | None = None,
    period: Span | None = None,
    payload: object = None,
    due_at: Moment | None = None,
    days: str | int | None = None,
    time_zone: tzinfo | str | None = None,
    catch_up: CatchUp = "Latest",
    deadline: Span | None = None,
    max_attempts: int | None = None,
    backoff: Span | None = None,
    max_backoff: Span | None = None,
    count: int | None = None,
    end_at: Moment | None = None,
    jitter: Span | None = None,
    suspend: bool = False,
    ttl_after_finished: Span | None = None,
) -> ParsedSpec:
    if due_in is not None and due_at is not None:
        raise InvalidSpec("due_in and due_at: give one, not both")
    if isinstance(due_in := unwrapped(due_in), datetime):
        due_in, due_at = None, due_in
    zone = zone_of(time_zone, due_at, period)
    retry = None
    if (max_attempts, backoff, max_backoff) != (None, None, None):
        retry = {
            "maxAttempts": max_attempts,
            "backoff": duration_text("backoff", backoff),
            "maxBackoff": duration_text("max_backoff", max_backoff),
        }
    fields = {
        "dueIn": duration_text("due_in", due_in),
        "dueAt": time_text("due_at", due_at, zone),
        "period": duration_text("period", period),
        "days": None if days is None else str(days),
        "timeZone": None if zone is None else zone.key,
        "catchUp": str(catch_up).capitalize(),
        "deadline": duration_text("deadline", deadline),
        "retry": retry,
        "count": count,
        "endAt": time_text("end_at", end_at, zone),
        "jitter": duration_text("jitter", jitter),
        "suspend": suspend,
        "ttlAfterFinished": duration_text("ttl_after_finished", ttl_after_finished),
        "payload": msgspec.Raw(encode_payload(payload)),
    }
    # The operator's own code refuses here whatever it would refuse there.
    return validate(convert_spec(fields), now)


def read_item(item: Mapping[str, Any], now: int) -> tuple[ActorId, str, ParsedSpec | None, bool]:
    """Its actor, its name, its spec unless it cancels, and whether it is only to create."""
    if not isinstance(item, Mapping):
        raise InvalidSpec(f"an item is a dict with actor and name, not a {type(item).__name__}")
    fields = flat_fields(item)
    who = identify(fields.pop("actor", None) or (fields.pop("type", None), fields.pop("id", None)))
    name = checked("name", fields.pop("name", None), MAX_NAME)
    cancel, if_absent = (fields.pop(flag, False) for flag in ("cancel", "if_absent"))
    if not (isinstance(cancel, bool) and isinstance(if_absent, bool)):
        raise InvalidSpec("cancel and ifAbsent: must be True or False")
    if "type" in fields or "id" in fields:
        raise InvalidSpec("actor: is given twice")
    if cancel and (fields or if_absent):
        raise InvalidSpec("cancel: takes only actor and name; leave it out to schedule")
    return who, name, None if cancel else spec_of(now, **fields), if_absent


def batch_item(
    who: ActorId, name: str, spec: ParsedSpec | None, if_absent: bool, traceparent: str | None = None
) -> bytes:
    """As JSON, with what the operator must know of the present turn. Without a spec it cancels."""
    if spec is None:
        return encode_item(ItemHead(Actor(*who), name), None)
    turn, written = current_turn.get() or Turn(), spec.written
    if spec.start == Duration():
        # Never due in the present millisecond, which may be that of the firing that reschedules itself.
        written = msgspec.structs.replace(written, due_in="1ms")
    handling = turn.tick_being_handled(who, name)
    head = ItemHead(
        Actor(*who),
        name,
        if_absent=bool(if_absent),
        restart=not turn.activating,
        handling=None if handling is None else format_time(handling),
        traceparent=traceparent,
    )
    return encode_item(head, msgspec.json.encode(written))
