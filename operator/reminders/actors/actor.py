"""The class that applications derive their actors from."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from inspect import iscoroutinefunction, signature
from typing import Any, ClassVar, Protocol, TypeVar

from reminders.actors.client.extension import RemindersExtension
from reminders.actors.fired import ReminderFired
from reminders.actors.identity import ActorId, identify, type_name
from reminders.model.times import from_millis

A = TypeVar("A", bound="Actor")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])


class Storage(Protocol):
    """What a host needs of `reminders.actors.sql.Database`, which it cannot import without the extra."""

    async def serve(self, reminders: RemindersExtension) -> None:
        """Do the background work, until cancelled."""

    async def close(self) -> None: ...


class _Activations(Protocol):
    database: Storage | None

    def reference(self, kind: type[A], id: str) -> A: ...

    def retire(self, who: ActorId) -> None: ...

    def check_staying(self, who: ActorId) -> None: ...

    def now(self) -> int: ...


class Actor:
    """An object that exists while it is needed, and does one thing at a time.

    Its type is the name of its class, or as in `class Order(Actor, type="shop.Order")`. It has `id`,
    `epoch` and `reminders` from `on_activate` on.
    """

    actor_type: ClassVar[str]
    _needs_database: ClassVar[bool] = False
    id: str
    # A fencing token: no less than any earlier activation's, and greater if that was on another pod.
    epoch: int
    reminders: RemindersExtension
    _activations: _Activations

    def __init_subclass__(cls, *, type: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.actor_type = type_name(cls.__name__ if type is None else type)
        for hook in (cls.on_activate, cls.on_reminder, cls.on_deactivate):
            _require_async(hook)

    async def on_activate(self) -> None:
        """Load the actor's state. If this raises, so does the call or firing that needed the actor."""

    async def on_reminder(self, fired: ReminderFired) -> None:
        """Handle a firing. Returning acknowledges it; raising has it sent again, under the same id."""
        raise NotImplementedError(f"{type(self).__name__} has no on_reminder")

    async def on_deactivate(self) -> None:
        """Let go of what the actor holds. A pod that crashes never gets here, so save state before."""

    def actor(self, kind: type[A], id: str) -> A:
        """Another actor of this pool, whose `@remote` methods can be awaited."""
        return self._activations.reference(kind, id)

    def deactivate(self) -> None:
        """Deactivate once this turn is over. The next call or firing gets a new instance."""
        self._activations.retire(identify(self))

    def now(self) -> datetime:
        """The time in UTC; in the test kit, the virtual time."""
        return from_millis(self._activations.now())

    @classmethod
    def _check_caller(cls) -> None:
        """It runs in the caller's task before each call to an actor of this class, and may refuse it."""

    def _run(self, work: Callable[[], Awaitable[T]], fired: ReminderFired | None = None) -> Awaitable[T]:
        """All of the actor's code runs through this: each call, each firing, and both lifecycle hooks."""
        return work()


def remote(method: Method) -> Method:
    """Let a method be called through `actor(...)`. Its arguments and its result travel as JSON."""
    _require_async(method)
    for each in signature(method).parameters.values():
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError(
                f"{method.__qualname__}: a remote method cannot have {each.kind.description} parameters"
            )
    vars(method)["__remote__"] = True
    return method


def _require_async(method: Callable[..., object]) -> None:
    if not iscoroutinefunction(method):
        raise TypeError(f"{method.__qualname__} must be an `async def`")
