"""What arms learn from each other, segments from each other, and both from given priors."""

import numpy as np
import pytest
from scipy import stats

from bandit_worker.controls import ArmPrior
from bandit_worker.learning.inference.exploration import Outlook, draws
from bandit_worker.learning.inference.prior import pooled_prior
from bandit_worker.learning.inference.rates import Rates
from tests.learning.evidence import DAY, counted, evidence, means, model_with, trials


def segment_beliefs(model, segment):
    beliefs = model.beliefs("home")
    own = beliefs.segments[segment]
    return own.posterior[np.argsort([beliefs.arms[row] for row in own.rows])]


@pytest.mark.parametrize(("alpha", "beta"), [(2, 998), (4, 96), (30, 70)])
@pytest.mark.parametrize("arms", [250, 20_000])
def test_prior_is_recovered_from_the_arms(alpha, beta, arms):
    rng = np.random.default_rng(0)
    shown = rng.integers(1, 10 * (alpha + beta), arms)
    clicks = rng.binomial(shown, rng.beta(alpha, beta, arms))
    prior = pooled_prior(1.0 * shown, 1.0 * clicks, first_guess=0.02).prior
    assert prior.mean == pytest.approx(alpha / (alpha + beta), rel=0.1)
    assert prior.strength == pytest.approx(alpha + beta, rel=0.3)


def test_prior_is_not_dragged_up_by_the_traffic_that_the_best_arm_gets():
    model = model_with()
    model.absorb(
        counted({f"arm-{n}": (200, 2 + n % 5) for n in range(50)} | {"top": (10**5, 6000)})
    )
    assert model.beliefs("home").unseen.mean[0] == pytest.approx(0.021, rel=0.1)


@pytest.mark.parametrize(
    "counts", [[(0, 0)], [(1e9, 0)], [(1e9, 1e9)], [(0, 0), (1e9, 0), (1e9, 1e9)]], ids=str
)
@pytest.mark.parametrize("policy", ["thompson", "linucb"])
def test_everything_is_finite_at_the_extremes(counts, policy):
    model = model_with(policy=policy)
    for arm, (shown, clicks) in enumerate(counts):
        for position, segment in enumerate(["de", "fr"] if shown else []):
            step = counted({arm: (5, 5 if clicks else 0)}, position=position, segment=segment)
            model.absorb(step)
    for held in model._statistics.values():  # a billion rows would not fit in memory
        for column in (held.impressions, held.clicks, held.pace.slot_trials, held.cells.uncharged):
            column *= 10**8
        for history in (held.cells.history, held.delays):
            history.sums().values[:] *= 10**8

    with np.errstate(divide="raise", invalid="raise", over="raise"):
        beliefs, report = model.beliefs("home"), model.report("home")
        summary = model.summary("home")
    segments = [segment.posterior for segment in beliefs.segments.values()]
    for posterior in (beliefs.overall, beliefs.unseen, *segments):
        for column in posterior.columns().values():
            assert ((column > 0) & np.isfinite(column)).all()
    tried = [clicks / shown for shown, clicks in counts if shown]
    assert beliefs.overall.mean == pytest.approx(tried, abs=1e-6)
    assert all(0 <= arm.low <= arm.high <= 1 for arm in report.arms)
    assert np.isfinite([summary.ctr, summary.estimated_regret, summary.effective_arms]).all()


def test_fixed_prior_gives_the_textbook_posterior_with_no_correction():
    model = model_with(prior=(2, 50), half_life="1h")
    model.absorb(counted({"a": (100, 7)}, position=3, segment="de"))
    model.absorb(counted({"b": (10, 5)}, at=DAY))
    beliefs = model.beliefs("home")

    assert beliefs.overall.alpha == pytest.approx([9, 7])
    assert beliefs.overall.beta == pytest.approx([143, 55])
    assert beliefs.overall.draw_alpha == pytest.approx([9, 7])
    assert beliefs.unseen.draw_beta == pytest.approx([50])
    assert beliefs.segments == {}
    arm = model.report("home").arm("a")
    assert (arm.low, arm.high) == pytest.approx(stats.beta.interval(0.95, 9, 143))


def test_given_priors_hold_for_an_experiment_that_was_never_shown():
    priors = {"a": ArmPrior(0.1, 50), "b": ArmPrior(0.02, 200)}
    beliefs = model_with().beliefs("new", priors)
    assert beliefs.arms == ["a", "b"]
    assert beliefs.overall.alpha == pytest.approx([5, 4])
    assert beliefs.overall.beta == pytest.approx([45, 196])


def test_given_prior_replaces_the_pooled_one_for_its_arm_only():
    model = model_with()
    model.absorb(counted({"a": (100, 5), "b": (100, 5)}))
    found = means(model, priors={"c": ArmPrior(0.2, 10), "b": ArmPrior(0.25, 100)})
    assert (found["b"], found["c"]) == pytest.approx((0.15, 0.2))
    assert found["a"] < 0.08


def test_segments_that_disagree_each_get_their_own_rates():
    model = model_with()
    model.absorb(counted({"a": (5000, 500), "b": (5000, 100)}, segment="de"))
    model.absorb(counted({"a": (5000, 100), "b": (5000, 500)}, segment="fr"))
    assert segment_beliefs(model, "de").mean == pytest.approx([0.1, 0.02], rel=0.05)
    assert segment_beliefs(model, "fr").mean == pytest.approx([0.02, 0.1], rel=0.05)


@pytest.mark.parametrize(("spread", "most_error"), [(0.0, 0.4), (0.6, 1.0)])
def test_segments_share_as_much_as_their_agreement_warrants(spread, most_error):
    rng, model, size = np.random.default_rng(0), model_with(), 60_000
    rates = 0.1 * rng.lognormal(0, 0.4, 10) * rng.lognormal(0, spread, (20, 10))
    segment, arm = rng.integers(20, size=size), rng.integers(10, size=size)
    clicked = rng.random(size) < rates[segment, arm]
    model.absorb(evidence(trials(arm, segment=segment), clicked))

    pooled = np.array([segment_beliefs(model, str(number)).mean for number in range(20)])
    cell = segment * 10 + arm
    alone = (np.bincount(cell, clicked) / np.bincount(cell)).reshape(20, 10)
    assert np.mean((pooled - rates) ** 2) < most_error * np.mean((alone - rates) ** 2)


def test_segment_that_clicks_less_on_everything_keeps_the_common_order():
    model = model_with()
    model.absorb(counted({"a": (9000, 900), "b": (9000, 540), "c": (9000, 720)}, segment="desk"))
    model.absorb(counted({"a": (9000, 180), "c": (9000, 144)}, segment="phone"))
    a, b, _ = segment_beliefs(model, "phone").mean
    assert a == pytest.approx(0.02, rel=0.1)
    assert b < a


def drawn(shown=100.0, pending=0.0, batch=0.0, horizon=1e4):
    rates = Rates.around(np.array([0.05]), np.array([shown]))
    return draws(rates, Outlook(*np.array([[pending], [batch], [horizon]])))


def test_arm_is_favoured_for_what_there_is_to_learn_and_the_time_left_to_use_it():
    assert drawn(horizon=0).mean == pytest.approx(0.05)
    assert drawn(horizon=1e6).mean > drawn().mean > drawn(shown=1e4).mean > 0.05
    assert drawn(pending=1000).mean < drawn().mean


def test_larger_batch_is_spread_more_widely():
    assert drawn(batch=10_000).deviation > 2 * drawn().deviation


@pytest.mark.parametrize("strays", [0, 3])
def test_segment_with_all_the_traffic_explores_no_more_than_no_segment(strays):
    model = model_with()
    model.absorb(counted({f"{n}": (10, n % 5 == 0) for n in range(200)}, segment="all"))
    model.absorb(counted({"leader": (20_000, 1200)}, segment="all"))
    if strays:
        model.absorb(counted({"0": (strays, 0)}, segment="other"))
    beliefs = model.beliefs("home")
    own = beliefs.segments["all"]
    inside, overall = (
        Rates(p.draw_alpha, p.draw_beta) for p in (own.posterior, beliefs.overall[own.rows])
    )
    assert inside.mean == pytest.approx(overall.mean, rel=0.02)
    assert inside.deviation == pytest.approx(overall.deviation, rel=0.1)
