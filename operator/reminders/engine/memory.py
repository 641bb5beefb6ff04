"""The one budget for the reminders that a replica holds in memory.

It is divided among the namespaces, and a namespace's share among its accounts, both max-min fairly: whoever
needs less than an equal part gets all of that, and the others divide the rest. A lane is read only while its
account is within its share. An eighth is held back at both levels, so a newcomer has room at once, and
whoever is then over the new, smaller share is trimmed.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from reminders.engine.lane import LANE_BYTES, Account, Lane, Tenant
from reminders.engine.pools import Pools
from reminders.engine.ports import Clock
from reminders.engine.read_queue import ReadQueue

# Seconds between two divisions of the budget; the shorter while somebody is over theirs.
_DIVIDE_EVERY, _DIVIDE_SOON = 0.25, 0.02
# Reminders that can go nowhere are in memory only so that they expire, and need little of it.
_UNROUTABLE_PART = 16
# The most lanes and bytes that give way to others at one division. Each costs a read.
_TURN_LANES, _TURN_BYTES = 32, 2**20


class MemoryBudget:
    def __init__(self, limit: int, pools: Pools, clock: Clock) -> None:
        self.limit = limit
        self.used = 0
        self.reads = ReadQueue(clock)
        # Called with a namespace whose lanes may have changed accounts.
        self.on_reroute: set[Callable[[str], None]] = set()
        self._pools = pools
        self._tenants: dict[str, Tenant] = {}
        # The most that any one namespace may hold.
        self._share = _fair_share(limit, ())
        self._divisions = 0
        self._timer: asyncio.TimerHandle | None = None
        self._hurried = False
        pools.on_change(self._reroute)

    def used_by_namespace(self) -> dict[str, int]:
        return {name: tenant.used for name, tenant in self._tenants.items() if tenant.used}

    def account_for(self, lane: str) -> Account:
        namespace, pool, member = self._pools.route(lane)
        tenant, destination = self._tenant(namespace), (pool.uid, member) if pool and member else None
        if (account := tenant.accounts.get(destination)) is None:
            account = tenant.accounts[destination] = Account(tenant, destination, 0)
            self._set_limit(account)
        return account

    def open(self, lane: Lane) -> None:
        lane.account.lanes.add(lane)
        self.charge(lane, LANE_BYTES)

    def close(self, lane: Lane) -> None:
        """Refund all that is charged for a lane, and take it out of the queue."""
        self.reads.remove(lane)
        account = lane.account
        account.lanes.remove(lane)
        account.holding.pop(lane, None)
        account.reads -= lane.is_reading
        self.charge(lane, -lane.size)

    def charge(self, lane: Lane, size: int) -> None:
        """A negative size is a refund."""
        lane.size += size
        lane.account.used += size
        lane.account.tenant.used += size
        self.used += size
        if size > 0 and (self.used > self.limit or lane.account.tenant.used > self._share):
            self._hurry()

    def charge_edit(self, namespace: str, size: int) -> None:
        """An edit is never refused for want of memory, but leaves its namespace less to read into."""
        tenant = self._tenants.get(namespace) or self._tenant(namespace)
        tenant.editing += size
        tenant.used += size
        self.used += size
        if size > 0 and (self.used > self.limit or tenant.used > self._share):
            self._hurry()

    def _hurry(self) -> None:
        if not self._hurried:
            self._hurried = True
            self._divide_in(_DIVIDE_SOON)

    def _tenant(self, namespace: str) -> Tenant:
        if (tenant := self._tenants.get(namespace)) is None:
            tenant = self._tenants[namespace] = Tenant(namespace, _fair_share(self._share, ()))
            if self._timer is None:
                self._divide_in(_DIVIDE_EVERY)
        return tenant

    def _accounts(self) -> Iterator[Account]:
        return (account for tenant in self._tenants.values() for account in tenant.accounts.values())

    def _set_limit(self, account: Account) -> None:
        share = account.tenant.share
        account.limit = share if account.destination else min(share, self.limit // _UNROUTABLE_PART)

    def _divide_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._divide)

    def _divide(self) -> None:
        self._tenants = {name: tenant for name, tenant in self._tenants.items() if tenant.used}
        self._timer, self._hurried = None, False
        if self._tenants:
            self._divide_in(_DIVIDE_EVERY)
        self._share = _fair_share(self.limit, (tenant.used for tenant in self._tenants.values()))
        for tenant in self._tenants.values():
            tenant.accounts = {key: account for key, account in tenant.accounts.items() if account.lanes}
            for_lanes = max(self._share - tenant.editing, self._share // 2)
            tenant.share = _fair_share(for_lanes, (account.used for account in tenant.accounts.values()))
        for account in (accounts := list(self._accounts())):
            self._set_limit(account)
            if account.tenant.used > self._share:
                _trim(account)
            self.reads.wake(account)
        if full := [account for account in accounts if account.waiting and not account.has_room]:
            self._divisions += 1
            _take_turns(full[self._divisions % len(full)])

    def _reroute(self, namespace: str) -> None:
        if tenant := self._tenants.get(namespace):
            for lane in [lane for account in tenant.accounts.values() for lane in account.lanes]:
                if (account := self.account_for(lane.name)) is not lane.account:
                    self._move(lane, account)
            for account in list(tenant.accounts.values()):
                self.reads.wake(account)
        for listener in list(self.on_reroute):
            listener(namespace)

    def _move(self, lane: Lane, account: Account) -> None:
        size, queued = lane.size, lane.queued
        self.close(lane)
        lane.account, lane.gave_way_at = account, 0
        account.lanes.add(lane)
        account.reads += lane.is_reading
        self.charge(lane, size)
        if lane.slots:
            account.holding[lane] = None
        if queued:
            self.reads.add(lane)


def _fair_share(total: int, used: Iterable[int]) -> int:
    """What those who want more may each have, if the rest keep what they use and an eighth is held back."""
    left, largest_first = total - total // 8, sorted(used, reverse=True)
    while len(largest_first) > 1 and largest_first[-1] * len(largest_first) <= left:
        left -= largest_first.pop()
    return left // max(1, len(largest_first))


def _trim(account: Account) -> None:
    """Bring an account within its limit, at the cost of its largest lanes."""

    def fits() -> bool:
        return account.used <= account.limit

    if not fits():
        for lane in sorted(account.holding, key=lambda lane: lane.size, reverse=True):
            if fits():
                break
            lane.owner.shed(lane, fits, keep=int(len(account.holding) == 1))


def _take_turns(account: Account) -> None:
    """Stuck lanes must not keep the memory for ever, since those that wait may have something to expire."""
    freed = 0
    for lane in list(islice(account.holding, _TURN_LANES)):
        if freed >= min(_TURN_BYTES, account.limit // 4 + 1):
            break
        if lane in account.holding:
            freed += lane.size
            # What is in flight stays, and then the lane must not be the first again.
            account.holding[lane] = account.holding.pop(lane)
            lane.owner.give_way(lane)
