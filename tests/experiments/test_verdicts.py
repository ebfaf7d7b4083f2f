import json

import numpy as np
import pytest

from bandit_worker import ArmPrior, Controls, Learner, Ranker, Settings
from tests.conversions.test_learning import SHOP, served
from tests.experiments.headlines import run_tests
from tests.learning.evidence import DAY, counted, evidence, trials

CLEAR = {"a": (3000, 30), "b": (3000, 90)}


def learned(counts, controls=None, **settings):
    learner = Learner(Settings(defaults={"winner_at": 0.95, **settings}), seed=0)
    learner.control("home", controls or Controls())
    learner.absorb(counted(counts))
    return learner


def winner(learner, experiment="home"):
    return {m["experiment"]: m["winner"] for m in map(json.loads, learner.publish())}[experiment]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (CLEAR, "b"),
        ({"a": (3000, 50), "b": (3000, 60)}, None),
        ({"a": (40, 0), "b": (40, 6)}, None),  # a lucky start
        ({"a": (3000, 90)}, None),
        ({"a": (3000, 0), "b": (3000, 0)}, None),
        ({"a": (100_000, 30_000), "b": (100_000, 30_010)}, "b"),  # as good as makes no difference
    ],
)
def test_winner_is_declared_only_on_enough_evidence(counts, expected):
    assert winner(learned(counts)) == expected


@pytest.mark.parametrize(
    "controls", [Controls(paused=True), Controls(reopened=True), Controls(blocked=frozenset("b"))]
)
def test_operator_can_hold_a_verdict_off(controls):
    assert winner(learned(CLEAR, controls)) is None


def test_verdict_follows_the_goal_and_waits_for_conversions():
    assert winner(learned(CLEAR, goal="value")) is None
    learner = Learner(Settings(defaults={"winner_at": 0.95, "goal": "value"}), seed=0)
    learner.absorb(served(SHOP))
    assert winner(learner) == "coats"


def test_verdict_outlasts_new_evidence_other_controls_and_retirement():
    learner, ranker = learned(CLEAR), Ranker(0)
    assert winner(learner) == "b"
    assert learner.verdicts["home"].lead == pytest.approx(1.9, abs=0.3)
    learner.absorb(counted({"a": (3000, 900), "b": (3000, 0)}, at=60))
    learner.control("home", Controls(blocked=frozenset("z")))
    learner.control("home", Controls())
    learner.absorb(counted(CLEAR, at=200 * DAY, experiment="other"))
    ranker.apply(learner.publish())
    assert learner.model.experiments() == ["other"]
    assert ranker.chances("home", ["a", "b"], 1).tolist() == [[0, 1]]


def test_retired_experiment_is_reported_as_it_ended():
    learner = learned(CLEAR, winner_at=False)
    learner.absorb(counted(CLEAR, at=60 * DAY, experiment="other"))
    best, other = learner.model.report("home").arms
    assert (best.arm, best.retired, best.chance_best, other.chance_best) == ("b", True, 1, 0)


def test_default_decides_more_tests_than_random_and_loses_fewer_clicks():
    rates = 0.03 * np.random.default_rng(0).lognormal(0, 0.25, (40, 6))
    own, even = (run_tests(rates, 20_000, 15, 0, policy=name) for name in ("thompson", "random"))
    assert own.decided >= even.decided > 5 and own.lost < 0.7 * even.lost
    assert own.wrong <= 1


def shown_and_clicked(rates, **columns):
    """Each arm is shown 4,000 times."""
    shown = trials(np.repeat([*rates], 4000), **columns)
    return evidence(shown, np.concatenate([np.arange(4000) < 4000 * r for r in rates.values()]))


@pytest.mark.parametrize(
    "batches",
    [
        [({"a": 0.02}, {"segment": "cold"}), ({"a": 0.12, "b": 0.09}, {"segment": "keen"})],
        [({"a": 0.02}, {"at": 0}), ({"a": 0.12, "b": 0.09}, {"at": 1800})],
        [({"a": 0.12, "b": 0.09}, {}), ({"pinned": 0.3}, {"position": 1})],
    ],
    ids=["only where viewers are keen", "only since clicks rose", "only in a slot of its own"],
)
def test_arm_does_not_win_by_where_or_when_it_was_shown(batches):
    learner = Learner(Settings(defaults={"winner_at": 0.95}), seed=0)
    learner.control("home", Controls(priors={"never shown": ArmPrior(0.5, 50)}))
    for rates, columns in batches:
        learner.absorb(shown_and_clicked(rates, **columns))
    assert winner(learner) == "a"


@pytest.mark.parametrize(("viewers", "expected"), [(8000, "a"), (40, None)])
def test_few_sticky_viewers_prove_less_than_many(viewers, expected):
    learner = Learner(Settings(defaults={"winner_at": 0.95, "sticky": True}), seed=0)
    viewer = 1 + np.arange(8000) * viewers // 8000
    learner.absorb(shown_and_clicked({"a": 0.12, "b": 0.1}, viewer=viewer))
    assert winner(learner) == expected
