"""The actors that are in memory: their firings, their calls, and the calls that they make."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol, cast

from msgspec.structs import replace

from reminders.actors.actor import A, Actor, Storage
from reminders.actors.client.extension import RemindersExtension
from reminders.actors.fired import ReminderFired
from reminders.actors.host.calls import Busy, Call, CallFailed, NotHere, Reference, prepare
from reminders.actors.host.deadlocks import is_awaiting, refuse_deadlock
from reminders.actors.host.mailbox import Job, current_job
from reminders.actors.host.turns import Owner, Turns
from reminders.actors.identity import ActorId, identify
from reminders.actors.replies import kind_of, text_of
from reminders.model.errors import InvalidSpec, NotFound, Unavailable, quoted

# An actor's class, or one with its constructor's arguments filled in.
Factory = type[Actor] | partial[Any]
# At shutdown, an actor that is woken by another's `on_deactivate` is deactivated in the next round.
_CLOSING_ROUNDS = 4


class Runtime(Owner, Protocol):
    """What runs the actors: a host, or the test kit."""

    def epoch(self, actor: ActorId) -> int: ...

    async def send(self, call: Call) -> bytes: ...


class Activations:
    def __init__(
        self,
        factories: Iterable[Factory],
        runtime: Runtime,
        reminders: RemindersExtension,
        *,
        idle_after: int,
        timeout: float,
        turn_limit: float,
        database: Storage | None = None,
    ) -> None:
        """`idle_after` is in milliseconds; `turn_limit`, and `timeout` for the wait before, in seconds."""
        if turn_limit <= 0:
            raise InvalidSpec("turn_limit: must be longer than nothing")
        self.now = runtime.now
        self.database = database
        self.kinds: dict[str, type[Actor]] = {}
        self._factories: dict[str, Factory] = {}
        for factory in factories:
            kind = factory.func if isinstance(factory, partial) else factory
            if not (isinstance(kind, type) and issubclass(kind, Actor)) or kind is Actor:
                raise TypeError(f"{factory!r} is neither a subclass of Actor nor a partial of one")
            if kind.actor_type in self.kinds:
                raise TypeError(f"the actor type {kind.actor_type!r} is given twice")
            if kind._needs_database and database is None:
                raise TypeError(f"{kind.__name__} is a StoredActor, so give the host database=Database(url)")
            self.kinds[kind.actor_type], self._factories[kind.actor_type] = kind, factory
        self._runtime = runtime
        self._reminders = reminders
        self._timeout = timeout
        self.turns = Turns(
            self._create, runtime, idle_after=idle_after, limit=turn_limit, grace=min(timeout, turn_limit)
        )
        self._tokens = map(f"{secrets.token_hex(8)}{{:x}}".format, itertools.count())
        self._last_round = False

    @property
    def active(self) -> frozenset[ActorId]:
        return frozenset(who for who, each in self.turns.mailboxes.items() if each.instance is not None)

    @property
    def next_expiry(self) -> int | None:
        return next(iter(self.turns.expiries.values()), None)

    def reference(self, kind: type[A], id: str) -> A:
        who = identify((kind, id))
        return cast(A, Reference(self.kind_of(who), who, self._send))

    def kind_of(self, who: ActorId) -> type[Actor]:
        if who.type not in self.kinds:
            raise NotFound(f"the actor type {quoted(who.type)} is not one of {', '.join(self.kinds)}")
        return self.kinds[who.type]

    def deliver(self, fired: ReminderFired, *, patience: float | None = None) -> asyncio.Future[None]:
        """The future has what the actor raises, or NotHere or Busy if it got no turn."""
        result = asyncio.get_running_loop().create_future()
        job = Job(fired.actor, lambda actor: actor.on_reminder(fired), result, fired)
        try:
            self.kind_of(fired.actor)
        except NotFound as error:
            result.set_exception(error)
        else:
            self.turns.submit(job, min(self._timeout, patience or self._timeout))
        return result

    async def call(self, call: Call) -> bytes:
        """It raises CallFailed if the actor does, and NotHere or Busy if it got no turn."""
        if call.waiting:
            refuse_deadlock(call, self.turns.awaited_by, self.turns.tokens.__contains__)
        if self._last_round:
            raise Busy("the actor's pod is stopping")
        result: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        try:
            work = prepare(self.kind_of(call.actor), call)
            self.turns.submit(Job(call.actor, work, result, None, call.waiting, call.parting), self._timeout)
            return await result
        except (NotHere, Busy):
            raise
        except Exception as error:
            raise CallFailed(kind_of(error), text_of(error)) from error

    def retire(self, who: ActorId) -> None:
        """Deactivate an actor as soon as its turn, if it has one, is over."""
        self.turns.retire(who)

    def check_staying(self, who: ActorId) -> None:
        """Raise NotHere if a move or a shutdown waits for this actor. Its firing is then sent again."""
        if self.turns.closing or who in self.turns.leaving:
            raise NotHere("the actor is leaving this pod")

    def retire_idle(self) -> None:
        now = self.now()
        while (expiry := self.next_expiry) is not None and expiry <= now:
            self.retire(self.turns.expiries.popitem(last=False)[0])

    def retire_all(self) -> None:
        for who in list(self.turns.mailboxes):
            self.retire(who)

    def evict(self, condition: Callable[[ActorId], bool]) -> None:
        for who in filter(condition, list(self.turns.mailboxes)):
            self.turns.evict(who)

    async def settle(self) -> bool:
        """Wait for the turns that are under way; False if there are none."""
        return await self.turns.settle()

    async def close(self) -> None:
        """Deactivate all. From now on only their own calls get turns, until `reopen`."""
        self.turns.closing = True
        for round in range(1, _CLOSING_ROUNDS + 1):
            self._last_round = round == _CLOSING_ROUNDS
            self.retire_all()
            await self.settle()

    def reopen(self) -> None:
        self.turns.closing = self._last_round = False

    def _create(self, who: ActorId) -> Actor:
        instance: Actor = self._factories[who.type]()
        instance.id, instance.reminders, instance._activations = who.id, self._reminders, self
        instance.epoch = self._runtime.epoch(who)
        return instance

    async def _send(self, call: Call) -> bytes:
        job, token = current_job.get(), None
        caller = asyncio.current_task()
        if job and job.task and job.task is not caller:
            await asyncio.sleep(0)  # The tasks between the turn and this one may have yet to start waiting.
        if job and (turn := job.task) and caller:
            moved = job.work is None and job.actor in self.turns.leaving
            waiting: tuple[str, ...] = ()
            if is_awaiting(turn, caller):
                job.calls[token := next(self._tokens)] = call.actor, caller
                waiting = (*job.waiting, token)
            call = replace(call, waiting=waiting, parting=job.parting or moved or self.turns.closing)
        try:
            return await self._runtime.send(call)
        except (NotHere, Busy) as error:
            # Were these to pass through the calling turn, they would say that it had done nothing.
            raise Unavailable(str(error) or "the actor is moving to another pod") from None
        finally:
            if job and token:
                del job.calls[token]
