"""What the model keeps, stores and lets go."""

import numpy as np
import pytest

from bandit_worker.events.evidence import Trials
from bandit_worker.learning.model import Model
from bandit_worker.learning.state import cells, history
from bandit_worker.packing import pack
from bandit_worker.settings.loading import validate_settings
from tests.learning.evidence import DAY, HOUR, counted, evidence, means, model_with, trials


def traffic(rng, start, seconds=600, size=2000, arms=20, segments=3, first_arm=0):
    shown = trials(
        first_arm + rng.integers(arms, size=size),
        at=start + np.arange(size) * seconds / size,
        position=rng.integers(3, size=size),
        segment=rng.integers(segments, size=size),
        context='{"hour": 3}',
        cohort=rng.integers(128, size=size),
    )
    return evidence(shown, rng.random(size) < 0.1, rng.exponential(10, size))


def stored_bytes(model):
    return sum(map(len, model.dump().values()))


def test_counts_are_exact_for_each_experiment():
    model = model_with()
    home = trials(list("abab"), position=[1, 2, 1, 2])
    shown = Trials.concatenate([home, trials(["a"], experiment="mail")])
    model.absorb(evidence(shown, [True, False, True, False, False]))
    beliefs = model.beliefs("home")

    assert model.experiments() == ["home", "mail"]
    assert (beliefs.arms, beliefs.decisions) == (["a", "b"], 2)
    assert (beliefs.impressions.tolist(), beliefs.clicks.tolist()) == ([2, 2], [2, 0])
    assert model.beliefs("mail").arms == ["a"]


@pytest.mark.parametrize("policy", ["thompson", "linucb"])
def test_loaded_model_goes_on_exactly_as_the_original(policy):
    rng, model = np.random.default_rng(0), model_with(policy=policy)
    for step in range(8):
        model.absorb(traffic(rng, step * 600))
    loaded, more = Model.load(model.settings, model.dump()), traffic(rng, 4800, arms=30)
    for each in (model, loaded):
        each.absorb(more)
    assert set(model.dump()) == {"", "home"}
    assert pack(loaded.beliefs("home")) == pack(model.beliefs("home"))


@pytest.mark.parametrize("policy", ["ucb1", "linucb"])
def test_what_was_learned_survives_changed_settings(policy):
    rng, model = np.random.default_rng(0), model_with()
    model.absorb(traffic(rng, 0))
    changed = {"defaults": {"policy": policy, "half_life": "3d"}, "join": {"window": "2h"}}
    loaded = Model.load(validate_settings(changed), model.dump())
    assert means(loaded) == pytest.approx(means(model), rel=0.01)
    loaded.absorb(traffic(rng, 600))
    assert loaded.beliefs("home").impressions.sum() == 4000


def test_changed_names_each_touched_experiment_once():
    model = model_with()
    for name in ("home", "mail"):
        model.absorb(counted({"a": (10, 1)}, experiment=name))
    assert model.changed() == ["home", "mail"]
    assert model.changed() == []
    model.absorb(counted({"a": (10, 1)}, at=1))
    assert model.changed() == ["home"]


def test_idle_experiment_ages_as_others_move_time_on():
    model = model_with()
    model.absorb(counted({"a": (10, 1)}, experiment="mail"))
    model.note_ranking("mail")
    assert not model.has_aged("mail")
    model.absorb(counted({"a": (10, 5)}, at=DAY))
    assert model.has_aged("mail")


def test_replace_and_forget_touch_one_experiment_only():
    model, rebuilt = model_with(), model_with()
    for name in ("home", "mail", "app"):
        model.absorb(counted({"old": (10, 1)}, experiment=name))
    rebuilt.absorb(counted({"new": (100, 20)}, at=HOUR))
    model.unsaved.clear()
    model.replace("home", rebuilt)
    model.forget("app")

    assert means(model) == means(rebuilt)
    assert model.unsaved == {"home", "app"}
    assert model.experiments() == ["home", "mail"]


def test_retired_arm_is_not_published_and_returns_with_its_history():
    model = model_with(retire_after="1d", half_life="30d")
    model.absorb(counted({"gone": (1000, 100), "stays": (10, 1)}, segment="de"))
    model.absorb(counted({"stays": (10, 1)}, at=2 * DAY, segment="de"))
    beliefs = model.beliefs("home")
    assert (beliefs.arms, beliefs.segments["de"].rows.tolist()) == (["stays"], [0])
    assert model.report("home").arm("gone").retired

    model.absorb(counted({"gone": (10, 1)}, at=2 * DAY))
    assert model.beliefs("home").impressions.tolist() == [1010, 20]


def test_idle_experiment_retires_and_is_dropped_once_it_has_faded():
    model = model_with(retire_after="1d", half_life="1d")
    model.absorb(counted({"a": (10, 1)}, experiment="mail"))
    model.absorb(counted({"a": (10, 1)}, at=2 * DAY))
    assert (model.experiments(), set(model.dump())) == (["home"], {"", "home", "mail"})
    model.absorb(counted({"a": (10, 1)}, at=12 * DAY))
    assert set(model.dump()) == {"", "home"}


def test_state_stops_growing_though_arms_come_and_go():
    rng, sizes = np.random.default_rng(0), []
    model = model_with(policy="linucb", retire_after="1h", half_life="20m")
    for step in range(120):
        model.absorb(traffic(rng, step * 600, first_arm=10 * step))
        sizes.append(stored_bytes(model))
    assert max(sizes[80:]) < 1.1 * max(sizes[40:80])
    assert np.mean(list(means(model).values())) == pytest.approx(0.1, rel=0.25)


def test_state_stops_growing_though_clicks_never_come():
    model, sizes = model_with(), []
    for hour in range(0, 96, 2):
        at = hour * HOUR + np.arange(2000) * 3.6
        model.absorb(evidence(trials(np.arange(2000) % 20, at)))
        sizes.append(stored_bytes(model))
    assert max(sizes[32:]) < 1.1 * max(sizes[16:32])


def test_segments_past_the_limit_count_toward_the_arm_until_a_place_is_free():
    model = Model(validate_settings({"limits": {"segments_per_experiment": 2}}))
    for segment in ("de", "fr", "it"):
        model.absorb(counted({"a": (100, 10)}, segment=segment))
    assert set(model.beliefs("home").segments) == {"de", "fr"}
    assert model.report("home").arm("a").effective_trials == pytest.approx(300)

    model.absorb(counted({"a": (100, 10)}, segment="it", at=8 * DAY))
    assert set(model.beliefs("home").segments) == {"it"}


@pytest.mark.parametrize(
    ("module", "limit"), [(cells, "MAX_SEGMENT_CELLS"), (history, "MAX_NUMBERS")]
)
def test_merging_at_a_limit_saves_memory_and_loses_no_trial(monkeypatch, module, limit):
    def learn():
        rng, model = np.random.default_rng(0), model_with(half_life="100w")
        for step in range(12):
            shown = traffic(rng, step * 600, segments=5).shown
            model.absorb(evidence(shown))
        return model

    free = learn()
    monkeypatch.setattr(module, limit, 100)
    limited = learn()
    assert stored_bytes(limited) < 0.8 * stored_bytes(free)
    assert sum(arm.effective_trials for arm in limited.report("home").arms) == pytest.approx(24_000)


@pytest.mark.parametrize("question", ["beliefs", "summary", "report"])
def test_asking_changes_nothing(question):
    def learn(asked):
        rng, model = np.random.default_rng(0), model_with()
        for step in range(4):
            model.absorb(traffic(rng, step * 600))
            if asked:
                getattr(model, question)("home")
        return pack(model.beliefs("home")), model.summary("home"), model.dump()

    assert learn(asked=True) == learn(asked=False)


def test_draws_are_made_to_last_from_one_ranking_to_the_next():
    def spread(lists_between_rankings):
        model = model_with()
        for _ in range(2000 // lists_between_rankings):
            model.absorb(counted({"a": (lists_between_rankings, lists_between_rankings // 10)}))
            model.note_ranking("home")
        unseen = model.beliefs("home").unseen
        return 1 / (unseen.draw_alpha + unseen.draw_beta).item()

    assert spread(1000) > 2 * spread(10)


@pytest.mark.parametrize("stray_is_clicked", [False, True])
def test_one_trial_at_position_0_among_lists_from_1_changes_next_to_nothing(stray_is_clicked):
    def learn(stray):
        model = model_with()
        for step in range(10):
            model.absorb(counted({"a": (900, 90), "b": (100, 5)}, position=1, at=step))
            model.absorb(counted({"a": (100, 5), "b": (900, 22)}, position=2, at=step))
            if stray and step == 0:
                model.absorb(counted({"a": (1, stray_is_clicked)}, position=0))
        beliefs, regret = model.beliefs("home"), model.summary("home").estimated_regret
        return beliefs.decisions, regret, *beliefs.overall.mean, *beliefs.unseen.draw_alpha

    assert learn(stray=True) == pytest.approx(learn(stray=False), rel=0.03)


def test_decisions_go_on_when_lists_change_from_counting_from_0_to_counting_from_1():
    model = model_with()
    for first in (0, 1):
        model.absorb(evidence(trials(["a", "b"] * 100, position=[first, first + 1] * 100)))
    assert model.beliefs("home").decisions == 200


def test_evidence_fades_by_its_age_though_the_click_clock_has_stepped_back():
    model = model_with(half_life="1d")
    model.absorb(counted({"b": (3000, 300)}))
    model.absorb(counted({"b": (3000, 300)}, at=3 * DAY))
    model.clicks_read_until_us = 0  # a backlog appears
    model.absorb(counted({"a": (8000, 800)}, at=DAY))
    model.clicks_read_until_us = 2**62
    assert model.report("home").arm("a").fading == pytest.approx(0.25)
