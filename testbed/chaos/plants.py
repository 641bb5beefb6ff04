"""The operator with a bug planted in it, for the checker to catch: `python -P plants.py NAME run ...`."""

import asyncio
import sys
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from reminders.cli import main
from reminders.delivery import sender
from reminders.delivery.sender import HttpSender
from reminders.engine import drafts, partition
from reminders.engine.committer import Committer
from reminders.engine.dispatcher import Dispatcher
from reminders.engine.fence import HeldFence
from reminders.engine.history_writer import HistoryWriter
from reminders.engine.timers import Timers
from reminders.engine.writes import Write
from reminders.kube.client.clock import CheckedClock
from reminders.migration.configured import ConfiguredStore
from reminders.model.outcomes import Delivered
from reminders.model.ticks import Firing
from reminders.protocol.firing import Message, message_of
from reminders.stores.backend import Change, Fence
from reminders.stores.errors import Fenced


def _no_fence() -> None:
    """Whoever believes that it owns a partition fires from it, and writes to it."""
    commit = ConfiguredStore.commit

    async def commit_anyway(
        store: ConfiguredStore, _: Fence, after: Fence, changes: Sequence[Change] = ()
    ) -> None:
        while True:
            [current] = await store.fences([after.partition])
            with suppress(Fenced):
                return await commit(store, current, after, changes)

    patch.object(HeldFence, "confirmed", True).start()
    # Or a replica that froze with a commit under way would be stopped by that instead.
    patch.object(Committer, "overdue", False).start()
    patch.object(ConfiguredStore, "commit", commit_anyway).start()


def _record_first() -> None:
    """A tick is recorded as delivered, and then sent until a pod takes it. Only a crash can lose it."""
    deliver = HttpSender.deliver
    sending: set[asyncio.Task[None]] = set()

    async def send(*arguments: Any) -> None:
        while not isinstance(await deliver(*arguments), Delivered):  # noqa: ASYNC110
            await asyncio.sleep(0.2)

    async def deliver_later(*arguments: Any) -> Delivered:
        sending.add(task := asyncio.create_task(send(*arguments)))
        task.add_done_callback(sending.discard)
        return Delivered()

    patch.object(HttpSender, "deliver", deliver_later).start()


def _late_timers() -> None:
    """Every tick comes, but 1.8 s after its time."""
    arm = Timers.arm
    patch.object(Timers, "arm", lambda timers, slot, due: arm(timers, slot, due + 1800)).start()


def _no_turns() -> None:
    """The dispatcher forgets which actors have an attempt in flight."""

    class Forgetful(dict[Any, Any]):
        def get(self, *_: Any) -> None:
            pass

        def pop(self, actor: Any, *_: Any) -> Any:
            return super().pop(actor, (None, []))

    running = Forgetful()
    patch.object(Dispatcher, "_running", property(lambda _: running, lambda *_: None), create=True).start()


def _slow_takeover() -> None:
    patch.object(partition, "_TAKEOVER_WAIT", 12).start()


def _blocked_loop() -> None:
    """Once the load has begun, a replica stalls most of the time, which would excuse its lateness."""
    deliver = HttpSender.deliver
    blocking: list[asyncio.Task[None]] = []

    async def keep_blocking() -> None:
        while True:
            time.sleep(0.6)  # noqa: ASYNC251
            await asyncio.sleep(0)  # The loop must read its clock again, or the next sleep is over already.
            await asyncio.sleep(0.05)

    async def deliver_and_block(self: HttpSender, firing: Firing, *arguments: Any) -> Any:
        if firing.entry.key.name != "first" and not blocking:
            blocking.append(asyncio.create_task(keep_blocking()))
        return await deliver(self, firing, *arguments)

    patch.object(HttpSender, "deliver", deliver_and_block).start()


def _trusted_clock() -> None:
    """The wall clock is taken at its word."""
    patch.object(CheckedClock, "now", lambda _: time.time_ns() // 1_000_000).start()
    patch.object(CheckedClock, "doubt", lambda _: None).start()


def _dropped_in_flight() -> None:
    """A new schedule drops the firing that is in flight, as a cancel does."""
    patch.object(drafts, "keep_in_flight", lambda _, after, __: after).start()


def _record_apart() -> None:
    """A record is not in the commit of its reminder's progress, but in one that comes 1.5 s later."""
    pack = HistoryWriter.pack
    waiting: defaultdict[HistoryWriter, deque[tuple[float, Write]]] = defaultdict(deque)

    async def pack_later(writer: HistoryWriter, writes: Sequence[Write]) -> list[Change]:
        queue, ripe = waiting[writer], []
        queue.extend((time.monotonic() + 1.5, each) for each in writes)
        while queue and queue[0][0] < time.monotonic():
            ripe.append(queue.popleft()[1])
        return await pack(writer, ripe)

    patch.object(HistoryWriter, "pack", pack_later).start()


def _new_id() -> None:
    """A replay goes out under an id of its own, which no handler can tell from a new charge."""

    def under_new_id(firing: Firing, **rest: Any) -> Message:
        message = message_of(firing, **rest)
        return replace(message, id=message.id[::-1]) if firing.replay else message

    patch.object(sender, "message_of", under_new_id).start()


PLANTS = {
    "no-fence": _no_fence,
    "record-first": _record_first,
    "late-timers": _late_timers,
    "no-turns": _no_turns,
    "slow-takeover": _slow_takeover,
    "blocked-loop": _blocked_loop,
    "trusted-clock": _trusted_clock,
    "dropped-in-flight": _dropped_in_flight,
    "record-apart": _record_apart,
    "new-id": _new_id,
}

if __name__ == "__main__":
    PLANTS[sys.argv.pop(1)]()
    main()
