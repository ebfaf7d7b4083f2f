import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bandit_worker import BanditError, Ranker
from bandit_worker.offline.listwise import ListPolicy, selection
from bandit_worker.offline.listwise.evidence import HeldOutGain
from bandit_worker.offline.listwise.selection import Lineup
from bandit_worker.offline.listwise.training import METHODS, train_policy
from tests.listwise.logs import ARMS, bait_log


def first_list(policy):
    return sorted(Ranker(seed=0, list_policy=policy).rank("home", ARMS, 2).arms)


@pytest.fixture(scope="module")
def lineup(fit):
    return Lineup.of(fit.episodes)


def test_before_training_the_policy_is_the_best_that_needs_no_simulator(fit, lineup):
    best, request = lineup.entrants["regression"].policy, (["good"], ["good", "dull"], ARMS, 2)
    untrained = train_policy(fit, rounds=0).policy
    assert untrained.slot_scores(*request) == pytest.approx(best.slot_scores(*request))


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_up_clicks_now_to_keep_the_viewer(fit, lineup, method):
    start = lineup.entrants["next-click"].policy
    policy, curve = train_policy(fit, method, rounds=4, start=start)
    assert (first_list(start), first_list(policy)) == (["bait", "bait too"], ["good", "good too"])
    assert curve[-1] > 2 * curve[0]


def test_held_out_visits_tell_what_a_simulated_method_adds_to_its_start(fit, lineup):
    poor = lineup.entrants["next-click"]
    planners = {n: train_policy(fit, rounds=n, start=poor.policy).policy for n in (0, 4)}
    judges = np.arange(fit.episodes.visits) % 3 > 0  # a tenth of this small log could tell nothing
    judged = replace(lineup, entrants={"next-click": poor}).joined_by(planners, judges).entrants
    assert judged[0].gain == pytest.approx(poor.gain)
    assert judged[4].gain.mean > 1 > 0 > poor.gain.mean


@pytest.mark.parametrize(("standard_errors", "leader"), [(3.5, "regression"), (6, "lird")])
def test_a_simulated_method_must_beat_its_start_by_far(
    fit, lineup, monkeypatch, standard_errors, leader
):
    judged = {
        "start": HeldOutGain(0, np.zeros(1), 0, 0),
        "lird": HeldOutGain(standard_errors, np.ones(1), 0, 0),
    }
    monkeypatch.setattr(selection, "estimates", lambda *_: judged)
    planners = {"lird": lineup.entrants["regression"].policy}
    assert lineup.joined_by(planners, fit.held_out).leader() == leader


def test_an_unknown_method_is_refused_with_the_choices(fit):
    with pytest.raises(BanditError, match="choose from reinforce, actor-critic, lird"):
        train_policy(fit, "ppo")


@pytest.fixture
def train(cli):
    def run(log, *arguments):
        log.write_csv("log.csv")
        return cli("train", "log.csv", *arguments)

    return run


def test_by_default_the_command_tries_all_and_saves_the_one_that_gains(train, lineup, tmp_path):
    log = bait_log().rename({"session": "visit"})
    status, out, _ = train(log, "--column=session=visit", "--rounds=1", "--plot=c.svg", "--json")
    result = json.loads(out)
    assert (status, result["visits"], result["slots"], len(result["gains"])) == (0, 1500, 2, 7)
    assert result["gains"]["regression"]["at_least"] == lineup.entrants["regression"].gain.least
    policy = ListPolicy.load(result["output"])
    assert (first_list(policy), policy.stamp.id) == (["good", "good too"], result["model"])
    assert "<svg" in (tmp_path / "c.svg").read_text()


def test_a_harmful_policy_is_saved_only_by_force(train, tmp_path):
    (path := tmp_path / "list-policy.npz").write_text("the one in use")
    status, out, err = train(bait_log(), "--method=next-click")
    assert (status, path.read_text()) == (1, "the one in use")
    assert "give or take (99%)" in out and "nothing was saved, since held-out visits do not" in err
    status, _, err = train(bait_log(), "--method=next-click", "--force")
    assert (status, first_list(ListPolicy.load(path))) == (0, ["bait", "bait too"])
    assert "saved by --force" in err


def test_without_the_extra_the_default_tries_what_it_can(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    status, out, err = train(bait_log(), "--json")
    assert (status, len(json.loads(out)["gains"])) == (0, 4) and "listwise extra" in err


def test_a_viewer_model_that_knows_nothing_leaves_the_other_methods(train):
    _, out, err = train(bait_log(300, click_rates=np.full(6, 0.3)), "--json")
    assert "nothing was simulated" in err and "reinforce" not in json.loads(out)["gains"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--output=log.csv"], "would overwrite"),
        (["--output=nowhere/policy.npz"], "folder that exists"),
        (["--plot=curve.txt"], "must end in"),
        (["--experiment=away"], "no experiment 'away'"),
        (["--method=ppo"], "reinforce"),
        (["--method=lird"], "blind to the list"),
        (["--method=diverse", "--plot=curve.svg"], "diverse has none"),
    ],
)
def test_a_mistake_gets_one_line_and_saves_nothing(train, tmp_path, arguments, cause):
    status, out, err = train(bait_log(300, click_rates=np.full(6, 0.3)), *arguments)
    assert status != 0 and not out and err.count("\n") == 1 and cause in err
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_example_trains_a_policy_that_passes_over_the_bait(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/list_policy.py"))
    assert example["ranking"].arms == ["story"]
