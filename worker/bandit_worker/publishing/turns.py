"""Whose turn it is to be published. Those with news come first, and idle ones cost little."""

from collections.abc import Callable, Iterable
from itertools import islice

from bandit_worker.publishing.budget import Budget

_PER_TURN = 100  # a quarter of a second's work, if they are small
_REFRESH_S = 30.0  # for an unchanged experiment, so that its age means something
_REFRESHES_PER_S = 5


class Turns:
    def __init__(self, unpublished: Iterable[str], now_s: float) -> None:
        """`unpublished` are those that a predecessor may have left out of date."""
        self.budget = Budget()
        self._news: dict[str, None] = {}
        self._unpublished = dict.fromkeys(unpublished)
        self._refreshes, self._counted_at_s = 0.0, now_s

    @property
    def waiting(self) -> int:
        return len(self._news) + len(self._unpublished)

    def add_news(self, experiments: Iterable[str]) -> None:
        """One that is waiting already keeps its place."""
        self._news |= dict.fromkeys(experiments)

    def next(self, all_news: bool = False) -> list[str]:
        turn = [*islice(self._news, None if all_news else _PER_TURN)]
        turn += islice(self._unpublished, max(_PER_TURN - len(turn), _PER_TURN // 10))
        for name in turn:
            self._news.pop(name, None)
            self._unpublished.pop(name, None)
        return turn

    def to_refresh(self, has_aged: Callable[[str], bool], now_s: float) -> list[str]:
        """Where there are too many to refresh in time, the oldest are, in groups."""
        earned = (now_s - self._counted_at_s) * _REFRESHES_PER_S
        self._refreshes, self._counted_at_s = min(self._refreshes + earned, _PER_TURN), now_s
        oldest = islice(self.budget.oldest_first(), _PER_TURN // 4)
        due = [name for name, at_s in oldest if now_s - at_s >= _REFRESH_S or has_aged(name)]
        if len(due) > self._refreshes:
            return []
        self._refreshes -= len(due)
        return due
