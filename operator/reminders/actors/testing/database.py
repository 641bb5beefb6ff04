"""The kit's database. It keeps the virtual time, and is relayed when the kit says so."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import URL, BigInteger, ColumnElement, bindparam, create_engine, event, func, select, update

from reminders.actors.client.backend import Backend
from reminders.actors.client.extension import RemindersExtension
from reminders.actors.sql import Database, metadata
from reminders.actors.sql.connections import Connections
from reminders.actors.sql.forgetting import FORGET_EVERY, forget
from reminders.actors.sql.relay import Relay
from reminders.actors.sql.tables import actors, outbox
from reminders.model.errors import InvalidSpec
from reminders.protocol.batches import Applied, Outgoing


class _VirtualConnections(Connections):
    backend: Backend

    def now(self) -> ColumnElement[int]:
        return bindparam(None, self.backend.now(), BigInteger())


class _LocalDestination:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def now(self) -> int:
        return self._backend.now()

    async def apply(self, items: list[bytes], timeout: float) -> list[Applied]:
        return await asyncio.gather(*map(self._apply, items))

    async def _apply(self, item: bytes) -> Applied:
        try:
            return (await self._backend.batches.apply(self._backend.namespace(), [Outgoing(0, 0, item)]))[0]
        except InvalidSpec as error:
            return error


class KitDatabase(Database):
    """On the test's own database, or else on a SQLite file that goes with the kit."""

    def __init__(self, backend: Backend, given: Database | None) -> None:
        self._given = given
        self._directory = TemporaryDirectory(prefix="actor-kit-")
        super().__init__(given.engine if given else _new_sqlite(Path(self._directory.name)))
        if given:
            self._max_idle = given._max_idle
        else:
            event.listen(self.engine.sync_engine, "connect", _without_syncs)
        self._connections = connections = _VirtualConnections(self.engine)
        connections.backend = self._backend = backend
        self._relay = Relay(connections, _LocalDestination(backend), self._wakeup)
        self._relaying = asyncio.Lock()
        self._forgot_at = backend.now()
        self.has_new_rows = False

    async def latest_epoch(self) -> int:
        """An earlier kit may have used the database."""
        return (await self._connections.read(select(func.max(actors.c.epoch))))[0][0] or 1

    async def relay(self) -> bool:
        """False if there was nothing to relay."""
        connections, waiting = self._connections, outbox.c.error.is_(None)
        async with self._relaying:
            self.has_new_rows = False
            if not await connections.read(select(outbox.c.id).where(waiting).limit(1)):
                return False
            # An Outbox or plain SQL gave them the real time. The virtual one has not moved since.
            async with connections.transaction() as connection:
                await connection.execute(update(outbox).where(waiting).values(created_at=connections.now()))
            return await self._relay.sweep()

    async def forget(self) -> None:
        if self._backend.now() - self._forgot_at >= FORGET_EVERY:
            self._forgot_at = self._backend.now()
            await forget(self._connections, RemindersExtension._of(self._backend))

    async def close(self) -> None:
        await super().close()
        if self._given:
            await self._given.close()
        self._directory.cleanup()

    def _rows_added(self) -> None:
        self.has_new_rows = True

    async def _wait_until_relayed(self, reminder: str, while_slow: Callable[[], None]) -> bool:
        await self.relay()
        return True


def _new_sqlite(directory: Path) -> URL:
    engine = create_engine(url := URL.create("sqlite", database=str(directory / "actors.db")))
    event.listen(engine, "connect", _without_syncs)
    metadata.create_all(engine)
    engine.dispose()
    return url


def _without_syncs(connection: Any, _: object) -> None:
    connection.cursor().execute("PRAGMA synchronous = OFF")
