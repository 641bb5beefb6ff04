import asyncio

import pytest

from reminders.model import edits
from reminders.model.outcomes import Delivered, Failed
from reminders.model.parsing import parse
from reminders.model.times import format_time
from reminders.stores.errors import WriteRejected
from tests.entries import NOW, key, spec


def slowly(outcome, seconds=1):
    async def answer(sent):
        await asyncio.sleep(seconds)
        return outcome

    return answer


async def test_a_delivery_leaves_one_record_with_the_last_failure(rig, books):
    await rig.start()
    rig.answer = lambda sent: (
        Failed("pod answered 500", reason="card declined") if sent.firing.attempt < 3 else None
    )
    await rig.schedule(dueIn="1s")
    await rig.run_to(60_000)
    [record] = await books.history()
    assert (record.id, record.outcome, record.attempts) == (books.id_of(rig.sent[0]), "Delivered", 3)
    assert (record.pod, record.reason, record.origin) == ("pod-0", "card declined", "api")
    assert (record.scheduled_at, record.finished_at) == (
        format_time(rig.sent[0].firing.scheduled_at),
        format_time(NOW + rig.sent[2].at),
    )
    assert await rig.stored() is None


async def test_a_record_and_the_progress_are_stored_together_or_not_at_all(rig, books):
    await rig.start()
    await rig.schedule(dueIn="1s", period="1s", catchUp="All")
    await rig.run_to(5_500)
    rig.replica.link.before = rig.replica.link.fail
    await rig.run_to(7_500)
    await rig.restart()
    await rig.run_to(20_800)
    assert len(rig.sent) > (stored := (await rig.stored()).tick)
    assert await books.story() == [(tick, "Delivered") for tick in range(stored)]


async def test_folded_ticks_are_counted_in_the_record_and_the_entry(rig, books):
    rig.set_pool(pods=())
    await rig.start()
    await rig.schedule(dueIn="1s", period="10s")
    await rig.run_to(45_000)
    rig.set_pool()
    await rig.run_to(48_000)
    assert [(each.tick, each.missed) for each in await books.history()] == [(4, 4)]
    assert (await rig.stored()).missed_count == 4


@pytest.mark.parametrize(("edit", "reason"), [("cancel", "cancelled"), ("reschedule", "edited")])
async def test_due_ticks_that_are_dropped_are_one_record_beside_that_of_the_one_tried(
    rig, books, edit, reason
):
    await rig.start()
    rig.answer = lambda sent: Failed("down")
    await rig.schedule(dueIn="1s", period="10s", catchUp="All")
    await rig.run_to(45_000)
    await (rig.cancel() if edit == "cancel" else rig.schedule(dueIn="1h"))
    run, tried = await books.history()
    assert (tried.tick, tried.outcome, tried.attempts, tried.missed) == (0, "Dropped", len(rig.sent), 0)
    assert (run.tick, run.outcome, run.attempts, run.missed) == (4, "Dropped", 0, 3)
    assert reason in run.reason


async def test_a_cancel_of_what_is_not_due_leaves_no_record(rig, books):
    await rig.start()
    await rig.schedule(dueIn="1h", period="1h")
    await rig.cancel()
    assert await books.rows() == []


@pytest.mark.parametrize(("outcome", "ending"), [(Delivered(), "Delivered"), (Failed("down"), "Dropped")])
@pytest.mark.parametrize("handover", [False, True])
async def test_a_firing_that_is_cancelled_in_flight_is_recorded_as_it_ends(
    rig, books, outcome, ending, handover
):
    first = await rig.start()
    rig.answer = slowly(outcome, 10)
    await rig.schedule(dueIn="1s")
    await rig.run_to(2_000)
    if handover:
        rig.join()
        first.engine.assign(())
        await rig.run_to(5_000)
    await rig.cancel()
    assert await books.story() == []
    await rig.run_to(30_000)
    assert await books.story() == [(0, ending)]


@pytest.mark.parametrize(
    ("first", "period", "dropped", "delivered"),
    [(4, "3s", 5, [4, 7]), (2, "1s", 1, [2, 3, 4, 5, 6, 7]), (4, "2s", 7, [4, 6])],
)
async def test_an_edit_drops_no_id_that_the_new_schedule_fires(rig, books, first, period, dropped, delivered):
    rig.set_pool(pods=())
    await rig.start()
    await rig.schedule(dueAt=format_time(NOW + 1000), period="2s")
    await rig.run_to(7_500)
    await rig.schedule(dueAt=format_time(NOW + first * 1000), period=period, catchUp="All")
    rig.set_pool()
    await rig.run_to(7_900)
    ended = sorted((each.outcome, each.scheduled_at) for each in await books.history())
    expected = [*(("Delivered", each) for each in delivered), ("Dropped", dropped)]
    assert ended == [(outcome, format_time(NOW + second * 1000)) for outcome, second in expected]


async def test_an_edit_that_the_store_rejects_leaves_no_record(rig, books):
    rig.set_pool(pods=())
    await rig.start()
    await rig.schedule(dueIn="1s")
    await rig.run_to(2_000)
    commit = rig.store.commit

    async def reject(before, after, changes=()):
        if changes:
            raise WriteRejected("no")
        await commit(before, after)

    rig.store.commit = reject
    with pytest.raises(WriteRejected):
        await rig.cancel()
    rig.store.commit = commit
    rig.set_pool()
    await rig.run_to(5_000)
    assert await books.story() == [(0, "Delivered")]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_put_for_an_instant_that_was_delivered_does_not_fire_again(rig, books, restart):
    await rig.start()
    for millis in (1_000, 2_000):
        await rig.schedule(dueAt=format_time(NOW + millis))
        await rig.run_to(millis + 900)
    await rig.schedule(key("other"), dueIn="0s", period="100ms", count=500)
    await rig.run_to(70_000)
    if restart:
        await rig.restart()
    assert await rig.schedule(dueAt=format_time(NOW + 1_000)) is None
    await rig.schedule(dueAt=format_time(NOW + 1_001))
    await rig.run_to(90_000)
    assert [sent.firing.scheduled_at - NOW for sent in rig.sent if sent.firing.entry.key == key()] == [
        1000,
        2000,
        1001,
    ]


async def test_puts_for_one_past_instant_that_race_its_delivery_fire_it_once(rig, books):
    await rig.start()

    async def slow(operation):
        await asyncio.sleep(0.03)

    async def put(after):
        await asyncio.sleep(after)
        await rig.schedule(dueAt=format_time(NOW - 1_000))

    rig.replica.link.before = rig.replica.link.after = slow
    rig.answer = slowly(None, 0.05)
    await asyncio.gather(*(put(number / 50) for number in range(60)))
    await rig.run_to(60_000)
    assert (len(rig.sent), await books.story()) == (1, [(0, "Delivered")])


async def test_a_periodic_reminder_that_is_cancelled_and_put_again_repeats_no_tick(rig, books):
    await rig.start()
    spec = {"dueAt": format_time(NOW + 1_000), "period": "1s", "catchUp": "All", "count": 8}
    await rig.schedule(**spec)
    await rig.run_to(3_500)
    await rig.cancel()
    await rig.run_to(6_500)
    await rig.schedule(**spec)
    await rig.run_to(20_000)
    assert rig.ticks() == list(range(8))


@pytest.mark.parametrize("limit", [1, 7, 500])
async def test_pages_are_newest_first_and_have_each_record_once(rig, books, limit):
    await rig.start()
    rig.answer = lambda sent: Failed("no", final=True) if sent.firing.tick % 7 == 3 else None
    for number in range(6):
        await rig.schedule(key(str(number)), dueAt=format_time(NOW + 1_000), period="1s", count=40)
    await rig.run_to(20_600)
    await rig.restart()
    rig.clock.jump = -900
    await rig.run_to(60_000)
    records = await books.history(limit)
    assert sorted(each.id for each in records) == sorted(set(map(books.id_of, rig.sent)))
    assert [each.finished_at for each in records] == sorted(
        (each.finished_at for each in records), reverse=True
    )


async def test_filters(rig, books):
    await rig.start()
    rig.set_pool("Cart")
    rig.answer = lambda sent: Failed("no", final=True) if sent.firing.tick == 1 else None
    for identity in (key(), key('4"2'), key()._replace(name="other"), key()._replace(actor_type="Cart")):
        await rig.schedule(identity, dueAt=format_time(NOW + 1_000), period="1s", count=3)
    await rig.act(edits.fire)
    await rig.run_to(10_000)

    async def count(**filters):
        return len(await books.history(**filters))

    assert (await count(), await count(actor_type="Cart"), await count(name="other")) == (13, 3, 3)
    assert (await count(actor=key()[1:3]), await count(actor=("Order", '4"2'))) == (7, 3)
    assert (
        await count(outcome="GaveUp"),
        await count(outcome="Delivered"),
        await count(outcome="Dropped"),
    ) == (4, 9, 0)
    assert await count(since=NOW + 2_000, until=NOW + 3_000) == 4
    for sent in rig.sent:
        assert [each.id for each in await books.history(firing=books.id_of(sent))] == [books.id_of(sent)]


async def test_a_trickle_of_records_shares_blocks_also_across_owners(rig, books):
    await rig.start()
    await rig.schedule(dueIn="1s", period="10s")
    for millis in range(100_000, 1_000_001, 100_000):
        await rig.run_to(millis - 4_000)
        await rig.restart()
    assert len(await books.history()) == 100
    assert len(await books.rows("h/")) <= 3


async def test_the_history_of_a_former_namespace_is_hidden_until_it_is_adopted(rig, books, caplog):
    await rig.start()
    await rig.schedule(dueIn="1s")
    await rig.run_to(3_000)
    books.uid, rig.replica.others.namespace_uid = "new", lambda namespace: "new"
    assert await books.story() == []
    wanted = parse(spec(dueIn="1s"))
    await rig.replica.engine.update(
        key(), lambda _: edits.schedule(None, key(), wanted, NOW + 3_000, namespace_uid="new")
    )
    await rig.run_to(6_000)
    assert (len(await books.story()), caplog.messages.count("namespace_held")) == (1, 1)
    for partition in range(2):
        await rig.replica.engine.update_history(partition, "shop", lambda uid: "new")
    assert await books.story() == [(0, "Delivered")] * 2


@pytest.mark.parametrize("restart", [False, True])
async def test_a_delivered_instant_does_not_fire_again_after_the_clock_has_stepped_back(rig, books, restart):
    await rig.start()
    await rig.schedule(dueAt=format_time(NOW + 1_000))
    await rig.run_to(2_000)
    if restart:
        await rig.restart()
    rig.clock.jump = -60_000
    assert await rig.schedule(dueAt=format_time(NOW + 1_000)) is None
    await rig.run_to(10_000)
    assert (len(rig.sent), await books.story()) == (1, [(0, "Delivered")])
