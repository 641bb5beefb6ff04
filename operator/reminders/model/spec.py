"""What a user asks of a reminder, as it is written, sent and stored."""

import re
from collections.abc import Mapping
from itertools import accumulate
from textwrap import shorten
from typing import Literal

import msgspec

from reminders.model.errors import InvalidSpec

MAX_PAYLOAD = 64 * 1024
MAX_NESTING = 64
NO_PAYLOAD = msgspec.Raw(b"null")

CatchUp = Literal["Latest", "All"]

_NOT_A_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++')


class Document(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """The JSON conventions of everything that is stored or served."""


class RetrySpec(Document, frozen=True, forbid_unknown_fields=True):
    max_attempts: int | None = None
    backoff: str | None = None
    max_backoff: str | None = None


class ReminderSpec(Document, frozen=True, forbid_unknown_fields=True):
    """A Reminder's `spec` without its identity."""

    due_in: str | None = None
    due_at: str | None = None
    period: str | None = None
    # Not a plain default, which msgspec cannot put into a JSON schema.
    payload: msgspec.Raw = msgspec.field(default_factory=lambda: NO_PAYLOAD)
    time_zone: str | None = None
    catch_up: CatchUp = "Latest"
    deadline: str | None = None
    retry: RetrySpec | None = None
    count: int | None = None
    end_at: str | None = None
    jitter: str | None = None
    suspend: bool = False
    ttl_after_finished: str | None = None
    days: str | None = None

    def has_times_of(self, other: "ReminderSpec") -> bool:
        return (self.due_at, self.end_at, self.time_zone) == (other.due_at, other.end_at, other.time_zone)


class Actor(Document, frozen=True):
    type: str
    id: str


class FullSpec(ReminderSpec, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """A Reminder's whole `spec`."""

    actor: Actor
    name: str | None = None


def decode_spec(body: bytes) -> ReminderSpec:
    """Read a spec from JSON. The payload keeps its numbers as written, and loses only white space."""
    check_nesting(body, around=1)
    try:
        spec = msgspec.json.decode(body.decode("utf-8-sig"), type=ReminderSpec)
    except msgspec.ValidationError as error:
        raise InvalidSpec(shorten(str(error), 200)) from None  # it repeats what it did not expect
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidSpec(f"the body is not JSON in UTF-8: {error}") from None
    return msgspec.structs.replace(spec, payload=msgspec.Raw(msgspec.json.format(spec.payload, indent=-1)))


def convert_spec(fields: Mapping[str, object]) -> ReminderSpec:
    """As `decode_spec`, from values by their names in JSON. The payload is JSON already."""
    try:
        return msgspec.convert(fields, ReminderSpec)
    except msgspec.ValidationError as error:
        raise InvalidSpec(shorten(str(error), 200)) from None


def check_nesting(json: bytes | msgspec.Raw, *, around: int = 0) -> None:
    if len(json) > 2 * MAX_NESTING and (text := bytes(json)).count(b"[") + text.count(b"{") > MAX_NESTING:
        depths = accumulate(1 if bracket in b"[{" else -1 for bracket in _NOT_A_BRACKET.sub(b"", text))
        if any(depth > MAX_NESTING + around for depth in depths):
            raise InvalidSpec(f"payload: is nested deeper than {MAX_NESTING} levels")
