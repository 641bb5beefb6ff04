"""Writes the status of Reminder resources, and their Events, within a budget."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial

import msgspec

from reminders.engine.limits import Limit
from reminders.engine.pools import Pools
from reminders.engine.ports import Clock
from reminders.kube.client.api import JSON_PATCH, KubeClient, KubeError, path_of
from reminders.kube.fair_queue import FairQueue
from reminders.kube.reminders.desired_status import desired_status, events, failed_status, is_transition
from reminders.kube.reminders.mirror import Mirror
from reminders.kube.reminders.resource import Resource
from reminders.kube.reminders.status_queue import COALESCE, MAX_WRITES_PER_NAMESPACE, StatusQueue, Write
from reminders.model.identity import ReminderKey
from reminders.model.status import Status
from reminders.tasks import Wakeup, cancel, cooperatively

log = logging.getLogger(__name__)

# A namespace whose writes hang leaves room for the others.
_CONCURRENCY = MAX_WRITES_PER_NAMESPACE + 4
# Pods that come and go make us look at all of a namespace's resources, but only so often.
_REVIEW_EVERY = 0.5


class StatusWriter:
    def __init__(
        self, client: KubeClient, mirror: Mirror, pools: Pools, clock: Clock, *, rate: float
    ) -> None:
        self._client = client
        self._cache = mirror.cache
        self._mirror = mirror
        self._pools = pools
        self._clock = clock
        self._budget = Limit(_CONCURRENCY, rate)
        # A resource goes from the first to the second if its status is out of date.
        self._unchecked: FairQueue[str, Write] = FairQueue()
        self._queue = StatusQueue()
        self._changed_namespaces: set[str] = set()
        # The uids of those whose status could not be worked out.
        self.failing: set[str] = set()
        self._writing: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        # So that an outage is logged once, and not for each resource.
        self._last_write_failed = False
        self._wakeup, self._to_review = Wakeup(), Wakeup()
        mirror.on_change(self._enqueue)
        pools.on_change(self._pools_changed)

    @property
    def backlog(self) -> int:
        return len(self._unchecked) + self._queue.statuses + len(self._writing)

    async def keep_writing(self) -> None:
        try:
            while True:
                self._check_some()
                while not self._budget.full and self._budget.wait(now := self._clock.monotonic()) <= 0:
                    if (write := self._queue.pop(now)) is None:
                        break
                    if (request := self._request_for(write)) is None:
                        self._queue.done(write)
                        continue
                    self._budget.take(now)
                    self._tasks.add(task := asyncio.create_task(request))
                    task.add_done_callback(partial(self._finished, write))
                if self._unchecked or self._queue.any_due:
                    await asyncio.sleep(0.005)
                else:
                    await self._wakeup.wait(COALESCE / 10 if self._queue.statuses else None)
        finally:
            await cancel(self._tasks)

    async def keep_following_pools(self) -> None:
        while True:
            await self._to_review.wait()
            namespaces, self._changed_namespaces = self._changed_namespaces, set()
            async for key in cooperatively(list(self._cache.by_key), every=1024):
                if key.namespace in namespaces:
                    self._enqueue(key)
            await asyncio.sleep(_REVIEW_EVERY)

    def _enqueue(self, key: ReminderKey) -> None:
        for resource in self._cache.by_key.get(key, ()):
            if not self._queue.has_transition(write := Write(key.namespace, resource.uid)):
                self._unchecked.add(key.namespace, write)
                self._wakeup.set()

    def _pools_changed(self, namespace: str) -> None:
        self._changed_namespaces.add(namespace)
        self._to_review.set()

    def _check_some(self) -> None:
        for _ in range(32):
            if (write := self._unchecked.pop()) is None:
                return
            if status := self._new_status(write.uid):
                if is_transition(self._cache.by_uid[write.uid].status, status):
                    self._queue.add_transition(write)
                else:
                    self._queue.add_progress(write, self._clock.monotonic())

    def _new_status(self, uid: str) -> Status | None:
        resource, mirror, now = self._cache.by_uid.get(uid), self._mirror, self._clock.now()
        if resource is None or not mirror.responsible_for(key := resource.key):
            self.failing.discard(uid)
            return None
        if uid in self._writing:  # That write enqueues the resource again when it ends.
            return None
        if key in mirror.restoring and key not in mirror.setbacks.by_key:
            return None  # The mirror enqueues it again once it has read the restored status.
        entry = mirror.entries.get(key)
        if entry and entry.source and entry.source.uid not in self._cache.by_uid:
            entry = None
        try:
            setback = mirror.setbacks.by_key.get(key)
            status = desired_status(resource, entry, self._pools.reach(key), now, setback=setback)
            self.failing.discard(uid)
        except Exception as error:  # it must not end the loop, and with it the writes for other resources
            if uid not in self.failing:
                log.exception("status_failed", extra=_about(resource, error))
            self.failing.add(uid)
            self._queue.add_progress(Write(key.namespace, uid), self._clock.monotonic())
            status = failed_status(resource, error, now)
        return None if status == resource.status else status

    def _request_for(self, write: Write) -> Coroutine[None, None, None] | None:
        if write.event:
            return self._post(write)
        if (status := self._new_status(write.uid)) is None:
            return None
        self._writing.add(write.uid)
        resource = self._cache.by_uid[write.uid]
        return self._write(resource, resource.version, resource.status, status)

    async def _write(self, resource: Resource, version: str, before: Status, status: Status) -> None:
        # If the resource has changed since `status` was worked out, this is refused, and we look again.
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{resource.path}/status"
        try:
            reply = await self._client.request("PATCH", path, patch, content_type=JSON_PATCH)
        except KubeError as error:
            if error.status not in (404, 409) and not self._last_write_failed:
                self._last_write_failed = True
                log.warning("status_failed", extra=_about(resource, error))
            self._queue.add_progress(Write(resource.key.namespace, resource.uid), self._clock.monotonic())
            return
        finally:
            self._writing.remove(resource.uid)
        self._last_write_failed = False
        if informer := self._cache.informer_of(resource.key.namespace):
            informer.refresh(resource.uid, reply)
        for event in events(resource, before, status, self._clock.now()):
            self._queue.add_event(Write(resource.key.namespace, resource.uid, msgspec.json.encode(event)))
        self._enqueue(resource.key)

    async def _post(self, write: Write) -> None:
        with suppress(KubeError):  # an Event is a courtesy, and the status says the same
            await self._client.request(
                "POST", path_of("v1", "events", write.namespace), msgspec.Raw(write.event)
            )

    def _finished(self, write: Write, task: asyncio.Task[None]) -> None:
        self._queue.done(write)
        self._tasks.remove(task)
        self._budget.in_flight -= 1
        self._wakeup.set()


def _about(resource: Resource, error: Exception) -> dict[str, str]:
    return {"namespace": resource.key.namespace, "path": f"{resource.path}/status", "error": str(error)}
