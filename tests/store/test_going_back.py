"""A database that loses its latest commits, under processes that still remember them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from bandit_worker import Settings
from bandit_worker.publishing.lease import PublisherLease, controls_version
from bandit_worker.store import tables
from bandit_worker.store.controls import block_arms
from bandit_worker.store.leases import Fenced
from bandit_worker.store.model import StoredModel
from tests.store.holders import Holder, execute, set_up, totals
from tests.support.deployment import eventually
from tests.support.services import Backup
from tests.support.traffic import impression


@pytest.fixture
def database(database_url):
    with set_up(f"{database_url}?options=-clock_timeout%3D60s") as database:
        yield database


@pytest.fixture
def back_up(database_url, tmp_path):
    return lambda: Backup(database_url, tmp_path)


def publisher(database):
    lease = PublisherLease(database, "publisher")
    assert lease.take()
    with database.reading() as connection:
        return lease, StoredModel(connection, Settings())


def catch_up(database, _lease, stored):
    with database.reading() as connection:
        stored.catch_up(connection)


def store(database, lease, stored):
    with database.reading() as connection:
        snapshot = stored.snapshot(connection)
    with lease.writing() as connection:
        stored.save(connection, snapshot)


def test_no_commit_follows_one_that_was_lost(database, back_up):
    holder = Holder(database, "one")
    holder.commit([impression(1)])
    backup = back_up()
    holder.commit([impression(2)])
    backup.restore()
    with pytest.raises(Fenced):
        holder.commit([impression(3)])
    assert totals(database) == {"a": (1, 0)}


def test_successor_that_retraces_a_workers_steps_still_fences_it(database, back_up):
    backup, zombie = back_up(), Holder(database, "zombie")
    zombie.commit([impression(1)])
    backup.restore()
    successor = Holder(database, "successor")
    successor.commit([impression(1)])
    with pytest.raises(Fenced):
        zombie.commit([impression(2)])
    successor.commit([impression(2)])
    assert totals(database) == {"a": (2, 0)}


def test_publisher_whose_snapshot_was_lost_stores_no_other(database, back_up):
    Holder(database, "one").commit([impression(1)])
    lease, stored = publisher(database)
    backup = back_up()
    store(database, lease, stored)
    backup.restore()
    with pytest.raises(Fenced):
        store(database, lease, stored)


@pytest.mark.parametrize("next_step", [catch_up, store])
def test_publisher_notices_a_lost_entry_though_another_has_taken_its_place(
    database, back_up, next_step
):
    lease, stored = publisher(database)
    backup = back_up()  # the publisher writes nothing after this, so its own row is unchanged
    Holder(database, "one").commit([impression(1, "lost")])
    catch_up(database, lease, stored)
    backup.restore()
    Holder(database, "one").commit([impression(1, "kept")])
    with pytest.raises(Fenced):
        next_step(database, lease, stored)
    assert list(publisher(database)[1].model.beliefs("default").arms) == ["kept"]


def test_controls_that_replace_lost_ones_have_another_version(database, back_up):
    backup, versions = back_up(), set()
    for arm in "ab":
        block_arms(database, "home", [arm])
        with database.reading() as connection:
            versions.add(controls_version(connection))
        backup.restore()
    assert len(versions) == 2


def test_keys_that_the_database_forgot_can_still_be_withdrawn(database, back_up):
    lease, _ = publisher(database)
    backup = back_up()
    lease.record({"home": frozenset([b"key"])})
    backup.restore()
    assert lease.take()
    execute(database, tables.publisher.update().values(lease_until_s=0))
    successor = PublisherLease(database, "successor")
    assert successor.take()
    assert successor.keys == {"home": {b"key"}}


def test_lease_can_be_renewed_during_a_load_that_a_restore_waits_for(database, back_up):
    backup, (lease, _) = back_up(), publisher(database)
    queued = sa.text(
        "SELECT count(*) FROM pg_locks JOIN pg_database ON database = oid "
        "WHERE datname = current_database() AND NOT granted"
    )
    with ThreadPoolExecutor() as pool, database.reading() as loading:
        restoring = pool.submit(backup.restore)
        eventually(lambda: loading.scalar(queued))
        lease.renew()
    restoring.result()
    with pytest.raises(Fenced):
        lease.renew()


def test_mail_that_went_with_the_database_is_not_counted(database_url):
    """Only its sender's commit is lost, which the receiver's own epoch cannot show."""
    with set_up(database_url) as database:
        sender, receiver = Holder(database, "sender", [0]), Holder(database, "receiver", [1])
        sender.commit([impression(n) for n in range(40)])
        settled = receiver.settle()
        execute(database, tables.exchange.delete())
        with pytest.raises(Fenced):
            receiver.store.commit(*settled)
