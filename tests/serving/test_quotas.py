"""`categories` and `at_most`: no list breaks them, and propensities stay true."""

from collections import Counter

import numpy as np
import pytest

from bandit_worker import BanditError, Controls, Ranker
from tests.serving.published import ranker_with, values
from tests.serving.test_rules import every_policy

COUNTS = {"a": (60, 1000), "b": (58, 1000), "c": (55, 1000), "d": (50, 1000), "e": (5, 1000)}
ARMS, KINDS = [*COUNTS], ["hat", "hat", "shoe", "shoe", None]


class Backwards:
    shortlist = 4

    def slot_scores(self, history, shown, candidates, k):
        return np.tile(np.arange(len(candidates)), (k, 1))


def ranker(policy=None, sticky=False, list_policy=None, **controls):
    published = values(COUNTS, Controls(**controls), settings={"sticky": sticky, **(policy or {})})
    return ranker_with(published, list_policy=list_policy)


@every_policy
@pytest.mark.parametrize(
    ("given", "pinned"),
    [
        ({}, None),
        ({}, {1: "b"}),
        ({"sticky": True}, None),
        ({"floors": {"b": 0.5, "e": 0.2}}, None),
        ({"winner": "d"}, None),
        ({"paused": True}, None),
        ({"list_policy": Backwards()}, None),
    ],
    ids=["plain", "pin", "sticky", "floors", "winner", "paused", "list policy"],
)
def test_no_list_has_two_of_a_category_and_propensities_are_true(policy, given, pinned):
    serving, seen = ranker(policy, **given), np.zeros((2, len(ARMS)))
    request = {"categories": KINDS, "pinned": pinned}
    chances = serving.chances("home", ARMS, 2, **request)
    for user in range(600):
        ranking = serving.rank("home", ARMS, 2, user=user, **request)
        columns = [*map(ARMS.index, ranking.arms)]
        assert len({KINDS[column] for column in columns}) == 2
        assert ranking.propensities == pytest.approx(chances[[0, 1], columns])
        seen[[0, 1], columns] += 1 / 600
    assert seen == pytest.approx(chances, abs=0.07)


def test_the_first_slot_and_its_floor_are_as_without_categories():
    serving = ranker(floors={"e": 0.3})
    free, held = (serving.chances("home", ARMS, 2, categories=kinds)[0] for kinds in (None, KINDS))
    assert held == pytest.approx(free) and held[-1] == pytest.approx(0.3)


@pytest.mark.parametrize("seed", range(20))
def test_a_list_is_the_callers_order_less_what_would_break_a_limit(seed):
    rng = np.random.default_rng(seed)
    arms, kinds = rng.integers(12, size=15).tolist(), rng.integers(4, size=12)
    limits, k = dict(enumerate(rng.integers(4, size=3).tolist())), int(rng.integers(1, 12))
    expected, used = [], Counter()
    for arm in dict.fromkeys(arms):
        if used[kinds[arm]] < limits.get(kinds[arm], k):
            used[kinds[arm]] += 1
            expected.append(arm)
    ranking = ranker(paused=True).rank("home", arms, k, categories=kinds[arms], at_most=limits)
    assert ranking.arms == expected[:k]


def test_a_list_is_short_rather_than_wrong():
    serving = Ranker(0)
    assert len(serving.rank("home", ARMS, categories=KINDS).arms) == 3
    assert len(serving.rank("home", ARMS, categories=KINDS, at_most=2).arms) == 5
    assert serving.rank("home", ARMS, categories=KINDS, at_most=0).arms == ["e"]
    assert serving.rank("home", ["a"], categories=[7], at_most={"7": 0}).arms == []


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"categories": ["hat"]}, "for each of the 5 candidates"),
        ({"categories": dict(zip(ARMS, KINDS, strict=True))}, "must list one"),
        ({"categories": "hats!"}, "not one string"),
        ({"categories": [["hat"]] * 5}, "is not an id"),
        ({"at_most": 1}, "needs categories"),
        ({"categories": KINDS, "at_most": -1}, "whole numbers from 0"),
        ({"categories": KINDS, "at_most": {"hat": 0.5}}, "whole numbers from 0"),
        ({"categories": KINDS, "pinned": {0: "a", 1: "b"}}, "more of 'hat'"),
    ],
)
def test_a_mistake_is_named(request_, cause):
    with pytest.raises(BanditError, match=cause):
        Ranker().rank("home", ARMS, **request_)
