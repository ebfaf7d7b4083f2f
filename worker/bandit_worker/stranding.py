"""Notices a Kafka client that has no broker left to ask.

While every broker is fenced, they answer that the cluster has none. librdkafka then drops them
all, the bootstrap servers too, and never connects again. It reports no error, so only its
statistics tell, and only a new client helps.
"""

from typing import Any

import msgspec

from bandit_worker.errors import Unavailable

NO_BROKERS = "Kafka: the cluster answered that it has no brokers"

_INTERVAL_MS = 3000


class _KnownBroker(msgspec.Struct):
    source: str


class _ClientStatistics(msgspec.Struct):
    brokers: dict[str, _KnownBroker]


class Lookout:
    """For the clients that are made with `properties()`. They must be polled."""

    def __init__(self) -> None:
        self.is_stranded = False

    def properties(self) -> dict[str, Any]:
        return {"statistics.interval.ms": _INTERVAL_MS, "stats_cb": self._note}

    def require_a_broker(self) -> None:
        if self.is_stranded:
            raise Unavailable(NO_BROKERS)

    def _note(self, statistics: str) -> None:
        brokers = msgspec.json.decode(statistics, type=_ClientStatistics).brokers.values()
        self.is_stranded |= not any(each.source in ("configured", "learned") for each in brokers)
