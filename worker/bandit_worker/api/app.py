"""One process of `serve`: a Ranker, a queue of events, and the routes to them."""

import asyncio
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from bandit_worker.api import metrics
from bandit_worker.api.bodies import Queued, Ranked, RankRequest
from bandit_worker.api.event_queue import EventQueue
from bandit_worker.api.openapi import description
from bandit_worker.api.requests import json_response, post, refusal
from bandit_worker.errors import BanditError, Unavailable
from bandit_worker.events.decoder import KINDS
from bandit_worker.events.messages import Click, Conversion, Impression
from bandit_worker.events.records import Role
from bandit_worker.monitoring.logs import configure_logs
from bandit_worker.offline.model_watch import ModelWatch
from bandit_worker.serving.ids import Id
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings

_FLUSH_S = 20
_POLL_S = 0.1
_MODEL_POLL_S = 1.0
_START_WAIT_S = 3.0  # for the ranking topic, while other processes take the requests
_RANK_REQUEST = msgspec.json.Decoder(RankRequest)
_EVENT = msgspec.json.Decoder(dict[str, Any])
_FIELDS = {
    role: set(event.__struct_fields__)
    for role, event in zip(KINDS, (Impression, Click, Conversion), strict=True)
}


@dataclass(frozen=True)
class Launch:
    """What each process is started with."""

    settings: Settings
    token: bytes = field(repr=False)
    folder: Path  # shared by all of them
    model_files: Mapping[str, Path | None]
    supervisor: int = field(default_factory=os.getpid)

    def app(self) -> Starlette:
        configure_logs(self.settings.log)
        return _Api(self).app


class _Api:
    def __init__(self, launch: Launch) -> None:
        self._launch, settings, token = launch, launch.settings, launch.token
        self._events = EventQueue(settings)
        self._ranker = Ranker.follow(settings, wait=_START_WAIT_S)
        self._models = ModelWatch(self._ranker, **launch.model_files)
        described = description(has_token=bool(token))
        routes = [
            post("/rank", self._rank, HTTPStatus.OK, token),
            *(
                post(f"/{kind}", partial(self._write, role), HTTPStatus.ACCEPTED, token)
                for role, kind in KINDS.items()
            ),
            Route("/readyz", self._readiness),
            Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"]),
            Route("/metrics", self._metrics),
            Route("/openapi.json", json_response(described), methods=["GET"]),
        ]
        handlers = {HTTPException: refusal}
        self.app = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)

    def _rank(self, body: bytes) -> Ranked:
        began_s, asked = time.perf_counter(), _RANK_REQUEST.decode(body)
        ranking = self._ranker.rank(
            str(asked.experiment),
            asked.candidates,
            asked.k,
            segment=asked.segment,
            user=asked.user,
            session=asked.session,
            context=asked.context,
            scores=asked.scores,
            relevance=asked.relevance,
            history=asked.history or (),
            shown=asked.shown or (),
            pinned=_by_slot(asked.pinned) if asked.pinned else None,
            categories=asked.categories,
            at_most=asked.at_most,  # type: ignore[arg-type]
        )
        id_ = ranking.impression_id if asked.impression_id is None else asked.impression_id
        chances: Any = ranking.propensities
        ranked = Ranked(id_, ranking.arms, chances, ranking.policy, ranking.version, ranking.model)
        if asked.with_impression and ranking.arms:
            ranked.impression = ranking.impression(id_)
        if asked.log:
            ranked.error = self._log(ranking.impression(id_))
            ranked.logged = ranked.error is None
        metrics.rank_seconds.observe(time.perf_counter() - began_s)
        return ranked

    def _log(self, impression: dict[str, Any]) -> str | None:
        """Returns why it could not. The caller still has a page to show."""
        if not impression["arms"]:
            return "the list is empty, so there is no impression"
        try:
            self._events.send("impressions", impression)
        except Unavailable as outage:
            return str(outage)
        return None

    def _write(self, role: Role, body: bytes) -> Queued:
        event = _EVENT.decode(body)
        # A misspelt `value` or `arm` would otherwise count as absent.
        if unknown := event.keys() - _FIELDS[role]:
            raise BanditError(f"unknown field {min(unknown)!r}")
        self._events.send(role, event)
        return Queued()

    async def _readiness(self, _request: Request) -> Response:
        """Any process may get the next request, so all must have read the topic."""
        alive_s = time.time() - _START_WAIT_S  # a mark that is older is of one that has ended
        ready = sum(mark.stat().st_mtime > alive_s for mark in self._launch.folder.glob("*.ready"))
        if self._ranker.wait_until_ready(0) and ready >= self._launch.settings.serve.processes:
            return PlainTextResponse("ok\n")
        cause = f"the topic {self._launch.settings.kafka.rankings} has not been read yet\n"
        return PlainTextResponse(cause, HTTPStatus.SERVICE_UNAVAILABLE)

    async def _metrics(self, _request: Request) -> Response:
        text = metrics.exposition(self._ranker.age(), self._ranker.model_ages())
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @asynccontextmanager
    async def _lifespan(self, _app: Starlette) -> AsyncIterator[None]:
        polling = asyncio.create_task(self._poll())
        watching = asyncio.create_task(self._watch_models())
        yield
        polling.cancel()
        watching.cancel()
        self._events.flush(_FLUSH_S)
        self._ranker.close()

    async def _watch_models(self) -> None:
        while True:
            await asyncio.sleep(_MODEL_POLL_S)
            await asyncio.to_thread(self._models.refresh)

    async def _poll(self) -> None:
        while True:
            self._events.poll()
            if self._ranker.wait_until_ready(0):
                (self._launch.folder / f"{os.getpid()}.ready").touch()
            if os.getppid() != self._launch.supervisor:  # it was killed, and the port must be freed
                signal.raise_signal(signal.SIGTERM)
                return
            await asyncio.sleep(_POLL_S)


def _by_slot(pinned: dict[str, Id]) -> dict[int, Id]:
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,8}", slot) for slot in pinned):
        raise BanditError('pinned must map slots to arms, such as {"0": "promo"}')
    return {int(slot): arm for slot, arm in pinned.items()}
