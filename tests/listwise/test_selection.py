"""The methods that need no simulator, and what held-out visits say of them."""

import numpy as np
import pytest
from pytest import approx

from bandit_worker import Ranker
from bandit_worker.offline.listwise import ListPolicy
from bandit_worker.offline.listwise.contrasts import Contrasts
from bandit_worker.offline.listwise.episodes import Episodes
from bandit_worker.offline.listwise.evidence import HeldOutGain
from bandit_worker.offline.listwise.regression import by_click_rate
from bandit_worker.offline.listwise.selection import Lineup
from tests.listwise.logs import (
    ARMS,
    TOPICS,
    TiringViewers,
    bait_log,
    bored_by_repeats,
    random_lists,
)

NAMES = [str(arm) for arm in range(len(TOPICS))]


def lineup_on(log):
    return Lineup.of(Episodes.of(log))


@pytest.fixture(scope="module")
def tiring():
    return lineup_on(TiringViewers(4000).log(random_lists))


def first_list(policy, arms=NAMES, k=2, **viewer):
    return Ranker(seed=0, list_policy=policy).rank("home", arms, k, **viewer).arms


def true_gain(lineup, policy):
    arms = np.array([-1, *map(int, policy.arms)])
    code_of, shortlist = np.argsort(arms)[1:], lineup.shortlists[0]

    def choose(viewers):
        states = type(viewers.state)(*(np.append(0, code_of)[window] for window in viewers.state))
        return arms[policy.best_lists(states, np.tile(shortlist, (len(states.shown), 1)))]

    return TiringViewers(3000, seed=1).log(choose)["click"].sum() / 3000 - (
        lineup.episodes.clicks_a_visit
    )


def test_planted_topics_are_found(tiring):
    policy = tiring.entrants["diverse"].policy
    pairs = set(zip(policy.card.topics[1:], TOPICS[list(map(int, policy.arms))], strict=True))
    assert len(pairs) == policy.card.topics.max() == 4


def test_diverse_shows_the_best_arm_of_each_of_the_best_topics(tiring):
    policy = tiring.entrants["diverse"].policy
    assert first_list(policy) == first_list(policy, shown=["0", "3"]) == ["0", "3"]
    assert first_list(tiring.entrants["next-click"].policy) == ["0", "1"]


def test_diverse_holds_within_whichever_arms_are_offered(tiring):
    assert first_list(tiring.entrants["diverse"].policy, ["1", "2", "11"]) == ["1", "11"]


def test_cool_down_rests_the_topics_of_the_last_list_only(tiring):
    policy = tiring.entrants["cool-down"].policy
    assert first_list(policy, shown=["1", "4"]) == ["6", "9"]
    assert first_list(policy, shown=["1", "4", "7", "10"]) == ["0", "3"]


def test_a_saved_scorecard_serves_as_before(tiring, tmp_path):
    policy = tiring.entrants["regression"].policy
    policy.save(tmp_path / "policy.npz")
    loaded, visit = ListPolicy.load(tmp_path / "policy.npz"), (["0"], ["0", "3"], [*NAMES, "new"])
    np.testing.assert_array_equal(loaded.slot_scores(*visit, 3), policy.slot_scores(*visit, 3))
    assert (loaded.crowding(*visit).cost, loaded.stamp) == (
        policy.crowding(*visit).cost,
        policy.stamp,
    )


def test_the_leader_truly_gains_and_the_greedy_policy_does_not_lead(tiring):
    truths = {name: true_gain(tiring, entrant.policy) for name, entrant in tiring.entrants.items()}
    leader = tiring.leader()
    assert tiring.doubt(leader) is None
    assert truths[leader] > 0.85 * max(truths.values()) > truths["next-click"]
    assert tiring.entrants[leader].gain.mean == approx(truths[leader], abs=0.5)
    assert all(tiring.entrants[name].gain.least < truth for name, truth in truths.items())


def test_regression_gives_up_clicks_now_to_keep_the_viewer():
    lineup = lineup_on(bait_log())
    assert (lineup.leader(), lineup.doubt("regression")) == ("regression", None)
    assert sorted(first_list(lineup.entrants["regression"].policy, ARMS)) == ["good", "good too"]
    assert "gains -" in lineup.doubt("next-click")


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_shown_to_gain_where_lists_make_no_difference(seed):
    lineup = lineup_on(
        TiringViewers(500, seed, appeal=0 * TOPICS, taste=0, wear=0).log(random_lists)
    )
    assert "do not show" in lineup.doubt(lineup.leader())


def test_a_log_that_never_varies_shows_nothing():
    def fixed(viewers):
        return np.tile([0, 1], (len(viewers.taste), 1)) + (viewers.step % 2) * 3

    lineup = lineup_on(TiringViewers(2000).log(fixed))
    assert lineup.doubt(lineup.leader())


def test_lists_that_knew_the_viewer_are_no_evidence():
    def personal(viewers):
        luck = viewers.rng.gumbel(size=(len(viewers.taste), len(TOPICS)))
        return np.argsort(-viewers.taste[:, TOPICS] - luck)[:, :2]

    lineup = lineup_on(TiringViewers(2000, wear=0).log(personal))
    assert "depend on the viewer" in lineup.doubt(lineup.leader())


def test_better_lists_for_keener_viewers_are_no_evidence():
    viewers = TiringViewers(3000, appeal=0 * TOPICS, taste=0, wear=0)
    viewers.taste[::2] -= 2

    def by_segment(viewers):
        tilt = 0.4 * ((np.arange(3000) % 2)[:, None] == np.arange(12) % 2)
        return np.argsort(-tilt - viewers.rng.gumbel(size=tilt.shape))[:, :2]

    assert lineup_on(viewers.log(by_segment)).is_confounded


def test_the_best_arms_are_not_saved_where_they_may_be_one_unseen_topic(tiring):
    """Viewers share their tastes, so clicks show no topics. The best arms still tire them."""
    appeal = np.where(TOPICS == 0, -1.2, -2.0)
    lineup = lineup_on(TiringViewers(3000, appeal=appeal, taste=0).log(random_lists))
    assert tiring.knows_topics and not lineup.knows_topics
    assert lineup.doubt("diverse") and lineup.doubt("next-click")


def test_lists_that_change_over_the_days_are_still_evidence():
    def drifting(viewers):
        visits = len(viewers.taste)
        fashion = 3 * np.eye(4)[np.arange(visits) * 4 // visits][:, TOPICS]
        return np.argsort(-fashion - viewers.rng.gumbel(size=fashion.shape))[:, :2]

    assert not lineup_on(TiringViewers(2000).log(drifting)).is_confounded


def test_short_lists_and_a_single_click_leave_every_figure_finite():
    log = bait_log(250).with_row_index()
    log = log.filter(log["index"] % 7 > 0).with_columns(
        click=np.eye(1, len(log), 1)[0][log["index"] % 7 > 0] > 0
    )
    lineup = lineup_on(log)
    assert np.isfinite([entrant.gain for entrant in lineup.entrants.values()]).all()
    assert lineup.doubt(lineup.leader())


@pytest.mark.parametrize(("in_the_guide", "distance", "mean"), [(20, 9, 8), (1, 9, 1), (1, 2, 8)])
def test_the_guides_own_count_only_lowers_a_gain_far_from_the_log(in_the_guide, distance, mean):
    gain = HeldOutGain(8, np.array([1.2, 1.6]), in_the_guide, distance).gain
    assert (gain.mean, gain.least) == approx((mean, mean - 2.33 * 2))


def test_an_arm_that_a_bandit_gave_up_on_is_not_taken_for_one_of_its_best():
    appeal = np.where(np.arange(12) < 2, 1.0, -2.5)

    def mostly_the_best(viewers):
        explores = viewers.rng.random((len(viewers.taste), 1)) < 0.03
        return np.where(explores, random_lists(viewers), [0, 1])

    episodes = Episodes.of(TiringViewers(500, appeal=appeal, taste=0, wear=0).log(mostly_the_best))
    found = by_click_rate(episodes, np.ones(episodes.visits, bool)).appeal
    assert found[3:].mean() / found[1:3].mean() < 0.3


def test_rivals_are_the_lists_nearest_in_time_even_if_their_visits_are_left_out():
    def by_the_hour(viewers):
        return (np.arange(600)[:, None] // 100 + [0, 6]) % 12

    episodes = Episodes.of(TiringViewers(600, wear=0).log(by_the_hour))
    lists = Contrasts.among(episodes, np.arange(600) % 100 == 50, np.random.default_rng(0))
    assert all((rival == lists.steps.arms).all() for rival in lists.rivals)


def test_a_log_that_hardly_repeats_an_arm_does_not_speak_for_one_fixed_list():
    lineup = lineup_on(bored_by_repeats())
    assert lineup.knows_topics and not lineup.is_confounded
    assert "do not show" in lineup.doubt("diverse")
