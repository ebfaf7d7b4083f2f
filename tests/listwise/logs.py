"""Small logs with a known truth."""

import numpy as np
import polars as pl
from scipy.special import expit

from bandit_worker.offline.listwise.state import State

ARMS = ["bait", "bait too", "good", "good too", "dull", "dull too"]
CLICK_RATES = np.array([0.6, 0.6, 0.4, 0.4, 0.05, 0.05])
LONGEST_VISIT = 6


def leave_chance(baits):
    return 0.05 + 0.45 * baits


def bait_log(visits=1500, click_rates=CLICK_RATES):
    """Random lists of two. Bait is clicked most, and drives viewers away."""
    rng = np.random.default_rng(0)
    lists = rng.random((visits, LONGEST_VISIT, len(ARMS))).argsort()[..., :2]
    leaves = rng.random((visits, LONGEST_VISIT)) < leave_chance((lists < 2).sum(axis=-1))
    present = leaves.cumsum(axis=1) - leaves == 0
    visit, step, position = np.nonzero(present[..., None].repeat(2, axis=-1))
    arm = lists[visit, step, position]
    return pl.DataFrame(
        {
            "experiment": "home",
            "session": visit.astype(str),
            "ts": 1_700_000_000 + step,
            "position": position,
            "arm": np.array(ARMS)[arm],
            "click": rng.random(len(arm)) < click_rates[arm],
        }
    )


TOPICS = np.arange(12) // 3
APPEAL = np.array([0.4, 0.3, -1, 0, -1, -1, -0.25, -1.2, -1.2, -0.55, -1.4, -1.4])


def random_lists(viewers):
    return viewers.rng.random((len(viewers.taste), len(TOPICS))).argsort()[:, :2]


class TiringViewers:
    """Visits side by side. Seeing much of one topic makes a viewer click it less, and leave."""

    def __init__(self, visits, seed=0, appeal=APPEAL, taste=1.0, wear=0.4):
        self.rng, self.appeal, self.wear = np.random.default_rng(seed), appeal, wear
        self.taste = taste * self.rng.normal(size=(visits, 4))
        self.state, self.step = State.fresh(visits), 0  # its codes are the arms, plus 1

    def log(self, choose):
        visit, fatigue = np.arange(len(self.taste)), np.zeros(self.taste.shape)
        present, parts = np.ones(len(visit), bool), []
        for self.step in range(10):
            arms = choose(self)
            topics = visit[:, None], TOPICS[arms]
            interest = self.appeal[arms] + (self.taste - fatigue / 2)[topics] - 0.5
            clicks = self.rng.random(arms.shape) < expit(interest)
            rows, slots = np.nonzero(present[:, None].repeat(2, axis=1))
            trials = {"arm": arms[rows, slots].astype(str), "click": clicks[rows, slots]}
            when = {"session": rows.astype(str), "ts": 1_700_000_000 + 10 * rows + self.step}
            parts.append(pl.DataFrame({"experiment": "home", **when, "position": slots, **trials}))
            fatigue *= 0.6
            np.add.at(fatigue, topics, self.wear)
            present &= self.rng.random(len(visit)) > expit(-3 + 1.5 * fatigue.max(axis=1) ** 2)
            self.state = self.state.after(arms + 1, clicks)
        return pl.concat(parts)


def bored_by_repeats(visits=3000, lists=12, arms=900):
    """Random lists of two, from many arms. A viewer ignores an arm from its third showing on."""
    rng = np.random.default_rng(0)
    appeal, taste = rng.normal(-1.5, 0.2, arms), 2 * rng.normal(size=(visits, 3))
    shown = rng.integers(arms // 2, size=(visits, lists, 2)) * 2 + [0, 1]
    visit, step, position = np.indices(shown.shape).reshape(3, -1)
    arm = shown.ravel()
    log = pl.DataFrame(
        {
            "experiment": "home",
            "session": visit.astype(str),
            "ts": 1_700_000_000 + step,
            "position": position,
            "arm": arm.astype(str),
            "click": rng.random(len(arm)) < expit(appeal[arm] + taste[visit, arm % 3]),
        }
    )
    return log.with_columns(pl.col("click") & (pl.int_range(pl.len()).over("session", "arm") < 2))
