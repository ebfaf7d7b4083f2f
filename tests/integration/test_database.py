"""A database that answers, but has gone back or keeps a statement waiting."""

import math

from tests.support.deployment import eventually
from tests.support.services import Backup

READY = (200, "ok\n")


def test_counts_are_exact_after_the_database_goes_back_under_a_worker(deployment, site, tmp_path):
    worker = deployment.start()
    site.send()
    assert site.is_counted()
    backup = Backup(deployment.database_url, tmp_path)
    site.send()
    assert site.is_published()
    backup.restore("--single-transaction")
    site.send()
    assert site.is_exact()
    assert "the database went back" in worker.log


def test_workers_touch_nothing_until_a_restore_is_complete(deployment, site, tmp_path):
    workers = [deployment.start()]
    site.send()
    assert site.is_counted()
    backup = Backup(deployment.database_url, tmp_path)
    site.send()
    assert site.is_published()

    def causes():
        return [worker.poll() or worker.get("/readyz")[1].rpartition(": ")[2] for worker in workers]

    stages = backup.restore_in_stages()
    next(stages)
    eventually(causes, ['relation "bandit_blocks" does not exist, as during a restore\n'])
    next(stages)
    workers.append(deployment.start())
    eventually(causes, ["arm_posteriors has no primary key, as during a restore\n"] * 2)
    assert deployment.query("SELECT * FROM bandit_partitions") == []
    for _ in stages:
        site.send()
    assert site.is_exact()
    eventually(lambda: [worker.get("/readyz") for worker in workers], [READY] * 2)


def test_statement_behind_a_lock_is_named_and_leaves_the_lag_unknown(deployment, site):
    worker = deployment.start()
    site.send()
    assert site.is_counted()
    with deployment.locking("bandit_arms"):
        site.send()
        eventually(lambda: "for a lock" in worker.get("/readyz")[1])
        assert (worker.get("/readyz")[0], worker.metric("bandit_ready")) == (503, 0)
        assert worker.get("/healthz") == READY
        assert math.isnan(worker.metric("bandit_lag_records", topic="impressions"))
    assert site.is_counted()
    eventually(lambda: (worker.get("/readyz"), worker.metric("bandit_lag_records")), (READY, 0))
