from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from bandit_worker.admin.priors import from_text
from bandit_worker.arrays import Labels
from bandit_worker.controls import ArmPrior, Controls
from bandit_worker.errors import BanditError
from bandit_worker.learner import Learner
from bandit_worker.learning.model import Model
from bandit_worker.offline.recommenders.priors import counts_of, text_priors
from bandit_worker.offline.recommenders.text import Catalogue
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings
from bandit_worker.store.controls import read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.model import editing_model
from tests.learning.evidence import evidence, trials

NEW = {"new cats": "cats", "new taxes": "taxes", "odd": "cats xylophone quartz", "alien": "zzz"}


def headlines(cats=0.08, taxes=0.02, shape=20, arms=200, dated=False, seed=0):
    """Rates scatter around their topic's, as under a prior that is worth `shape` clicks."""
    random = np.random.default_rng(seed)
    rates = np.resize([cats, taxes], arms) * random.gamma(shape, 1 / shape, arms)
    texts = {str(arm): ["cats", "taxes"][arm % 2] for arm in range(arms)}
    counts = {str(arm): (3000, random.binomial(3000, rate)) for arm, rate in enumerate(rates)}
    return Catalogue(texts | NEW, dated), counts


@pytest.mark.parametrize("dated", [False, True])
def test_new_arm_starts_at_the_rate_of_arms_with_its_words(dated):
    found = text_priors(*headlines(dated=dated))
    assert found.text_log_loss < found.pooled_log_loss
    assert found.priors["new cats"].mean == approx(0.08, rel=0.1)
    assert found.priors["new taxes"].mean == approx(0.02, rel=0.1)


@pytest.mark.parametrize("shape", [4, 30])
def test_prior_is_as_strong_as_the_true_scatter_and_no_stronger(shape):
    prior = text_priors(*headlines(shape=shape)).priors["new cats"]
    assert 0.5 * shape < prior.mean * prior.strength <= 1.05 * shape


def test_strange_text_earns_a_weaker_prior_or_none():
    priors = text_priors(*headlines()).priors
    clicks = {arm: prior.mean * prior.strength for arm, prior in priors.items()}
    assert clicks.keys() == {"new cats", "new taxes", "odd"}
    assert clicks["odd"] < clicks["new cats"] / 2


@pytest.mark.parametrize("rate", [0.04, 0])
def test_text_that_says_nothing_falls_back_to_the_pooled_prior(rate):
    found = text_priors(*headlines(cats=rate, taxes=rate))
    assert (found.text_helps, found.priors) == (False, {})


def test_variants_of_one_story_do_not_vouch_for_each_other():
    rates = np.random.default_rng(0).gamma(2, 0.02, 50).repeat(4)
    texts = {str(arm): f"story{arm // 4}" for arm in range(200)}
    counts = {str(arm): (3000, round(3000 * rate)) for arm, rate in enumerate(rates)}
    assert not text_priors(Catalogue(texts), counts).text_helps


def test_too_few_arms_to_test_on_give_no_priors():
    found = text_priors(*headlines(arms=9))
    assert (found.text_log_loss, found.priors) == (None, {})


@pytest.mark.parametrize("seed", range(3))
def test_wrong_prior_steers_the_start_and_is_then_overcome(seed):
    rates, random = {"good": 0.08, "bad": 0.03}, np.random.default_rng(seed)
    learner, ranker = Learner(seed=seed), Ranker(seed)
    wrong = {"good": ArmPrior(0.01, 500), "bad": ArmPrior(0.1, 500)}
    learner.control("home", Controls(priors=wrong))
    shares = []
    for minute in range(60):
        ranker.apply(learner.publish())
        shares.append(ranker.chances("home", list(rates), 1)[0, 0])
        arms = np.where(random.random(500) < shares[-1], "good", "bad")
        clicked = random.random(500) < [rates[arm] for arm in arms]
        learner.absorb(evidence(trials(arms, at=60 * minute), clicked))
    assert shares[0] < 0.05
    assert shares[-1] > 0.9


def two_segments(young_on_cats):
    """Both topics are clicked alike over all. The old are the mirror image of the young."""
    random, lifts = np.random.default_rng(0), [young_on_cats, 2 - young_on_cats]
    texts = {str(arm): ["cats", "taxes"][arm % 2] for arm in range(40)}
    parts = []
    for segment, own in (("young", lifts), ("old", lifts[::-1])):
        arms = np.arange(40).repeat(400)
        shown = replace(trials(arms.astype(str)), segment=Labels.of([segment] * len(arms)))
        parts.append(evidence(shown, random.random(len(arms)) < 0.1 * np.take(own, arms % 2)))
    return Catalogue(texts | NEW), parts


def learned(parts):
    model = Model(Settings())
    for part in parts:
        model.absorb(part)
    return model


def test_a_new_arm_goes_first_to_the_segment_that_likes_its_words(tmp_path):
    catalogue, parts = two_segments(young_on_cats=1.6)
    with closing(Database(f"sqlite:///{tmp_path}/bandit.db")) as database:
        database.migrate()
        with editing_model(database, Settings()) as (_, model):
            for part in parts:
                model.absorb(part)
        _, found = from_text(database, Settings(), "home", catalogue)
        with database.reading() as connection:
            controls = read_controls(connection)["home"]
    assert found.segments.helps and not found.text_helps and "alien" not in controls.priors
    assert controls.priors["new cats"].leanings == approx({"young": 1.6, "old": 0.4}, abs=0.1)
    learner, ranker = Learner(seed=0), Ranker(0)
    for part in parts:
        learner.absorb(part)
    learner.control("home", controls)
    ranker.apply(learner.publish())
    young, old = (
        ranker.chances("home", ["new cats", "new taxes"], 1, segment=segment)[0, 0]
        for segment in ("young", "old")
    )
    assert young > 0.7 and old < 0.3


def test_segments_that_agree_get_no_leanings():
    catalogue, parts = two_segments(young_on_cats=1)
    model = learned(parts)
    found = text_priors(catalogue, counts_of(model.report("home")), model.segment_counts("home"))
    assert (found.segments.helps, found.priors) == (False, {})


def test_counts_overcome_a_wrong_leaning():
    model = learned(two_segments(young_on_cats=1)[1] * 5)
    beliefs = model.beliefs("home", {"0": ArmPrior(0.1, 20, {"young": 0.1, "old": 1.9})})
    for own in beliefs.segments.values():
        (row,) = np.flatnonzero(own.rows == beliefs.arms.index("0"))
        alpha, beta = own.posterior.alpha[row], own.posterior.beta[row]
        assert alpha / (alpha + beta) == approx(0.1, abs=0.035)


@pytest.mark.parametrize("leanings", [{1: 2}, {"de": 0}, {"de": np.nan}])
def test_leanings_that_could_not_apply_are_refused(leanings):
    with pytest.raises(BanditError, match="leanings must map"):
        Controls(priors={"a": ArmPrior(0.1, 20, leanings)})
