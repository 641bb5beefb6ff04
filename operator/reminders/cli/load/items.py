"""From a row of a file, and the options that fill what it leaves out, to a checked item of a batch."""

from typing import Any

import msgspec

from reminders.cli.terminal import field_first
from reminders.model.edits import Terms
from reminders.model.errors import InvalidSpec
from reminders.model.identity import ReminderKey
from reminders.model.spec import ReminderSpec, RetrySpec
from reminders.protocol.batches import decode_item

_CAMEL = dict(zip(ReminderSpec.__struct_fields__, ReminderSpec.__struct_encode_fields__, strict=True))
_CAMEL |= {"name": "name", "cancel": "cancel", "if_absent": "ifAbsent"}
_RETRY = dict(zip(RetrySpec.__struct_fields__, RetrySpec.__struct_encode_fields__, strict=True))
_encode = msgspec.json.Encoder().encode


def item_of(
    row: dict[str, Any], options: dict[str, Any], namespace: str, now: int
) -> tuple[ReminderKey, bytes]:
    """Its reminder, and its JSON."""
    if "due_in" in row or "due_at" in row:
        options = {name: value for name, value in options.items() if name not in ("due_in", "due_at")}
    if "actor" in row:
        raise InvalidSpec('actor: must be an object, such as {"type": "Order", "id": "42"}')
    fields = row if row.get("cancel") else options | row
    item: dict[str, Any] = {"actor": {}}
    for name, value in fields.items():
        if name in ("type", "id"):
            item["actor"][name] = value
        elif name in _RETRY:
            item.setdefault("retry", {})[_RETRY[name]] = value
        else:
            item[_CAMEL[name]] = (
                value.capitalize() if name == "catch_up" and isinstance(value, str) else value
            )
    if "due_in" in fields:
        item["renew"] = False  # A second run must not start the countdown again.
    try:
        return decode_item(json := _encode(item), namespace, now, Terms()).key, json
    except InvalidSpec as error:
        raise InvalidSpec(field_first(error)) from None
