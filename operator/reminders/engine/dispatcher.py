"""Decides which of the reminders that are due goes next.

Each member of a pool has a queue, oldest first, and an equal part of the pool's concurrency, so one that
hangs holds up no other. An actor has one attempt at a time. Namespaces take equal turns on the event loop.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from reminders.engine.attempts import Attempts, expire
from reminders.engine.deadlines import DeadlineEnforcer
from reminders.engine.limits import Limit
from reminders.engine.partition import Partition
from reminders.engine.pools import Pools
from reminders.engine.ports import Clock
from reminders.engine.slot import Actor, Alarm, Slot, still_valid
from reminders.engine.targets import Namespace, Target
from reminders.model.entry import ReminderEntry
from reminders.model.identity import shard_of_row
from reminders.model.ticks import Firing, Timetable
from reminders.tasks import cancel

# The alarms that one pass of the event loop deals with, divided among the namespaces that have some.
_BATCH, _LEAST_BATCH = 64, 4
# What an attempt's task and connection take. Its request has two more copies of the payload.
_ATTEMPT_BYTES = 24 * 1024


@dataclass(eq=False)
class Dispatcher:
    partitions: Mapping[int, Partition]
    attempts: Attempts
    pools: Pools
    clock: Clock
    deadlines: DeadlineEnforcer
    namespace_limit: Limit
    share: Callable[[], float]
    max_bytes_in_flight: int

    def __post_init__(self) -> None:
        self._namespaces: dict[str, Namespace] = {}
        # The next round of each namespace that has one: at once, or when a rate allows it.
        self._rounds: dict[Namespace, asyncio.Handle] = {}
        self._paused: dict[Namespace, asyncio.Handle] = {}
        # Each actor's attempt in flight, and what waits behind it.
        self._running: dict[Actor, tuple[asyncio.Task[None], list[Alarm]]] = {}
        self._bytes_in_flight = 0
        self.pools.on_change(self._reroute)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    @property
    def pending(self) -> bool:
        return bool(self._rounds or self._paused)

    @property
    def in_flight(self) -> int:
        return len(self._running)

    def submit(self, alarm: Alarm) -> None:
        if (entry := alarm.entry) is not None:
            partition = self.partitions[alarm.slot.partition]
            try:
                self._enqueue(partition, alarm, entry)
            except Exception as error:
                partition.set_aside(alarm.slot, error)

    async def stop(self) -> None:
        await cancel(task for task, _ in self._running.values())
        self._running.clear()  # A task that had not begun cannot remove itself.

    def tidy(self) -> None:
        """Forget void alarms, and namespaces with nothing to do."""
        for _, behind in self._running.values():
            behind[:] = still_valid(behind)
        for name, namespace in list(self._namespaces.items()):
            namespace.tidy(self.clock.monotonic())
            if not (namespace.targets or namespace.unroutable or self.pools.any_in(name)):
                del self._namespaces[name]

    def _enqueue(self, partition: Partition, alarm: Alarm, entry: ReminderEntry) -> None:
        if entry.letters_need_work:
            if partition.may_tend(entry.key):
                partition.tender.tend(entry.key)
            # The work voids the alarm, unless it is refused because the store is stuck.
            return partition.park(alarm)
        if not partition.may_fire(entry):
            return partition.park(alarm)
        partition.count_due(alarm.slot, entry)
        if expire(partition, alarm.slot, entry, self.clock):
            return
        if entry.spec.deadline is not None:
            self.deadlines.watch(alarm, Timetable(entry).deadline())
        name, actor_type, _, _ = entry.key
        namespace = self._namespaces.get(name) or self._namespaces.setdefault(
            name, Namespace(replace(self.namespace_limit))
        )
        pool = self.pools.serving(name, actor_type)
        if pool is None or pool.suspend or not (member := pool.destination(shard_of_row(entry.id))):
            namespace.unroutable.append(alarm)
            return partition.announce(alarm.slot)
        namespace.push(alarm, pool, member)
        self._schedule_round(namespace)

    def _reroute(self, name: str) -> None:
        if namespace := self._namespaces.get(name):
            for alarm in namespace.pop_all():
                self.submit(alarm)

    def _schedule_round(self, namespace: Namespace) -> None:
        if namespace not in self._rounds:
            if pause := self._paused.pop(namespace, None):
                pause.cancel()
            self._rounds[namespace] = self._loop.call_soon(self._round, namespace)

    def _round(self, namespace: Namespace) -> None:
        """Serve the targets in turn until each is empty or at a limit, or the batch is used up."""
        batch = max(_LEAST_BATCH, _BATCH // len(self._rounds))
        del self._rounds[namespace]
        turns, now, share = namespace.turns, self.clock.monotonic(), self.share()
        blocked, pause = 0, math.inf
        while blocked < len(turns) and not namespace.limit.full:
            target = turns[0]
            if not batch:
                return self._schedule_round(namespace)
            if (wait := namespace.limit.wait(now, share)) > 0:
                pause = wait
                break
            if not ((queue := target.next_queue()) and self._has_bytes_for(namespace, target)):
                blocked += 1
                turns.rotate(-1)
            elif (wait := target.pool_limit.wait(now, share)) > 0:
                blocked, pause = blocked + 1, min(pause, wait)
                turns.rotate(-1)
            else:
                blocked, batch = 0, batch - 1
                if alarm := namespace.pop(queue):
                    self._start(alarm, namespace, target, now, share, hung=queue is target.hung_queue)
        if pause < math.inf:
            # No longer than a second, since more partitions, and so more of the rate, may come our way.
            pause = min(max(pause, 0.001), 1)
            self._paused[namespace] = self._loop.call_later(pause, self._schedule_round, namespace)

    def _has_bytes_for(self, namespace: Namespace, target: Target) -> bool:
        """A namespace may have twice what is still free, and a target twice what its namespace may yet take.

        So those that hang always leave some for the next, and those that compete end up with equal parts.
        """
        room = 2 * (self.max_bytes_in_flight - self._bytes_in_flight) - namespace.bytes_in_flight
        return target.bytes_in_flight < 2 * room or not target.in_flight

    def _start(
        self, alarm: Alarm, namespace: Namespace, target: Target, now: float, share: float, *, hung: bool
    ) -> None:
        slot = alarm.slot
        if (entry := alarm.entry) is None:
            return
        if running := self._running.get(actor := slot.actor):
            return running[1].append(alarm)
        partition = self.partitions[slot.partition]
        try:
            if not partition.may_fire(entry):
                return partition.park(alarm)
            if expire(partition, slot, entry, self.clock):
                return
            if (firing := Timetable(entry).next_firing(self.clock.now())) is None:
                return partition.park(alarm)  # The wall clock has gone back.
        except Exception as error:
            return partition.set_aside(slot, error)
        partition.start_attempt(slot, firing)
        namespace.limit.take(now, share)
        target.pool_limit.take(now, share)
        target.in_flight += 1
        target.hung_in_flight += hung
        self._charge(namespace, target, size := _ATTEMPT_BYTES + 2 * entry.payload_bytes)
        attempt = self._run(partition, slot, firing, namespace, target, size, hung=hung)
        self._running[actor] = self._loop.create_task(attempt), []

    async def _run(
        self,
        partition: Partition,
        slot: Slot,
        firing: Firing,
        namespace: Namespace,
        target: Target,
        size: int,
        *,
        hung: bool,
    ) -> None:
        pool, started = target.pool, self.clock.monotonic()
        try:
            partition.end_attempt(
                slot, await self.attempts.make(partition, slot, firing, pool, target.member)
            )
        except Exception as error:
            partition.set_aside(slot, error)
        finally:
            namespace.limit.in_flight -= 1
            target.pool_limit.in_flight -= 1
            target.in_flight -= 1
            target.hung_in_flight -= hung
            self._charge(namespace, target, -size)
            _, behind = self._running.pop(slot.actor)
            now = self.clock.monotonic()
            # A timer may ring a little before its time.
            if (timed_out := now - started >= 0.9 * pool.timeout) or hung:
                namespace.note_attempt(slot, timed_out=timed_out, now=now)
            if behind:
                # The reminder that has just fired may still be the actor's oldest.
                if slot.alarm and slot.alarm.due <= self.clock.now():
                    behind.append(slot.alarm)
                for alarm in behind:
                    self.submit(alarm)
            if namespace.turns:
                self._schedule_round(namespace)

    def _charge(self, namespace: Namespace, target: Target, size: int) -> None:
        target.bytes_in_flight += size
        namespace.bytes_in_flight += size
        self._bytes_in_flight += size
