"""Reads and decodes the impression topic in a process of its own, so on a second core.

That process holds nothing that matters: what the worker has not committed is simply read again.
"""

import multiprocessing
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from multiprocessing import resource_tracker

from bandit_worker.errors import Unavailable
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.records import Records
from bandit_worker.kafka.reader import Batch
from bandit_worker.settings import Settings
from bandit_worker.stream.loop import Reading
from bandit_worker.stream.reading_process import SchemasFound, SchemasWanted, read_ahead

_WAIT_S = 0.1
_NOTHING = Reading(Batch(**vars(Records.of([], 0, 0)), messages=()), {})


class ReadingAhead:
    def __init__(self, settings: Settings, schemas: Schemas | None) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy other threads' locks
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=read_ahead, args=(settings, other_end), daemon=True)
        with _deaf_to_signals():
            self._process.start()
        other_end.close()
        self._schemas, self._following = schemas, set[int]()

    def read(self, offsets: Mapping[int, int]) -> Reading[Batch]:
        """A batch may still come from a partition that was just left out, and may come again."""
        try:
            if offsets.keys() != self._following:
                self._following = set(offsets)
                self._pipe.send(dict(offsets))
            sent = self._pipe.recv() if self._pipe.poll(_WAIT_S) else _NOTHING
            if isinstance(sent, SchemasWanted):
                assert self._schemas
                self._pipe.send(SchemasFound(self._schemas.find(sent.messages)))
                return _NOTHING
        except (EOFError, OSError):
            raise Unavailable("the process that reads the impressions has ended") from None
        if isinstance(sent, Exception):
            raise sent
        reading: Reading[Batch] = sent
        return reading

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


@contextmanager
def _deaf_to_signals() -> Iterator[None]:
    """A process started within stays so. Ctrl-C reaches the whole group, and is for the worker."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # or the first start would undo the mask
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
