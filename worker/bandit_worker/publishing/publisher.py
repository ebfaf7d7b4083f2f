"""The thread that publishes rankings, in whichever worker holds the lease."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from bandit_worker.errors import Unavailable
from bandit_worker.monitoring.metrics import Metrics
from bandit_worker.publishing.lease import PublisherLease
from bandit_worker.publishing.term import Term
from bandit_worker.publishing.writer import RankingWriter
from bandit_worker.settings import Settings
from bandit_worker.store.database import Database
from bandit_worker.store.leases import Fenced

log = logging.getLogger(__name__)

_TICK_S = 0.2
_RETRY_S = 1.0
_RENEW_S = 2.0


class Publisher:
    def __init__(
        self, settings: Settings, database: Database, metrics: Metrics, holder: str
    ) -> None:
        self.settings = settings  # a term ends when these are replaced
        self._database, self._metrics = database, metrics
        self._lease = PublisherLease(database, holder)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._failure: BaseException | None = None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def raise_failure(self) -> None:
        """A worker whose publisher has died must not look well."""
        if self._failure:
            raise self._failure

    def _run(self) -> None:
        said = None
        while not self._stopping.is_set():
            try:
                if self._lease.take():
                    self._lead()
            except Fenced:
                log.info("a command or another publisher wrote, or the database went back")
            except Unavailable as outage:
                if str(outage) != said:
                    log.warning("cannot publish; will try again: %s", said := str(outage))
            except BaseException as failure:
                self._failure = failure
                break
            self._metrics.show_publisher(None)
            self._stopping.wait(_RETRY_S)
        with suppress(Unavailable):  # the lease then runs out by itself
            self._lease.release()

    def _lead(self) -> None:
        settings = self.settings
        writer = RankingWriter(settings.kafka, self._stopping)
        with closing(writer), self._keeping_the_lease() as renewals:
            term = Term(settings, self._database, self._lease, writer)
            # Stored first, so that the journal stays short even if Kafka never lets us publish.
            term.store()
            writer.open()
            log.info("publishing to %s", settings.kafka.rankings)
            while not renewals.done():
                last = self._stopping.is_set() or self.settings is not settings
                has_more = term.step(last)
                self._metrics.show_publisher(term.status())
                if last:
                    return
                self._stopping.wait(0 if has_more else _TICK_S)
            renewals.result()

    @contextmanager
    def _keeping_the_lease(self) -> Iterator[Future[None]]:
        """In a thread of its own, since loading or publishing a large model outlasts a lease."""
        ended = threading.Event()

        def renew_until_ended() -> None:
            while not ended.wait(_RENEW_S):
                self._lease.renew()

        with ThreadPoolExecutor(1, "lease") as thread:
            try:
                yield thread.submit(renew_until_ended)
            finally:
                ended.set()
