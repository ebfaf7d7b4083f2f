"""An experiment's estimates as the beliefs that are published, with the draws that rank them."""

import numpy as np

from bandit_worker.arrays import Ints, groups, sum_by
from bandit_worker.learning.beliefs import (
    Beliefs,
    GoalBeliefs,
    Posterior,
    RequestBeliefs,
    SegmentBeliefs,
)
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.inference.exploration import Outlook
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.inference.segments import Tastes
from bandit_worker.learning.state.cells import NO_SEGMENT, SLOTS, per_position

_TRUSTED_DECISIONS = 50  # for each trial that a given prior is worth


def beliefs_of(experiment: str, estimates: Estimates) -> Beliefs:
    statistics, settings, live = estimates.statistics, estimates.settings, estimates.live
    draws, segments, request = estimates.rates, {}, None
    if not estimates.is_textbook:
        prior, outlook = _exploring_prior(estimates), _outlook(estimates)
        draws = estimates.draws(
            prior.after(estimates.trials, estimates.clicks), outlook, slice(None)
        )
        if estimates.tastes:
            segments = _segment_beliefs(estimates, estimates.tastes, prior, outlook)
        if settings.is_default_policy:
            request = _request_beliefs(estimates, prior, outlook, draws)
    posterior, names = _posterior(estimates.rates.blurred(estimates.doubt), draws), estimates.names
    return Beliefs(
        experiment=experiment,
        arms=names if len(live) == len(names) else [names[row] for row in live.tolist()],
        impressions=estimates.impressions[live],
        clicks=estimates.exact_clicks[live],
        decisions=statistics.pace.decisions,
        overall=posterior[live],
        unseen=posterior[-1:],
        segments=segments,
        linear=statistics.linear.beliefs(live, len(live)) if settings.is_linear else None,
        request=request,
        goal=None if settings.goal == "clicks" else _goal_beliefs(estimates),
    )


def _goal_beliefs(estimates: Estimates) -> GoalBeliefs:
    live, worth = estimates.live, estimates.worth
    return GoalBeliefs(
        estimates.scale, estimates.earned[live], None if worth is None else worth.mean[live]
    )


def _outlook(estimates: Estimates) -> Outlook:
    corrections, pace = estimates.corrections, estimates.statistics.pace
    faded = corrections.counted(corrections.faded)
    remembered = per_position(sum_by(corrections.rows.slot, faded, SLOTS)).max()
    horizon = pace.horizons(estimates.size, float(remembered), estimates.now)
    pending = estimates.by_arm(estimates.cell_pending)
    return Outlook(pending, np.full(estimates.size, 1.0 * pace.batch), horizon)


def _exploring_prior(estimates: Estimates) -> Rates:
    """An arm that a given prior wrongly condemns would never be shown, and never cleared.

    So exploration moves to the pooled prior as checking becomes cheap beside all the traffic.
    """
    given = estimates.with_given_priors(estimates.pooled.hopeful)
    if not estimates.priors:
        return given
    pooled, traffic = (
        estimates.shared(estimates.pooled.hopeful),
        estimates.statistics.pace.decisions,
    )
    trust = 1 / (1 + (traffic / (_TRUSTED_DECISIONS * given.strength)) ** 4)
    alpha = trust * given.alpha + (1 - trust) * pooled.alpha
    strength = trust * given.strength + (1 - trust) * pooled.strength
    return Rates.around(alpha / strength, strength)


def _draws_of_pairs(
    estimates: Estimates, tastes: Tastes, prior: Rates, outlook: Outlook, rows: Ints
) -> Rates:
    """They leave out the segment's level, so that they compare with arms that it has not seen."""
    rates = tastes.rates(prior[rows])
    return estimates.draws(rates, tastes.outlook(rates, outlook[rows]), rows[tastes.pairs.arm])


def _segment_beliefs(
    estimates: Estimates, tastes: Tastes, prior: Rates, outlook: Outlook
) -> dict[str, SegmentBeliefs]:
    pairs, live = tastes.pairs, estimates.live
    rates = estimates.segment_rates(tastes).blurred(estimates.doubt[pairs.arm])
    posterior = _posterior(
        rates, _draws_of_pairs(estimates, tastes, prior, outlook, np.arange(estimates.size))
    )
    published = np.full(estimates.size, -1)
    published[live] = np.arange(len(live))
    rows = published[pairs.arm]
    wanted = np.flatnonzero((rows >= 0) & (pairs.segment != NO_SEGMENT))
    names = estimates.statistics.segments.names
    return {
        names[segment]: SegmentBeliefs(rows[wanted[members]], posterior[wanted[members]])
        for segment, members in groups(pairs.segment[wanted])
    }


def _request_beliefs(
    estimates: Estimates, prior: Rates, outlook: Outlook, draws: Rates
) -> RequestBeliefs:
    rows, published = estimates.context_rows, np.append(estimates.live, estimates.size - 1)
    values = [(feature.name, value) for feature in estimates.features for value in feature.values]
    tastes, spreads = np.ones((2, estimates.size, len(values)))
    if values:
        own = [
            _draws_of_pairs(estimates, each.tastes, prior, outlook, rows)
            for each in estimates.features
        ]
        pairs = Rates.concatenate([pairs[len(rows) :] for pairs in own])
        tastes[rows] = (pairs.mean.reshape(-1, len(rows)) / draws.mean[rows]).T
        spreads[rows] = (pairs.deviation.reshape(-1, len(rows)) / draws.deviation[rows]).T / tastes[
            rows
        ]
    place_weight, relevance_weight = estimates.corrections.effects.advice_weights.tolist()
    usual = np.exp(estimates.circumstances.advice[published]) - [1, 0]
    return RequestBeliefs(
        -place_weight, relevance_weight, usual, values, tastes[published], spreads[published]
    )


def _posterior(rates: Rates, draws: Rates) -> Posterior:
    return Posterior(rates.alpha, rates.beta, draws.alpha, draws.beta)
