"""A worker's hold on its partitions: take them, load their state, and commit under the fence."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa

from bandit_worker.arrays import Ints, Mask
from bandit_worker.clock import Clock
from bandit_worker.events.keys import SHARDS
from bandit_worker.join.blocks import Block, restore
from bandit_worker.join.changes import Refused
from bandit_worker.join.checkpoint import Checkpoint, Positions
from bandit_worker.join.exchange import ATTRIBUTING_SHARD, Assignment
from bandit_worker.join.places import Admission, Sightings
from bandit_worker.join.share import Settlement, Share
from bandit_worker.packing import pack
from bandit_worker.settings import Settings
from bandit_worker.store import blocks, checkpoints, exchange, leases, tables, waiting_clicks
from bandit_worker.store.block_writer import BlockWriter
from bandit_worker.store.census import take_census
from bandit_worker.store.conversions import StoredMemory, add_conversions
from bandit_worker.store.database import Database
from bandit_worker.store.exchange import Delivery
from bandit_worker.store.formats import JOURNAL
from bandit_worker.store.history import add_history
from bandit_worker.store.replays import replayed_spans
from bandit_worker.store.statements import unrepeatable_id
from bandit_worker.store.totals import add_totals

_PARTITION = tables.partitions.c.partition
_PATIENCE_S = 5
_TOTALS_PER_SECOND = 50_000
_TALLYING_PATIENCE_S = 15


class PartitionStore:
    def __init__(self, database: Database, settings: Settings, holder: str) -> None:
        self._database, self.settings, self._holder = database, settings, holder
        self._assignment, self._epoch = Assignment(frozenset(), 1), 0
        self._blocks = BlockWriter(blocks.EVERY_SHARD)
        self._horizons_us: Ints = np.empty(0, np.int64)  # as they are stored
        self._memory: StoredMemory | None = None

    @property
    def partitions(self) -> frozenset[int]:
        return self._assignment.leased

    def any_free(self, partitions: Collection[int]) -> bool:
        with self._database.reading() as connection:
            free = leases.is_free(connection, tables.partitions, self._holder)
            query = sa.select(_PARTITION).where(_PARTITION.in_(partitions), free)
            return connection.execute(query).first() is not None

    def take(self, partitions: Collection[int]) -> None:
        """Takes those of the partitions that nobody else holds, and lets go of all others."""
        with self._database.writing() as connection:
            connection.execute(sa.select(_PARTITION).order_by(_PARTITION).with_for_update())
            leases.release(connection, tables.partitions, self._holder)
            wanted = _PARTITION.in_(partitions)
            rows = leases.take(connection, tables.partitions, wanted, self._holder)
            count = connection.execute(sa.select(sa.func.count(_PARTITION))).scalar_one()
        self._assignment = Assignment(frozenset(row.partition for row in rows), count)
        self._epoch = rows[0].epoch if rows else 0

    def release(self) -> None:
        self.take(())

    def load(self, clock: Clock, mixed: bool = False) -> Share:
        """The state of what was taken."""
        assignment, settings = self._assignment, self.settings
        holding = blocks.Holding(assignment.shards, settings.join.by == "user")
        with self._database.reading() as connection:
            if not (checkpoint := checkpoints.read_checkpoint(connection)):
                raise leases.Fenced
            replayed = replayed_spans(connection)
            waiting = waiting_clicks.read_updates(connection, assignment.shards)
            trials = blocks.count_trials(connection, holding)
            pages = blocks.pages(connection, holding)
        if checkpoint.positions.keys() != settings.kafka.inputs.keys():
            raise leases.Fenced  # conversions have just been turned on or off
        self._memory = None
        if settings.kafka.conversions and assignment.shards & ATTRIBUTING_SHARD:
            self._memory = StoredMemory(
                settings.join,
                self._database.reading,
                partial(self._database.writing, _TALLYING_PATIENCE_S),
            )
        self._hold_on()  # it fails if partitions have been added since they were taken
        self._blocks = BlockWriter(holding)
        self._horizons_us = checkpoint.horizons.us.copy()
        options: dict[str, Any] = {"assignment": assignment, "census": self._census, "mixed": mixed}
        share = Share(settings, checkpoint, clock, replayed, memory=self._memory, **options)
        share.join.waiting.restore(waiting)
        with ThreadPoolExecutor(1) as thread:  # fetches the next page while this one is indexed
            fetches = (thread.submit(self._fetch, page) for page in [*pages, []])
            fetched = (fetch.result() for fetch, _next in pairwise(fetches))
            restore(share.join, fetched, trials, assignment.shards)
        return share

    def has_mail(self) -> bool:
        with self._database.reading() as connection:
            return exchange.has_mail(connection, self._assignment.shards)

    def delivery(self) -> Delivery:
        with self._database.reading() as connection:
            leases.require_held(connection, tables.partitions, self.partitions, self._epoch)
            return exchange.read_delivery(connection, self._assignment, bool(self._memory))

    def commit(self, settled: Settlement, delivery: Delivery, unfetched: list[Refused]) -> None:
        """All of it or nothing. After a failure, which may hide a success, take and load anew.

        `settled` has joined the mail of `delivery`. The `unfetched` come again with a later one.
        """
        changes, checkpoint, shards = settled.changes, settled.checkpoint, self._assignment.shards
        self._blocks.prepare(changes)
        mail = list(exchange.addressed(settled.mail, delivery.addresses))
        mail += exchange.to_oneself(unfetched, shards)
        entry = pack(changes.journal_entry().trimmed()) if changes else None
        hourly = changes.hourly() if changes and self.settings.history.keep else None
        epoch, rows = leases.new_epoch(), len(changes.totals) + len(hourly or ())
        with self._database.writing(_patience_s(rows)) as connection:
            # 1. The large values go first, while no lock is held that another worker could want.
            self._blocks.add(connection)
            exchange.send(connection, mail)
            if entry:
                row = tables.journal.insert().values(JOURNAL.columns(entry))
                connection.execute(row.values(id=unrepeatable_id(connection, tables.journal)))
            # 2. The fence, and the offsets.
            self._renew(
                connection,
                epoch=epoch,
                watermark_us=checkpoint.watermark_us,
                click_watermark_us=checkpoint.click_watermark_us,
                clicks_behind=checkpoint.clicks_behind,
                pressure=checkpoint.pressure,
            )
            checkpoints.write_positions(connection, _moved(checkpoint, delivery.inbox.positions))
            # 3. The mail that has been joined, and the clicks that still wait.
            exchange.take(connection, delivery.ids, shards)
            waiting_clicks.add_update(connection, settled.waiting, shards)
            # 4. Blocks that have been merged, or have expired.
            self._blocks.delete_merged(connection)
            self._write_horizons(connection, checkpoint)
            # 5. What attribution remembers, and the conversions. Only one worker has any.
            if self._memory and changes.converted is not None:
                self._memory.write(connection)
                add_conversions(connection, changes.converted)
            # 6. The counts go last, because all workers queue for the same arms.
            if hourly:
                add_history(connection, hourly)
            add_totals(connection, changes.totals)
        self._epoch = epoch

    def _write_horizons(self, connection: sa.Connection, checkpoint: Checkpoint) -> None:
        horizons, assignment = checkpoint.horizons, self._assignment
        if not np.array_equal(horizons.us, self._horizons_us):
            checkpoints.write_horizons(connection, horizons, assignment.of(range(SHARDS)))
            everyones = checkpoints.read_horizons(connection, assignment.partitions)
            blocks.delete_expired(connection, everyones)
            self._horizons_us = horizons.us.copy()

    def _census(self, new: Sightings, live_since_us: Ints, admission: Admission) -> Mask:
        with self._database.writing(_patience_s(len(new))) as connection:
            return take_census(connection, new, live_since_us, admission)

    def _fetch(self, page: list[int]) -> list[Block]:
        self._hold_on()
        with self._database.reading() as connection:
            return list(blocks.read_blocks(connection, page))

    def _hold_on(self) -> None:
        """A large load outlasts a lease."""
        with self._database.writing() as connection:
            self._renew(connection)

    def _renew(self, connection: sa.Connection, **values: Any) -> None:
        leases.renew(connection, tables.partitions, self.partitions, self._epoch, **values)


def _moved(checkpoint: Checkpoint, stored: Positions) -> Positions:
    return {
        role: {number: at for number, at in own.items() if at != stored[role][number]}
        for role, own in checkpoint.positions.items()
    }


def _patience_s(arms: int) -> int:
    """The server cannot tell a process that is encoding many arms from one that has frozen."""
    return _PATIENCE_S + arms // _TOTALS_PER_SECOND
