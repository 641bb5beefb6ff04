"""Schedule, read, cancel and steer reminders. A write raises NotOwner if its partition is another's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import msgspec

from reminders.engine.engine import Engine
from reminders.engine.pools import Pools
from reminders.engine.slot import Answer, Reply
from reminders.fairness import FairSemaphore
from reminders.model import edits
from reminders.model.edits import Action, Edit, Terms
from reminders.model.entry import ReminderEntry
from reminders.model.errors import AlreadyExists, NotFound, ProblemType, Unavailable, quoted
from reminders.model.identity import ReminderKey, shard_of
from reminders.model.parsing import ParsedSpec
from reminders.model.spec import Actor, FullSpec
from reminders.model.status import status_of
from reminders.protocol.batches import Applied, Item, ItemResult
from reminders.protocol.documents import Forecast, Location, Reminder, ReminderList
from reminders.protocol.operations import Scheduled, Selection, Survey
from reminders.service.forecast import Forecaster
from reminders.service.listing import read_page
from reminders.service.namespaces import NamespaceUids, existing_uid
from reminders.service.pace import SURVEYS_AT_ONCE
from reminders.service.scheduling import Scheduling
from reminders.stores.calls import measured

# Each list holds a page of rows, and one namespace gets half of these places at most.
_LISTS_AT_ONCE = 8
_SHOWN_AT_ONCE = 50
_CREATED, _REPLACED, _CANCELLED = ItemResult(201), ItemResult(200), ItemResult(204)


@dataclass
class ReminderService:
    engine: Engine
    pools: Pools
    namespace_uids: NamespaceUids
    # Awaited once a reminder is known to be in the store.
    before_acknowledging: Callable[[], Awaitable[None]] | None = None
    _lists: FairSemaphore = field(default_factory=lambda: FairSemaphore(_LISTS_AT_ONCE))
    _forecasts: FairSemaphore = field(default_factory=lambda: FairSemaphore(SURVEYS_AT_ONCE))

    async def schedule(self, key: ReminderKey, spec: ParsedSpec, terms: Terms) -> Scheduled:
        uid = await existing_uid(self.namespace_uids, key.namespace)
        edit = Scheduling(key, spec, terms, uid, self.engine.clock)
        try:
            stored = await self.engine.update(key, edit.apply)
        except AlreadyExists:
            await self._acknowledge()  # It may be the caller's own, from a request that failed at this step.
            raise
        await self._acknowledge()
        return Scheduled(self._show(stored or edit.completed()), edit.created)

    async def apply(
        self, items: Sequence[Item], *, show: bool = False, timeout: float | None = None
    ) -> list[Applied]:
        """Items of one namespace. Each succeeds or fails alone, and those for one reminder apply in order.

        One that is not stored within `timeout` seconds gets TimeoutError, and may be stored all the same.
        """
        schedule = next((item for item in items if item.spec), None)
        uid = await existing_uid(self.namespace_uids, schedule.key.namespace) if schedule else ""
        clock = self.engine.clock
        made = [
            Scheduling(each.key, each.spec, each.terms, uid, clock) if each.spec else None for each in items
        ]
        replies = self.engine.update_many(
            [
                (item.key, edit.apply if edit else self._cancelling(item.terms))
                for item, edit in zip(items, made, strict=True)
            ]
        )
        answers = await _answers_of(replies, timeout)
        if any(
            edit and isinstance(each, ReminderEntry | AlreadyExists)
            for edit, each in zip(made, answers, strict=True)
        ):
            await self._acknowledge()
        results: list[Applied] = []
        for edit, answer in zip(made, answers, strict=True):
            if isinstance(answer, Exception):
                results.append(answer)
            elif edit is None:
                results.append(_CANCELLED)
            elif not show:
                results.append(_CREATED if edit.created else _REPLACED)
            else:
                reminder = self._show(answer or edit.completed())
                results.append(ItemResult(201 if edit.created else 200, reminder=reminder))
                if len(results) % _SHOWN_AT_ONCE == 0:
                    await asyncio.sleep(0)
        return results

    async def get(self, key: ReminderKey) -> Reminder:
        uid = await existing_uid(self.namespace_uids, key.namespace)
        return self._show(edits.existing(await measured("load", self.engine.store.load(key)), uid))

    async def cancel(self, key: ReminderKey) -> None:
        await self.engine.update(key, edits.cancel)

    async def steer(self, key: ReminderKey, action: Action) -> Reminder:
        uid = await existing_uid(self.namespace_uids, key.namespace)

        def edit(entry: ReminderEntry | None) -> ReminderEntry:
            return edits.ACTIONS[action](edits.existing(entry, uid), self.engine.clock.now())

        return self._show(edits.existing(await self.engine.update(key, edit), uid))

    async def list_page(self, selection: Selection, *, limit: int, cursor: str | None) -> ReminderList:
        uid = await existing_uid(self.namespace_uids, selection.namespace)
        items: list[Reminder] = []
        async with self._lists.hold(selection.namespace):
            entries, cursor = await read_page(self.engine.store, selection, uid, limit=limit, cursor=cursor)
            for entry in entries:
                items.append(self._show(entry))
                if len(items) % _SHOWN_AT_ONCE == 0:
                    await asyncio.sleep(0)  # A whole page would hold up the timers.
        return ReminderList(items, cursor)

    async def forecast(self, survey: Survey) -> Forecast:
        uid = await existing_uid(self.namespace_uids, survey.namespace)
        async with self._forecasts.hold(survey.namespace):
            return await Forecaster(
                self.engine.store, self.pools, survey, uid, self.engine.clock.now()
            ).count()

    async def locate(self, namespace: str, actor_type: str, actor_id: str) -> Location:
        if (pool := self.pools.serving(namespace, actor_type)) is None:
            cause = f"no ActorPool in this namespace lists the actor type {quoted(actor_type)}"
            raise NotFound(cause, problem_type=ProblemType.NO_SUCH_POOL)
        shard = shard_of(actor_type, actor_id)
        if (member := pool.destination(shard)) is None:
            cause = f"the pool {pool.table.pool!r} has no ready pod for this actor"
            raise Unavailable(cause, problem_type=ProblemType.NO_READY_POD)
        return Location(shard, pool.table.epoch, member.name, member.address)

    def _cancelling(self, terms: Terms) -> Edit:
        return lambda entry: edits.cancel_in_time(entry, terms, self.engine.clock.now())

    async def _acknowledge(self) -> None:
        if self.before_acknowledging:
            await self.before_acknowledging()

    def _show(self, entry: ReminderEntry) -> Reminder:
        namespace, actor_type, actor_id, name = entry.key
        spec = FullSpec(*msgspec.structs.astuple(entry.spec), actor=Actor(actor_type, actor_id), name=name)
        status = status_of(entry, self.pools.reach(entry.key), self.engine.clock.now())
        return Reminder(entry.origin, namespace, spec, status, entry.source.name if entry.source else None)


async def _answers_of(replies: list[Reply], timeout: float | None) -> list[Answer]:
    """Not `asyncio.wait`, which costs a callback for each. Most are done once the first is."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                for reply in replies:
                    if not reply.done():
                        await asyncio.wait([reply])
    finally:
        for reply in replies:
            reply.cancel()
    answers = [TimeoutError() if each.cancelled() else each.exception() or each.result() for each in replies]
    return cast("list[Answer]", answers)
