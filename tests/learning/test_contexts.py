"""What the default policy makes of an impression's context."""

import json

import numpy as np
import pytest

from bandit_worker.events.context import category, coarsen_numbers
from bandit_worker.learning.model import Model
from tests.learning.evidence import DAY, HOUR, counted, evidence, model_with, trials

SIZE = 30_000


def teach(model, context_of, at=0.0, segment_of=lambda kind: "", seed=0, shows_to_fans=0.5):
    """Each of four arms is clicked three times as much by one of two kinds of viewer."""
    rng = np.random.default_rng(seed)
    arm = rng.integers(4, size=SIZE)
    is_fan = rng.random(SIZE) < shows_to_fans
    kinds = (arm % 2 ^ ~is_fan).tolist()
    contexts = [json.dumps(context_of(kind, rng)) for kind in kinds]
    shown = trials(arm, at, context=contexts, segment=list(map(segment_of, kinds)))
    model.absorb(evidence(shown, rng.random(SIZE) < np.where(is_fan, 0.15, 0.05)))
    return model


def fan_ratio(model, *features):
    tastes = model.report("home").arm("0").tastes
    return np.prod([tastes[f]["0"] / tastes[f]["1"] for f in features if f in tastes])


def test_feature_that_matters_is_found_and_noise_is_left_out():
    model = teach(
        model_with(), lambda kind, rng: {"kind": str(kind), "noise": rng.choice(["x", "y"])}
    )
    assert fan_ratio(model, "kind") == pytest.approx(3, rel=0.15)
    assert {feature for feature, _ in model.beliefs("home").request.values} == {"kind"}


def test_copies_of_a_feature_count_once():
    model = teach(model_with(), lambda kind, rng: dict.fromkeys("abc", kind))
    assert fan_ratio(model, *"abc") == pytest.approx(3, rel=0.15)


def test_feature_that_repeats_the_segment_adds_nothing():
    model = teach(model_with(), lambda kind, rng: {"country": kind}, segment_of=str)
    assert fan_ratio(model, "country") == pytest.approx(1, rel=0.1)


def test_number_is_told_by_its_range():
    model = teach(model_with(), lambda kind, rng: {"age": rng.uniform(16, 24) + 32 * kind})
    tastes = model.report("home").arm("0").tastes["age"]
    assert tastes["16 to 24"] / tastes["48 to 64"] == pytest.approx(3, rel=0.15)


def test_coarsening_leaves_few_numbers_and_changes_no_category():
    odd = [0, 3, -31.0, 32, 1e308, 5e-300, 10**400, "x", None, True, float("inf")]
    values = np.random.default_rng(0).normal(0, 20, 500).tolist() + odd
    contexts = [{"x": value} for value in values]
    coarsen_numbers([None, {}, *contexts])
    assert [category(context["x"]) for context in contexts] == list(map(category, values))
    assert len({context["x"] for context in contexts}) < 60
    assert [category(v) for v in (True, 7.0, 40, -0.3, None, float("nan"), [1])] == [
        *("1", "7", "32 to 48", "-0.375 to -0.25"),
        *[None] * 3,
    ]


def test_ids_are_neither_kept_nor_published():
    model = teach(model_with(), lambda kind, rng: {"kind": kind, "mail": f"{rng.random()}@home"})
    assert b"@home" not in model.dump()["home"]
    assert fan_ratio(model, "kind") == pytest.approx(3, rel=0.15)


def test_ids_that_come_in_a_trickle_take_no_column():
    model = model_with()
    for n in range(100):
        context = json.dumps(dict.fromkeys("abcde", f"id-{n}") | {"kind": n % 2})
        model.absorb(counted({"0": (1, 0)}, context=context))
    assert b"id-" not in model.dump()["home"]
    assert set(model._statistics["home"].contexts.features) == {"kind"}


def test_values_that_were_once_common_make_room_for_new_ones():
    model = model_with(half_life="1h")
    teach(model, lambda kind, rng: {name: str(rng.integers(64)) for name in "abcd"})
    for step in (1, 2):
        teach(model, lambda kind, rng: {"kind": kind}, at=step * 6 * HOUR, seed=step)
    teach(model, lambda kind, rng: {"kind": kind}, at=13 * HOUR, seed=3)
    assert fan_ratio(model, "kind") == pytest.approx(3, rel=0.15)


def test_showing_an_arm_to_its_fans_is_no_change_in_the_arm_and_is_hardly_regretted():
    model = teach(model_with(), lambda kind, rng: {"kind": kind})
    before = model.summary("home").estimated_regret_per_trial
    teach(model, lambda kind, rng: {"kind": kind}, at=HOUR, seed=1, shows_to_fans=1)
    arm = model.report("home").arm("0")
    assert (arm.level, fan_ratio(model, "kind")) == pytest.approx((1, 3), rel=0.15)
    assert arm.change > 0.7
    assert before == pytest.approx(0.05, rel=0.2)
    assert model.summary("home").estimated_regret_per_trial < 0.01


def test_better_slot_for_fans_is_not_taken_for_taste():
    rng, model = np.random.default_rng(0), model_with()
    arm, kind = rng.integers(4, size=(2, 4 * SIZE)) % [[4], [2]]
    slot = (arm % 2 != kind) ^ (rng.random(4 * SIZE) < 0.2)
    shown = trials(arm, position=slot, context=[f'{{"kind":{k}}}' for k in kind])
    model.absorb(evidence(shown, rng.random(4 * SIZE) < 0.1 * 0.3**slot))
    assert fan_ratio(model, "kind") == pytest.approx(1, rel=0.1)


def test_tastes_stay_with_their_arms_through_storing_and_pruning():
    model = model_with(retire_after="1h", half_life="1h")
    model.absorb(counted({"gone": (100, 5)}, context='{"kind":1}'))
    teach(model, lambda kind, rng: {"kind": kind}, at=HOUR / 2)
    for hour in range(1, 13):
        model.absorb(counted(dict.fromkeys("0123", (5, 1)), at=hour * HOUR))
    teach(model, lambda kind, rng: {"kind": kind}, at=DAY / 2, seed=1)
    loaded = Model.load(model.settings, model.dump())
    assert loaded.report("home").arm("gone") is None
    assert fan_ratio(loaded, "kind") == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("settings", [{"prior": (1, 1)}, {"policy": "ucb1"}])
def test_textbook_policies_read_no_request(settings):
    model = teach(model_with(**settings), lambda kind, rng: {"kind": kind})
    assert model.beliefs("home").request is None
