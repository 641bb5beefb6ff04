"""Splits items into parts that are limited both in number and in size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_parts(
    items: Iterable[T], size_of: Callable[[T], int], *, most: int, most_bytes: int
) -> Iterator[list[T]]:
    """An item that is larger than `most_bytes` gets a part to itself."""
    part: list[T] = []
    size = 0
    for item in items:
        size += (added := size_of(item))
        if part and (len(part) == most or size > most_bytes):
            yield part
            part, size = [], added
        part.append(item)
    if part:
        yield part
