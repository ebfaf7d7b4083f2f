"""Which experiments have series of their own, where there are more than `metrics.experiments`."""

import time
from collections.abc import Callable

_IDLE_S = 300.0


class Seats:
    """A seat is given up only after a silence, so that series outlast many scrapes."""

    def __init__(self, most: int, on_leaving: Callable[[str], object]) -> None:
        self._most, self._on_leaving = most, on_leaving
        self._busy_at_s: dict[str, float] = {}  # the idlest first

    def take(self, experiment: str, is_busy: bool = True) -> bool:
        """Returns whether it has one. One that is not busy gets only a free one."""
        seats, now_s = self._busy_at_s, time.monotonic()
        if not is_busy:
            if experiment not in seats and len(seats) < self._most:
                self._busy_at_s = {experiment: now_s - _IDLE_S} | seats
            return experiment in self._busy_at_s
        if experiment not in seats and len(seats) >= self._most:
            idlest = next(iter(seats))
            if now_s - seats[idlest] < _IDLE_S:
                return False
            self.leave(idlest)
        seats.pop(experiment, None)
        seats[experiment] = now_s
        return True

    def leave(self, experiment: str) -> None:
        if self._busy_at_s.pop(experiment, None) is not None:
            self._on_leaving(experiment)
