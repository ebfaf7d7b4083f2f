"""Trains a list policy on a made-up log and serves it. It writes to the current folder."""

import numpy as np
import polars as pl

from bandit_worker import ListPolicy, Ranker
from bandit_worker.logs.trials import read_log
from bandit_worker.offline.listwise.environment import ViewerEnv
from bandit_worker.offline.listwise.episodes import Episodes
from bandit_worker.offline.listwise.fitting import fit_viewer
from bandit_worker.offline.listwise.tournament import try_methods

# A log in which bait is clicked most, and ends the visit.
rates, rng, rows = {"bait": 0.6, "story": 0.4, "filler": 0.1}, np.random.default_rng(0), []
for session in range(1000):
    for ts, arm in enumerate(rng.choice(list(rates), 8).tolist()):
        rows.append((session, 1_700_000_000 + ts, arm, rng.random() < rates[arm]))
        if arm == "bait":
            break
pl.DataFrame(rows, ["session", "ts", "arm", "click"], orient="row").write_csv("log.csv")

# What `train` does.
episodes = Episodes.of(read_log("log.csv"))
tried = try_methods(episodes, ["cool-down", "regression"])  # by default, all
assert tried.doubt is None, tried.doubt
tried.policy.save("list-policy.npz")

# In your service.
ranker = Ranker(list_policy=ListPolicy.load("list-policy.npz"))
ranking = ranker.rank("home", list(rates), k=1, session="s1", history=[], shown=[])
assert ranking.arms == ["story"]

# For a method of your own, the fitted viewer is a Gymnasium environment.
env = ViewerEnv(fit_viewer(episodes))
observation, _ = env.reset(seed=0)
observation, clicks, left, cut_off, _ = env.step([env.arms.index("story") + 1])
