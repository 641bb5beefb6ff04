"""Every metric of the operator. No label carries an actor's id or a reminder's name."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

# Not the default registry: an application that loads the test kit keeps that to itself.
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

# Not `namespace`, which Prometheus gives to the operator's own.
_TENANT = "reminder_namespace"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
# Fewer than the replica's own histogram has, since each pool gets them all.
POOL_BUCKETS = (0.01, 0.1, 0.5, 1, 5, 30, 60, 300, 3600)


class Sampled(Collector):
    """A metric whose series are all read at each scrape, so that those which have gone are not kept."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        # By the label's value, or a tuple for several. With no label there is one, under any key, or none.
        self.read: Callable[[], Mapping[Any, float]] = dict
        self._name = name.removesuffix("_total")
        self._type = "gauge" if self._name == name else "counter"
        self._sample, self._meaning, self._labelnames = name, meaning, labels
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        metric = Metric(self._name, self._meaning, self._type)
        for key, value in self.read().items():
            values = key if isinstance(key, tuple) else (key,)
            metric.add_sample(self._sample, dict(zip(self._labelnames, values, strict=False)), value)
        yield metric


class Count:
    """A plain number, for what every firing or request counts. The library's own takes a lock each time."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0


class Distribution:
    """One series of a histogram, with no lock: how many values fell in each bucket and beyond the last."""

    __slots__ = ("buckets", "counts", "sum")

    def __init__(self, buckets: Sequence[float]) -> None:
        self.buckets, self.counts, self.sum = buckets, [0] * (len(buckets) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.buckets, value)] += 1
        self.sum += value


class SampledHistogram(Collector):
    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        # By the labels' values.
        self.read: Callable[[], Mapping[Any, Distribution]] = dict
        self._name, self._type, self._meaning, self._labelnames = name, "histogram", meaning, labels
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        metric = HistogramMetricFamily(self._name, self._meaning, labels=self._labelnames)
        for key, each in self.read().items():
            bounds = [*(str(float(bound)) for bound in each.buckets), "+Inf"]
            buckets = list(zip(bounds, accumulate(each.counts), strict=True))
            metric.add_metric(key if isinstance(key, tuple) else (key,), buckets, each.sum)
        yield metric


def _counts(name: str, meaning: str, *labels: str) -> defaultdict[str, Count]:
    """By the label's value, or under "" if there is no label."""
    counts = defaultdict[str, Count](Count)
    Sampled(name, meaning, *labels).read = lambda: {key: each.value for key, each in counts.items()}
    return counts


def _histograms(name: str, meaning: str, *labels: str, buckets: Sequence[float]) -> dict[str, Distribution]:
    series = defaultdict[str, Distribution](lambda: Distribution(buckets))
    SampledHistogram(name, meaning, *labels).read = lambda: series
    return series


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(name, meaning, labels, registry=REGISTRY)


OUTCOMES = ("delivered", "failed", "gave_up", "missed")
_outcomes = _counts("reminders_total", "Attempts delivered or failed; ticks given up or missed.", "outcome")
DELIVERED, FAILED, GAVE_UP, MISSED = (_outcomes[outcome] for outcome in OUTCOMES)
DUE = _counts("reminders_due_total", "Ticks that have fallen due.")[""]
LATENCY = _histograms(
    "reminders_delivery_latency_seconds",
    "From a tick's scheduled time to its acknowledgement.",
    buckets=(*_SECONDS, 30, 60, 300, 3600),
)[""]
POOL_OUTCOMES = Sampled(
    "reminders_pool_total", "As reminders_total, for each pool.", _TENANT, "pool", "outcome"
)
POOL_LATENCY = SampledHistogram(
    "reminders_pool_latency_seconds", "The delivery latency of each pool.", _TENANT, "pool"
)
LETTERS = Sampled("reminders_dead_letters", "Firings that were given up, and can be replayed.", _TENANT)
LETTERS_NEARNESS = Sampled(
    "reminders_dead_letters_limit_ratio", "How near a dead letter is to its limit of age or space.", _TENANT
)
LETTERS_LOST = Sampled("reminders_dead_letters_lost_total", "Those that expired or were pushed out.", _TENANT)
LEDGER_BYTES = Sampled("reminders_ledger_bytes", "The size of history and of dead letters.", _TENANT, "kind")
OVERDUE = _gauge("reminders_oldest_overdue_seconds", "How long the oldest attempt that is due has waited.")
IN_FLIGHT = _gauge("reminders_attempts_in_flight", "Attempts that await a reply.")
IN_MEMORY = _gauge("reminders_in_memory", "Reminders that are about to fire or be recorded.")
INHERITED = _gauge("reminders_attempts_inherited", "A former owner's attempts whose outcome is awaited.")
MEMORY = Sampled("reminders_memory_bytes", "The part of the memory budget that a namespace uses.", _TENANT)
MEMORY_BUDGET = _gauge("reminders_memory_budget_bytes", "The memory for reminders that are due soon.")
STORED = Sampled("reminders_stored", "About how many reminders this replica's partitions hold.", _TENANT)
STORED_BYTES = Sampled("reminders_stored_bytes", "About how many bytes their rows have.", _TENANT)
FAILING = Sampled("reminders_failing", "What is set aside after an error, and tried again.", "kind")
PARTITIONS = _gauge("reminders_partitions", "Partitions in the store.")
OWNED = _gauge("reminders_partitions_owned", "Partitions from which this replica may fire.")
LEADER = _gauge("reminders_leader", "1 on the replica that is the leader.")
STORE_LATENCY = _histograms(
    "reminders_store_latency_seconds", "How long the store takes to answer.", "operation", buckets=_SECONDS
)
STORE_ERRORS = _counter("reminders_store_errors_total", "Store operations that failed.", "operation")
STORE_WRITABLE = _gauge("reminders_store_writable", "0 while the store takes no commit.")
STORE_FULL = _gauge("reminders_store_full", "1 while writes that add to the store are refused.")
VOLUME = Sampled("reminders_store_volume_bytes", "The size of SQLite's volume.")
VOLUME_FREE = Sampled("reminders_store_free_bytes", "What can be added before the store is full.")
STORE_REFUSED = _gauge("reminders_store_refused", "1 while this replica takes its store for the wrong one.")
STORE_RESTORES = _counter("reminders_store_restores_total", "Times that it found an older copy of the store.")
STORE_RESTORED = _gauge("reminders_store_restored", "1 from such a find until someone acknowledges it.")
STORE_RISKS = _gauge("reminders_store_risks", "Ways in which the store may lose acknowledged writes.")
UNREADABLE = _gauge("reminders_unreadable_rows", "Damaged rows that this replica has set aside.")
STATUS_BACKLOG = _gauge("reminders_status_backlog", "Reminder resources whose status is yet to be written.")
WATCH_HEALTHY = _gauge("reminders_watch_healthy", "1 while the API server accepts the watch on Reminders.")
CLOCK_DOUBTED = _gauge("reminders_clock_doubted", "1 while this replica holds firing for its clock's sake.")
CLOCK_SKEW = _gauge("reminders_clock_skew_seconds", "How far its clock is surely ahead of the API server's.")
API_REQUESTS = _counts("reminders_api_requests_total", "Requests to the HTTP API.", "code")
API_CONNECTIONS = _gauge("reminders_api_connections", "Open connections to the HTTP API.")
THROTTLED = Sampled("reminders_kube_throttled_total", "Requests that the API server has answered with 429.")
LOG_DROPPED = Sampled("reminders_log_lines_dropped_total", "Log lines past the limit for their event.")
TASK_RESTARTS = _counter("reminders_task_restarts_total", "Background tasks that died.", "task")
MIGRATION_STEP = _gauge("reminders_migration_step", "1 for the step that a migration is at.", "step")
_rows = _counter("reminders_migration_rows_total", "Rows that a migration has compared or copied.", "action")
MIGRATION_COMPARED, MIGRATION_COPIED = map(_rows.labels, ("compared", "copied"))
