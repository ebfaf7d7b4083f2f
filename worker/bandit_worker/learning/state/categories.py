"""Some trials' contexts, feature by feature."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from bandit_worker.arrays import Floats, Ints, Labels, distinct
from bandit_worker.events.context import LONGEST_NAME, category

SEGMENT = ""  # the feature under which segments are noted, so that context need not repeat them

_MOST_FEATURES_READ = 64


@dataclass(frozen=True)
class Categories:
    """Trials with the same context and segment are one kind of viewer, and are read once."""

    kind: Ints  # of each trial
    trials: Floats  # of each kind
    features: dict[str, tuple[Ints, list[str | None]]]  # each kind's code, and the codes' values

    @classmethod
    def of(cls, context: Labels, segment: Labels, known: Iterable[str]) -> Categories:
        """`known` features are read first, where there are too many."""
        segments = len(segment.names)
        kinds, kind = distinct(context.codes.astype(np.int64) * segments + segment.codes)
        texts = ",".join(map(context.names.__getitem__, (kinds // segments).tolist()))
        viewers: list[dict[str, Any]] = msgspec.json.decode(f"[{texts}]")
        present = sorted(name for name in set().union(*viewers) if len(name) <= LONGEST_NAME)
        features = {
            name: _categories([viewer.get(name) for viewer in viewers])
            for name in list(dict.fromkeys([*known, *present]))[:_MOST_FEATURES_READ]
            if name != SEGMENT
        }
        features[SEGMENT] = kinds % segments, [name or None for name in segment.names]
        return cls(kind, np.bincount(kind).astype(float), features)


def _categories(found: list[Any]) -> tuple[Ints, list[str | None]]:
    labels = Labels.of(found)
    categories = Labels.of(list(map(category, labels.names)))  # type: ignore[arg-type]
    return categories.codes[labels.codes], list(categories.names)
