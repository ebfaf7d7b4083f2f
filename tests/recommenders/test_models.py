"""Each model against an answer worked out by hand, or by plain dense arithmetic."""

import tracemalloc
from dataclasses import replace
from math import log, prod, sqrt

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import approx_fprime
from scipy.sparse import csr_array, random_array
from scipy.special import log_softmax
from sklearn.metrics import adjusted_rand_score

from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.comparison import Exam
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.models import (
    MODELS,
    bipartite,
    item_knn,
    linear,
    maxent,
    models_for,
    text_ease,
    user_knn,
)
from bandit_worker.offline.recommenders.models.biases import DAMPING
from bandit_worker.offline.recommenders.sparse import nearest_rows
from bandit_worker.offline.recommenders.text import terms, text_vectors
from tests.recommenders.examples import fan_of, likes, ratings, tastes

PEOPLE = ("ab", "abc", "bc", "cd")
TABLE = np.array([[5, 4, 1, 5], [4, 5, 2, 0], [1, 2, 5, 1], [2, 0, 4, 2], [5, 5, 0, 4]])
VIEWER = Feedback(np.zeros(3, int), np.arange(3), np.array([5.0, 4, 2]), np.array([1, 1, 0], bool))


def scores(name, data, letters):
    return MODELS[name].fit(data).scores(fan_of(letters, "".join(data.items)))


def rating_of_last_item(name):
    return MODELS[name].fit(ratings(TABLE)).ratings(VIEWER, np.array([3]))[0]


def least_squares_biases():
    """The viewer's plain rating of the last item, their surprises, and the table's."""
    user, item = np.nonzero(TABLE)
    mean = TABLE[user, item].mean()
    design = np.hstack([np.eye(5)[user], np.eye(4)[item]])
    bias = np.linalg.solve(
        design.T @ design + DAMPING * np.eye(9), design.T @ (TABLE[user, item] - mean)
    )
    left = VIEWER.rating - mean - bias[5:8]
    generosity = left.sum() / (3 + DAMPING)
    surprises = np.where(TABLE, TABLE - mean - bias[:5, None] - bias[5:], 0)
    return mean + bias[8] + generosity, left - generosity, surprises


def test_popularity_counts_people_and_not_their_repeats():
    assert scores("popularity", likes("aaab", "abc", "bc", "cd"), "a").tolist() == [2, 3, 3, 1]


def test_biases_are_the_ridge_solution():
    assert rating_of_last_item("biases") == approx(least_squares_biases()[0])


def test_item_knn_sums_cosines_with_the_liked_items():
    expected = [0, 2 / sqrt(2 * 3), 1 / sqrt(2 * 3) + 1 / sqrt(3), 0]
    assert scores("item-knn", likes(*PEOPLE), "ad") == approx(expected)


def test_item_knn_rates_by_the_viewers_surprises_at_similar_items():
    plain, mine, theirs = least_squares_biases()
    unit = theirs / np.sqrt((theirs**2).sum(axis=0) + item_knn.LENGTH_DAMPING)
    alike = (unit[:, 3] @ unit[:, :3]).clip(0)
    expected = plain + alike @ mine / (alike.sum() + item_knn.DOUBT)
    assert rating_of_last_item("item-knn") == approx(expected)


def test_user_knn_sums_the_cosines_of_an_items_fans():
    first, second = 1 / sqrt(2), 1 / sqrt(3)
    expected = [first + second, first + second, second, 0]
    assert scores("user-knn", likes(*PEOPLE), "a") == approx(expected)


def test_user_knn_rates_by_the_surprises_of_similar_raters():
    plain, mine, theirs = least_squares_biases()
    cosines = theirs[:, :3] @ mine / np.linalg.norm(theirs, axis=1) / np.linalg.norm(mine)
    alike = cosines.clip(0) * (TABLE[:, 3] > 0)
    expected = plain + alike @ theirs[:, 3] / (alike.sum() + user_knn.DOUBT)
    assert rating_of_last_item("user-knn") == approx(expected)


def test_naive_bayes_gives_the_posterior_log_odds():
    # Of b's 3 fans, 2 like a and 2 like c. The other person likes c and not a. Smoothing adds
    # two people at the overall rates, 3/6 for a and 4/6 for c.
    likes_a_not_c = prod([(2 + 1) / 5, 1 - (2 + 4 / 3) / 5])
    among_others = prod([(0 + 1) / 3, 1 - (1 + 4 / 3) / 3])
    expected = log(4 / 2 * likes_a_not_c / among_others)
    assert scores("naive-bayes", likes(*PEOPLE), "a")[1] == approx(expected)


def test_linear_ranks_by_a_regression_on_other_likes():
    # b on a and c: [[2 + r, 1], [1, 3 + r]] w = [2, 2], by Cramer's rule.
    r = linear.RIDGE
    weight_of_a = (2 * (3 + r) - 2) / ((2 + r) * (3 + r) - 1)
    assert scores("linear", likes(*PEOPLE), "a")[1] == approx(weight_of_a)


def test_linear_rates_by_a_regression_among_the_items_raters():
    plain, mine, theirs = least_squares_biases()
    raters = theirs[TABLE[:, 3] > 0]
    inputs = raters[:, :2]  # the third item is unlike the last, and so is no feature
    weights = np.linalg.inv(inputs.T @ inputs + linear.RIDGE * np.eye(2)) @ inputs.T @ raters[:, 3]
    assert rating_of_last_item("linear") - plain == approx(weights @ mine[:2], rel=1e-4)


def test_mdp_prefers_a_gateway_to_a_likelier_dead_end():
    data = likes(*["ab"] * 5, *["ac"] * 4, *["cd"] * 15)
    after_a = {"b": 5 * (4 / 7) / (9 + 1), "c": 4 * (4 / 7) / (9 + 1)}
    worth_of_c = 1 + 0.9 * 15 * (4 / 7) / (19 + 1)
    found = scores("mdp", data, "a")
    assert found[1:3] == approx([4 / 7 * after_a["b"], 4 / 7 * after_a["c"] * worth_of_c])
    assert found[2] > found[1]


def test_mdp_heeds_the_latest_like_most():
    data = likes("ac", "bd")
    assert (scores("mdp", data, "ab").argmax(), scores("mdp", data, "ba").argmax()) == (3, 2)


def test_bipartite_shares_resource_equally_at_each_step():
    expected = [1 / 4 + 1 / 6, 1 / 4 + 1 / 6, 1 / 6, 0]
    assert scores("bipartite", likes(*PEOPLE), "a") == approx(expected)


def test_bipartite_keeps_the_users_who_carry_most(monkeypatch):
    monkeypatch.setattr(bipartite, "CARRIERS", 1)
    carried = (1 / 2 + 1 / 3) / 3
    assert scores("bipartite", likes(*PEOPLE), "ac") == approx([carried] * 3 + [0])


def test_rules_score_confidence_and_need_support():
    assert scores("rules", likes(*PEOPLE), "b") == approx([2 / 3, 0, 2 / 3, 0])
    assert scores("rules", likes(*PEOPLE), "d").tolist() == [0, 0, 0, 0]


def test_rule_with_two_premises_needs_both():
    data = likes("abc", "abc", "a", "a", "b", "b")
    assert [scores("rules", data, liked)[2] for liked in ("a", "b", "ab")] == approx([0.5, 0.5, 1])


def test_tfidf_is_the_cosine_of_weighted_words():
    data = likes("a", items="abc", texts=["red fish", "red bird", "blue whale"])
    shared, own = 1 + log(4 / 3), 1 + log(4 / 2)
    assert scores("tfidf", data, "a") == approx([1, shared**2 / (shared**2 + own**2), 0])


def test_lsa_matches_texts_that_share_no_word():
    texts = ["car", "automobile", "car automobile", "rose tulip", "rose tulip"]
    data = likes("a", items="abcde", texts=texts)
    assert scores("tfidf", data, "a")[1] == 0
    assert scores("lsa", data, "a") == approx([1, 1, 1, 0, 0], abs=1e-5)


def test_adaptive_moves_its_profile_and_its_threshold():
    vectors = np.array([[1, 0], [0.6, 0.8], [0, 1]])
    model = MODELS["adaptive"].fit(replace(likes("a", items="abc"), text=csr_array(vectors)))
    viewer = replace(fan_of("ab"), liked=np.array([True, False]))
    # a is missed at cosine 0, so the threshold falls. b is accepted at 0.6 and disliked.
    threshold = 0.09 + 0.1 * (0.6 - 0.09)
    profile = np.array([0.98 - 0.5 * 0.6, -0.5 * 0.8])
    assert model.scores(viewer[:1]) == approx(vectors[:, 0] - 0.09)
    assert model.scores(viewer) == approx(vectors @ profile / np.hypot(*profile) - threshold)


@pytest.mark.parametrize("name", ["tfidf", "lsa", "adaptive"])
@pytest.mark.parametrize(
    "texts",
    [
        ["东京今天的天气预报", "明天天气预报有雨", "足球比赛结果", "篮球比赛直播"],
        ["ラーメンの作り方", "簡単なﾗｰﾒﾝレシピ", "サッカー試合結果", "野球試合速報"],
    ],
)
def test_content_models_read_text_without_spaces(name, texts):
    found = scores(name, likes("a", texts=texts), "a")
    assert found[1] > max(found[2:]) + 0.1


def test_terms_are_words_or_else_characters_and_their_pairs():
    assert terms("iPhone発売, हिंदी CAFÉ") == ["iphone", "発", "売", "発売", "हिंदी", "café"]


def test_hybrid_is_the_weighted_sum_of_its_members():
    hybrid = MODELS["hybrid"].fit(likes(*PEOPLE))
    only_popularity = replace(hybrid, score_weights=np.eye(7)[0] * 2)
    z_scores = (np.array([2, 3, 3, 1]) - 2.25) / sqrt(0.6875)
    assert only_popularity.scores(fan_of("a")) == approx(2 * np.arcsinh(z_scores))


def test_hybrid_weighs_most_the_member_that_knows():
    # Everybody walks a stretch of a ring, so only the order of their likes tells what is next.
    ring = "".join(map(chr, range(200, 240)))
    hybrid = MODELS["hybrid"].fit(
        likes(*((ring * 2)[n % 40 :][:5] for n in range(200)), items=ring)
    )
    weights = dict(zip(vars(hybrid.members), hybrid.score_weights, strict=True))
    assert max(weights, key=weights.get) == "mdp"


def test_hybrid_judges_unrated_items_by_their_text():
    texts = ["space opera", "space station", "romance", "romance drama", "space war", "romance two"]
    hybrid = MODELS["hybrid"].fit(ratings(np.pad(TABLE, [(0, 0), (0, 2)]), texts))
    for judged in (hybrid.scores(VIEWER)[4:], hybrid.ratings(VIEWER, np.array([4, 5]))):
        assert judged[0] > judged[1]


def test_clusters_recover_planted_tastes_and_invent_none():
    data = tastes(viewers=600, trials=60)
    found = MODELS["clusters"].fit(data).membership(data.clicks)
    assert found.shape[1] == 3 and adjusted_rand_score(found.argmax(1), np.arange(600) % 3) > 0.9
    assert len(MODELS["clusters"].fit(tastes(0.2, 0.2, viewers=600, trials=60)).shares) == 1


def test_maxent_follows_the_slope_of_the_likelihood():
    data, random = likes("abcd", "bcad", "dab", "cb"), np.random.default_rng(0)
    recent, following = maxent._steps(data)
    usual, triggers = (
        np.array([0.1, 0.2, 0.3, 0.4]),
        random_array((4, 4), density=0.6, format="csr", rng=random),
    )

    def likelihood(weights):
        table = csr_array((weights, triggers.indices, triggers.indptr), shape=(4, 4)).toarray()
        return log_softmax(np.log(usual) + recent @ table, axis=1)[np.arange(13), following].sum()

    used, slope = maxent._slope(triggers, usual, recent, following)
    assert slope == approx(approx_fprime(triggers.data, likelihood)[used], abs=1e-4)


def test_maxent_learns_what_comes_next_and_not_what_came_before():
    ring = "abcdefghijklmnopqrst"
    data = likes(*((ring * 2)[n % 20 :][:3] for n in range(2000)), items=ring)
    assert ring[scores("maxent", data, "fg").argmax()] == "h"


def test_text_ease_is_a_ridge_regression_of_each_item_on_the_others():
    data = likes(*PEOPLE, items="abcde", texts=["x y", "y", "z", "z x", "y z"])
    rows = np.vstack([data.likes.toarray(), text_ease.TEXT_WEIGHT * data.text.T.toarray()])
    others = rows[:, :4]
    weights = np.linalg.solve(
        others.T @ others + text_ease.RIDGE * np.eye(4), others.T @ rows[:, 4]
    )
    assert scores("text-ease", data, "bc")[4] == approx(weights[1] + weights[2], rel=1e-4)


def test_text_ease_refuses_too_many_items_and_is_then_left_out(monkeypatch):
    data = likes(*PEOPLE, texts=list("abcd"))
    assert "text-ease" in models_for(data)
    monkeypatch.setattr(text_ease, "MOST_ITEMS", 3)
    assert "text-ease" not in models_for(data)
    with pytest.raises(BanditError, match="up to 3 items"):
        MODELS["text-ease"].fit(data)


def test_text_factors_find_a_new_item_that_shares_no_word_with_the_viewers_likes():
    texts = ["tents", "boots", "soup", "bread", "new boots", "new bread", "pad", "pod"]
    data = likes(*["ab"] * 9, *["cd"] * 8, items="abcdefgh", texts=texts)
    boots, bread = scores("text-factors", data, "a")[4:6]
    assert boots > max(bread, 0) and scores("tfidf", data, "a")[4] == 0


def test_nearest_rows_are_the_largest_cosines_in_every_block():
    matrix = random_array((300, 20), density=0.5, format="csr", rng=0)
    unit = matrix.toarray() / np.linalg.norm(matrix.toarray(), axis=1, keepdims=True)
    cosines = unit @ unit.T - 2 * np.eye(300)
    expected = np.where(cosines >= np.sort(cosines)[:, [-5]], cosines, 0)
    np.testing.assert_allclose(nearest_rows(matrix, 5).toarray(), expected, rtol=1e-5)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"popularity", "biases"}))
def test_personal_models_beat_popularity_where_tastes_differ(name):
    exam = Exam.split(tastes(viewers=150), "time", 0.2)
    baseline = exam.grade("popularity").ranking_score
    assert exam.grade(name).ranking_score < baseline - 0.03


@pytest.mark.parametrize("name", MODELS)
def test_every_model_copes_with_one_like_and_with_a_viewer_who_has_none(name):
    model = MODELS[name].fit(likes("a", items="ab", texts=["word", ""]))
    for letters in ("", "a", "b", "ab"):
        assert np.isfinite(model.scores(fan_of(letters))).sum() == 2


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"hybrid", "text-ease"}))
def test_fitting_and_grading_fill_no_table_of_items(name):
    """`hybrid` is made of the others, and `text-ease` has a limit instead."""
    size, random = 5000, np.random.default_rng(0)
    user, item = random.integers(size, size=(2, 1000))
    rows = Feedback(user, item, np.ones(1000), np.ones(1000, bool))
    names = list(map(str, range(size)))
    exam = Exam.split(Dataset(names, rows, "ratings", text_vectors(names)), "random", 0.1)
    MODELS[name].fit(likes("a", texts=list("abcd")))  # its imports are not to be measured
    tracemalloc.start()
    try:
        exam.grade(name, raw=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < size * size
