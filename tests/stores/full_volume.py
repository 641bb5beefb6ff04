"""What `test_sqlite_volume.py` runs on a small filesystem: `python -m <this> SCENARIO DIRECTORY`."""

import asyncio
import io
import os
import shutil
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from msgspec import Raw
from msgspec.structs import replace

from reminders.migration.backup import lines, transfer
from reminders.model.entry import Letters
from reminders.model.ledger import HistoryBlock
from reminders.model.outcomes import Failed
from reminders.retry import retry
from reminders.stores import SqliteReminderStore
from reminders.stores.backend import Change
from reminders.stores.errors import StoreFull
from reminders.stores.sqlite.files import LEAST_WAL_LIMIT
from tests.engine.rig import Rig, until
from tests.entries import NOW, entry, key
from tests.ledger.books import Books
from tests.migration.contents import check_letters


class Owner:
    """Writes as the engine does, which splits a commit that is rejected."""

    def __init__(self, volume):
        self.volume = volume
        self.store = SqliteReminderStore(volume / "reminders.db", partitions=1)
        self.stored = {}
        self.numbers = count()

    async def start(self):
        await self.store.open()
        [seen] = await self.store.fences([0])
        await self.store.commit(seen, seen.taken_by("owner"))
        self.fence = seen.taken_by("owner")

    async def commit(self, entries):
        changes = [Change(self.stored.get(k), new) for k, new in entries.items()]
        await self.store.commit(self.fence, self.fence.advanced(), changes)
        self.last, self.fence = (self.fence, self.fence.advanced(), changes), self.fence.advanced()
        self.stored = {k: each for k, each in (self.stored | entries).items() if each}

    async def write(self, entries):
        try:
            await self.commit(entries)
        except StoreFull:
            assert len(entries) > 1
            for half in (list(entries)[::2], list(entries)[1::2]):
                await self.write({k: entries[k] for k in half})

    async def write_in_turn(self, entries, number):
        for start in range(0, len(entries), number):
            await self.commit({each.key: each for each in entries[start : start + number]})

    async def add_blocks(self, blocks):
        for block in blocks:
            await self.store.commit(self.fence, self.fence.advanced(), [Change(None, block)])
            self.fence = self.fence.advanced()

    async def add(self, number, size):
        keys = [key(str(next(self.numbers))) for _ in range(number)]
        await self.commit({k: entry(k, due=NOW, payload="x" * size) for k in keys})

    async def keep_adding(self, number, size):
        while True:
            await self.add(number, size)

    async def fire_all(self):
        for start in range(0, len(entries := list(self.stored.values())), 30):
            some = entries[start : start + 30]
            await self.write({e.key: entry(e.key, due=e.due + 1000, payload=e.spec.payload) for e in some})

    async def restart_and_export(self, meanwhile=lambda: None):
        await self.store.close()
        meanwhile()
        async with SqliteReminderStore(self.volume / "reminders.db").expected() as source:
            output = io.BytesIO()
            assert await transfer.export(source, output, now=NOW) == (len(self.stored), 0)
        meanwhile()
        await self.start()
        assert await self.store.load_many(0, self.stored) == self.stored
        return output.getvalue().decode()

    def fill_to_the_last_byte(self):
        with open(self.volume / "filler", "ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        assert shutil.disk_usage(self.volume).free == 0

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await self.store.fences([0])
                await asyncio.sleep(0.05)

    def size_of(self, suffix):
        file = self.volume / f"reminders.db-{suffix}"
        return file.stat().st_size if file.exists() else 0


async def tenant(owner, size, number):
    while not owner.store.full:
        await owner.add(number, size)
    assert len(owner.stored) > 2 * number
    # Writes that were accepted already go in for a while, and then even those are refused.
    await owner.add(1, size)
    for each in (number, 1):
        with pytest.raises(StoreFull, match="volume is full"):
            await owner.keep_adding(each, size)
    await owner.store.commit(*owner.last)
    await owner.fire_all()
    assert owner.size_of("wal") < 2 * LEAST_WAL_LIMIT
    exported = await owner.restart_and_export()
    assert owner.store.full

    async with SqliteReminderStore(owner.volume / "reminders.db", service_id="other", partitions=1) as other:
        with pytest.raises(StoreFull, match="import again"):
            await transfer.restore(other, lines.read(io.StringIO(exported), complain=pytest.fail))

    await owner.write(dict.fromkeys(list(owner.stored)[len(owner.stored) // 3 :]))
    assert not owner.store.full
    await owner.add(number, size)


async def large_payloads(owner):
    await tenant(owner, 60_000, 10)


async def small_payloads(owner):
    await tenant(owner, 900, 100)


async def rows_that_grow(owner):
    """A row gains counts when it first fires, and a cause when it fails. All together outgrow the reserve."""
    while not owner.store.full:
        await owner.add(100, 900)
    grown = [replace(each, fire_count=1, detail="x" * 2000) for each in owner.stored.values()]
    for number in (30, 1):
        with pytest.raises(StoreFull, match="volume is full"):
            await owner.write_in_turn([each for each in grown if owner.stored[each.key] != each], number)
    assert sum(each.fire_count for each in owner.stored.values()) > len(grown) // 10

    # History has some room left, which it cannot overrun either.
    blocks = [HistoryBlock(f"h/shop/{n:04}", "", NOW, Raw(b'["%b"]' % (b"x" * 60_000))) for n in range(200)]
    with pytest.raises(StoreFull, match="volume is full") as refusal:
        await owner.add_blocks(blocks)
    [refused] = refusal.value.rows
    assert refused > blocks[10].id
    trimmed = [Change(block, None) for block in blocks if block.id < refused]
    await owner.store.commit(owner.fence, owner.fence.advanced(), trimmed)
    owner.fence = owner.fence.advanced()

    # Progress that needs no more room goes on, and so do a restart, an export and either kind of cancel.
    await owner.write({e.key: replace(e, due=e.due + 1000) for e in list(owner.stored.values())[-300:]})
    await owner.restart_and_export()
    last = owner.stored[grown[-1].key]
    await owner.commit({last.key: replace(last, expired=True, letters=Letters(1, cancelled=True))})
    await owner.write(dict.fromkeys(list(owner.stored)[: len(grown) // 2]))
    await owner.commit({grown[-2].key: grown[-2]})


async def another_program(owner):
    await owner.until(lambda: owner.size_of("reserve"))
    # The log has these rows, and the main file has yet to grow for them.
    await owner.add(30, 60_000)
    ballast = owner.size_of("reserve")
    owner.fill_to_the_last_byte()
    await owner.until(lambda: owner.store.full)
    with pytest.raises(StoreFull):
        await owner.add(1, 10)
    for _ in range(3):
        await owner.fire_all()
        owner.fill_to_the_last_byte()
    assert owner.size_of("reserve") < ballast
    await owner.restart_and_export(meanwhile=owner.fill_to_the_last_byte)
    await owner.fire_all()
    await owner.write(dict.fromkeys(list(owner.stored)[5:]))

    os.remove(owner.volume / "filler")
    await owner.until(lambda: not owner.store.full and owner.size_of("reserve") == ballast)
    await owner.add(1, 10)
    await owner.restart_and_export()


async def with_the_ledger(owner):
    """The real engine. Its history and dead letters are rows that add, and must not stop it."""
    await owner.store.commit(owner.fence, owner.fence.released())
    rig = Rig(asyncio.get_running_loop())
    rig.store, books = owner.store, Books(rig)
    engine = (await rig.start()).engine
    keys = []
    with suppress(StoreFull):
        for number in count():
            await rig.schedule(key(str(number)), dueIn="1h", period="1h", payload="x" * 60_000)
            keys.append(key(str(number)))
    assert owner.store.full

    async def fire_all(answer):
        rig.sent, rig.answer = [], lambda sent: answer
        rig.clock.jump += 3_600_000
        engine.read_ahead()
        await until(lambda: len(rig.sent) == len(keys) and not engine.in_flight, 60)

    await fire_all(None)
    await until(lambda: not engine.busy, 60)
    assert {entry.fire_count for entry in (await owner.store.load_many(0, keys)).values()} == {1}
    # Each dead letter is a copy of its payload, and there is no room for them all.
    await fire_all(Failed("pod answered 500", final=True))
    await until(lambda: engine.rejected_reminders > 1, 60)
    # One whose dead letter waits for room can be cancelled too, and another gets that room.
    first, kept, *_ = engine.partitions[0].committer.rejected
    await rig.cancel(first)
    await asyncio.gather(*(rig.cancel(each) for each in keys if each not in (first, kept)))
    await until(lambda: not (engine.busy or engine.rejected_reminders or owner.store.full), 60)
    assert await books.story(actor=kept[1:3]) == [(0, "Delivered"), (1, "GaveUp")]
    assert await books.story(actor=first[1:3]) == [(0, "Delivered"), (1, "Dropped")]
    await check_letters(owner.store)
    await rig.schedule(key("new"), dueIn="1h", payload="x" * 60_000)
    await rig.replica.kill()


async def an_outage(owner):
    """The real engine, when every delivery fails and thousands of rows have no room for the cause."""
    await owner.store.commit(owner.fence, owner.fence.released())
    rig = Rig(asyncio.get_running_loop())
    rig.store, keys = owner.store, []
    engine = (await rig.start()).engine
    with suppress(StoreFull):
        while True:
            some = [key(str(next(owner.numbers))) for _ in range(100)]
            await asyncio.gather(*(rig.schedule(k, dueIn="1h", period="1h", payload="x" * 900) for k in some))
            keys += some

    rig.answer = lambda sent: Failed("pod answered 500: " + "y" * 900)
    rig.clock.jump += 3_600_000
    engine.read_ahead()
    await until(lambda: engine.rejected_reminders > 2000, 60)
    # With a commit or more for each, the partition would be stuck for so long that it refused cancels.
    assert rig.replica.link.calls.count("commit") < 2000

    async def cancel(key):
        # Records may have filled the last room, until history is next trimmed. Any other refusal fails.
        await retry(lambda: rig.cancel(key), on=StoreFull, timeout=30)

    for start in range(0, len(keys) - 100, 500):
        await asyncio.gather(*map(cancel, keys[start : min(start + 500, len(keys) - 100)]))
    await until(lambda: not (engine.rejected_reminders or owner.store.full), 60)
    await rig.replica.kill()


async def main(scenario, volume):
    owner = Owner(Path(volume))
    try:
        await owner.start()
        await globals()[scenario](owner)
    finally:
        await owner.store.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
