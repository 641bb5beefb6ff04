"""What a pool's status says of its past: its epoch, and which pods have lost which shards."""

from collections.abc import Iterable, Mapping
from itertools import groupby

from msgspec.structs import replace

from reminders.engine.ports import Clock
from reminders.kube.pools.pods import SelectedPods
from reminders.kube.pools.resource import PoolResource
from reminders.model.times import parse_instant
from reminders.protocol.placement import EVERY_SHARD, Loss, Member, as_text, shards_by_member

# A pod's older losses are merged, which only makes them look more recent.
_LOSSES_OF_A_POD = 4
# Seconds for which a pod is still asked after the selector has ceased to find it.
_ASK_UNLISTED_FOR = 900.0


class PoolHistory:
    """One pool's. The status holds all that must outlast this process."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._highest = 0
        # The next epoch is at least this. It is a time, so that it is above any that we know nothing of.
        self._floor: int | None = None
        self._types: frozenset[str] | None = None
        # An epoch that must be left behind, even if the members stay.
        self._outdated = 0
        self._unlisted_at: dict[str, float] = {}

    def observe(self, epoch: int, actor_types: Iterable[str]) -> None:
        """A type that comes from another pool, or a status from a backup, may have had higher epochs."""
        types = frozenset(actor_types)
        if epoch < self._highest or (self._types is not None and types - self._types):
            self._floor, self._outdated = None, max(epoch, self._highest)
        self._highest, self._types = max(epoch, self._highest), types

    def following(
        self, resource: PoolResource, members: tuple[Member, ...], pods: SelectedPods | None
    ) -> tuple[int, tuple[Loss, ...]]:
        """The epoch and the losses that go with these members. `pods` is None if they are unknown."""
        before = resource.status
        losses = self._of_living_pods(before.losses, pods) if pods else before.losses
        outdated = pods is not None and before.epoch <= self._outdated
        if members == before.members and losses == before.losses and not outdated:
            return before.epoch, losses
        epoch = max(before.epoch + 1, self._highest + 1, self._time(resource))
        lost, kept = shards_by_member(before.members), shards_by_member(members)
        new = [Loss.of(member, epoch, shards) for member, shards in lost.items()]
        if pods and resource.spec and not before.epoch:
            # An earlier pool of this name may have left actors on any of them.
            everyone = pods.running(resource.spec.port).union(members)
            new += (Loss.of(member, epoch, EVERY_SHARD, doubtful=True) for member in everyone)
        merged = _merged([*losses, *new], kept)
        if pods:
            merged = self._of_living_pods(merged, pods)
        asked = {each.name for each in (*before.losses, *merged)}
        self._unlisted_at = {name: at for name, at in self._unlisted_at.items() if name in asked}
        return epoch, merged

    def _time(self, resource: PoolResource) -> int:
        if self._floor is None:
            # The creation time has whole seconds only, so our clock is the better floor. But not while it
            # is in doubt: epochs never go back, and it may be far ahead.
            created = resource.metadata.creation_timestamp
            now = 0 if self._clock.doubt() else self._clock.now()
            self._floor = max(parse_instant(created) if created else 0, now)
        return self._floor

    def _of_living_pods(self, losses: Iterable[Loss], pods: SelectedPods) -> tuple[Loss, ...]:
        living, now = [], self._clock.monotonic()
        for loss in losses:
            state = pods.state_of(loss.member)
            if state != "unlisted":
                self._unlisted_at.pop(loss.name, None)
            elif now - self._unlisted_at.setdefault(loss.name, now) > _ASK_UNLISTED_FOR:
                continue
            if state != "stopped":
                living.append(loss if state == "running" else replace(loss, doubtful=True))
        return tuple(living)


def _merged(losses: list[Loss], owned: Mapping[Member, int]) -> tuple[Loss, ...]:
    """Of each shard that a pod does not have now, its latest loss."""
    merged: list[Loss] = []
    losses.sort(key=lambda loss: (loss.member, -loss.epoch))
    for member, newest_first in groupby(losses, key=lambda loss: loss.member):
        covered, own = owned.get(member, 0), list[Loss]()
        for loss in newest_first:
            shards, covered = loss.bits & ~covered, covered | loss.bits
            if shards and len(own) < _LOSSES_OF_A_POD:
                own.append(replace(loss, shards=as_text(shards)))
            elif shards:
                doubtful = own[-1].doubtful and loss.doubtful
                own[-1] = replace(own[-1], shards=as_text(own[-1].bits | shards), doubtful=doubtful)
        merged += own
    return tuple(merged)
