"""When to do a recurring job, so that it never takes more than its share of the time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from bandit_worker.clock import SYSTEM_CLOCK, Clock


class Cadence:
    def __init__(
        self, every_s: float, share: float, longest_s: float = math.inf, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        """The job is due at once, then `every_s` after it last ended, or later if it is slow."""
        self._every_s, self._longest_s, self._now_s = every_s, longest_s, clock.elapsed_s
        self._rest_per_second = 1 / share - 1
        self._due_at = -math.inf

    def due(self) -> bool:
        return self._now_s() >= self._due_at

    def put_off(self, seconds: float) -> None:
        self._due_at = self._now_s() + seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        began_s = self._now_s()
        yield
        rest_s = (self._now_s() - began_s) * self._rest_per_second
        self._due_at = self._now_s() + min(max(self._every_s, rest_s), self._longest_s)
