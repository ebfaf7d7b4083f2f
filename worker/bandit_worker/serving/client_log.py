"""librdkafka's log, kept from flooding a service's own."""

import logging
import math
import time

_QUIET_SECONDS = 10


class ClientLog:
    """While a broker is away, each client reports several times a second that it failed."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._failure_told_at = -math.inf

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        if facility == "FAIL":
            if (now := time.monotonic()) - self._failure_told_at < _QUIET_SECONDS:
                return
            self._failure_told_at = now
        self._log.log(level, template, facility, client, text)
