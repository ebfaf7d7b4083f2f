from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from bandit_worker import BanditError, Settings
from bandit_worker.publishing.lease import PublisherLease
from bandit_worker.store import block_writer, tables
from bandit_worker.store.database import VERSION_TABLE
from bandit_worker.store.leases import Fenced
from bandit_worker.store.model import load_model
from bandit_worker.store.partitions import PartitionStore
from tests.store.holders import Holder, execute, set_up, totals
from tests.support.traffic import click, impression


@pytest.fixture(params=["postgres", "sqlite"])
def database(request, tmp_path):
    on_postgres = request.param == "postgres"
    url = request.getfixturevalue("database_url") if on_postgres else f"sqlite:///{tmp_path}/x.db"
    with set_up(url) as database:
        yield database


def test_migrations_make_the_schema_that_the_code_expects(database):
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_database_from_a_newer_release_is_refused(database):
    execute(database, sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(BanditError, match="newer bandit-worker"):
        database.migrate()


def test_partition_cannot_be_taken_until_its_lease_ends_or_is_released(database):
    first, second = Holder(database, "first", [0]), PartitionStore(database, Settings(), "second")
    second.take([0, 1])
    assert second.partitions == {1}
    assert not second.any_free([0])
    first.store.release()
    second.take([0, 1])
    assert second.partitions == {0, 1}


def test_commit_under_an_old_epoch_leaves_nothing_behind(database):
    zombie = Holder(database, "zombie")
    zombie.commit([impression(1)])
    zombie.read([impression(2)], [click(1)])
    settled = zombie.settle()
    execute(database, tables.partitions.update().values(lease_until_s=0))
    successor = Holder(database, "successor")
    with pytest.raises(Fenced):
        zombie.store.commit(*settled)
    successor.commit([impression(1), impression(2)], [click(1)])
    assert totals(database) == {"a": (2, 1)}
    assert load_model(database, Settings()).beliefs("default").impressions.tolist() == [2]


def test_any_text_is_stored_as_it_came(database):
    arms = ["o'neil; --", '"\\', "%(x)s :y ?", "007", "1e3", "null", "視頻\n😀", "x" * 256]
    Holder(database, "one").commit([impression(1, arms)])
    assert totals(database) == dict.fromkeys(arms, (1, 0))


def test_workers_that_count_the_same_arms_in_other_orders_do_not_deadlock(database):
    arms = [f"arm-{n}" for n in range(500)]

    holders = [Holder(database, f"holder-{partition}", [partition]) for partition in (0, 1)]

    def count(partition):
        holder = holders[partition]
        for n in range(15):
            holder.commit([impression(f"{partition}-{n}", arms[:: 1 if partition else -1])])

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [0, 1]))
    for holder in holders:
        holder.commit()
    assert totals(database) == dict.fromkeys(arms, (30, 0))


def test_successor_of_a_publisher_knows_its_keys_and_never_reuses_a_version(database):
    old, new = PublisherLease(database, "old"), PublisherLease(database, "new")
    execute(database, tables.publisher.update().values(version=10**15))  # a clock that ran ahead
    assert old.take()
    assert not new.take()
    version = old.next_version()
    old.record({"home": frozenset([b"key"])})

    execute(database, tables.publisher.update().values(lease_until_s=0))
    assert new.take()
    assert (new.keys, new.next_version()) == ({"home": {b"key"}}, version + 1)
    with pytest.raises(Fenced):
        old.record({})


def test_blocks_of_small_commits_are_merged_and_still_hold_every_trial_and_credit(
    database, monkeypatch
):
    monkeypatch.setattr(block_writer, "_MERGED_COMMITS", 5)
    monkeypatch.setattr(block_writer, "_MERGED_TRIALS", 40)
    one, other = Holder(database, "one", [0]), Holder(database, "other", [1])
    shown, clicked = [], []
    for n in range(23):
        shown.append([impression(f"{n}-{i}") for i in range(30 if n == 7 else 3)])  # one is large
        clicked.append([click(f"{n - 1}-0")])
        one.commit(shown[-1], clicked[-1])
        other.commit()
    with database.reading() as connection:
        sizes = connection.scalars(sa.text("SELECT size FROM bandit_blocks WHERE kind = 'trials'"))
        trials = sizes.all()
    assert (sum(trials), len(trials) < 23) == (96, True)

    other.store.release()
    Holder(database, "one").commit(chain(*shown), chain(*clicked))
    assert totals(database) == {"a": (96, 22)}
