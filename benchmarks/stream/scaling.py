"""CPU an event with one, two and four workers, and the cost that workers do not share."""

from __future__ import annotations

import argparse
import os
import signal
import time
from contextlib import closing
from statistics import median

import numpy as np

from bandit_worker.arrays import Labels
from bandit_worker.join.changes import Totals
from bandit_worker.store.database import Database
from bandit_worker.store.totals import add_totals
from benchmarks.stream.rig import PARTITIONS, Traffic, counted, cpu_seconds, scratch
from tests.support.deployment import Deployment, WorkerProcess, eventually, family, merged

# Long enough for the workers to sit frozen while the backlog is written.
_PATIENT = {"client": {"session.timeout.ms": 120_000}}
_WORKERS = (1, 2, 4)
_OF_WORKERS = "datname = current_database() AND application_name = 'bandit-worker'"


def settled_workers(deployment: Deployment, count: int, traffic: Traffic) -> list[WorkerProcess]:
    settings = merged(traffic.settings, {"kafka": _PATIENT})
    workers = [deployment.start(**settings) for _ in range(count)]

    def settled() -> bool:
        held = [worker.metric("bandit_partitions") or 0 for worker in workers]
        return all(held) and sum(held) == PARTITIONS

    eventually(settled)
    return workers


def cpu_per_impression(count: int, events: int) -> tuple[float, float, float]:
    """Of the workers and of Postgres, and the time on the clock. The topic is mixed."""
    with scratch() as deployment:
        traffic = Traffic(deployment).mixed()
        workers = settled_workers(deployment, count, traffic)
        time.sleep(3)  # for their reading processes to start
        processes = [pid for worker in workers for pid in family(worker.pid)]
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        traffic.fill(events, minutes=10)

        def spent() -> np.ndarray:
            backends = deployment.query("SELECT pid FROM pg_stat_activity WHERE " + _OF_WORKERS)
            own = sum(cpu_seconds(worker.pid) for worker in workers)
            return np.array([own, sum(cpu_seconds(pid) for (pid,) in backends), time.monotonic()])

        before = spent()
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
        eventually(lambda: counted(deployment), events, seconds=600)
        return tuple((spent() - before) / events)


def seconds_per_arm_in_a_commit(arms: int) -> float:
    ones = np.ones(arms, np.int64)
    names = Labels.of([f"item-{n}" for n in range(arms)])
    totals, times = Totals(Labels.of(["home"] * arms), names, ones, ones, ones, ones), []
    with scratch() as deployment, closing(Database(deployment.database_url)) as database:
        database.migrate()
        for _ in range(9):
            began = time.perf_counter()
            with database.writing() as connection:
                add_totals(connection, totals)
            times.append(time.perf_counter() - began)
    return median(times) / arms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    # In turns, since a shared machine's speed drifts.
    rounds = [[cpu_per_impression(n, args.events) for n in _WORKERS] for _ in range(args.rounds)]
    each_us, ratios = np.median(rounds, axis=0) * 1e6, np.array(rounds)[:, :, 0]
    for count, (own, postgres, clock), ratio in zip(
        _WORKERS, each_us, (ratios / ratios[:, :1]).T, strict=True
    ):
        print(
            f"{count} workers: {own:.2f} µs of CPU an impression ({np.round(ratio, 2)} of one's), "
            f"{postgres:.2f} µs in Postgres, {1e6 / clock:,.0f} impressions a second"
        )
    for arms in (1000, 100_000):
        print(
            f"adding {arms:,} arms' totals: {seconds_per_arm_in_a_commit(arms) * 1e6:.1f} µs an arm"
        )


if __name__ == "__main__":
    main()
