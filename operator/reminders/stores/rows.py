"""Rows to and from the JSON that every backend stores."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec
from msgspec.structs import replace

from reminders.model.entry import ReminderEntry
from reminders.model.errors import InvalidSpec
from reminders.model.ledger import (
    HISTORY,
    LETTER_INDEX,
    LETTERS,
    DeadLetter,
    HistoryBlock,
    LedgerRow,
    LetterIndex,
    Record,
)
from reminders.model.parsing import rules_of

log = logging.getLogger(__name__)

Row = ReminderEntry | LedgerRow

# Stands for a payload that is stored apart from its entry. JSON never holds this byte.
PLACEHOLDER = b"\0"
# Part of the stored format: a row's old payload tells whether there is one apart to delete.
_LARGEST_INLINE = 2048

encode = msgspec.json.Encoder().encode
_decode_entry = msgspec.json.Decoder(ReminderEntry).decode
_decode_records = msgspec.json.Decoder(list[Record]).decode
_LEDGER_DECODERS: dict[str, Callable[[bytes | str], Row]] = {
    HISTORY: msgspec.json.Decoder(HistoryBlock).decode,
    LETTERS: msgspec.json.Decoder(DeadLetter).decode,
    LETTER_INDEX: msgspec.json.Decoder(LetterIndex).decode,
}

# The ids of the first rows that this process has had to skip. Further ones are neither kept nor logged.
MAX_UNREADABLE = 10_000
unreadable: set[str] = set()
_skipped: ContextVar[set[str] | None] = ContextVar("skipped", default=None)


@contextmanager
def skipped() -> Iterator[set[str]]:
    """Collects the ids of the rows that the reads in this block skip."""
    found: set[str] = set()
    token = _skipped.set(found)
    try:
        yield found
    finally:
        _skipped.reset(token)


def to_text(value: object) -> str:
    return encode(value).decode()


def large_payload(row: Row | None) -> msgspec.Raw | None:
    """One that is worth storing apart, so that a tick does not rewrite it."""
    if isinstance(row, ReminderEntry) and len(row.spec.payload) > _LARGEST_INLINE:
        return row.spec.payload
    return None


def encode_with_placeholder(entry: ReminderEntry) -> bytes:
    return encode(replace(entry, spec=replace(entry.spec, payload=msgspec.Raw(PLACEHOLDER))))


def decode_all(rows: Iterable[tuple[str, bytes | str]]) -> list[Row]:
    return [decoded for row, document in rows if (decoded := _decode_row(row, document)) is not None]


def entries_among(rows: Iterable[Row]) -> list[ReminderEntry]:
    return [row for row in rows if isinstance(row, ReminderEntry)]


def start_of_records(names: Sequence[str]) -> bytes:
    """What the stored records of an actor type, an actor or a reminder begin with."""
    return encode(names)[:-1] + b","


def records_in(block: HistoryBlock, searched: Sequence[bytes] = ()) -> list[Record]:
    """If the block has none of the `searched` starts of records, it is not decoded, and none is returned."""
    if searched and not any(map(bytes(block.records).__contains__, searched)):
        return []
    try:
        return _decode_records(block.records)
    except (msgspec.DecodeError, ValueError) as error:
        _report(block.id, error)
        return []


def _decode_row(row: str, document: bytes | str) -> Row | None:
    """None for a damaged row, which is reported once and stays in the store as it is."""
    try:
        if decode := _LEDGER_DECODERS.get(row[:2]):
            decoded = decode(document)
        else:
            decoded = _decode_entry(document)
            rules_of(decoded.spec)
        if decoded.id != row:
            raise InvalidSpec("the row holds another reminder's entry")
    except (msgspec.DecodeError, ValueError) as error:
        _report(row, error)
        return None
    return decoded


def _report(row: str, error: Exception) -> None:
    if (found := _skipped.get()) is not None:
        found.add(row)
    if row not in unreadable and len(unreadable) < MAX_UNREADABLE:
        unreadable.add(row)
        log.error("row_unreadable", extra={"row": row, "error": str(error)})
