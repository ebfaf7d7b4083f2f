"""Databases that were not made with the usual defaults, and values at Postgres's limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from bandit_worker import Settings
from bandit_worker.publishing.lease import PublisherLease
from bandit_worker.store.controls import block_arms, read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.model import load_model
from tests.store.holders import Holder, execute, set_up, totals
from tests.support.services import scratch_database
from tests.support.traffic import impression

IDS = ["é", "視頻\n😀", '\x01"\\']


@pytest.mark.parametrize(("server", "client"), [("SQL_ASCII", None), ("UTF8", "LATIN1")])
def test_any_id_is_kept_wherever_it_can_be(shared_postgres, monkeypatch, server, client):
    if client:
        monkeypatch.setenv("PGCLIENTENCODING", client)
    with scratch_database(shared_postgres, server) as url, set_up(url) as database:
        Holder(database, "one").commit([impression(1, IDS, experiment="視")])
        block_arms(database, "視", IDS)
        for _ in range(2):
            lease = PublisherLease(database, "one")
            assert lease.take()
            keys = lease.keys
            lease.record({"視": frozenset(["視".encode()])})
        assert keys == lease.keys
        assert totals(database) == dict.fromkeys(IDS, (1, 0))
        assert set(load_model(database, Settings()).beliefs("視").arms) == set(IDS)
        with database.reading() as connection:
            assert read_controls(connection)["視"].blocked == set(IDS)


def test_encoding_that_cannot_hold_every_id_is_refused_at_the_start(
    shared_postgres, bootstrap, deploy
):
    with scratch_database(shared_postgres, "LATIN1") as url:
        deployment = deploy(bootstrap, url)
        worker, doctor = deployment.start(), deployment.cli("doctor")
        assert (doctor.returncode, doctor.stderr.count("\n")) == (1, 1)
        assert worker.wait(60) == 1
        for said in (doctor.stderr, worker.log.splitlines()[-1]):
            assert "LATIN1" in said
            assert "createdb --encoding=UTF8" in said
        assert deployment.query("SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_workers_start_and_count_together_under_any_default_isolation(database_url, level):
    name = sa.make_url(database_url).database
    default = f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'"
    execute(Database(database_url), sa.text(default))

    def count(partition):
        with set_up(database_url) as database:
            holder = Holder(database, f"holder-{partition}", [partition])
            for n in range(30):
                holder.commit([impression(f"{partition}-{n}")])

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [0, 1]))
    for partition in (0, 1):  # for the mail that each has left the other
        Holder(Database(database_url), f"holder-{partition}", [partition]).commit()
    assert totals(Database(database_url)) == {"a": (60, 0)}


def test_rows_may_add_up_to_more_than_one_jsonb_value_holds(database_url):
    experiment, arms = "e" * 1024, [letter * 1024 for letter in "ab"]
    with set_up(database_url) as database:
        # 270 MB. Repeats spare the test the writing of as many rows.
        block_arms(database, experiment, [arms[0]] * 2**17 + [arms[1]])
        with database.reading() as connection:
            assert read_controls(connection)[experiment].blocked == set(arms)
