"""CPU time for decoding JSON events under a mapping, beside our own names and parsing alone."""

import argparse
import json
import random
import statistics
import time
import uuid
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from bandit_worker.clock import now_us
from bandit_worker.collector import collect_seldom
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Records
from bandit_worker.settings.loading import validate_settings

Event = dict[str, Any]

RENAMED = {"impression_id": "request_id", "experiment": "page", "arms": "skus", "ts": "at"}
TRACKER = {
    "where": {"impression": "event == 'Product List Viewed'"},
    "fields": {
        "impression": {
            "impression_id": "properties.request_id",
            "experiment": "properties.list_id",
            "arms": "properties.products.product_id",
            "positions": "properties.products.position",
            "user": "anonymousId",
            "ts": "timestamp",
        }
    },
}


class Item(msgspec.Struct, gc=False):
    product_id: str
    position: int


class Listing(msgspec.Struct, gc=False):
    request_id: str
    list_id: str
    products: list[Item]


class Needed(msgspec.Struct, gc=False):
    event: str
    anonymousId: str
    timestamp: datetime
    properties: Listing


def own_event(rng: random.Random) -> Event:
    id_, arms = str(uuid.UUID(int=rng.getrandbits(128))), [f"item-{rng.randrange(1000)}"]
    ts = 1_750_000_000_000 + rng.randrange(10**6)
    return {"impression_id": id_, "experiment": "home", "arms": arms, "ts": ts}


def tracker_event(rng: random.Random) -> Event:
    id_ = str(uuid.UUID(int=rng.getrandbits(128)))
    products = [
        {
            "product_id": f"item-{arm}",
            "name": f"Kettle no. {arm}",
            "category": "kitchen",
            "price": rng.randrange(9999) / 100,
            "position": slot,
        }
        for slot, arm in enumerate(rng.sample(range(1000), 10), 1)
    ]
    at = datetime.fromtimestamp(1_750_000_000 + rng.random() * 1000, UTC)
    return {
        "type": "track",
        "event": "Product List Viewed",
        "messageId": f"js-{id_}",
        "anonymousId": str(uuid.UUID(int=rng.getrandbits(128))),
        "timestamp": at.isoformat(timespec="milliseconds"),
        "context": {
            "page": {"path": "/kitchen", "url": "https://example.com/kitchen", "title": "Kitchen"},
            "library": {"name": "tracker.js", "version": "5.1.0"},
            "locale": "en-GB",
            "userAgent": "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) Version/18.1 Safari/605",
        },
        "properties": {"request_id": id_, "list_id": "kitchen", "products": products},
    }


def decoding(events: list[Event], settings: Event) -> Callable[[], object]:
    records = Records.of([json.dumps(event).encode() for event in events], 0, now_us())
    decoder = Decoder(validate_settings(settings))
    decoded = decoder.impressions(records)
    assert len(decoded.events) == len(events), decoded.refusals
    return lambda: decoder.impressions(records)


def cpu_s(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=60)
    options, rng = parser.parse_args(), random.Random(1)
    own = [own_event(rng) for _ in range(options.batch)]
    renamed = [{RENAMED[name]: value for name, value in event.items()} for event in own]
    tracked = [tracker_event(rng) for _ in range(options.batch)]
    values, parse = [json.dumps(e).encode() for e in tracked], msgspec.json.Decoder(Needed).decode
    size = statistics.mean(map(len, values))
    pairs = {
        "renamed fields, against our own names": (
            decoding(renamed, {"fields": {"impression": RENAMED}}),
            decoding(own, {}),
        ),
        f"a tracker's {size:,.0f} bytes, against msgspec on the needed fields": (
            decoding(tracked, TRACKER),
            lambda: list(map(parse, values)),
        ),
        "the same, where msgspec drops each event at once": (
            decoding(tracked, TRACKER),
            lambda: deque(map(parse, values), maxlen=0),
        ),
    }
    collect_seldom()
    for name, pair in pairs.items():
        rounds = [list(map(cpu_s, pair)) for _ in range(options.rounds)]
        ours, base = (
            1e6 * sum(side) / options.rounds / options.batch for side in zip(*rounds, strict=True)
        )
        print(f"{name}: {ours:.2f} and {base:.2f} µs an event, {ours / base:.2f} times")


if __name__ == "__main__":
    main()
