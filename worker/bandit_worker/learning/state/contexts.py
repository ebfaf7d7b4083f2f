"""Trials and clicks for each arm and each common value of a context's features."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from bandit_worker.arrays import Floats, Ints, Labels, Mask, distinct, sum_by
from bandit_worker.events.context import category
from bandit_worker.learning.state.buckets import PERIOD, STEADY
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.history import History, Sums, Weighed
from bandit_worker.learning.state.keys import ABSENT

SEGMENT = ""  # the feature under which segments are noted, so that context need not repeat them
CLICKS, EXPOSURE = range(2)  # the kinds of sum

# A cell is an arm and a column. The first two count every trial that has a context: by its weight
# alone, and as the values do. The third takes whichever values have no column.
WEIGHED, ALL, OTHER, FIRST_VALUE = range(4)
COLUMNS = 256

_MOST_FEATURES = 24
_MOST_VALUES_PER_FEATURE = 64
_RAREST_SHARE = 0.002


@dataclass
class Contexts:
    features: list[str] = field(default_factory=list)  # of each value
    values: list[str] = field(default_factory=list)
    together: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # trials, by two columns
    history: History = field(default_factory=History)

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

    def read(self, context: Labels, segment: Labels, shown: bool) -> Ints:
        """Features x trials: each value's column. Only trials that are `shown` bring new values."""
        segments = len(segment.names)
        kinds, kind = distinct(context.codes.astype(np.int64) * segments + segment.codes)
        texts = ",".join(map(context.names.__getitem__, (kinds // segments).tolist()))
        viewers: list[dict[str, Any]] = msgspec.json.decode(f"[{texts}]")
        trials = np.bincount(kind).astype(float)
        features = [*self.features, SEGMENT, *sorted(set().union(*viewers) if shown else ())]
        found = np.full((0, len(kinds)), OTHER)
        for feature in dict.fromkeys(features):
            if len(found) == _MOST_FEATURES:
                break
            if feature == SEGMENT:
                codes, values = kinds % segments, [name or None for name in segment.names]
            else:
                codes, values = _categories([viewer.get(feature) for viewer in viewers])
            if shown:
                self._enrol(feature, values, sum_by(codes, trials, len(values)))
            if known := self.columns.get(feature):
                found = np.vstack([found, np.array([known.get(v, OTHER) for v in values])[codes]])
        if shown:
            self._note_company(found, trials)
        return found[:, kind]

    def add(
        self, kind: int, trials: Weighed, columns: Ints, exposure: Floats, now: Present
    ) -> None:
        """`columns` is what `read` gave."""
        buckets, moved = trials.buckets.merged(*trials.buckets.spans(now.clock_us, PERIOD, STEADY))
        # Numbered densely at each step, which spares a sort.
        arms = int(trials.arm.max()) + 1
        pairs, pair = distinct(moved[trials.bucket] * arms + trials.arm)
        entries, entry = distinct((pair * self.width + columns).ravel())
        pair_of, column = np.divmod(entries, self.width)
        every = np.arange(len(pairs))
        bucket, arm = np.divmod(pairs[np.concatenate([every, every, pair_of])], arms)
        column = np.concatenate([np.repeat([WEIGHED, ALL], len(pairs)), column])
        values = np.zeros((kind + 1, len(arm)))
        values[kind] = np.concatenate(
            [
                np.bincount(pair, trials.weight),
                np.bincount(pair, exposure),
                sum_by(entry, np.tile(exposure, len(columns)), len(entries)),
            ]
        )
        self.history.add(Sums(buckets, bucket, arm * COLUMNS + column, values), now, STEADY, PERIOD)

    def keep_arms(self, new_arm: Ints) -> None:
        """`new_arm` is each arm's new number, or ABSENT."""
        self.history.renumber(lambda cell: _cells(new_arm[cell // COLUMNS], cell % COLUMNS))

    def make_room(self, now: Present) -> None:
        """Where no more values fit, the rare ones go. Ids would otherwise keep every column."""
        sums = self.history.sums()
        faded = sums.kind(EXPOSURE) * now.fading(sums.buckets.mean_us)[sums.bucket]
        trials = sum_by(sums.cell % COLUMNS, faded, self.width)
        kept = trials >= _RAREST_SHARE * trials[ALL]
        kept[:FIRST_VALUE] = True
        kept[FIRST_VALUE:] |= np.array([self._room(name) > 0 for name in self.features], bool)
        if not kept.all():
            self._keep_columns(kept)

    def _room(self, feature: str) -> int:
        own = len(self.columns.get(feature, ()))
        return min(_MOST_VALUES_PER_FEATURE - own, COLUMNS - self.width)

    def _enrol(self, feature: str, values: list[str | None], trials: Floats) -> None:
        new: Counter[str] = Counter()
        for code in np.flatnonzero(trials >= _RAREST_SHARE * trials.sum()).tolist():
            if (value := values[code]) is not None and value not in self.columns.get(feature, ()):
                new[value] += trials[code]
        for value, _ in new.most_common(self._room(feature)):
            self.columns[feature][value] = self.width
            self.features.append(feature)
            self.values.append(value)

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


def _categories(found: list[Any]) -> tuple[Ints, list[str | None]]:
    """Each value's code, and the distinct categories."""
    labels = Labels.of(found)
    categories = Labels.of(list(map(category, labels.names)))  # type: ignore[arg-type]
    return categories.codes[labels.codes], list(categories.names)


def _cells(arm: Ints, column: Ints) -> Ints:
    return np.where((arm == ABSENT) | (column == ABSENT), ABSENT, arm * COLUMNS + column)
