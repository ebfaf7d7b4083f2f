"""How often a ranking may be written. A version is whole, so a large one waits for more news."""

from collections.abc import Iterator
from typing import NamedTuple

_BYTES_PER_SECOND = 60_000
_BYTES_PER_EVENT = 2_000  # for each trial and click


class _Written(NamedTuple):
    at_s: float
    size: int
    events: int  # that the experiment had by then


class Budget:
    """Each experiment earns bytes with time and with evidence. A version costs as the last did."""

    def __init__(self) -> None:
        self._written: dict[str, _Written] = {}

    def note(self, experiment: str, size: int, events: int, now_s: float) -> None:
        self.forget(experiment)  # so that they stay in order of time
        self._written[experiment] = _Written(now_s, size, events)

    def forget(self, experiment: str) -> None:
        self._written.pop(experiment, None)

    def oldest_first(self) -> Iterator[tuple[str, float]]:
        """Each experiment, and when it was last written."""
        return ((name, last.at_s) for name, last in self._written.items())

    def allows(self, experiment: str, events: int, now_s: float) -> bool:
        if (last := self._written.get(experiment)) is None:
            return True
        earned = (now_s - last.at_s) * _BYTES_PER_SECOND
        return earned + abs(events - last.events) * _BYTES_PER_EVENT >= last.size
