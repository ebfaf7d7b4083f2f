"""How the order, `relevance` and `context` of a request move the default policy's lists."""

import json
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pytest

from bandit_worker import BanditError, Learner, Ranker, Settings
from bandit_worker.learning.beliefs import RequestBeliefs
from tests.serving.published import NO_CONTROLS, beliefs, publication

EQUAL = dict.fromkeys("abc", (50, 1000))
VALUES = [("os", "ios"), ("age", "16 to 24")]


def ranker_with(counts=EQUAL, order=0.0, relevance=1.0, usual=None, tastes=None):
    rows = len(counts) + 1
    request = RequestBeliefs(
        order,
        relevance,
        np.array(usual or [(0.0, 1.0)] * rows),
        VALUES,
        np.array(tastes or np.ones((rows, 2)), float),
        np.ones((rows, 2)),
    )
    known = replace(beliefs(counts, segments={"de": counts}), request=request)
    messages = publication().messages(known, NO_CONTROLS, 1)[::-1]
    assert [b'"values"' in value for _, value in messages] == [False, True]
    ranker = Ranker(seed=0)
    ranker.apply(value for _, value in messages)
    return ranker


def first(ranker, candidates="abc", **request):
    return ranker.chances("home", list(candidates), 1, **request)[0]


def test_draws_are_those_of_the_published_betas():
    counts = {"a": (3, 100), "b": (40, 1000), "c": (1, 60)}
    clicks, shown = np.array(list(counts.values())).T
    draws = np.random.default_rng(0).beta(1 + clicks, 1 + shown - clicks, (100_000, 3))
    assert first(ranker_with(counts)) == pytest.approx(
        np.bincount(draws.argmax(1)) / 1e5, abs=0.025
    )


def test_order_counts_by_its_weight_and_also_among_arms_never_seen():
    assert first(ranker_with(order=1), "cab")[0] > 0.99
    assert first(ranker_with(order=-3), "xyz")[2] > 0.7
    assert first(ranker_with(order=0)) == pytest.approx([1 / 3] * 3, abs=0.03)


def test_advice_that_an_arm_usually_has_is_not_counted_twice():
    ranker = ranker_with(order=1, usual=[(0, 2), (1, 1), (2, 0.5), (0, 1)])
    assert first(ranker, relevance=[8, 4, 2]) == pytest.approx([1 / 3] * 3, abs=0.03)


def test_relevance_counts_by_its_weight_and_scores_exactly():
    ranker = ranker_with(relevance=0.5)
    assert first(ranker, relevance=[1, 1.44, 1]) == pytest.approx(first(ranker, scores=[1, 1.2, 1]))
    assert first(ranker, relevance=[9, 1, 1], scores=[0, 1, 0]).tolist() == [0, 1, 0]
    assert first(ranker, relevance=[1e-300, 1, 1e300])[2] == 1


def test_relevance_leads_even_before_any_ranking_has_come():
    assert first(Ranker(seed=0), relevance=[1, 1, 10])[2] > 0.8


@pytest.mark.parametrize(
    ("context", "leader"),
    [
        ({"os": "ios"}, 1),
        ({"os": PurePath("ios")}, 1),
        ({"age": np.float32(17.5), "os": "new"}, 2),
        ({"age": 20.1, "os": "ios"}, 2),
    ],
)
def test_context_multiplies_by_the_tastes_of_its_values(context, leader):
    ranker = ranker_with(tastes=[(1, 1), (2, 1), (1, 4), (1, 1)])
    assert first(ranker, context={"age": None, "other": [1]})[leader] < 0.4
    assert first(ranker, context=context)[leader] > 0.99
    assert first(ranker, context=context, segment="de")[leader] > 0.99


def test_propensities_are_the_shares_that_are_served():
    ranker = ranker_with(order=0.1, tastes=[(1, 1), (1.1, 1), (1, 1), (1, 1)])
    request = {"context": {"os": "ios"}, "relevance": [1, 1, 1.2]}
    chances, served = ranker.chances("home", list("abc"), 2, **request), np.zeros((2, 3))
    for _ in range(1500):
        ranking = ranker.rank("home", list("abc"), 2, **request)
        columns = ["abc".index(arm) for arm in ranking.arms]
        assert ranking.propensities == chances[[0, 1], columns].tolist()
        served[[0, 1], columns] += 1 / 1500
    assert served == pytest.approx(chances, abs=0.04)


@pytest.mark.parametrize(
    ("relevance", "cause"),
    [([1, 0, 1], "above 0"), ([1, -1, 1], "above 0"), ([1, np.nan, 1], "finite"), ([1], "each")],
)
def test_unusable_relevance_is_named(relevance, cause):
    with pytest.raises(BanditError, match=f"relevance .*{cause}"):
        Ranker().rank("home", list("abc"), relevance=relevance)


def test_impression_logs_the_advice_of_what_was_shown_also_after_an_edit():
    ranking = ranker_with().rank("home", list("aabc"), 2, relevance=[1, 1, 100, 1e4])
    event = ranking.impression()
    assert (event["arms"], event["candidate_ranks"]) == (["c", "b"], [2, 1])
    assert event["relevances"] == [100, 1]
    ranking.arms[:] = ["promo", "b"]
    event = ranking.impression()
    assert (event["candidate_ranks"], event["relevances"]) == ([None, 1], [None, 1])


@pytest.mark.parametrize(
    "settings", [{}, {"fields": {"impression": {"arms": "skus", "impression_id": "request"}}}]
)
def test_learner_finds_all_three_in_what_a_ranker_logs(settings):
    rng, learner, ranker = np.random.default_rng(0), Learner(Settings(**settings)), Ranker(seed=0)
    shown, clicked = [], []
    for _ in range(6000):
        order, relevance, os = (
            rng.permutation(3).tolist(),
            rng.lognormal(0, 0.3, 3),
            rng.integers(2),
        )
        ranking = ranker.rank("home", order, 1, relevance=relevance, context={"os": os})
        shown.append(json.dumps(ranking.impression()))
        (arm,), place = ranking.arms, order.index(ranking.arms[0])
        if rng.random() < 0.15 * relevance[place] / (1 + place) * (3 if arm == os else 1):
            clicked.append(json.dumps(ranking.click(arm)))
    assert learner.observe(shown, clicked) == []
    report = learner.model.report("home")
    assert (report.order_weight, report.relevance_weight) == pytest.approx((1, 1), abs=0.3)
    ranker.apply(learner.publish())
    assert first(ranker, [0, 1], context={"os": 0})[0] > 0.9
    assert first(ranker, [0, 1], context={"os": 1})[1] > 0.9


def test_context_that_is_no_mapping_is_named_before_any_ranking_uses_it():
    with pytest.raises(BanditError, match="context must map"):
        Ranker().rank("home", list("abc"), context="phone")
