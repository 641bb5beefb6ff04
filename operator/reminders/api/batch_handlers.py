"""The route for batches. It parses and allows each item alone, and gets each to its partition's owner."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import msgspec
from aiohttp import web

from reminders.api.forwarding import (
    PARTITION_HEADER,
    WRITE_TIMEOUT,
    Forwarder,
    no_owner,
    not_the_owner,
    unconfirmed,
)
from reminders.api.replies import problem_for, reply
from reminders.api.request import ApiRequest, Handler
from reminders.engine.ports import NotOwner
from reminders.fairness import FairSemaphore
from reminders.model.errors import AccessDenied, InvalidSpec, TooManyRequests
from reminders.protocol import routes
from reminders.protocol.batches import (
    MAX_BYTES,
    BatchResults,
    Item,
    ItemResult,
    decode_batch,
    decode_item,
    encode_batch,
)
from reminders.protocol.routes import Route
from reminders.protocol.terms import terms_in
from reminders.service.reminders import ReminderService

# A larger body needs a place, of which a namespace gets half at most. That bounds the memory of batches.
_SMALL, _PLACES, _WAIT_FOR_A_PLACE = 16 * 1024, 6, 2.0
_PARSED_AT_ONCE = 64
# Less than the whole write may take, so that a partition that is stuck fails only its own items.
_WAIT_FOR_AN_ITEM = WRITE_TIMEOUT - 1


class BatchHandlers:
    def __init__(self, service: ReminderService, forwarder: Forwarder) -> None:
        self._service = service
        self._forwarder = forwarder
        self._engine = service.engine
        # Those that were forwarded have their own, or two replicas could wait for each other.
        self._places = {forwarded: FairSemaphore(_PLACES) for forwarded in (False, True)}
        self.by_route: dict[Route, Handler] = {routes.BATCH: self._batch}

    async def _batch(self, request: ApiRequest) -> web.Response:
        request.flag("reminders")  # A bad one refuses the whole batch.
        async with self._place(request):
            raws = decode_batch(await request.read_body(MAX_BYTES, "send more batches"))
            items = await self._allowed(request, await self._parsed(request, raws))
            results = {
                index: _result_of(item, request)
                for index, item in enumerate(items)
                if not isinstance(item, Item)
            }
            groups = self._by_owner(items)
            if PARTITION_HEADER in request.http.headers and groups.keys() - {None}:
                raise not_the_owner()
            applying = [self._apply(request, raws, *group) for group in groups.items()]
            answers = [await applying[0]] if len(applying) == 1 else await asyncio.gather(*applying)
            for group, answer in zip(groups.values(), answers, strict=True):
                results.update(zip(group, answer, strict=True))
            return reply(BatchResults([results[index] for index in range(len(raws))]))

    def _by_owner(self, items: list[Item | Exception]) -> dict[int | None, dict[int, Item]]:
        """By partition and by place in the batch, but those that are owned here all go together."""
        alone = self._engine.owns_all
        groups: defaultdict[int | None, dict[int, Item]] = defaultdict(dict)
        for index, item in enumerate(items):
            if isinstance(item, Item):
                partition = None if alone else self._engine.store.partition_of(item.key)
                groups[None if partition is None or self._engine.owns(partition) else partition][index] = item
        return groups

    @asynccontextmanager
    async def _place(self, request: ApiRequest) -> AsyncIterator[None]:
        if (size := request.http.content_length) is not None and size <= _SMALL:
            yield
            return
        places = self._places[PARTITION_HEADER in request.http.headers]
        try:
            async with asyncio.timeout(_WAIT_FOR_A_PLACE):
                await places.acquire(request.namespace)
        except TimeoutError:
            raise TooManyRequests(
                f"the namespace {request.namespace!r} has too many batches under way"
            ) from None
        try:
            yield
        finally:
            places.release(request.namespace)

    async def _parsed(self, request: ApiRequest, raws: list[msgspec.Raw]) -> list[Item | Exception]:
        usual, now = terms_in(request.http.headers), self._engine.clock.now()
        if usual.only_if_absent or usual.handling or not usual.restart:
            raise InvalidSpec("in a batch, ifAbsent, restart and handling are fields of an item, not headers")
        items: list[Item | Exception] = []
        namespace = request.namespace
        for raw in raws:
            try:
                items.append(decode_item(raw, namespace, now, usual))
            except InvalidSpec as error:
                items.append(error)
            if len(items) % _PARSED_AT_ONCE == 0:
                await asyncio.sleep(0)  # A whole batch would hold up the timers.
        return items

    async def _allowed(self, request: ApiRequest, items: list[Item | Exception]) -> list[Item | Exception]:
        refusals: dict[bool, Exception] = {}
        for cancels in {item.spec is None for item in items if isinstance(item, Item)}:
            try:
                await request.authorize((routes.CANCEL if cancels else routes.SCHEDULE).right)
            except AccessDenied as error:
                refusals[cancels] = error
        if not refusals:
            return items
        return [refusals.get(item.spec is None, item) if isinstance(item, Item) else item for item in items]

    async def _apply(
        self, request: ApiRequest, raws: list[msgspec.Raw], partition: int | None, group: dict[int, Item]
    ) -> list[ItemResult]:
        async def here() -> list[ItemResult]:
            show = bool(request.flag("reminders"))
            applied = await self._service.apply(list(group.values()), show=show, timeout=_WAIT_FOR_AN_ITEM)
            return [each if isinstance(each, ItemResult) else _result_of(each, request) for each in applied]

        async def if_owned() -> web.Response:
            self._engine.owned(partition or 0)
            return reply(BatchResults(await here()))

        try:
            if partition is None:
                async with asyncio.timeout(WRITE_TIMEOUT):
                    return await here()
            part = replace(request, body=encode_batch([bytes(raws[index]) for index in group]))
            response = await self._forwarder.at_owner(part, partition, if_owned)
            if response.status == 200:
                return msgspec.json.decode(response.text or "", type=BatchResults).items
            return [_refusal_in(response)] * len(group)
        except Exception as error:
            return [_result_of(error, request)] * len(group)


def _result_of(error: Exception, request: ApiRequest) -> ItemResult:
    if isinstance(error, NotOwner | TimeoutError):
        error = no_owner() if isinstance(error, NotOwner) else unconfirmed()
    return _refusal_in(problem_for(error, request.namespace))


def _refusal_in(response: web.Response) -> ItemResult:
    return msgspec.json.decode(response.text or "", type=ItemResult)
