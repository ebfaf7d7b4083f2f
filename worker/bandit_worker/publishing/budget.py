"""How often a ranking may be written. A version is whole, so a large one waits for more news."""

from collections.abc import Collection
from typing import NamedTuple

_BYTES_PER_SECOND = 60_000
_BYTES_PER_EVENT = 2_000  # for each trial and click
_REFRESH_S = 30.0  # for an unchanged experiment, so that its age means something


class _Written(NamedTuple):
    at_s: float
    size: int
    events: int  # that the experiment had by then


class Budget:
    """Each experiment earns bytes with time and with evidence. A version costs as the last did."""

    def __init__(self) -> None:
        self._written: dict[str, _Written] = {}

    def note(self, experiment: str, size: int, events: int, now_s: float) -> None:
        self._written[experiment] = _Written(now_s, size, events)

    def keep(self, experiments: Collection[str]) -> None:
        self._written = {name: last for name, last in self._written.items() if name in experiments}

    def is_stale(self, experiment: str, now_s: float) -> bool:
        last = self._written.get(experiment)
        return last is None or now_s - last.at_s >= _REFRESH_S

    def allows(self, experiment: str, events: int, now_s: float) -> bool:
        if (last := self._written.get(experiment)) is None:
            return True
        earned = (now_s - last.at_s) * _BYTES_PER_SECOND
        return earned + abs(events - last.events) * _BYTES_PER_EVENT >= last.size
