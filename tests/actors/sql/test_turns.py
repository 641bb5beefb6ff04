"""A turn commits as a whole or not at all."""

import asyncio
from contextlib import nullcontext, suppress
from unittest import mock

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from reminders.actors import Actor, ActorHost, CallFailed, GiveUp, remote
from reminders.actors.sql import Database, StoredActor
from reminders.actors.sql.state_row import StateRow
from reminders.actors.testing import ActorKit
from tests.actors.sql.accounts import Account, Balance, Script, everywhere, on_postgresql, sql

CHARGE = text("INSERT INTO charges VALUES ('one')")


@pytest.fixture
def script():
    return Script()


@pytest.fixture
async def kit(script, database):
    await sql(database, "CREATE TABLE charges (id TEXT PRIMARY KEY)")
    async with ActorKit(script.factory, database=database) as kit:
        yield kit


@pytest.fixture
def account(kit):
    return kit.actor(Account, "7")


async def do_everything(actor, *_):
    actor.state.cents += 5
    await actor.execute(CHARGE)
    await actor.reminders.schedule(actor, "next", "1h")
    await actor.reminders.cancel(actor, "old")


async def outcome(kit):
    """The state in memory and after a move, the charges, and the reminders."""
    await kit.advance("0s")
    in_memory = (await kit.actor(Account, "7").show()).cents
    await kit.deactivate()
    stored = (await kit.actor(Account, "7").show()).cents
    charges = len(await sql(kit.database, "SELECT * FROM charges"))
    return in_memory, stored, charges, {each.name async for each in kit.reminders.list()}


@everywhere
async def test_a_failed_firing_leaves_nothing_and_its_retry_leaves_all_once(kit, script, account):
    async def fail_at_first(actor, fired):
        await do_everything(actor)
        if fired.attempt == 1:
            raise ValueError("declined")

    script.on_reminder = fail_at_first
    await kit.reminders.schedule(account, "old", "1d")
    await kit.reminders.schedule(account, "renew", "1s")
    await kit.advance("1s", raise_errors=False)
    assert await outcome(kit) == (0, 0, 0, {"old", "renew"})

    await kit.advance("1s")
    for _ in range(7):  # Often enough for a driver to prepare its statements.
        await kit.redeliver(kit.fired[0])
    assert await outcome(kit) == (5, 5, 1, {"next"})
    assert (await account.show()).fired == ["renew"]


async def commit(actor):
    await (await actor.connection()).commit()


async def commit_and_go_on(actor):
    with suppress(RuntimeError):
        await commit(actor)


async def roll_back(actor):
    await (await actor.connection()).rollback()


async def store_what_cannot_be_loaded(actor):
    actor.state.cents = "five"


async def store_what_is_not_json(actor):
    actor.state.cents = object()


async def break_a_constraint(actor):
    await actor.execute(CHARGE)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (commit, "do not commit"),
        (commit_and_go_on, "ended its own transaction"),
        (roll_back, "ended its own transaction"),
        (store_what_cannot_be_loaded, r"could not be loaded again: Expected `int`.*cents"),
        (store_what_is_not_json, "has no form in JSON"),
        (break_a_constraint, "IntegrityError"),
    ],
)
async def test_a_mistake_fails_the_whole_turn(kit, script, account, mistake, message):
    async def work(actor):
        await do_everything(actor)
        await mistake(actor)

    with pytest.raises(CallFailed, match=message):
        await script.run(account, work)
    for _ in range(3):  # No connection in the pool has the transaction still open.
        await kit.actor(Account, "other").add(1)
    assert await outcome(kit) == (0, 0, 0, set())


async def test_a_savepoint_and_an_orm_session_join_the_turn(kit, script, account):
    async def work(actor):
        connection = await actor.connection()
        async with AsyncSession(connection) as session:
            await session.execute(CHARGE)
            await session.commit()
        with suppress(DBAPIError):
            async with connection.begin_nested():
                await actor.execute(CHARGE)
        if not await sql(kit.database, "SELECT * FROM reminders_actors"):
            raise ValueError("too early")

    with pytest.raises(CallFailed, match="too early"):
        await script.run(account, work)
    assert await outcome(kit) == (0, 0, 0, set())
    await account.add(1)
    await account.call()
    assert await outcome(kit) == (1, 1, 1, set())


@pytest.mark.parametrize("landed", [True, False])
async def test_after_a_commit_in_doubt_memory_is_what_the_database_has(kit, script, account, landed):
    dialect = kit.database.engine.dialect

    def lose_the_reply(connection):
        del dialect.do_commit
        (dialect.do_commit if landed else dialect.do_rollback)(connection)
        raise dialect.loaded_dbapi.OperationalError("the connection was lost")

    await account.add(1)
    dialect.do_commit = lose_the_reply
    with pytest.raises(CallFailed, match=r"Unavailable.*may have taken effect"):
        await script.run(account, do_everything)
    assert await outcome(kit) == ((6, 6, 1, {"next"}) if landed else (1, 1, 0, set()))


async def test_a_stale_activation_saves_nothing_even_before_the_new_one_has(kit, script, account, url):
    await account.add(1)
    async with ActorKit(Script().factory, database=Database(url)) as later:
        later._simulation.epoch = lambda actor: 2**40
        assert await later.actor(Account, "7").show() == Balance(1)
        for _ in ("its save", "its next activation"):
            with pytest.raises(CallFailed, match="StaleActivation"):
                await script.run(account, do_everything)
        assert await later.actor(Account, "7").add(2) == 3
        assert await outcome(later) == (3, 3, 0, set())
    assert await sql(kit.database, "SELECT epoch FROM reminders_actors") == [(2**40,)]


async def test_two_activations_of_one_epoch_lose_no_update(kit, account, url):
    async with ActorKit(Script().factory, database=Database(url)) as other:
        twin = other.actor(Account, "7")
        assert await twin.show() == Balance(0)
        assert await sql(kit.database, "SELECT * FROM reminders_actors") == []
        await account.add(1)
        assert await twin.add(2) == 3
        with pytest.raises(CallFailed, match="StaleActivation"):
            await account.add(4)
        assert await account.add(4) == 7


@on_postgresql
async def test_a_turn_that_hangs_loses_its_locks_and_commits_nothing(script, url):
    async def hang(actor):
        await do_everything(actor)
        await sql(kit.database, "INSERT INTO charges VALUES ('one')")  # It waits for the turn's lock.

    async with ActorKit(script.factory, database=Database(url, max_idle="1s")) as kit:
        await sql(kit.database, "CREATE TABLE charges (id TEXT PRIMARY KEY)")
        with pytest.raises(CallFailed, match="idle-in-transaction"):
            await script.run(kit.actor(Account, "7"), hang)
        assert await outcome(kit) == (0, 0, 1, set())


async def test_a_turn_that_is_cancelled_commits_nothing(kit, script, account):
    async def never_end(actor):
        await do_everything(actor)
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with pytest.raises(CallFailed, match="CancelledError"):
        await script.run(account, never_end)
    assert await outcome(kit) == (0, 0, 0, set())


async def test_on_deactivate_runs_though_the_database_is_down(script):
    async def note(actor):
        left.append(actor.id)

    left, script.on_deactivate = [], note
    async with ActorKit(script.factory) as kit:
        await kit.actor(Account, "7").show()
        with mock.patch.object(StateRow, "take_over", side_effect=OSError):
            await kit.deactivate()
    assert left == ["7"]


async def test_the_applications_own_engine_has_transactions_whatever_its_default(script, database):
    engine = create_async_engine(database.engine.url, isolation_level="AUTOCOMMIT")

    async def fail(actor):
        await do_everything(actor)
        raise ValueError

    await sql(database, "CREATE TABLE charges (id TEXT PRIMARY KEY)")
    async with ActorKit(script.factory, database=Database(engine)) as kit:
        with pytest.raises(CallFailed):
            await script.run(kit.actor(Account, "7"), fail)
        assert await outcome(kit) == (0, 0, 0, set())
        await script.run(kit.actor(Account, "7"), do_everything)
        assert await outcome(kit) == (5, 5, 1, {"next"})
    await engine.dispose()


async def test_many_actors_with_any_ids_commit_at_once(kit):
    ids = ["a\0b", "a\ufffdb", "'; --", "".join(map(chr, range(0x1F000, 0x1F400))), *map(str, range(30))]
    await asyncio.gather(*(kit.actor(Account, id).add(number) for number, id in enumerate(ids)))
    await kit.deactivate()
    assert [(await kit.actor(Account, id).show()).cents for id in ids] == list(range(len(ids)))


async def test_the_lifecycle_hooks_are_transactions_too():
    async def add_one(actor):
        actor.state.cents += 1

    async with ActorKit(Script(on_activate=add_one, on_deactivate=add_one).factory) as kit:
        assert await kit.actor(Account, "7").show() == Balance(1)
        await kit.deactivate()
        assert await kit.actor(Account, "7").show() == Balance(3)


@pytest.mark.parametrize("fails", [True, False])
async def test_a_statement_that_its_turn_did_not_wait_for_leaves_no_transaction_open(
    kit, script, account, fails
):
    async def work(actor):
        held.append(actor._transaction)  # As a traceback would, this keeps it from the garbage collector.
        tasks.append(asyncio.create_task(actor.execute(CHARGE)))
        await asyncio.sleep(0)
        if fails:
            raise ValueError("as when another part of a gather fails")

    tasks, held = [], []
    with pytest.raises(CallFailed) if fails else nullcontext():
        await script.run(account, work)
    await asyncio.wait(tasks)
    assert kit.database.engine.pool.checkedout() == 0
    assert "turn is over" in str(tasks[0].exception())
    assert await outcome(kit) == (0, 0, 0, set())


@pytest.mark.parametrize("through", ["itself", "its host"])
async def test_a_turn_may_call_a_stored_actor_only_before_it_holds_a_connection(kit, script, through):
    """Otherwise as many such turns as there are connections would all wait for one more."""

    async def work(actor):
        other = (actor if through == "itself" else kit).actor(Account, f"other {actor.id}")
        await other.add(1)
        await actor.execute(text("SELECT 1"))
        await actor.reminders.schedule(other, "next", "1h")
        await other.add(2)

    script.on_call = work
    calls = (kit.actor(Account, str(id)).call() for id in range(20))
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert "call it before the turn's first `execute`" in str(error)
    assert await kit.actor(Account, "other 0").show() == Balance(1)


async def test_a_turn_that_it_calls_is_not_refused_for_its_connection(script):
    """On another pod that turn could not know of it, and a call acts the same wherever it lands."""

    class Plain(Actor):
        @remote
        async def look(self) -> Balance:
            return await self.actor(Account, "other").show()

    async def work(actor):
        await actor.execute(text("SELECT 1"))
        actor.state = await actor.actor(Plain, "1").look()

    async with ActorKit(script.factory, Plain) as kit:
        await kit.actor(Account, "other").add(3)
        await script.run(kit.actor(Account, "7"), work)
        assert await kit.actor(Account, "7").show() == Balance(3)


async def test_a_task_cannot_write_once_its_turn_is_over(script):
    tasks, go = [], asyncio.Event()

    async def later(actor):
        await go.wait()
        await actor.reminders.schedule(actor, "late", "1h")

    async def start(actor):
        tasks.append(asyncio.create_task(later(actor)))

    async def meanwhile(actor):
        go.set()
        await asyncio.wait(tasks)

    async with ActorKit(script.factory) as kit:
        await script.run(kit.actor(Account, "7"), start)
        await script.run(kit.actor(Account, "7"), meanwhile)
        assert "turn is over" in str(tasks[0].exception())


async def test_ids_are_forgotten_after_35_days_which_outlasts_a_replay(kit, script, account):
    deliver = kit._simulation.activations.deliver

    async def lose_the_reply(fired):
        await deliver(fired)
        raise GiveUp

    kit._simulation.activations.deliver = lose_the_reply
    await kit.reminders.schedule(account, "renew", "1s")
    await kit.advance("30d")
    kit._simulation.activations.deliver = deliver
    assert await kit.reminders.replay() == 1
    await kit.advance("34d")
    assert ([each.name for each in kit.fired], (await account.show()).fired) == (["renew"], ["renew"])

    assert len(await sql(kit.database, "SELECT * FROM reminders_handled")) == 1
    await kit.advance("2d")
    assert await sql(kit.database, "SELECT * FROM reminders_handled") == []


async def test_an_id_is_kept_for_as_long_as_its_firing_is_a_dead_letter(kit, account):
    deliver = kit._activations.deliver

    async def lose_the_reply(fired):
        await deliver(fired)
        raise GiveUp

    async def never_arrive(fired):
        raise GiveUp

    kit._activations.deliver = lose_the_reply
    await kit.reminders.schedule(account, "renew", "1s")
    await kit.advance("29d")
    kit._activations.deliver = never_arrive
    assert await kit.reminders.replay() == 1
    await kit.advance("29d")
    kit._activations.deliver = deliver
    assert await kit.reminders.replay() == 1
    await kit.advance("36d")

    assert (await account.show()).fired == ["renew"]
    assert await sql(kit.database, "SELECT * FROM reminders_handled") == []


def test_a_host_without_a_database_and_a_state_without_defaults_are_refused():
    with pytest.raises(TypeError, match="give the host database="):
        ActorHost(Script().factory, pool="accounts")
    with pytest.raises(TypeError, match="Broken: its state must be a class whose fields all have defaults"):

        class Broken(StoredActor[range]):
            pass
