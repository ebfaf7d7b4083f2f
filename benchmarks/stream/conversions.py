"""What conversions cost: the rate on a backlog, and memory and takeover as clicks pile up."""

from __future__ import annotations

import argparse
import time
from contextlib import closing
from statistics import median
from typing import Any

import numpy as np

from bandit_worker.arrays import Labels
from bandit_worker.clock import DAY_US, now_us
from bandit_worker.events.keys import hash_texts
from bandit_worker.join.conversions.attribution import Attribution
from bandit_worker.join.conversions.rows import MatchedClicks, RememberedLines
from bandit_worker.settings.sections import JoinSettings
from bandit_worker.store.conversions import StoredMemory
from bandit_worker.store.database import Database
from benchmarks.stream.rig import CLICK_RATE, Traffic, scratch, start_over, work_off
from tests.support.deployment import Deployment, eventually

CONVERSION_RATE = 0.1
_CLICKS_PER_USER = 5
_DAYS = 6
_DEFAULT_CLIENT = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000}

_IMPRESSION = (
    '{"impression_id": "%s", "user": "%s", "experiment": "home", "ts": %d, "arms": ["%s"]}'
)
_CLICK = '{"impression_id": "%s", "arm": "%s", "ts": %d}'
_ORDER = '{"conversion_id": "%s", "user": "%s", "arm": "%s", "value": %.2f, "ts": %d}'


class ShopTraffic(Traffic):
    """Every trial has the same chance of a click, and an order names only its user and arm."""

    def __init__(self, deployment: Deployment, users: int, **options: Any) -> None:
        super().__init__(deployment, **options)
        self._conversions, self._users = deployment.with_conversions().topic("conversions"), users
        self.orders = 0

    def send(self, events: int, from_ms: int, to_ms: int) -> None:
        rng, produce = self._random, self.producer.produce
        for n in range(events):
            if n % 10_000 == 0:
                self.producer.poll(0)
            id_, ts = f"{rng.getrandbits(144):036x}", from_ms + n * (to_ms - from_ms) // events
            user, slate = f"user-{rng.randrange(self._users)}", rng.sample(self._arms, self.slots)
            produce(
                self._impressions, _IMPRESSION % (id_, user, ts, '", "'.join(slate)), timestamp=ts
            )
            self.trials += self.slots
            for arm in (arm for arm in slate if rng.random() < CLICK_RATE):
                produce(self._clicks, _CLICK % (id_, arm, ts + 2000), timestamp=ts + 2000)
                if rng.random() < CONVERSION_RATE:
                    order = (f"{id_}-{arm}", user, arm, rng.lognormvariate(3, 1), ts + 60_000)
                    produce(self._conversions, _ORDER % order, timestamp=ts + 60_000)
                    self.orders += 1


def remember(deployment: Deployment, clicks: int, users: int) -> None:
    """Stores the clicks and orders of six earlier days, as a worker's commits would."""
    rng, size = np.random.default_rng(1), 50_000
    user_hashes = hash_texts([f"user-{n}" for n in range(users)])
    arms, times_us = (
        [f"item-{n}" for n in range(1000)],
        now_us() - np.linspace(_DAYS * DAY_US, DAY_US / 24, clicks),
    )
    with closing(Database(deployment.database_url)) as database:
        database.migrate()
        memory = StoredMemory(JoinSettings(), database.reading, database.writing)
        attribution = Attribution(JoinSettings(), memory)
        for ts_us in np.split(times_us.astype(np.int64), range(size, clicks, size)):
            ids, user = (
                rng.integers(2**64, size=size, dtype=np.uint64),
                rng.choice(user_hashes, size),
            )
            cohort, arm = np.zeros(size, np.uint8), Labels(arms, rng.integers(len(arms), size=size))
            matched = MatchedClicks(
                ts_us, user, ids, ts_us, cohort, cohort == 0, Labels.of(["home"] * size), arm
            )
            memory.clicks.add(remembered := attribution.to_remember(matched))
            own = remembered[rng.random(size) < CONVERSION_RATE]
            values, from_us = np.ones(len(own)), own.ts_us - 7 * DAY_US
            memory.lines.add(
                RememberedLines(
                    own.ts_us, own.impression, own.user, 0 * own.user, own.arm, values, from_us
                )
            )
            with database.writing(60) as connection:
                memory.write(connection)


def converted(deployment: Deployment) -> int:
    return int(deployment.query("SELECT coalesce(sum(conversions), 0) FROM arm_conversions")[0][0])


def compare(slots: int, trials: int, rounds: int, few: int, many: int) -> None:
    with scratch() as deployment:
        users = many // _CLICKS_PER_USER
        (traffic := ShopTraffic(deployment, users, slots=slots)).fill(trials // slots, minutes=30)
        ratios, peaks = {few: [], many: []}, {}
        for round_ in range(rounds):
            without = work_off(deployment, traffic.trials, kafka={"conversions": ""})
            start_over(deployment)
            for clicks in (few, many):
                remember(deployment, clicks, users)
                settings = {"kafka": {"client": _DEFAULT_CLIENT}, "defaults": {"goal": "value"}}
                run = work_off(deployment, traffic.trials, orders=traffic.orders, **settings)
                ratios[clicks].append(run.trials_per_s / without.trials_per_s)
                peaks[clicks] = run.peak_bytes
                if (round_, clicks) == (rounds - 1, many):
                    size = deployment.query("SELECT pg_total_relation_size('bandit_archive')")[0][0]
                    seconds = takeover_s(deployment, traffic, run)
                start_over(deployment)
    print(f"{slots} arms per impression; {without.trials_per_s:,.0f} trials/s without conversions")
    for clicks, own in ratios.items():
        spread = f"{median(own):.2f} of that ({min(own):.2f} to {max(own):.2f})"
        print(f"  {clicks:,} clicks remembered: {spread}, {peaks[clicks] / 1e6:.0f} MB")
    print(f"  memory {peaks[many] / peaks[few]:.2f} as high; taken over in {seconds:.1f} s")
    print(f"  {size / (many + traffic.trials * CLICK_RATE):.0f} bytes per click in Postgres")


def takeover_s(deployment: Deployment, traffic: ShopTraffic, holder: Any) -> float:
    """From kill -9 until a worker that stood by has credited new orders."""
    standby = deployment.start(kafka={"group": f"{deployment.name}-standby"})
    eventually(lambda: "standing by" in standby.log)
    began = time.perf_counter()
    holder.worker.kill()
    traffic.fill(10_000 // traffic.slots, minutes=1)
    eventually(lambda: converted(deployment), traffic.orders, seconds=120)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--most", type=int, default=10_000_000, help="remembered clicks")
    args = parser.parse_args()
    for slots in args.slots:
        compare(
            slots, 4_000_000 if slots == 1 else 12_000_000, args.rounds, args.most // 10, args.most
        )


if __name__ == "__main__":
    main()
