"""A store that forgets everything when the process ends. For tests only."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Unpack

from reminders.model.identity import lane_of
from reminders.stores import rows
from reminders.stores.backend import Change, DuePage, Fence, LaneQuery, Page, Position
from reminders.stores.base import DEFAULT_SERVICE_ID, ReminderStore
from reminders.stores.errors import Fenced
from reminders.stores.paging import Pager, extra_positions
from reminders.stores.rows import Row
from reminders.stores.tally import Totals, add_changes


class InMemoryReminderStore(ReminderStore):
    def __init__(self, *, service_id: str = DEFAULT_SERVICE_ID, partitions: int | None = None) -> None:
        super().__init__(service_id=service_id, partitions=partitions)
        self._settings: dict[str, str] = {}
        self._fences: dict[int, Fence] = {}
        self._rows: defaultdict[int, dict[str, bytes]] = defaultdict(dict)
        # By partition and lane, the due time of each row.
        self._lanes: dict[int, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        self._totals: defaultdict[int, Totals] = defaultdict(dict)
        self._pager = Pager(self._read)

    async def _connect(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def setting(self, name: str) -> str | None:
        return self._settings.get(name)

    async def settings(self, prefix: str) -> dict[str, str]:
        return {name: value for name, value in self._settings.items() if name.startswith(prefix)}

    async def swap_setting(self, name: str, before: str | None, after: str) -> bool:
        if self._settings.get(name) != before:
            return False
        self._settings[name] = after
        return True

    async def fences(self, partitions: Sequence[int]) -> list[Fence]:
        return [self._fences.get(partition, Fence(partition)) for partition in partitions]

    async def commit(self, before: Fence, after: Fence, changes: Sequence[Change] = ()) -> None:
        partition = before.partition
        current = self._fences.get(partition, Fence(partition))
        if current == after:
            return
        if current != before:
            raise Fenced
        self._fences[partition] = after
        add_changes(self._totals[partition], changes)
        for change in changes:
            for entry in filter(None, (change.before, change.after)):
                self._rows[partition].pop(entry.id, None)
                self._lanes[partition].get(lane_of(entry.id), {}).pop(entry.id, None)
            if new := change.after:
                self._rows[partition][new.id] = change.row
                if new.due is not None:
                    self._lanes[partition][lane_of(new.id)][new.id] = new.due

    async def fetch(self, partition: int, ids: Sequence[str]) -> list[Row]:
        return await self._read(partition, ids)

    async def scan(self, partition: int, prefix: str, *, after: str = "", limit: int) -> Page:
        ids = sorted(id for id in self._rows[partition] if id.startswith(prefix) and id > after)
        return await self._pager.page(partition, ids, limit=limit)

    async def last_rows(self, partition: int, prefix: str, *, before: str = "", limit: int) -> list[Row]:
        ids = (id for id in self._rows[partition] if id.startswith(prefix) and id < (before or "~"))
        return await self._pager.first_rows(partition, sorted(ids, reverse=True)[:limit])

    def totals(self, partition: int) -> Totals:
        return dict(self._totals[partition])

    async def lanes(self, partition: int, *, after: str = "", limit: int | None = None) -> dict[str, int]:
        lanes = self._lanes[partition]
        names = sorted(lane for lane, dues in lanes.items() if dues and lane > after)
        return {lane: min(lanes[lane].values()) for lane in names[:limit]}

    async def read_lane(self, partition: int, lane: str, **query: Unpack[LaneQuery]) -> DuePage:
        dues, start = self._lanes[partition].get(lane, {}), query["start"]
        ahead = sorted(Position(due, id) for id, due in dues.items() if (due, id) >= start)
        count = query["limit"] + extra_positions(query)
        beyond = ahead[count] if len(ahead) > count else None
        return await self._pager.due_page(partition, ahead[:count], query, beyond=beyond)

    async def _read(self, partition: int, ids: Sequence[str]) -> list[Row]:
        stored = self._rows[partition]
        return rows.decode_all((id, stored[id]) for id in ids if id in stored)
