"""Notices a Kafka client that has no broker left to ask.

While every broker is fenced, they answer that the cluster has none. librdkafka may then drop them
all, the bootstrap servers too, and never connect again. It reports no error, so only its
statistics tell, and only a new client helps.
"""

import logging
import re
from collections.abc import Callable
from typing import Any

from bandit_worker.errors import BanditError, Unavailable

log = logging.getLogger(__name__)

_NO_BROKER = "Kafka: no broker is known, as when all were fenced or kafka.bootstrap is malformed"
_INTERVAL_MS = 3000
# The statistics are not parsed, since a quote or a backslash in `client.id` breaks their JSON.
_A_BROKER = re.compile(r'"source": ?"(configured|learned)"')


class Lookout:
    """For clients that are made with `properties()`. Their statistics pile up until a poll."""

    def __init__(self) -> None:
        self.is_stranded = False

    def properties(self) -> dict[str, Any]:
        return {"statistics.interval.ms": _INTERVAL_MS, "stats_cb": self._note}

    def require_a_broker(self) -> None:
        if self.is_stranded:
            raise Unavailable(_NO_BROKER)

    def if_stranded(self, replace_client: Callable[[], None]) -> None:
        """A failure is logged, and the old client's next statistics bring another try."""
        if self.is_stranded:
            self.is_stranded = False
            log.warning("%s; connecting anew", _NO_BROKER)
            try:
                replace_client()
            except BanditError as error:
                log.warning("cannot connect anew, will retry: %s", error)

    def _note(self, statistics: str) -> None:
        self.is_stranded |= not _A_BROKER.search(statistics)
