"""Stalled and fenced brokers, and a partition without a leader. Each test starts a cluster."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from confluent_kafka.admin import NewPartitions

from bandit_worker import Ranker
from bandit_worker.admin.offsets import workers_checkpoint
from bandit_worker.errors import Unavailable
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.settings import load_settings
from bandit_worker.store.database import Database
from scripts.local_services.kafka import Controller, SecondBroker
from tests.support.deployment import eventually
from tests.support.serve import start_serve
from tests.support.services import private

READY = (200, "ok\n")


def add_partition_on_second_broker(deployment):
    name = deployment.topic("impressions")
    deployment.admin.create_partitions([NewPartitions(name, 4, [[2]])])[name].result()
    eventually(lambda: deployment.partitions("impressions"), 4)


def test_partition_without_a_leader_is_named_and_never_taken_for_an_empty_one(
    private_kafka, database_url, deploy, site_of
):
    deployment = deploy(private_kafka.bootstrap, database_url)
    site, first = site_of(deployment), deployment.start()
    site.send()
    assert site.is_published()  # so the broker's own topics are all on the first node
    cause = f"Kafka: no leader answers for {deployment.topic('impressions')}/3"

    with private(SecondBroker, controller=private_kafka.controller) as second:
        add_partition_on_second_broker(deployment)
        eventually(lambda: first.metric("bandit_partitions"), 4)
        second.stop()

        # A worker that is counting says so, and knows only the other topic's lag.
        eventually(lambda: first.get("/readyz"), (503, f"{cause}\n"))
        assert (first.metric("bandit_ready"), first.get("/healthz")) == (0, READY)
        assert math.isnan(first.metric("bandit_lag_records", topic="impressions"))
        eventually(lambda: first.metric("bandit_lag_records", topic="clicks"), 0)
        first.kill()

        # One that loads meanwhile advises no reset, and nor does a command.
        worker = deployment.start()
        cluster, database = Cluster(load_settings(worker.config).kafka), Database(database_url)
        topics = cluster.inputs()
        with ThreadPoolExecutor() as pool, database.reading() as connection:
            starts = ["earliest", "latest", datetime(2020, 1, 1, tzinfo=UTC)]
            asked = [pool.submit(cluster.offsets_at, topics["impressions"], at) for at in starts]
            assert (
                len(workers_checkpoint(connection, cluster, topics).offsets()["impressions"]) == 4
            )
        for answer in asked:
            with pytest.raises(Unavailable, match=cause):
                answer.result()
        eventually(lambda: worker.poll() or worker.get("/readyz"), (503, f"{cause}\n"), 90)

        second.start()
        site.send()
        assert site.is_counted()
        eventually(lambda: (worker.get("/readyz"), worker.metric("bandit_lag_records")), (READY, 0))
        assert "reset" not in worker.log


def test_worker_outlasts_a_broker_that_stalls_while_it_loads(
    private_kafka, database_url, deploy, site_of
):
    deployment = deploy(private_kafka.bootstrap, database_url)
    site = site_of(deployment)
    site.send()
    Database(database_url).migrate()
    with ExitStack() as stall:
        with deployment.locking("bandit_replays"):  # the first table that a load reads
            worker = deployment.start()
            eventually(deployment.waits_for_a_lock)
            stall.enter_context(private_kafka.frozen())
        time.sleep(8)
    eventually(lambda: worker.poll() or worker.get("/readyz"), READY)
    assert site.is_exact()


def test_stalled_broker_holds_up_no_shutdown(private_kafka, database_url, deploy, site_of):
    deployment = deploy(private_kafka.bootstrap, database_url)
    site, worker = site_of(deployment), deployment.start()
    site.send()
    assert site.is_counted()
    with private_kafka.frozen():
        assert worker.stop() == 0
    assert worker.log.endswith(" INFO stopped\n")


def test_every_client_outlasts_a_cluster_whose_brokers_are_all_fenced(
    database_url, deploy, site_of
):
    with ExitStack() as running:
        controller = running.enter_context(private(Controller))
        broker = running.enter_context(private(SecondBroker, controller=controller.controller))
        deployment = deploy(broker.bootstrap, database_url)
        site, worker = site_of(deployment), deployment.start()
        site.send()
        assert site.is_counted()
        ranker = running.enter_context(Ranker.follow(load_settings(worker.config)))
        served = running.enter_context(start_serve(deployment.config))

        def log_an_impression():
            assert served.rank(experiment="served", candidates=["a"], log=True)["logged"]

        with controller.fencing():
            eventually(lambda: not deployment.admin.list_topics(timeout=30).brokers)
            for _ in range(10):
                log_an_impression()
                time.sleep(0.5)

        log_an_impression()
        eventually(lambda: deployment.totals().get(("served", "a")), (11, 0), 120)
        eventually(lambda: ranker.version("served"), seconds=120)
        eventually(lambda: worker.get("/readyz"), READY)
