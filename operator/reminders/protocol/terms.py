"""The headers of a `PUT` that say what its spec does not."""

import re
from collections.abc import Mapping

from reminders.model.durations import MAX_LENGTH
from reminders.model.edits import Terms
from reminders.model.errors import InvalidSpec, field
from reminders.model.times import format_time, parse_instant

ONLY_IF_ABSENT, CALLED_AT = "If-None-Match", "Reminders-Called-At"
RESTART, HANDLING = "Reminders-Restart", "Reminders-Handling"

_TRACEPARENT = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_TIME = {"type": "string", "maxLength": MAX_LENGTH}
# Each with its description and schema.
HEADERS = {
    ONLY_IF_ABSENT: ("Create only if absent.", {"type": "string", "enum": ["*"]}),
    CALLED_AT: ("The time of the call, from which relative times count and ticks are owed.", _TIME),
    RESTART: (
        "If false, dueIn does not restart a periodic reminder whose period and zone are unchanged.",
        {"type": "string", "enum": ["false"]},
    ),
    HANDLING: ("The scheduledAt of the tick that the caller is handling, which stays owed.", _TIME),
}


def headers_of(terms: Terms) -> dict[str, str]:
    headers = {ONLY_IF_ABSENT: "*"} if terms.only_if_absent else {}
    if terms.called_at is not None:
        headers[CALLED_AT] = format_time(terms.called_at)
    if not terms.restart:
        headers[RESTART] = "false"
    if terms.handling is not None:
        headers[HANDLING] = format_time(terms.handling)
    return headers


def terms_in(headers: Mapping[str, str]) -> Terms:
    def given(name: str, only_value: str) -> bool:
        if headers.get(name, only_value) != only_value:
            raise InvalidSpec(f"{name}: only {only_value} is understood")
        return name in headers

    def instant(name: str) -> int | None:
        with field(name):
            return parse_instant(headers[name]) if name in headers else None

    return Terms(
        only_if_absent=given(ONLY_IF_ABSENT, "*"),
        called_at=instant(CALLED_AT),
        restart=not given(RESTART, "false"),
        handling=instant(HANDLING),
        trace=trace_in(headers.get("traceparent", "")),
    )


def trace_in(text: str) -> str:
    return text if _TRACEPARENT.fullmatch(text) else ""
