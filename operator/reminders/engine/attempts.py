"""One attempt, from the entry that is due to the record of how it went."""

import asyncio
import logging

from msgspec.structs import replace

from reminders import metrics
from reminders.engine.partition import Partition
from reminders.engine.pools import Pool, Pools
from reminders.engine.ports import Clock, Sender
from reminders.engine.reports import Reports
from reminders.engine.slot import Slot
from reminders.model.entry import ReminderEntry
from reminders.model.identity import shard_of
from reminders.model.outcomes import Failed, Misdirected, Outcome, lapse, settle
from reminders.model.steps import Step
from reminders.model.ticks import Firing, revise
from reminders.protocol.placement import Member

log = logging.getLogger(__name__)

# One for each hop. A pod that disowns an actor and names no other is ahead of our table, or behind it.
_PAUSES_FOR_THE_TABLE = (0.05, 0.2, 0.75)


class Attempts:
    def __init__(self, *, sender: Sender, pools: Pools, clock: Clock, reports: Reports) -> None:
        self.in_flight: set[Slot] = set()
        self._sender = sender
        self._pools = pools
        self._clock = clock
        self._reports = reports

    async def make(
        self, partition: Partition, slot: Slot, firing: Firing, pool: Pool, member: Member
    ) -> Step:
        """Deliver the firing, and return what follows. It goes on if the partition is closed."""
        self.in_flight.add(slot)
        try:
            outcome = await self._deliver(partition, slot, firing, pool, member)
            if outcome:
                self._reports.attempted(firing, outcome)
            if slot in partition.drain.passed_on:
                await partition.drain.report(slot, outcome)
        finally:
            self.in_flight.remove(slot)
        if not partition.editable:
            return Step(slot.entry)
        now = self._clock.now()
        if slot.waiters:
            slot.keep_if_rejected(lambda entry: settle(entry, firing, outcome, now))
        return settle(slot.entry, firing, outcome, now)

    async def _deliver(
        self, partition: Partition, slot: Slot, firing: Firing, pool: Pool, member: Member
    ) -> Outcome | None:
        try:
            partition.drain.attempts[slot] = self._clock.monotonic() + pool.timeout
            outcome = await self._sender.deliver(firing, pool, member)
            if isinstance(outcome, Misdirected):
                return await self._follow(partition, slot, firing, outcome, member)
        except Exception as error:
            log.exception("attempt_crashed", extra=self._reports.about(firing))
            return Failed(f"internal error: {type(error).__name__}")
        return replace(outcome, pod=member.name)

    async def _follow(
        self, partition: Partition, slot: Slot, firing: Firing, reply: Misdirected, refuser: Member
    ) -> Outcome | None:
        """Look for the actor's pod. None: the firing must be routed afresh, and has spent no attempt."""
        for pause in _PAUSES_FOR_THE_TABLE:
            pool, member = self._resolve(slot, reply.owner)
            if member == refuser:
                await asyncio.sleep(pause)
                pool, member = self._resolve(slot, None)
            if not (pool and member and slot.entry is firing.entry and partition.may_fire(firing.entry)):
                return None
            partition.drain.attempts[slot] = self._clock.monotonic() + pool.timeout
            outcome = await self._sender.deliver(firing, pool, member)
            if not isinstance(outcome, Misdirected):
                return replace(outcome, pod=member.name)
            reply, refuser = outcome, member
        return Failed(
            f"pod {refuser.name} answered 421, after {len(_PAUSES_FOR_THE_TABLE)} hops", pod=refuser.name
        )

    def _resolve(self, slot: Slot, hint: str | None) -> tuple[Pool | None, Member | None]:
        namespace, actor_type, actor_id, _ = slot.key
        pool = self._pools.serving(namespace, actor_type)
        if pool is None or pool.suspend:
            return None, None
        return pool, pool.member_named(hint or "") or pool.destination(shard_of(actor_type, actor_id))


def expire(partition: Partition, slot: Slot, entry: ReminderEntry, clock: Clock) -> bool:
    """Deal with a deadline or a time to live that has run out; False if none has."""
    if entry.finished_at is not None and not entry.owes_outside_schedule:
        partition.record(slot, Step(revise(entry, clock.now())))
        return True
    if entry.spec.deadline is None:
        return False
    if lapsed := (step := lapse(entry, clock.now())).gave_up:
        metrics.DUE.value += sum(1 + record.missed for record in lapsed) - 1
        partition.record(slot, step)
    return bool(lapsed)
