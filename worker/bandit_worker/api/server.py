"""Starts the processes of `serve` on one socket, and keeps them running."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from confluent_kafka import Producer
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from bandit_worker.api.app import Launch
from bandit_worker.errors import BanditError
from bandit_worker.kafka.clients import connect
from bandit_worker.offline.model_watch import ModelWatch
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings
from bandit_worker.settings.secrets import text_of
from bandit_worker.settings.sections import ServeSettings

log = logging.getLogger(__name__)

_OPEN_REQUESTS_S = 5  # what they are given at a shutdown
_KEEP_ALIVE_S = 75  # longer than a usual proxy's, which would otherwise send into a closing socket
_HUNG_S = 30


def serve(settings: Settings, model_files: Mapping[str, Path | None] = {}) -> None:
    """Returns after SIGTERM or Ctrl-C. `model_files` are `ModelWatch`'s arguments."""
    token = text_of(settings.serve.token, "serve.token").strip().encode()
    # Here a mistake in these is one line, and not a traceback from each process.
    ModelWatch(Ranker(), **model_files)
    if not settings.kafka.msk_iam_region:
        connect(Producer, settings.kafka, {}, {})
    with _listen(settings.serve, bool(token)) as listener, TemporaryDirectory() as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        launch = Launch(settings, token, Path(folder), model_files)
        supervisor = Multiprocess(server_config(launch.app, settings.serve.processes), [listener])
        log.info("listening on %s port %d", *listener.getsockname()[:2])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise BanditError("a process could not start; the log says why")


def server_config(make_app: Callable[[], Any], processes: int) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=processes,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_OPEN_REQUESTS_S,
        timeout_worker_healthcheck=_HUNG_S,
    )


def _listen(settings: ServeSettings, has_token: bool) -> socket.socket:
    host, _, port = settings.listen.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host.strip("[]"), port, family, socket.SOCK_STREAM)[0][4]
        if not (has_token or ipaddress.ip_address(address[0]).is_loopback):
            cause = f"serve.listen is {settings.listen}, which other machines may reach"
            raise BanditError(f"{cause}: set serve.token")
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = f"cannot use {settings.listen}: {error.strerror}"
        raise BanditError(f"setting serve.listen: {cause}") from None
