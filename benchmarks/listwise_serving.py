"""What a list policy or categories add to `Ranker.rank`, with new candidates in every call.

python benchmarks/listwise_serving.py
"""

from __future__ import annotations

import time
from dataclasses import replace

import msgspec
import numpy as np

from bandit_worker import Learner, Ranker
from bandit_worker.offline.listwise import ListPolicy
from bandit_worker.offline.listwise.actor import Planner
from bandit_worker.offline.listwise.network import Network, normal
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.state import ARM_FEATURES, DIMENSIONS, STATE_FEATURES

ARMS = [f"arm-{number}" for number in range(1000)]
KNOWN = 900  # the rest are new to the policy
CANDIDATES = 100
SLOTS = 10
SHORTLIST = 30
CALLS = 2000


def milliseconds(ranker: Ranker, requests: list[list[str]], **options) -> np.ndarray:
    """Of this thread's CPU, for each call."""
    times = []
    for arms in requests:
        start = time.thread_time()
        ranker.rank("default", arms, SLOTS, history=arms[:10], shown=arms[:20], **options)
        times.append(1000 * (time.thread_time() - start))
    return np.array(times)


def main() -> None:
    rng = np.random.default_rng(0)
    learner = Learner(seed=0)
    learner.observe([msgspec.json.encode({"impression_id": 1, "arms": ARMS})])
    # The time does not depend on what the weights are.
    actor = Network.random(rng, STATE_FEATURES, SLOTS * ARM_FEATURES)
    embeddings = normal(rng, (KNOWN + 1, DIMENSIONS), scale=0.3)
    card = Scorecard.by_click_rate(
        np.arange(KNOWN + 1) % 9, np.ones(KNOWN + 1), np.full(SLOTS, 0.1)
    )
    rule = ListPolicy(ARMS[:KNOWN], np.arange(1, SHORTLIST + 1), card._replace(crowding=1.0))
    planning = replace(rule, planner=Planner(embeddings, actor))
    requests = [rng.choice(ARMS, CANDIDATES, replace=False).tolist() for _ in range(CALLS)]

    cases = {
        "bandit alone": (None, {}),
        "one arm per category": (None, {"categories": [n % 20 for n in range(CANDIDATES)]}),
        "a rule or the regression": (rule, {}),
        "a simulated method": (planning, {}),
    }
    alone = None
    for name, (list_policy, options) in cases.items():
        ranker = Ranker(seed=0, list_policy=list_policy)
        ranker.apply(learner.publish())
        median, slowest = np.percentile(milliseconds(ranker, requests, **options), [50, 99])
        alone = alone or median
        print(f"{name}: median {median:.2f} ms ({median / alone:.1f} times), p99 {slowest:.2f} ms")


if __name__ == "__main__":
    main()
