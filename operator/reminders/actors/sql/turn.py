"""A turn's transaction, and the client whose writes go into it."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn, Unpack

from sqlalchemy import event
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncTransaction

from reminders.actors.client.extension import RemindersExtension
from reminders.actors.client.many import Items
from reminders.actors.client.specs import read_item, spec_of
from reminders.actors.client.turn import current_turn
from reminders.actors.identity import ActorLike
from reminders.actors.sql.changes import Change, DueIn, SpecOptions
from reminders.actors.sql.connections import BRIEF, Connections
from reminders.actors.times import Span
from reminders.model.errors import Unavailable

TURN_IS_OVER = "a StoredActor can write only within a turn, and this task's turn is over"
_NOT_YOURS = "a turn's transaction commits when the turn returns, and rolls back when it raises"


class TurnTransaction:
    """It begins only when it is needed, so a turn holds no connection while it does other things."""

    def __init__(self, connections: Connections, max_idle: int) -> None:
        self.turn = current_turn.get()
        self.changes: list[Change] = []
        self._connections = connections
        self._max_idle = max_idle
        # The actor's code has returned or raised. A task that it started may still be running.
        self.is_over = False
        self._stack = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._connection: AsyncConnection | None = None
        self._transaction: AsyncTransaction | None = None

    @property
    def has_begun(self) -> bool:
        return self._connection is not None or self._opening.locked()

    @property
    def has_effects(self) -> bool:
        return bool(self.changes) or self.has_begun

    async def for_the_actor(self) -> AsyncConnection:
        async with self._opening:
            if self._connection is None and not self.is_over:
                self._connection = await self._begin(self._max_idle)
                self._transaction = self._connection.get_transaction()
                event.listen(self._connection.sync_connection, "commit", _refuse_commit)
            if self._connection is None or self.is_over:
                raise RuntimeError(TURN_IS_OVER)
            return self._connection

    async def for_saving(self) -> AsyncConnection:
        await self._finish_opening()
        if self._connection is None:
            return await self._begin(BRIEF)
        if not self._is_intact() or self._connection.invalidated:
            raise RuntimeError(f"the turn ended its own transaction, or lost its connection: {_NOT_YOURS}")
        event.remove(self._connection.sync_connection, "commit", _refuse_commit)
        await self._connections.limit_idle(self._connection, BRIEF)
        return self._connection

    async def commit(self) -> None:
        try:
            await self._stack.aclose()
        except (SQLAlchemyError, OSError) as error:
            cause = f"the turn's commit failed: {self._connections.describe(error)}"
            raise Unavailable(cause, in_doubt=True) from error

    async def roll_back(self, error: BaseException) -> None:
        # The turn's own error says more than that its connection is lost too.
        with suppress(SQLAlchemyError, OSError):
            try:
                await self._finish_opening()
                if self._connection and not self._connection.closed and not self._is_intact():
                    await self._connection.invalidate()  # The driver may still have the transaction open.
            finally:
                await self._stack.__aexit__(type(error), error, error.__traceback__)

    async def _finish_opening(self) -> None:
        """A task that the turn left behind may be getting a connection, which nobody else would close."""
        async with self._opening:
            pass

    def _is_intact(self) -> bool:
        return self._transaction is not None and self._transaction.is_active

    async def _begin(self, max_idle: int) -> AsyncConnection:
        return await self._stack.enter_async_context(self._connections.transaction(max_idle))


def _refuse_commit(_: object) -> NoReturn:
    raise RuntimeError(f"do not commit: {_NOT_YOURS}")


class TurnReminders(RemindersExtension):
    """`schedule`, `schedule_many` and `cancel` commit with the turn, and so have nothing to return.

    The other methods ask the operator at once, which does not yet know of this turn's changes.
    """

    def __init__(self, direct: RemindersExtension, queue: Callable[[Change], Awaitable[None]]) -> None:
        self._backend, self._keys = direct._backend, direct._keys
        self._queue = queue

    async def schedule(  # type: ignore[override]
        self,
        actor: ActorLike,
        name: str,
        due_in: DueIn = None,
        period: Span | None = None,
        payload: object = None,
        *,
        only_if_absent: bool = False,
        **options: Unpack[SpecOptions],
    ) -> None:
        spec = spec_of(self._backend.now(), due_in=due_in, period=period, payload=payload, **options)
        await self._queue(Change.of(actor, name, spec, only_if_absent))

    async def schedule_many(self, items: Items) -> None:  # type: ignore[override]
        """If one item is invalid, it raises InvalidSpec and takes none."""
        now = self._backend.now()
        if isinstance(items, AsyncIterable):
            changes = [Change.of(*read_item(item, now)) async for item in items]
        else:
            changes = [Change.of(*read_item(item, now)) for item in items]
        for change in changes:
            await self._queue(change)

    async def cancel(self, actor: ActorLike, name: str) -> None:
        await self._queue(Change.of(actor, name, None))
