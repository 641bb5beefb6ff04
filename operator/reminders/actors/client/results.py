"""What the client gives back."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypeVar, overload

import msgspec

from reminders.actors.identity import ActorId
from reminders.actors.payloads import decode_payload, encode_payload
from reminders.model.errors import InvalidSpec
from reminders.model.identity import Origin
from reminders.model.ledger import Ending
from reminders.model.status import Phase
from reminders.protocol import documents

T = TypeVar("T")

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
# Not msgspec, which refuses a payload's number if it is beyond a float.
_read_json = json.JSONDecoder().raw_decode


@dataclass(frozen=True, kw_only=True)
class Reminder:
    actor: ActorId
    name: str
    payload: Any
    phase: Phase
    next_fire_time: datetime | None
    last_fire_time: datetime | None
    fire_count: int
    # What keeps it from firing, or why its latest attempt failed.
    problem: str | None
    origin: Origin
    # All the rest, as the HTTP API has it.
    spec: dict[str, Any] = field(repr=False)
    status: dict[str, Any] = field(repr=False)

    @classmethod
    def _of(cls, document: documents.Reminder) -> Self:
        (spec, _), status = _read_json(_encode(document.spec).decode()), document.status
        problems = [each for each in status.conditions if each.status == "False" and each.reason != "Pending"]
        return cls(
            actor=ActorId(document.spec.actor.type, document.spec.actor.id),
            name=spec["name"],
            payload=spec.get("payload"),
            phase=status.phase or "Scheduled",
            next_fire_time=_time(status.next_fire_time),
            last_fire_time=_time(status.last_fire_time),
            fire_count=status.fire_count or 0,
            problem=problems[0].message if problems else None,
            origin=document.origin,
            spec=spec,
            status=_decode(_encode(status)),
        )


@dataclass(frozen=True, kw_only=True)
class FiringRecord:
    """How a firing ended. One that was given up is a dead letter, and only that has its payload."""

    id: str
    actor: ActorId
    name: str
    origin: Origin
    tick: int
    scheduled_at: datetime
    finished_at: datetime
    outcome: Ending
    attempts: int
    # How many earlier ticks this one stands for.
    missed: int
    pod: str | None
    # Why it was given up or dropped. Of a delivered one, why its last failed attempt failed.
    reason: str | None
    payload: Any
    # Whether this dead letter is being sent again.
    replaying: bool
    # The payload as it is stored, since `payload` holds its decimal numbers as floats. It is not a field.
    _json = b""

    @overload
    def payload_as(self, kind: type[T]) -> T: ...
    @overload
    def payload_as(self, kind: object) -> Any: ...
    def payload_as(self, kind: object) -> Any:
        """As `ReminderFired.payload_as`."""
        if self.outcome != "GaveUp":
            raise InvalidSpec(f"payload: only a dead letter keeps it, and this firing was {self.outcome}")
        return decode_payload(self._json or encode_payload(self.payload), kind)

    @classmethod
    def _of(cls, document: documents.FiringRecord) -> Self:
        payload = bytes(document.payload or b"null")
        converted = {
            "actor": ActorId(document.actor.type, document.actor.id),
            "scheduled_at": _time(document.scheduled_at),
            "finished_at": _time(document.finished_at),
            "payload": json.loads(payload),
        }
        record = cls(**msgspec.structs.asdict(document) | converted)
        object.__setattr__(record, "_json", payload)
        return record


@dataclass(frozen=True, kw_only=True)
class ForecastBucket:
    """The ticks that fall due from `start` until the next bucket's, in all and by actor type."""

    start: datetime
    count: int
    types: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Forecast:
    # Firings that are due and waiting, and reminders whose last attempt failed.
    overdue: int
    retrying: int
    buckets: list[ForecastBucket]
    # If not, it stopped at its limit, and the counts from `counted_until` on are too low.
    complete: bool
    counted_until: datetime | None

    @classmethod
    def _of(cls, document: documents.Forecast) -> Self:
        buckets = [
            ForecastBucket(start=datetime.fromisoformat(each.start), count=each.count, types=each.types)
            for each in document.buckets
        ]
        converted: dict[str, Any] = {"buckets": buckets, "counted_until": _time(document.counted_until)}
        return cls(**msgspec.structs.asdict(document) | converted)


@dataclass(frozen=True, kw_only=True)
class Location:
    """The pod that gets an actor's firings, and its `host:port`."""

    pod: str
    address: str
    shard: int
    epoch: int


def _time(text: str | None) -> datetime | None:
    return None if text is None else datetime.fromisoformat(text)
