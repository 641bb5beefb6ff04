"""The one place where the operator's parts are put together, each after those that it uses."""

import asyncio
import logging
import re
import secrets
import signal
import socket
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import aiohttp

from reminders import metrics
from reminders.api.batch_handlers import BatchHandlers
from reminders.api.forwarding import Forwarder
from reminders.api.ledger_handlers import LedgerHandlers
from reminders.api.listener import Listener
from reminders.api.pool_handlers import PoolHandlers
from reminders.api.reminder_handlers import ReminderHandlers
from reminders.api.server import Api
from reminders.app.gauges import connect_gauges
from reminders.app.health import OperatorHealth
from reminders.app.lifecycle import Lifecycle
from reminders.app.settings import Settings
from reminders.delivery.connections import Connections
from reminders.delivery.keyring import Keyring
from reminders.delivery.sender import HttpSender
from reminders.engine.engine import Engine, EngineSettings
from reminders.engine.pools import Pools
from reminders.engine.trimmer import LedgerBounds
from reminders.kube.client.access import Access
from reminders.kube.client.api import KubeClient
from reminders.kube.client.clock import CheckedClock
from reminders.kube.client.informer import Informer
from reminders.kube.election.elector import Elector
from reminders.kube.election.membership import Membership, Replica
from reminders.kube.election.peer_probe import PeerProbe, who_is_at
from reminders.kube.installation.format_gate import FormatGate
from reminders.kube.installation.root_key import RootKey
from reminders.kube.installation.store_guard import StoreGuard
from reminders.kube.installation.store_record import StoreRecords
from reminders.kube.pools.controller import PoolController
from reminders.kube.reminders.admission import ClusterAdmission
from reminders.kube.reminders.cache import ReminderCache
from reminders.kube.reminders.controller import ReminderController
from reminders.kube.reminders.namespaces import Namespaces
from reminders.kube.watcher import Watcher
from reminders.migration.configured import ConfiguredStore
from reminders.protocol.tls import client_context
from reminders.service.bulk import BulkService
from reminders.service.ledger import LedgerService
from reminders.service.reminders import ReminderService
from reminders.stores.base import FORMAT
from reminders.stores.risks import RiskMonitor
from reminders.tasks import Supervisor

log = logging.getLogger(__name__)


async def serve(settings: Settings, store: ConfiguredStore) -> None:
    """Run until SIGTERM or SIGINT, and then hand over."""
    clock = CheckedClock()
    async with (
        KubeClient(clock=clock) as client,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as peers,
    ):
        await _run(settings, store, clock, client, peers)
    log.info("stopped")


async def _run(
    settings: Settings,
    store: ConfiguredStore,
    clock: CheckedClock,
    client: KubeClient,
    peers: aiohttp.ClientSession,
) -> None:
    service_id, tls, stopping = settings.service_id, settings.tls, asyncio.Event()
    supervisor = Supervisor(lambda task: metrics.TASK_RESTARTS.labels(task).inc())
    watcher = Watcher(client, reclaim_signals=partial(_stop_on_signals, stopping))

    def leading() -> bool:
        """The one reference upwards: only a replica whose other parts are ready is elected."""
        return elector.leading

    # The installation: its replicas, its key and its store.
    host = socket.gethostname()
    identity = f"{re.sub('[^a-z0-9]+', '-', host.lower())[:63]}-{secrets.token_hex(4)}".lstrip("-")
    me = Replica(identity, host, str(settings.advertise), format=FORMAT)
    membership = Membership(client, me, service_id=service_id, duration=settings.lease_duration, clock=clock)
    keyring, root_key = Keyring(), RootKey(client, namespace=client.namespace, service_id=service_id)
    records = StoreRecords(client, namespace=client.namespace, service_id=service_id)
    guard = StoreGuard(store, records, membership, clock=clock, leading=leading)
    risks = RiskMonitor(store)

    # What the cluster holds.
    cache = ReminderCache(client, namespaces=settings.namespaces, clock=clock)
    namespaces = Namespaces(client, watched=settings.namespaces)
    admission, pools = ClusterAdmission(cache, namespaces), Pools()
    pool_controller = PoolController(
        client,
        pools,
        namespaces=settings.namespaces,
        allow_host_network=settings.allow_host_network,
        leading=leading,
        clock=clock,
        start_watch=lambda informer: supervisor.spawn(partial(watcher.watch, informer)),
    )
    informers: list[Informer[Any]] = [*cache.informers.values(), *pool_controller.informers.values()]

    # Firing.
    connections = Connections()
    sender = HttpSender(service_id=service_id, keyring=keyring, connections=connections)
    engine = Engine(
        EngineSettings(
            identity=identity,
            read_ahead_every=settings.read_ahead_every,
            drain_timeout=settings.drain_timeout,
            memory_budget=settings.memory_budget,
            ledger=LedgerBounds(
                history=settings.history, dead_letters=settings.dead_letters, size=settings.history_size
            ),
            namespace_concurrency=settings.namespace_concurrency,
            namespace_rate=settings.namespace_rate,
        ),
        store=store,
        pools=pools,
        sender=sender,
        clock=clock,
        on_fence_went_back=guard.note_fence_went_back,
        replicas=membership,
        admission=admission,
    )
    controller = ReminderController(
        client,
        engine,
        cache=cache,
        namespaces=namespaces,
        admission=admission,
        pools=pools,
        status_rate=settings.status_rate,
    )

    # This replica's share of the work.
    health = OperatorHealth(
        identity,
        supervisor,
        engine,
        guard,
        keyring,
        listed=lambda: cache.listed and namespaces.listed and pool_controller.listed,
    )
    gate = FormatGate(
        store,
        membership,
        could_take_over=lambda: not (stopping.is_set() or health.why_unready() or clock.doubt()),
    )
    lifecycle = Lifecycle(store, engine, clock, membership, health, gate, risks, sender.silent_pods, stopping)
    elector: Elector = Elector(client, membership, on_share=lifecycle.take_share)
    # For calls to other replicas. With no CA, the certificate that they all share vouches for itself.
    trust = client_context(cafile=tls.ca or tls.certificate) if tls else None
    server_name = tls.server_name if tls else None
    probe = PeerProbe(membership, partial(who_is_at, session=peers, tls=trust, server_name=server_name))

    # The port: the API, the probes and the metrics.
    forwarder = Forwarder(
        engine,
        peers,
        address_of=membership.address_of,
        tls=trust,
        server_name=server_name,
    )
    service = ReminderService(
        engine, pools, namespaces.uid_of, before_acknowledging=guard.record_api_reminder
    )
    handlers = ReminderHandlers(service, BulkService(engine, namespaces.uid_of), forwarder, clock).by_route
    handlers |= BatchHandlers(service, forwarder).by_route
    handlers |= LedgerHandlers(LedgerService(engine, namespaces.uid_of), forwarder, clock).by_route
    handlers |= PoolHandlers(pools=pools, keyring=keyring).by_route
    api = Api(handlers, access=Access(client, clock), health=health, watches=namespaces.watches)
    listener = Listener(api, *settings.listen, certificate=(tls.certificate, tls.key) if tls else None)
    connect_gauges(
        store, engine, controller, pool_controller, listener, client, elector, guard, clock, informers
    )

    _stop_on_signals(stopping)
    async with AsyncExitStack() as stack:
        # Undone in reverse, so that no request outlasts the store.
        stack.push_async_callback(store.close)
        stack.push_async_callback(guard.record_last_writes)
        await stack.enter_async_context(listener)
        log.info("started", extra={"identity": identity, "listen": str(settings.listen)})
        try:
            if not await lifecycle.open_store():
                return
            supervisor.start(
                *engine.services,
                *controller.services,
                *store.usage.services,
                *(partial(watcher.watch, each) for each in (*informers, *namespaces.informers.values())),
                partial(watcher.watch, membership.informer, silence=membership.timing.disconnected_after),
                partial(membership.keep_renewing, lifecycle.describe),
                lifecycle.keep_following_migrations,
                pool_controller.keep_routing,
                pool_controller.keep_publishing,
                guard.keep_checking,
                gate.upgrade_when_alone,
                risks.keep_asking,
                elector.keep_campaigning,
                probe.keep_probing,
                connections.keep_closing_idle,
                listener.keep_certificate_fresh,
                partial(root_key.keep_loading, keyring),
            )
            await stopping.wait()
            await lifecycle.hand_over(elector)
        finally:
            await engine.stop()
            await supervisor.stop()
            await membership.delete()


def _stop_on_signals(stopping: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
