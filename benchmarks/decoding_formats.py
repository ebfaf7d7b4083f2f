"""CPU to decode a tracker's list of ten products in each format, against its library alone.

Run from the checkout: python -m benchmarks.decoding_formats
"""

import json
import random
import statistics
import time
from contextlib import closing
from io import BytesIO

import fastavro
import msgspec

from bandit_worker import Settings
from bandit_worker.collector import collect_seldom
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Records
from bandit_worker.kafka.registry import open_registry
from tests.support.registry import LoopbackRegistry
from tests.support.schemas import Protos, array, record

BATCH, ROUNDS, PRODUCTS = 5000, 15, 10
NOW_MS = 1_700_000_000_000

MAPPING = {
    "where": {"impression": "event == 'Product List Viewed'"},
    "fields": {
        "impression": {
            "impression_id": "message_id",
            "arms": "properties.products.product_id",
            "positions": "properties.products.position",
            "experiment": "properties.list_id",
            "user": "user_id",
            "ts": "timestamp",
        }
    },
}


def texts(*names):
    return dict.fromkeys(names, "string")


PRODUCT = texts("product_id", "sku", "name", "category", "url") | {"price": "double"}
PAGE = texts("path", "referrer", "title", "url")
CONTEXT = texts("ip", "locale", "user_agent")
EVENT = texts("message_id", "event", "user_id", "anonymous_id")

AVRO = record(
    "Track",
    **EVENT | {"user_id": ["null", "string"]},
    timestamp="long",
    context=record("Context", **CONTEXT, page=record("Page", **PAGE)),
    properties=record(
        "Properties", list_id="string", products=array(record("Product", **PRODUCT, position="int"))
    ),
)
TRACK = Protos().file(
    "track.proto",
    Track=EVENT | {"timestamp": "int64", "context": "Context", "properties": "Properties"},
    Context=CONTEXT | {"page": "Page"},
    Page=PAGE,
    Properties={"list_id": "string", "products": "repeated Product"},
    Product=PRODUCT | {"position": "int32"},
)["Track"]


def event(rng):
    def product(position):
        n = rng.randrange(5000)
        return {
            "product_id": f"p-{n}",
            "sku": f"SKU-{n:06}",
            "name": f"Walking boots, model {n}",
            "category": "Outdoor",
            "url": f"https://shop.example/products/{n}",
            "price": rng.randrange(500, 20_000) / 100,
            "position": position,
        }

    page = {"path": "/", "referrer": "https://search.example/", "title": "The shop"}
    return {
        "message_id": rng.randbytes(16).hex(),
        "event": "Product List Viewed",
        "user_id": f"u-{rng.randrange(10**6)}",
        "anonymous_id": rng.randbytes(16).hex(),
        "timestamp": NOW_MS - rng.randrange(60_000),
        "context": {
            "ip": "192.0.2.1",
            "locale": "en-GB",
            "user_agent": "Mozilla/5.0 (X11; Linux x86_64; rv:130.0) Gecko/20100101 Firefox/130.0",
            "page": page | {"url": "https://shop.example/"},
        },
        "properties": {"list_id": "home", "products": list(map(product, range(PRODUCTS)))},
    }


def needed_fields(payload):
    track = TRACK.FromString(payload)
    properties = track.properties
    items = [(product.product_id, product.position) for product in properties.products[:]]
    return track.event, track.message_id, track.user_id, track.timestamp, properties.list_id, items


def contenders(registry):
    """Each library is given bare payloads, and its results are dropped one by one."""
    rng = random.Random(0)
    events = [event(rng) for _ in range(BATCH)]
    settings = Settings(**MAPPING, schema_registry={"url": registry.url})

    def decoder(values):
        decode = Decoder(settings, schemas=open_registry(settings)).impressions
        records = Records.of(values, 0, NOW_MS * 1000)
        assert len(decode(records).events) == BATCH * PRODUCTS
        return lambda: decode(records)

    def alone(read, payloads):
        def run():
            for payload in payloads:
                read(payload)

        return run

    plain = [json.dumps(event).encode() for event in events]
    avro = list(map(registry.avro(AVRO), events))
    protobuf = list(map(registry.protobuf(TRACK), events))
    schema, bare = fastavro.parse_schema(AVRO), [value[6:] for value in protobuf]
    return {
        ("JSON", None): decoder(plain),
        ("JSON", "msgspec, whole"): alone(msgspec.json.decode, plain),
        ("JSON Schema", None): decoder(list(map(registry.json(), events))),
        ("JSON Schema", "the decoder on plain JSON"): decoder(plain),
        ("Avro", None): decoder(avro),
        ("Avro", "fastavro"): alone(
            lambda payload: fastavro.schemaless_reader(BytesIO(payload), schema),
            [value[5:] for value in avro],
        ),
        ("Protobuf", None): decoder(protobuf),
        ("Protobuf", "parsing"): alone(TRACK.FromString, bare),
        ("Protobuf", "parsing, and reading the fields"): alone(needed_fields, bare),
    }


def main():
    with closing(LoopbackRegistry()) as registry:
        runs = contenders(registry)
    collect_seldom()
    spent_us = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            began = time.process_time()
            run()
            spent_us[name].append((time.process_time() - began) / BATCH * 1e6)
    median_us = {name: statistics.median(times) for name, times in spent_us.items()}
    print(f"CPU per event: the median of {ROUNDS} rounds of {BATCH:,}")
    print(f"{'format':12} {'decoder':>10}  {'baseline':32} {'':>10} {'ratio':>6}")
    for (form, baseline), theirs in median_us.items():
        if baseline:
            ours = median_us[form, None]
            print(f"{form:12} {ours:7.1f} µs  {baseline:32} {theirs:7.1f} µs {ours / theirs:6.2f}")


if __name__ == "__main__":
    main()
