"""The model in the database: a snapshot, and a journal of the commits since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import sqlalchemy as sa

from bandit_worker.arrays import Floats
from bandit_worker.clock import FAR_AHEAD_US
from bandit_worker.controls import Controls
from bandit_worker.events.evidence import JournalEntry
from bandit_worker.learning.beliefs import Beliefs
from bandit_worker.learning.intake import Intake
from bandit_worker.learning.model import SHARED, Model
from bandit_worker.packing import unpack
from bandit_worker.settings import Settings
from bandit_worker.store.controls import read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.formats import JOURNAL, snapshot_format
from bandit_worker.store.leases import Fenced, fence_everyone
from bandit_worker.store.statements import insert_columns, select_packed
from bandit_worker.store.tables import journal, partitions, posteriors, snapshots

T = TypeVar("T")

_SEED = 0  # its draws only serve reports, which should read the same each time
_ENTRIES_AT_ONCE = 8
_IDS_AT_ONCE = 10_000
_EDITING_PATIENCE_S = 600


@dataclass(frozen=True)
class Snapshot:
    """What differs from what is stored."""

    parts: dict[str, bytes | None]  # None marks one that is gone
    posteriors: Mapping[str, Posteriors]


class Posteriors(NamedTuple):
    """One experiment's rows of `arm_posteriors`."""

    arms: list[str]
    alpha: Floats
    beta: Floats

    @classmethod
    def of(cls, beliefs: Beliefs) -> Self:
        return cls(beliefs.arms, beliefs.overall.alpha, beliefs.overall.beta)


class StoredModel:
    """A model that follows the journal. A connection must see one moment, or lock out writers.

    It raises Fenced if an entry that it has absorbed is gone. A database can go back to between
    the publisher's last write and that entry, which no epoch would show.
    """

    def __init__(
        self, connection: sa.Connection, settings: Settings, only: Collection[str] | None = None
    ) -> None:
        """With `only`, it is right for those experiments alone, and must not be saved."""
        queries = [select_packed(snapshots)]
        if only is not None:
            chunks = _chunks([SHARED, *only], _IDS_AT_ONCE)
            queries = [queries[0].where(snapshots.c.experiment.in_(names)) for names in chunks]
        dumped = {
            row.experiment: snapshot_format(row.experiment).read(row)
            for query in queries
            for row in connection.execute(query)
        }
        self.model = Model.load(settings, dumped, _SEED)
        self.intake = Intake(self.model)
        # Workers commit out of order, so the highest id would not tell what has been absorbed.
        self.absorbed: set[int] = set()
        self.catch_up(connection)

    def catch_up(self, connection: sa.Connection) -> None:
        self.read_journal(connection)
        self.intake.release()

    def read_journal(self, connection: sa.Connection) -> None:
        """Some of the evidence may then wait in `intake`."""
        behind = sa.select(sa.func.min(partitions.c.click_watermark_us))
        read_until_us = connection.scalar(behind.where(partitions.c.clicks_behind))
        self.model.clicks_read_until_us = FAR_AHEAD_US if read_until_us is None else read_until_us
        stored = set(connection.scalars(sa.select(journal.c.id)))
        if not self.absorbed <= stored:
            raise Fenced
        for ids in _chunks(sorted(stored - self.absorbed), _ENTRIES_AT_ONCE):
            entries = select_packed(journal).where(journal.c.id.in_(ids))
            for row in connection.execute(entries):
                self.intake.add(unpack(JOURNAL.read(row), JournalEntry).evidence())
            self.absorbed.update(ids)

    def snapshot(
        self, connection: sa.Connection, published: Mapping[str, Posteriors] | None = None
    ) -> Snapshot:
        """The posteriors are fitted afresh, unless those that were `published` are given."""
        self.intake.release()
        model = self.model
        parts: dict[str, bytes | None] = dict.fromkeys(model.unsaved) | model.dump(model.unsaved)
        if published is None:
            controls = defaultdict(Controls, read_controls(connection))
            beliefs = (
                model.beliefs(name, controls[name].priors) for name in model.live & parts.keys()
            )
            published = {own.experiment: Posteriors.of(own) for own in beliefs}
        return Snapshot(parts, published)

    def save(self, connection: sa.Connection, snapshot: Snapshot) -> None:
        """Stores the snapshot in place of the entries in it. After a failure, load anew."""
        _delete(connection, snapshots, snapshot.parts)
        rows = [
            {"experiment": name, **snapshot_format(name).columns(data)}
            for name, data in snapshot.parts.items()
            if data is not None
        ]
        connection.execute(snapshots.insert(), rows)
        self._save_posteriors(connection, snapshot)
        for ids in _chunks(sorted(self.absorbed), _IDS_AT_ONCE):
            deleted = connection.execute(journal.delete().where(journal.c.id.in_(ids)))
            if deleted.rowcount < len(ids):
                raise Fenced
        self.absorbed.clear()
        self.model.unsaved.clear()

    def _save_posteriors(self, connection: sa.Connection, snapshot: Snapshot) -> None:
        gone = {name for name, data in snapshot.parts.items() if data is None}
        _delete(connection, posteriors, gone.union(snapshot.posteriors))
        columns: list[list[Any]] = [[], [], [], []]
        for name in snapshot.posteriors.keys() - gone:
            arms, alpha, beta = snapshot.posteriors[name]
            own = [name] * len(arms), arms, alpha.tolist(), beta.tolist()
            for column, values in zip(columns, own, strict=True):
                column += values
        if columns[0]:
            connection.execute(insert_columns(connection, posteriors, columns))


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


def _delete(connection: sa.Connection, table: sa.Table, experiments: Collection[str]) -> None:
    for names in _chunks([*experiments], _IDS_AT_ONCE):
        connection.execute(table.delete().where(table.c.experiment.in_(names)))


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
