"""Trials and clicks for each arm and each common value of a context's features."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, distinct, sum_by
from bandit_worker.events.keys import hash_texts
from bandit_worker.learning.state.buckets import PERIOD, STEADY
from bandit_worker.learning.state.busiest import BusiestKeys
from bandit_worker.learning.state.categories import SEGMENT, Categories
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.history import History, Sums, Weighed
from bandit_worker.learning.state.keys import ABSENT

CLICKS, EXPOSURE = range(2)  # the kinds of sum

# A cell is an arm and a column. The first two count every trial that has a context: by its weight
# alone, and as the values do. The third takes whichever values have no column.
WEIGHED, ALL, OTHER, FIRST_VALUE = range(4)
COLUMNS = 256

_MOST_FEATURES = 24
_MOST_VALUES_PER_FEATURE = 64
_RAREST_SHARE = 0.002
_FEWEST_LISTS = 20


@dataclass
class Contexts:
    features: list[str] = field(default_factory=list)  # of each value
    values: list[str] = field(default_factory=list)
    together: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # trials, by two columns
    history: History = field(default_factory=History)
    newcomers: BusiestKeys = field(default_factory=BusiestKeys)  # trials of values with no column

    @cached_property
    def columns(self) -> defaultdict[str, dict[str | None, int]]:
        """By feature and value."""
        columns: defaultdict[str, dict[str | None, int]] = defaultdict(dict)
        for place, (feature, value) in enumerate(zip(self.features, self.values, strict=True)):
            columns[feature][value] = FIRST_VALUE + place
        return columns

    @property
    def width(self) -> int:
        return FIRST_VALUE + len(self.values)

    def enrol(self, found: Categories, list_length: float, now: Present) -> None:
        """Gives columns to the values that have become common. Ids never do, and are not kept."""
        new, trials = [(SEGMENT, "")], [found.trials.sum()]  # no segment's name, so all trials
        for feature, (codes, values) in found.features.items():
            known, own = self.columns.get(feature, {}), sum_by(codes, found.trials, len(values))
            for code in np.argsort(-own)[: _MOST_VALUES_PER_FEATURE * 2].tolist():
                if (value := values[code]) is not None and value not in known:
                    new.append((feature, value))
                    trials.append(own[code])
        keys = hash_texts([f"{feature}\0{value}" for feature, value in new]).astype(np.uint32)
        self.newcomers.add(keys, np.array(trials), now.watermark_us)
        counts = self.newcomers.of(keys)
        least = max(_FEWEST_LISTS * list_length, _RAREST_SHARE * counts[0])
        for place in 1 + np.argsort(-counts[1:], kind="stable"):
            feature, value = new[place]
            if counts[place] >= least and self._has_room(feature):
                self.columns[feature][value] = self.width
                self.features.append(feature)
                self.values.append(value)

    def add(
        self, kind: int, trials: Weighed, found: Categories, exposure: Floats, now: Present
    ) -> None:
        columns = np.full((0, len(found.trials)), OTHER)  # features x kinds of viewer
        for feature, (codes, values) in found.features.items():
            if known := self.columns.get(feature):
                own = np.array([known.get(value, OTHER) for value in values])
                columns = np.vstack([columns, own[codes]])
        if kind == EXPOSURE:
            self._note_company(columns, found.trials)
        columns = columns[:, found.kind]
        buckets, moved = trials.buckets.merged(*trials.buckets.spans(now.clock_us, PERIOD, STEADY))
        # Numbered densely at each step, which spares a sort.
        arms = int(trials.arm.max()) + 1
        pairs, pair = distinct(moved[trials.bucket] * arms + trials.arm)
        entries, entry = distinct((pair * self.width + columns).ravel())
        pair_of, column = np.divmod(entries, self.width)
        every = np.arange(len(pairs))
        bucket, arm = np.divmod(pairs[np.concatenate([every, every, pair_of])], arms)
        column = np.concatenate([np.repeat([WEIGHED, ALL], len(pairs)), column])
        sums = np.zeros((kind + 1, len(arm)))
        sums[kind] = np.concatenate(
            [
                np.bincount(pair, trials.weight),
                np.bincount(pair, exposure),
                sum_by(entry, np.tile(exposure, len(columns)), len(entries)),
            ]
        )
        self.history.add(Sums(buckets, bucket, arm * COLUMNS + column, sums), now, STEADY, PERIOD)

    def keep_arms(self, new_arm: Ints) -> None:
        """`new_arm` is each arm's new number, or ABSENT."""
        self.history.renumber(lambda cell: _cells(new_arm[cell // COLUMNS], cell % COLUMNS))

    def make_room(self, now: Present) -> None:
        """Where no more values fit, the rare ones go."""
        sums = self.history.sums()
        faded = sums.kind(EXPOSURE) * now.fading(sums.buckets.mean_us)[sums.bucket]
        trials = sum_by(sums.cell % COLUMNS, faded, self.width)
        kept = trials >= _RAREST_SHARE * trials[ALL]
        kept[:FIRST_VALUE] = True
        kept[FIRST_VALUE:] |= np.array([self._has_room(name) for name in self.features], bool)
        if not kept.all():
            self._keep_columns(kept)

    def _has_room(self, feature: str) -> bool:
        own = len(self.columns.get(feature, ()))
        is_admitted = own > 0 or len(self.columns) < _MOST_FEATURES
        return is_admitted and own < _MOST_VALUES_PER_FEATURE and self.width < COLUMNS

    def _note_company(self, columns: Ints, trials: Floats) -> None:
        width, weights = self.width, np.tile(trials, len(columns))
        self.together = np.pad(self.together, (0, width - len(self.together)))
        for own in columns:
            pairs = (own * width + columns).ravel()
            self.together += sum_by(pairs, weights, width**2).reshape(width, width)

    def _keep_columns(self, kept: Mask) -> None:
        self.features = list(compress(self.features, kept[FIRST_VALUE:]))
        self.values = list(compress(self.values, kept[FIRST_VALUE:]))
        self.together = self.together[np.ix_(kept, kept)]
        vars(self).pop("columns", None)
        column = np.where(kept, np.cumsum(kept) - 1, ABSENT)
        self.history.renumber(lambda cell: _cells(cell // COLUMNS, column[cell % COLUMNS]))


def _cells(arm: Ints, column: Ints) -> Ints:
    return np.where((arm == ABSENT) | (column == ABSENT), ABSENT, arm * COLUMNS + column)
