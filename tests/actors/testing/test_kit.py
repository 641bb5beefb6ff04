"""The test kit, and through it all that the SDK does without HTTP."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from reminders.actors import Actor, CallFailed, GiveUp, InvalidSpec, RetryAfter
from reminders.actors.testing import ActorKit
from tests.actors.fleet import Journal, Probe

ONE = (Probe, "1")
START = datetime(2030, 1, 1, tzinfo=UTC)
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def journal():
    return Journal()


@pytest.fixture
async def kit(journal):
    async with ActorKit(partial(Probe, journal)) as kit:
        yield kit


async def test_thirty_days_pass_and_the_firing_comes_on_the_millisecond(kit, journal):
    await kit.actor(Probe, "1").add()
    await kit.reminders.schedule(ONE, "clean-up", timedelta(days=30))

    await kit.advance(timedelta(days=30, milliseconds=-1))
    assert (kit.fired, kit.active, len(journal.deactivated)) == ([], frozenset(), 1)

    await kit.advance("1ms")
    (attempt,) = kit.attempts
    assert attempt.at == attempt.fired.scheduled_at == kit.now == START + timedelta(days=30)
    assert await kit.reminders.get(ONE, "clean-up") is None


async def test_days_leave_out_the_weekend(kit):
    await kit.reminders.schedule(
        ONE, "report", due_at=START + timedelta(hours=9), period="1d", days="Mon-Fri"
    )
    await kit.advance("7d")
    assert [(each.scheduled_at.day, each.tick) for each in kit.fired] == [
        (1, 0),
        (2, 1),
        (3, 2),
        (4, 3),
        (7, 4),
    ]


async def test_everything_happens_in_order_and_at_its_own_time(kit, journal):
    seen = []

    async def note(actor, fired):
        seen.append((fired.name, (actor.now() - START).days))

    journal.on_reminder = note
    await kit.reminders.schedule(ONE, "monthly", period="1mo")
    await kit.reminders.schedule((Probe, "2"), "once", "45d")

    await kit.advance(datetime(2030, 4, 15, tzinfo=UTC))

    assert seen == [("monthly", 31), ("once", 45), ("monthly", 59), ("monthly", 90)]


async def test_a_datetime_in_a_named_zone_keeps_its_hour_across_dst(kit):
    await kit.reminders.schedule(ONE, "daily", datetime(2030, 3, 30, 9, tzinfo=BERLIN), timedelta(days=1))

    await kit.advance(datetime(2030, 4, 1, tzinfo=UTC))

    assert [fired.scheduled_at.hour for fired in kit.fired] == [8, 7]


@pytest.mark.parametrize("fold", [0, 1])
async def test_either_turn_of_a_repeated_hour_can_be_asked_for(kit, fold):
    moment = datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=fold)

    stored = await kit.reminders.schedule(ONE, "once", moment)

    assert stored.next_fire_time == datetime(2030, 10, 27, fold, 30, tzinfo=UTC)


@pytest.mark.parametrize(("catch_up", "firings"), [("Latest", [(2, 2)]), ("All", [(0, 0), (1, 0), (2, 0)])])
async def test_after_an_outage_catch_up_decides(kit, journal, catch_up, firings):
    await kit.actor(Probe, "1").add()
    await kit.reminders.schedule(ONE, "daily", period="1d", catch_up=catch_up)

    await kit.outage("3d 1h")

    assert [(fired.tick, fired.missed) for fired in kit.fired] == firings
    assert len(journal.activated) == 2


async def test_a_handlers_bug_fails_the_test_and_the_firing_is_retried_under_its_id(kit, journal):
    async def fail_thrice(actor, fired):
        assert fired.attempt > 3, "a bug"

    journal.on_reminder = fail_thrice
    await kit.reminders.schedule(ONE, "wake", "1h")

    with pytest.raises(AssertionError, match="a bug"):
        await kit.advance("1d")
    await kit.advance("1d", raise_errors=False)

    assert [attempt.error is None for attempt in kit.attempts] == [False, False, False, True]
    assert len({attempt.fired.id for attempt in kit.attempts}) == 1


async def test_a_bug_that_no_step_has_raised_is_raised_on_leaving():
    class Deaf(Actor):
        pass

    with pytest.raises(NotImplementedError, match="Deaf has no on_reminder"):
        async with ActorKit(Deaf) as kit:
            await kit.reminders.schedule((Deaf, "1"), "overdue", START)


async def test_a_handler_can_wait_give_up_and_be_retried_by_hand(kit, journal):
    wishes = [GiveUp(), RetryAfter("20m")]

    async def hesitate(actor, fired):
        if wishes:
            raise wishes.pop()

    journal.on_reminder = hesitate
    await kit.reminders.schedule(ONE, "wake", "1h")

    await kit.advance("1d")
    assert [attempt.at - START for attempt in kit.attempts] == [timedelta(hours=1), timedelta(minutes=80)]
    assert [each.phase async for each in kit.reminders.list(gave_up=True)] == ["Failed"]

    await kit.reminders.retry(ONE, "wake")
    await kit.advance("0s")
    assert [fired.id for fired in kit.fired] == [kit.attempts[0].fired.id]


async def test_a_handler_reschedules_and_cancels(kit, journal):
    async def double(actor, fired):
        if fired.name == "poll":
            fired.cancel()
        elif fired.payload < 4:
            await actor.reminders.schedule(actor, "nag", f"{2 * fired.payload}d", payload=2 * fired.payload)

    journal.on_reminder = double
    await kit.reminders.schedule(ONE, "nag", "1d", payload=1)
    await kit.reminders.schedule(ONE, "poll", period="2d")

    await kit.advance("1y")

    days = [(fired.name, (fired.scheduled_at - START).days) for fired in kit.fired]
    assert days == [("nag", 1), ("poll", 2), ("nag", 3), ("nag", 7)]


@pytest.mark.parametrize("in_a_batch", [False, True])
async def test_a_handler_that_reschedules_for_now_is_woken_again(kit, journal, in_a_batch):
    async def again(actor, fired):
        item = {"actor": actor, "name": "chain", "due_in": "0s", "payload": fired.payload + 1}
        if fired.payload < 3:
            await (actor.reminders.schedule_many([item]) if in_a_batch else actor.reminders.schedule(**item))

    journal.on_reminder = again
    await kit.reminders.schedule(ONE, "chain", "1s", payload=1)

    await kit.advance("1m")

    assert [fired.payload for fired in kit.fired] == [1, 2, 3]


async def test_an_extra_firing_and_a_repeat_differ_in_their_ids(kit):
    await kit.reminders.schedule(ONE, "report", period="1w")
    await kit.advance("1w")

    await kit.redeliver(kit.fired[0])
    await kit.reminders.fire(ONE, "report")
    await kit.advance("1s")

    first, repeat, extra = kit.fired
    assert first.id == repeat.id != extra.id
    assert (repeat.attempt, extra.tick) == (2, -1)


async def test_a_turn_puts_deactivation_off(kit):
    for _ in range(3):
        count = await kit.actor(Probe, "1").add()
        await kit.advance("4m")
    assert (count, len(kit.active)) == (3, 1)

    await kit.advance("1m")
    assert not kit.active


async def test_an_actor_that_deactivates_itself_is_replaced_before_the_next_turn(kit, journal):
    async def leave(actor, fired):
        actor.deactivate()
        assert len(journal.deactivated) == len(journal.activated) - 1

    journal.on_reminder = leave
    for name in ("first", "second"):
        await kit.reminders.schedule(ONE, name, "1h")

    await kit.advance("1h")

    assert (len(kit.fired), len(journal.activated), len(journal.deactivated)) == (2, 2, 2)


async def test_an_activation_that_fails_is_tried_again_by_the_next_call(journal):
    outages = [OSError("no database")]

    class Fragile(Probe):
        async def on_activate(self):
            await asyncio.sleep(0)
            if outages:
                raise outages.pop()

    async with ActorKit(partial(Fragile, journal)) as kit:
        actor = kit.actor(Fragile, "1")
        failed, *counts = await asyncio.gather(actor.add(), actor.add(), actor.add(), return_exceptions=True)

    assert isinstance(failed, CallFailed)
    assert (str(failed), counts) == ("OSError: no database", [1, 2])


async def test_time_goes_only_forward(kit):
    with pytest.raises(InvalidSpec, match="only forward"):
        await kit.advance(START - timedelta(seconds=1))


async def test_the_forecast_counts_what_then_fires(kit):
    await kit.reminders.schedule(ONE, "often", "10m", period="25m")
    await kit.reminders.schedule(ONE, "once", "90m")
    await kit.reminders.schedule(ONE, "later", "4h")

    forecast = await kit.reminders.forecast(timedelta(hours=3), "1h", type=Probe)
    soon = {each.name async for each in kit.reminders.list(due_before=timedelta(hours=2))}
    sooner = {each.name async for each in kit.reminders.list(due_before=START + timedelta(minutes=90))}
    await kit.advance(timedelta(hours=3, milliseconds=-1))

    assert (soon, sooner) == ({"often", "once"}, {"often"})
    assert (forecast.overdue, forecast.complete, forecast.buckets[0].start) == (0, True, START)
    assert [each.types for each in forecast.buckets] == [{"Probe": count} for count in (2, 4, 2)]
    assert [each.scheduled_at.hour for each in kit.fired] == [0, 0, 1, 1, 1, 1, 2, 2]
