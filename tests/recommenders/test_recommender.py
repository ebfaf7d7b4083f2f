import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.models import MODELS
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.serving.ranker import Ranker
from tests.recommenders.examples import ITEMS, likes, tastes

HISTORY = ["cooking-0", "cooking-1", "cooking-2"]


@pytest.fixture(scope="module")
def fitted():
    return Recommender.fit("item-knn", tastes(viewers=1000))


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive) | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def test_multipliers_match_a_strangers_true_lift(fitted):
    # A viewer clicks their own topic at 0.45 and others at 0.075, where everybody averages 0.2.
    multipliers = fitted.affinity(HISTORY, ITEMS)
    assert multipliers[13:20].mean() == approx(0.45 / 0.2, rel=0.2)
    assert multipliers[20:].mean() == approx(0.075 / 0.2, abs=0.2)


def test_multiplier_for_a_repeat_is_measured_too(fitted):
    # Three clicks in four are on the viewer's own topic.
    expected = (0.75 * 0.45 + 0.25 * 0.075) / 0.2
    assert fitted.affinity(HISTORY, HISTORY) == approx([expected] * 3, rel=0.15)


def test_multipliers_stay_near_one_where_tastes_do_not_differ():
    recommender = Recommender.fit("item-knn", tastes(own=0.2, other=0.2, viewers=1000))
    assert recommender.affinity(HISTORY, ITEMS) == approx(np.ones(30), abs=0.2)


def test_eager_clickers_do_not_lift_known_items_above_new_ones():
    log = tastes(own=0.3, other=0.3, viewers=1000)
    clicked = log.rows.liked & (log.rows.user % 3 == 0)
    data = replace(log, rows=replace(log.rows, rating=1.0 * clicked, liked=clicked))
    assert Recommender.fit("tfidf", data).affinity(HISTORY, ITEMS).mean() == approx(1, abs=0.1)


def test_a_table_of_likes_alone_is_calibrated_as_well():
    log = tastes(viewers=1000)
    data = replace(log[log.rows.liked], kind="likes")
    multipliers = Recommender.fit("bipartite", data).affinity(HISTORY, ITEMS)
    assert multipliers[13:20].mean() == approx(2.4, rel=0.25)
    assert multipliers[20:].mean() == approx(0.4, abs=0.2)


def test_popularity_is_left_to_the_bandit():
    multipliers = Recommender.fit("popularity", tastes()).affinity(HISTORY, ITEMS[:10])
    assert multipliers.tolist() == [1] * 10


def test_too_few_viewers_to_hold_out_give_no_opinion():
    assert Recommender.fit("hybrid", likes("ab", "cd")).affinity("a", "abcd").tolist() == [1] * 4


def test_what_the_model_never_met_gets_one(fitted):
    assert fitted.affinity(HISTORY, ["unheard-of", 7]).tolist() == [1, 1]
    assert fitted.affinity(["unheard-of"], ITEMS).tolist() == [1] * 30
    assert fitted.affinity([], ITEMS).tolist() == [1] * 30
    assert fitted.affinity(HISTORY, []).tolist() == []


def test_an_item_that_is_only_in_the_catalogue_gets_one_unless_the_model_reads_text(tmp_path):
    log = tastes()
    for name in ("item-knn", "tfidf"):
        Recommender.fit(name, log[log.rows.item != 19]).save(tmp_path / name)
    plain, text = (Recommender.load(tmp_path / name) for name in ("item-knn", "tfidf"))
    assert text.affinity(HISTORY, ["cooking-9"]) > plain.affinity(HISTORY, ["cooking-9"]) == 1


def test_ranker_favours_the_viewers_taste_and_reports_true_propensities(fitted):
    ranker, candidates = Ranker(1, recommender=fitted), ["cooking-5", "science-5", "football-5"]
    rankings = [ranker.rank("home", candidates, 1, history=HISTORY) for _ in range(600)]
    served = Counter(ranking.arms[0] for ranking in rankings)
    assert served["cooking-5"] > 250
    for arm, count in served.items():
        stated = np.mean([each.propensities[0] for each in rankings if each.arms == [arm]])
        assert count / 600 == approx(stated, abs=0.06)


def test_every_saved_model_serves_alike_without_the_libraries_that_fit_it(tmp_path):
    expected, data = [], tastes(viewers=60)
    for name in MODELS:
        recommender = Recommender.fit(name, data)
        recommender.save(tmp_path / name)
        expected.append(str(recommender.affinity(HISTORY, ITEMS).tolist()))
    service = f"""
import sys
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.serving.ranker import Ranker
for name in {list(MODELS)}:
    recommender = Recommender.load(name)
    Ranker(recommender=recommender).rank("home", {ITEMS}, 3, history={HISTORY})
    print(recommender.affinity({HISTORY}, {ITEMS}).tolist())
print(sorted({{"sklearn", "polars", "sqlalchemy", "psycopg", "alembic"}} & set(sys.modules)))
"""
    printed = subprocess.check_output([sys.executable, "-c", service], cwd=tmp_path, text=True)
    assert printed.splitlines() == [*expected, "[]"]


def test_failed_save_leaves_the_old_file_and_nothing_else(fitted, saved, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(BanditError, match="No space left"):
        fitted.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"bandit_worker_recommender": 2}, "is in format 2"),
        ({"bandit_worker_recommender": None}, "is not a model"),
        ({"name": np.array([{}], object)}, "is not a model"),
        ({"name": "oracle"}, "unknown model 'oracle'"),
        ({"norms.mean": None}, "is damaged"),
        ({"norms.mean": np.zeros(2)}, "is damaged"),
        ({"model.liked_alike.shape": (30, 2)}, "is damaged"),
    ],
)
def test_foreign_newer_or_inconsistent_file_is_refused(saved, changes, complaint):
    rewrite(saved, **changes)
    with pytest.raises(BanditError, match=complaint):
        Recommender.load(saved)


def test_cut_or_corrupted_file_is_refused_or_unharmed(fitted, saved):
    whole, refused = saved.read_bytes(), 0
    for place in range(0, len(whole), len(whole) // 60):
        saved.write_bytes(whole[:place])
        with pytest.raises(BanditError, match="damaged"):
            Recommender.load(saved)
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            assert Recommender.load(saved).affinity(HISTORY, ITEMS) == approx(
                fitted.affinity(HISTORY, ITEMS)
            )
        except BanditError:
            refused += 1
    assert refused > 40


def test_missing_file_is_named(tmp_path):
    with pytest.raises(BanditError, match=r"cannot read .*gone\.npz"):
        Recommender.load(tmp_path / "gone.npz")
