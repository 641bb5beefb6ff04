"""How an application reaches the operator: its URL, the pod's token, and errors in the SDK's terms."""

import os
import time
from functools import lru_cache
from pathlib import Path

import aiohttp

from reminders.actors.client.sessions import close_session, session_of
from reminders.model.errors import (
    AccessDenied,
    AlreadyExists,
    Conflict,
    InvalidSpec,
    NotFound,
    RemindersError,
    Unavailable,
    quoted,
)
from reminders.model.identity import check_namespace
from reminders.protocol.batching_client import BatchingClient
from reminders.protocol.client import RequestFailed
from reminders.protocol.requests import Request
from reminders.protocol.tls import client_context
from reminders.protocol.token import AUDIENCE, Token, parse_token

DEFAULT_URL = "http://reminder-operator.reminders-system:8080"
DEFAULT_TOKEN_FILE = "/var/run/secrets/reminders.dev/token"
CONNECT_TIMEOUT = 2.0

_REFUSALS: dict[int, type[RemindersError]] = {
    400: InvalidSpec,
    401: AccessDenied,
    403: AccessDenied,
    404: NotFound,
    409: Conflict,
    412: AlreadyExists,
    413: InvalidSpec,
}
_File = str | os.PathLike[str] | None
_parse_token = lru_cache(maxsize=8)(parse_token)


class HttpBackend:
    """The client's Backend for a real operator, and the Transport of its OperatorClient."""

    proxy_safe = False
    middlewares = ()
    connect_timeout = CONNECT_TIMEOUT

    def __init__(
        self, url: str | None, token_file: _File, ca_file: _File, namespace: str | None, *, timeout: float
    ) -> None:
        self._url = (url or os.environ.get("REMINDERS_URL") or DEFAULT_URL).strip().rstrip("/")
        if not self._url.lower().startswith(("http://", "https://")):
            raise InvalidSpec(f"url: {quoted(self._url)} does not start with http:// or https://")
        if namespace is not None:
            check_namespace(namespace)
        self._token_file = Path(token_file or os.environ.get("REMINDERS_TOKEN_FILE") or DEFAULT_TOKEN_FILE)
        self._ca_file = ca_file or os.environ.get("REMINDERS_CA_FILE")
        self._namespace = namespace
        self.operations = self.ledger = self.batches = BatchingClient(self, timeout=timeout, repeat=True)

    def now(self) -> int:
        return -(time.time_ns() // -1_000_000)

    async def keys(self, pool: str) -> list[bytes]:
        return await self.operations.keys(self.namespace(), pool)

    def namespace(self) -> str:
        """A pod's token is replaced only by others of its namespace."""
        self._namespace = self._namespace or self.read_token().namespace
        return self._namespace

    def read_token(self) -> Token:
        """It is read for each request: the kubelet replaces the file, which is in memory."""
        try:
            token = _parse_token(self._token_file.read_text("utf-8-sig", errors="replace").strip())
        except OSError as error:
            raise AccessDenied(
                f"cannot read {self._token_file}: {error.strerror}. Project a ServiceAccount token with the "
                f"audience {AUDIENCE} to that path, or set REMINDERS_TOKEN_FILE"
            ) from None
        if token is None or not token.namespace:
            raise AccessDenied(f"{self._token_file} does not hold a ServiceAccount token, as UTF-8 text")
        return token

    async def token(self, namespace: str) -> Token:
        return self.read_token()

    async def connect(self) -> tuple[aiohttp.ClientSession, str]:
        return await session_of(self, self._new_session), self._url

    def _new_session(self) -> aiohttp.ClientSession:
        secure = self._url.lower().startswith("https")
        try:
            tls = client_context(cafile=self._ca_file) if secure or self._ca_file else True
        except OSError as error:
            raise InvalidSpec(f"ca_file: {self._ca_file} cannot be used: {error}") from None
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls))

    async def explain(self, failure: RequestFailed, request: Request) -> Exception:
        if isinstance(error := failure.__cause__, aiohttp.ClientConnectorCertificateError):
            cause = f"the certificate of {self._url} was refused; see REMINDERS_CA_FILE"
            return RemindersError(f"{cause}: {error.certificate_error}")
        cause = str(failure)
        if not failure.status:
            cause = f"the operator at {self._url} did not answer: {failure}"
        elif not failure.problem and failure.status >= 300:
            cause = f"{self._url} answered {failure.status}"
        if failure.transient or failure.status == 507:
            return Unavailable(cause, in_doubt=failure.in_doubt, problem_type=failure.problem_type)
        return _REFUSALS.get(failure.status, RemindersError)(cause, problem_type=failure.problem_type)

    async def close(self) -> None:
        await close_session(self)


def http_backend_of(reminders: object) -> HttpBackend:
    """For a host or a relay, which needs the async client of a real operator."""
    if not isinstance(backend := getattr(reminders, "_backend", None), HttpBackend):
        raise TypeError("reminders: give a RemindersExtension, not the blocking client or the test kit's")
    return backend
