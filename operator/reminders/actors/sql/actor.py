"""An actor whose turns are transactions."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar, cast, get_args, get_origin

from sqlalchemy import CursorResult, Executable
from sqlalchemy.ext.asyncio import AsyncConnection

from reminders.actors.actor import Actor
from reminders.actors.client.extension import RemindersExtension
from reminders.actors.client.turn import current_turn
from reminders.actors.fired import ReminderFired, RetryAfter
from reminders.actors.identity import identify
from reminders.actors.sql.changes import Change
from reminders.actors.sql.database import Database
from reminders.actors.sql.firings import FiringCheck, Verdict
from reminders.actors.sql.state import Snapshot, initial_state
from reminders.actors.sql.state_row import StaleActivation, StateRow
from reminders.actors.sql.tables import outbox
from reminders.actors.sql.turn import TURN_IS_OVER, TurnReminders, TurnTransaction
from reminders.actors.times import Span, duration
from reminders.model.errors import InvalidSpec

State = TypeVar("State")
T = TypeVar("T")

_current: ContextVar[TurnTransaction | None] = ContextVar("turn_transaction", default=None)


class StoredActor(Actor, Generic[State]):
    """Derive as `class Order(StoredActor[OrderState])`, where each field of the state has a default.

    When a turn returns, its `state`, the id of its firing, the reminders that it scheduled or cancelled and
    what it wrote through `execute` commit together. When it raises, none of them does. A firing that was
    handled within `remember` is skipped.
    """

    remember: ClassVar[Span] = "35d"
    state: State
    reminders: TurnReminders

    _needs_database = True
    _state_kind: ClassVar[Any] = dict[str, Any]
    _direct: RemindersExtension
    _database: Database
    _snapshot: Snapshot
    _row: StateRow | None = None
    _transaction: TurnTransaction | None = None
    # The row lacks something that loading it added, such as a new field's default.
    _outdated = False
    # A save failed, so what is in memory may not be what is stored.
    _in_doubt = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in vars(cls).get("__orig_bases__", ()):
            generic = get_origin(base)
            parameters: tuple[TypeVar, ...] = getattr(generic, "__parameters__", ())
            kind = parameters[0] if generic is StoredActor else getattr(generic, "_state_kind", None)
            if kind in parameters:
                cls._state_kind = get_args(base)[parameters.index(kind)]
        if not duration("remember", cls.remember).nominal:
            raise InvalidSpec("remember: must be longer than nothing")
        if not isinstance(cls._state_kind, TypeVar):
            try:
                initial_state(cls._state_kind)
            except (TypeError, ValueError) as error:
                cause = f"its state must be a class whose fields all have defaults: {error}"
                raise TypeError(f"{cls.__name__}: {cause}") from None

    def upgrade(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Rename, convert or drop fields of the stored JSON before it is loaded. It runs at each load."""
        return stored

    async def connection(self) -> AsyncConnection:
        """The turn's own, for the application's tables. Do not commit it, or keep it beyond the turn."""
        return await self._turn_transaction().for_the_actor()

    async def execute(
        self, statement: Executable, parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    ) -> CursorResult[Any]:
        """Run a statement in the turn's transaction."""
        return await (await self.connection()).execute(statement, parameters)

    @classmethod
    def _check_caller(cls) -> None:
        """Refuse a call from a turn that holds a connection, since the turn that it waits for needs one too.

        On SQLite one such call would wait for its caller's lock. On PostgreSQL it would work until the day on
        which enough of them come at once to hold every connection.
        """
        transaction = _current.get()
        # A turn inherits its caller's variables, but only if that is on the same pod.
        if transaction is None or transaction.turn is not current_turn.get():
            return
        if transaction.has_begun and not transaction.is_over:
            raise RuntimeError(
                f"{cls.actor_type} is a stored actor, which may need this turn's connection: "
                "call it before the turn's first `execute` or `connection`, or schedule a reminder for it"
            )

    async def _queue(self, change: Change) -> None:
        self._turn_transaction().changes.append(change)

    def _turn_transaction(self) -> TurnTransaction:
        if (
            (transaction := _current.get()) is None
            or transaction is not self._transaction
            or transaction.is_over
        ):
            raise RuntimeError(TURN_IS_OVER)
        return transaction

    async def _run(self, work: Callable[[], Awaitable[T]], fired: ReminderFired | None = None) -> T:
        if self._row is None:
            self._database = cast(Database, self._activations.database)
            self._direct, self.reminders = self.reminders, TurnReminders(self.reminders, self._queue)
            self._row = StateRow(self._database._connections, identify(self), self.epoch)
            self._snapshot = Snapshot.initial(self._state_kind)
            self.state = self._snapshot.state()
        # Until there is a row, each turn looks for one: nothing stops an earlier activation from making it.
        if not self._row.version and not self._in_doubt and work != self.on_deactivate:
            await self._load(self._row)
        if fired is None:
            return await self._transact(work, None)
        await self._handle(work, fired)
        return cast(T, None)

    async def _load(self, row: StateRow) -> None:
        try:
            if (stored := await row.take_over()) is not None:
                upgrade = None if type(self).upgrade is StoredActor.upgrade else self.upgrade
                self._snapshot = Snapshot.opened(self._state_kind, stored, upgrade)
                self.state = self._snapshot.state()
                self._outdated = self._snapshot.has_new_fields
        except BaseException:
            self._distrust_memory()
            raise

    async def _handle(self, work: Callable[[], Awaitable[object]], fired: ReminderFired) -> None:
        check = FiringCheck(self._database._connections, self._direct, fired)
        verdict = await check.verdict()
        if verdict is Verdict.CANCELLED:
            # Not acknowledged, or the ledger would call it delivered. The cancel drops it.
            raise RetryAfter("1s", "the reminder has been cancelled")
        fired.cancelled = verdict is Verdict.ENDED
        await self._transact(work if verdict is Verdict.NEW else _nothing, check)
        # The operator must get the reminder's rows before the reply, as it would from a plain actor.
        # Otherwise a row that on_activate wrote could bring back a reminder that this firing has ended.
        if check.must_wait_for_relay:
            # The turn has committed, so the next pod can take the firing as a repeat, and wait in our place.
            check_staying = partial(self._activations.check_staying, identify(self))
            relayed = await self._database._wait_until_relayed(check.reminder, while_slow=check_staying)
            if fired.cancelled and not relayed:
                raise RetryAfter("1s", "the reminder has a change that is still in the outbox")

    async def _transact(self, work: Callable[[], Awaitable[T]], check: FiringCheck | None) -> T:
        self._transaction = transaction = TurnTransaction(
            self._database._connections, self._database._max_idle
        )
        token = _current.set(transaction)
        try:
            result = await work()
            transaction.is_over = True
            known = self._snapshot.encode(self.state)
            if check or transaction.has_effects or self._outdated or known != self._snapshot.known:
                await self._save(transaction, known, check)
            return result
        except BaseException as error:
            transaction.is_over = True
            if transaction.has_effects or self._state_has_changed():
                self.state = self._snapshot.state()
                self.deactivate()  # Its other attributes may follow from what has been undone.
            await transaction.roll_back(error)
            raise
        finally:
            _current.reset(token)

    async def _save(self, transaction: TurnTransaction, known: bytes, check: FiringCheck | None) -> None:
        assert self._row is not None
        if self._in_doubt:
            raise StaleActivation("on_deactivate can save nothing, since its state may not be what is stored")
        changed = known != self._snapshot.known or self._outdated or not self._row.version
        snapshot = self._snapshot.followed_by(known) if changed else self._snapshot
        try:
            connection = await transaction.for_saving()
            await self._row.save(connection, snapshot.stored if changed else None)
            if check:
                await check.record(
                    connection, transaction.changes, duration("remember", self.remember).nominal
                )
            if transaction.changes:
                insert = outbox.insert().inline().values(created_at=self._database._connections.now())
                await connection.execute(insert, [each.row for each in transaction.changes])
            await transaction.commit()
        except BaseException:
            self._distrust_memory()
            raise
        finally:
            if transaction.changes:
                self._database._rows_added()
        self._row.version += 1
        self._snapshot, self._outdated = snapshot, False

    def _state_has_changed(self) -> bool:
        try:
            return self._snapshot.encode(self.state) != self._snapshot.known
        except (TypeError, AttributeError):
            return True

    def _distrust_memory(self) -> None:
        self._in_doubt, self._outdated = True, False
        self.deactivate()


async def _nothing() -> None:
    pass
