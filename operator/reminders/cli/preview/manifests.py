"""Finds the Reminders in a file, and refuses those that the API server or the operator would."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from reminders.cli.terminal import field_first
from reminders.model.errors import InvalidSpec, quoted
from reminders.model.identity import ReminderKey
from reminders.model.parsing import ParsedSpec, validate
from reminders.model.spec import ReminderSpec, RetrySpec, decode_spec

_API_VERSION = "reminders.dev/v1"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_DURATIONS = ("dueIn", "period", "deadline", "jitter", "ttlAfterFinished", "backoff", "maxBackoff")
_METADATA = (
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"),
    *("uid", "resourceVersion", "generation", "managedFields", "selfLink"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)


class Manifest(NamedTuple):
    key: ReminderKey
    spec: ParsedSpec


def reminders_in(documents: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if document is None:
            continue
        if not (isinstance(document, dict) and isinstance(kind := document.get("kind"), str)):
            raise InvalidSpec("a document has no kind, so it is not a Kubernetes manifest")
        if kind.endswith("List") and isinstance(document.get("items"), list):
            yield from reminders_in(document["items"])
        elif _meant_as_reminder(str(document.get("apiVersion", "")).strip().lower(), kind):
            yield document


def _meant_as_reminder(api_version: str, kind: str) -> bool:
    """A near miss is ours to refuse. Another group's Reminder is not."""
    if "reminders.dev" in api_version:
        return kind != "ActorPool"
    return kind.lower() == "reminder" and bool(re.fullmatch("reminder.*|v1|", api_version))


def name_of(document: dict[str, Any]) -> str:
    metadata = document.get("metadata")
    return (
        str(metadata.get("name") or metadata.get("generateName") or "") if isinstance(metadata, dict) else ""
    )


def read(document: dict[str, Any], *, namespace: str, now: int) -> Manifest:
    """`namespace` is for a manifest that names none."""
    top = _fields("", document, ("apiVersion", "kind", "metadata", "spec", "status"))
    if (top.get("apiVersion"), top["kind"]) != (_API_VERSION, "Reminder"):
        raise InvalidSpec(f"apiVersion and kind: must be {_API_VERSION} and Reminder")
    metadata = _fields("metadata", top.get("metadata"), _METADATA)
    name = _resource_name(metadata)
    for kind in ("labels", "annotations"):
        for label, value in _fields(f"metadata.{kind}", metadata.get(kind, {})).items():
            _text(f"metadata.{kind}.{label}", value)
    spec = _fields("spec", top.get("spec"), ("actor", "name", *ReminderSpec.__struct_encode_fields__))
    actor = _fields("spec.actor", spec.pop("actor", None), ("type", "id"))
    key = ReminderKey(
        _text("metadata.namespace", metadata.get("namespace", "")) or namespace,
        _text("spec.actor.type", actor.get("type")),
        _text("spec.actor.id", actor.get("id")),
        _text("spec.name", spec.pop("name", name)),
    )
    if "retry" in spec:
        spec["retry"] = _fields("spec.retry", spec["retry"], RetrySpec.__struct_encode_fields__)
    try:
        parsed = validate(decode_spec(msgspec.json.encode(spec)), now)
    except UnicodeEncodeError:
        raise InvalidSpec("spec: is not valid Unicode") from None
    except InvalidSpec as error:
        raise InvalidSpec(f"spec.{field_first(error)}") from None
    return Manifest(key.checked(), parsed)


def _resource_name(metadata: dict[str, Any]) -> str:
    if "generateName" in metadata and "name" not in metadata:
        name = _text("metadata.generateName", metadata["generateName"])[:58] + "xxxxx"
    else:
        name = _text("metadata.name", metadata.get("name"))
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise InvalidSpec(
            f"metadata.name: {quoted(name)} is not up to 253 lower-case letters, digits and inner - or ."
        )
    return name


def _fields(path: str, value: object, known: Iterable[str] | None = None) -> dict[str, Any]:
    """A map's fields but for the null ones, which the API server drops."""
    if not isinstance(value, dict):
        raise InvalidSpec(f"{path}: is {'missing' if value is None else 'not a map'}")
    fields = {name: each for name, each in value.items() if each is not None}
    if known is None:
        return fields
    if unknown := sorted(fields.keys() - known):
        raise InvalidSpec(f"unknown field {quoted(f'{path}.{unknown[0]}'.lstrip('.'))}")
    return {
        name: str(each) if name in _DURATIONS and type(each) in (int, float) else each
        for name, each in fields.items()
    }


def _text(path: str, value: object) -> str:
    if value is None:
        raise InvalidSpec(f"{path}: is missing")
    if not isinstance(value, str):
        raise InvalidSpec(
            f"{path}: must be text, but YAML reads it as {msgspec.json.encode(value).decode()[:64]}; quote it"
        )
    return value
