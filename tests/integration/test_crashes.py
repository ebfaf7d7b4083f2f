import json
import os
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.deployment import eventually, family

STEPS = [
    "bandit_worker.store.partitions:take_census",
    "bandit_worker.stream.loop:JoinLoop.settle",
    "bandit_worker.kafka.dead_letters:DeadLetters.flush",
    "bandit_worker.store.blocks:add_blocks",
    "bandit_worker.store.exchange:send",
    "bandit_worker.store.leases:renew",
    "bandit_worker.store.partitions:PartitionStore.commit",  # leaves mail for the next to take
    "bandit_worker.store.exchange:take",
    "bandit_worker.store.waiting_clicks:add_update",
    "bandit_worker.store.partitions:PartitionStore._write_horizons",
    "bandit_worker.store.partitions:add_totals",
    "bandit_worker.publishing.writer:RankingWriter.write",
    "bandit_worker.store.model:StoredModel.save",
]


def stopping_at(signal_name, step):
    return [sys.executable, Path(__file__).parents[1] / "support/stopping_at.py", signal_name, step]


def last_is_newest(deployment):
    versions = defaultdict(list)
    for message in deployment.read("rankings"):
        versions[message.key()].append(json.loads(message.value())["version"])
    return versions and all(seen == sorted(seen) for seen in versions.values())


def partitions_of(*workers):
    return sorted(worker.metric("bandit_partitions") or 0 for worker in workers)


def test_kill_after_each_step_of_the_commit_loses_and_doubles_nothing(deployment, site):
    """Each worker finds a different partition held, so it both sends mail and takes some."""

    def free_all_but(partition):
        deployment.query("UPDATE bandit_publisher SET lease_until_s = 0")
        until_s = f"CASE partition WHEN {partition} THEN 4e9 ELSE 0 END"
        deployment.query(
            f"UPDATE bandit_partitions SET holder = 'other', lease_until_s = {until_s}"
        )

    first = deployment.start(kafka={"group": f"{deployment.name}-first"})
    eventually(lambda: partitions_of(first), [3])
    first.kill()
    first.wait()
    garbage = [f"garbage {n}".encode() for n in range(len(STEPS))]
    for n, step in enumerate(STEPS):
        free_all_but(n % 3)
        site.send()
        deployment.send([garbage[n]], [garbage[n] + b"!"])
        worker = deployment.start(
            stopping_at("SIGKILL", step), kafka={"group": f"{deployment.name}-{n}"}
        )
        assert worker.wait(60) == -signal.SIGKILL
    free_all_but(-1)
    deployment.start()
    assert site.is_exact()
    dead = {message.value() for message in deployment.read("dead_letters")}
    assert dead == {*garbage, *(value + b"!" for value in garbage)}


@pytest.mark.parametrize(
    "step",
    [
        "bandit_worker.kafka.dead_letters:DeadLetters.flush",  # about to commit
        "bandit_worker.store.partitions:add_totals",  # holding its locks
        "bandit_worker.publishing.lease:PublisherLease.record",  # about to publish
    ],
)
def test_frozen_worker_that_wakes_after_its_partitions_moved_counts_nothing(deployment, site, step):
    frozen = deployment.start(stopping_at("SIGSTOP", step))
    eventually(lambda: partitions_of(frozen), [3])
    site.send()
    eventually(lambda: "sending the signal" in frozen.log)
    successor = deployment.start()
    site.send()
    assert site.is_counted()
    assert site.is_published()

    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: partitions_of(frozen, successor), [1, 2])
    assert site.is_exact()
    assert last_is_newest(deployment)


@pytest.mark.parametrize(
    "client",
    [{"session.timeout.ms": 4000}, {"partition.assignment.strategy": "cooperative-sticky"}],
)
def test_workers_that_start_together_join_and_leave(deployment, site, client):
    first, second = (deployment.start(kafka={"client": client}) for _ in range(2))
    site.send()
    eventually(lambda: partitions_of(first, second), [1, 2])
    site.send()
    third = deployment.start(kafka={"client": client})
    site.send()
    eventually(lambda: partitions_of(first, second, third), [1, 1, 1])
    for worker in (first, second):
        site.send()
        assert worker.stop() == 0
    assert site.is_exact()


def test_second_group_stands_by_and_takes_over_when_the_first_dies(deployment, site):
    first = deployment.start()
    site.send()
    assert site.is_published()
    rival = deployment.start(kafka={"group": f"{deployment.name}-rival"})
    eventually(lambda: "held by another worker" in rival.log)
    assert site.is_exact()
    assert (rival.get("/readyz")[0], rival.metric("bandit_publisher")) == (200, 0)

    first.kill()  # and the publisher with it
    site.send()
    assert site.is_exact()
    assert rival.metric("bandit_publisher") == 1
    assert last_is_newest(deployment)


def reading_process(worker):
    commands = {pid: Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family(worker.pid)}
    return next((pid for pid, command in commands.items() if b"spawn_main" in command), None)


def test_worker_replaces_its_reading_process_and_never_leaves_one_behind(deployment, site):
    worker = deployment.start()
    site.send()
    assert site.is_counted()
    os.kill(first := reading_process(worker), signal.SIGKILL)
    site.send()
    assert site.is_exact()
    second = reading_process(worker)
    assert second not in (first, None)

    worker.kill()
    command = Path(f"/proc/{second}/cmdline")  # empty once it has exited
    eventually(lambda: not (command.exists() and command.read_bytes()))


def test_reading_process_ignores_the_workers_signals_from_its_very_start(deployment, site):
    worker = deployment.start()
    pid = eventually(lambda: reading_process(worker))
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(pid, number)
    site.send()
    assert site.is_counted()
    assert (reading_process(worker), worker.stop()) == (pid, 0)
