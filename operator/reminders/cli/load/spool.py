"""Keeps checked items on disk, and gives them back in the order that a store takes fastest."""

import sqlite3
from collections.abc import Iterator

from reminders.model.identity import ReminderKey, row_prefix
from reminders.protocol.batches import Outgoing

# A store keeps its keys in the order of their actors' hashes, so neighbours share its pages. Leaving out the
# hash's first three bits spreads each batch over eight partitions, so that none of them gets all the work.
_ORDER_BITS = 45


class Spool:
    def __init__(self) -> None:
        # With no name it is a temporary file, which SQLite sorts in bounded memory and then removes.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE items (position, line, reminder, json)")

    def close(self) -> None:
        self._database.close()

    def add(self, line: int, key: ReminderKey, json: bytes) -> None:
        position = int(row_prefix("api", *key[:3])[-12:], 16) % 2**_ORDER_BITS
        self._database.execute("INSERT INTO items VALUES (?, ?, ?, ?)", (position, line, hash(key), json))

    def __iter__(self) -> Iterator[Outgoing]:
        """One actor's items keep the order of their lines."""
        rows = self._database.execute("SELECT line, reminder, json FROM items ORDER BY position, line")
        return map(Outgoing._make, rows)
