"""Settings, fences, rows and due times, as requests to one table."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Unpack

from reminders.model.identity import digest, lane_of
from reminders.stores import rows
from reminders.stores.backend import SCAN_BYTES, Change, DuePage, Fence, LaneQuery, Page, Position
from reminders.stores.base import DEFAULT_SERVICE_ID, ReminderStore
from reminders.stores.dynamodb import contents
from reminders.stores.dynamodb.client import (
    ConditionFailed,
    DynamoDbClient,
    InvalidRequest,
    Item,
    strings,
    text,
)
from reminders.stores.dynamodb.layouts import LAYOUTS, Items, position_of
from reminders.stores.errors import Fenced, StoreError, StoreRefused, WriteRejected
from reminders.stores.paging import Pager, extra_positions, is_lane
from reminders.stores.rows import Row

# About as many due times as fit in 4 KB, which is the least that a query is charged for.
_LANES_PAGE = 16
_SETTINGS_PAGE = 500
# Every due time that a query passes over is paid for, and is slow to parse.
_MAX_PASSED_OVER = 128
# Lanes that share a section have their due times mixed, so a query asks for up to this many times as many.
_MAX_SHARING = 8
# How often a row is read whose payload is replaced each time, before the read fails.
_MOST_READS = 5


class DynamoDbReminderStore(ReminderStore):
    """Credentials and the endpoint come from the default AWS chain. `layout` is "v2" or "legacy"."""

    # A partition's rows share a key, which takes 1,000 write units a second, and a transaction costs two for
    # each KB. One that needed them all could be throttled at every retry, so this takes about half.
    commit_bytes = 200 * 1024
    counts_old_rows = True

    def __init__(
        self,
        table: str,
        *,
        layout: str = "v2",
        region: str | None = None,
        service_id: str = DEFAULT_SERVICE_ID,
        partitions: int | None = None,
        create: bool = True,
    ) -> None:
        super().__init__(service_id=service_id, partitions=partitions, create=create)
        if layout.lower() not in LAYOUTS:
            raise StoreRefused(f"layout must be {' or '.join(LAYOUTS)}, not {layout!r}")
        self._layout = LAYOUTS[layout.lower()]
        self._client = DynamoDbClient(table, region=region)
        self._pager = Pager(self.fetch)
        self._service = digest(service_id)[:16]
        self._settings_pk = f"{self._service}#settings"
        self.commit_limit = self._layout.commit_limit
        self.index_lags = self._layout.indexed

    async def _connect(self) -> None:
        await self._client.open(create=self._create, indexed=self._layout.indexed)
        if (recorded := await self.ensure_setting("layout", self._layout.name)) != self._layout.name:
            raise StoreRefused(
                f"the table {self._client.table} has the layout {recorded}: add ?layout={recorded} to the "
                "URL, or migrate to another table"
            )

    async def close(self) -> None:
        await self._client.close()

    async def setting(self, name: str) -> str | None:
        found = await self._client.get([self._setting_key(name)])
        return text(found[0], "content") if found else None

    async def settings(self, prefix: str) -> dict[str, str]:
        pk, first, more = self._settings_pk, prefix, True
        found: dict[str, str] = {}
        while more:
            items, more = await self._client.query(pk, first, f"{prefix}~", limit=_SETTINGS_PAGE)
            found |= {text(item, "sk"): text(item, "content") for item in items}
            first = f"{max(found, default='')} "
        return found

    async def swap_setting(self, name: str, before: str | None, after: str) -> bool:
        # If the reply is lost and the request is sent again, it finds its own token and succeeds.
        token = uuid.uuid4().hex
        put = self._swap(self._setting_key(name) | strings({"writer": token}), before, after)
        put["ConditionExpression"] += " OR writer = :token"
        put.setdefault("ExpressionAttributeValues", {})[":token"] = {"S": token}
        try:
            await self._client.call("put_item", **put)
        except ConditionFailed:
            return False
        return True

    async def fences(self, partitions: Sequence[int]) -> list[Fence]:
        items = await self._client.get([self._fence_key(partition) for partition in set(partitions)])
        stored = {text(item, "pk"): text(item, "content") for item in items}
        return [Fence.decoded(index, stored.get(self._key(index, "fence"))) for index in partitions]

    async def commit(self, before: Fence, after: Fence, changes: Sequence[Change] = ()) -> None:
        # A payload that stays the same is taken to have its item. If its row holds it instead, as one from
        # format 1 does, the first transaction fails, and the second moves the payload out.
        for all_payloads in (False, True):
            actions = self._actions(before.partition, changes, all_payloads=all_payloads)
            if await self._transact(before, after, actions):
                return
            if (found := await self.fences([before.partition])) == [after]:
                return
            if found != [before]:
                break
        raise Fenced

    async def fetch(self, partition: int, ids: Sequence[str]) -> list[Row]:
        return await self._rows(partition, list((await self._get(partition, "rows", ids)).values()))

    async def scan(self, partition: int, prefix: str, *, after: str = "", limit: int) -> Page:
        first = max(prefix, after and f"{after} ")
        items, more = await self._client.query(self._key(partition, "rows"), first, f"{prefix}~", limit=limit)
        page = contents.first_that_fit(items, SCAN_BYTES)
        last = text(page[-1], "sk") if more or len(page) < len(items) else None
        return Page(await self._rows(partition, page), last)

    async def last_rows(self, partition: int, prefix: str, *, before: str = "", limit: int) -> list[Row]:
        # The range includes its end, so that row may come too.
        pk, last = self._key(partition, "rows"), before or f"{prefix}~"
        items, _ = await self._client.query(pk, prefix, last, limit=limit + 1, backwards=True)
        items = [item for item in items if text(item, "sk") != before][:limit]
        return await self._rows(partition, contents.first_that_fit(items, SCAN_BYTES))

    async def lanes(self, partition: int, *, after: str = "", limit: int | None = None) -> dict[str, int]:
        bounds: dict[str, int] = {}
        first, more = self._layout.section(after) if is_lane(after) else after, True
        while more and (limit is None or len(bounds) < limit):
            positions, more = await self._due_times(partition, first, "~", limit=_LANES_PAGE)
            found = [(lane_of(row), due) for due, row in positions]
            if more:
                # Skip the rest of the last section: nothing in it is due before what was seen.
                last, due = found[-1]
                unseen = self._layout.lanes_in_section(last, partition, self.partitions)
                found += ((lane, due) for lane in unseen)
                first = self._layout.end_of_section(last)
            for lane, due in found:
                if lane > after:
                    bounds.setdefault(lane, due)
        return dict(sorted(bounds.items())[:limit])

    async def read_lane(self, partition: int, lane: str, **query: Unpack[LaneQuery]) -> DuePage:
        first, last = self._layout.sort_key(lane, query["start"]), self._layout.end_of_section(lane)
        sharing = min(len(self._layout.lanes_in_section(lane, partition, self.partitions)), _MAX_SHARING)
        count = query["limit"] * sharing + min(extra_positions(query), _MAX_PASSED_OVER)
        positions, more = await self._due_times(partition, first, last, limit=count)
        ours = [position for position in positions if lane_of(position.id) == lane]
        beyond = Position(positions[-1].due, f"{positions[-1].id} ") if more else None
        return await self._pager.due_page(partition, ours, query, beyond=beyond)

    async def _due_times(
        self, partition: int, first: str, last: str, *, limit: int
    ) -> tuple[list[Position], bool]:
        indexed = self._layout.indexed
        pk = self._key(partition, "due")
        items, more = await self._client.query(pk, first, last, limit=limit, indexed=indexed)
        return [position_of(text(item, "due_sk" if indexed else "sk")) for item in items], more

    async def _get(self, partition: int, kind: str, ids: Iterable[str]) -> dict[str, Item]:
        keys = [strings({"pk": self._key(partition, kind), "sk": row}) for row in set(ids)]
        return {text(item, "sk"): item for item in await self._client.get(keys)}

    async def _rows(self, partition: int, items: list[Item]) -> list[Row]:
        """The rows of these items, in order. One whose payload has changed meanwhile is read again."""
        order = [text(item, "sk") for item in items]
        unread, earlier = dict(zip(order, items, strict=True)), dict[str, Item]()
        found: dict[str, str] = {}
        for _ in range(_MOST_READS):
            apart = [row for row, item in unread.items() if "payload" in item]
            payloads = await self._get(partition, "payloads", apart)
            for row, item in unread.items():
                if (content := contents.joined(item, text(payloads.get(row, {}), "content"))) is not None:
                    found[row] = content
                elif item == earlier.get(row):
                    found[row] = ""  # No write explains it, so it is reported as damaged.
            earlier, unread = unread, await self._get(partition, "rows", unread.keys() - found)
            if not unread:
                return rows.decode_all((row, found[row]) for row in order if row in found)
        raise StoreError("DynamoDB: a payload was replaced each time that its row was read")

    async def _transact(self, before: Fence, after: Fence, actions: list[Item]) -> bool:
        """False if a condition did not hold."""
        expected = None if before == Fence(before.partition) else rows.to_text(before)
        swap = self._swap(self._fence_key(before.partition), expected, rows.to_text(after))
        try:
            # A new token for each commit: DynamoDB answers a known token with success, and checks no fence.
            await self._client.call(
                "transact_write_items",
                TransactItems=[{"Put": swap}, *actions],
                ClientRequestToken=uuid.uuid4().hex,
            )
        except ConditionFailed:
            return False
        except InvalidRequest as error:
            if not actions:
                raise
            raise WriteRejected(str(error)) from error
        return True

    def _actions(self, partition: int, changes: Sequence[Change], *, all_payloads: bool) -> list[Item]:
        """One action for each item, since a transaction may not name an item twice."""
        rows_key, due_key, payloads_key = (self._key(partition, kind) for kind in ("rows", "due", "payloads"))
        old: Items = {}
        new: Items = {}
        for change in changes:
            if before := change.before:
                old |= self._layout.items(before, rows_key=rows_key, due_key=due_key)
                if payload := rows.large_payload(before):
                    old[payloads_key, before.id] = {"content": bytes(payload).decode()}
            if after := change.after:
                new |= self._layout.items(after, rows_key=rows_key, due_key=due_key)
                # A release that knows only format 1 may still be reading a store that has it.
                if self.format > 1 and (payload := rows.large_payload(after)):
                    new[rows_key, after.id] |= contents.referring(after, bytes(payload))
                    new[payloads_key, after.id] = {"content": bytes(payload).decode()}
                else:
                    new[rows_key, after.id]["content"] = change.row.decode()
        table = {"TableName": self._client.table}
        puts = {
            (pk, sk): table | {"Item": strings({"pk": pk, "sk": sk, **attributes})}
            for (pk, sk), attributes in new.items()
            if pk == rows_key or old.get((pk, sk)) != attributes or (all_payloads and pk == payloads_key)
        }
        for pk, sk in new.keys() - puts:
            if pk == payloads_key:
                puts[rows_key, sk] |= {
                    "ConditionExpression": "payload = :payload",
                    "ExpressionAttributeValues": strings({":payload": new[rows_key, sk]["payload"]}),
                }
        deletes = [{"Delete": table | {"Key": strings({"pk": pk, "sk": sk})}} for pk, sk in old.keys() - new]
        return deletes + [{"Put": put} for put in puts.values()]

    def _swap(self, item: Item, before: str | None, after: str) -> Item:
        put: Item = {"TableName": self._client.table, "Item": item | strings({"content": after})}
        if before is None:
            return put | {"ConditionExpression": "attribute_not_exists(pk)"}
        values = strings({":before": before})
        return put | {"ConditionExpression": "content = :before", "ExpressionAttributeValues": values}

    def _key(self, partition: int, kind: str) -> str:
        return f"{self._service}#{partition:04x}#{kind}"

    def _fence_key(self, partition: int) -> Item:
        return strings({"pk": self._key(partition, "fence"), "sk": "fence"})

    def _setting_key(self, name: str) -> Item:
        return strings({"pk": self._settings_pk, "sk": name})
