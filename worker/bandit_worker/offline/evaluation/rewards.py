"""The reward model of the doubly robust estimate: a rate for the slot, times the arm's lift.

It is cross-fitted: a trial is judged by a model of the other folds, which never saw its impression.
"""

import numpy as np

from bandit_worker.arrays import Floats, Ints, Rows, flat_index
from bandit_worker.offline.evaluation.traffic import MOST_PLACEMENTS, Traffic

_FOLDS = 4
_PRIOR_CLICKS = 3.0  # a lift stays near 1 until it rests on more clicks than this
_ROUNDS = 5


class RewardModel:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._fold: Ints = (traffic.impressions.lot.astype(np.uint8) % _FOLDS)[traffic.impression]
        _, slots, arms = shape = (_FOLDS, traffic.slots, len(traffic.arm.names))
        self._fold_and_slot = flat_index(self._fold, traffic.slot, (_FOLDS, slots))
        cell = flat_index(self._fold_and_slot, traffic.arm.codes, (_FOLDS * slots, arms))
        self._earning = np.flatnonzero(traffic.reward)
        self._earned = traffic.reward[self._earning].astype(float)
        shown, clicked = _sums(shape, cell), _sums(shape, cell[self._earning], self._earned)
        self.ever_shown = shown.any(axis=0)  # slots x arms
        self._slot_rate, arm_lift = _fit(_other_folds(shown), _other_folds(clicked))

        segments = len(traffic.segment.names)
        self._by_segment = segments > 1 and segments * arms <= MOST_PLACEMENTS
        # segments x folds x arms
        self._lift = self._segment_lifts(arm_lift) if self._by_segment else arm_lift[None]

        best_lift = self._lift.mean(axis=1).max()
        self.best_rates: Floats = np.minimum(
            self._slot_rate.mean(axis=0) * best_lift, traffic.unit.ceiling
        )  # by slot

    def predicted(self, rows: Rows) -> Floats:
        """The reward of what was shown."""
        traffic, model = self._traffic, self._fold[rows]
        if self._by_segment:
            model = flat_index(traffic.segment.codes[rows], model, self._lift.shape[:2])
        lifts = self._lift.reshape(-1, len(traffic.arm.names))
        lift = lifts.take(flat_index(model, traffic.arm.codes[rows], lifts.shape))
        return lift * self._slot_rate.take(self._fold_and_slot[rows])

    def expected(self, rows: Rows, chances: Floats) -> Floats:
        """The reward of a policy with these chances, slots x arms."""
        lift, cell = self._lift, self._fold_and_slot[rows]
        if self._by_segment:
            segment = self._traffic.segment.codes[rows]
            first = segment.min()  # a learning policy asks about one segment at a time
            lift = lift[first : segment.max() + 1]
            cell = flat_index(segment - first, cell, (len(lift), self._slot_rate.size))
        rates: Floats = self._slot_rate * np.einsum("gfa,sa->gfs", lift, chances)
        return rates.take(cell)

    def _segment_lifts(self, arm_lift: Floats) -> Floats:
        traffic = self._traffic
        shape = (len(traffic.segment.names), len(traffic.arm.names))
        cell = flat_index(traffic.segment.codes, traffic.arm.codes, shape)
        lifts = []
        for fold, (slot_rate, lift) in enumerate(zip(self._slot_rate, arm_lift, strict=True)):
            is_other = np.arange(_FOLDS) != fold
            expected = _sums(shape, cell, np.outer(is_other, slot_rate).take(self._fold_and_slot))
            clicks = _sums(
                shape, cell[self._earning], self._earned * (self._fold[self._earning] != fold)
            )
            lifts.append(lift * _shrunk(clicks, expected * lift))
        return np.stack(lifts, axis=1)


def _fit(shown: Floats, clicked: Floats) -> tuple[Floats, Floats]:
    """Folds x slots and folds x arms, fitted in turn: good arms are mostly in good slots."""
    lift: Floats = np.ones((len(shown), shown.shape[2]))
    for _ in range(_ROUNDS):
        slot_rate = clicked.sum(axis=2) / np.maximum(np.einsum("fsa,fa->fs", shown, lift), 1)
        lift = _shrunk(clicked.sum(axis=1), np.einsum("fsa,fs->fa", shown, slot_rate))
    return slot_rate, lift


def _shrunk(clicks: Floats, expected: Floats) -> Floats:
    return (clicks + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS)


def _other_folds(by_fold: Floats) -> Floats:
    others: Floats = by_fold.sum(axis=0) - by_fold
    return others


def _sums(shape: tuple[int, ...], cell: Ints, values: Floats | float = 1.0) -> Floats:
    """As `np.bincount`, which would first copy a narrow index to 64 bits."""
    sums = np.zeros(shape)
    np.add.at(sums.ravel(), cell, values)
    return sums
