"""Connections, transactions and migrations."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from bandit_worker.errors import BanditError, Unavailable
from bandit_worker.settings.secrets import SecretFile, text_of
from bandit_worker.store import fitness
from bandit_worker.store.leases import is_publishing
from bandit_worker.store.stalls import Stalls
from bandit_worker.store.statements import BINARY

if TYPE_CHECKING:
    from alembic.config import Config

log = logging.getLogger(__name__)

VERSION_TABLE = "bandit_schema_version"

_MIGRATION_LOCK = 0x62616E646974
_STALL_S = 10
_BINARY_FORMAT = 1  # in the wire protocol
_PACKAGE = Path(__file__).parents[1]
_PASSING_FAULTS = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)
_POSTGRES_DEFAULTS = {
    "application_name": "bandit-worker",
    "connect_timeout": "5",
    # A server that vanishes without closing the connection is noticed within half a minute.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}


class Database:
    def __init__(self, url: str | SecretFile) -> None:
        self._url = _parse(text_of(url, "database_url"))
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = _sqlite(self._url) if self._is_sqlite else _postgres(self._url)
        self._stalls = Stalls(self._engine)
        self._has_had_tables = False
        self._holding_off: set[int] = set()  # the threads whose transaction holds off restores

    def __str__(self) -> str:
        """The address without its password, which may also be among the query's options."""
        return self._url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def writing(self, patience_s: int = 5) -> Iterator[sa.Connection]:
        """A transaction. If its process freezes for `patience_s`, the server frees its locks."""
        with self._transaction() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                timeout = f"SET LOCAL idle_in_transaction_session_timeout = '{patience_s}s'"
                connection.exec_driver_sql(timeout)
            with self._whole_tables(connection):
                yield connection

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that sees the database as it was at one moment."""
        with self._transaction() as connection:
            repeatable = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            connection.exec_driver_sql("BEGIN" if self._is_sqlite else repeatable)
            with self._whole_tables(connection):
                yield connection

    def stall(self) -> str | None:
        """Says so while a statement is overdue. Any thread may ask."""
        if (waited_s := self._stalls.longest_s()) < _STALL_S:
            return None
        return f"database {self}: a statement has waited {waited_s:.0f} s, for a lock or the server"

    def migrate(self) -> None:
        # Alembic takes a while to import, and most commands never migrate.
        from alembic import command
        from alembic.migration import MigrationContext
        from alembic.util import CommandError

        config = _migrations()
        self.require_fitness()
        with self.writing(patience_s=30) as connection:
            if not self._is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            schema = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            before = schema.get_current_revision()
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise BanditError(f"{self} is from a newer bandit-worker: {error}") from None
            after = schema.get_current_revision()
        if before and before != after:
            log.info("migrated %s to schema %s, which earlier releases cannot use", self, after)
        self._has_had_tables = True

    def pending_migrations(self) -> int:
        """How many `migrate` would run on a database that is set up."""
        from alembic.script import ScriptDirectory

        scripts = ScriptDirectory.from_config(_migrations())
        newest_first = [script.revision for script in scripts.walk_revisions()]
        with self.reading() as connection:
            revision = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
        if revision not in newest_first:
            raise BanditError(f"{self} is from a newer bandit-worker: its schema is {revision}")
        return newest_first.index(revision)

    def is_set_up(self) -> bool:
        if self._is_sqlite and not Path(self._url.database or "").is_file():
            return False  # connecting would create the file
        with self.reading() as connection:
            return sa.inspect(connection).has_table(VERSION_TABLE)

    def require_schema(self) -> None:
        """Migrates an earlier one, unless that would stop the workers that are using it."""
        if not self.is_set_up():
            raise BanditError(f"{self} holds nothing yet: start the worker, or replay a log")
        if self.pending_migrations():
            with self.reading() as connection:
                if is_publishing(connection):
                    raise BanditError(
                        f"workers of an earlier release use {self}: upgrade them first"
                    )
            self.migrate()
        self._has_had_tables = True

    def require_fitness(self) -> None:
        if self._is_sqlite:
            return
        with self.reading() as connection:
            if cause := fitness.narrow_encoding(connection):
                raise BanditError(f"database {self}: {cause}")
            if cause := fitness.unfinished_restore(connection):
                raise Unavailable(f"database {self}: {cause}")

    def require_right_to_create(self) -> None:
        if self._is_sqlite:
            allowed = os.access(Path(self._url.database or "").parent, os.W_OK)
        else:
            with self.reading() as connection:
                right = sa.func.has_schema_privilege(sa.func.current_schema(), "CREATE")
                allowed = bool(connection.scalar(sa.select(right)))
        if not allowed:
            raise BanditError(f"database {self}: this user may not create the worker's tables")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _whole_tables(self, connection: sa.Connection) -> Iterator[None]:
        # A nested transaction would queue behind the restore that the outer one is holding off.
        thread = threading.get_ident()
        if self._is_sqlite or not self._has_had_tables or thread in self._holding_off:
            yield
            return
        if cause := fitness.hold_off_restores(connection):
            raise Unavailable(f"database {self}: {cause}")
        self._holding_off.add(thread)
        try:
            yield
        finally:
            self._holding_off.remove(thread)

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            cause = f"database {self}: {str(error.orig).strip().splitlines()[0]}"
            if isinstance(error, _PASSING_FAULTS) or error.connection_invalidated:
                self._engine.dispose()
                raise Unavailable(cause) from None
            raise BanditError(cause) from None
        finally:
            self._stalls.answered()


def _migrations() -> Config:
    from alembic.config import Config

    # The wheel holds the migrations; in a checkout they are at its top.
    folders = (_PACKAGE / "migrations", _PACKAGE.parents[1] / "migrations")
    config = Config()
    location = next(folder for folder in folders if folder.is_dir())
    config.set_main_option("script_location", str(location).replace("%", "%%"))
    return config


def _parse(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        if "@" in (url.host or ""):
            raise BanditError("database_url: write an @ in the password as %40")
        return url.set(drivername="postgresql+psycopg")
    raise BanditError("database_url must be like postgresql://user@host/name or sqlite:///file.db")


def _postgres(url: sa.URL) -> sa.Engine:
    options = {key: value for key, value in _POSTGRES_DEFAULTS.items() if key not in url.query}
    # Prepared statements would not survive PgBouncer's transaction pooling.
    fixed = {"prepare_threshold": None, "client_encoding": "utf8"}
    # Whatever the server's default, a writer must see the commit whose lock it has waited for.
    engine = sa.create_engine(url, connect_args=options | fixed, isolation_level="READ COMMITTED")

    @sa.event.listens_for(engine, "before_cursor_execute", named=True)
    def fetch_in_binary_where_asked(cursor: Any, context: Any, **_others: object) -> None:
        if context and context.execution_options.get(BINARY):
            cursor.format = _BINARY_FORMAT

    return engine


def _sqlite(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @sa.event.listens_for(engine, "connect")
    def let_readers_run_beside_the_writer(connection: Any, _record: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")

    return engine
