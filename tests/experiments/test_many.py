"""Thousands of experiments: whose turn it is, and whose evidence waits."""

import numpy as np
import pytest

from bandit_worker import Controls, Settings
from bandit_worker.learning.intake import Intake
from bandit_worker.publishing.turns import Turns
from tests.learning.evidence import HOUR, evidence, model_with, trials

NAMES = [f"test-{n}" for n in range(10_000)]


@pytest.mark.parametrize(
    ("name", "holdout"),
    [
        ("head-1", 0.1),
        ("head-de-1", 0.2),
        ("head-de-7", 0.3),
        ("x[1]", 0.4),
        ("Head-1", 0),
        ("x1", 0),
    ],
)
def test_exact_name_wins_and_then_the_closest_pattern(name, holdout):
    keys = {"head-*": 0.1, "head-de-?": 0.2, "head-de-7": 0.3, "?[1]": 0.4}
    settings = Settings(experiments={key: {"holdout": own} for key, own in keys.items()})
    assert settings.experiment(name).holdout == holdout


def test_news_go_before_what_a_predecessor_left_and_starve_nobody():
    turns, seen = Turns(NAMES[:300], 0), []
    for _ in range(30):
        turns.add_news(NAMES[-250:])
        seen += turns.next()
    assert seen[:100] == NAMES[-250:-150]
    assert set(seen) == {*NAMES[:300], *NAMES[-250:]}


@pytest.mark.parametrize(("idle", "refreshes"), [(3, 3 * 19), (10_000, 5 * 600)])
def test_idle_experiments_are_refreshed_every_half_minute_or_take_turns(idle, refreshes):
    turns, seen = Turns([], 0), []
    for name in NAMES[:idle]:
        turns.budget.note(name, 1, 0, 0)
    for now_s in np.arange(0, 600, 0.5):
        for name in turns.to_refresh(lambda _: False, now_s):
            turns.budget.note(name, 1, 0, now_s)
            seen.append(name)
    assert len(seen) == pytest.approx(refreshes, rel=0.05)
    assert len(set(seen)) == min(idle, len(seen))


def test_evidence_that_waits_its_turn_is_absorbed_exactly_once():
    rng, direct, waited = np.random.default_rng(0), model_with(), model_with()
    intake = Intake(waited)
    for second in range(20):
        shown = trials(rng.integers(4, size=500), second, experiment=rng.choice(NAMES[:60], 500))
        direct.absorb(batch := evidence(shown, rng.random(500) < 0.2, delay=1))
        intake.add(batch)
        intake.release(turn := set(rng.choice(NAMES[:60], 10)))
        assert intake.waiting() and turn.isdisjoint(intake.waiting())
    intake.release()
    for name in NAMES[:60]:
        one, other = (model.beliefs(name) for model in (direct, waited))
        counts = [sorted(zip(b.arms, b.impressions, b.clicks, strict=True)) for b in (one, other)]
        assert counts[0] == counts[1]
        assert sorted(one.overall.mean) == pytest.approx(sorted(other.overall.mean), rel=0.02)


@pytest.mark.parametrize(("later_s", "arms"), [(20, 4), (400, 4), (20, 5), (3 * HOUR, 4)])
def test_hurried_beliefs_have_every_count_and_are_close_to_a_whole_fit(later_s, arms):
    rng, model = np.random.default_rng(0), model_with()

    def absorb(size, from_s, to_s, arms):
        arm, slot = rng.integers(arms, size=size), rng.integers(2, size=size)
        shown = trials(arm, np.linspace(from_s, to_s, size), slot)
        model.absorb(evidence(shown, rng.random(size) < 0.05 * (1 + arm) / (1 + slot)))

    absorb(20_000, 0, 2 * HOUR, 4)
    model.conclusions("home", Controls())
    absorb(2000, 2 * HOUR, 2 * HOUR + later_s, arms)
    hurried, whole = model.conclusions("home", Controls(), hurried=True)[0], model.beliefs("home")
    assert hurried.clicks.tolist() == whole.clicks.tolist()
    assert hurried.overall.mean == pytest.approx(whole.overall.mean, rel=0.03)
    is_reused = later_s < 600 and arms == 4
    assert (hurried.overall.mean != whole.overall.mean).any() == is_reused
