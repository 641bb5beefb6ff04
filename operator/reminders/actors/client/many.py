"""`schedule_many`: any number of items, sent in batches."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from reminders.actors.client.backend import Backend
from reminders.actors.client.specs import batch_item, read_item
from reminders.model.errors import AlreadyExists, InvalidSpec, RemindersError, Unavailable
from reminders.protocol.batches import Applied, Outgoing, apply_all

T = TypeVar("T")
Items = Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]]

_FAILURES_KEPT = 1000


@dataclass(frozen=True)
class BatchCounts:
    """`existing` counts the items with `if_absent` that found a reminder, and left it as it was."""

    created: int = 0
    replaced: int = 0
    existing: int = 0
    cancelled: int = 0
    failed: int = 0


class BatchFailed(RemindersError):
    """Some items were refused, and all the others are durable.

    `failures` has the errors of up to 1,000 of them, by their places among the items, counted from 0.
    """

    def __init__(self, counts: BatchCounts, failures: dict[int, Exception]) -> None:
        super().__init__(counts, failures)
        self.counts, self.failures = counts, failures

    def __str__(self) -> str:
        place, error = next(iter(self.failures.items()))
        return f"{self.counts.failed} of the items failed, and the others are done; item {place}: {error}"


class ManySender:
    """Takes the items in one or more parts, and keeps count."""

    def __init__(self, backend: Backend, items: Items) -> None:
        if isinstance(items, Mapping | str | bytes):
            raise InvalidSpec(
                f"items: give a list or another iterable of items, not one {type(items).__name__}"
            )
        self._backend = backend
        self._places = count()
        self._statuses = Counter[int]()
        self._failures: dict[int, Exception] = {}

    async def send(self, items: Items) -> None:
        await self.send_encoded(self._outgoing(items))

    async def send_encoded(self, items: Iterable[Outgoing] | AsyncIterable[Outgoing]) -> None:
        backend = self._backend
        try:
            async for results in apply_all(backend.batches, backend.namespace(), _each(items)):
                for sent, result in results:
                    self._count(sent.place, result)
        except Unavailable as error:
            # Its cause speaks of one item or one batch, and others may have been applied.
            done = self._statuses.total() - self._statuses[400]
            cause = f"stopped with {done} of the items known to be done, since for another: {error.cause}"
            raise Unavailable(cause, in_doubt=True, problem_type=error.problem_type) from error

    def encode(self, item: Mapping[str, Any]) -> Iterator[Outgoing]:
        """Nothing, if it is refused."""
        place = next(self._places)
        try:
            who, name, spec, if_absent = read_item(item, self._backend.now())
        except InvalidSpec as error:
            self._count(place, error)
            return
        yield Outgoing(place, hash((who, name)), batch_item(who, name, spec, if_absent))

    def finish(self) -> BatchCounts:
        counts = BatchCounts(*(self._statuses[status] for status in (201, 200, 412, 204, 400)))
        if self._failures:
            raise BatchFailed(counts, dict(sorted(self._failures.items())))
        return counts

    async def _outgoing(self, items: Items) -> AsyncIterator[Outgoing]:
        async for item in _each(items):
            for outgoing in self.encode(item):
                yield outgoing

    def _count(self, place: int, result: Applied) -> None:
        if not isinstance(result, Exception):
            self._statuses[result.status] += 1
        elif isinstance(result, AlreadyExists):
            self._statuses[412] += 1
        else:
            self._statuses[400] += 1
            if len(self._failures) < _FAILURES_KEPT:
                self._failures[place] = result


def _each(items: Iterable[T] | AsyncIterable[T]) -> AsyncIterable[T]:
    async def one_by_one(items: Iterable[T]) -> AsyncIterator[T]:
        for item in items:
            yield item

    return items if isinstance(items, AsyncIterable) else one_by_one(items)
