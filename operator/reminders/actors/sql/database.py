"""The application's database, and the work that a host does on it in the background."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import URL, select
from sqlalchemy.ext.asyncio import AsyncEngine

from reminders.actors.client.extension import RemindersExtension
from reminders.actors.client.http import http_backend_of
from reminders.actors.sql.connections import Connections
from reminders.actors.sql.engines import engine_for
from reminders.actors.sql.forgetting import keep_forgetting
from reminders.actors.sql.relay import Relay
from reminders.actors.sql.sending import HttpDestination
from reminders.actors.sql.tables import outbox
from reminders.actors.times import Span, duration
from reminders.model.errors import InvalidSpec
from reminders.tasks import Wakeup

# Seconds. It outlasts the claim of a relay that was killed.
_RELAYED_WITHIN = 12.0
_LONGEST_PAUSE = 0.5


class Database:
    """Give it to the host, which then keeps each StoredActor's state there, and relays its outbox.

    `database` is a URL for PostgreSQL or SQLite, or the application's own AsyncEngine. PostgreSQL ends a
    turn's transaction that has been idle for `max_idle`, so that a frozen pod keeps no locks.
    """

    def __init__(self, database: str | URL | AsyncEngine, *, max_idle: Span = "1m") -> None:
        self._max_idle = duration("max_idle", max_idle).nominal
        if not 0 < self._max_idle < 2**31:
            raise InvalidSpec("max_idle: must be longer than nothing, and at most 24d")
        self.engine = engine_for(database)
        self._owns_engine = self.engine is not database
        self._connections = Connections(self.engine)
        self._wakeup = Wakeup()

    async def create_tables(self) -> None:
        """Those that are missing. A host or a relay does so by itself, but an Outbox does not."""
        await self._connections.prepare()

    async def serve(self, reminders: RemindersExtension) -> None:
        """Relay the outbox, and delete what need be remembered no longer, until this is cancelled."""
        backend = http_backend_of(reminders)
        self._wakeup = Wakeup()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Relay(self._connections, HttpDestination(backend), self._wakeup).run())
            tasks.create_task(keep_forgetting(self._connections, reminders))

    async def close(self) -> None:
        """Close its connections, unless the engine is the application's. Later use opens new ones."""
        if self._owns_engine:
            await self.engine.dispose()
        self._connections = Connections(self.engine)  # Its locks belong to this event loop.

    def _rows_added(self) -> None:
        self._wakeup.set()

    async def _wait_until_relayed(self, reminder: str, while_slow: Callable[[], None]) -> bool:
        """Wait, though not for long, until the outbox has no row for this reminder."""
        waiting = select(outbox.c.id).where(outbox.c.reminder == reminder, outbox.c.error.is_(None)).limit(1)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELAYED_WITHIN):
                pause = 0.01
                while await self._connections.read(waiting):
                    if (pause := min(2 * pause, _LONGEST_PAUSE)) == _LONGEST_PAUSE:
                        while_slow()
                    await asyncio.sleep(pause)
                return True
        return False
