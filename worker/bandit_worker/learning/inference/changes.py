"""How much of an arm's past still speaks for it, given that arms drift and sometimes jump.

Tables are arms x periods, busiest first. `expected` is the clicks that a usual arm would have had.
"""

import numpy as np
from scipy.special import gammaln

from bandit_worker.arrays import Floats
from bandit_worker.learning.inference.prior import chances

_SHAPE = 3.0  # of the Gamma from which an arm's factor comes, at first and after a jump
_JUMPS_PER_HALF_LIFE = np.array([0.15, 0.6, 2.5, 10])
_JUMP_PRIOR = np.log([16, 4, 1, 0.25])
_LATER_JUMPS = 2
_DRIFTS = np.array([1e-5, 3e-4, 1e-3, 4e-3, 0.016, 0.06, 0.25])  # the variance that an hour adds
_DRIFT_PRIOR = np.log([30, 4, 2, 1, 1, 0.5, 0.25])
_ARMS_FITTED = 40


def jumps(expected: Floats, clicks: Floats, half_lives: Floats) -> tuple[Floats, Floats]:
    """For each step between periods: the chance of a jump there, and the variance that this adds.

    It weighs one jump at each step against none. Past a likely jump, it looks again. How often
    arms jump is fitted, so where busy arms have, idle ones are suspected too.
    """
    log_priors = np.log(np.minimum(np.outer(_JUMPS_PER_HALF_LIFE, half_lives), 0.3))
    evidence, size = _one_jump(expected, clicks)
    _, with_counts = _chances_against_none(evidence[:_ARMS_FITTED] + log_priors[:, None])
    _, without = _chances_against_none(log_priors)
    fit = (with_counts - without[:, None]).sum(axis=1)
    log_prior = np.log(chances(fit + _JUMP_PRIOR) @ np.exp(log_priors))

    chance, _ = _chances_against_none(evidence + log_prior)
    variance = chance * size
    arms, found = np.arange(len(expected)), chance
    for _ in range(_LATER_JUMPS):
        if not (jumped := found.sum(axis=1) > 0.5).any():
            break
        arms, since = arms[jumped], np.arange(expected.shape[1]) > found[jumped].argmax(1)[:, None]
        evidence, size = _one_jump(expected[arms] * since, clicks[arms] * since)
        found, _ = _chances_against_none(np.where(since[:, :-1], evidence + log_prior, -np.inf))
        chance[arms] += found
        variance[arms] += found * size
    return chance, variance


def still_telling(expected: Floats, clicks: Floats, hours: Floats, jumped: Floats) -> Floats:
    """What each period's evidence is worth now. `jumped` is the variance from `jumps`.

    How fast arms drift is fitted, by how well each speed would have predicted the busiest.
    """
    busiest = slice(_ARMS_FITTED)
    steps = jumped[busiest] + _DRIFTS[:, None, None] * hours
    _, shape, rate = _filter(expected[busiest], clicks[busiest], steps)
    fit = _evidence(shape + clicks[busiest], rate + expected[busiest]) - _evidence(shape, rate)
    drift = np.exp(chances(fit.sum(axis=(1, 2)) + _DRIFT_PRIOR) @ np.log(_DRIFTS))
    kept, _, _ = _filter(expected, clicks, jumped + drift * hours)
    return np.cumprod(kept[:, ::-1], axis=1)[:, ::-1]


def _one_jump(expected: Floats, clicks: Floats) -> tuple[Floats, Floats]:
    """For a jump at each step: the log odds that the counts give it, and its squared size."""
    before = _SHAPE + np.cumsum([clicks, expected], axis=2)
    whole, before = before[..., -1:], before[..., :-1]
    after = np.maximum(whole - before, 0) + _SHAPE
    nothing = np.full(1, _SHAPE)
    odds = _evidence(*before) + _evidence(*after) - _evidence(*whole) - _evidence(nothing, nothing)
    return odds, np.log(after[0] * before[1] / (after[1] * before[0])) ** 2 + 1 / after[0]


def _chances_against_none(log_odds: Floats) -> tuple[Floats, Floats]:
    """From each step's odds against there being no jump. Also the logarithm of all odds' sum."""
    most = log_odds.max(axis=-1, keepdims=True, initial=0)
    odds = np.exp(log_odds - most)
    total = odds.sum(axis=-1, keepdims=True) + np.exp(-most)
    return odds / total, (np.log(total) + most)[..., 0]


def _filter(expected: Floats, clicks: Floats, steps: Floats) -> tuple[Floats, Floats, Floats]:
    """By period: the share of the evidence that outlasts its end, and the Gamma at its start."""
    periods = expected.shape[-1]
    kept, shape, rate = np.ones((3, periods, *steps.shape[:-1]))
    own_clicks = own_expected = np.zeros(steps.shape[:-1])
    for period in range(periods):
        shape[period], rate[period] = own_clicks, own_expected
        own_clicks, own_expected = (
            own_clicks + clicks[:, period],
            own_expected + expected[:, period],
        )
        if period < periods - 1:
            worth = own_expected * (_SHAPE + own_clicks) / (_SHAPE + own_expected)
            kept[period] = share = 1 / (1 + steps[..., period] * worth)
            own_clicks, own_expected = own_clicks * share, own_expected * share
    kept, shape, rate = (np.moveaxis(table, 0, -1) for table in (kept, shape, rate))
    return kept, shape + _SHAPE, rate + _SHAPE


def _evidence(shape: Floats, rate: Floats) -> Floats:
    """The logarithm of a Gamma's normalizer. Its rise is the likelihood of what it has taken in."""
    return gammaln(shape) - shape * np.log(rate)  # type: ignore[no-any-return]
