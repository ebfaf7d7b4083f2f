"""A database of schema 0001, as workers that each read all clicks have left it, carries on."""

from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command

from bandit_worker import BanditError
from bandit_worker.store import database as database_module
from bandit_worker.store.database import Database
from tests.formats.test_database_formats import ROWS, sample
from tests.support.counting import World, drain
from tests.support.traffic import T0, click, impression

SHOWN_AT = 14_500
POLICY = {"defaults": {"policy": "linucb"}}


def insert(connection, name, **row):
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    connection.execute(table.insert().values(row))


@pytest.fixture(params=["postgres", "sqlite"])
def database(request, tmp_path):
    """Partition 0 has counted the lists r100 to r109, and a click that is at offset 1 waits."""
    on_postgres = request.param == "postgres"
    url = request.getfixturevalue("database_url") if on_postgres else f"sqlite:///{tmp_path}/x.db"
    with closing(Database(url)) as database:
        with database.writing() as connection:
            config = database_module._migrations()
            config.attributes["connection"] = connection
            command.upgrade(config, "0001")
            for partition, horizon, resume in ((0, SHOWN_AT - 60, [3]), (1, SHOWN_AT + 5, [1])):
                times = dict.fromkeys(["progress_us", "click_progress_us"], (T0 + SHOWN_AT) * 10**6)
                insert(
                    connection,
                    "bandit_checkpoints",
                    partition=partition,
                    epoch=1,
                    holder="old",
                    lease_until_s=2e9,
                    next_offset=1,
                    horizon_us=(T0 + horizon) * 10**6,
                    click_resume_offsets=resume,
                    click_read_offsets=[3],
                    clicks_behind=False,
                    **times,
                )
            for kind in ("trials", "credits"):
                row = ROWS[kind][1] | {"partition": 0, "format": 1, "data": sample(kind)}
                insert(connection, "bandit_blocks", **row)
        yield database


def test_open_trials_credits_waiting_clicks_and_horizons_carry_on(database):
    world, home = World(3, 2, database, **POLICY), {"experiment": "home"}
    lists = {f"r{n}": ["視頻", "a" if n % 3 else "b"] for n in range(100, 110)}
    repeats = [impression(id_, arms, SHOWN_AT + 9, **home) for id_, arms in lists.items()]
    too_late = impression("forgotten", ts=SHOWN_AT - 61, **home)
    world.impressions[1] += [b"read", *repeats, impression("awaited", "b", SHOWN_AT + 9, **home)]
    world.impressions[0] += [b"read", too_late]
    world.clicks[0] += [b"read", click("awaited", "b", SHOWN_AT + 9)]
    world.clicks[1] += [click(id_, arm, SHOWN_AT + 99) for id_ in lists for arm in lists[id_]]
    drain([world.worker([partition]) for partition in range(3)])

    outcomes = [world.outcomes[name] for name in ("trial_counted", "click_credited")]
    assert (outcomes, world.refused) == ([1, 1 + 20 - 4], [(too_late, "too_late")])


def test_earlier_workers_find_nothing_to_commit_under(database, caplog):
    with caplog.at_level("INFO", "bandit_worker"):
        database.migrate()
        database.migrate()
    assert caplog.text.count("to schema 0005") == 1
    with database.reading() as connection:
        assert not sa.inspect(connection).has_table("bandit_checkpoints")


def test_command_migrates_only_once_the_earlier_workers_have_stopped(database):
    for until_s in (4e9, 0):
        with database.writing() as connection:
            connection.execute(sa.text(f"UPDATE bandit_publisher SET lease_until_s = {until_s}"))
        if until_s:
            with pytest.raises(BanditError, match="workers of an earlier release"):
                database.require_schema()
            assert database.pending_migrations() == 4
    database.require_schema()
    assert database.pending_migrations() == 0
