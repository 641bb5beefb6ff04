"""The edit that schedules one reminder, and what it finds out on the way."""

import msgspec
from msgspec.structs import replace

from reminders.engine.ports import Clock
from reminders.model import edits
from reminders.model.edits import Terms
from reminders.model.entry import ReminderEntry, Verdict
from reminders.model.errors import ProblemType, Unavailable
from reminders.model.identity import ReminderKey
from reminders.model.parsing import ParsedSpec
from reminders.model.ticks import Timetable


class Scheduling(msgspec.Struct, gc=False):
    key: ReminderKey
    spec: ParsedSpec
    terms: Terms
    namespace_uid: str
    clock: Clock
    # What it was last applied to, and when. That takes less room than the result, which is seldom needed.
    _found: ReminderEntry | None = None
    _now: int = 0

    def apply(self, entry: ReminderEntry | None) -> ReminderEntry:
        now = self.clock.now() + 1  # rounded up, so that dueIn is never short
        if self.spec.written.due_at is None and (doubt := self.clock.doubt()):
            cause = f"relative times must wait, since {doubt}; nothing was changed"
            raise Unavailable(cause, problem_type=ProblemType.CLOCK_DOUBTED)
        self._found, self._now = entry, now
        return edits.schedule(entry, self.key, self.spec, now, self.terms, namespace_uid=self.namespace_uid)

    @property
    def created(self) -> bool:
        return not edits.shown(self._found, self.namespace_uid)

    def completed(self) -> ReminderEntry:
        """For one that was not stored, since it owes no tick, or only one that was delivered before."""
        draft = edits.schedule(
            self._found, self.key, self.spec, self._now, self.terms, namespace_uid=self.namespace_uid
        )
        verdict: Verdict = draft.verdict if Timetable(draft).owed is None else "Delivered"
        return replace(draft, finished_at=self.clock.now(), verdict=verdict)
