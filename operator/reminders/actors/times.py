"""From Python's times, durations and zones to the text that a reminder's spec holds."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import TypeVar
from zoneinfo import ZoneInfo

from reminders.model.durations import DAY, HOUR, MINUTE, SECOND, Duration, parse_duration
from reminders.model.errors import InvalidSpec, field, in_field
from reminders.model.times import on_the_clock_of
from reminders.model.zones import parse_zone

T = TypeVar("T")
Span = timedelta | str
Moment = datetime | str


def duration(name: str, span: Span) -> Duration:
    with field(name):
        return parse_duration(_as_text(span))


def duration_text(name: str, span: Span | None) -> str | None:
    if span is None:
        return None
    try:
        parse_duration(text := _as_text(span))
    except InvalidSpec as error:
        raise in_field(name, error) from None
    return text


def zone_of(time_zone: tzinfo | str | None, due_at: Moment | None, period: Span | None) -> ZoneInfo | None:
    """A due time that is given in a named zone keeps its hour there, unless another zone is asked for."""
    own = getattr(unwrapped(due_at), "tzinfo", None)
    if time_zone is None and own is not None:
        time_zone = _name_of(own)
        every = Duration() if period is None else duration("period", period)
        if time_zone is None and own.utcoffset(None) is None and (every.months or every.days):
            raise InvalidSpec(
                "due_at: its time zone has no name to send; pass time_zone, such as Europe/Oslo"
            )
    if time_zone is None:
        return None
    with field("time_zone"):
        return parse_zone(_name_of(time_zone) or str(time_zone))


def time_text(name: str, given: Moment | None, zone: ZoneInfo | None) -> str | None:
    if given is None:
        return None
    if not isinstance(moment := unwrapped(given), datetime):
        return str(moment)
    if moment != moment:
        raise InvalidSpec(f"{name}: {moment} is not a time")
    if moment.tzinfo is None and zone is None:
        raise InvalidSpec(f"{name}: {moment} is a naive datetime; give it a tzinfo, or pass time_zone")
    try:
        with field(name):
            local = _with_our_tzdata(moment, zone)
        if local.tzinfo is not zone:
            local = local.astimezone(zone or UTC)
    except OverflowError:
        raise InvalidSpec(f"{name}: {moment} is not between the years 1 and 9999") from None
    # Only the second turn of a repeated hour needs its offset. The operator's own rules decide the rest.
    return (local if zone is None or local.fold else local.replace(tzinfo=None)).isoformat()


def _with_our_tzdata(moment: datetime, zone: ZoneInfo | None) -> datetime:
    """The same reading of the same zone's clock. The library that made it may have older rules."""
    reading, offset = datetime.combine(moment.date(), moment.time()), moment.utcoffset()
    if offset is None:
        return reading.replace(tzinfo=zone)
    at_its_offset = reading.replace(tzinfo=timezone(offset))
    if (name := _name_of(moment.tzinfo)) is None:
        return at_its_offset
    own = parse_zone(name)
    # After a sum across a change of the clocks, pytz has the right instant and a stale reading. Without
    # `localize` it has the right reading, and the zone's local mean time.
    normalize = getattr(moment.tzinfo, "normalize", None)
    if normalize and moment.tzname() != "LMT" and normalize(moment).utcoffset() != offset:
        return at_its_offset.astimezone(own)
    return on_the_clock_of(own, at_its_offset) or reading.replace(tzinfo=own, fold=0)


def _name_of(zone: object) -> str | None:
    """zoneinfo and pendulum call it `key`, and pytz `zone`. dateutil keeps none."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def unwrapped(value: T) -> T:
    """An Arrow is no datetime, and as text it would lose its zone."""
    return getattr(value, "datetime", value)


def _as_text(span: Span) -> str:
    if not isinstance(span, timedelta):
        return str(span)
    # pendulum's Duration is a timedelta that takes a year for 365 days, and a month for 30. Its Interval,
    # which has a start, is exact.
    years, months = (0 if hasattr(span, "start") else getattr(span, unit, 0) for unit in ("years", "months"))
    plain = span if type(span) is timedelta else timedelta(seconds=span.total_seconds())
    rest = plain - timedelta(days=365 * years + 30 * months)
    if rest < timedelta() or years < 0 or months < 0:
        raise InvalidSpec(f"-{-span} is negative")
    millis = -(rest // timedelta(milliseconds=-1))
    if years or months:
        return f"{12 * years + months}mo" + (f" {_as_text(rest)}" if rest else "")
    # Whole days follow the calendar, as they do when Python adds them to a datetime.
    for unit, size in {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}.items():
        if millis % size == 0:
            return f"{millis // size}{unit}"
    return f"{millis}ms"
