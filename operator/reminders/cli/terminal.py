"""Text for people and pipes. Whatever a user wrote passes through here, and comes out inert."""

import json
import re
import shlex
import time
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec
import typer

from reminders.model.durations import DAY, HOUR, MINUTE, SECOND
from reminders.model.times import format_time, parse_instant

NONE = "<none>"

_UNITS = (("y", 365 * DAY), ("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND))


def printable(text: object) -> str:
    """One line, with escapes in place of the characters that a terminal would act on or hide."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def word(text: str) -> str:
    """The text as one argument for bash or zsh, so that what is shown can be pasted."""
    if re.fullmatch(r"[\w@%+:,./-][\w@%+=:,./-]*", text):
        return text
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        c
        if c.isprintable() and c not in "\\'"
        else "".join(f"\\x{byte:02x}" for byte in c.encode(errors="surrogateescape"))
        for c in text
    )
    return f"$'{''.join(escaped)}'"


def field_first(error: Exception) -> str:
    """Its message. msgspec names the field last, where our own messages name it first."""
    return re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))


def warn(message: object) -> None:
    typer.echo(f"warning: {printable(message)}", err=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) + 3 for column in zip(*cells, strict=True)]

    def line(row: Iterable[str]) -> str:
        return "".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))

    return "\n".join(line(row).rstrip() for row in cells)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def now() -> int:
    return time.time_ns() // 1_000_000


def span(millis: int) -> str:
    """Roughly, in the two largest units: 3d4h, 5m, 250ms."""
    # Rounded, or 30 days would be 29d23h an instant later.
    finest = next((finer for (_, length), (_, finer) in pairwise(_UNITS) if millis >= length), SECOND)
    if millis >= SECOND:
        millis = round(millis / finest) * finest
    parts: list[str] = []
    for name, length in _UNITS:
        count, millis = divmod(millis, length)
        if count or parts:
            parts.append(f"{count}{name}" if count else "")
    return "".join(parts[:2]) or f"{millis}ms"


def moment(text: str | None) -> str:
    if not text:
        return NONE
    wait = (instant := parse_instant(text)) - now()
    return timestamp(instant) + (f" (in {span(wait)})" if wait > 0 else f" ({span(-wait)} ago)")


def timestamp(instant: int) -> str:
    return format_time(instant).replace(".000Z", "Z")


def to_the_second(text: str) -> str:
    """A time in UTC, without its fraction."""
    return f"{text[:19]}Z" if text.endswith("Z") else text


def as_json(document: object) -> str:
    """Raw parts, such as payloads, keep their numbers as they were written."""
    text = msgspec.json.format(msgspec.json.encode(document), indent=2).decode()
    return re.sub("[^\n -~]", lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text)
