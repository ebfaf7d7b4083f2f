"""The model in the database: a snapshot, and a journal of the commits since."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa
from xxhash import xxh3_128_digest

from bandit_worker.clock import FAR_AHEAD_US
from bandit_worker.events.evidence import JournalEntry
from bandit_worker.learning.beliefs import Beliefs
from bandit_worker.learning.model import Model
from bandit_worker.packing import unpack
from bandit_worker.settings import Settings
from bandit_worker.store.controls import read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.formats import JOURNAL, snapshot_format
from bandit_worker.store.leases import Fenced, fence_everyone
from bandit_worker.store.statements import insert_columns, select_packed
from bandit_worker.store.tables import journal, partitions, posteriors, snapshots

_SEED = 0  # its draws only serve reports, which should read the same each time
_ENTRIES_AT_ONCE = 8
_IDS_AT_ONCE = 10_000
_EDITING_PATIENCE_S = 600


@dataclass(frozen=True)
class Snapshot:
    """The parts of a model that differ from what is stored. None marks one that is gone."""

    parts: dict[str, bytes | None]
    beliefs: list[Beliefs]


class StoredModel:
    """A model that follows the journal. A connection must see one moment, or lock out writers.

    It raises Fenced if an entry that it has absorbed is gone. A database can go back to between
    the publisher's last write and that entry, which no epoch would show.
    """

    def __init__(self, connection: sa.Connection, settings: Settings) -> None:
        dumped = {
            row.experiment: snapshot_format(row.experiment).read(row)
            for row in connection.execute(select_packed(snapshots))
        }
        self.model = Model.load(settings, dumped, _SEED)
        self._digests = {name: xxh3_128_digest(data) for name, data in dumped.items()}
        # Workers commit out of order, so the highest id would not tell what has been absorbed.
        self.absorbed: set[int] = set()
        self.catch_up(connection)

    def catch_up(self, connection: sa.Connection) -> None:
        behind = sa.select(sa.func.min(partitions.c.click_watermark_us))
        read_until_us = connection.scalar(behind.where(partitions.c.clicks_behind))
        self.model.clicks_read_until_us = FAR_AHEAD_US if read_until_us is None else read_until_us
        stored = set(connection.scalars(sa.select(journal.c.id)))
        if not self.absorbed <= stored:
            raise Fenced
        for ids in _chunks(sorted(stored - self.absorbed), _ENTRIES_AT_ONCE):
            entries = select_packed(journal).where(journal.c.id.in_(ids))
            for row in connection.execute(entries):
                self.model.absorb(unpack(JOURNAL.read(row), JournalEntry).evidence())
            self.absorbed.update(ids)

    def snapshot(self, connection: sa.Connection) -> Snapshot:
        controls, dumped = read_controls(connection), self.model.dump()
        parts: dict[str, bytes | None] = dict.fromkeys(self._digests.keys() - dumped.keys())
        for name, data in dumped.items():
            if xxh3_128_digest(data) != self._digests.get(name):
                parts[name] = data
        beliefs = [
            self.model.beliefs(name, controls[name].priors if name in controls else {})
            for name in self.model.experiments()
            if name in parts
        ]
        return Snapshot(parts, beliefs)

    def save(self, connection: sa.Connection, snapshot: Snapshot) -> None:
        """Stores the snapshot in place of the entries in it. After a failure, load anew."""
        for name, data in snapshot.parts.items():
            for table in (snapshots, posteriors):
                connection.execute(table.delete().where(table.c.experiment == name))
            self._digests.pop(name, None)
            if data is not None:
                packed = snapshot_format(name).columns(data)
                connection.execute(snapshots.insert().values(experiment=name, **packed))
                self._digests[name] = xxh3_128_digest(data)
        for beliefs in snapshot.beliefs:
            experiment, overall = [beliefs.experiment] * len(beliefs.arms), beliefs.overall
            columns = [experiment, beliefs.arms, overall.alpha.tolist(), overall.beta.tolist()]
            connection.execute(insert_columns(connection, posteriors, columns))
        for ids in _chunks(sorted(self.absorbed), _IDS_AT_ONCE):
            deleted = connection.execute(journal.delete().where(journal.c.id.in_(ids)))
            if deleted.rowcount < len(ids):
                raise Fenced
        self.absorbed.clear()


def load_model(database: Database, settings: Settings) -> Model:
    """The model as of the latest commit."""
    database.require_schema()
    with database.reading() as connection:
        return StoredModel(connection, settings).model


@contextmanager
def editing_model(database: Database, settings: Settings) -> Iterator[tuple[sa.Connection, Model]]:
    """One transaction, during which workers wait, and after which they load what it changed."""
    with database.writing(_EDITING_PATIENCE_S) as connection:
        fence_everyone(connection)
        stored = StoredModel(connection, settings)
        yield connection, stored.model
        stored.save(connection, stored.snapshot(connection))


def _chunks(ids: list[int], size: int) -> list[list[int]]:
    return [ids[start : start + size] for start in range(0, len(ids), size)]
