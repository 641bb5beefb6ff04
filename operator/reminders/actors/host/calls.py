"""A call to an actor's method. It is JSON even within a pod, so that it acts the same wherever it lands."""

from collections.abc import Awaitable, Callable
from functools import cache
from inspect import Signature, signature
from typing import Any, NamedTuple, get_type_hints

import msgspec

from reminders.actors.actor import Actor
from reminders.actors.codecs import Codec, codec_for
from reminders.actors.identity import ActorId
from reminders.model.errors import InvalidSpec, RemindersError, quoted

MAX_ARGUMENTS = 1024 * 1024


class CallFailed(RemindersError):
    """An actor's method raised. `kind` is the name of the exception's class, and `message` its text."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class NotHere(Exception):
    """This pod does not host the actor now, and the actor has done nothing. Look it up again."""


class HandingOver(NotHere):
    """The actor is to be on this pod, but may still be active on another. Try again in `wait` seconds."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class Busy(Exception):
    """The actor's turn did not come in time, and it has done nothing."""


def label_of(who: ActorId) -> str:
    return f"{who.type} {quoted(who.id)}"


class Call(msgspec.Struct, frozen=True):
    actor: ActorId
    method: str
    arguments: dict[str, msgspec.Raw]
    # The tokens of the calls that cannot return before this one has, outermost first. The last is its own.
    waiting: tuple[str, ...]
    # Of the caller's placement table.
    epoch: int = 0
    # Of the pod that is called, which alone takes the call, and only once. A host of 0.1.0 sends none.
    nonce: str | None = None
    # It is made for an actor that is being deactivated because it has moved, or because its pod is stopping.
    parting: bool = False


Send = Callable[[Call], Awaitable[bytes]]


class Reference:
    """Stands for an actor, wherever it is and whether or not it is active."""

    def __init__(self, kind: type[Actor], who: ActorId, send: Send) -> None:
        self.actor_type, self.id = who
        self._kind = kind
        self._send = send

    def __repr__(self) -> str:
        return f"<{self.actor_type} {self.id!r}>"

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        if name.startswith("__"):
            raise AttributeError(name)
        method = _remote_method(self._kind, name)

        async def call(*args: object, **kwargs: object) -> Any:
            self._kind._check_caller()
            _, *given = method.signature.bind(self, *args, **kwargs).arguments.items()
            arguments = {
                parameter: msgspec.Raw(method.encode(parameter, value)) for parameter, value in given
            }
            if (size := sum(map(len, arguments.values()))) > MAX_ARGUMENTS:
                raise InvalidSpec(f"{name}: its arguments have {size} bytes; the limit is {MAX_ARGUMENTS}")
            who = ActorId(self.actor_type, self.id)
            result = await self._send(Call(who, name, arguments, ()))
            try:
                return method.decode("return", result)
            except TypeError as error:
                raise CallFailed("TypeError", str(error)) from None

        return call


def prepare(kind: type[Actor], call: Call) -> Callable[[Actor], Awaitable[bytes]]:
    """The work that a call asks of an actor of this kind."""
    method = _remote_method(kind, call.method)
    arguments = {name: method.decode(name, value) for name, value in call.arguments.items()}

    async def work(actor: Actor) -> bytes:
        return method.encode("return", await getattr(actor, call.method)(**arguments))

    return work


class _Method(NamedTuple):
    name: str
    signature: Signature
    codecs: dict[str, Codec]

    def encode(self, part: str, value: object) -> bytes:
        try:
            return self.codecs[part].encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"{self.name}, {part}: {error}") from None

    def decode(self, part: str, value: bytes | msgspec.Raw) -> Any:
        if part not in self.codecs:
            raise TypeError(f"{self.name} has no parameter {quoted(part)}")
        try:
            return self.codecs[part].decode(bytes(value))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise TypeError(f"{self.name}, {part}: {error}") from None


def _remote_method(kind: type[Actor], name: str) -> _Method:
    method = getattr(kind, name, None)
    if method is None or not hasattr(method, "__remote__"):
        raise AttributeError(f"{kind.__name__} has no @remote method {quoted(name)}")
    return _inspected(f"{kind.__name__}.{name}", method)


@cache
def _inspected(name: str, method: Callable[..., object]) -> _Method:
    hints, declared = get_type_hints(method), signature(method)
    codecs = {part: codec_for(hints.get(part, Any)) for part in (*declared.parameters, "return")}
    return _Method(name, declared, codecs)
