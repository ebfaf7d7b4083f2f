"""Pins, floors, winners and sticky arms, and that propensities stay true under each."""

from collections import Counter

import numpy as np
import pytest

from bandit_worker import BanditError, Controls, Ranker
from tests.serving.published import messages, ranker_with, values

COUNTS = {"a": (60, 1000), "b": (55, 1000), "c": (50, 1000), "d": (5, 1000)}
ARMS = [*COUNTS]
POLICIES = [
    {},
    {"policy": "random"},
    {"policy": "ucb1"},
    {"policy": "epsilon-greedy", "epsilon": 0.4, "explore_among": 3},
]
every_policy = pytest.mark.parametrize("policy", POLICIES, ids=str)


def ranker(policy=None, counts=COUNTS, seed=0, sticky=False, **controls):
    settings = {"sticky": sticky, **(policy or {})}
    return ranker_with(values(counts, Controls(**controls), settings=settings), seed)


def firsts(ranker, arms=ARMS, users=2000):
    return np.array([ranker.rank("home", arms, 1, user=n).arms[0] for n in range(users)])


@every_policy
@pytest.mark.parametrize("sticky", [False, True])
@pytest.mark.parametrize(
    ("controls", "pinned"),
    [({}, None), ({}, {1: "a"}), ({"floors": {"d": 0.2, "c": 0.3}}, None), ({"winner": "c"}, None)],
    ids=str,
)
def test_propensities_are_how_often_each_arm_gets_each_slot(policy, sticky, controls, pinned):
    serving, seen = ranker(policy, sticky=sticky, **controls), np.zeros((3, 4))
    chances = serving.chances("home", ARMS, 3, pinned=pinned)
    for user in range(3000):
        ranking = serving.rank("home", ARMS, 3, user=user, pinned=pinned)
        cells = [0, 1, 2], [*map(ARMS.index, ranking.arms)]
        assert len(set(ranking.arms)) == 3
        assert np.allclose(ranking.propensities, chances[cells])
        seen[cells] += 1 / 3000
    assert seen == pytest.approx(chances, abs=0.035)


@pytest.mark.parametrize(
    ("pinned", "k", "expected"),
    [
        ({0: "promo"}, 2, ["promo", "a"]),
        ({1: "a", 0: "b"}, 2, ["b", "a"]),
        ({1: "d"}, 2, ["a", "b"]),
        ({9: "promo"}, None, ["a", "b", "c", "promo"]),
        ({}, 1, ["a"]),
    ],
)
def test_pin_takes_its_slot_unless_it_is_blocked_also_in_a_pause(pinned, k, expected):
    ranking = ranker(paused=True, blocked=frozenset("d")).rank("home", ARMS, k, pinned=pinned)
    assert (ranking.arms, ranking.propensities) == (expected, [1] * len(expected))


def test_pinned_arm_is_logged_without_advice():
    ranking = Ranker(0).rank("home", ["a", "b"], pinned={0: "a"}, relevance=[1, 1])
    event = ranking.impression()
    assert (event["candidate_ranks"], event["relevances"]) == ([None, 0], [None, 1])


@pytest.mark.parametrize(
    "pinned",
    [{-1: "a"}, {"0": "a"}, {True: "a"}, {2: "a"}, {0: None}, {0: 7, 1: "7"}, ["a"]],
    ids=str,
)
def test_mistaken_pin_is_refused(pinned):
    with pytest.raises(BanditError, match="pinned"):
        Ranker().rank("home", ARMS, 2, pinned=pinned)


@every_policy
@pytest.mark.parametrize(
    "floors", [{"d": 0.0001}, {"d": 0.5, "a": 0.3}, dict.fromkeys("bcd", 1 / 3), {"d": 1}], ids=str
)
def test_every_floor_holds(policy, floors):
    shares = dict(zip(ARMS, ranker(policy, floors=floors).chances("home", ARMS, 2)[0], strict=True))
    assert all(shares[arm] >= floor - 1e-9 for arm, floor in floors.items())
    assert sum(shares.values()) == pytest.approx(1)


def test_floor_adds_no_more_than_it_must_and_only_to_a_candidate():
    free = ranker().chances("home", ARMS, 1)[0]
    floored = ranker(floors={"d": 0.2, "a": 0.01, "absent": 0.5}).chances("home", ARMS, 1)[0]
    assert floored == pytest.approx([*0.8 * free[:3], 0.2])


def test_floor_is_a_share_of_all_traffic_with_the_holdout():
    served = Counter(firsts(ranker(floors={"d": 0.2}, holdout=0.5)))
    assert served["d"] / 2000 == pytest.approx(0.2, abs=0.025)


def test_floors_that_cannot_all_hold_are_refused():
    with pytest.raises(BanditError, match=r"add up to 1\.1"):
        Controls(floors={"a": 0.6, "b": 0.5})


@every_policy
def test_winner_is_served_first_but_for_floors_and_blocks(policy):
    assert ranker(policy, winner="d").rank("home", ARMS, 1).propensities == [1]
    shares = ranker(policy, winner="d", floors={"b": 0.1}).chances("home", ARMS, 1)[0]
    assert shares == pytest.approx([0, 0.1, 0, 0.9])
    assert "d" not in ranker(policy, winner="d", blocked=frozenset("d")).rank("home", ARMS).arms
    (message,) = messages(COUNTS, Controls(winner="d"), settings=policy)
    assert message["arms"][0]["arm"] == message["winner"] == "d"


@every_policy
def test_sticky_arm_is_the_same_in_every_process_and_order(policy):
    one, other = (ranker(policy, sticky=True, seed=seed) for seed in (1, 2))
    assert (firsts(one) == firsts(other, ARMS[::-1])).mean() > 0.999


def test_sticky_viewers_move_only_as_far_as_the_shares_do():
    before, after = (ranker(counts=COUNTS | {"c": (c, 1000)}, sticky=True) for c in (50, 58))
    shift = np.abs(before.chances("home", ARMS, 1) - after.chances("home", ARMS, 1)).sum() / 2
    assert 0.1 < (firsts(before) != firsts(after)).mean() < 1.25 * shift


def test_sticky_goes_by_session_without_a_user_and_by_chance_without_either():
    serving = ranker(sticky=True, holdout=0.5)
    assert len({serving.rank("home", ARMS, 1, session="s").arms[0] for _ in range(50)}) == 1
    assert len({serving.rank("home", ARMS, 1).arms[0] for _ in range(50)}) > 1
