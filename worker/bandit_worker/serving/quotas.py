"""The most arms of one category that a list may have.

Every slate is cut down before one is drawn, so propensities remain plain counts.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bandit_worker.arrays import Ints
from bandit_worker.errors import BanditError
from bandit_worker.serving.ids import Id, candidate_names, listed, optional_id, required_id

AtMost = int | Mapping[Id, int]

_UNLIMITED = 2**31 - 1


@dataclass(frozen=True)
class Quotas:
    """It is hashable, as part of what a cached offer is for."""

    categories: tuple[int, ...]  # a number for each candidate
    room: tuple[int, ...]  # by category, besides its pinned arms

    @classmethod
    def read(
        cls,
        categories: Iterable[Id | None] | None,
        at_most: AtMost | None,
        offered: Sequence[Id],
        pinned: Sequence[str],
    ) -> Self | None:
        if categories is None:
            if at_most is not None:
                raise BanditError("at_most needs categories, one for each candidate")
            return None
        ids = [optional_id(value, "categories") for value in listed(categories, "categories")]
        if isinstance(categories, Mapping) or len(ids) != len(offered):
            raise BanditError(
                f"categories must list one, or None, for each of the {len(offered)} candidates"
            )
        numbers: dict[str | None, int] = {None: 0}
        numbered = [numbers.setdefault(c if c is None else str(c), len(numbers)) for c in ids]
        names = [*map(str, numbers)]
        room = [_UNLIMITED, *_limits(1 if at_most is None else at_most, names[1:])]
        arms = candidate_names(offered) if pinned else []
        for category in (numbered[arms.index(arm)] for arm in pinned if arm in arms):
            room[category] -= 1
            if room[category] < 0:
                raise BanditError(f"pinned has more of {names[category]!r:.80} than at_most allows")
        return cls(tuple(numbered), tuple(room))

    def has_room(self, place: int) -> bool:
        return self.room[self.categories[place]] > 0

    def cut(self, orders: Ints, places: Sequence[int], slots: int) -> Ints:
        """From each order of all the candidates at `places`, the first that fit.

        Every row keeps equally many, since it has the same arms.
        """
        categories = np.array(self.categories)[places]
        grouped = np.sort(categories)
        fits = np.arange(len(grouped)) - grouped.searchsorted(grouped) < np.take(self.room, grouped)
        by_category = categories[orders].argsort(axis=1, kind="stable")
        return np.take_along_axis(orders, np.sort(by_category[:, fits], axis=1)[:, :slots], axis=1)


def _limits(at_most: AtMost, categories: list[str]) -> list[int]:
    if not isinstance(at_most, Mapping):
        return [_count(at_most)] * len(categories)
    given = {str(required_id(name, "at_most")): _count(most) for name, most in at_most.items()}
    return [given.get(category, _UNLIMITED) for category in categories]


def _count(most: object) -> int:
    if type(most) is bool or not isinstance(most, int | np.integer) or most < 0:
        raise BanditError(f"at_most takes whole numbers from 0, not {most!r:.80}")
    return min(int(most), _UNLIMITED)
