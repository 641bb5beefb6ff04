"""A batch of writes: its items, their results, and sending any number of them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from operator import attrgetter
from textwrap import shorten
from typing import NamedTuple, Protocol

import msgspec
from msgspec.structs import force_setattr

from reminders.model.edits import Terms
from reminders.model.errors import InvalidSpec, TooLarge, in_field
from reminders.model.identity import ReminderKey
from reminders.model.parsing import ParsedSpec, validate
from reminders.model.spec import NO_PAYLOAD, Actor, Document, ReminderSpec, check_nesting
from reminders.model.times import parse_instant
from reminders.protocol.documents import Reminder
from reminders.protocol.terms import trace_in

MAX_ITEMS, MAX_BYTES = 1000, 8 * 2**20

# What a sender aims at. A larger batch would be no faster, and its reply would take long.
_USUAL_BYTES = 2**20
_IN_FLIGHT = 2
_spec_fields = attrgetter(*ReminderSpec.__struct_fields__)


class ItemDocument(ReminderSpec, frozen=True, kw_only=True):
    """A Reminder's whole `spec`, or only its `actor` and `name` with `cancel`."""

    actor: Actor
    name: str
    cancel: bool = False
    if_absent: bool = False
    # These mean what the headers of a PUT do, and `renew` and `not_after` what Terms says.
    called_at: str | None = None
    restart: bool = True
    renew: bool = True
    handling: str | None = None
    traceparent: str = ""
    not_after: str | None = None


class ItemHead(Document, frozen=True):
    """What a sender puts in front of a spec to make an ItemDocument."""

    actor: Actor
    name: str
    if_absent: bool = False
    called_at: str | None = None
    restart: bool = True
    handling: str | None = None
    traceparent: str | None = None


class Batch(msgspec.Struct, forbid_unknown_fields=True):
    # Left raw, so that each can fail alone.
    items: list[msgspec.Raw]


class ItemResult(Document, frozen=True):
    """The status that the item would have got alone, with its problem or, if asked for, its reminder."""

    status: int
    type: str | None = None
    detail: str | None = None
    reminder: Reminder | None = None


class BatchResults(msgspec.Struct):
    """In the order of the items."""

    items: list[ItemResult]


class Item(msgspec.Struct, frozen=True, gc=False):
    key: ReminderKey
    # None cancels.
    spec: ParsedSpec | None
    terms: Terms


class Outgoing(NamedTuple):
    """An item on its way. `place` says where it came from, such as a line of a file."""

    place: int
    # Equal for the items of one reminder.
    reminder: int
    json: bytes


Applied = ItemResult | Exception


class BatchOperations(Protocol):
    async def apply(self, namespace: str, items: Sequence[Outgoing]) -> list[Applied]:
        """It raises if the batch as a whole is refused, or cannot be got through."""


_decode_item = msgspec.json.Decoder(ItemDocument).decode
_encode = msgspec.json.Encoder().encode


def decode_batch(body: bytes) -> list[msgspec.Raw]:
    try:
        items = msgspec.json.decode(body.decode("utf-8-sig"), type=Batch).items
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidSpec(
            shorten(f'the body is not {{"items": [...]}} as JSON in UTF-8: {error}', 200)
        ) from None
    if len(items) > MAX_ITEMS:
        raise TooLarge(f"items: there are {len(items)}; the limit is {MAX_ITEMS}")
    return items


def decode_item(json: bytes | msgspec.Raw, namespace: str, now: int, usual: Terms) -> Item:
    """`usual` has the time of the call and the trace of an item that does not give its own."""
    check_nesting(json, around=1)
    try:
        item = _decode_item(json)
    except msgspec.DecodeError as error:
        raise InvalidSpec(shorten(str(error), 200)) from None
    key = ReminderKey(namespace, item.actor.type, item.actor.id, item.name).checked()
    if item.payload is not NO_PAYLOAD:
        force_setattr(item, "payload", msgspec.Raw(msgspec.json.format(item.payload, indent=-1)))
    spec = ReminderSpec(*_spec_fields(item))
    not_after = _instant("notAfter", item.not_after) if item.not_after else None
    if item.cancel:
        if spec != ReminderSpec() or item.if_absent:
            raise InvalidSpec("cancel: takes only actor and name; leave it out to schedule")
        return Item(key, None, msgspec.structs.replace(usual, not_after=not_after))
    called_at = _instant("calledAt", item.called_at) if item.called_at else usual.called_at
    handling = _instant("handling", item.handling) if item.handling else None
    trace = trace_in(item.traceparent) if item.traceparent else usual.trace
    terms = Terms(item.if_absent, called_at, item.restart, handling, trace, item.renew, not_after)
    # Most have no terms of their own, and sharing these leaves less in memory.
    return Item(key, validate(spec, now), usual if terms == usual else terms)


def encode_item(head: ItemHead, spec: bytes | None) -> bytes:
    """`spec` is JSON, and None cancels."""
    return b"%b,%b" % (_encode(head)[:-1], b'"cancel":true}' if spec is None else spec[1:])


def encode_batch(items: Sequence[bytes]) -> bytes:
    return b'{"items":[%b]}' % b",".join(items)


async def apply_all(
    operations: BatchOperations, namespace: str, items: AsyncIterable[Outgoing]
) -> AsyncIterator[list[tuple[Outgoing, Applied]]]:
    """A batch's results at a time, in order. The next batch is on its way unless they share a reminder."""
    sent: deque[tuple[list[Outgoing], set[int], asyncio.Task[list[Applied]]]] = deque()

    async def oldest() -> list[tuple[Outgoing, Applied]]:
        batch, _, task = sent.popleft()
        return list(zip(batch, await task, strict=True))

    try:
        async for batch in _in_batches(items):
            reminders = {item.reminder for item in batch}
            while len(sent) == _IN_FLIGHT or any(not reminders.isdisjoint(others) for _, others, _ in sent):
                yield await oldest()
            sent.append((batch, reminders, asyncio.create_task(operations.apply(namespace, batch))))
        while sent:
            yield await oldest()
    except asyncio.CancelledError:
        for _, _, task in sent:
            task.cancel()
        raise
    finally:
        # Nothing of ours is still being written once the caller hears of a failure.
        await asyncio.gather(*(task for _, _, task in sent), return_exceptions=True)


async def _in_batches(items: AsyncIterable[Outgoing]) -> AsyncIterator[list[Outgoing]]:
    batch: list[Outgoing] = []
    size = 0
    async for item in items:
        batch.append(item)
        if (size := size + len(item.json)) >= _USUAL_BYTES or len(batch) == MAX_ITEMS:
            yield batch
            batch, size = [], 0
        elif len(batch) % 64 == 0:
            await asyncio.sleep(0)  # The batch before must get on, and so must the caller's other tasks.
    if batch:
        yield batch


def _instant(name: str, text: str) -> int:
    try:
        return parse_instant(text)
    except InvalidSpec as error:
        raise in_field(name, error) from None
