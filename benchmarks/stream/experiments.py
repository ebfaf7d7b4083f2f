"""Many small experiments: from a click to its score while some are busy, and the cost of idling."""

from __future__ import annotations

import argparse
import random
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from bandit_worker.serving.messages import RankingMessage
from benchmarks.stream.rig import CLICK_RATE, counted, cpu_seconds, scratch
from tests.support.deployment import Deployment, WorkerProcess, eventually

_TICK_S = 0.05
_IMPRESSION = (
    '{"impression_id": %d, "experiment": "headline-%d", "arm": "%d-%d", "candidate_rank": %d, '
    '"user": %d, "ts": %d}'
)
_CLICK = '{"impression_id": %d, "arm": "%d-%d", "ts": %d}'
# A verdict is worked out at every refresh, and never reached.
_SETTINGS = {"experiments": {"headline-*": {"winner_at": 0.999999, "sticky": True}}}


class Newsroom:
    def __init__(self, deployment: Deployment) -> None:
        self._topics = deployment.topic("impressions"), deployment.topic("clicks")
        self.producer = deployment.producer(**{"linger.ms": 20, "queue.buffering.max.messages": 0})
        self._random, self.trials = random.Random(1), 0
        self.clicked_at: defaultdict[str, list[float]] = defaultdict(list)

    def show(self, experiments: int, trials: int, from_s: float, to_s: float) -> None:
        """Each click is dated two seconds after its impression."""
        rng, (impressions, clicks) = self._random, self._topics
        for n in range(trials):
            id_, ts = self.trials + n, 1000 * (from_s + (to_s - from_s) * n / trials)
            test, arm = id_ % experiments, id_ // experiments % 4
            shown = _IMPRESSION % (id_, test, test, arm, arm, rng.getrandbits(30), ts)
            self.producer.produce(impressions, shown)
            if rng.random() < CLICK_RATE:
                self.clicked_at[f"headline-{test}"].append(time.perf_counter())
                self.producer.produce(clicks, _CLICK % (id_, test, arm, ts + 2000))
            if n % 10_000 == 0:
                self.producer.poll(0)
        self.trials += trials


class Watcher:
    def __init__(self, deployment: Deployment) -> None:
        properties = {"group.id": "watcher", "enable.auto.commit": False}
        self._consumer = Consumer(deployment.client(**properties))
        topic = deployment.topic("rankings")
        partitions = range(deployment.partitions("rankings"))
        self._consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in partitions])
        self.read_at: defaultdict[str, list[float]] = defaultdict(list)  # for each click
        self.trials: dict[str, int] = {}

    def read_until(self, trials: int, clicks: int) -> None:
        while sum(self.trials.values()) < trials or sum(map(len, self.read_at.values())) < clicks:
            for message in self._consumer.consume(1000, 0.05):
                self._note(msgspec.json.decode(message.value(), type=RankingMessage))

    def _note(self, ranking: RankingMessage) -> None:
        own, clicks = self.read_at[ranking.experiment], sum(arm.clicks for arm in ranking.arms)
        own += [time.perf_counter()] * (clicks - len(own))
        self.trials[ranking.experiment] = sum(arm.impressions for arm in ranking.arms)


def share_of_a_core(worker: WorkerProcess, seconds: float) -> float:
    """With a scrape every 15 s."""
    began, used = time.perf_counter(), cpu_seconds(worker.pid)
    while time.perf_counter() < began + seconds:
        worker.get("/metrics")
        time.sleep(15)
    return (cpu_seconds(worker.pid) - used) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", type=int, default=10_000)
    parser.add_argument("--busy", type=int, default=500)
    parser.add_argument("--rate", type=int, default=20_000, help="impressions per second, in all")
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()
    with scratch() as deployment, ThreadPoolExecutor(1) as thread:
        room, now = Newsroom(deployment), time.time()
        room.show(args.live, 100 * args.live, now - 12 * 3600, now - 6 * 3600)
        room.show(args.busy, 2000 * args.busy, now - 6 * 3600, now - 2)
        room.producer.flush()
        began, worker = time.perf_counter(), deployment.start(**_SETTINGS)
        eventually(lambda: worker.metric("bandit_publisher"))
        watcher = Watcher(deployment)
        watcher.read_until(room.trials, sum(map(len, room.clicked_at.values())))
        assert counted(deployment) == room.trials
        print(f"the backlog was counted and published in {time.perf_counter() - began:.0f} s")
        eventually(lambda: deployment.query("SELECT count(*) FROM bandit_journal"), [(0,)], 400)

        earlier = {name: len(times) for name, times in room.clicked_at.items()}
        ticks, per_tick = round(args.seconds / _TICK_S), round(args.rate * _TICK_S)
        watching = thread.submit(watcher.read_until, room.trials + ticks * per_tick, 0)
        began, used = time.perf_counter(), cpu_seconds(worker.pid)
        for tick in range(ticks):
            time.sleep(max(0, began + tick * _TICK_S - time.perf_counter()))
            room.show(args.busy, per_tick, time.time() - 2 - _TICK_S, time.time() - 2)
        busy = (cpu_seconds(worker.pid) - used) / (time.perf_counter() - began)
        room.producer.flush()
        watching.result()
        watcher.read_until(room.trials, sum(map(len, room.clicked_at.values())))
        waits = np.concatenate(
            [
                np.subtract(watcher.read_at[name], times)[earlier.get(name, 0) :]
                for name, times in room.clicked_at.items()
            ]
        )
        middle, tail, worst = np.percentile(waits, [50, 99, 100])
        print(
            f"{args.busy:,} busy, at {busy:.0%} of a core, {len(waits):,} clicks: median "
            f"{middle:.2f} s, 99th percentile {tail:.2f} s, most {worst:.2f} s"
        )
        time.sleep(5)
        print(f"all {args.live:,} idle: {share_of_a_core(worker, args.seconds):.1%} of a core")
        peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
        print(f"peak memory of its main process: {int(peak_kb[0]) / 1000:.0f} MB")


if __name__ == "__main__":
    main()
