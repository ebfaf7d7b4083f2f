"""Under seeded faults, the worker's own loop and commit end with totals that equal a recount."""

import random
from contextlib import closing, suppress
from unittest.mock import patch

import pytest

from bandit_worker.errors import Unavailable
from bandit_worker.join import backpressure, forgetting, row_store, waiting_clicks
from bandit_worker.store import block_writer, partitions, tables
from bandit_worker.store.database import Database
from bandit_worker.store.leases import Fenced
from tests.support.counting import DeadLetterList, ListTopic, World, drain
from tests.support.traffic import click, impression, recount

WINDOW, LATENESS = 600, 400
# Each of these does its work and then fails, as when an answer is lost.
STEPS_OF_A_TURN = [
    (ListTopic, "read"),
    (ListTopic, "end_offsets"),
    (DeadLetterList, "send"),
    (DeadLetterList, "flush"),
    (partitions.PartitionStore, "delivery"),
    (partitions, "take_census"),
    (partitions.blocks, "add_blocks"),
    (partitions.exchange, "send"),
    (partitions.leases, "renew"),
    (partitions.checkpoints, "write_positions"),
    (partitions.exchange, "take"),
    (partitions.waiting_clicks, "add_update"),
    (partitions.blocks, "delete_expired"),
    (partitions, "add_totals"),
    (partitions.PartitionStore, "commit"),
]
MIXED = {
    "kafka": {"impressions": "events", "clicks": "events"},
    "where": {"impression": "arms", "click": "arm"},
}


def untidy(rng):
    """Each topic's events in the order written, none more than LATENESS behind an earlier one."""
    impressions, clicks = [], []
    for n in range(250):
        ts, arms = n * 60, rng.sample("abc", rng.randint(1, 3))
        impressions += [impression(n, arms, ts, experiment=f"e{n % 2}", user=n % 17)] * rng.randint(
            1, 2
        )
        for _ in range(rng.randint(0, 2)):
            delay = rng.choice([-301, -300, 0, 30, WINDOW, WINDOW + 1])
            clicks += [click(n, rng.choice("abc"), ts + delay, user=n % 17)] * rng.randint(1, 2)
    for events in (impressions, clicks):
        events.sort(
            key=lambda event: event["ts"] + rng.choice([0, rng.uniform(0, LATENESS), LATENESS])
        )
    return impressions, clicks


class Simulation:
    def __init__(self, rng, database):
        self.rng = rng
        join = {"window": WINDOW, "lateness": LATENESS, "by": rng.choice(["impression_id", "user"])}
        topics = rng.choice([{}, {}, MIXED])
        self.world = World(rng.randint(1, 4), rng.randint(1, 3), database, join=join, **topics)
        self.impressions, self.clicks = untidy(rng)
        self.expected = recount(self.impressions, self.clicks, WINDOW)
        self.garbage, self.workers, self.zombies = set(), [], []
        self.reassign()

    def write_impressions(self, most=None):
        most = most or self.rng.randint(1, 40)
        for event in self.impressions[:most]:
            self.rng.choice(self.world.impressions).append(event)
        del self.impressions[:most]

    def write_clicks(self, most=None):
        most = most or self.rng.randint(1, 40)
        for event in self.clicks[:most]:
            self.rng.choice(self.world.clicks).append(event)
        del self.clicks[:most]

    def write_garbage(self):
        self.garbage.add(value := b"garbage %d" % len(self.garbage))
        self.rng.choice(self.world.impressions + self.world.clicks).append(value)

    def wait(self):
        self.world.now_s += self.rng.randint(1, 60)

    def take_a_turn(self, worker=None):
        """The loop decides when to commit. Between its reads, time passes and events come."""
        worker = worker or self.rng.choice(self.workers)
        for source in worker.sources.values():
            source.most = lambda: self.rng.choice([0, 5, 30, None])

        def meanwhile():
            self.world.now_s += self.rng.random()
            if self.rng.random() < 0.2:
                self.rng.choice([self.write_impressions, self.write_clicks])()

        worker.counting.read_and_commit(ending=meanwhile)

    def fail(self):
        owner, name = self.rng.choice(STEPS_OF_A_TURN)
        step, worker = getattr(owner, name), self.rng.choice(self.workers)

        def failing(*arguments, **options):
            step(*arguments, **options)
            raise Unavailable

        with patch.object(owner, name, failing), suppress(Unavailable):
            self.take_a_turn(worker)
        self.workers[self.workers.index(worker)] = self.world.worker(worker.partitions)

    def reassign(self):
        self.zombies += self.workers
        owners = [self.rng.randrange(3) for _ in self.world.impressions]
        shares = [[p for p, one in enumerate(owners) if one == owner] for owner in set(owners)]
        self.workers = [self.world.worker(share) for share in shares]

    def add_a_partition(self):
        self.rng.choice([self.world.impressions, self.world.clicks]).append([])
        self.world.register()
        self.reassign()
        self.zombies.clear()  # a real one would see the topic change

    def wake_a_zombie(self):
        """As if it had frozen after its first look at the leases, so only the fence stops it."""
        if self.zombies:
            zombie = self.zombies.pop(self.rng.randrange(len(self.zombies)))
            with patch.object(partitions.leases, "require_held"), pytest.raises(Fenced):
                self.take_a_turn(zombie)

    def run(self, steps):
        writes = [self.write_impressions, self.write_clicks, self.write_garbage]
        faults = [self.wait, self.fail, self.fail, self.reassign, self.wake_a_zombie]
        faults += [self.add_a_partition] * (self.rng.random() < 0.3)
        for step in self.rng.choices([*writes, *faults, *[self.take_a_turn] * 8], k=steps):
            step()
        self.write_impressions(10**6)
        self.write_clicks(10**6)
        drain(self.workers, most=self.rng.randint(20, 100))


@pytest.fixture
def database(request, seed):
    """Postgres for some seeds. The others get the world's own SQLite, which is quicker."""
    if seed % 5:
        yield None
    else:
        with closing(Database(request.getfixturevalue("database_url"))) as database:
            yield database


@pytest.mark.parametrize("seed", range(40))
def test_totals_equal_a_recount(seed, database, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(forgetting, "_LITTLE", rng.choice([0, 0, 40, 10**6]))
    monkeypatch.setattr(backpressure, "_WORTH_PAUSING", rng.choice([0, 10**6]))
    monkeypatch.setattr(block_writer, "_MERGED_COMMITS", 3)
    monkeypatch.setattr(backpressure, "_MOST_UNDELIVERED", rng.choice([200, 10**6]))
    monkeypatch.setattr(waiting_clicks, "_WORTH_REWRITING", rng.choice([0, 200, 10**6]))
    monkeypatch.setattr(row_store, "_LEAST_CAPACITY", 16)
    simulation = Simulation(rng, database)
    simulation.run(steps=100)
    assert simulation.world.totals == simulation.expected
    assert set(simulation.world.refused) == {(value, "unreadable") for value in simulation.garbage}
    assert simulation.world.rows(tables.exchange) == []
