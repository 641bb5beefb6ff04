"""What the checker finds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R", bound=str)

# By line: what must happen in time, what must never happen, the ledger, and the run itself.
Rule = (
    Literal["lost", "late", "missed", "refused"]
    | Literal["early", "stale", "duplicate", "overlap", "id", "order", "unasked"]
    | Literal["unrecorded", "recorded-twice", "misrecorded", "replay"]
    | Literal["recovery", "excused"]
)


class Breach(NamedTuple, Generic[R]):
    rule: R
    # Of the reminder, the actor or the fault.
    name: str
    at: int
    detail: str


Violation = Breach[Rule]


@dataclass
class Verdict:
    violations: list[Violation] = field(default_factory=list)
    # Ticks: acknowledged; only counted in `missed`; overtaken by an edit or a cancel; delivered again.
    delivered: int = 0
    missed: int = 0
    dropped: int = 0
    duplicates: int = 0
    # Ticks that a pod gave up, and those of them that a replay delivered.
    given_up: int = 0
    replayed: int = 0
    # Ticks that ended in a crash's window, and of which the ledger rightly does not say so.
    forgotten: int = 0
    # The share of the run, for the average actor, in which a fault or a stall would excuse such a thing.
    excused: dict[Rule, float] = field(default_factory=dict)
    # The share of the run in which some part of it was stalled.
    stalled: float = 0

    @property
    def rules(self) -> set[Rule]:
        return {violation.rule for violation in self.violations}

    def count(self, rule: Rule) -> int:
        return sum(violation.rule == rule for violation in self.violations)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def counted(counts: Counter[Any]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())
