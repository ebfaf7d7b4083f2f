"""Three workers on untidy traffic, under seeded faults, must end with exact totals."""

from __future__ import annotations

import argparse
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from benchmarks.stream.rig import counted, without_exported_settings
from scripts.local_services.kafka import Kafka
from scripts.local_services.postgres import Postgres
from tests.integration.test_crashes import STEPS, stopping_at
from tests.support.deployment import COMMAND, Deployment, WorkerProcess, eventually
from tests.support.services import Backup, private
from tests.support.traffic import T0, recount, traffic

_WORKERS = 3
# Low enough that trials are forgotten all the time, and high enough that none goes early.
_SETTINGS = {"limits": {"open_trials": 100_000}}
_CUT = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'bandit-worker'"""


class Site:
    """Sends a minute of traffic five times a second. A repeat lands in another partition."""

    def __init__(self, deployment: Deployment, seed: int) -> None:
        self._deployment, self._seed = deployment, seed
        self.shown: Counter[tuple[str, str]] = Counter()
        self.clicked: Counter[tuple[str, str]] = Counter()
        self.garbage: set[bytes] = set()

    def run(self, stopping: threading.Event) -> None:
        now_s, later = 0, []
        while not stopping.wait(0.2):
            impressions, clicks = traffic(100, now_s, 60, self._seed)
            for arm, (shown, clicked) in recount(impressions, clicks).items():
                self.shown[arm] += shown
                self.clicked[arm] += clicked
            now_s, clicks = now_s + 60, later + clicks
            later = [click for click in clicks if click["ts"] > T0 + now_s]
            self.garbage.add(garbage := b"garbage %d" % now_s)
            due = [click for click in clicks if click["ts"] <= T0 + now_s]
            self._deployment.send([*impressions, garbage], due)
        self._deployment.send(clicks=later)

    def totals(self) -> dict[tuple[str, str], tuple[int, int]]:
        return {arm: (shown, self.clicked[arm]) for arm, shown in self.shown.items()}


class Faults:
    def __init__(self, deployment: Deployment, kafka: Kafka, postgres: Postgres, seed: int) -> None:
        self._deployment, self._kafka, self._postgres = deployment, kafka, postgres
        self._rng, self.made = random.Random(seed), Counter[str]()
        self._workers = [self._start() for _ in range(_WORKERS)]
        self._weights: dict[Callable[[], None], int] = {
            self.kill: 6,
            self.kill_within_a_commit: 6,
            self.restart: 4,
            self.freeze: 5,
            self.cut_connections: 6,
            self.second_group: 2,
            self.crash_postgres: 2,
            self.restore_a_backup: 2,
            self.crash_kafka: 1,
            self.freeze_kafka: 2,
            self.add_a_partition: 1,
        }

    def strike(self) -> None:
        """Makes one fault, and waits until some worker counts again."""
        (fault,) = self._rng.choices(list(self._weights), list(self._weights.values()))
        fault()
        self.made[fault.__name__.replace("_", " ")] += 1
        before = eventually(self.counted_if_reachable)
        eventually(lambda: self.counted_if_reachable() > before, seconds=120)
        time.sleep(self._rng.uniform(0, 2))

    def counted_if_reachable(self) -> int:
        """It also replaces the workers that were killed. One that exits by itself is an error."""
        for place, worker in enumerate(self._workers):
            if worker.poll() == -signal.SIGKILL:
                self._workers[place] = self._start()
            elif worker.poll() is not None:
                raise RuntimeError(worker.log)
        with suppress(sa.exc.DBAPIError):
            return counted(self._deployment)
        return 0

    def kill(self) -> None:
        self._rng.choice(self._workers).kill()

    def kill_within_a_commit(self) -> None:
        self._replace(stopping_at("SIGKILL", self._rng.choice(STEPS)))

    def restart(self) -> None:
        self._replace(COMMAND)

    def freeze(self) -> None:
        (worker := self._rng.choice(self._workers)).send_signal(signal.SIGSTOP)
        time.sleep(self._rng.choice([1, 3, 9]))  # the longest outlasts its lease
        worker.send_signal(signal.SIGCONT)

    def cut_connections(self) -> None:
        self._deployment.query(_CUT)

    def second_group(self) -> None:
        """It races the group for the partitions of a worker that stops."""
        rival = self._deployment.start(kafka={"group": f"rival-{self.made.total()}"}, **_SETTINGS)
        time.sleep(3)
        self.restart()
        time.sleep(2)
        rival.kill()

    def crash_postgres(self) -> None:
        self._postgres.kill()
        self._postgres.start()

    def restore_a_backup(self) -> None:
        backup = Backup(self._deployment.database_url, self._deployment.folder)
        time.sleep(2)
        backup.restore()

    def crash_kafka(self) -> None:
        self._kafka.kill()
        self._kafka.start()

    def freeze_kafka(self) -> None:
        with self._kafka.frozen():
            time.sleep(self._rng.choice([2, 8]))

    def add_a_partition(self) -> None:
        role = self._rng.choice(["impressions", "clicks"])
        self._deployment.add_partitions(role, self._deployment.partitions(role) + 1)

    def _replace(self, command: list[str]) -> None:
        place = self._rng.randrange(_WORKERS)
        self._workers[place].stop()
        self._workers[place] = self._start(command)

    def _start(self, command: list[str] = COMMAND) -> WorkerProcess:
        return self._deployment.start(command, **_SETTINGS)


def soak(deployment: Deployment, faults: Faults, site: Site, count: int) -> bool:
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(site.run, stopping)
        try:
            eventually(faults.counted_if_reachable)
            for number in range(count):
                faults.strike()
                print(f"{number + 1} faults", end="\r", file=sys.stderr)
        finally:
            stopping.set()
        sending.result()
    with suppress(AssertionError):
        eventually(
            lambda: faults.counted_if_reachable() and deployment.totals(), site.totals(), 120
        )
    for _ in range(20):  # anything counted twice would land now
        faults.counted_if_reachable()
        time.sleep(1)

    totals, expected = deployment.totals(), site.totals()
    published = {
        (message["experiment"], arm["arm"]): (arm["impressions"], arm["clicks"])
        for message in deployment.rankings()
        for arm in message["arms"]
    }
    wrong = [
        sum(found.get(arm) != expected.get(arm) for arm in found | expected)
        for found in (totals, published)
    ]
    letters = site.garbage ^ {message.value() for message in deployment.read("dead_letters")}
    print(", ".join(f"{name} {made}" for name, made in faults.made.most_common()))
    print(
        f"{site.shown.total():,} trials, {site.clicked.total():,} clicks and {count} faults: "
        f"of {len(expected)} arms, {wrong[0]} are wrong in the totals and {wrong[1]} in the "
        f"rankings; {len(letters)} dead letters are missing or unexpected"
    )
    return not (any(wrong) or letters)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    without_exported_settings()
    with ExitStack() as stack:
        kafka, postgres = (stack.enter_context(private(kind)) for kind in (Kafka, Postgres))
        folder = Path(stack.enter_context(TemporaryDirectory()))
        deployment = Deployment(kafka.bootstrap, postgres.url, folder)
        try:
            deployment.create_topic("impressions", 4)
            deployment.create_topic("clicks", 2)
            faults = Faults(deployment, kafka, postgres, args.seed)
            return int(not soak(deployment, faults, Site(deployment, args.seed), args.faults))
        finally:
            with redirect_stdout(StringIO()):
                deployment.close()


if __name__ == "__main__":
    sys.exit(main())
