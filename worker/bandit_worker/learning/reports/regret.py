"""Estimated regret: what the best arms would have earned toward the goal, less what is expected."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bandit_worker.arrays import Floats, Ints, Rows, distinct, groups
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.state.cells import SLOT_STARTS, Places

_DRAWS = 48
_CONTENDERS = 200
_BUSIEST_KINDS = 16  # of viewer; the others are taken to lose as much a trial


def expected_regret(
    estimates: Estimates, trials: Floats, on_offer: Ints, rng: np.random.Generator
) -> float:
    """For `trials` in each cell, against the best arms among the rows `on_offer`."""
    cells = np.flatnonzero(trials > 0)
    if len(cells) == 0 or (estimates.worth is None and estimates.settings.goal != "clicks"):
        return 0.0
    places, trials = estimates.places[cells], trials[cells]
    seen = estimates.slot_weights[places.slot]
    rank = SLOT_STARTS[places.slot] - SLOT_STARTS[estimates.places.slot.min()]
    arms, place = distinct(np.concatenate([places.arm, on_offer]))
    arm = place[: len(places)]

    lost = counted = 0.0
    for rates, rows, own in islice(_kinds_of_viewer(estimates, places, trials), _BUSIEST_KINDS):
        lost += _lost(estimates.rewards(rates)[arms], arm[rows], rank[rows], own * seen[rows], rng)
        counted += own.sum()
    return float(estimates.scale * lost * trials.sum() / counted)


def _kinds_of_viewer(
    estimates: Estimates, places: Places, trials: Floats
) -> Iterator[tuple[Rates, Rows, Floats]]:
    """Busiest first: every arm's rate among them, and their cells and trials.

    They are told apart by the segment or by one feature of the context, whichever tells more.
    """
    tastes, contexts = estimates.tastes, estimates.corrections.contexts
    feature = max(estimates.features, key=lambda feature: feature.tastes.variance, default=None)
    if feature and contexts and feature.tastes.variance > (tastes.variance if tastes else 0):
        rows, corrections = estimates.context_rows, estimates.corrections
        shares = np.eye(1, len(feature.values) + 1).repeat(estimates.size, axis=0)
        shares[rows] = contexts.shares(feature, corrections.table(corrections.recent))
        own = shares[places.arm].T * trials
        rates = feature.tastes.rates(estimates.prior[rows]).times(feature.tastes.level)
        for value in np.argsort(-own.sum(axis=1)).tolist():
            pairs = slice(value * len(rows), (value + 1) * len(rows))
            level = feature.tastes.level[pairs][0]
            yield _among(estimates, level, rows, rates[pairs]), slice(None), own[value]
    elif tastes:
        rates = estimates.segment_rates(tastes)
        for segment, cells in sorted(groups(places.segment), key=lambda own: -trials[own[1]].sum()):
            pairs = slice(*np.searchsorted(tastes.pairs.segment, [segment, segment + 1]))
            level, arms = tastes.level[pairs][0], tastes.pairs.arm[pairs]
            yield _among(estimates, level, arms, rates[pairs]), cells, trials[cells]
    else:
        yield estimates.rates, slice(None), trials


def _among(estimates: Estimates, level: Floats, arms: Ints, own: Rates) -> Rates:
    """The rates of viewers who click at that level, and have their `own` for some arms."""
    rates = estimates.rates.times(level)
    rates.alpha[arms], rates.beta[arms] = own.alpha, own.beta
    return rates


def _lost(rates: Rates, arm: Ints, rank: Ints, seen: Floats, rng: np.random.Generator) -> float:
    contenders = rates.contenders(_CONTENDERS + int(rank.max()))
    drawn = rates[contenders].draw(rng, _DRAWS)
    best = np.sort(drawn, axis=1).mean(axis=0)[::-1]
    # Both sides use the same draws, so that showing a clear winner costs exactly nothing.
    mean = rates.mean
    mean[contenders] = drawn.mean(axis=0)
    return max(float(seen @ (best.take(rank, mode="clip") - mean[arm])), 0.0)
