"""Memory stays within one budget, which namespaces share as they do reads and the event loop."""

import asyncio
import gc
import random
from collections import defaultdict

import pytest
from msgspec.structs import replace

from reminders import metrics
from reminders.engine import lanes, window
from reminders.engine.slot import Slot
from reminders.model.durations import DAY, MINUTE
from reminders.model.identity import lane_of
from reminders.model.times import format_time
from reminders.stores import StoreError
from tests.engine.backlogs import FULL, hang, one_shard, times_of
from tests.engine.rig import until
from tests.entries import NOW, entry, key

KIB, MIB = 2**10, 2**20


def unlisted(size, types, **fields):
    keys = (key(str(number), actor_type=f"Type{number % types}") for number in range(size))
    return [entry(each, due=NOW, **fields) for each in keys]


def give_pool_to(rig, namespace):
    rig.pools.replace(namespace, [replace(rig.pools.serving("shop", "Order"), namespace=namespace)])


def slots_with_entries():
    return {each for each in gc.get_objects() if type(each) is Slot and each.entry}


def version_of(sent):
    return int(bytes(sent.firing.payload)[1:].partition(b",")[0])


async def peak_until(rig, millis):
    peak = 0
    for moment in range(rig.clock.now() - NOW + 50, millis + 1, 50):
        await rig.run_to(moment)
        peak = max(peak, rig.replica.engine.memory.used)
    return peak


@pytest.mark.parametrize("trouble", ["no pool", "a pool that hangs"])
async def test_full_payloads_stay_within_the_budget_and_delay_no_other_pool(rig, trouble):
    of_other_tests = slots_with_entries()
    if trouble == "a pool that hangs":
        for number in range(4):
            rig.set_pool(f"Type{number}", pods=("stuck",))
    rig.answer = lambda sent: hang() if sent.pod == "stuck" else None
    await rig.seed(unlisted(400, 4, payload=FULL))
    await rig.start(memory_budget=4 * MIB)
    await rig.schedule(period="11s", payload=FULL)
    assert 128 * KIB < await peak_until(rig, 45_000) <= 4 * MIB
    assert times_of(rig, actor_type="Order") == [11_000, 22_000, 33_000, 44_000]
    lanes = (lane for each in rig.replica.engine.partitions.values() for lane in each.window.lanes)
    assert any(lane.queued and not lane.account.has_room for lane in lanes)
    assert rig.most_in_flight * 2 * len(FULL) <= 2 * MIB
    assert rig.replica.engine.oldest_overdue() == 45
    assert len(slots_with_entries() - of_other_tests) <= 4 * MIB // len(FULL)


async def test_namespaces_that_want_more_than_there_is_end_up_with_equal_shares(rig):
    rig.answer = lambda _: asyncio.sleep(600)
    rig.set_pool(max_concurrency=1)
    late = [entry(key(str(n), namespace="late"), due=NOW + 30_000, payload="x" * 8000) for n in range(600)]
    await rig.seed(late + [entry(key(str(n)), due=NOW, payload="x" * 8000) for n in range(600)])
    give_pool_to(rig, "late")
    memory = (await rig.start(memory_budget=4 * MIB)).engine.memory
    await rig.run_to(10_000)
    assert memory.used_by_namespace()["shop"] > 2.25 * MIB
    await rig.run_to(40_000)
    assert all(1.25 * MIB < used < 2 * MIB for used in memory.used_by_namespace().values())
    await rig.replica.engine.stop()
    assert memory.used == 0


async def test_lanes_are_bounded_and_those_left_out_fire_once_a_pool_lists_them(rig):
    await rig.seed([*unlisted(3000, 3000), entry(key("later", actor_type="Type7"), due=NOW + MINUTE)])
    await rig.start(memory_budget=MIB)
    assert await peak_until(rig, 12_000) < 128 * KIB
    rig.set_pool("Type7")
    rig.set_pool("Type2999")
    await rig.run_to(2 * MINUTE)
    assert rig.times() == [12_000, 12_000, MINUTE]


async def test_more_lanes_with_a_pod_than_fit_all_fire(rig):
    await rig.seed([entry(key(str(number)), due=NOW + number * 100) for number in range(1000)])
    await rig.start(memory_budget=256 * KIB)
    assert await peak_until(rig, 105_000) <= 256 * KIB
    assert len({sent.firing.entry.key for sent in rig.sent}) == len(rig.sent) == 1000
    assert all(0 <= NOW + sent.at - sent.firing.scheduled_at <= 5000 for sent in rig.sent)


async def test_with_more_lanes_due_at_every_sweep_than_fit_none_starves(rig):
    rig.set_pool("Cart")
    keys = (key(str(number), actor_type=type) for type in ("Order", "Cart") for number in range(600))
    by_lane = {
        lane_of(each.id): each for each in (entry(each, due=NOW + 1000, period="10s") for each in keys)
    }
    await rig.seed(list(by_lane.values()))
    engine = (await rig.start(memory_budget=256 * KIB)).engine
    await rig.run_to(9000)
    assert engine.oldest_overdue() == 8
    await rig.run_to(150_000)
    assert len({sent.firing.entry.key for sent in rig.sent}) == len(by_lane)


async def test_firings_are_on_time_when_only_a_part_of_the_next_ten_seconds_fits(rig):
    await rig.seed([entry(key(str(n)), due=NOW + 1000 + n * 50, payload=FULL) for n in range(400)])
    await rig.start(memory_budget=8 * MIB)
    assert await peak_until(rig, 21_000) <= 8 * MIB
    assert rig.times() == list(range(1000, 21_000, 50))


@pytest.mark.parametrize("types", [1, 300])
async def test_deadlines_pass_under_types_that_no_pool_lists_while_others_hold_the_memory(rig, types):
    stuck = unlisted(300, types, payload="x" * 4000)
    expiring = [entry(key(str(n), actor_type="Gone"), due=NOW + 1, deadline="5s") for n in range(20)]
    await rig.seed(stuck + expiring)
    await rig.start(memory_budget=4 * MIB)
    await rig.run_to(2 * MINUTE)
    assert all([(await rig.store.load(each.key)).failed for each in expiring])


async def test_what_leaves_memory_and_returns_is_counted_as_due_once(rig):
    before = metrics.DUE.value
    await rig.seed(unlisted(20, 1, payload=FULL))
    await rig.start(memory_budget=4 * MIB)
    await rig.run_to(30_000)
    assert metrics.DUE.value - before == 20


async def test_a_burst_in_one_namespace_is_not_ahead_of_another(rig):
    give_pool_to(rig, "quiet")
    rig.set_pool(max_concurrency=5000)
    burst = [entry(key(str(number)), due=NOW + 999) for number in range(3000)]
    await rig.seed([*burst, entry(key(namespace="quiet"), due=NOW + 1000)])
    await rig.start()
    await rig.run_to(500)
    rig.clock.jump = 500
    rig.replica.engine.read_ahead()
    await until(lambda: len(rig.sent) == 3001)
    assert [sent.firing.entry.key.namespace for sent in rig.sent].index("quiet") < 100


async def test_a_namespace_with_many_lanes_to_read_is_not_ahead_of_another(rig):
    give_pool_to(rig, "zebra")
    burst = [entry(key(str(number)), due=NOW + 30_000) for number in range(1000)]
    await rig.seed([*burst, entry(key(namespace="zebra"), due=NOW + 30_000)])
    replica = await rig.start()
    replica.link.before = lambda operation: asyncio.sleep(1 if operation == "read_lane" else 0)
    await rig.run_to(31_000)
    assert times_of(rig, namespace="zebra") == [30_000]
    assert len(rig.sent) < 500


@pytest.mark.parametrize("seed", range(8))
async def test_with_a_tiny_budget_nothing_is_lost_early_or_out_of_order(rig, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr(window, "LANE_BUDGET", dice.choice([4, 8]))
    monkeypatch.setattr(window, "_MAX_CHILDREN", 2)
    monkeypatch.setattr(lanes, "_PAGE", 5)
    rig.store.index_lags = seed % 4 == 3
    types, standing, withdrawn = ["Order", "Cart", "Late"], {}, {}
    rig.set_pool("Cart", pods=("a", "b"))

    async def hiccup(operation):
        await asyncio.sleep(dice.choice([0, 0.001, 0.02, 0.1]))
        if dice.random() < 0.03:
            raise StoreError("hiccup")

    async def edit_again_and_again(identity, versions):
        for version in versions:
            await asyncio.sleep(dice.uniform(0, 10))
            replaced = standing.pop(identity, None)
            if dice.random() < 0.2:
                await rig.cancel(identity)
            else:
                # Edits take a while, and only what is stored by its time has a place in the order.
                due_at, ticks = rig.clock.now() + dice.randrange(8000, 14_000), dice.choice([1, 1, 1, 3])
                payload = [version, "x" * dice.choice([0, 0, 3000, 20_000])]
                fields = {"period": "700ms", "count": ticks, "catchUp": "All", "payload": payload}
                await rig.schedule(identity, dueAt=format_time(due_at), **fields)
                standing[identity] = (version, ticks)
            if replaced:
                withdrawn[replaced[0]] = rig.clock.now() - NOW

    async def move_pods():
        for _ in range(12):
            await asyncio.sleep(dice.uniform(0, 8))
            rig.set_pool("Cart", pods=dice.choice([(), ("a",), ("a", "b")]))
        rig.set_pool("Cart")
        rig.set_pool("Late")

    rig.answer = lambda _: asyncio.sleep(dice.choice([0, 0.001, 0.3]))
    replica = await rig.start(read_ahead_every=1, memory_budget=dice.choice([1, 32, 128, 512]) * KIB)
    replica.link.before = replica.link.after = hiccup
    crowded = [key(actor, str(name)) for actor in one_shard(4) for name in range(10)]
    spread = [key(str(n % 20), str(n), actor_type=dice.choice(types)) for n in range(100, 160)]
    edits = (edit_again_and_again(each, range(n * 5, n * 5 + 5)) for n, each in enumerate(crowded + spread))
    await asyncio.gather(move_pods(), *edits)
    owed = {(version, tick) for version, ticks in standing.values() for tick in range(ticks)}
    while not owed <= {(version_of(sent), sent.firing.tick) for sent in rig.sent}:
        assert rig.clock.now() < NOW + 10 * MINUTE, "something was lost"
        await asyncio.sleep(10)
    await asyncio.sleep(10)

    assert len(rig.sent) == len({(version_of(sent), sent.firing.tick) for sent in rig.sent})
    first_ticks = defaultdict(list)
    for sent in rig.sent:
        assert sent.firing.scheduled_at - NOW <= sent.at <= withdrawn.get(version_of(sent), DAY)
        if sent.firing.tick == 0:
            first_ticks[sent.firing.entry.key[:3]].append(sent.firing.scheduled_at)
    assert all(times == sorted(times) for times in first_ticks.values())
    assert replica.engine.in_memory == 0
    await replica.kill()
    assert replica.engine.memory.used == 0
