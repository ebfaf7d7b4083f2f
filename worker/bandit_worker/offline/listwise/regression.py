"""Scorecards from the log alone: two rules, and a regression of what followed each list."""

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, sum_by
from bandit_worker.offline.listwise.contrasts import RIVAL_NOISE, Contrasts
from bandit_worker.offline.listwise.episodes import MAX_HORIZON, Episodes
from bandit_worker.offline.listwise.logistic import shifts_of_odds
from bandit_worker.offline.listwise.scorecard import CLICK_ON_LAST_TOPIC, TERMS, Scorecard
from bandit_worker.offline.listwise.state import LEVELS, NO_ARM, State
from bandit_worker.offline.listwise.topics import find_topics

# The log shows what one list does to a visit that then goes on as logged. A policy keeps at it,
# so the harm of repeating itself is weighed well above what was measured.
FORESIGHT = 3.0
_FADING = 0.7  # a list is credited with this share of the next one's luck, and so on
_MOST_AT_STAKE = 3.0
_PRIOR_CLICKS = 5
_PRIOR_VARIANCES = 10.0 ** np.arange(-9, 1, 0.25)  # of an effect, over that of the outcome


def scorecards(episodes: Episodes, visits: Mask, lists: Contrasts) -> dict[str, Scorecard]:
    """One for each method that needs no simulator, from some visits and their lists."""
    plain = by_click_rate(episodes, visits)
    diverse = plain._replace(crowding=np.ones(()))  # more than any click can make up for
    halved = np.eye(TERMS)[CLICK_ON_LAST_TOPIC] * -plain.attention.mean() / 2
    next_click = plain._replace(click_weights=_click_weights(plain, lists))
    return {
        "diverse": diverse,
        "cool-down": diverse._replace(later_weights=halved),
        "next-click": next_click,
        "regression": _with_foresight(next_click, lists),
    }


def list_terms(card: Scorecard, state: State, lists: Ints) -> Floats:
    """[lists, TERMS + 1], with crowding last."""
    familiarity = card.familiarity(state, lists)
    chances = card.chances(state, lists, familiarity, card.attention)
    return np.column_stack([card.terms(chances, familiarity).sum(axis=-2), card.crowds(lists)])


def by_click_rate(episodes: Episodes, visits: Mask) -> Scorecard:
    sizes = np.diff(episodes.list_bounds)
    visit = episodes.visit_of.repeat(sizes)
    slot = np.arange(len(visit)) - episodes.list_bounds[:-1].repeat(sizes)
    kept = visits[visit] & (slot < episodes.slots)
    visit, slot = visit[kept], slot[kept]
    code, clicked = episodes.codes[kept], episodes.clicked[kept]
    appeal = np.ones(len(episodes.arms) + 1)
    for _ in range(5):  # in turn, since good arms may have had the good slots
        attention = (np.bincount(slot, clicked, episodes.slots) + 0.5) / (
            np.bincount(slot, appeal[code], episodes.slots) + 1
        )
        # Each arm counts once: a bandit's log is mostly of its best, which the rest are not like.
        typical = appeal[1:].mean()
        appeal = (np.bincount(code, clicked, len(appeal)) + _PRIOR_CLICKS) / (
            np.bincount(code, attention[slot], len(appeal)) + _PRIOR_CLICKS / typical
        )
    topics = find_topics(visit, code, clicked, attention[slot] * appeal[code], len(appeal))
    return Scorecard.by_click_rate(topics, appeal, attention)


def _click_weights(card: Scorecard, lists: Contrasts) -> Floats:
    state, arms, clicks, *_ = lists.steps
    levels = np.broadcast_to(state.levels(card.appeal)[:, None], (*arms.shape, LEVELS))
    features = np.concatenate([card.familiarity(state, arms), levels], axis=-1)
    known = arms != NO_ARM
    return shifts_of_odds(
        features[known], clicks[known], (card.attention * card.appeal[arms])[known]
    )


def _with_foresight(card: Scorecard, lists: Contrasts) -> Scorecard:
    """Each arm's own effect comes off first, or a large one would let in the other terms' noise."""
    outcomes = _later_clicks(lists.episodes)
    later = lists.unforeseen(outcomes, card.appeal)
    aftermath = _aftermath(card, lists.steps.arms, later)
    of_arms = aftermath[lists.steps.arms] @ card.attention
    # It is larger early in a visit, when more is left to lose.
    ahead = lists.usual_at_depth(outcomes)
    later -= (of_arms - of_arms.mean()) * ahead / (ahead.mean() or 1)
    contrasts = lists.of(lambda state, arms: list_terms(card, state, arms))
    spreads, axes = np.linalg.eigh(contrasts.T @ contrasts / RIVAL_NOISE)
    stake = _at_stake(card, lists)
    weights = FORESIGHT * stake * axes @ _shrunk(later @ contrasts @ axes, spreads, later.var())
    return card._replace(
        later_weights=weights[:-1], crowding=-weights[-1], aftermath=stake * aftermath
    )


def _aftermath(card: Scorecard, lists: Ints, later: Floats) -> Floats:
    attention = np.tile(card.attention / card.attention.mean(), len(lists))
    moments, shown, squares = (
        sum_by(lists.ravel(), values, len(card.appeal))
        for values in (attention * later.repeat(lists.shape[1]), attention, attention**2)
    )
    # Each arm is set against the others, which overstates it where they are few.
    arms = max(len(card.appeal) - 1, 2)
    effects = _shrunk(moments, squares - shown**2 / len(lists), later.var()) * (arms - 1) / arms
    return effects / float(card.attention.mean())


def _at_stake(card: Scorecard, lists: Contrasts) -> float:
    """What a later list is worth under a good policy, over its worth in the log."""
    best = np.sort(card.appeal[1:])[::-1][: len(card.attention)]
    logged = card.appeal[lists.steps.arms].mean(axis=0) @ card.attention
    return float(np.clip(best @ card.attention[: len(best)] / logged, 1, _MOST_AT_STAKE))


def _shrunk(moments: Floats, spreads: Floats, noise: float) -> Floats:
    """Ridge weights of uncorrelated features, under the prior that makes the data likeliest."""
    ridged = spreads.clip(0) + 1 / _PRIOR_VARIANCES[:, None]
    evidence = moments**2 / ridged / (noise or 1) - np.log(ridged * _PRIOR_VARIANCES[:, None])
    weights: Floats = moments / ridged[evidence.sum(axis=1).argmax()]
    return weights


def _later_clicks(episodes: Episodes) -> Floats:
    """The clicks after each impression, with far-off luck replaced by its mean: a lambda-return."""
    depth = episodes.depth.clip(max=MAX_HORIZON)
    usual = np.bincount(depth, episodes.clicks_to_go) / np.bincount(depth)
    later, goes_on = np.zeros(len(depth)), np.append(episodes.depth[1:] > 0, False)
    following = np.flatnonzero(goes_on) + 1
    for _ in range(16):  # by then the rest has faded
        actual = episodes.list_clicks[following] + later[following]
        later[goes_on] = _FADING * actual + (1 - _FADING) * usual[depth[following]]
    return later
