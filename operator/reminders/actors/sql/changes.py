"""A schedule or a cancel, as the outbox holds it."""

from datetime import datetime, tzinfo
from typing import NamedTuple, Self, TypedDict

from reminders.actors.client.specs import batch_item
from reminders.actors.identity import ActorId, ActorLike, checked, identify
from reminders.actors.sql.tables import key_of
from reminders.actors.times import Moment, Span
from reminders.model.identity import MAX_NAME
from reminders.model.parsing import ParsedSpec
from reminders.model.spec import CatchUp
from reminders.protocol import traces


class SpecOptions(TypedDict, total=False):
    """The keyword arguments of `schedule`."""

    due_at: Moment | None
    days: str | int | None
    time_zone: tzinfo | str | None
    catch_up: CatchUp
    deadline: Span | None
    max_attempts: int | None
    backoff: Span | None
    max_backoff: Span | None
    count: int | None
    end_at: Moment | None
    jitter: Span | None
    suspend: bool
    ttl_after_finished: Span | None


DueIn = Span | datetime | None


class Change(NamedTuple):
    actor: ActorId
    name: str
    # A batch item, as JSON.
    item: str

    @classmethod
    def of(cls, actor: ActorLike, name: str, spec: ParsedSpec | None, if_absent: bool = False) -> Self:
        """Without a spec it cancels."""
        who, name = identify(actor), checked("name", name, MAX_NAME)
        item = batch_item(who, name, spec, if_absent, traces.headers().get("traceparent"))
        return cls(who, name, item.decode())

    @property
    def reminder(self) -> str:
        return key_of(*self.actor, self.name)

    @property
    def row(self) -> dict[str, str]:
        return {"item": self.item, "reminder": self.reminder}
