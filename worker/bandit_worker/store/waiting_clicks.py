"""Waiting clicks in the database: a run of updates, now and then replaced by one that holds all."""

from dataclasses import replace

import sqlalchemy as sa

from bandit_worker.join.exchange import among
from bandit_worker.join.waiting_clicks import WaitingUpdate
from bandit_worker.packing import pack, unpack
from bandit_worker.store.claims import let_go, rows_claimed_by
from bandit_worker.store.formats import WAITING
from bandit_worker.store.tables import waiting_clicks


def add_update(connection: sa.Connection, update: WaitingUpdate, shards: int) -> None:
    if update.replaces_all:
        let_go(connection, waiting_clicks, shards)
    if len(update.added) or len(update.met):
        row = WAITING.columns(pack(update))
        connection.execute(waiting_clicks.insert().values(shards=shards, **row))


def read_updates(connection: sa.Connection, shards: int) -> list[WaitingUpdate]:
    updates = []
    for row in rows_claimed_by(connection, waiting_clicks, shards):
        update = unpack(WAITING.read(row), WaitingUpdate)
        own = update.added.only(among(update.added.shard, row.shards & shards))
        updates.append(replace(update, added=own))
    return updates
