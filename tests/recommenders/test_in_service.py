"""A model in a running service: its stamp, its replacement, and its segments."""

import os
import re
import shutil
import time
from types import SimpleNamespace

import pytest
from pytest import approx

from bandit_worker import BanditError, Controls, ModelWatch, Ranker, Recommender
from tests.formats.test_published_formats import SAMPLES
from tests.recommenders.examples import ITEMS, tastes
from tests.serving.published import ranker_with, values
from tests.support.deployment import eventually
from tests.support.serve import start_serve, without_kafka

COOK = ["cooking-0", "cooking-1", "cooking-2", "cooking-3"]


@pytest.fixture(scope="module")
def models():
    return [Recommender.fit(name, tastes()) for name in ("popularity", "item-knn")]


def served_by(ranker):
    return ranker.rank("home", ITEMS, 1, history=COOK).impression().get("model")


def test_use_replaces_only_what_it_is_given_and_impressions_name_the_model(models):
    plain, personal = models
    ranker = Ranker(0, recommender=plain)
    before = ranker.chances("home", ITEMS[14:26], 1, history=COOK)[0, :6].sum()
    ranker.use(recommender=personal)
    assert ranker.chances("home", ITEMS[14:26], 1, history=COOK)[0, :6].sum() > 0.9 > 0.6 > before
    ranker.use(list_policy=None)
    assert served_by(ranker) == personal.stamp.id
    assert re.fullmatch(r"item-knn@\d{8}T\d{6}Z-\w{4}", personal.stamp.id)
    ranker.use(recommender=None)
    assert (served_by(ranker), ranker.model_ages()) == (None, {})


def test_use_refuses_what_is_no_model_and_keeps_the_age_of_one_that_stays():
    own = SimpleNamespace(affinity=lambda history, arms: [1] * len(arms), segment="no method")
    ranker = Ranker(recommender=own)
    age = ranker.model_ages()["recommender"]
    for wrong in ({"recommender": "model.npz"}, {"list_policy": own}):
        with pytest.raises(BanditError, match="must be a loaded model"):
            ranker.use(**wrong)
    stamps = ranker._offers.stamps
    ranker.use(list_policy=None)
    assert (served_by(ranker), ranker._offers.stamps) == ("SimpleNamespace", stamps)
    assert ranker.model_ages()["recommender"] >= age


def test_a_held_out_request_names_no_model(models):
    ranker = ranker_with(values({"a": (1, 9)}, Controls(holdout=1)), recommender=models[1])
    assert served_by(ranker) is None


def test_age_is_from_the_fit_or_else_from_the_file(models, tmp_path):
    models[0].save(new := tmp_path / "new.npz")
    old = shutil.copy(SAMPLES / "list-policy.1.npz", tmp_path)
    for path in (new, old):
        os.utime(path, (time.time() - 9000,) * 2)
    ModelWatch(ranker := Ranker(), recommender=new, list_policy=old)
    ages = ranker.model_ages()
    assert ages == {"recommender": approx(0, abs=900), "list_policy": approx(9000, abs=900)}
    assert served_by(ranker) == f"{models[0].stamp.id}+list-policy.1.npz"


def test_watch_takes_a_new_file_and_outlasts_a_bad_one(models, tmp_path, caplog):
    ranker, path = Ranker(), tmp_path / "model.npz"
    with pytest.raises(BanditError, match="cannot read"):
        ModelWatch(ranker, recommender=path)
    models[0].save(path)
    watch = ModelWatch(ranker, recommender=path)
    for spoil in (lambda: None, lambda: path.write_text("PK"), path.unlink, lambda: None):
        spoil()
        assert not watch.refresh() and served_by(ranker) == models[0].stamp.id
    assert caplog.text.count("the model in use stays") == 2
    models[1].save(path)
    assert watch.refresh() and served_by(ranker) == models[1].stamp.id


def test_serve_takes_a_new_file_and_reports_its_age(models, tmp_path):
    models[0].save(path := tmp_path / "model.npz")
    with start_serve(without_kafka(tmp_path), {"options": ["--recommender", path]}) as served:
        request = {"candidates": ["a", "b", "c"], "categories": [1, 1, 2], "at_most": {"2": 0}}
        answer = served.rank(**request)
        assert (answer["model"], sorted(answer["arms"])) == (models[0].stamp.id, ["a", "b"])
        models[1].save(path)
        eventually(lambda: served.rank(**request)["model"], models[1].stamp.id)
        assert 'bandit_serve_model_age_seconds{kind="recommender"}' in served.get("/metrics")[1]


def test_clusters_give_a_segment_unless_the_caller_has_one(models):
    clusters = Recommender.fit("clusters", tastes())
    ranker, segment = Ranker(recommender=clusters), clusters.segment(COOK)
    assert segment.startswith("taste-") and segment != clusters.segment(ITEMS[:4])
    assert ranker.rank("home", ITEMS, history=COOK).impression()["segment"] == segment
    assert ranker.rank("home", ITEMS, history=COOK, segment="de").segment == "de"
    assert (
        clusters.segment([]) is clusters.segment(["unheard-of"]) is models[1].segment(COOK) is None
    )


def test_a_refit_keeps_the_segments_names_only_if_it_is_given_the_previous_model():
    def segments(model):
        return [model.segment(ITEMS[first : first + 5]) for first in (0, 10, 20)]

    first, later = Recommender.fit("clusters", tastes()), tastes(seed=1)
    assert segments(Recommender.fit("clusters", later, previous=first)) == segments(first)
    for other in (later, tastes()[50:]):
        assert not {*segments(Recommender.fit("clusters", other))} & {*segments(first)}
