import asyncio
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import Raw
from msgspec.structs import replace

from reminders.stores import SqliteReminderStore, StoreError, rows
from reminders.stores.backend import Change, Fence
from reminders.stores.errors import StoreRefused, WriteRejected
from reminders.stores.urls import store_at
from tests.entries import NOW, entry, key

TABLE_WITHOUT_ROWID = """
CREATE TABLE reminders (
    service TEXT, part INTEGER, id TEXT, lane TEXT NOT NULL, due INTEGER, entry TEXT NOT NULL,
    PRIMARY KEY (service, part, id)
) WITHOUT ROWID
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a folder" / "what?.db"


@pytest.fixture(params=["with a rowid", "without, as 0.1.0 made it"])
def either_table(request, path):
    if request.param.startswith("without"):
        path.parent.mkdir()
        sql(path, TABLE_WITHOUT_ROWID)


@pytest.mark.parametrize("damage", ["{not json", '{"id": 1}', b"\xff\x1e\x00", ""])
async def test_a_damaged_row_is_reported_and_the_rest_go_on(path, caplog, service_id, damage):
    async with SqliteReminderStore(path) as store:
        bad, good = entry(key(name=service_id), due=NOW), entry(due=NOW + 1)
        await store.save(bad)
        await store.save(good)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE reminders SET entry = ? WHERE id = ?", (damage, bad.id))
        assert await store.load_due(NOW + 1, 10) == [good]
        assert await store.load(bad.key) is None
    assert [record.row for record in caplog.records].count(bad.id) == 1


def with_payload(text):
    small = entry(due=NOW)
    return replace(small, spec=replace(small.spec, payload=Raw(f'"{text}"'.encode())))


def sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def log_size(path):
    return Path(f"{path}-wal").stat().st_size


@pytest.mark.usefixtures("either_table")
@pytest.mark.parametrize("first_format", [1, 2])
async def test_a_tick_does_not_rewrite_a_long_payload(path, first_format):
    large = with_payload("é\\u0000" * 8000)
    async with SqliteReminderStore(path) as store:
        store.format = first_format
        await store.save(large)
        assert len(sql(path, "SELECT 1 FROM reminders")) == first_format, "0.1.0 reads only whole rows"
        store.format = 2
        await store.save(replace(large, tick=1))
        before = log_size(path)
        await store.save(ticked := replace(large, tick=2))
        assert 0 < log_size(path) - before < len(large.spec.payload) / 2
        assert await store.load(large.key) == ticked
        assert await store.load_due(NOW, 10) == [ticked]


@pytest.mark.usefixtures("either_table")
async def test_ticks_in_any_order_take_no_more_room(path):
    """A full volume has only its reserve for them."""
    entries = [entry(key(str(n)), due=NOW) for n in range(1000)]
    used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    async with SqliteReminderStore(path, partitions=1) as store:
        await store.overwrite(0, {each.key: each for each in entries})
        [(before,)] = sql(path, used)
        ticked = [replace(each, due=NOW + 1000) for each in random.Random(0).sample(entries, 500)]
        await store.overwrite(0, {each.key: each for each in ticked})
        [(after,)] = sql(path, used)
        assert after < 1.05 * before
        assert (await store.load_due(NOW + 1000, 1000))[500:] == sorted(ticked, key=lambda each: each.id)


@pytest.mark.usefixtures("either_table")
async def test_a_long_payload_goes_when_it_is_replaced_or_its_reminder_is_removed(path):
    async with SqliteReminderStore(path) as store:
        for text, count in [("a" * 5000, 2), ("b" * 5000, 2), ("c", 1), ("d" * 5000, 2)]:
            await store.save(saved := with_payload(text))
            assert await store.load(saved.key) == saved
            assert len(sql(path, "SELECT 1 FROM reminders")) == count
        await store.remove(saved.key)
        assert sql(path, "SELECT 1 FROM reminders") == []


async def test_a_row_that_has_lost_its_payload_is_damaged(path, caplog, monkeypatch):
    monkeypatch.setattr(rows, "unreadable", set())
    async with SqliteReminderStore(path) as store:
        await store.save(large := with_payload("a" * 5000))
        sql(path, "DELETE FROM reminders WHERE part < 0")
        assert await store.load(large.key) is None
    assert [record.row for record in caplog.records] == [large.id]


async def test_only_so_many_damaged_rows_are_remembered(monkeypatch, caplog):
    monkeypatch.setattr(rows, "unreadable", set())
    monkeypatch.setattr(rows, "MAX_UNREADABLE", 3)
    with rows.skipped() as skipped:
        assert rows.decode_all((str(n), "{") for n in range(9)) == []
    assert (len(skipped), len(rows.unreadable), len(caplog.records)) == (9, 3, 3)


@pytest.mark.parametrize("damage", ["damaged", "", b"\xff\x00", '[0,1,1,"",""]'])
async def test_a_damaged_fence_fails_only_the_reads_that_ask_for_it(path, damage):
    async with SqliteReminderStore(path) as store:
        for index in (0, 1):
            await store.commit(Fence(index), Fence(index).taken_by("a"))
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE fences SET fence = ? WHERE part = 1", (damage,))
        assert await store.fences([2, 0]) == [Fence(2), Fence(0).taken_by("a")]
        with pytest.raises(StoreError, match="fence of partition 1 is damaged"):
            await store.fences([0, 1])


async def test_a_rejected_commit_spoils_none_of_those_in_its_statement(path):
    async with SqliteReminderStore(path) as store:
        with closing(sqlite3.connect(path)) as database, database:
            for table, part in [("reminders", 1), ("fences", 3)]:
                when = f"BEFORE INSERT ON {table} WHEN NEW.part = {part}"
                database.execute(f"CREATE TRIGGER no_{table} {when} BEGIN SELECT RAISE(ABORT, 'no'); END")
        changes = [[Change(None, entry(due=NOW))]] * 3 + [[]]
        commits = (store.commit(Fence(n), Fence(n).advanced(), each) for n, each in enumerate(changes))
        errors = await asyncio.gather(*commits, return_exceptions=True)
        assert [error and type(error) for error in errors] == [None, WriteRejected, None, StoreError]
        assert [fence.sequence for fence in await store.fences(range(4))] == [1, 0, 1, 0]


async def test_a_locked_file_fails_writes_and_serves_reads(path):
    async with SqliteReminderStore(path) as store:
        await store.save(saved := entry(due=NOW))
        with closing(sqlite3.connect(path)) as database:
            database.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                await store.remove(key())
            assert await store.load(key()) == saved
        await store.remove(key())
        assert await store.load(key()) is None


async def test_nothing_is_created_when_told_not_to(tmp_path):
    with pytest.raises(StoreRefused, match="cannot open"):
        await SqliteReminderStore(tmp_path / "absent.db", create=False).open()
    assert list(tmp_path.iterdir()) == []


async def test_a_file_of_another_kind_is_refused_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database, " * 20)
    with pytest.raises(StoreRefused, match="not a database"):
        await SqliteReminderStore(notes).open()
    assert notes.read_text() == "not a database, " * 20


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("reminders.db", "starts with one of sqlite://"),
        ("sqlite://reminders.db", "names a file"),
        ("sqlite:///:memory:", "names a file"),
        ("sqlite:///a.db?partitions=0", "from 1 to"),
        ("sqlite:///a.db?partition=4", "no option 'partition'"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(url, cause):
    with pytest.raises(StoreRefused, match=cause):
        store_at(url)
