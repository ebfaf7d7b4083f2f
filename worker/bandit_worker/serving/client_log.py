"""librdkafka's log, for a service whose own log should outlast an outage."""

import logging
import math
import time

_QUIET_SECONDS = 60


class ClientLog:
    """While a broker is away, each client reports several times a second that it failed."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._told_at: dict[str, float] = {}

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        if facility == "FAIL":
            cause, now = text.partition(" (after ")[0], time.monotonic()
            if now - self._told_at.get(cause, -math.inf) < _QUIET_SECONDS:
                return
            self._told_at[cause] = now
        self._log.log(level, template, facility, client, text)
