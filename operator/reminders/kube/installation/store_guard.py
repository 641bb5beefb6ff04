"""Compares the store with the cluster's record of it, to tell another store, or an older copy, from ours."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from reminders import metrics
from reminders.engine.ports import Clock
from reminders.kube.client.api import KubeError
from reminders.kube.election.membership import Membership
from reminders.kube.installation.store_record import StoreRecord, StoreRecords, retry_on_conflict
from reminders.model.identity import row_prefix
from reminders.model.times import format_time
from reminders.stores.backend import Fence
from reminders.stores.base import FORMAT, INSTALLATION, ReminderStore
from reminders.stores.calls import measured
from reminders.stores.errors import StoreError
from reminders.tasks import wait_until

log = logging.getLogger(__name__)

_CHECK_EVERY, _CHECK_EVERY_UNTIL_ADMITTED = 2.0, 0.5
_RECORD_TIMEOUT, _SHUTDOWN_TIMEOUT = 4.0, 1.0
_ALL_FENCES_TIMEOUT, _ONE_FENCE_TIMEOUT = 1.0, 2.0

_ACCEPT = "or run `reminders accept-store` to go on with this store as it is"
_ANOTHER_STORE = (
    "the store is empty or another one, and lacks the reminders that were made through the API; "
    f"correct the store's URL or volume, `reminders import` an export of this installation, {_ACCEPT}"
)
_NOT_SHARED = f"the store is not the one that the running replicas use; correct its URL, {_ACCEPT}"


class _Refused(Exception):
    """The store is the wrong one."""


@dataclass(eq=False)
class StoreGuard:
    store: ReminderStore
    records: StoreRecords
    membership: Membership
    clock: Clock
    leading: Callable[[], bool]

    def __post_init__(self) -> None:
        self.record = StoreRecord()
        self.admitted = False
        # Why the store is the wrong one, if it is.
        self.refusal = ""
        self._checking = asyncio.Lock()
        self._installation: str | None = None
        self._scanned_epochs: list[int] = []
        # An API reminder is in the store, and the record has yet to say so.
        self._unrecorded = False
        self._gone_back: set[int] = set()

    def note_fence_went_back(self, partition: int) -> None:
        """Its owner knows of commits that are too recent for the record, such as a failover loses."""
        self._gone_back.add(partition)

    def why_unready(self) -> str | None:
        """Why the replica may not use its store, if it may not."""
        if self.admitted:
            return None
        return self.refusal or f"the store is not yet checked against the ConfigMap {self.records.name}"

    async def keep_checking(self) -> None:
        leases = self.membership.informer
        failing = False
        await wait_until(lambda: leases.listed or leases.error)
        while True:
            try:
                async with self._checking:
                    changed = self._unrecorded or bool(self._gone_back)
                    await self._check(thorough=not self.admitted or changed or self.leading())
                failing = False
            except (KubeError, StoreError) as error:
                if not failing:
                    log.warning("store_check_failed", extra={"error": str(error)})
                failing = True
            await asyncio.sleep(_CHECK_EVERY if self.admitted else _CHECK_EVERY_UNTIL_ADMITTED)

    async def record_api_reminder(self) -> None:
        """A reminder has been stored through the API, and is acknowledged only if this returns."""
        if not (self.record.irreplaceable and self.admitted):
            self._unrecorded = True
            try:
                async with asyncio.timeout(_RECORD_TIMEOUT), self._checking:
                    if not self.record.irreplaceable:
                        await self._check(thorough=True)
            except (KubeError, TimeoutError) as error:
                raise StoreError(f"cannot write the ConfigMap {self.records.name}: {error!r}") from error
        if not self.admitted:
            raise StoreError(self.refusal)

    async def record_last_writes(self) -> None:
        """At shutdown, so that even a copy from a moment ago is known for an older one."""
        if self.admitted and self._installation == self.record.installation:
            with suppress(KubeError, StoreError, TimeoutError):
                async with asyncio.timeout(_SHUTDOWN_TIMEOUT):
                    await self._check(thorough=True)

    async def _check(self, *, thorough: bool) -> None:
        """One that is not `thorough` leaves the fences, and the keeping of the record, to the leader."""
        try:
            await retry_on_conflict(lambda: self._compare(thorough=thorough))
            refusal = ""
        except _Refused as error:
            refusal = str(error)
        if refusal and refusal != self.refusal:
            log.error("store_refused", extra={"cause": refusal})
        elif self.refusal and not refusal:
            log.info("store_accepted")
        self.admitted, self.refusal = not refusal, refusal
        self.membership.renew_now()

    async def _compare(self, *, thorough: bool) -> None:
        # The record first: whatever it says of the store was then true before the store is read.
        try:
            stored = await self.records.read()
        except KubeError:
            if self.admitted:
                await self._check_identity()
            raise
        self.record = stored or self.record  # If it was deleted under us, it is put back.
        accepted = self.membership.me.identity in self.record.accepted_for
        await self._check_identity(accepted=accepted)
        # A store is named only once the Leases have shown who else is running.
        if (thorough or not self.admitted) and (self._installation or self.membership.informer.listed):
            if accepted or self._installation is None:
                await self._name_store(unlike=self.record.installation)
            await self._update_record(stored, accepted=accepted)

    async def _check_identity(self, *, accepted: bool = False) -> None:
        self._installation = await measured("check", self.store.setting(INSTALLATION))
        if accepted:
            return
        if self.record.irreplaceable and self._installation != self.record.installation:
            raise _Refused(_ANOTHER_STORE)
        if self._installation is None and self.store.format == FORMAT and self.membership.older_replicas():
            # Older replicas keep no record, but they cannot have opened a store that was made in this format.
            raise _Refused(_NOT_SHARED)

    async def _update_record(self, stored: StoreRecord | None, *, accepted: bool) -> None:
        """Record how far the fences have got, and notice if they have gone back."""
        record = self.record
        fences = await self._read_fences()
        if self._installation != record.installation:
            record = StoreRecord(self._installation or "", irreplaceable=accepted)
        # When a migration splits a partition, each part goes on from its sequence.
        before = record.sequences or (0,)
        recorded = {each: before[each.partition * len(before) // len(fences)] for each in fences}
        # A partition that is being split reads as never written. One that truly is shows once it is taken.
        behind = [each.partition for each in fences if 0 < each.sequence < recorded[each]]
        if behind and not self.admitted and self._others_may_be_working():
            # Had their store been restored, their leader would have amended the record.
            raise _Refused(_NOT_SHARED)
        behind = sorted({*behind, *self._gone_back})
        if behind:
            sequences, restored_at = tuple(each.sequence for each in fences), format_time(self.clock.now())
            record = replace(record, sequences=sequences, restored_at=restored_at)
        elif len(before) <= len(fences):  # else another replica has seen a split already
            record = replace(record, sequences=tuple(each.sequence or recorded[each] for each in fences))
        if not record.irreplaceable and (self._unrecorded or await self._has_api_reminders(fences)):
            record = replace(record, irreplaceable=True)
        if record != stored:
            await self.records.write(record)
        self.record = record
        self._unrecorded &= not record.irreplaceable
        self._gone_back -= set(behind)
        if behind:
            metrics.STORE_RESTORES.inc()
            log.error("store_restored", extra={"partitions": behind})

    async def _read_fences(self) -> list[Fence]:
        """One that cannot be read counts as never written, so that it keeps no replica from the others."""

        async def read(indexes: Sequence[int], timeout: float) -> list[Fence] | StoreError:
            try:
                async with asyncio.timeout(timeout):
                    return await measured("check", self.store.fences(indexes))
            except TimeoutError:
                return StoreError(f"no fence was read in {timeout:g} s")
            except StoreError as error:
                return error

        indexes = range(self.store.partitions)
        if not isinstance(together := await read(indexes, _ALL_FENCES_TIMEOUT), StoreError):
            return together
        alone = await asyncio.gather(*(read([index], _ONE_FENCE_TIMEOUT) for index in indexes))
        if all(isinstance(each, StoreError) for each in alone):
            raise together
        return [Fence(index) if isinstance(each, StoreError) else each[0] for index, each in enumerate(alone)]

    def _others_may_be_working(self) -> bool:
        working = {each.identity for each in self.membership.replicas() if each.state != "unready"}
        return not self.membership.informer.listed or bool(working - {self.membership.me.identity})

    async def _name_store(self, *, unlike: str) -> None:
        """A copy that is accepted gets a name of its own, so that replicas on the original stop."""
        while self._installation in (None, unlike):
            swap = self.store.swap_setting(INSTALLATION, self._installation, uuid.uuid4().hex)
            await measured("check", swap)
            self._installation = await measured("check", self.store.setting(INSTALLATION))

    async def _has_api_reminders(self, fences: Sequence[Fence]) -> bool:
        """Those that an import or an earlier release wrote. Either has held a fence to do so."""
        if (epochs := [fence.epoch for fence in fences]) != self._scanned_epochs:
            failures = []
            for fence in fences:
                try:
                    async for page in self.store.pages(fence.partition, row_prefix("api"), size=1):
                        if page.entries:
                            return True
                except StoreError as error:  # That partition is looked at again with the next check.
                    failures.append(error)
            if len(failures) == len(fences):
                raise failures[0]
            self._scanned_epochs = [] if failures else epochs
        return False
