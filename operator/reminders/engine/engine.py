"""Takes the partitions that it is told to, keeps them firing, and hands them over."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from reminders.engine import sweeps
from reminders.engine.attempts import Attempts
from reminders.engine.commit_pacer import CommitPacer
from reminders.engine.deadlines import DeadlineEnforcer
from reminders.engine.departure import Departure
from reminders.engine.dispatcher import Dispatcher
from reminders.engine.editor import Request
from reminders.engine.fence import FENCE_WINDOW
from reminders.engine.fence_poller import FencePoller
from reminders.engine.health import PartitionHealth
from reminders.engine.ledger_reader import LedgerEdit
from reminders.engine.limits import Limit
from reminders.engine.memory import MemoryBudget
from reminders.engine.partition import RELEASE_TIMEOUT, Partition, State
from reminders.engine.pools import Pools
from reminders.engine.ports import Admission, Clock, Listener, NotOwner, Replicas, Sender, Standalone
from reminders.engine.read_ahead import ReadAhead
from reminders.engine.refresher import Refresher
from reminders.engine.reports import Reports
from reminders.engine.shared import Shared
from reminders.engine.slot import Reply
from reminders.engine.store_probe import StoreProbe
from reminders.engine.timers import Timers
from reminders.engine.trimmer import LedgerBounds
from reminders.model.edits import Edit
from reminders.model.identity import ReminderKey
from reminders.retry import retry
from reminders.stores.base import ReminderStore
from reminders.tasks import cancel

_SOON = 100  # milliseconds
_PAUSE_AFTER_FAILURE = 1.0


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    identity: str
    read_ahead_every: float = 5.0
    drain_timeout: float = 30.0
    memory_budget: int = 128 * 2**20
    namespace_concurrency: int | None = None
    namespace_rate: float | None = None
    ledger: LedgerBounds = field(default_factory=LedgerBounds)


class Engine:
    def __init__(
        self,
        settings: EngineSettings,
        *,
        store: ReminderStore,
        pools: Pools,
        sender: Sender,
        clock: Clock | None = None,
        replicas: Replicas | None = None,
        admission: Admission | None = None,
        on_fence_went_back: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.settings = settings
        self.store = store
        self.clock = clock = clock or Clock()
        # Those whose fence we hold, whether or not they fire.
        self.partitions: dict[int, Partition] = {}
        # Those that have a task, which includes the ones that are still waiting for their fence.
        self._started: dict[int, Partition] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._wanted: frozenset[int] = frozenset()
        self._left = False
        self._pools = pools
        self._advances = count()
        self.memory = MemoryBudget(settings.memory_budget, pools, clock)
        self._listeners: list[Listener] = []
        self._deadlines = DeadlineEnforcer(self.partitions, clock)
        admission = admission or Standalone()
        self.reports = Reports(store.service_id, pools, admission, clock)
        attempts = Attempts(sender=sender, pools=pools, clock=clock, reports=self.reports)
        self._departure = Departure(clock, attempts.in_flight, self.reconsider)
        self._dispatcher = Dispatcher(
            self.partitions,
            attempts=attempts,
            pools=pools,
            clock=clock,
            deadlines=self._deadlines,
            namespace_limit=Limit(settings.namespace_concurrency, settings.namespace_rate),
            share=lambda: len(self.partitions) / store.partitions,
            max_bytes_in_flight=settings.memory_budget // 2,
        )
        self._timers = Timers(clock, self._dispatcher.submit)
        self._read_ahead = ReadAhead(clock, every=settings.read_ahead_every, on_advance=self._horizon_moved)
        checks = FencePoller(store, clock, every=FENCE_WINDOW / 4)
        self._probe = StoreProbe(store, clock, checks)
        self._shared = shared = Shared(
            identity=settings.identity,
            drain_timeout=settings.drain_timeout,
            ledger=settings.ledger,
            store=store,
            clock=clock,
            replicas=replicas or Standalone(),
            admission=admission,
            reports=self.reports,
            listeners=self._listeners,
            on_fence_went_back=on_fence_went_back,
            timers=self._timers,
            pacer=CommitPacer(clock),
            memory=self.memory,
            read_ahead=self._read_ahead,
            takeovers=FencePoller(store, clock, every=0.05),
            checks=checks,
            probe=self._probe,
            departure=self._departure,
        )
        refresher = Refresher(store, clock, self.partitions, self.update_all)
        longest_handover = settings.drain_timeout + RELEASE_TIMEOUT
        self._health = PartitionHealth(clock, self._started, longest_handover=longest_handover)
        pollers = (shared.takeovers, shared.checks)
        loops = (self._read_ahead, *pollers, self._probe, self._health, self._deadlines, refresher)
        # What a supervisor must run.
        self.services: list[Callable[[], Awaitable[None]]] = [each.run for each in loops]

    @property
    def alive(self) -> bool:
        return self._read_ahead.alive

    @property
    def store_reachable(self) -> bool:
        return self._probe.reachable

    @property
    def store_writable(self) -> bool:
        """False while a commit has been stuck for some seconds, and no partition's has succeeded."""
        return self._health.store_writable

    @property
    def failing_partitions(self) -> dict[int, str]:
        """Those that are assigned to this replica and that it cannot serve, each with the cause."""
        return {index: cause for index in sorted(self._wanted) if (cause := self._health.why_failing(index))}

    @property
    def rejected_reminders(self) -> int:
        return sum(len(each.committer.rejected) for each in self.partitions.values())

    @property
    def failing_reminders(self) -> int:
        return sum(len(each.quarantine) for each in self.partitions.values())

    @property
    def inherited_attempts(self) -> int:
        return sum(len(each.inherited) for each in self.partitions.values())

    @property
    def in_flight(self) -> int:
        return self._dispatcher.in_flight

    @property
    def busy(self) -> bool:
        """Whether anything would happen if the clock stood still."""
        return (
            self._timers.next_due() <= self.clock.now()
            or self._dispatcher.pending
            or any(partition.busy for partition in self.partitions.values())
        )

    @property
    def about_to_fire(self) -> bool:
        return self._timers.next_due() <= self.clock.now() + _SOON

    @property
    def in_memory(self) -> int:
        return sum(len(each.window) for each in self.partitions.values())

    @property
    def firing_partitions(self) -> int:
        return sum(each.firing for each in self.partitions.values())

    @property
    def owns_all(self) -> bool:
        return all(map(self.owns, range(self.store.partitions)))

    def letters_nearness(self) -> dict[str, float]:
        """By namespace, how near the first of its dead letters is to being lost. It goes at 1."""
        nearest: dict[str, float] = {}
        for partition in self.partitions.values():
            for namespace, nearness in partition.trimmer.nearness.items():
                nearest[namespace] = max(nearness, nearest.get(namespace, 0))
        return nearest

    def add_listener(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def owns(self, index: int) -> bool:
        return index in self.partitions and self.partitions[index].editable

    def next_due(self) -> int:
        """No later than the next time at which there is something to do; NEVER if there is nothing."""
        unread = (each.window.next_unread(self.clock.now()) for each in self.partitions.values())
        return min([self._timers.next_due(), *unread])

    def oldest_overdue(self) -> float:
        """In seconds. It counts what waits in the store too, for memory or for a read that fails."""
        now = oldest = self.clock.now()
        for partition in self.partitions.values():
            for entry in partition.window.entries():
                if entry and entry.due is not None and entry.due < oldest and self._is_backlog(entry.id):
                    oldest = entry.due
            for lane in partition.window.lanes:
                if lane.unread.due < oldest and self._is_backlog(lane.name):
                    oldest = lane.unread.due
            for namespace, due in partition.window.lanes.forgotten_with_pods():
                if due < oldest and self._shared.admission.serves(namespace):
                    oldest = due
        return (now - oldest) / 1000

    def assign(self, partitions: Iterable[int]) -> None:
        if (wanted := frozenset(partitions)) != self._wanted and not self._left:
            self._wanted = wanted
            for index, partition in self._started.items():
                partition.assign(wanted=index in wanted)
            for index in sorted(wanted):
                if index not in self._tasks or self._tasks[index].done():
                    self._tasks[index] = asyncio.create_task(self._own(index))

    def update(self, key: ReminderKey, edit: Edit | LedgerEdit) -> Reply:
        """Edit a reminder durably. It raises NotOwner, StoreError, or what the edit raises."""
        if partition := self.partitions.get(self.store.partition_of(key)):
            return partition.update(key, edit)
        raise NotOwner

    def update_many(self, edits: Iterable[tuple[ReminderKey, Edit]]) -> list[Reply]:
        """As `update` for each in turn, but NotOwner too comes as a reply."""
        loop, replies = asyncio.get_running_loop(), []
        requests: defaultdict[int, list[Request]] = defaultdict(list)
        for key, edit in edits:
            replies.append(reply := loop.create_future())
            requests[self.store.partition_of(key)].append((key, edit, reply))
        for index, some in requests.items():
            if self.owns(index):
                self.partitions[index].editor.submit(some)
            else:
                for _, _, reply in some:
                    reply.set_exception(NotOwner())
        return replies

    def owned(self, index: int) -> Partition:
        if not self.owns(index):
            raise NotOwner
        return self.partitions[index]

    async def update_all(self, index: int, prefix: str, edit: Edit) -> int:
        """Apply an edit to a partition's entries with this prefix, and count those that it changes."""
        return await sweeps.edit_entries(self.store, self.owned(index), prefix, edit)

    async def update_history(self, index: int, namespace: str, owner: Callable[[str], str | None]) -> None:
        """Give each block of a namespace's history the UID that `owner` makes of its own. None removes it."""
        await sweeps.edit_history(self.store, self.owned(index), namespace, owner)

    def reconsider(self) -> None:
        """Ask again about the entries that were not admitted."""
        for partition in self.partitions.values():
            partition.unpark()

    def read_ahead(self) -> None:
        """Bring into memory what falls due before the read after next."""
        self._read_ahead.advance()

    async def hand_over(self) -> None:
        """Release every partition, each as soon as it can be, and see the attempts in flight to their end."""
        deadline = min(self.clock.monotonic() + self.settings.drain_timeout, self._departure.deadline)
        self.assign(())
        if self._tasks:
            timeout = max(0, deadline - self.clock.monotonic()) + RELEASE_TIMEOUT
            await asyncio.wait(self._tasks.values(), timeout=timeout)
        await self._departure.wait_for_attempts(until=deadline)

    async def leave(self) -> None:
        """Before the process exits: serve what is still assigned while attempts end, and then hand over."""
        await self._departure.wind_down(self.settings.drain_timeout)
        self.assign(())
        self._left = True
        await self.hand_over()

    async def stop(self) -> None:
        """End at once, as a crash would."""
        self._wanted = frozenset()
        await cancel(self._tasks.values())
        await self._dispatcher.stop()
        self._timers.clear()

    def _is_backlog(self, row: str) -> bool:
        namespace, pool, _ = self._pools.route(row)
        return self._shared.admission.serves(namespace) and not (pool and pool.suspend)

    def _horizon_moved(self) -> None:
        self._timers.reset()
        self._dispatcher.tidy()
        self._deadlines.enforce()
        # Where not all lanes fit, the first to advance gets the places, so the partitions take turns at that.
        partitions = deque(self.partitions.values())
        partitions.rotate(next(self._advances))
        for partition in partitions:
            if partition.state is State.SERVING:
                partition.window.advance()

    async def _own(self, index: int) -> None:
        """A partition's task. It takes the partition afresh whenever it has been lost or has failed."""
        while index in self._wanted:
            await retry(partial(self._own_once, index), on=Exception, delay=_PAUSE_AFTER_FAILURE)

    async def _own_once(self, index: int) -> None:
        if index in self._wanted:
            partition = self._started[index] = Partition(index, self._shared)
            try:
                await partition.run(on_taken=lambda: self.partitions.update({index: partition}))
            except Exception as error:
                self._health.closed_on(index, error)
                raise
            finally:
                del self._started[index]
                self.partitions.pop(index, None)
