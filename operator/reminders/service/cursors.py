"""The `continue` of a page: where the next one begins, as text that fits in a URL."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Any

import msgspec

from reminders.model.errors import InvalidSpec


def encode_cursor(*parts: int | str) -> str:
    return urlsafe_b64encode(msgspec.json.encode(parts)).decode()


def decode_cursor(token: str, shape: Any) -> Any:
    """`shape` is the type of the tuple of its parts."""
    try:
        return msgspec.json.decode(urlsafe_b64decode(token), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise InvalidSpec("continue: is not a value that this API gave out") from None
