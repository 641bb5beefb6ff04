"""Gets a write to the replica that owns its partition."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from reminders.api.replies import MAYBE_STORED, reply
from reminders.api.request import ApiRequest
from reminders.engine.engine import Engine
from reminders.engine.ports import NotOwner
from reminders.model.errors import ProblemType, RemindersError, Unavailable
from reminders.protocol import terms
from reminders.protocol.client import SendCounter
from reminders.protocol.documents import Count
from reminders.protocol.problems import ProblemDocument
from reminders.protocol.routes import ENCODING_HEADER, TOKEN_HEADER
from reminders.retry import retry
from reminders.stores.calls import measured

# Marks a request as forwarded, and names the one partition that it is for. It is never forwarded again.
PARTITION_HEADER = "Reminders-Partition"

_PASSED_ON = (
    *("Authorization", TOKEN_HEADER, ENCODING_HEADER),
    *("Content-Type", "User-Agent", "traceparent", *terms.HEADERS),
)
_PASSED_BACK = ("Content-Type", "Retry-After", "WWW-Authenticate")
_WAIT_FOR_AN_OWNER = 4.0
_POLL = 0.05
# Seconds for a write, and for one partition's part of a bulk request.
WRITE_TIMEOUT, _BULK_TIMEOUT = 8.0, 1800.0

_Work = Callable[[], Awaitable[web.Response]]


@dataclass
class Forwarder:
    engine: Engine
    session: aiohttp.ClientSession
    address_of: Callable[[str], str | None]
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    _holders: dict[int, str] = field(default_factory=dict)

    async def at_owner_of_key(self, request: ApiRequest, work: _Work) -> web.Response:
        return await self.at_owner(request, self.engine.store.partition_of(request.key), work)

    async def count_at_owner(
        self, request: ApiRequest, partition: int, count: Callable[[], Awaitable[int]]
    ) -> int:
        """One partition's part of a bulk request."""

        async def work() -> web.Response:
            return reply(Count(await count()))

        if request.http.headers.get(PARTITION_HEADER) not in (None, str(partition)):
            return 0
        response = await self.at_owner(request, partition, work, bulk=True)
        if response.status == 200:
            return msgspec.json.decode(response.text or "", type=Count).count
        refusal = msgspec.json.decode(response.text or "", type=ProblemDocument)
        raise RemindersError(refusal.detail, problem_type=refusal.problem_type or ProblemType.PARTLY_DONE)

    async def at_owner(
        self, request: ApiRequest, partition: int, work: _Work, *, bulk: bool = False
    ) -> web.Response:
        """Do the work here, or have the owner answer the same request."""

        async def attempt() -> web.Response:
            async with asyncio.timeout(_BULK_TIMEOUT if bulk else WRITE_TIMEOUT):
                with suppress(NotOwner):
                    return await work()
                if PARTITION_HEADER in request.http.headers:
                    raise not_the_owner()
                try:
                    return await self._forward(request, partition, bulk=bulk)
                except BaseException:
                    self._holders.pop(partition, None)
                    raise

        try:
            return await retry(attempt, on=NotOwner, delay=_POLL, max_delay=_POLL, timeout=_WAIT_FOR_AN_OWNER)
        except NotOwner:
            raise no_owner() from None
        except (TimeoutError, aiohttp.ClientError):
            raise unconfirmed() from None

    async def _forward(self, request: ApiRequest, partition: int, *, bulk: bool) -> web.Response:
        """It raises NotOwner if the request is sure to have had no effect."""
        # The fence, and not the assignment: a replica that is draining a partition still takes its writes.
        if (holder := self._holders.get(partition)) is None:
            [fence] = await measured("fences", self.engine.store.fences([partition]))
            holder = self._holders[partition] = fence.holder
        address = self.address_of(holder)
        if address is None or holder == self.engine.settings.identity:
            raise NotOwner
        http = request.http
        headers = {name: http.headers[name] for name in _PASSED_ON if name in http.headers}
        target = http.raw_path.partition("?")[0] + (f"?{urlencode(request.query)}" if request.query else "")
        sent = SendCounter()
        try:
            async with self.session.request(
                http.method,
                URL(f"{'https' if self.tls else 'http'}://{address}{target}", encoded=True),
                data=request.body or None,
                headers={**headers, PARTITION_HEADER: str(partition)},
                ssl=self.tls or True,
                server_hostname=self.server_name if self.tls else None,
                allow_redirects=False,
                middlewares=(sent,),
                timeout=aiohttp.ClientTimeout(sock_connect=1),
            ) as response:
                # aiohttp may have sent the request twice. A count, or word that nothing was changed, then
                # leaves out what the first copy may have done.
                if (bulk or response.status in (421, 422, 429, 507)) and sent.tries > 1:
                    raise aiohttp.ServerDisconnectedError
                if response.status == 421:
                    raise NotOwner
                headers = {name: response.headers[name] for name in _PASSED_BACK if name in response.headers}
                return web.Response(status=response.status, body=await response.read(), headers=headers)
        except aiohttp.ClientError as error:
            if sent.may_have_arrived(error):
                raise
            raise NotOwner from None


def no_owner() -> Unavailable:
    cause = "no replica owns this reminder's partition just now; nothing was changed"
    return Unavailable(cause, problem_type=ProblemType.NO_OWNER)


def not_the_owner() -> RemindersError:
    return RemindersError("this replica does not own the partition", problem_type=ProblemType.WRONG_REPLICA)


def unconfirmed() -> Unavailable:
    return Unavailable(
        f"the write was not confirmed, and {MAYBE_STORED}", problem_type=ProblemType.WRITE_UNCONFIRMED
    )
