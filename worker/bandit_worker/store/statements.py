"""The few statements that Postgres and SQLite spell differently."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.types import TypeEngine

BINARY = "binary"  # an execution option

_DRAWN_IDS = 2**24


def now_s(connection: sa.Connection) -> sa.ColumnElement[float]:
    """The database's clock, which is the one that all workers share."""
    if connection.dialect.name == "sqlite":
        return (sa.func.julianday("now", type_=sa.Double) - 2440587.5) * 86_400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)


def unrepeatable_id(connection: sa.Connection, table: sa.Table) -> sa.ColumnElement[Any]:
    """Rises with the table's sequence, but differs where that went back with the database."""
    if connection.dialect.name == "sqlite":  # it has no standby, and numbers the row itself
        return sa.null()
    serial = sa.func.nextval(sa.func.pg_get_serial_sequence(table.name, "id"))
    return serial * _DRAWN_IDS + secrets.randbelow(_DRAWN_IDS)


def select_packed(table: sa.Table) -> sa.Select[Any]:
    """Rows with large values, in their order. As text, bytes are twice as long and slow to read."""
    return sa.select(table).order_by(*table.primary_key).execution_options(**{BINARY: True})


def read_slices(
    connection: sa.Connection, data: sa.Column[bytes], slices: Sequence[Sequence[int]]
) -> bytes:
    """Parts of large values, end to end in any order. `slices` are ids, starts and sizes."""
    if connection.dialect.name == "sqlite":  # its substr() would read the whole value for each
        driver: Any = connection.connection.driver_connection
        held, parts = set(connection.scalars(sa.select(data.table.c.id))), []
        for id_, start, size in (one for one in zip(*slices, strict=True) if one[0] in held):
            with driver.blobopen(data.table.name, data.name, id_, readonly=True) as blob:
                parts.append(blob[start : start + size])
        return b"".join(parts)
    id_, start, size = as_rows(connection, slices, [sa.BigInteger(), sa.Integer(), sa.Integer()])
    joined = sa.func.string_agg(sa.func.substr(data, start + 1, size), b"", type_=sa.LargeBinary)
    query = sa.select(joined).where(data.table.c.id == id_).execution_options(**{BINARY: True})
    return connection.scalar(query) or b""


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that takes `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_columns(
    connection: sa.Connection, table: sa.Table, columns: Sequence[Sequence[Any]]
) -> postgresql.Insert | sqlite.Insert:
    """One statement for many rows. `columns` are in the table's order."""
    typed = as_rows(connection, columns, [column.type for column in table.c])
    # Sorted, so that two workers lock rows in the same order. SQLite needs a WHERE to parse this.
    rows = sa.select(*typed).where(sa.true()).order_by(*typed[: len(table.primary_key)])
    return insert(connection, table).from_select(list(table.c), rows)


def as_rows(
    connection: sa.Connection, columns: Sequence[Sequence[Any]], types: Sequence[TypeEngine[Any]]
) -> list[sa.ColumnElement[Any]]:
    """Columns to select from, which are sent as one text."""
    tuples = zip(*columns, strict=True)
    values: list[sa.ColumnElement[Any]]
    if connection.dialect.name == "sqlite":
        document = msgspec.json.encode(list(tuples)).decode()
        row = sa.func.json_each(document).table_valued("value").c.value
        values = [sa.func.json_extract(row, f"$[{n}]") for n in range(len(columns))]
    else:
        # Each row is a jsonb value of its own, since one holds at most 256 MB.
        text = msgspec.json.Encoder().encode_lines(tuples).decode().removesuffix("\n")
        line = sa.func.unnest(sa.func.string_to_array(text, "\n"))
        row = sa.select(sa.cast(line, postgresql.JSONB).label("value")).subquery().c.value
        values = [row.op("->>")(sa.literal_column(str(n))) for n in range(len(columns))]
    return [sa.cast(value, kind) for value, kind in zip(values, types, strict=True)]
