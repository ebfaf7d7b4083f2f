import json
import math
import multiprocessing
import sys
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pytest

from bandit_worker.controls import Controls
from bandit_worker.errors import BanditError
from bandit_worker.learner import Learner
from bandit_worker.serving import sampler
from bandit_worker.serving.ranker import Ranker
from tests.serving.published import ranker_with, values

CLEAR = {"1": (900, 1000), "2": (600, 1000), "3": (300, 1000), "4": (10, 1000)}
CLOSE = dict.fromkeys(map(str, range(30)), (5, 50))


def slates(ranker, experiment="home"):
    return [ranker.rank(experiment, CLOSE, 5).arms for _ in range(10)]


def test_before_any_ranking_every_order_is_equally_likely():
    ranking = Ranker().rank("home", ["a", "b", "c"], 2, segment="de")

    assert ranking.propensities == [1 / 3, 1 / 3]
    assert (ranking.policy, ranking.version) == ("random", None)


def test_integers_and_strings_are_one_id_and_come_back_as_they_were_given():
    ranker = ranker_with(values(CLEAR))

    assert ranker.rank("home", [3, "1", "3", 1, 2]).arms == ["1", 2, 3]
    assert ranker.rank("home", np.array([3, 1, 2])).arms == [1, 2, 3]


def test_a_segment_may_be_an_integer():
    ranker = ranker_with(values(CLEAR, segments={"7": {"4": (999, 1000)}}))

    assert ranker.rank("home", CLEAR, 1, segment=7).arms == ["4"]
    assert ranker.rank("home", CLEAR, 1, segment=8).arms == ["1"]


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize(
    ("candidates", "k", "expected"),
    [([], 3, []), ([1, 2], 0, []), ([1, 2], 5, [1, 2]), ([1, 2], None, [1, 2]), ([4], 1, [])],
)
def test_a_list_is_as_long_as_k_and_the_candidates_allow(candidates, k, expected, paused):
    ranker = ranker_with(values(CLEAR, Controls(blocked=frozenset("4"), paused=paused)))

    ranking = ranker.rank("home", iter(candidates), k)

    assert (ranking.arms, ranking.propensities) == (expected, [1] * len(expected))


def test_blocked_arms_are_dropped_before_the_cut():
    ranker = ranker_with(values(CLEAR, Controls(blocked=frozenset({"1", "99"}))))

    assert ranker.rank("home", [99, 4, 3, 2, 1], 2).arms == [2, 3]


def test_chances_has_a_column_for_each_candidate_as_given():
    ranker = ranker_with(values(CLEAR, Controls(blocked=frozenset("1"))))

    assert ranker.chances("home", [3, 1, 2, 3], 3).tolist() == [[0, 0, 1, 0], [1, 0, 0, 0], [0] * 4]


@pytest.mark.parametrize(
    ("controls", "policy"), [({"paused": True}, "paused"), ({"holdout": 1}, "holdout")]
)
def test_paused_and_held_out_requests_keep_the_callers_order(controls, policy):
    ranker = ranker_with(values(CLEAR, Controls(blocked=frozenset("3"), **controls)))

    ranking = ranker.rank("home", [4, 3, 4, 2, 1], 2, scores=[1, 1, 1, 1, 9])

    assert (ranking.arms, ranking.propensities, ranking.policy) == ([4, 2], [1, 1], policy)
    assert ranker.chances("home", [4, 3, 2, 1], 2).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]


def held_out(share, users, seed=0, experiment="home"):
    ranker = ranker_with(values(CLEAR, Controls(holdout=share), experiment=experiment), seed)
    return {int(u) for u in users if ranker.rank(experiment, [1], user=u).policy == "holdout"}


def test_a_user_stays_in_the_holdout_on_every_replica_and_as_it_grows():
    users = range(2000)
    held = held_out(0.1, users)

    assert len(held) == pytest.approx(200, abs=45)
    assert held == held_out(0.1, map(str, users), seed=1)
    assert held < held_out(0.2, users)
    assert len(held & held_out(0.1, users, experiment="other")) == pytest.approx(20, abs=15)


def test_without_a_user_the_holdout_is_by_chance_and_propensities_are_those_within_each_side():
    ranker = ranker_with(values(CLEAR, Controls(holdout=0.25), settings={"policy": "random"}))

    rankings = [ranker.rank("home", [4, 1], 1) for _ in range(2000)]

    assert sum(each.policy == "holdout" for each in rankings) == pytest.approx(500, abs=65)
    sides = {(each.policy, *each.arms, *each.propensities) for each in rankings}
    assert sides == {("holdout", 4, 1), ("random", 4, 0.5), ("random", 1, 0.5)}


def test_scores_stay_with_their_candidates_when_others_are_dropped():
    ranker = ranker_with(values(CLEAR, Controls(blocked=frozenset("1"))))

    assert ranker.rank("home", [1, 2, 2, 3, 4], scores=[9, -0.0, 9, 1, 1e300]).arms[0] == 4
    assert ranker.rank("home", [1, 2, 2, 3, 4], scores=[9, -0.0, 9, 1, 1]).arms == [3, 4, 2]


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"k": -1}, "k must be"),
        ({"k": 1.5}, "k must be"),
        ({"candidates": "ab"}, "not one string"),
        ({"scores": [1]}, "each of the 2 candidates"),
        ({"scores": [1, -1]}, "not negative"),
        ({"scores": [1, math.nan]}, "finite"),
        ({"scores": {"a": 1, "b": 2}}, "a list of numbers"),
    ],
)
def test_a_mistaken_argument_is_named(request_, complaint):
    with pytest.raises(BanditError, match=complaint):
        Ranker().rank("home", **{"candidates": ["a", "b"], **request_})


class PrefersHighNumbers:
    shortlist = 3

    def slot_scores(self, history, shown, candidates, k):
        self.told = history, shown
        return np.array([list(map(float, candidates))] * k)


def test_a_list_policy_orders_the_bandits_shortlist_and_nothing_else():
    policy = PrefersHighNumbers()
    ranker = ranker_with(values(CLEAR), list_policy=policy)

    assert ranker.rank("home", [1, 2, 3, 4], 2).arms == [3, 2]
    assert ranker.rank("home", [1, 2, 3, 4], history=[7], shown=[7, 8]).arms == [3, 2, 1, 4]
    assert policy.told == (["7"], ["7", "8"])


@pytest.mark.parametrize("candidates", [[1, 2, 3], [1, 2, 3, 4]])
@pytest.mark.parametrize(
    ("scores", "expected"),
    [([1, 2.6, 1], [3, 2, 1]), ([1, 2.8, 1], [2, 3, 1]), ([100, 1, 1], [1, 3, 2])],
)
def test_scores_multiply_a_list_policys_weights(candidates, scores, expected):
    ranker = ranker_with(values(CLEAR), list_policy=PrefersHighNumbers())  # each is worth e times

    ranking = ranker.rank("home", candidates, 3, scores=[*scores, 1][: len(candidates)])

    assert (ranking.arms, ranking.propensities) == (expected, [1, 1, 1])


def test_a_score_of_zero_is_last_however_much_a_list_policy_wants_it():
    ranker = Ranker(list_policy=PrefersHighNumbers())

    assert ranker.rank("home", ["inf", 1, 2], scores=[0, 1, 1]).arms == [2, 1, "inf"]


def test_a_recommender_tilts_a_list_policy():
    class LikesTheFirst:
        def affinity(self, history, candidates):
            return np.array([100.0, 1, 1])

    ranker = Ranker(recommender=LikesTheFirst(), list_policy=PrefersHighNumbers())

    assert ranker.rank("home", [1, 2, 3]).arms == [1, 3, 2]


def test_an_impression_is_ready_for_json_and_its_click_carries_its_id():
    ranker = ranker_with(values(CLEAR, version=5))
    user, context = uuid.UUID(int=1), {"age": np.int64(30), "os": "ios", "height": math.nan}
    ranking = ranker.rank(
        "home", np.array([2, 1]), segment="de", user=user, session=9, context=context
    )

    event = json.loads(json.dumps(ranking.impression("r1", datetime(2026, 1, 2, tzinfo=UTC))))

    assert event.pop("candidate_ranks") in ([0, 1], [1, 0])
    assert event == {
        "bandit_event": "impression",
        "impression_id": "r1",
        "experiment": "home",
        "ts": "2026-01-02T00:00:00+00:00",
        "arms": [1, 2],
        "propensities": [1, 1],
        "policy": "thompson",
        "version": 5,
        "segment": "de",
        "user": str(user),
        "session": 9,
        "context": {"age": 30, "os": "ios", "height": None},
    }
    assert ranking.click(2, ts=12.5) == {
        "bandit_event": "click",
        "impression_id": "r1",
        "experiment": "home",
        "arm": 2,
        "ts": 12.5,
        "user": str(user),
    }


EDITS = {
    "reversed": list.reverse,
    "first dropped": lambda arms: arms.pop(0),
    "first replaced": lambda arms: arms.__setitem__(0, "promo"),
    "one added": lambda arms: arms.append("promo"),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_list_counts_as_shown_and_claims_no_propensity(edit):
    ranking = ranker_with(values(CLOSE)).rank("home", CLOSE, 3)

    edit(ranking.arms)

    event = ranking.impression()
    assert event["arms"] == ranking.arms
    assert event["propensities"] == ranking.propensities == [None] * len(ranking.arms)
    assert Learner().observe([json.dumps(event).encode()]) == []


def test_a_list_that_is_cut_short_keeps_its_propensities():
    ranking = ranker_with(values(CLOSE)).rank("home", CLOSE, 3)
    drawn = ranking.impression()

    ranking.arms = ranking.arms[:2]

    assert ranking.impression()["propensities"] == drawn["propensities"][:2]


def test_each_ranking_has_one_id_of_its_own_even_under_one_seed():
    first, second = (Ranker(seed=1).rank("home", ["a"]) for _ in range(2))

    assert first.impression()["impression_id"] == first.impression()["impression_id"]
    assert first.impression()["impression_id"] != second.impression()["impression_id"]


@pytest.mark.parametrize("experiment", ["home", "unknown"])
def test_a_seed_repeats_its_lists_and_replicas_without_one_differ(experiment):
    def served(seed):
        return slates(ranker_with(values(CLOSE), seed), experiment)

    assert served(1) == served(1) != served(2)
    assert served(None) != served(None)


def test_children_of_a_seeded_parent_have_streams_and_pools_of_their_own():
    ranker = ranker_with(values(CLOSE), seed=1)
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()

    def observe():
        return str(slates(ranker, "unknown")), str(ranker.chances("home", CLOSE, 1))

    def child():
        seen = observe()
        ranker.apply(values(CLEAR, version=2))
        results.put((*seen, ranker.version("home")))

    observe()
    children = [fork.Process(target=child, daemon=True) for _ in range(2)]
    with ranker._applying:  # as if the follower were at work
        for process in children:
            process.start()
    outcomes = [results.get(timeout=60) for _ in children]

    streams, pools, versions = zip((*observe(), ranker.version("home")), *outcomes, strict=True)
    assert len(set(streams)) == len(set(pools)) == 3
    assert versions == (1, 2, 2)


def test_threads_get_whole_versions_while_new_ones_arrive(request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    ranker = ranker_with(values(CLOSE, Controls(blocked=frozenset("0")), version=0))

    def serve(thread):
        candidates = [*range(thread, 30), *range(thread)]
        return [ranker.rank("home", candidates) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        served = pool.map(serve, range(4))
        for version in range(1, 30):
            ranker.apply(values(CLOSE, Controls(blocked=frozenset({str(version)})), version))

    for rankings in served:
        versions = [ranking.version for ranking in rankings]
        assert versions == sorted(versions)
        assert all(set(range(30)) - set(each.arms) == {each.version} for each in rankings)


def test_memory_stays_bounded_under_ever_new_candidates(monkeypatch):
    monkeypatch.setattr(sampler, "DRAW_BYTES", 200_000)
    monkeypatch.setattr(sampler, "OFFER_BYTES", 100_000)
    ranker = ranker_with(values(CLEAR))

    tracemalloc.start()
    for number in range(100):
        ranker.rank("home", [1, f"new-{number}", f"newer-{number}"], 2)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held < 500_000  # without the bounds it is 6 MB


@pytest.mark.parametrize(
    ("value", "logged"),
    [
        (Decimal("2.5"), 2.5),
        (date(2026, 1, 2), "2026-01-02"),
        (np.array([1, 2]), [1, 2]),
        ({"inner": [math.nan, np.float32(0.5)]}, {"inner": [None, 0.5]}),
        (np.float64(2.5), 2.5),
        (np.str_("ios"), "ios"),
    ],
)
def test_an_impression_counts_whatever_its_context_holds(value, logged):
    ranking = Ranker().rank("home", ["a"], context={"x": value})
    event = ranking.impression(ts=np.datetime64("2026-01-02T10:00", "ns"))
    assert (event["context"], event["ts"]) == ({"x": logged}, "2026-01-02T10:00:00.000000")
    assert Learner().observe([json.dumps(event).encode()]) == []
