"""Scratch deployments, their traffic, and how a worker is timed."""

from __future__ import annotations

import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import msgspec
from confluent_kafka import Producer

from benchmarks.decoding import TRACKER, tracker_event
from scripts.local_services import shared
from scripts.local_services.kafka import Kafka
from scripts.local_services.postgres import Postgres
from tests.support.deployment import Deployment, WorkerProcess, family
from tests.support.services import scratch_database

PARTITIONS = 6
CLICK_RATE = 0.03

_IMPRESSION = '{"impression_id": "%s", "experiment": "home", "ts": %d, "arms": ["%s"]}'
_FEATURES = ("interest", "device", "country")
_CLICK = '{"impression_id": "%s", "arm": "%s", "ts": %d}'


def without_exported_settings() -> None:
    """What `scripts/services up` exports would override the workers' own."""
    for name in [name for name in os.environ if name.startswith("BANDIT_")]:
        del os.environ[name]


@contextmanager
def scratch() -> Iterator[Deployment]:
    without_exported_settings()
    with scratch_database(shared.up(Postgres)) as url, TemporaryDirectory() as folder:
        deployment = Deployment(shared.up(Kafka).bootstrap, url, Path(folder))
        try:
            # Alike, because the peer needs them so.
            deployment.create_topic("impressions", PARTITIONS)
            deployment.create_topic("clicks", PARTITIONS)
            yield deployment
        finally:
            with redirect_stdout(StringIO()):
                deployment.close()
            deployment.delete_topics()


def start_over(deployment: Deployment) -> None:
    """Stops the workers and empties the database, so that the same topics are counted again."""
    for worker in deployment.workers:
        worker.stop()
    deployment.query("DROP SCHEMA public CASCADE")
    deployment.query("CREATE SCHEMA public")


class Traffic:
    def __init__(
        self, deployment: Deployment, arms: int = 1000, slots: int = 1, bad: float = 0
    ) -> None:
        self._impressions, self._clicks = (
            deployment.topic("impressions"),
            deployment.topic("clicks"),
        )
        self._arms, self.slots, self._bad = [f"item-{n}" for n in range(arms)], slots, bad
        self._random = random.Random(1)
        batching = {"compression.type": "lz4", "linger.ms": 20, "queue.buffering.max.messages": 0}
        self.producer: Producer = deployment.producer(**batching)
        self.trials = 0
        self.settings: dict[str, Any] = {}  # that a worker needs for it

    def mixed(self) -> Self:
        """Clicks go to the impressions' topic."""
        self._clicks = self._impressions
        where = {"impression": "arms", "click": "arm"}
        self.settings = {"kafka": {"clicks": self._impressions}, "where": where}
        return self

    def send(self, events: int, from_ms: int, to_ms: int) -> None:
        rng, produce = self._random, self.producer.produce
        for n in range(events):
            if n % 10_000 == 0:
                self.producer.poll(0)  # a message is held until its delivery has been reported
            id_, ts = f"{rng.getrandbits(144):036x}", from_ms + n * (to_ms - from_ms) // events
            slate = (
                rng.sample(self._arms, self.slots) if self.slots > 1 else [rng.choice(self._arms)]
            )
            value = self._impression(id_, ts, slate)
            if self._bad and rng.random() < self._bad:
                produce(self._impressions, value[:-9], id_, timestamp=ts)
                continue
            produce(self._impressions, value, id_, timestamp=ts)
            self.trials += self.slots
            if rng.random() < CLICK_RATE:
                produce(self._clicks, _CLICK % (id_, slate[0], ts + 2000), id_, timestamp=ts + 2000)

    def fill(self, events: int, minutes: int) -> int:
        """Writes a backlog that ends a little before now, and returns when it began."""
        from_ms = int(time.time() - 60 * (minutes + 5)) * 1000
        self.send(events, from_ms, from_ms + minutes * 60_000)
        self.producer.flush()
        return from_ms

    def _impression(self, id_: str, ts_ms: int, slate: list[str]) -> str:
        return _IMPRESSION % (id_, ts_ms, '", "'.join(slate))


class ContextTraffic(Traffic):
    """Each impression has a user, and three features with ten values each."""

    def __init__(self, deployment: Deployment, unique: bool = False, **options: Any) -> None:
        super().__init__(deployment, **options)
        self._unique = unique

    def _impression(self, id_: str, ts: int, slate: list[str]) -> str:
        rng = self._random
        context: dict[str, Any] = {name: f"value-{rng.randrange(10)}" for name in _FEATURES}
        if self._unique:
            context[_FEATURES[0]] = rng.random()
        added = msgspec.json.encode({"user": f"user-{rng.randrange(10**6)}", "context": context})
        return f"{super()._impression(id_, ts, slate)[:-1]}, {added.decode()[1:]}"


class TrackerTraffic(Traffic):
    """Lists of ten products, as a web tracker sends them: 1.7 kB each, filtered and mapped."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment, slots=10)
        self.settings, self._event = TRACKER, tracker_event(self._random)

    def _impression(self, id_: str, ts_ms: int, slate: list[str]) -> str:
        event, properties = self._event, self._event["properties"]
        event["timestamp"] = datetime.fromtimestamp(ts_ms / 1000, UTC)
        event["messageId"], event["anonymousId"] = id_[::-1], id_[:5]
        properties["request_id"], properties["list_id"] = id_, "home"
        for product, arm in zip(properties["products"], slate, strict=True):
            product["product_id"], product["name"] = arm, f"The {arm}"
        return msgspec.json.encode(event).decode()


@dataclass(frozen=True)
class Run:
    worker: WorkerProcess
    trials_per_s: float
    peak_bytes: int


def counted(deployment: Deployment) -> int:
    return int(deployment.query("SELECT coalesce(sum(impressions), 0) FROM arm_totals")[0][0])


def work_off(
    deployment: Deployment, trials: int, timed_from: int = 1, orders: int = 0, **settings: Any
) -> Run:
    """Times one worker from the commit that reaches `timed_from` trials to the last one."""
    worker = deployment.start(**settings)

    def reaching(target: int, counter: str = "trials") -> tuple[int, float]:
        while (now := worker.metric(f"bandit_{counter}_total") or 0) < target:
            if worker.poll() is not None:
                raise RuntimeError(worker.log)
            time.sleep(0.25)
        return int(now), time.perf_counter()

    (first, began), (last, ended) = reaching(timed_from), reaching(trials)
    ended = reaching(orders, "conversions")[1] if orders else ended
    if counted(deployment) != trials:
        raise RuntimeError(f"{counted(deployment)} trials were counted, of {trials}")
    status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in family(worker.pid))
    peak_bytes = sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status))) * 1024
    return Run(worker, (last - first) / (ended - began), peak_bytes)


def cpu_seconds(pid: int) -> float:
    """With that of its running children."""
    stats = (
        Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split() for one in family(pid)
    )
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")
