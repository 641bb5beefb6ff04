"""A reminder's identity, and the hashes made from it. Stored rows and receivers depend on every one."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Literal, NamedTuple

import msgspec

from reminders.model.errors import InvalidSpec, quoted

SHARDS = 256
MAX_TYPE, MAX_ID, MAX_NAME = 253, 1024, 512

Origin = Literal["api", "resource"]
ORIGINS: tuple[Origin, ...] = ("api", "resource")

# A write asks for its hashes several times, with the rest of three batches in between.
_REMEMBERED = 3072
_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = msgspec.json.Encoder().encode


class ReminderKey(NamedTuple):
    namespace: str
    actor_type: str
    actor_id: str
    name: str

    def checked(self) -> "ReminderKey":
        namespace, actor_type, actor_id, name = self
        check_namespace(namespace)
        whole = f"{actor_type}{actor_id}{name}"  # Most are within the least of the limits even as a whole.
        if not (actor_type and actor_id and name and len(whole) <= MAX_TYPE and whole.isascii()):
            check_text("actor.type", actor_type, MAX_TYPE)
            check_text("actor.id", actor_id, MAX_ID)
            check_text("name", name, MAX_NAME)
        return self


@lru_cache(maxsize=256)
def check_namespace(namespace: str) -> None:
    if not _NAMESPACE.fullmatch(namespace):
        raise InvalidSpec(f"namespace: {quoted(namespace)} is not a valid name for a namespace")


def check_text(field: str, text: str, limit: int) -> None:
    if not 0 < len(text) <= limit:
        raise InvalidSpec(f"{field}: must have 1 to {limit} characters, and has {len(text)}")
    if not text.isascii() and _SURROGATE.search(text):
        raise InvalidSpec(f"{field}: is not valid Unicode")


def digest(*parts: str | int | None) -> str:
    """SHA-256 of the parts as a compact JSON array, so that no two lists of parts run together."""
    return sha256(_encode(parts)).hexdigest()


def _actor_hash(actor_type: str, actor_id: str) -> str:
    return sha256(f"{actor_type}\0{actor_id}".encode()).hexdigest()[:12]


@lru_cache(maxsize=1024)
def _type_hash(actor_type: str) -> str:
    return digest(actor_type)[:12]


def shard_of(actor_type: str, actor_id: str) -> int:
    return int(_actor_hash(actor_type, actor_id)[:2], 16)


def shard_of_row(row: str) -> int:
    return int(row[-36:-34], 16)


def partition_of(actor_type: str, actor_id: str, partitions: int) -> int:
    """Partitions are ranges of the same hash as shards, so a multiple of their count only splits them."""
    return int(_actor_hash(actor_type, actor_id)[:8], 16) * partitions >> 32


def partition_of_row(row: str, partitions: int) -> int:
    return int(row[-36:-28], 16) * partitions >> 32


def row_prefix(
    origin: Origin, namespace: str | None = None, actor_type: str | None = None, actor_id: str | None = None
) -> str:
    """What the row ids of an origin, a namespace, a type or an actor start with."""
    if namespace is None:
        return f"{origin[0]}/"
    if actor_type is None:
        return f"{origin[0]}/{namespace}/"
    actor = "" if actor_id is None else _actor_hash(actor_type, actor_id)
    return f"{origin[0]}/{namespace}/{_type_hash(actor_type)}/{actor}"


def row_id(origin: Origin, key: ReminderKey) -> str:
    """`<origin>/<namespace>/<type hash>/<actor hash><identity hash>`: short, ASCII, and sorted by owner."""
    return row_ids(key)[origin == "resource"]


@lru_cache(maxsize=_REMEMBERED)
def row_ids(key: ReminderKey) -> tuple[str, str]:
    """One for each of ORIGINS."""
    namespace, actor_type, actor_id, _ = key
    rest = f"{namespace}/{_type_hash(actor_type)}/{_actor_hash(actor_type, actor_id)}{digest(*key)[:24]}"
    return f"a/{rest}", f"r/{rest}"


def lane_of(row: str) -> str:
    """A row's id up to its shard. All that a lane holds goes to one pod, so a stuck lane blocks no other."""
    return row[:-34]


def firing_id(service_id: str, key: ReminderKey, scheduled_at: int, *, extra: bool = False) -> str:
    return digest(service_id, *key, scheduled_at, "extra" if extra else "tick")[:32]
