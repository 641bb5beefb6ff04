"""The routes about reminders. Each parses its request, and has the service do it where the owner is."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from reminders.api.forwarding import Forwarder
from reminders.api.replies import reply
from reminders.api.request import ApiRequest, Handler
from reminders.engine.ports import Clock
from reminders.model.edits import Action
from reminders.model.parsing import validate
from reminders.model.spec import decode_spec
from reminders.protocol import routes
from reminders.protocol.documents import Count
from reminders.protocol.filters import parse_survey
from reminders.protocol.operations import Selection
from reminders.protocol.routes import DEFAULT_PAGE, MAX_PAGE, Route
from reminders.protocol.terms import terms_in
from reminders.service.bulk import BulkService
from reminders.service.partitions import AtOwner
from reminders.service.reminders import ReminderService


class ReminderHandlers:
    def __init__(
        self, service: ReminderService, bulk: BulkService, forwarder: Forwarder, clock: Clock
    ) -> None:
        self._service = service
        self._forwarder = forwarder
        self._clock = clock
        self.by_route: dict[Route, Handler] = {
            routes.SCHEDULE: self._schedule,
            routes.GET: self._get,
            routes.CANCEL: self._cancel,
            **{route: partial(self._steer, action) for action, route in routes.STEER.items()},
            routes.LIST_ACTOR: self._list,
            routes.LIST_NAMESPACE: self._list,
            routes.CANCEL_ACTOR: partial(self._edit_all, bulk.cancel),
            routes.CANCEL_NAMESPACE: partial(self._edit_all, bulk.cancel),
            routes.ADOPT: partial(self._edit_all, bulk.adopt),
            routes.PURGE: partial(self._edit_all, bulk.purge),
            routes.FORECAST: self._forecast,
            routes.LOCATE: self._locate,
        }

    async def _schedule(self, request: ApiRequest) -> web.Response:
        spec = validate(decode_spec(request.body), self._clock.now())
        terms = terms_in(request.http.headers)

        async def work() -> web.Response:
            reminder, created = await self._service.schedule(request.key, spec, terms)
            return reply(reminder, 201 if created else 200)

        return await self._forwarder.at_owner_of_key(request, work)

    async def _get(self, request: ApiRequest) -> web.Response:
        return reply(await self._service.get(request.key))

    async def _cancel(self, request: ApiRequest) -> web.Response:
        async def work() -> web.Response:
            await self._service.cancel(request.key)
            return web.Response(status=204)

        return await self._forwarder.at_owner_of_key(request, work)

    async def _steer(self, action: Action, request: ApiRequest) -> web.Response:
        async def work() -> web.Response:
            return reply(await self._service.steer(request.key, action))

        return await self._forwarder.at_owner_of_key(request, work)

    async def _list(self, request: ApiRequest) -> web.Response:
        limit, cursor = request.number("limit", low=1, high=MAX_PAGE), request.query.get("continue")
        selection = request.selection_at(self._clock.now())
        return reply(await self._service.list_page(selection, limit=limit or DEFAULT_PAGE, cursor=cursor))

    async def _forecast(self, request: ApiRequest) -> web.Response:
        survey = parse_survey(request.namespace, request.query, now=self._clock.now())
        return reply(await self._service.forecast(survey))

    async def _locate(self, request: ApiRequest) -> web.Response:
        return reply(
            await self._service.locate(request.namespace, request.parts["type"], request.parts["id"])
        )

    async def _edit_all(
        self, edit_all: Callable[[Selection, AtOwner], Awaitable[int]], request: ApiRequest
    ) -> web.Response:
        at_owner = partial(self._forwarder.count_at_owner, request)
        return reply(Count(await edit_all(request.selection, at_owner)))
