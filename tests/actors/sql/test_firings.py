"""Which firings a stored actor takes, while its outbox lags or its replies are lost."""

import asyncio
import json
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import pytest

from reminders.actors import Actor, GiveUp, RetryAfter
from reminders.actors.host.calls import NotHere
from reminders.actors.sql import Database, Outbox
from reminders.actors.testing import ActorKit
from tests.actors.sql.accounts import Account, Script, nothing, sql

SEVEN = (Account, "7")


@pytest.fixture
def script():
    return Script()


@pytest.fixture
async def kit(script, database):
    async with ActorKit(script.factory, database=database) as kit:
        yield kit


@contextmanager
def patched(target, name, value):
    setattr(target, name, value)
    yield
    delattr(target, name)


def relay_down(kit):
    return patched(kit.database._relay, "sweep", nothing)


async def taken(kit):
    return len((await kit.actor(*SEVEN).show()).fired)


async def outcomes(kit):
    return [each.outcome async for each in kit.reminders.history()]


async def cancel_in_a_turn(kit, script):
    await script.run(kit.actor(*SEVEN), lambda actor: actor.reminders.cancel(actor, "renew"))


async def cancel_in_the_outbox(kit, script):
    async with kit.database.engine.begin() as connection:
        await Outbox().cancel(connection, SEVEN, "renew")


async def cancel_in_sql(kit, script):
    item = json.dumps({"name": "renew", "cancel": True, "actor": {"id": "7", "type": "Account"}}, indent=1)
    await sql(kit.database, "INSERT INTO reminders_outbox (item) VALUES (:item)", item=item)


@pytest.mark.parametrize("cancel", [cancel_in_a_turn, cancel_in_the_outbox, cancel_in_sql])
async def test_a_cancel_holds_from_its_commit(kit, script, cancel):
    await kit.reminders.schedule(SEVEN, "renew", period="1h")
    await kit.reminders.schedule((Account, "8"), "renew", "1h")
    with relay_down(kit):
        await cancel(kit, script)
        await kit.advance("1h")
    await kit.advance("1h")
    assert await taken(kit) == 0
    assert sorted(await outcomes(kit)) == ["Delivered", "Dropped"]


@pytest.mark.parametrize("again", [None, {"period": "1h"}, {"due_at": "2029-12-31T23:00:00Z"}])
async def test_a_firing_in_flight_is_refused_after_its_cancel_was_relayed(kit, script, again):
    async def hold_up(fired):
        held.append(copy(fired))
        raise RetryAfter("1h")

    held = []
    await kit.reminders.schedule(SEVEN, "renew", period="1h")
    with patched(kit._activations, "deliver", hold_up):
        await kit.advance("1h")
    await cancel_in_a_turn(kit, script)
    if again:
        await kit.reminders.schedule(SEVEN, "renew", **again)
    await kit.redeliver(held[0])
    await kit.advance("1h")

    assert len(kit.fired) == await taken(kit) == (1 if again else 0)
    assert held[0].id not in {each.id for each in kit.fired}
    await kit.advance("1h")
    assert await sql(kit.database, "SELECT * FROM reminders_cancels") == []


@pytest.mark.parametrize("leaving", ["moves", "stops"])
async def test_an_actor_that_must_leave_does_not_wait_for_a_slow_relay(kit, script, leaving):
    async def hold_up(fired):
        held.append(copy(fired))
        raise RetryAfter("1h")

    async def schedule_again(actor, _):
        await actor.reminders.schedule(actor, "renew", period="2h")
        began.set()

    held, began, activations = [], asyncio.Event(), kit._activations
    await kit.reminders.schedule(SEVEN, "renew", period="1h")
    with patched(activations, "deliver", hold_up):
        await kit.advance("1h")
    script.on_reminder = schedule_again
    with patched(kit.database, "_wait_until_relayed", partial(Database._wait_until_relayed, kit.database)):
        turn = activations.deliver(held[0])
        await began.wait()
        if leaving == "moves":
            activations.evict(lambda _: True)
        else:
            await activations.close()
        with pytest.raises(NotHere):
            await turn
    await activations.settle()
    assert not kit.active

    activations.reopen()
    await kit.redeliver(held[0])
    assert await taken(kit) == 1
    assert (await kit.reminders.get(SEVEN, "renew")).spec["period"] == "2h"


async def test_a_reminder_that_is_cancelled_and_scheduled_in_one_turn_fires_at_once(kit, script):
    async def restart(actor):
        await actor.reminders.cancel(actor, "renew")
        await actor.reminders.schedule_many([{"actor": actor, "name": "renew", "due_in": "0s"}])

    await script.run(kit.actor(*SEVEN), restart)
    await kit.advance("1ms")
    assert (await taken(kit), len(kit.attempts)) == (1, 1)


@pytest.mark.parametrize(
    ("spec", "by_one_hour"),
    [({"due_in": "90m"}, 0), ({"period": "1h"}, 1), ({"due_in": "90m", "only_if_absent": True}, 1)],
)
async def test_a_time_out_that_was_pushed_back_does_not_fire_at_its_old_time(kit, script, spec, by_one_hour):
    await kit.reminders.schedule(SEVEN, "idle", period="1h")
    await kit.advance("1m")
    with relay_down(kit):
        await script.run(kit.actor(*SEVEN), lambda actor: actor.reminders.schedule(actor, "idle", **spec))
        await kit.advance("59m")
        assert await taken(kit) == by_one_hour


@pytest.mark.parametrize("start", ["2001-01-01T00:00:00Z", "2099-01-01T00:00:00Z"])
async def test_a_firing_that_was_due_before_it_was_pushed_back_runs_whatever_the_kits_date(script, start):
    async def push_back(fired):
        await script.run(kit.actor(*SEVEN), lambda actor: actor.reminders.schedule(actor, "idle", "1d"))
        await deliver(fired)

    async with ActorKit(script.factory, start=start) as kit:
        await kit.reminders.schedule(SEVEN, "idle", "1h")
        deliver = kit._activations.deliver
        with patched(kit.database, "relay", nothing), patched(kit._activations, "deliver", push_back):
            await kit.advance("1h")
        assert await taken(kit) == 1


async def end_it(actor, fired):
    fired.cancel()


@pytest.mark.parametrize("what", ["retried", "given up", "folded into the next"])
async def test_fired_cancel_holds_though_its_reply_is_lost(kit, script, what):
    async def lose_the_reply(fired):
        await deliver(fired)
        raise GiveUp if what == "given up" else RetryAfter("1s")

    deliver, script.on_reminder = kit._activations.deliver, end_it
    await kit.reminders.schedule(SEVEN, "renew", period="1h")
    with patched(kit._activations, "deliver", lose_the_reply):
        await kit.advance("1h")
    if what == "folded into the next":
        # As after a crash of the operator, which had not stored that it had tried.
        first = kit.attempts[0].fired
        await kit.redeliver(
            replace(first, id="next", tick=1, missed=1, scheduled_at=first.scheduled_at.replace(hour=2))
        )
        assert kit.fired[0].cancelled
    script.on_reminder = nothing
    await kit.advance("3h")
    assert (await taken(kit), await kit.reminders.get(SEVEN, "renew")) == (1, None)

    await kit.reminders.schedule(SEVEN, "renew", period="1h")
    await kit.advance("3h")
    assert await taken(kit) == 4


class Plain(Actor, type="Account"):
    def __init__(self, script):
        self.script = script

    on_activate = Account.on_activate

    async def on_reminder(self, fired):
        await self.script.on_reminder(self, fired)


def scheduling(*args, **spec):
    return lambda actor, *_: actor.reminders.schedule(actor, "daily", *args, **spec)


async def reschedule_and_end(actor, fired):
    if fired.payload is None:
        await actor.reminders.schedule(actor, "daily", "1h", period="1d", payload="new")
        fired.cancel()


@pytest.mark.parametrize(
    ("script", "first", "firings"),
    [
        (Script(on_activate=scheduling("10m", period="1d")), {"period": "1d"}, 3),
        (Script(on_activate=scheduling("10m", period="1d"), on_reminder=end_it), {"period": "1d"}, 1),
        (Script(on_activate=scheduling("10m", period="1d", count=2)), {"period": "1d", "count": 2}, 2),
        (Script(on_activate=scheduling("10m", only_if_absent=True)), {}, 1),
        (Script(on_reminder=scheduling("1d")), {}, 3),
        (Script(on_reminder=reschedule_and_end), {"period": "1d"}, 4),
    ],
)
async def test_it_fires_as_it_would_for_a_plain_actor(script, first, firings):
    times = []
    for kind in (Plain, Account):
        async with ActorKit(partial(kind, script)) as kit:
            await kit.reminders.schedule(SEVEN, "daily", "10m", **first)
            await kit.advance("3d")
            times.append([each.scheduled_at for each in kit.fired])
            assert kind is Plain or await taken(kit) == firings
    assert times[0] == times[1]
