"""The publisher's lease, and the versions and keys that it has used."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from bandit_worker.publishing.encoder import Keys, version_after
from bandit_worker.store import leases
from bandit_worker.store.database import Database
from bandit_worker.store.tables import publisher, ranking_keys

_ITS_ROW = [1]


class PublisherLease:
    def __init__(self, database: Database, holder: str) -> None:
        self._database, self._holder = database, holder
        self._epoch = self._version = 0
        self._using_epoch = threading.Lock()  # one thread renews, while another writes
        self.keys: Keys = {}

    def take(self) -> bool:
        with self._database.writing() as connection:
            if not (rows := leases.take(connection, publisher, sa.true(), self._holder)):
                return False
            (row,) = rows
            self._epoch, self._version = row.epoch, max(row.version, self._version)
            stored, used = connection.execute(ranking_keys.select()), self.keys
            self.keys = {name: frozenset(map(str.encode, keys)) for name, keys in stored}
        if used:  # a database that went back has forgotten keys that the topic still holds
            self.record({name: used[name].union(self.keys.get(name, ())) for name in used})
        return True

    def renew(self) -> None:
        with self._using_epoch, self._database.writing() as connection:
            leases.renew(connection, publisher, _ITS_ROW, self._epoch)

    def release(self) -> None:
        with self._database.writing() as connection:
            leases.release(connection, publisher, self._holder)

    @contextmanager
    def writing(self, patience_s: int = 5) -> Iterator[sa.Connection]:
        """A transaction that renews the lease, or raises Fenced."""
        with self._using_epoch:
            epoch = leases.new_epoch()
            with self._database.writing(patience_s) as connection:
                leases.renew(connection, publisher, _ITS_ROW, self._epoch, epoch=epoch)
                yield connection
                # Again, since the transaction may have outlasted the lease.
                leases.renew(connection, publisher, _ITS_ROW, epoch, version=self._version)
            self._epoch = epoch

    def next_version(self) -> int:
        self._version = version_after(self._version)
        return self._version

    def record(self, keys: Keys) -> None:
        """Stores the version, and the keys that are in the topic or about to be.

        A successor needs them to withdraw what is no longer published.
        """
        changed = {name: now for name, now in keys.items() if now != self.keys.get(name)}
        with self.writing() as connection:
            if changed:
                own = ranking_keys.c.experiment == sa.bindparam("name")
                connection.execute(ranking_keys.delete().where(own), [{"name": n} for n in changed])
            if rows := [
                {"experiment": name, "message_keys": sorted(key.decode() for key in now)}
                for name, now in changed.items()
                if now
            ]:
                connection.execute(ranking_keys.insert(), rows)
        self.keys |= changed
        for name in [name for name, now in changed.items() if not now]:
            del self.keys[name]


def controls_version(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(publisher.c.controls_version)).scalar_one())
