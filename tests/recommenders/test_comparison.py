from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.comparison import Exam
from bandit_worker.offline.recommenders.dataset import Feedback
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.offline.recommenders.validation import Episode
from tests.recommenders.examples import ITEMS, fan_of, likes, ratings, tastes


def test_ranking_figures_leave_out_what_is_already_liked_and_share_ties():
    # Popularity is a 2, b 3, c 3, d 1. For a fan of b, d is 3rd of 3. For a fan of a, c ties
    # with b for places 1 and 2 of 3, and their second like of a is nothing new.
    episodes = [Episode(fan_of("b"), fan_of("d")), Episode(fan_of("a"), fan_of("ca"))]
    figures = Exam(likes("ab", "abc", "bc", "cd"), episodes).grade("popularity", top=1)
    assert figures.ranking_score == approx((3 / 3 + 1.5 / 3) / 2)
    assert (figures.precision, figures.recall) == approx((0.5 / 2, 0.5 / 2))
    assert (figures.mae, figures.rmse) == (None, None)


def test_rating_errors_are_taken_over_every_held_out_row():
    after = replace(fan_of("ab"), rating=np.array([5.0, 1.0]))
    exam = Exam(ratings([[4, 4], [4, 4]]), [Episode(fan_of(""), after)])
    figures = exam.grade("biases")
    assert (figures.mae, figures.rmse) == approx((2, 5**0.5))


def test_newcomers_get_the_popular_list_from_every_model():
    exam = Exam(likes("ab", "abc", "bc", "cd"), [Episode(fan_of(""), fan_of("b"))])
    assert exam.grade("item-knn") == exam.grade("popularity")
    with pytest.raises(BanditError, match="no new like"):
        exam.of_returning_viewers().grade("item-knn")


def test_time_split_holds_out_the_latest_rows():
    exam = Exam.split(likes("abc", "abcd", "dcb"), "time", 0.4)
    assert exam.training.rows.item.tolist() == [0, 1, 2, 0, 1, 2]
    seen = [(before.item.tolist(), after.item.tolist()) for before, after in exam.episodes]
    assert seen == [([0, 1, 2], [3]), ([], [3, 2, 1])]


def test_random_split_follows_its_seed():
    data = tastes(viewers=10)
    one, same, other = (Exam.split(data, "random", 0.1, s).training.rows.item for s in (1, 1, 2))
    assert len(one) == 270
    assert one.tolist() == same.tolist() != other.tolist()


def test_repeats_merge_into_a_mean_rating_at_the_place_of_the_latest_like():
    clicked = np.array([True, False, True, False, False])
    merged = Feedback(np.zeros(5, int), np.array([0, 1, 2, 0, 1]), 1.0 * clicked, clicked).merged()
    assert merged.item.tolist() == [0, 2, 1]
    assert merged.rating.tolist() == [0.5, 1, 0]
    assert merged.liked.tolist() == [True, True, False]


def test_viewer_split_holds_out_the_end_of_every_history_that_has_a_beginning():
    exam = Exam.split(likes("abcdefghij", "ba", "c", items="abcdefghij"), "viewer", 0.2)
    seen = [(before.item.tolist(), after.item.tolist()) for before, after in exam.episodes]
    assert seen == [([*range(8)], [8, 9]), ([1], [0])]


def test_item_split_ranks_only_items_that_nobody_has_met():
    exam = Exam.split(tastes(viewers=100), "item", 0.2)
    assert exam.offered.sum() == 6 and not exam.offered[exam.training.rows.item].any()
    assert exam.grade("tfidf", raw=True).gain > 0.1 > abs(exam.grade("item-knn").gain)


def test_a_models_ties_go_to_the_more_popular():
    # Nothing follows d, so mdp scores all alike. Of a, b and c, a has the fewest fans.
    exam = Exam(likes("ab", "abc", "bc", "cd"), [Episode(fan_of("d"), fan_of("a"))])
    assert exam.grade("mdp", raw=True).ranking_score == 1


def test_grades_are_of_what_a_ranker_would_be_told():
    exam = Exam.split(tastes(viewers=200), "viewer", 0.2)
    episode = next(e for e in exam.episodes if len(e.new_likes) and e.before.liked.any())
    history = [ITEMS[item] for item in episode.before.likes]
    worth = Recommender.fit("adaptive", exam.training).affinity(history, ITEMS)
    order = np.argsort(-worth * (exam.training.fans.sum(axis=1) + 1))
    places = np.flatnonzero(
        np.isin(order[~np.isin(order, episode.before.likes)], episode.new_likes)
    )
    figures = replace(exam, episodes=[episode]).grade("adaptive")
    assert figures.ranking_score == approx((places.mean() + 1) / (30 - len(history)), abs=0.02)
    assert figures.recall_margin is None


def test_margins_match_the_scatter_between_samples_of_viewers():
    exam = Exam.split(tastes(viewers=3000), "viewer", 0.2)
    parts = [
        replace(exam, episodes=exam.episodes[100 * n :][:100]).grade("popularity", raw=True)
        for n in range(30)
    ]
    scatter = np.std([part.recall for part in parts], ddof=1)
    assert np.mean([part.recall_margin for part in parts]) == approx(1.96 * scatter, rel=0.3)
