"""Judges a billing run from its history alone. It imports none of the product's code."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Literal

from testbed.chaos.actors.evidence import REFUSED, evidence, successions
from testbed.chaos.actors.history import Activation, Entry, Fault, History, Stall, Subscription
from testbed.chaos.verdict import Breach, grouped
from testbed.chaos.windows import Windows

# By line: the books, the activations, and the run itself.
Rule = (
    Literal["lost", "twice", "after-cancel", "unasked", "stale"]
    | Literal["overlap", "epoch", "reused"]
    | Literal["no-effect", "too-little"]
)

# After a stall that no fault caused, the time in which the pod must find out what it has lost.
_TIME_TO_CATCH_UP = 10_000
# Stalls that are no further apart count as one.
_TOO_SHORT_TO_ANSWER = 200


Violation = Breach[Rule]


@dataclass
class Verdict:
    violations: list[Violation]
    charges: int
    cancels: int
    # Activations that followed one on another pod, after that had finished `on_deactivate`.
    moves: int
    # Pairs of activations that overlapped because a pod was silent, and the calls that were refused for it.
    excused: int
    refused: int

    @property
    def rules(self) -> set[Rule]:
        return {violation.rule for violation in self.violations}

    def count(self, rule: Rule) -> int:
        return sum(violation.rule == rule for violation in self.violations)


def check(history: History) -> Verdict:
    silences = _Silences(history)
    pairs = [
        pair
        for own in grouped(history.activations, lambda each: each.actor).values()
        for pair in combinations(sorted(own, key=lambda each: each.began), 2)
    ]
    verdict = Verdict(
        violations=[
            *check_books(history),
            *(violation for old, new in pairs for violation in _check_pair(old, new, silences)),
            *_check_use(history),
        ],
        charges=sum(each.action == "charge" for each in history.books),
        cancels=sum(each.action == "cancel" for each in history.books),
        moves=sum(
            old.pod != new.pod and old.ended <= new.began and not old.killed
            for old, new in successions(history.activations)
        ),
        excused=sum(new.began < old.ended and silences.excuse(old, new) for old, new in pairs),
        refused=sum(each.error == REFUSED for each in history.calls),
    )
    verdict.violations += _check_worth(history, verdict)
    verdict.violations.sort(key=lambda each: each.at)
    return verdict


def check_books(history: History) -> Iterator[Violation]:
    books = grouped(history.books, lambda each: each.actor)
    acknowledged = grouped(
        (each for each in history.calls if not each.error and each.action != "look"), lambda each: each.actor
    )
    for subscription in history.subscriptions:
        entries = books.pop(subscription.id, [])
        booked = Counter(each.action for each in entries)
        told: Counter[str] = Counter()
        for call in acknowledged.get(subscription.id, ()):
            told[call.action] += 1
            # A start or a cancel that is repeated is booked once.
            if booked[call.action] < (told["use"] if call.action == "use" else 1):
                detail = f"a {call.action} was acknowledged, and is not in the books"
                yield Violation("lost", call.actor, call.answered, detail)
        yield from _check_charges(subscription, entries)
        yield from _check_turns([each for each in entries if each.turn is not None])
    for actor, (entry, *_) in books.items():
        yield Violation("unasked", actor, entry.committed, "nobody has this subscription")


def _check_charges(subscription: Subscription, entries: list[Entry]) -> Iterator[Violation]:
    id, terms = subscription.id, subscription.terms
    charged: set[int] = set()
    started = cancelled = False
    for entry in entries:
        started |= entry.action == "start"
        cancelled |= entry.action == "cancel"
        if (number := entry.number) is None:
            continue
        if cancelled:
            yield Violation("after-cancel", id, entry.committed, f"charge {number} followed the cancel")
        if number in charged:
            yield Violation("twice", id, entry.committed, f"charge {number} is in the books again")
        if not (started and 0 <= number < terms.count and terms.due(number) <= entry.committed):
            yield Violation("unasked", id, entry.committed, f"charge {number} was not due")
        charged.add(number)
    # A cancel drops what had yet to be charged, but leaves no gap.
    owed = max(charged, default=0) if cancelled else terms.count if started else 0
    for number in range(min(owed, terms.count)):
        if number not in charged:
            yield Violation("lost", id, terms.due(number), f"charge {number} is not in the books")


def _check_turns(entries: list[Entry]) -> Iterator[Violation]:
    """Nothing excuses these, since the database decides them."""
    for before, after in pairwise(entries):
        if after.turn != (before.turn or 0) + 1:
            detail = f"{after.pod} committed turn {after.turn} after turn {before.turn}"
            yield Violation("stale", after.actor, after.committed, detail)
        elif (after.epoch or 0) < (before.epoch or 0):
            detail = f"{after.pod} committed in epoch {after.epoch} after epoch {before.epoch}"
            yield Violation("stale", after.actor, after.committed, detail)


class _Silences:
    """When a pod could not be asked, and so could be left behind with its activations."""

    def __init__(self, history: History) -> None:
        # The others wait for `timeout`, and may have begun to just before the pod fell silent.
        wait = history.timeout // 2
        freezes = [each for each in history.faults if each.silent]
        spans = [(each.pod, each.start, each.lifted, each.end) for each in freezes]
        unplanned = (each for each in history.stalls if not any(_is_of(fault, each) for fault in freezes))
        for pod, stalls in grouped(unplanned, lambda each: each.pod).items():
            series = Windows(((each.start, each.end) for each in stalls), bridging=_TOO_SHORT_TO_ANSWER)
            spans += [(pod, start, end, end + _TIME_TO_CATCH_UP) for start, end in series.spans]
        self._spans = [
            (pod, start + wait, end) for pod, start, lifted, end in spans if lifted - start >= wait
        ]

    def excuse(self, old: Activation, new: Activation) -> bool:
        """The silent pod's is the one with the lower epoch, and it ends once that pod has caught up."""
        behind = min(old, new, key=lambda each: each.epoch)
        return old.pod != new.pod and any(
            pod == behind.pod and start <= new.began and behind.ended <= end and new.began <= end
            for pod, start, end in self._spans
        )


def _is_of(fault: Fault, stall: Stall) -> bool:
    return stall.pod == fault.pod and fault.start <= stall.end <= fault.end


def _check_pair(old: Activation, new: Activation, silences: _Silences) -> Iterator[Violation]:
    both = f"on {new.pod} in epoch {new.epoch}, after one on {old.pod} in epoch {old.epoch}"
    if new.began < old.ended and not silences.excuse(old, new):
        yield Violation("overlap", new.actor, new.began, f"an activation began {both} that had not ended")
    # A pod that is left behind may still start activations. Their lower epoch is what fences them.
    fell = new.epoch < old.epoch and not silences.excuse(old, new)
    if fell or (new.epoch == old.epoch and new.pod != old.pod):
        yield Violation("epoch", new.actor, new.began, f"an activation began {both}")


def _check_use(history: History) -> Iterator[Violation]:
    for each in history.activations:
        if each.used > each.ended and not each.killed:
            yield Violation("reused", each.actor, each.used, f"{each.pod} ran a turn after on_deactivate")


def _check_worth(history: History, verdict: Verdict) -> Iterator[Violation]:
    for fault in history.faults:
        if not evidence(history, fault):
            yield Violation("no-effect", fault.kind, fault.start, f"there is no sign of it: no {fault.sign}")
    demands = history.demands
    for name, count, least in [
        ("faults", len(history.faults), demands.faults),
        ("moves", verdict.moves, max(demands.moves, verdict.excused)),
        ("charges", verdict.charges, demands.charges),
        ("cancels", verdict.cancels, demands.cancels),
    ]:
        if count < least:
            yield Violation("too-little", name, history.end, f"the run had {count}, and needs {least}")
