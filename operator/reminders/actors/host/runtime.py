"""This pod's part in its pool: which actors belong here, and the way to those that do not."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from functools import partial

from reminders.actors.actor import Storage
from reminders.actors.client.extension import RemindersExtension
from reminders.actors.client.http import http_backend_of
from reminders.actors.client.keys import KEYS_MAX_AGE, PoolKeys
from reminders.actors.client.sessions import close_session
from reminders.actors.fired import ReminderFired
from reminders.actors.host.activations import Activations, Factory
from reminders.actors.host.calls import Call, HandingOver, NotHere, label_of
from reminders.actors.host.deadlocks import refuse_deadlock
from reminders.actors.host.firings import Firings
from reminders.actors.host.messenger import Messenger
from reminders.actors.host.peers import Peers
from reminders.actors.host.placement import TableWatcher, fetch_until_done
from reminders.actors.host.replays import ReplayGuard
from reminders.actors.host.replies import Reply
from reminders.actors.identity import ActorId
from reminders.model.errors import Unavailable
from reminders.protocol.placement import Table
from reminders.retry import retry
from reminders.tasks import Supervisor

log = logging.getLogger("reminders.actors")

_SWEEP_EVERY = 0.25
# Seconds, unless the pool or the host is prepared to wait longer for a turn.
_TURN_LIMIT = 600.0
# Seconds for which a request waits here for a handover, before its sender is told to ask again.
_HOLD = 0.5
# Seconds for which a call looks for its actor when a handover or a shutdown is waiting for the caller.
_PARTING_PATIENCE = 2.0


class HostRuntime:
    def __init__(
        self,
        actors: Iterable[Factory],
        reminders: RemindersExtension,
        *,
        pool: str,
        name: str | None,
        idle_after: int,
        timeout: float,
        turn_limit: float | None,
        peer_tls: ssl.SSLContext | None,
        peer_host: str | None,
        database: Storage | None = None,
    ) -> None:
        backend = http_backend_of(reminders)
        self.activations = Activations(
            actors,
            self,
            reminders,
            idle_after=idle_after,
            timeout=timeout,
            turn_limit=_TURN_LIMIT if turn_limit is None else turn_limit,
            database=database,
        )
        self.placement = TableWatcher(
            backend, pool, on_move=self._follow, ask_members=lambda: self.messenger.announce()
        )
        self.keys = PoolKeys(backend, pool)
        self.replays = ReplayGuard()
        self._backend = backend
        self._reminders = reminders
        self._database = database
        self._pool = pool
        self._name = name
        self._timeout = timeout
        self._turn_limit = turn_limit
        self._peers = Peers(self.keys, tls=peer_tls, host=peer_host)
        self._firings = Firings(self.activations)
        self.messenger: Messenger = Messenger(
            self.placement, self.activations.turns, self._firings, self._peers.exchange, timeout=timeout
        )
        self._handover = self.messenger.handover
        self._hold = min(_HOLD, timeout / 4)
        self._supervisor: Supervisor | None = None

    def start(self) -> None:
        """It does not wait for the operator: a pod must be able to start while the operator is down."""
        if self._supervisor is None:
            token = self._backend.read_token()
            self._name = self._name or token.pod or socket.gethostname()
            self._supervisor = Supervisor()
            self.messenger.start(self._name, self._supervisor)
            # In a context of their own, so that they belong to no request that happens to start them.
            Context().run(self._supervisor.start, self.placement.run, self._refresh_keys, self._retire_idle)
            if self._database is not None:
                Context().run(self._supervisor.start, partial(self._database.serve, self._reminders))

    async def stop(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                await self.activations.close()
        await self.messenger.stop()
        if self._supervisor is not None:
            await self._supervisor.stop()
        if self._database is not None:
            await self._database.close()
        await close_session(self._peers)
        await self._backend.close()
        self._supervisor = None
        self.activations.reopen()

    @property
    def name(self) -> str:
        """The pod's, once started."""
        return self._name or ""

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def owner(self, actor: ActorId) -> str | None:
        member = self.placement.table.locate(*actor) if self.placement.table else None
        return member.name if member else None

    def admit(self, actor: ActorId) -> None:
        if self.owner(actor) != self._name:
            raise NotHere
        if holder := self._handover.holder_of(actor):
            waited = asyncio.get_running_loop().time() - (holder.awaited_since or 0)
            cause = f"{label_of(actor)} may still be active on pod {holder.name}"
            raise HandingOver(cause, wait=min(waited / 4, 1))

    def left(self) -> None:
        self.messenger.announce()

    def epoch(self, actor: ActorId) -> int:
        return self.placement.table.epoch if self.placement.table else 0

    def deactivation_failed(self, actor: ActorId, error: Exception) -> None:
        log.error("on_deactivate of %s %r failed", *actor, exc_info=error)

    async def fire(self, fired: ReminderFired) -> Reply:
        """It raises NotHere. The reply comes before the operator would count the attempt as failed."""
        assert self.placement.table is not None
        allowed = self.placement.table.timeout
        within = min(0.9 * allowed, max(allowed - 0.25, allowed / 2))
        try:
            return await self._firings.answer(fired, within=within)
        except HandingOver as error:
            # Once a handover drags on, held requests would use up this pod's share of `maxConcurrency`.
            if 4 * error.wait > self._hold:
                raise
        await self._wait_for_handover(fired.actor, hold := min(self._hold, within / 2))
        return await self._firings.answer(fired, within=within - hold)

    async def call(self, call: Call) -> bytes:
        """A call to an actor that belongs on this pod."""
        with suppress(HandingOver):
            return await self.activations.call(call)
        await self._wait_for_handover(call.actor, self._hold)
        try:
            return await self.activations.call(call)
        except HandingOver:
            # Only now, since the reports that we had at first may have shown calls that had returned.
            refuse_deadlock(
                call, lambda who: self._handover.awaited_by(who) or self.activations.turns.awaited_by(who)
            )
            raise

    async def send(self, call: Call) -> bytes:
        """Look for the actor until it takes the call. A call that may have run is never sent again."""
        self.start()
        began = (now := asyncio.get_running_loop().time)()

        def may_come(error: NotHere) -> bool:
            in_a_hurry = call.parting or self.activations.turns.closing
            return not in_a_hurry or now() - began < _PARTING_PATIENCE or isinstance(error, HandingOver)

        # The last attempt needs time to end, or a call that never ran would be left in doubt.
        look_for = max(self._timeout - 1, self._timeout / 2)
        try:
            async with asyncio.timeout(self._timeout):
                attempt = partial(self._send_to_owner, call)
                return await retry(
                    attempt,
                    on=NotHere,
                    when=may_come,
                    delay=0.02,
                    max_delay=0.25,
                    jitter=True,
                    timeout=look_for,
                )
        except TimeoutError:
            raise Unavailable(f"the call took over {self._timeout:g} s", in_doubt=True) from None

    async def _send_to_owner(self, call: Call) -> bytes:
        try:
            table = await self.placement.table_as_of(0)
        except Unavailable as error:
            raise NotHere(str(error)) from error
        if (member := table.locate(*call.actor)) is None:
            raise NotHere(f"the pool {self._pool!r} has no ready pod")
        if member.name == self._name:
            return await self.call(call)
        try:
            return await self._peers.call(table, member, call)
        except NotHere:
            # One of us may have an old table, and no way to the operator.
            self.messenger.compare_with(member.name)
            raise

    async def _wait_for_handover(self, actor: ActorId, timeout: float) -> None:
        await self._handover.changes.until(
            lambda: self.owner(actor) != self._name or not self._handover.holder_of(actor), timeout
        )

    def _follow(self, table: Table, missed_tables: bool) -> None:
        self.activations.turns.limit = self._turn_limit or max(_TURN_LIMIT, self._timeout, table.timeout)
        # In a table that we missed, any actor may have been away, and had its state changed.
        self.activations.evict(lambda actor: missed_tables or self.owner(actor) != self._name)
        self.messenger.follow(table, missed_tables=missed_tables)

    async def _refresh_keys(self) -> None:
        while True:
            await fetch_until_done(self._pool, self.keys.refresh)
            await asyncio.sleep(KEYS_MAX_AGE)

    async def _retire_idle(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_EVERY)
            self.activations.retire_idle()
