"""Instants as people type them, and the way between instants and wall clocks."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from reminders.model.errors import InvalidSpec, quoted

END_OF_TIME = 253_402_300_799_999  # the last millisecond of 9999

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_TIME = re.compile(
    r"(?P<year>[0-9]{4,9})-(?P<month>[0-9]{1,2})-(?P<day>[0-9]{1,2})"
    r"(?:(?:T|\s+)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?P<fraction>\.[0-9]{1,12})?)?"
    r"\s*(?P<offset>Z|UTC|(?P<sign>[+-])(?P<hours>[0-9]{2})(?::?(?P<minutes>[0-5][0-9]))?)?)?",
    re.IGNORECASE,
)
# As the SDK and most other programs write it. The standard library reads that several times faster.
_PLAIN = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T(?:[01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(?:\.[0-9]{3})?Z")
# Beside the year 1 of Go and .NET, what an unset time comes to on Windows, in SQL Server, in spreadsheets,
# in Python's strptime, and on Unix.
_ZERO_TIMES = frozenset(
    datetime(*day, tzinfo=UTC)
    for day in [(1601, 1, 1), (1753, 1, 1), (1899, 12, 30), (1900, 1, 1), (1970, 1, 1)]
)


def parse_time(text: str, zone: tzinfo | None = None) -> datetime:
    """The time on the wall clock of `zone`, as typed, even if that clock skips it.

    There an offset only tells the turns of a repeated hour apart, since a stored one may have gone stale.
    """
    moment = _parse(text, zone)
    return moment if zone is None else on_the_clock_of(zone, moment) or moment.replace(tzinfo=zone)


@lru_cache(maxsize=16)  # A time that is written is both parsed and checked.
def _parse(text: str, zone: tzinfo | None) -> datetime:
    match = None if _PLAIN.fullmatch(text) else _match(text, zone)
    try:
        moment = _as_written(match, zone) if match else datetime.fromisoformat(text)
        moment.astimezone(UTC)
    except OverflowError:
        raise InvalidSpec(f"{quoted(text)} is not between the years 1 and 9999") from None
    except ValueError as error:
        raise InvalidSpec(f"{quoted(text)} does not exist: {error}") from None
    return moment


def _match(text: str, zone: tzinfo | None) -> re.Match[str]:
    if not (match := _TIME.fullmatch(text.strip())):
        raise InvalidSpec(f"{quoted(text)} is not a time such as 2030-01-31T09:00:00Z (year, month, day)")
    if not match["offset"] and zone is None:
        raise InvalidSpec(f"{quoted(text)} has no offset; add Z or one such as +01:00, or set timeZone")
    return match


def on_the_clock_of(zone: tzinfo, moment: datetime) -> datetime | None:
    """The same reading on the clock of `zone`; None if that has another offset then."""
    turns = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return next((local for local in turns if local.utcoffset() == moment.utcoffset()), None)


def parse_end(text: str, zone: tzinfo | None) -> int:
    """The last instant that `text` includes. A date alone includes its whole day."""
    moment = parse_time(text, zone)
    if ":" in text:
        return to_millis(moment)
    return END_OF_TIME if moment.date() == date.max else to_millis(moment + timedelta(days=1)) - 1


def check_time(text: str, zone: tzinfo | None) -> None:
    """Refuse a time that has a meaning, but cannot be what its writer meant."""
    moment = _parse(text, zone)
    if moment.year <= 1970 and (
        moment.year == 1 or not _ZERO_TIMES.isdisjoint([moment.astimezone(UTC), moment.replace(tzinfo=UTC)])
    ):
        raise InvalidSpec(f"{quoted(text)} is what programs write for a time that was never set")
    if zone is not None and on_the_clock_of(zone, moment) is None:
        raise InvalidSpec(
            f"the offset of {quoted(text)} disagrees with timeZone {zone}; "
            "if you meant a local time, leave the offset out and quote it"
        )


def _as_written(match: re.Match[str], zone: tzinfo | None) -> datetime:
    year, month, day, hour, minute, second, fraction, offset, sign, hours, minutes = match.groups("0")
    if int(year) > 9999:
        raise OverflowError
    if int(hours) > 23:
        raise ValueError("an offset is under 24 hours")
    if offset != "0":
        zone = _zone_at(sign, hours, minutes)
    moment = datetime(int(year), int(month), int(day), int(hour), int(minute), int(second), 0, zone)
    millis = -(-int(fraction[1:].ljust(12, "0")) // 1_000_000_000)  # rounded up
    return moment + millis * _MILLISECOND if millis else moment


@lru_cache(maxsize=64)
def _zone_at(sign: str, hours: str, minutes: str) -> timezone:
    offset = timedelta(hours=int(hours), minutes=int(minutes))
    return timezone(-offset if sign == "-" else offset)


def to_millis(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def from_millis(instant: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + timedelta(0, 0, 0, instant)).astimezone(zone)


@lru_cache(maxsize=64)  # Calls that are made together share their time.
def parse_instant(text: str) -> int:
    return to_millis(parse_time(text))


@lru_cache(maxsize=64)  # Likewise.
def format_time(instant: int) -> str:
    return f"{_format_second(instant // 1000)}.{instant % 1000:03}Z"


@lru_cache(maxsize=64)  # Most times that are written are near the present.
def _format_second(second: int) -> str:
    return (_EPOCH + timedelta(0, second)).isoformat()[:-6]
