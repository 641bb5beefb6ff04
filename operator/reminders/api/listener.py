"""The API's socket, and its TLS."""

import asyncio
import logging
import ssl
from pathlib import Path
from typing import Self

from aiohttp.http import HttpProcessingError

from reminders.api.connections import ClientConnections
from reminders.api.server import MAX_LINE, Api

log = logging.getLogger(__name__)

_RELOAD_SECONDS = 30
# A connection is counted only once its handshake is over.
_HANDSHAKE_SECONDS = 3


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request as an error, and quotes its headers, token and all."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log.addFilter(_is_our_fault)


class Listener:
    def __init__(
        self, api: Api, host: str, port: int, *, certificate: tuple[Path, Path] | None = None
    ) -> None:
        """`certificate` is a chain and its key."""
        # The API server's proxy repeats the path in a header.
        self.connections = ClientConnections(
            api.handle,
            logger=log,
            access_log=None,
            max_line_size=MAX_LINE,
            max_field_size=MAX_LINE // 2,
            auto_decompress=False,  # A body must take no more memory than the bytes that were counted.
        )
        self._address = (host, port)
        self._certificate = certificate
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) if certificate else None

    async def __aenter__(self) -> Self:
        self._load_certificate()
        self._socket = await asyncio.get_running_loop().create_server(
            self.connections,
            *self._address,
            backlog=1024,
            ssl=self._tls,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if self._tls else None,
        )
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._socket.close()
        self.connections.pre_shutdown()
        # What is left by then is long polls, whose clients will ask another replica.
        await self.connections.shutdown(0.2)

    async def keep_certificate_fresh(self) -> None:
        """A mounted Secret is renewed in place."""
        while self._certificate:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                self._load_certificate()
            except OSError as error:
                log.warning("certificate_failed", extra={"error": str(error)})

    def _load_certificate(self) -> None:
        if self._tls and self._certificate:
            try:
                # A failed load spoils a context, so try it on a spare first.
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._tls):
                    context.load_cert_chain(*self._certificate)
            except ssl.SSLError as error:
                raise OSError(
                    f"{self._certificate[0]} and its key are not a matching PEM pair: {error}"
                ) from None
