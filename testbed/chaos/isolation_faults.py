"""One bad actor, partition or disk, which must harm nobody else. Each fault raises if it did not bite."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import get_args

from reminders.model.identity import shard_of
from testbed.chaos import contract, damage, faults
from testbed.chaos.fleet import Fleet
from testbed.chaos.history import Origin, Plan, Write, now
from testbed.chaos.hung_actors import HungActors, actors_hanging
from testbed.chaos.load import ACTORS
from testbed.chaos.stage import Stage
from testbed.disk import MIB, Disk
from testbed.process import wait_for
from testbed.site import reminder_path

# More than a replica keeps in memory for one shard.
_BACKLOG = 200
_DAY = 86_400_000


def hang_actor(stage: Stage) -> None:
    """With a backlog, beside an actor of the same shard, and so of the same pod and partition."""
    trial, neighbour = stage.trial, stage.random.choice(ACTORS)
    ids = (f"stuck-{len(stage.actors)}-{number}" for number in itertools.count())
    actor = next(each for each in ids if shard_of("Order", each) == shard_of("Order", neighbour))
    stage.actors.append(actor)
    names = {f"{actor}-{number}" for number in range(_BACKLOG)}

    def write(names: Iterable[str], plan: Plan | None) -> None:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda name: trial.load.write(name, actor, "api", plan), names))

    with actors_hanging(trial, [actor]):
        write(names, Plan(due_at=now()))
        with _ticking(stage, neighbour, "api"):
            wait_for(
                lambda: any(each.name in names and each.ended <= now() for each in trial.history.arrivals[:]),
                what="an attempt of the hung actor to time out",
                interval=0.25,
            )
    write(sorted(names)[10:], None)  # Or the next fault would begin in a long backlog.


def join_while_actors_hang(stage: Stage) -> None:
    """The new replica leaves again afterwards."""
    with _handing_over(stage), stage.fault("a new replica"):
        replica = stage.fleet.add()
        replica.wait_ready(120)
    with stage.fault("SIGTERM"):
        stage.fleet.retire(replica)


def restart_while_actors_hang(stage: Stage) -> None:
    with _handing_over(stage):
        faults.restart(stage)


def roll_while_actors_hang(stage: Stage) -> None:
    with _handing_over(stage), stage.fault("a rolling restart"):
        stage.fleet.roll()


def kill_while_actors_hang(stage: Stage) -> None:
    hung = _hung_actors(stage)
    with hung.hanging():
        victim, actors = stage.victim()
        if not hung.in_flight() & set(map(stage.fleet.partition_of, actors)):
            raise RuntimeError("the replica to be killed has no attempt that hangs")
        stage.crash("kill -9", victim, actors)
        stage.fleet.settle()


def damage_fence(stage: Stage) -> None:
    _fail_partition(stage, "a fence is unreadable", damage.fence_unreadable)


def reject_commits(stage: Stage) -> None:
    _fail_partition(stage, "a partition's commits fail", damage.commits_rejected)


def fill_disk(stage: Stage) -> None:
    """The checker sees to it that firing and cancels go on, and that no refused write fires."""
    disk, trial = stage.fleet.disk, stage.trial
    assert disk
    stage.fleet.settle()
    names = (f"added-{len(trial.history.faults)}-{number}" for number in itertools.count())
    padding: list[str] = []

    def add(actor: str | None = None) -> Write:
        actor = actor or stage.random.choice(ACTORS)
        return trial.load.write(next(names), actor, "api", Plan(due_at=now() + 2000))

    def pad() -> None:
        padding.append(path := reminder_path(next(names), stage.random.choice(ACTORS)))
        stage.site.call(
            "PUT", path, {"dueIn": "1d", "payload": "x" * 60_000}, operator=stage.fleet.replicas[0]
        )

    stored = trial.load.write(next(names), ACTORS[0], "api", Plan(due_in=_DAY))
    with trial.fault("space is short", contract.SPACE_IS_SHORT), ExitStack() as cancels:
        trial.keep_history()
        for origin in get_args(Origin):
            cancels.enter_context(_ticking(stage, stage.random.choice(ACTORS), origin))
        with trial.fault("the disk is full", contract.DISK_FULL), _room_afterwards(disk):
            refused = _fill_until_refused(disk, add, pad)
            until = now() + stage.random.randrange(3000, 6000)
            while now() < until:
                add()
                time.sleep(0.1)
            moved = trial.load.write(stored.name, stored.actor, "api", Plan(due_at=now() + 500))
            cancels.close()
            time.sleep(2)  # For a cancel that did not take effect to show.
            path = reminder_path(refused.name, refused.actor)
            found = stage.site.call("GET", path, operator=stage.fleet.replicas[0])
    if (refused.status, found.status, moved.status) != (507, 404, 200):
        answers = f"{refused.status}, a GET of it {found.status}, and a reschedule {moved.status}"
        raise RuntimeError(f"on a full disk, a new reminder got {answers}")
    for path in padding:
        stage.site.call("DELETE", path, operator=stage.fleet.replicas[0])
    # Each replica finds out for itself that there is room again.
    everywhere = {stage.fleet.partition_of(actor): actor for actor in ACTORS}.values()
    wait_for(
        lambda: all(add(actor).outcome == "acknowledged" for actor in everywhere),
        what="writes to work again",
        interval=0.1,
    )


def _fill_until_refused(disk: Disk, add: Callable[[], Write], pad: Callable[[], None]) -> Write:
    """Little by little, as a volume fills, and whatever the operator keeps in reserve."""

    def refused() -> Write | None:
        disk.fill(leave=max(0, min(disk.free * 7 // 8, disk.free - MIB)))
        # History that was trimmed has left room inside the file, which only reminders can take.
        for _ in range(0 if disk.free else 4):
            pad()
        write = add()
        return None if write.outcome == "acknowledged" else write

    return wait_for(refused, 60, what="a write to be refused on a full disk")


@contextmanager
def _room_afterwards(disk: Disk) -> Iterator[None]:
    try:
        yield
    finally:
        disk.make_room()


def _fail_partition(
    stage: Stage, kind: str, damaged: Callable[[Fleet, int], AbstractContextManager[None]]
) -> None:
    fleet, probe = stage.fleet, stage.random.choice(ACTORS)
    fleet.settle()
    partition = fleet.partition_of(probe)
    actors = {each for each in stage.actors if fleet.partition_of(each) == partition}
    with (
        _ticking(stage, probe, "api") as name,
        stage.fault(kind, contract.PARTITION_FAILS, actors),
        damaged(fleet, partition),
    ):
        stage.last(5, 8)
        silent = now() - max(each.at for each in stage.trial.history.arrivals[:] if each.name == name)
    if silent < 1000:
        raise RuntimeError(f"{kind}, but partition {partition} went on firing")


@contextmanager
def _ticking(stage: Stage, actor: str, origin: Origin) -> Iterator[str]:
    """A reminder that has begun to tick five times a second, and is cancelled after the block."""
    trial = stage.trial
    name = f"ticking-{len(trial.history.writes)}"
    trial.load.write(name, actor, origin, Plan(due_at=now() + 200, period=200, count=1000, catch_up="All"))
    wait_for(
        lambda: any(each.name == name for each in trial.history.arrivals[-1000:]), 10, what=f"{name} to fire"
    )
    yield name
    trial.load.write(name, actor, origin, None)


@contextmanager
def _handing_over(stage: Stage) -> Iterator[None]:
    hung = _hung_actors(stage)
    with hung.hanging():
        yield
    if not hung.outlasted():
        raise RuntimeError("no attempt hung across the handover")


def _hung_actors(stage: Stage) -> HungActors:
    stage.fleet.settle()
    hung = HungActors(stage.trial, stage.fleet)
    stage.actors += [each for each in hung.actors if each not in stage.actors]
    return hung
