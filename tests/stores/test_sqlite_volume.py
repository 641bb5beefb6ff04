"""SQLite on a real filesystem that fills up."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from reminders.stores import SqliteReminderStore
from reminders.stores.backend import Change, Fence
from reminders.stores.sqlite.files import LEAST_WAL_LIMIT
from reminders.stores.sqlite.volume import Volume, reserve_of, wal_limit_of
from reminders.tasks import cancel
from testbed.disk import MIB, Disk
from tests.entries import NOW, entry, key

SLOW_READ = """
WITH RECURSIVE numbers (n) AS (SELECT count(*) FROM fences UNION ALL SELECT n + 1 FROM numbers LIMIT 500000)
SELECT max(n) FROM numbers
"""


@pytest.mark.parametrize(
    ("scenario", "size"),
    [
        ("large_payloads", 32),
        ("small_payloads", 32),
        ("rows_that_grow", 32),
        ("another_program", 64),
        ("with_the_ledger", 32),
        ("an_outage", 32),
    ],
)
def test_only_writes_that_add_are_refused_when_the_volume_is_filled_by(tmp_path, scenario, size):
    with Disk(tmp_path / "volume", size * MIB) as disk:
        command = [*disk.enter(), sys.executable, "-m", "tests.stores.full_volume", scenario, disk.path]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_the_reserve_and_the_log_suit_small_and_large_volumes():
    assert [reserve_of(size * MIB) // MIB for size in (32, 1024, 1024 * 1024)] == [16, 67, 256]
    assert [wal_limit_of(size * MIB) // MIB for size in (32, 1024, 1024 * 1024)] == [4, 13, 32]


def test_processes_that_restore_the_ballast_together_make_it_once(tmp_path, monkeypatch):
    def random_while_another_restores(size):
        monkeypatch.setattr(os, "urandom", bytes)
        Volume(tmp_path / "db").restore_ballast()
        return bytes(size)

    monkeypatch.setattr(Volume, "free", 100 * MIB)
    monkeypatch.setattr(Volume, "_wanted", lambda _: MIB)
    monkeypatch.setattr(os, "urandom", random_while_another_restores)

    Volume(tmp_path / "db").restore_ballast()

    assert (tmp_path / "db-reserve").stat().st_size == MIB


async def test_reads_with_no_gap_do_not_let_the_log_grow(tmp_path, short_log):
    async def keep_reading():
        while True:
            await store._database.read(SLOW_READ, ())

    async with SqliteReminderStore(tmp_path / "db", partitions=1) as store:
        readers, fence, largest = [asyncio.create_task(keep_reading()) for _ in range(2)], Fence(0), 0
        for turn in range(24):
            entries = [
                entry(key(f"{turn % 10}-{n}"), due=NOW + turn, payload=str(turn % 7) * 60_000)
                for n in range(16)
            ]
            await store.commit(fence, fence := fence.advanced(), [Change(None, each) for each in entries])
            largest = max(largest, (tmp_path / "db-wal").stat().st_size)
        await cancel(readers)
    assert LEAST_WAL_LIMIT < largest < 3 * LEAST_WAL_LIMIT
