"""What a request costs, against 100 calls of `random.betavariate`, and what publishing costs.

Exits with 1 if the top 10 of 100, from candidates that differ at each call, takes more than twice
as long as those calls, or three times with a context and a new version every 100 requests.
"""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

import numpy as np

from bandit_worker.controls import Controls
from bandit_worker.learning.beliefs import Beliefs, Posterior, RequestBeliefs, SegmentBeliefs
from bandit_worker.publishing.encoder import RankingEncoder
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import ExperimentSettings, Settings

TARGET_RATIO, TARGET_WITH_CONTEXT = 2, 3
REQUESTS_A_VERSION = 100
VALUES = [(feature, str(value)) for feature in "abc" for value in range(10)]
ROUNDS = 7
CALLS = 1000


class FixedListPolicy:
    """Costs nothing itself, so that what is timed is the Ranker's share."""

    shortlist = 20
    _scores = np.random.default_rng(0).random((10, 100))

    def slot_scores(self, history, shown, candidates, k):
        return self._scores


def beliefs_about(count: int, with_context: bool = False, segments: int = 0) -> Beliefs:
    rng = np.random.default_rng(0)
    impressions = rng.integers(100, 10_000, count)
    clicks = rng.binomial(impressions, 0.02 * rng.lognormal(0, 0.3, count))
    shapes = np.array([2 + clicks, 98 + impressions - clicks]) * rng.uniform(0.9, 1, count)
    unseen = Posterior(*np.array([[2.0], [98.0], [2.0], [98.0]]))
    names = [f"arm-{number}" for number in range(count)]
    overall = Posterior(*shapes, *shapes)
    own = {str(n): SegmentBeliefs(np.arange(count), overall) for n in range(segments)}
    values = VALUES if with_context else []
    usual = np.column_stack([rng.uniform(0, 20, count + 1), rng.lognormal(0, 0.2, count + 1)])
    tastes = rng.lognormal(0, 0.2, (2, count + 1, len(values)))
    request = RequestBeliefs(0.05, 0.7, usual, values, *tastes)
    decisions = int(impressions.sum())
    return Beliefs(
        "home", names, impressions, clicks, decisions, overall, unseen, own, None, request
    )


def publish(beliefs: Beliefs, policy: str = "thompson", version: int = 1) -> list[bytes]:
    beliefs = beliefs if policy == "thompson" else replace(beliefs, request=None)
    publication = RankingEncoder(Settings(defaults=ExperimentSettings(policy=policy)), seed=0)
    return [value for _, value in publication.messages(beliefs, Controls(), version)]


def ready(values: list[bytes], **options) -> Ranker:
    ranker = Ranker(seed=0, **options)
    ranker.apply(values)
    return ranker


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    """CPU time of one call, in the best of several rounds."""
    rounds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(calls):
            work()
        rounds.append((time.process_time() - start) / calls)
    return min(rounds)


def first_call_seconds(values: list[bytes], candidates: list[str]) -> float:
    fresh = iter([ready(values) for _ in range(ROUNDS)])
    return seconds(lambda: next(fresh).rank("home", candidates, 10))


def refreshed_seconds(beliefs: Beliefs, options: Callable[[], dict]) -> tuple[float, float]:
    """A request's mean time with a new version every 100: without applying those, and with it."""
    draw, ranker, rounds = random.Random(0), Ranker(seed=0), []
    for version in range(1, 3 * ROUNDS):
        values = publish(beliefs, version=version)
        requests = [(draw.sample(beliefs.arms, 100), options()) for _ in range(REQUESTS_A_VERSION)]
        start = time.process_time()
        ranker.apply(values)
        applied = time.process_time()
        for candidates, own in requests:
            ranker.rank("home", candidates, 10, **own)
        rounds.append(time.process_time() - np.array([applied, start]))
    return tuple(np.median(rounds, axis=0) / REQUESTS_A_VERSION)


def time_requests() -> bool:
    """Returns whether the targets are met."""
    beliefs = beliefs_about(1000)
    values, draw = publish(beliefs), random.Random(0)
    lists = (draw.sample(beliefs.arms, 100) for _ in range(ROUNDS * CALLS))
    different = cycle(list(lists))  # none comes twice to one Ranker in one row
    same, scores = beliefs.arms[:100], [draw.random() for _ in range(100)]

    def ranking(ranker: Ranker, **options) -> float:
        return seconds(lambda: ranker.rank("home", next(different), 10, **options), CALLS)

    def viewer() -> dict:
        return {"context": {feature: str(draw.randrange(10)) for feature in "abc"}}

    repeated, contextual = ready(values), beliefs_about(1000, with_context=True)
    with_context, with_applying = refreshed_seconds(contextual, viewer)
    with_both, _ = refreshed_seconds(contextual, lambda: viewer() | {"relevance": scores})
    segmented = beliefs_about(1000, segments=50)
    with_segments, _ = refreshed_seconds(segmented, lambda: {"segment": draw.randrange(50)})
    baseline = seconds(lambda: [draw.betavariate(20, 980) for _ in range(100)], CALLS)
    rows = {
        "100 calls of random.betavariate": baseline,
        "different candidates at each call": (headline := ranking(ready(values))),
        "the same candidates": seconds(lambda: repeated.rank("home", same, 10), CALLS),
        "different candidates, with scores": ranking(ready(values), scores=scores),
        "different candidates, with a list policy": ranking(
            ready(values, list_policy=FixedListPolicy())
        ),
        "different candidates, under ucb1": ranking(ready(publish(beliefs, "ucb1"))),
        "the first call after a refresh": first_call_seconds(values, same),
        "a version per 100, with context": with_context,
        "the same, counting Ranker.apply": with_applying,
        "a version per 100, context and relevance": with_both,
        "a version per 100, with 50 segments": with_segments,
    }
    print("Top 10 of 100, with propensities")
    for title, cost in rows.items():
        print(f"  {title:42} {cost * 1e6:7.0f} µs {cost / baseline:6.2f}x")
    return headline <= TARGET_RATIO * baseline and with_applying <= TARGET_WITH_CONTEXT * baseline


def time_publishing() -> None:
    beliefs = beliefs_about(100_000)
    values = publish(beliefs)
    print(f"100,000 arms, in {len(values)} messages of {sum(map(len, values)) / 1e6:.1f} MB in all")
    print(f"  {'building the messages':42} {seconds(lambda: publish(beliefs)) * 1e3:7.0f} ms")
    print(f"  {'applying them':42} {seconds(lambda: ready(values)) * 1e3:7.0f} ms")


if __name__ == "__main__":
    met = time_requests()
    time_publishing()
    sys.exit(not met)
