"""Why a request fails."""

from enum import StrEnum


class ProblemType(StrEnum):
    """One for each cause. Clients go by these values, so none may change."""

    INVALID_REQUEST = "invalid-request"
    TOO_LARGE = "too-large"
    BODY_TIMEOUT = "body-timeout"
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"
    NO_SUCH_ROUTE = "no-such-route"
    METHOD_NOT_ALLOWED = "method-not-allowed"
    NO_SUCH_REMINDER = "no-such-reminder"
    NO_SUCH_POOL = "no-such-pool"
    NO_SUCH_NAMESPACE = "no-such-namespace"
    NAMESPACE_NOT_WATCHED = "namespace-not-watched"
    ALREADY_EXISTS = "already-exists"
    OWNED_BY_RESOURCE = "owned-by-resource"
    NOTHING_TO_RETRY = "nothing-to-retry"
    TOO_MANY_FIRINGS = "too-many-firings"
    TOO_LATE = "too-late"
    TOO_MANY_REQUESTS = "too-many-requests"
    WRITE_REJECTED = "write-rejected"
    STORE_FULL = "store-full"
    WRONG_REPLICA = "wrong-replica"
    NOT_READY = "not-ready"
    UNHEALTHY = "unhealthy"
    NO_OWNER = "no-owner"
    NO_READY_POD = "no-ready-pod"
    CLOCK_DOUBTED = "clock-doubted"
    API_SERVER_UNAVAILABLE = "api-server-unavailable"
    STORE_UNAVAILABLE = "store-unavailable"
    WRITE_UNCONFIRMED = "write-unconfirmed"
    PARTLY_DONE = "partly-done"
    INTERNAL_ERROR = "internal-error"


class RemindersError(Exception):
    """The base of every error that an application may want to catch.

    `problem_type` is the operator's name for the cause, if it has one.
    """

    problem_type: ProblemType | None = None

    def __init__(self, *args: object, problem_type: ProblemType | None = None) -> None:
        super().__init__(*args)
        self.problem_type = problem_type or self.problem_type


class InvalidSpec(RemindersError, ValueError):
    """The input makes no sense; the message names the field and the cause."""

    problem_type = ProblemType.INVALID_REQUEST


class TooLarge(InvalidSpec):
    """The input is past a stated limit."""

    problem_type = ProblemType.TOO_LARGE


class AccessDenied(RemindersError):
    """The token is missing or was refused, or its account lacks a right."""


class NotFound(RemindersError, LookupError):
    """There is no such reminder, pool or namespace."""


class Conflict(RemindersError):
    """The reminder's present state rules the request out."""


class AlreadyExists(Conflict):
    """The reminder was to be created only if absent."""

    problem_type = ProblemType.ALREADY_EXISTS


class Unavailable(RemindersError):
    """No answer came in time, or the store is full. If `in_doubt`, the request may have taken effect."""

    def __init__(
        self, cause: str, *, in_doubt: bool = False, problem_type: ProblemType | None = None
    ) -> None:
        message = f"{cause}; the request may have taken effect" if in_doubt else cause
        super().__init__(message, problem_type=problem_type)
        self.cause = cause
        self.in_doubt = in_doubt


class TooManyRequests(RemindersError):
    """The caller has as much under way as it may."""

    problem_type = ProblemType.TOO_MANY_REQUESTS

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; nothing was changed")


def quoted(text: str) -> str:
    """A user's text, short and inert enough for a message."""
    return repr(text if len(text) <= 64 else f"{text[:61]}...")


class field:
    """Puts the field's name in front of whatever is found wrong with it."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InvalidSpec):
            raise in_field(self._name, error) from None


def in_field(name: str, error: InvalidSpec) -> InvalidSpec:
    """For what every write goes through, where `try` is free and `with field` is not."""
    return type(error)(f"{name}: {error}")
