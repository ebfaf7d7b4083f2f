"""The other end of `ReadingAhead`. It ends with its worker, and only then."""

import logging
import os
import pickle
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection
from queue import Queue
from typing import Any, NamedTuple

from bandit_worker.collector import collect_seldom
from bandit_worker.errors import BanditError
from bandit_worker.events.codecs.schemas import Schema, SchemaId
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Refusal
from bandit_worker.kafka.reader import Reader
from bandit_worker.monitoring.logs import configure_logs
from bandit_worker.settings import Settings
from bandit_worker.stream.loop import Reading

log = logging.getLogger(__name__)

_WAIT_S = 0.1
_BYTES_AHEAD = 16 * 2**20  # about what is decoded during one commit


class SchemasWanted(NamedTuple):
    """The worker asks the registry, since it keeps the answers through outages and rebalances."""

    messages: Mapping[SchemaId, int]


class SchemasFound(NamedTuple):
    schemas: Mapping[SchemaId, Schema | Refusal]


def read_ahead(settings: Settings, pipe: Connection) -> None:
    configure_logs(settings.log)
    collect_seldom()
    worker = _WorkerLink(pipe)
    try:
        _read(settings, worker)
    except Exception as error:
        if not isinstance(error, BanditError):
            error.add_note(traceback.format_exc())  # the traceback itself cannot be sent
        worker.post(error)
    threading.Event().wait()


def _read(settings: Settings, worker: "_WorkerLink") -> None:
    kafka = settings.kafka
    roles = kafka.roles_in(kafka.impressions)
    decoder = Decoder(settings, schemas=worker if settings.schema_registry else None)
    reader = Reader(kafka, kafka.impressions)
    while True:
        while not worker.offsets.empty():
            reader.follow(worker.offsets.get())
        batch = reader.read(_WAIT_S)
        if len(batch) or batch.reached:
            decoded = decoder.decode(batch, *roles) if len(batch) else {}
            refused: Any = {n: batch.messages[n] for own in decoded.values() for n in own.refusals}
            # Only dead letters need their messages, which are looked up by number.
            worker.post(Reading(replace(batch, values=(), messages=refused), decoded))


class _WorkerLink:
    """A thread for each direction, so that neither end can block the other."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._outbox: Queue[bytes] = Queue()
        self._unsent_bytes, self._room = 0, threading.Condition()
        self.offsets: Queue[dict[int, int]] = Queue()  # of the partitions to read from now on
        self._answers: Queue[SchemasFound] = Queue()
        for step in (self._send, self._receive):
            threading.Thread(target=_repeat, args=(step,), daemon=True).start()

    def post(self, message: object) -> None:
        """Waits while too much is unsent."""
        data = pickle.dumps(message)
        with self._room:
            self._room.wait_for(lambda: self._unsent_bytes < _BYTES_AHEAD)
            self._unsent_bytes += len(data)
        self._outbox.put(data)

    def find(self, messages: Mapping[SchemaId, int]) -> Mapping[SchemaId, Schema | Refusal]:
        self.post(SchemasWanted(messages))
        return self._answers.get().schemas

    def _send(self) -> None:
        self._pipe.send_bytes(data := self._outbox.get())
        with self._room:
            self._unsent_bytes -= len(data)
            self._room.notify()

    def _receive(self) -> None:
        sent = self._pipe.recv()
        (self._answers if isinstance(sent, SchemasFound) else self.offsets).put(sent)


def _repeat(step: Callable[[], None]) -> None:
    """However it ends, the process ends too, which the worker notices if it is still there."""
    try:
        while True:
            step()
    except (EOFError, OSError):
        pass
    except Exception:
        log.exception("the process that reads the impressions has failed")
    os._exit(0)
