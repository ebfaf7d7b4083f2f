"""Events for tests, and the recount that the totals must equal."""

import json
import random
from collections import Counter

T0 = 1_700_000_000
WINDOW = 1800


def impression(id_, arm="a", ts=0, **fields):
    slate = {"arms": arm} if isinstance(arm, list) else {"arm": arm}
    return {"impression_id": id_, **slate, "ts": T0 + ts, **fields}


def click(id_, arm="a", ts=0, **fields):
    return {"impression_id": id_, "arm": arm, "ts": T0 + ts, **fields}


def conversion(id_, ts=0, **fields):
    return {"conversion_id": id_, "ts": T0 + ts, **fields}


def encoded(events):
    return [json.dumps(event).encode() if isinstance(event, dict) else event for event in events]


def recount(impressions, clicks, window=WINDOW):
    trials = {}
    for event in impressions:
        for arm in event.get("arms") or [event["arm"]]:
            trials.setdefault((event["impression_id"], arm), event)
    clicked = set()
    for event in clicks:
        trial = (event["impression_id"], event["arm"])
        if trial in trials and -300 <= event["ts"] - trials[trial]["ts"] <= window:
            clicked.add(trial)
    cell = {
        trial: (event.get("experiment", "default"), trial[1]) for trial, event in trials.items()
    }
    shown, earned = Counter(cell.values()), Counter(cell[trial] for trial in clicked)
    return {arm: (count, earned[arm]) for arm, count in shown.items()}


def traffic(requests, start=0, seconds=600, seed=1):
    """Impressions and clicks a little out of order, with repeats, strays and clicks too late."""
    rng = random.Random(seed)
    impressions, clicks = [], []
    for n in range(requests):
        id_, ts = f"{seed}-{start}-{n}", start + n * seconds / requests
        arms = rng.sample("abcdefgh", rng.choice([1, 3]))
        shown = impression(id_, arms, ts, experiment=rng.choice(["home", "search"]))
        impressions += [shown] * rng.choice([1, 1, 1, 2])
        if rng.random() < 0.3:
            delay = rng.choice([-60, 1, 20, 600, WINDOW + 60])
            target = id_ if rng.random() < 0.9 else "stray"
            clicks += [click(target, rng.choice(arms), ts + delay)] * rng.choice([1, 1, 2])
    for events in (impressions, clicks):
        events.sort(key=lambda event: event["ts"] + rng.uniform(0, 120))
    return impressions, clicks
