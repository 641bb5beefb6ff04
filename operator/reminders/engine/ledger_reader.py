"""What a partition's owner reads of one reminder's ledger, in order to edit it."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from reminders.model.entry import ReminderEntry
from reminders.model.identity import ReminderKey
from reminders.model.ledger import (
    HISTORY,
    DeadLetter,
    HistoryBlock,
    LetterIndex,
    Record,
    letter_id,
    letters_of,
    stream_prefix,
    time_of,
)
from reminders.model.spec import NO_PAYLOAD
from reminders.model.steps import Step
from reminders.parts import in_parts
from reminders.stores import rows
from reminders.stores.base import ReminderStore
from reminders.stores.calls import measured
from reminders.stores.coalescing import Coalescer

# A reminder, the UID of its namespace, and the scheduled time of the oldest firing that matters.
_Question = tuple[ReminderKey, str | None, int]

_QUESTIONS_AT_ONCE = 1000
# For more reminders than this, decoding a block is quicker than searching it for each.
_MOST_SEARCHES = 8
_FIRST_PAGE, _LARGEST_PAGE = 2, 256
_LETTERS_PAGE = 16
_MOST_IN_A_COMMIT = 64

Letter = TypeVar("Letter", DeadLetter, LetterIndex)


class LedgerReader:
    def __init__(self, partition: int, store: ReminderStore) -> None:
        self._partition = partition
        self._store = store
        self._questions = Coalescer[_Question, list[Record]](self._answer, limit=_QUESTIONS_AT_ONCE)

    async def history(self, key: ReminderKey, namespace_uid: str | None, *, since: int) -> list[Record]:
        """The records of the firings that were scheduled from `since` on. Callers share one scan."""
        return await self._questions.submit((key, namespace_uid, since))

    async def letters(self, key: ReminderKey, *, after: str = "") -> AsyncGenerator[DeadLetter, None]:
        """In the order of their scheduled times."""
        cursor: str | None = after
        while cursor is not None:
            scan = self._store.scan(self._partition, letters_of(key), after=cursor, limit=_LETTERS_PAGE)
            page = await measured("scan", scan)
            for letter in page.of(DeadLetter):
                if letter.key == key:
                    yield letter
            cursor = page.last

    async def letters_since(self, key: ReminderKey, instant: int) -> list[DeadLetter]:
        """There may be very many, so only one that is for this very instant keeps its payload."""
        found: list[DeadLetter] = []
        async for letter in self.letters(key, after=letter_id(key, instant, 0)[:-1]):
            if (at := letter.record.scheduled_at) >= instant:
                found.append(letter if at == instant else replace(letter, payload=NO_PAYLOAD))
        return found

    async def first_letters(self, key: ReminderKey) -> list[DeadLetter]:
        """As many as one commit can remove."""
        after: str | None = ""
        while after is not None:
            scan = self._store.scan(self._partition, letters_of(key), after=after, limit=_MOST_IN_A_COMMIT)
            page = await measured("scan", scan)
            if found := [letter for letter in page.of(DeadLetter) if letter.key == key]:
                return next(in_commits(self._store, found))
            after = page.last
        return []

    async def fetch(self, ids: Sequence[str]) -> tuple[list[DeadLetter], list[LetterIndex]]:
        found = sorted(
            await measured("load", self._store.fetch(self._partition, ids)), key=lambda row: row.id
        )
        letters = [row for row in found if isinstance(row, DeadLetter)]
        return letters, [row for row in found if isinstance(row, LetterIndex)]

    async def _answer(self, questions: list[_Question]) -> list[list[Record] | Exception]:
        by_namespace = defaultdict(list)
        for question in questions:
            by_namespace[question[0].namespace, question[1]].append(question)
        found: defaultdict[ReminderKey, list[Record]] = defaultdict(list)
        for (namespace, uid), some in by_namespace.items():
            since = min(since for _, _, since in some)
            names = {key[1:] for key, _, _ in some}
            searched = list(map(rows.start_of_records, names)) if len(names) <= _MOST_SEARCHES else []
            async for block in self._blocks(namespace, since):
                if block.namespace_uid == uid:
                    for record in rows.records_in(block, searched):
                        name = record.actor_type, record.actor_id, record.name
                        if name in names and record.scheduled_at >= since:
                            found[record.key_in(namespace)].append(record)
        return [[each for each in found[key] if each.scheduled_at >= since] for key, _, since in questions]

    async def _blocks(self, namespace: str, since: int) -> AsyncIterator[HistoryBlock]:
        prefix = stream_prefix(HISTORY, namespace)
        for partition in await measured("setting", self._store.history_partitions(self._partition)):
            after, limit = "", _FIRST_PAGE
            while True:
                page = await measured("scan", self._store.scan(partition, prefix, after=after, limit=limit))
                for block in page.of(HistoryBlock):
                    if block.newest >= since:
                        yield block
                if page.last is None or time_of(page.last) < since:
                    break
                after, limit = page.last, min(4 * limit, _LARGEST_PAGE)


class LedgerEdit(NamedTuple):
    """An edit that reads the ledger. Its reminder is held still, and all that it has done is stored.

    It is run again if an attempt ends while it reads.
    """

    run: Callable[[ReminderEntry | None, LedgerReader], Awaitable[Step]]


def in_commits(store: ReminderStore, letters: Iterable[Letter]) -> Iterator[list[Letter]]:
    """Split one reminder's dead letters into parts that a commit can change."""
    # A letter is two rows. The commit also has the entry, a block of history and perhaps an attempt's letter.
    most = min(_MOST_IN_A_COMMIT, max(1, (store.commit_limit - 4) // 2))
    return in_parts(letters, lambda letter: letter.stored_bytes, most=most, most_bytes=store.commit_bytes)
