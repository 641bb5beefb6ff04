"""A write that the store rejects, and a store that is full or stuck."""

import asyncio
from itertools import islice

import pytest

from reminders.model import edits
from reminders.model.entry import ReminderEntry
from reminders.model.ledger import HistoryBlock
from reminders.stores.errors import StoreError, StoreFull, WriteRejected
from tests.engine.rig import until
from tests.engine.test_handover import move
from tests.entries import NOW, entry, key

BAD = key()


def reject(rig, offends):
    """The store rejects every commit with an entry that offends. Returns the sizes of all commits."""
    commit, sizes = type(rig.store).commit, []

    async def picky(before, after, changes=()):
        sizes.append(len(changes))
        if any(isinstance(change.after, ReminderEntry) and offends(change.after) for change in changes):
            raise WriteRejected("no")
        await commit(rig.store, before, after, changes)

    rig.store.commit = picky
    return sizes


def poisoned(entry):
    return bytes(entry.spec.payload) == b'"poison"'


def neighbours(rig, count):
    return list(islice((each for each in rig.keys_in(rig.store.partition_of(BAD)) if each != BAD), count))


async def test_writes_that_the_store_names_are_rejected_together(rig):
    await rig.start()
    keys, commit, sizes = neighbours(rig, 64), type(rig.store).commit, []

    async def naming(before, after, changes=()):
        sizes.append(len(changes))
        if rows := frozenset(change.after.id for change in changes if poisoned(change.after)):
            raise StoreFull("no", rows)
        await commit(rig.store, before, after, changes)

    rig.store.commit = naming
    writes = (rig.schedule(each, dueIn="1h", payload="poison" if n % 4 else 1) for n, each in enumerate(keys))
    answers = await asyncio.gather(*writes, return_exceptions=True)
    assert [isinstance(each, StoreFull) for each in answers] == [False, True, True, True] * 16
    assert [size for size in sizes if size] == [64, 16]


async def test_a_block_of_history_that_the_store_names_holds_all_that_have_records(rig):
    engine = (await rig.start()).engine
    keys, commit, refused = neighbours(rig, 16), type(rig.store).commit, []
    await asyncio.gather(*(rig.schedule(each, dueIn="1s") for each in keys))

    async def naming(before, after, changes=()):
        if rows := frozenset(each.after.id for each in changes if isinstance(each.after, HistoryBlock)):
            refused.append(rows)
            raise StoreFull("no", rows)
        await commit(rig.store, before, after, changes)

    rig.store.commit = naming
    await rig.run_to(1900)
    assert engine.rejected_reminders == len(keys) > len(refused)


@pytest.mark.parametrize("releasing", [False, True])
async def test_the_offending_write_fails_and_the_rest_of_its_group_is_stored(rig, releasing):
    replica = await rig.start()
    await rig.schedule(dueIn="5s", payload="first")
    keys = neighbours(rig, 64)
    sizes = reject(rig, poisoned)
    writes = [rig.schedule(each, dueIn="5s", payload="poison" if each is keys[9] else 1) for each in keys]
    answers = asyncio.gather(rig.schedule(dueIn="1h", payload="poison"), *writes, return_exceptions=True)
    if releasing:
        await asyncio.sleep(0)
        await replica.engine.hand_over()
        assert not any(fence.holder for fence in await rig.store.fences([0, 1]))
        await rig.start()
    assert [number for number, each in enumerate(await answers) if isinstance(each, WriteRejected)] == [0, 10]
    assert len(sizes) < 45
    await rig.run_to(6000)
    assert sorted(sent.firing.entry.key for sent in rig.sent) == sorted({BAD, *keys} - {keys[9]})
    assert not any(poisoned(sent.firing.entry) for sent in rig.sent)
    assert rig.replica.engine.in_memory == 0


@pytest.mark.parametrize("lands", ["before the rejection", "later"])
async def test_a_rejection_after_a_time_out_is_believed_only_once_the_first_try_cannot_land(rig, lands):
    await rig.start()
    commit, tries = rig.store.commit, []

    async def time_out_and_then_reject(before, after, changes=()):
        if not changes:
            return await commit(before, after)
        tries.append((before, after, changes))
        if len(tries) == 1:
            raise StoreError("timed out")
        if lands != "later":
            await commit(*tries[0])
        raise WriteRejected("no")

    rig.store.commit = time_out_and_then_reject
    [answer] = await asyncio.gather(rig.schedule(dueIn="1s"), return_exceptions=True)
    rig.store.commit = commit
    await asyncio.gather(commit(*tries[0]), return_exceptions=True)
    assert isinstance(answer, WriteRejected) == (await rig.stored() is None) == (lands == "later")
    await rig.schedule(key(name="next"), dueIn="1s")
    await rig.run_to(5000)
    assert len(rig.sent) == (1 if lands == "later" else 2)


@pytest.mark.parametrize("ends", [0.5, 1.05, 2])
async def test_undoing_an_edit_keeps_the_progress_made_around_it(rig, ends):
    rig.answer = lambda sent: asyncio.sleep(ends)
    replica = await rig.start()
    await rig.schedule(period="10s")
    reject(rig, poisoned)
    replica.link.before = lambda operation: asyncio.sleep(0.6 if operation == "commit" else 0)
    await rig.run_to(11_000)
    with pytest.raises(WriteRejected):
        await rig.schedule(period="1h", payload="poison")
    await rig.run_to(25_000)
    assert rig.times() == [10_000, 20_000]
    assert (await rig.stored()).fire_count == 2


@pytest.mark.parametrize("way_out", ["recovery", "cancel", "handover"])
async def test_rejected_progress_is_held_and_counted_while_the_rest_go_on(rig, caplog, way_out):
    engine = (await rig.start()).engine
    [other] = neighbours(rig, 1)
    for each in (BAD, other):
        await rig.schedule(each, period="1s", catchUp="All")
    reject(rig, lambda entry: entry.key == BAD)
    await rig.run_to(30_000)
    assert (rig.times(BAD), rig.times(other)) == ([1000], list(range(1000, 30_001, 1000)))
    assert (engine.rejected_reminders, engine.failing_partitions, engine.store_writable) == (1, {}, True)
    assert caplog.messages.count("write_rejected") == 1
    if way_out == "recovery":
        del rig.store.commit
        await rig.run_to(33_000)
        assert [sent.firing.tick for sent in rig.sent if sent.firing.entry.key == BAD] == list(range(33))
    elif way_out == "cancel":
        await rig.cancel()
        assert await rig.stored() is None
    else:
        await engine.hand_over()
        assert not any(fence.holder for fence in await rig.store.fences([0, 1]))
        assert (await rig.store.load(other)).fire_count == 30
    assert engine.rejected_reminders == 0


async def test_a_bulk_edit_goes_on_past_a_row_that_is_rejected(rig):
    index, keys = rig.store.partition_of(BAD), neighbours(rig, 450)
    await rig.seed([entry(each, due=NOW + 3_600_000) for each in keys])
    engine = (await rig.start()).engine
    [first] = (await rig.store.scan(index, "", limit=1)).entries
    reject(rig, lambda each: each.key == first.key)
    with pytest.raises(WriteRejected):
        await engine.update_all(index, "", lambda each: edits.suspend(each, NOW))
    stored = await rig.store.load_many(index, keys)
    assert [each.key for each in stored.values() if not each.spec.suspend] == [first.key]


async def test_a_full_store_refuses_only_what_adds(rig, monkeypatch):
    await rig.start()
    await rig.schedule(period="1s", payload="four")
    monkeypatch.setattr(type(rig.store), "full", True)
    for adding in (
        rig.schedule(key("new"), dueIn="1s"),
        rig.schedule(period="1s", payload="longer"),
        rig.act(edits.fire),
    ):
        with pytest.raises(StoreFull):
            await adding
    await rig.schedule(period="2s", payload="same")
    await rig.act(edits.suspend)
    await rig.act(edits.resume)
    await rig.run_to(5000)
    assert (rig.times(), (await rig.stored()).fire_count) == ([2000, 4000], 2)
    await rig.cancel()
    assert await rig.stored() is None


@pytest.mark.parametrize("operation", ["commit", "load_many"])
async def test_edits_do_not_pile_up_behind_a_store_that_hangs(rig, operation):
    replica = await rig.start()
    thawed, replies = asyncio.Event(), []
    replica.link.faults[operation, rig.store.partition_of(BAD)] = lambda _: thawed.wait()
    for each in neighbours(rig, 100):
        replies.append(asyncio.create_task(rig.schedule(each, dueIn="1h")))
        await asyncio.sleep(0.9)
    thawed.set()
    answers = await asyncio.gather(*replies, return_exceptions=True)
    assert [isinstance(each, StoreError) for each in answers] == [False] * 9 + [True] * 91
    await until(lambda: not replica.engine.busy)
    await rig.schedule(dueIn="1h")


async def test_an_inherited_outcome_that_is_rejected_does_not_hold_up_its_actor(rig):
    rig.answer = lambda _: asyncio.sleep(5) if len(rig.sent) == 1 else None
    await rig.start()
    await rig.schedule(dueIn="1s", period="1h")
    await rig.schedule(key(name="other"), dueIn="20s")
    await rig.run_to(2000)
    reject(rig, lambda entry: entry.key == key() and entry.fire_count > 0)
    await move(rig)

    await rig.run_to(30_000)

    assert [sent.at for sent in rig.sent if sent.firing.entry.key.name == "other"] == [20_000]
    assert rig.replica.engine.rejected_reminders == 1
