"""From events to rankings, in memory."""

import json

import pytest

from bandit_worker import BanditError, Controls, Learner, Settings
from tests.support.traffic import click, encoded, impression


def published(learner):
    messages = map(json.loads, learner.publish())
    return {message["experiment"]: message for message in messages if not message["gone"]}


def junk(count, start=0):
    numbers = range(start, start + count)
    return encoded(impression(f"j{n}", ts=1 + n / 100, experiment=f"junk-{n}") for n in numbers)


@pytest.mark.parametrize(("given", "share"), [({}, 0.1), ({"holdout": 0}, 0), ({"holdout": 1}, 1)])
def test_control_keeps_the_configured_holdout_unless_it_sets_one(given, share):
    learner = Learner(Settings(experiments={"home": {"holdout": 0.1}}))
    learner.control("home", Controls(blocked=frozenset({"a"}), **given))
    assert published(learner)["home"]["holdout"] == share


def test_junk_names_lock_out_no_real_experiment_and_the_idlest_retire():
    learner = Learner(Settings(experiments={"named": {}}, limits={"experiments": 1000}))
    learner.observe(encoded([impression("first", experiment="named")]))
    assert learner.observe(junk(1200)) == []
    assert learner.observe(encoded([impression("later", ts=60, experiment="new")])) == []
    assert published(learner).keys() == {"named", "new", *(f"junk-{n}" for n in range(202, 1200))}


@pytest.mark.parametrize("batches", [1, 10])
def test_experiment_that_junk_has_retired_returns_with_its_evidence(batches):
    learner = Learner(Settings(limits={"experiments": 5}))
    shown = [impression(n, experiment="home") for n in range(20)]
    learner.observe(encoded(shown), encoded([click(0)]))
    for start in range(0, 100, 100 // batches):
        learner.observe(junk(100 // batches, start))
    assert "home" not in published(learner)
    assert len(learner.model.dump()) <= 1 + 2 * 5

    learner.observe(encoded([impression("again", ts=60, experiment="home")]))
    (arm,) = published(learner)["home"]["arms"]
    assert (arm["impressions"], arm["clicks"]) == (21, 1)


@pytest.mark.parametrize("values", [[{"impression_id": 1, "arm": "a"}], b'{"impression_id": 1}'])
def test_what_is_no_list_of_message_values_is_named(values):
    with pytest.raises(BanditError, match="each as bytes"):
        Learner().observe(values)


def test_click_that_proves_ambiguous_later_is_returned_then():
    learner, early = Learner(), b'{"impression_id": 1, "arm": "a"}'
    assert learner.observe(clicks=[early]) == []
    shown = [b'{"impression_id": 1, "arm": "a", "experiment": %d}' % n for n in (1, 2)]
    assert [(value, why.reason) for value, why in learner.observe(shown)] == [(early, "ambiguous")]
