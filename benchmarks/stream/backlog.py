"""One worker on a backlog: against a loop that only reads it, a peer, and other traffic."""

from __future__ import annotations

import argparse
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.decoding import Needed
from benchmarks.stream.rig import (
    PARTITIONS,
    ContextTraffic,
    TrackerTraffic,
    Traffic,
    scratch,
    start_over,
    work_off,
)
from tests.support.deployment import Deployment

_PEER_EVENTS = 400_000


class Impression(msgspec.Struct, gc=False):
    impression_id: str
    experiment: str
    ts: int
    arms: list[str]


def read_and_decode(deployment: Deployment, events: int, kind: type = Impression) -> float:
    quick = {"group.id": "reader", "fetch.queue.backoff.ms": 10, "enable.auto.commit": False}
    consumer, decode = Consumer(deployment.client(**quick)), msgspec.json.Decoder(kind).decode
    topic = deployment.topic("impressions")
    consumer.assign(
        [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITIONS)]
    )

    batch = 10_000 if kind is Impression else 1000  # of about one size in bytes

    def read(count: int) -> int:
        done = 0
        while done < count:
            done += len([decode(m.value()) for m in consumer.consume(batch, 0.02) if not m.error()])
        return done

    warm_up, began = read(events // 10), time.perf_counter()
    rate = read(events - warm_up) / (time.perf_counter() - began)
    consumer.close()
    return rate


def peer(python: str, deployment: Deployment) -> float:
    script = Path(__file__).with_name("quix_with_river.py")
    arguments = [deployment.bootstrap, deployment.name, deployment.folder, str(_PEER_EVENTS)]
    return float(subprocess.check_output([python, script, *arguments]))


def worker(deployment: Deployment, traffic: Traffic) -> float:
    rate = work_off(deployment, traffic.trials, **traffic.settings).trials_per_s / traffic.slots
    start_over(deployment)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", metavar="PYTHON", help="one that has quixstreams and river")
    args = parser.parse_args()

    with ExitStack() as scratches:

        def backlog(
            events: int, kind: type[Traffic] = Traffic, **options: Any
        ) -> tuple[Deployment, Traffic]:
            deployment = scratches.enter_context(scratch())
            (traffic := kind(deployment, **options)).fill(events, minutes=10)
            return deployment, traffic

        plain, tracked = backlog(args.events), backlog(lists := args.events // 3, TrackerTraffic)
        contenders = {
            "only read and decode": partial(read_and_decode, plain[0], args.events),
            "worker": partial(worker, *plain),
            "a tracker's lists": partial(worker, *tracked),
            "only read and decode those": partial(read_and_decode, tracked[0], lists, Needed),
            "ten arms an impression": partial(worker, *backlog(lists, slots=10)),
            "three context features": partial(worker, *backlog(args.events, ContextTraffic)),
            "the same, one a unique number": partial(
                worker, *backlog(args.events, ContextTraffic, unique=True)
            ),
            "ten arms and three features": partial(
                worker, *backlog(lists, ContextTraffic, slots=10)
            ),
            "100,000 arms": partial(worker, *backlog(args.events, arms=100_000)),
            "1% bad messages": partial(worker, *backlog(args.events, bad=0.01)),
        }
        if args.peer:
            contenders["Quix Streams with River"] = partial(peer, args.peer, plain[0])
        # In turns, since a shared machine's speed drifts.
        rounds = [{name: run() for name, run in contenders.items()} for _ in range(args.rounds)]

    for name in contenders:
        ratios = sorted(rates[name] / rates["worker"] for rates in rounds)
        spread = f"{median(ratios):.2f} of the worker's ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{name}: {median(rates[name] for rates in rounds):,.0f} events/s, {spread}")


if __name__ == "__main__":
    main()
