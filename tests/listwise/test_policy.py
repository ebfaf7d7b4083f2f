import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from bandit_worker import BanditError, Ranker
from bandit_worker.offline.listwise import ListPolicy
from bandit_worker.offline.listwise.actor import Planner
from bandit_worker.offline.listwise.network import Network, normal
from bandit_worker.offline.listwise.state import ARM_FEATURES, DIMENSIONS, STATE_FEATURES

ARMS = ["a", "b", "c", "d", "e", "f", "7", "naïve\0"]


@pytest.fixture
def policy():
    rng = np.random.default_rng(0)
    actor = Network.random(rng, STATE_FEATURES, 2 * ARM_FEATURES)
    return ListPolicy(
        ARMS, np.arange(1, 5), planner=Planner(normal(rng, (9, DIMENSIONS), 1), actor)
    )


@pytest.fixture
def path(policy, tmp_path):
    policy.save(tmp_path / "policy")
    return tmp_path / "policy"


def test_a_saved_policy_scores_as_before(policy, path):
    loaded, request = ListPolicy.load(path), (["a"], ["a", "b"], [*ARMS, "new"], 2)
    assert (loaded.arms, loaded.shortlist) == (ARMS, 4)
    np.testing.assert_array_equal(loaded.slot_scores(*request), policy.slot_scores(*request))


def test_loading_and_scoring_import_only_numpy(path):
    script = """
import sys
before = set(sys.modules)
from bandit_worker.offline.listwise import ListPolicy
ListPolicy.load(sys.argv[1]).slot_scores(["a"], ["a"], ["a", "new"], 2)
print(*sorted({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    imported = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert imported.split() == ["bandit_worker", "numpy"]


def test_a_failed_save_leaves_the_old_file_and_nothing_else(policy, path):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="pickle"):
        ListPolicy(ARMS, np.array([None]), planner=policy.planner).save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bandit_worker_list_policy": 3}, "is in format 3, and this release reads up to 2"),
        ({"bandit_worker_list_policy": None}, "is not a list policy"),
        ({"embeddings": None}, "damaged"),
        ({"embeddings": np.zeros((3, DIMENSIONS))}, "damaged"),
        ({"embeddings": np.full((9, DIMENSIONS), np.nan)}, "damaged"),
        ({"embeddings": np.array([{"pickled": 1}])}, "damaged"),
        ({"embeddings": np.zeros((12, DIMENSIONS))}, "damaged"),
        ({"output_bias": np.repeat([0, np.nan], ARM_FEATURES)}, "damaged"),
        ({"topics": np.arange(9)}, "damaged"),
        ({"leaders": np.array([99])}, "damaged"),
        ({"leaders": np.array([1.0])}, "damaged"),
        ({"arms": np.frombuffer(b"[[], [], [], [], [], [], [], []]", np.uint8)}, "damaged"),
    ],
)
def test_a_newer_foreign_or_inconsistent_file_is_refused_with_the_cause(path, changes, cause):
    with np.load(path) as saved:
        arrays = {name: a for name, a in (dict(saved) | changes).items() if a is not None}
    np.savez(path.with_suffix(".npz"), **arrays)
    with pytest.raises(BanditError, match=cause):
        ListPolicy.load(path.with_suffix(".npz"))


def test_a_file_that_is_cut_short_or_overwritten_anywhere_is_refused(path):
    whole = path.read_bytes()
    for place in range(0, len(whole) - 1000, 701):
        for damaged in (whole[:place], whole[:place] + b"?" * 200 + whole[place + 200 :]):
            path.write_bytes(damaged)
            with pytest.raises(BanditError, match="damaged"):
                ListPolicy.load(path)


def test_scores_depend_on_the_latest_history_only_and_take_integer_ids(policy):
    def scores(history):
        return policy.slot_scores(history, [], ARMS, 2).tolist()

    assert scores(["a"]) != scores(["b"])
    assert scores(["a", *["7"] * 10]) == scores(["b", *[7] * 10])


def test_ids_are_read_as_the_ranker_reads_them(policy):
    expected = policy.slot_scores(["7"], ["7"], ["7", "8"], 2).tolist()
    assert policy.slot_scores([7.0, None], [b"7"], [7.0, 8.0], 2).tolist() == expected
    with pytest.raises(BanditError, match="history must be a list of ids"):
        policy.slot_scores("abc", [], ARMS, 2)


def test_slots_past_those_trained_score_like_the_last(policy):
    scores = policy.slot_scores(["a"], ["a"], ARMS, 4).tolist()
    assert scores[0] != scores[1] == scores[2] == scores[3]


def test_a_new_arm_leads_about_as_often_as_an_average_leader(policy):
    rng = np.random.default_rng(0)
    histories = rng.choice(ARMS, (600, 5)).tolist()
    candidates = [*ARMS[:4], "new"]
    leads = [policy.slot_scores(seen, seen, candidates, 1).argmax() == 4 for seen in histories]
    assert np.mean(leads) == pytest.approx(1 / 4, abs=0.06)


def test_the_ranker_serves_each_arm_as_often_as_its_propensity_says(policy):
    ranker, served, stated = Ranker(seed=0, list_policy=policy), Counter(), {}
    for _ in range(1500):
        ranking = ranker.rank("home", [*ARMS, "new"], 2, history=["a"], shown=["a", "b"])
        served.update(enumerate(ranking.arms))
        stated.update(zip(enumerate(ranking.arms), ranking.propensities, strict=True))
    assert len(served) > 6 and "new" in {arm for _, arm in served}
    assert {key: count / 1500 for key, count in served.items()} == pytest.approx(stated, abs=0.04)
