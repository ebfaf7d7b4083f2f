"""Reads a user's table: CSV, JSON Lines or Parquet, plain or gzipped, told apart by content.

A folder of such files is one table.
"""

import codecs
import gzip
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import polars as pl

from bandit_worker.errors import BanditError
from bandit_worker.files import cells
from bandit_worker.files.columns import Column, Form, Kind, Wanted
from bandit_worker.files.delimited import read_delimited
from bandit_worker.files.folders import parts_in, values_in_path
from bandit_worker.files.json_lines import read_json_lines
from bandit_worker.files.sheet import Sheet
from bandit_worker.files.times import times

__all__ = ["Column", "read_sheet", "read_table"]

_GZIP, _PARQUET, _ZIP = b"\x1f\x8b", b"PAR1", b"PK\x03\x04"
_READERS: dict[Kind, Callable[[Sheet, str], pl.Series]] = {
    "id": cells.ids,
    "text": cells.texts,
    "number": cells.numbers,
    "integer": cells.integers,
    "time": times,
    "flag": cells.flags,
    "json": cells.json_texts,
}
_FORM_READERS: dict[Form, Callable[[Sheet, str], pl.Series]] = {
    "categorical": cells.categorical_ids,
    "hash": cells.hashed_ids,
    "any_json": lambda sheet, name: cells.json_texts(sheet, name, checked=False),
    "raw": lambda sheet, name: sheet.frame[name],
}


class _EmptyFile(BanditError):
    """Among a folder's parts, it is passed over."""


def read_table(
    path: str | Path, columns: Mapping[str, Column], renames: Mapping[str, str] = {}
) -> pl.DataFrame:
    """The wanted `columns` under our names, in file order. `renames` maps our names to the file's.

    An empty cell is null. An optional column that the file lacks, or leaves empty, is left out.
    """
    return read_sheet(path, columns, renames).frame


def read_sheet(
    path: str | Path, columns: Mapping[str, Column], renames: Mapping[str, str] = {}
) -> Sheet:
    """As `read_table`, for a caller that has checks of its own and wants them to name the line."""
    path = Path(path)
    if not path.is_dir():
        return _read_file(path, columns, renames)
    parts = []
    for part in parts_in(path):
        with suppress(_EmptyFile):
            parts.append(_read_file(part, columns, renames))
    if not parts:
        raise BanditError(f"{path} is a folder with no table in it")
    return _joined(path, [part for part in parts if len(part.frame)] or parts)


def _joined(folder: Path, parts: list[Sheet]) -> Sheet:
    starts = [0, *accumulate(len(part.frame) for part in parts)]
    places = [(part.path.relative_to(folder), part.place_of) for part in parts]

    def place_of(row: int) -> str:
        number = bisect_right(starts, row) - 1
        name, place_in_part = places[number]
        return f"{name}, {place_in_part(row - starts[number])}"

    frame = pl.concat([part.frame for part in parts], how="diagonal_relaxed")
    return Sheet(folder, frame, place_of)


def _read_file(path: Path, columns: Mapping[str, Column], renames: Mapping[str, str]) -> Sheet:
    wanted = Wanted(path, columns, renames, values_in_path(path))
    try:
        sheet = _with_folders_values(_read_cells(wanted), wanted)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise BanditError(f"{path} is damaged or cut short: {cause}") from None
    except pl.exceptions.PanicException as error:
        cause = str(error).partition("\n")[0]
        raise BanditError(f"{path} has a type that polars lacks, or is damaged: {cause}") from None
    read = {name: _read_column(sheet, name, columns[name]) for name in sheet.frame.columns}
    for name, values in list(read.items()):
        if columns[name].required:
            sheet.refuse(name, values.is_null(), "is empty, and every row needs one")
        elif 0 < len(values) == values.null_count():
            del read[name]
    return replace(sheet, frame=pl.DataFrame(read))


def _with_folders_values(sheet: Sheet, wanted: Wanted) -> Sheet:
    """Where the file fills a column itself, its cells win over a folder's name."""
    rows = sheet.frame
    values = {
        ours: pl.lit(value, pl.String)
        for ours, value in wanted.from_path().items()
        if ours not in rows or rows[ours].null_count() == len(rows)
    }
    return replace(sheet, frame=rows.with_columns(**values))


def _read_column(sheet: Sheet, name: str, column: Column) -> pl.Series:
    read = _FORM_READERS.get(column.form, _READERS[column.kind])
    try:
        return read(sheet, name)
    except pl.exceptions.PolarsError:
        stored = sheet.frame[name].dtype
        raise BanditError(f"{sheet.path}: {name} holds {stored}; save it as text") from None


def _read_cells(wanted: Wanted) -> Sheet:
    path = wanted.path
    try:
        with path.open("rb", buffering=0) as file:
            if file.seekable():
                if file.read(len(_PARQUET)) == _PARQUET:
                    return _read_parquet(path.absolute(), wanted)
                file.seek(0)
            data = file.read()
        if data.startswith(_GZIP):
            data = gzip.decompress(data)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BanditError(f"{path} is damaged or cut short: {error}") from None
    except OSError as error:
        raise BanditError(f"cannot read {path}: {error.strerror or error}") from None
    if data.startswith(_PARQUET):
        return _read_parquet(data, wanted)
    if data.startswith(_ZIP):
        raise BanditError(f"{path} is a workbook or a zip archive: save the table as CSV")
    if data.startswith(codecs.BOM_UTF8):  # files that were joined end to end have one each
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return _read_text(data, wanted)


def _read_text(data: bytes, wanted: Wanted) -> Sheet:
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BanditError(f"{wanted.path}, line {line}: not UTF-8. Save it as UTF-8") from None
    if not data or data.isspace():
        raise _EmptyFile(f"{wanted.path} is empty")
    if re.match(rb"[^\r\n]*\r[^\n]", data):  # an old Mac's line ends
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if re.match(rb"\s*(\[\s*)?\{", data) or {".jsonl", ".ndjson"} & set(wanted.path.suffixes):
        return read_json_lines(data, wanted)
    return read_delimited(data, wanted)


def _read_parquet(source: Path | bytes, wanted: Wanted) -> Sheet:
    rows = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    stored = rows.collect_schema()
    columns = {
        ours: _scanned(pl.nth(place), stored.dtypes()[place], wanted.columns[ours].form)
        for ours, place in wanted.locate(stored.names()).items()
    }
    frame = rows.select(**columns).collect(engine="streaming")
    return Sheet(wanted.path, frame, lambda row: f"row {row + 1}")


def _scanned(column: pl.Expr, stored: pl.DataType, form: Form) -> pl.Expr:
    """Ids take their form within the scan, so that their text is never in memory whole."""
    is_text = stored in (pl.String, pl.Categorical)
    if form == "categorical" and is_text:
        return column.cast(pl.Categorical)
    if form == "hash" and (is_text or stored.is_integer()):
        return cells.hash_of(column)
    return column
