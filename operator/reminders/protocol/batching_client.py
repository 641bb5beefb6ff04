"""The client's batches: those that it is asked to send, and those that concurrent calls share."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from reminders.model.spec import Actor
from reminders.model.times import format_time
from reminders.protocol import routes, terms, traces
from reminders.protocol.batches import Applied, ItemHead, ItemResult, Outgoing, encode_batch, encode_item
from reminders.protocol.client import OperatorClient, RequestFailed, Transport
from reminders.protocol.problems import IN_DOUBT, ProblemDocument
from reminders.protocol.requests import Request
from reminders.tasks import resolve

# Several small batches keep both ends busy, where they would take turns over one large one.
_MOST_SHARING, _MOST_SHARED_BYTES = 32, 256 * 1024
# A call waits for others only while this many are under way, and only for so many seconds.
_BUSY, _LINGER = 8, 0.001
# A batch takes as long as its slowest partition. So after one that was slow, calls go alone for a while.
_SLOW, _ALONE_FOR = 1.0, 30.0

# A status and a document. None: no other call came, so this one goes alone.
_Answer = tuple[int, Any] | None


@dataclass
class _Sharing:
    calls: list[tuple[Request, str | None, asyncio.Future[_Answer]]] = field(default_factory=list)
    size: int = 0
    timeout: float = math.inf
    sending: asyncio.Task[None] | None = None


class BatchingClient(OperatorClient):
    def __init__(self, transport: Transport, *, timeout: float, repeat: bool) -> None:
        super().__init__(transport, timeout=timeout, repeat=repeat)
        self._sharing: dict[tuple[asyncio.AbstractEventLoop, str], _Sharing] = {}
        self._sending: set[asyncio.Task[None]] = set()
        # Batches that go on for their other calls, with the calls in them whose callers have given up.
        self._abandoned: dict[asyncio.Task[None], list[Request]] = {}
        self._under_way: set[object] = set()
        self._alone_until = -math.inf

    async def apply(self, namespace: str, items: Sequence[Outgoing]) -> list[Applied]:
        """Items that fail for a passing cause are sent again, with the later ones for their reminders."""
        called_at = format_time(-(time.time_ns() // -1_000_000))
        request = Request(routes.BATCH, {"namespace": namespace}, headers={terms.CALLED_AT: called_at})
        results: dict[int, ItemResult] = {}
        pending = list(range(len(items)))
        # Those that an earlier attempt may have applied, whatever the last one says.
        doubted: set[int] = set()

        async def attempt(request: Request, timeout: float) -> tuple[int, Any]:
            await self._after_abandoned(request, timeout)
            try:
                answers = await self._post(request, [items[index].json for index in pending], timeout)
            except RequestFailed as error:
                doubted.update(pending if error.in_doubt else ())
                raise
            results.update(zip(pending, answers, strict=True))
            again: dict[int, RequestFailed] = {}
            for index in (sent := pending.copy()):
                if results[index].status >= 400 and (failure := _failure_of(results[index])).transient:
                    again.setdefault(items[index].reminder, failure)
            # From a reminder's first item, since an earlier one that is in doubt must not land last.
            pending[:] = (index for index in sent if items[index].reminder in again)
            doubted.update(
                index
                for index in pending
                if results[index].status < 400 or _failure_of(results[index]).in_doubt
            )
            if again:
                raise max(again.values(), key=lambda failure: failure.in_doubt)
            return 200, None

        try:
            await self._repeat(request, attempt)
        except RequestFailed as failure:
            raise await self._transport.explain(failure, request) from failure.__cause__
        return [
            each
            if each.status < 400
            else await self._transport.explain(_failure_of(each, in_doubt=index in doubted), request)
            for index, each in results.items()
        ]

    async def apply_once(self, namespace: str, items: list[bytes], timeout: float) -> list[Applied]:
        """For a sender that repeats items itself. Those that fail hold up none of the others."""
        request = Request(routes.BATCH, {"namespace": namespace})
        try:
            results = await self._post(request, items, timeout)
        except RequestFailed as failure:
            raise await self._transport.explain(failure, request) from failure.__cause__
        explain = self._transport.explain
        return [each if each.status < 400 else await explain(_failure_of(each), request) for each in results]

    async def _attempt(self, request: Request, timeout: float) -> tuple[int, Any]:
        if self._abandoned and request.writes:
            await self._after_abandoned(request, timeout)
        if request.route is not routes.SCHEDULE and request.route is not routes.CANCEL:
            return await super()._attempt(request, timeout)
        self._under_way.add(call := object())
        try:
            shared = await self._share(request, timeout) if time.monotonic() >= self._alone_until else None
            return shared or await super()._attempt(request, timeout)
        finally:
            self._under_way.remove(call)

    async def _after_abandoned(self, request: Request, timeout: float) -> None:
        """A `schedule` that timed out must not land after the `cancel` that follows it."""
        earlier = [
            task
            for task, calls in self._abandoned.copy().items()
            if task.get_loop() is asyncio.get_running_loop()
            and any(request.parts.items() <= call.parts.items() for call in calls)
        ]
        if earlier and (await asyncio.wait(earlier, timeout=timeout))[1]:
            raise RequestFailed("an earlier call is still under way")

    async def _share(self, request: Request, timeout: float) -> _Answer:
        loop = asyncio.get_running_loop()
        sharing = self._sharing.get(key := (loop, request.parts["namespace"]))
        if sharing is None:
            sharing = self._sharing[key] = _Sharing()
            # In a context of its own, so that the batch belongs to no caller's trace.
            if len(self._under_way) > _BUSY:
                loop.call_later(_LINGER, self._close, key, sharing, context=Context())
            else:
                loop.call_soon(self._close, key, sharing, context=Context())
        answer: asyncio.Future[_Answer] = loop.create_future()
        sharing.calls.append((request, traces.headers().get("traceparent"), answer))
        sharing.size, sharing.timeout = sharing.size + len(request.body or b""), min(sharing.timeout, timeout)
        if len(sharing.calls) == _MOST_SHARING or sharing.size > _MOST_SHARED_BYTES:
            Context().run(self._close, key, sharing)
        try:
            return await answer
        except asyncio.CancelledError:
            if (task := sharing.sending) and not task.done():
                self._abandoned.setdefault(task, []).append(request)
            raise

    def _close(self, key: tuple[asyncio.AbstractEventLoop, str], sharing: _Sharing) -> None:
        if self._sharing.get(key) is not sharing:
            return
        del self._sharing[key]
        sharing.calls = [call for call in sharing.calls if not call[2].cancelled()]
        if len(sharing.calls) == 1:
            resolve(sharing.calls[0][2], None)
        elif sharing.calls:
            sharing.sending = task = asyncio.create_task(self._send_shared(key[1], sharing))
            self._sending.add(task)
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._sending.discard(task)
        self._abandoned.pop(task, None)

    async def _send_shared(self, namespace: str, sharing: _Sharing) -> None:
        request, began = (
            Request(routes.BATCH, {"namespace": namespace}, {"reminders": "true"}),
            time.monotonic(),
        )
        try:
            items = [_item_of(call, trace) for call, trace, _ in sharing.calls]
            for (_, _, answer), each in zip(
                sharing.calls, await self._post(request, items, sharing.timeout), strict=True
            ):
                resolve(answer, (each.status, each.reminder) if each.status < 400 else _failure_of(each))
        except Exception as error:
            for _, _, answer in sharing.calls:
                resolve(answer, error.copy() if isinstance(error, RequestFailed) else error)
        finally:
            for _, _, answer in sharing.calls:
                answer.cancel()
            if time.monotonic() - began > _SLOW:
                self._alone_until = time.monotonic() + _ALONE_FOR

    async def _post(self, request: Request, items: list[bytes], timeout: float) -> list[ItemResult]:
        _, reply = await super()._attempt(replace(request, body=encode_batch(items)), timeout)
        results: list[ItemResult] = reply.items
        return results


def _item_of(request: Request, trace: str | None) -> bytes:
    parts, headers = request.parts, request.headers
    head = ItemHead(
        Actor(parts["type"], parts["id"]),
        parts["name"],
        if_absent=terms.ONLY_IF_ABSENT in headers,
        called_at=headers.get(terms.CALLED_AT),
        restart=terms.RESTART not in headers,
        handling=headers.get(terms.HANDLING),
        traceparent=trace,
    )
    return encode_item(head, request.body)


def _failure_of(result: ItemResult, *, in_doubt: bool = False) -> RequestFailed:
    problem = ProblemDocument(result.type or "", "", result.status, result.detail or "")
    failure = RequestFailed(problem.detail, result.status, msgspec.json.encode(problem))
    failure.in_doubt = in_doubt or failure.problem_type in IN_DOUBT
    return failure
