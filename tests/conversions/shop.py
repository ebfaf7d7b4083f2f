"""A shop's untidy events, and the recount that its conversions must equal."""

import random
from collections import defaultdict
from decimal import Decimal

from tests.support.traffic import WINDOW, click, conversion, impression

HOUR, DAY = 3600, 86_400
TOPIC = {"kafka": {"conversions": "orders"}}
WHERE = {
    "impression": "experiment",
    "click": "impression_id && !experiment && !conversion_id",
    "conversion": "conversion_id",
}


def visit(id_, arm="a", ts=0, user="ada", **fields):
    """A list, and a click on it a second later."""
    return [impression(id_, arm, ts, user=user, **fields)], [click(id_, arm, ts + 1)]


def shop_traffic(seed, requests=600, seconds=2 * DAY, cents=25):
    """Impressions, clicks and conversions, each up to 20 minutes out of order."""
    rng = random.Random(seed)
    impressions, clicks, conversions = [], [], []
    for n in range(requests):
        ts, user = n * seconds // requests, f"user-{rng.randrange(25)}"
        arms, name = rng.sample("abcdef", 2), rng.choice(["home", "search"])
        known = rng.choice([user, user, user, None, f"guest-{n}"])
        impressions += [impression(n, arms, ts, experiment=name, user=known)] * rng.choice(
            [1, 1, 2]
        )
        for arm in (arm for arm in arms if rng.random() < 0.4):
            who = {} if known == user else {"user": user}
            delays = rng.sample([1, 40, 700, 1500, WINDOW + 60], rng.choice([1, 1, 2]))
            clicks += [click(n, arm, ts + delay + rng.random(), **who) for delay in delays]
            if rng.random() < 0.6:
                at = ts + rng.choice([0, 30, 900, 4 * HOUR, 20 * HOUR]) + rng.random()
                order = conversion(f"{n}{arm}", at, **_order(rng, n, user, arm, cents))
                again = order | {"ts": order["ts"] + rng.choice([0, 300])}
                conversions += [order, again][: rng.choice([1, 1, 2])]
    for events in (impressions, clicks, conversions):
        events.sort(key=lambda event: event["ts"] + rng.uniform(0, 1200))
    return impressions, clicks, conversions


def _order(rng, impression_id, user, arm, cents):
    by_user, by_id = {"user": user}, {"impression_id": impression_id}
    arms = [arm, *rng.choices("abcdefg", k=rng.randrange(3))]
    values = [rng.randrange(400) * cents / 100 for _ in arms]
    lines = rng.choice(
        [{"arms": arms, "values": values}] * 3 + [{"value": values[0]}, {"arm": arm}]
    )
    return rng.choice([by_user, by_user, by_id, by_user | by_id]) | lines


def recount_conversions(impressions, clicks, conversions, window=7 * DAY):
    """Conversions and their value, by experiment and arm."""
    shown = {(e["impression_id"], arm): e for e in impressions for arm in e["arms"]}
    credited = {}
    for event in sorted(clicks, key=lambda event: event["ts"]):
        trial = event["impression_id"], event["arm"]
        if trial in shown and -300 <= event["ts"] - shown[trial]["ts"] <= WINDOW:
            credited.setdefault(trial, event)
    totals, seen = defaultdict(lambda: (0, 0)), set()
    for order in sorted(conversions, key=lambda event: event["ts"]):
        if order["conversion_id"] in seen:
            continue
        seen.add(order["conversion_id"])
        fitting = [
            (event["ts"], shown[trial]["experiment"], trial[1])
            for trial, event in credited.items()
            if 0 <= order["ts"] - event["ts"] <= window
            if order.get("impression_id") == trial[0]
            or order.get("user", "") in (shown[trial]["user"], event.get("user"))
        ]
        for cell, value in _credits(order, sorted(fitting)):
            totals[cell] = totals[cell][0] + 1, totals[cell][1] + value
    return dict(totals)


def _credits(order, clicks):
    arms = order.get("arms") or [order.get("arm")]
    values = [Decimal(str(value)) for value in order.get("values") or [order.get("value", 1)]]
    if arms == [None]:
        return [(cell, values[0]) for cell in {name: arm for _, name, arm in clicks}.items()]
    latest = {arm: name for _, name, arm in clicks}
    lines = list(zip(arms, values, strict=True))
    return [
        ((latest[arm], arm), sum(value for own, value in lines if own == arm))
        for arm in latest.keys() & arms
    ]
