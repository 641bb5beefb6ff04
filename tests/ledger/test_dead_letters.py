import asyncio
from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from reminders.engine.ports import NotOwner
from reminders.model import edits
from reminders.model.entry import Source
from reminders.model.errors import Unavailable
from reminders.model.outcomes import MAX_LAPSED_LETTERS, Delivered, Failed
from reminders.model.parsing import parse
from reminders.model.status import phase_of
from reminders.model.times import format_time
from tests.entries import NOW, key, spec
from tests.ledger.test_records import slowly

DECLINED = Failed("pod answered 500", final=True, reason="card declined")


@pytest.fixture
async def given_up(rig):
    """Five ticks are dead letters, the pod is well again, and nothing counts as sent."""

    async def make(**fields):
        await rig.start()
        rig.answer = lambda sent: DECLINED
        await rig.schedule(
            **{"dueIn": "1s", "period": "1s", "count": 5, "payload": msgspec.Raw(b"1.10")} | fields
        )
        await rig.run_to(10_000)
        originals, rig.sent, rig.answer = rig.sent, [], lambda sent: None
        return originals

    return make


async def test_a_replay_is_the_original_firing_and_leaves_one_record(rig, books, given_up):
    originals = await given_up()
    assert [(each.reason, bytes(each.payload)) for each in await books.history()] == [
        ("card declined", b"1.10")
    ] * 5
    await rig.schedule(dueIn="1h", payload=msgspec.Raw(b"2"))
    assert (await books.replay(dry_run=True), rig.sent) == (5, [])
    assert await books.replay() == 5
    await rig.run_to(20_000)
    assert list(map(books.id_of, rig.sent)) == list(map(books.id_of, originals))
    assert [(each.firing.tick, each.firing.attempt, bytes(each.firing.payload)) for each in rig.sent] == [
        (tick, 1, b"1.10") for tick in range(5)
    ]
    assert await books.story() == [(tick, "Delivered") for tick in range(5)]
    entry = await rig.stored()
    assert (entry.last_gave_up, entry.letters, entry.due) == (None, None, NOW + 3_610_000)
    assert await books.rows("d/") == await books.rows("g/") == []


async def test_a_replay_is_durable_and_safe_to_repeat(rig, books, given_up):
    await given_up()
    rig.set_pool(pods=())
    assert await asyncio.gather(books.replay(since=NOW + 3_000), books.replay(), books.replay()) == [3, 2, 0]
    await rig.restart()
    assert (await books.replay(), await books.replay(dry_run=True)) == (0, 0)
    assert [each.replaying for each in await books.history()] == [True] * 5
    rig.set_pool()
    await rig.run_to(60_000)
    assert sorted(rig.ticks()) == list(range(5))
    assert [row.id[:2] for row in await books.rows()] == ["h/"]


async def test_a_replay_has_a_fresh_allowance_and_can_be_given_up_again(rig, books, given_up):
    await given_up(retry={"maxAttempts": 2}, deadline="8s")
    rig.answer = lambda sent: Failed("down")
    await rig.run_to(100_000)
    assert await books.replay(until=NOW + 2_000) == 1
    await rig.run_to(200_000)
    assert [each.firing.attempt for each in rig.sent] == [1, 2]
    newest, *others = await books.history()
    assert (newest.tick, newest.outcome, newest.attempts, newest.reason, len(others)) == (
        0,
        "GaveUp",
        2,
        "down",
        4,
    )
    rig.set_pool(pods=())
    assert await books.replay(until=NOW + 2_000) == 1
    await rig.run_to(300_000)
    assert "deadline" in (await books.history())[0].reason
    assert (len(await books.rows("d/")), len(await books.rows("g/")), await books.replay(dry_run=True)) == (
        5,
        5,
        5,
    )


async def test_a_replay_takes_the_actor_s_turn_and_has_no_say_over_the_schedule(rig, books, given_up):
    await given_up(count=None)
    rig.answer = lambda sent: slowly(Delivered(cancel=bool(sent.firing.replay)), 0.3)(sent)
    assert await books.replay(until=NOW + 6_000) == 5
    await rig.run_to(30_000)
    assert rig.most_in_flight == 1
    assert (await rig.stored()).stopped is False
    assert rig.ticks()[-1] >= 28


async def test_a_suspended_reminder_s_replay_waits(rig, books, given_up):
    await given_up(count=100)
    await rig.act(edits.suspend)
    assert await books.replay(until=NOW + 3_000) == 2
    await rig.run_to(20_000)
    assert rig.sent == []
    await rig.act(edits.resume)
    await rig.run_to(21_000)
    assert [each.firing.tick for each in rig.sent if each.firing.replay] == [0, 1]


async def test_an_extra_firing_is_replayed_under_its_own_id(rig, books):
    await rig.start()
    rig.answer = lambda sent: None if sent.firing.replay else DECLINED
    await rig.schedule(dueIn="1h")
    await rig.act(edits.fire)
    await rig.run_to(5_000)
    assert await books.replay() == 1
    await rig.run_to(9_000)
    assert books.id_of(rig.sent[0]) == books.id_of(rig.sent[1])
    assert await books.story() == [(-1, "Delivered")]


@pytest.mark.parametrize("replaying", [False, True])
@pytest.mark.parametrize("count", [5, None])
async def test_a_cancel_drops_them_at_once_even_if_the_reminder_has_finished(
    rig, books, given_up, count, replaying
):
    await given_up(count=count)
    rig.set_pool(pods=())
    letters = await books.replay(dry_run=not replaying)
    rig.clock.reason_to_doubt = "so that nothing is removed yet"
    await rig.cancel()
    await rig.schedule(dueAt=format_time(NOW + 3_600_000))
    assert len(await books.rows("d/")) == letters >= 5
    assert (await books.history(), await books.replay(), (await rig.stored()).last_gave_up) == ([], 0, None)
    rig.clock.reason_to_doubt = None
    await rig.restart()
    rig.set_pool()
    await rig.run_to(60_000)
    assert (rig.sent, await books.rows("d/"), await books.rows("g/")) == ([], [], [])
    assert await books.story() == [(tick, "Dropped") for tick in range(letters)]
    assert (await rig.stored()).letters is None


@pytest.mark.parametrize("action", ["cancel", "discard"])
@pytest.mark.parametrize(("outcome", "ending"), [(Delivered(), "Delivered"), (DECLINED, "Dropped")])
async def test_a_replay_that_is_dropped_in_flight_has_one_record(
    rig, books, given_up, action, outcome, ending
):
    await given_up(count=1)
    rig.answer = slowly(outcome)
    await books.replay()
    await rig.run_to(10_500)
    await (rig.cancel() if action == "cancel" else books.discard())
    await rig.run_to(30_000)
    assert (len(rig.sent), await books.story(), await rig.stored()) == (1, [(0, ending)], None)


async def test_a_replay_in_flight_at_a_handover_is_not_repeated(rig, books, given_up):
    await given_up(count=2)
    rig.answer = slowly(None, 10)
    await books.replay()
    await rig.run_to(10_500)
    first = rig.replica
    rig.join()
    first.engine.assign(())
    await rig.run_to(60_000)
    assert (rig.ticks(), await books.story()) == ([0, 1], [(0, "Delivered"), (1, "Delivered")])


@pytest.mark.parametrize("then", ["nothing", "a reschedule"])
async def test_a_dead_letter_has_the_payload_that_was_sent_though_an_edit_came_meanwhile(rig, books, then):
    await rig.start()
    rig.answer = slowly(DECLINED, 3)
    schedule = {"dueAt": format_time(NOW + 1_000), "period": "1h"}
    await rig.schedule(**schedule, payload=msgspec.Raw(b"1"))
    await rig.run_to(2_000)
    await rig.schedule(**schedule, payload=msgspec.Raw(b"2"))
    if then == "a reschedule":
        await rig.schedule(dueIn="1h", payload=msgspec.Raw(b"3"))
    await rig.run_to(10_000)
    assert [bytes(each.payload) for each in await books.history()] == [b"1"]


async def test_a_firing_that_is_given_up_across_a_handover_keeps_its_payload(rig, books):
    await rig.start()
    rig.answer = slowly(DECLINED, 10)
    await rig.schedule(dueIn="1s", payload=msgspec.Raw(b"1"))
    await rig.run_to(2_000)
    first = rig.replica
    rig.join()
    first.engine.assign(())
    await rig.run_to(60_000)
    assert (len(rig.sent), [bytes(each.payload) for each in await books.history()]) == (1, [b"1"])


async def test_a_discard_is_recorded_and_the_last_one_clears_last_gave_up(rig, books, given_up):
    await given_up(ttlAfterFinished="1h")
    assert (await books.discard(dry_run=True), await books.discard(until=NOW + 5_000)) == (5, 4)
    assert (await rig.stored()).last_gave_up is not None
    assert await books.discard() == 1
    assert (await rig.stored()).last_gave_up is None
    assert {(each.outcome, each.reason) for each in await books.history()} == {
        ("Dropped", "its dead letter was discarded; it was given up with: card declined")
    }


@pytest.mark.parametrize("way", ["replay", "retry", "both"])
async def test_a_failed_one_shot_is_completed_once_by_a_replay_or_a_retry(rig, books, given_up, way):
    await given_up(period=None, count=None, ttlAfterFinished="1h")
    assert phase_of(await rig.stored()) == "Failed"
    rig.answer = slowly(None)
    if way != "retry":
        await books.replay()
        await rig.run_to(10_500)
    if way != "replay":
        await rig.act(edits.retry)
    await rig.run_to(30_000)
    entry = await rig.stored()
    assert (phase_of(entry), entry.verdict, entry.last_gave_up) == ("Completed", "Delivered", None)
    assert (len(rig.sent), await books.story()) == (1, [(0, "Delivered")])


async def test_a_one_shot_that_failed_under_format_1_becomes_a_dead_letter(rig, books):
    armed = edits.arm(key(), parse(spec(dueIn="0s", payload=msgspec.Raw(b"7"))), since=NOW - 90 * 86_400_000)
    detail = "pod orders-0 answered 500 (attempt 4)"
    await rig.seed(
        [replace(armed, tick=1, failed=True, verdict="GaveUp", detail=detail, last_gave_up=armed.first_due)]
    )
    await rig.start()
    await rig.run_to(60_000)
    [letter] = await books.history()
    assert (letter.outcome, letter.attempts, letter.reason) == ("GaveUp", 4, "pod orders-0 answered 500")
    await books.replay()
    await rig.run_to(70_000)
    assert [(each.firing.scheduled_at, bytes(each.firing.payload)) for each in rig.sent] == [
        (armed.first_due, b"7")
    ]


@pytest.mark.parametrize(("ticks", "letters"), [(30, 30), (1500, MAX_LAPSED_LETTERS)])
async def test_ticks_past_their_deadline_get_a_dead_letter_each(rig, books, ticks, letters):
    await rig.start()
    await rig.schedule(dueIn="1m", period="1m", count=ticks, catchUp="All", deadline="10s")
    await rig.replica.kill()
    rig.clock.jump = 2 * 86_400_000
    await rig.start()
    await asyncio.sleep(10)
    records = await books.history()
    assert (rig.sent, len(records), sum(1 + each.missed for each in records)) == ([], letters, ticks)


@pytest.mark.parametrize(("ttl", "letters"), [("1s", 2), ("1h", 0), (None, 0)])
async def test_they_outlive_a_resource_only_if_its_time_to_live_deleted_it(rig, books, ttl, letters):
    await rig.start()
    rig.answer = lambda sent: DECLINED
    parsed = parse(spec(dueIn="1s", period="1s", count=2, ttlAfterFinished=ttl))
    await rig.replica.engine.update(
        key(), lambda _: edits.arm(key(), parsed, since=NOW, source=Source("r", "u", 1))
    )
    await rig.run_to(10_000)
    await rig.replica.engine.update(key(), lambda _: None)
    rig.sent, rig.answer = [], lambda sent: None
    assert await books.replay() == letters
    await rig.run_to(20_000)
    assert (len(rig.sent), await rig.stored()) == (letters, None)
    assert {each.origin for each in await books.history()} == {"resource"}


@pytest.mark.parametrize("handover", [False, True])
@pytest.mark.parametrize(("outcome", "ending"), [(Delivered(), "Delivered"), (DECLINED, "Dropped")])
async def test_one_that_outlived_its_resource_keeps_its_origin_though_discarded_in_flight(
    rig, books, outcome, ending, handover
):
    await rig.start()
    rig.answer = lambda sent: DECLINED
    parsed = parse(spec(dueIn="1s", period="1s", count=1, ttlAfterFinished="1s"))
    await rig.replica.engine.update(
        key(), lambda _: edits.arm(key(), parsed, since=NOW, source=Source("r", "u", 1))
    )
    await rig.run_to(10_000)
    await rig.replica.engine.update(key(), lambda _: None)
    rig.answer = slowly(outcome, 10)
    assert await books.replay() == 1
    await rig.run_to(10_500)
    await books.discard()
    if handover:
        first = rig.replica
        rig.join()
        first.engine.assign(())
    await rig.run_to(60_000)
    assert [(each.outcome, each.origin) for each in await books.history()] == [(ending, "resource")]


async def test_those_of_a_former_namespace_never_show_in_the_next_one(rig, books, given_up):
    await given_up()
    books.uid, rig.replica.others.namespace_uid = "new", lambda namespace: "new"
    assert (await books.history(), await books.replay()) == ([], 0)
    wanted = parse(spec(dueIn="1h"))
    await rig.replica.engine.update(
        key(), lambda entry: edits.schedule(entry, key(), wanted, NOW, namespace_uid="new")
    )
    await rig.run_to(20_000)
    assert (await books.history(), await books.rows("d/")) == ([], [])


async def test_a_replay_that_loses_its_partition_midway_is_not_left_to_be_miscounted(
    rig, books, given_up, monkeypatch
):
    await given_up()
    engine, updates = rig.replica.engine, count()
    update = engine.update

    def lose_after_one(key, edit):
        if next(updates):
            raise NotOwner
        return update(key, edit)

    monkeypatch.setattr("reminders.engine.ledger_reader._MOST_IN_A_COMMIT", 2)
    monkeypatch.setattr(engine, "update", lose_after_one)
    with pytest.raises(Unavailable, match="only some were done"):
        await books.replay()


async def test_a_passing_failure_to_find_the_next_replay_hardly_delays_the_reminder(rig, books, given_up):
    await given_up()
    rig.answer = slowly(None, 0.1)
    await books.replay()
    link = rig.replica.link
    link.faults["scan", rig.store.partition_of(key())] = link.fail
    await rig.run_to(10_400)
    link.faults.clear()
    await rig.run_to(11_500)
    assert rig.ticks() == list(range(5))
