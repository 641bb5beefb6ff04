"""Makes a ledger's rows with the operator's own code, and reads the ledger back through the API."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

import uvloop

from benchmarks.arrivals import Invalid, Tick
from benchmarks.lab import now
from benchmarks.seeding import NAME, entries
from reminders.engine.history_writer import HistoryWriter
from reminders.engine.slot import Slot
from reminders.engine.writes import Write
from reminders.model.identity import partition_of
from reminders.model.ledger import DeadLetter, HistoryBlock, Record
from reminders.model.outcomes import Failed, settle
from reminders.model.steps import Step
from reminders.model.ticks import Firing
from reminders.stores.rows import Row, records_in
from reminders.stores.urls import store_at
from testbed.rest import Object
from testbed.site import Site

_POD = "order-7d9f8b6c5d-x2k4q"
# So few records a commit leave the smallest blocks, and so the most rows to read.
_IN_A_COMMIT = 4


def blocks(site: Site, ticks: Iterable[Tick]) -> list[Row]:
    """The history that delivering these ticks would leave. They must be in the order of their times."""
    return uvloop.run(_pack(site, ticks))


def dead_letters(site: Site, ticks: Iterable[Tick], *, actor_type: str) -> Iterator[Row]:
    """The rows of one-shots whose first attempt a pod has given up."""
    failure = Failed(f"pod {_POD} answered 402", final=True, reason="card declined", pod=_POD)
    for entry in entries(site.cluster, site.namespace, ticks, actor_type=actor_type):
        step = settle(entry, Firing(entry, entry.first_due, 0, 1), failure, entry.first_due + 5)
        [(_, letter)] = step.letters
        assert step.entry
        assert letter
        yield from (step.entry, letter, letter.index_row)


def page(site: Site, *, actor: str | None = None, **query: str | int) -> Object:
    scope = f"actors/Order/{actor}/" if actor else ""
    response = site.call("GET", f"{scope}firings?{urlencode(query)}")
    if response.status != 200:
        raise Invalid(f"reading the ledger got {response.status}: {response.data.decode()}")
    return dict(response.json())


def records(site: Site, *, actor: str | None = None, **filters: str) -> list[Object]:
    """From every page, since a page may be empty and not be the last."""
    found: list[Object] = []
    cursor: dict[str, str] = {}
    while True:
        answer = page(site, actor=actor, limit=1000, **filters, **cursor)
        found += answer["items"]
        if not answer.get("continue"):
            return found
        cursor = {"continue": answer["continue"]}


def count_records(site: Site) -> Counter[str]:
    """By outcome, in the store itself."""
    return uvloop.run(_count(site.store_url))


async def _count(url: str) -> Counter[str]:
    found: Counter[str] = Counter()
    async with store_at(url) as store:
        for partition in range(store.partitions):
            async for rows in store.pages(partition):
                found["GaveUp"] += len(rows.of(DeadLetter))
                for block in rows.of(HistoryBlock):
                    found.update(each.outcome for each in records_in(block, []))
    return found


async def _pack(site: Site, ticks: Iterable[Tick]) -> list[Row]:
    uid = site.cluster.get("Namespace", site.namespace)["metadata"]["uid"]
    # All that the packer asks of a clock and of the cluster.
    world: Any = SimpleNamespace(now=now, namespace_uid=lambda _: uid)
    rows: dict[tuple[int, str], Row] = {}
    async with store_at(site.store_url) as store:
        writers = [HistoryWriter(each, store, world, world) for each in range(store.partitions)]
        waiting: defaultdict[int, list[Record]] = defaultdict(list)

        async def commit(partition: int) -> None:
            some = tuple(waiting.pop(partition))
            slot = Slot(partition, some[0].key_in(site.namespace), None, None, steps=(Step(None, some),))
            writers[partition].stored(changes := await writers[partition].pack([Write(slot)]))
            rows.update(((partition, each.after.id), each.after) for each in changes if each.after)

        for actor, due in ticks:
            its = waiting[partition := partition_of("Order", actor, store.partitions)]
            its.append(Record("Order", actor, NAME, "api", 0, due, due + 5, "Delivered", 1, _POD))
            if len(its) == _IN_A_COMMIT:
                await commit(partition)
        for partition in list(waiting):
            await commit(partition)
    return list(rows.values())
