"""A column as the file has it, to the kind that was asked for. A cell that won't fit is refused."""

import msgspec
import polars as pl

from bandit_worker.events.ids import BROKEN, EXACT_FLOATS_BELOW
from bandit_worker.files.labels import names_in
from bandit_worker.files.sheet import Sheet

_FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n"], False),
}
_DECIMAL_COMMA = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_PERHAPS_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_UUID_PARTS = r"^(.{8})(.{4})(.{4})(.{4})"
_UUIDS_LOOKED_AT = 10
_CELLS_JOINED = 65_536


def texts(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.frame[name]
    if cells.dtype.is_nested():
        sheet.refuse(name, cells.is_not_null(), "holds several values, and must hold one")
        return pl.Series(name, dtype=pl.String).clear(len(cells))
    cells = cells.cast(pl.String)
    empty = cells.str.len_bytes() == 0
    return cells.set(empty, None) if empty.any() else cells


def ids(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.frame[name]
    if cells.dtype == pl.Boolean:
        sheet.refuse(name, cells.is_not_null(), "is not an id: write a string or an integer")
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        exact_below = EXACT_FLOATS_BELOW if cells.dtype == pl.Float64 else 2.0**24
        inexact = (cells != cells.floor()) | (cells.abs() >= exact_below)
        sheet.refuse(name, inexact, "is no exact whole number: save the ids as text or integers")
        return cells.cast(pl.Int64).cast(pl.String)
    if cells.dtype.is_decimal():
        return cells.cast(pl.String).str.replace(r"\.0+$", "")
    if cells.dtype == pl.Binary and _are_uuids(cells):
        return cells.bin.encode("hex").str.replace(_UUID_PARTS, "$1-$2-$3-$4-")
    cells = texts(sheet, name)
    if _has_nul(cells):
        sheet.refuse(name, cells.str.contains("\0"), BROKEN)
    return cells


def breaks_id_rules(ids: pl.Series, id_bytes: int) -> pl.Series:
    """As `events.ids`, for a frame's column. A categorical one has been searched for NUL."""
    if ids.dtype != pl.String:
        return ids.cat.len_bytes() > id_bytes
    faulty = ids.str.len_bytes() > id_bytes
    return faulty | ids.str.contains("\0", literal=True) if _has_nul(ids) else faulty


def _are_uuids(cells: pl.Series) -> bool:
    """Parquet holds a UUID as 16 bytes, which, unlike a name of that length, are not text."""
    first = cells.drop_nulls().head(_UUIDS_LOOKED_AT)
    is_text = all(cell.decode(errors="surrogateescape").isprintable() for cell in first)
    return not is_text and (cells.bin.size() == 16).all()


def _has_nul(cells: pl.Series) -> bool:
    """One search of many cells joined costs a quarter as much as a search of each."""
    parts = (cells.slice(start, _CELLS_JOINED) for start in range(0, len(cells), _CELLS_JOINED))
    return any(part.str.join("").str.contains("\0", literal=True).item() for part in parts)


def categorical_ids(sheet: Sheet, name: str) -> pl.Series:
    """Ids that the file has numbered, as Parquet does, are checked once each and not by row."""
    cells = sheet.frame[name]
    is_numbered = isinstance(cells.dtype, pl.Categorical)
    if is_numbered and not names_in(cells).cast(pl.String).str.contains("^$|\0").any():
        return cells
    return ids(sheet, name).cast(pl.Categorical)


def hashed_ids(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.frame[name]
    if cells.dtype == pl.UInt64:  # by the scan of a Parquet file
        return cells
    return pl.select(hash_of(pl.lit(ids(sheet, name)))).to_series()


def hash_of(id_: pl.Expr) -> pl.Expr:
    text = id_.cast(pl.String)
    return pl.when(text.str.len_bytes() > 0).then(text.hash())


def numbers(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.frame[name]
    if not cells.dtype.is_numeric():
        cells = texts(sheet, name)
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        cells = _with_decimal_points(sheet, name, cells.str.strip_chars())
        values = cells.cast(pl.Float64, strict=False)
    elif cells.dtype == pl.String:
        _refuse_points_beside_decimal_commas(sheet, name, cells.set(values.abs() < 1, None))
    unread = cells.is_not_null() & values.is_finite().ne_missing(True)
    sheet.refuse(name, unread, "is not a plain number")
    return values


def _refuse_points_beside_decimal_commas(sheet: Sheet, name: str, cells: pl.Series) -> None:
    """In a file that writes 0,5 elsewhere, 1.500 may be fifteen hundred."""
    unclear = cells.str.contains(_PERHAPS_THOUSANDS)
    others = (column for column in sheet.frame if column.dtype == pl.String)
    if unclear.any() and any(column.str.contains(_DECIMAL_COMMA).any() for column in others):
        sheet.refuse(name, unclear, "could mean two numbers: write it without a thousands mark")


def _with_decimal_points(sheet: Sheet, name: str, cells: pl.Series) -> pl.Series:
    has_comma = cells.str.contains(_DECIMAL_COMMA)
    if not has_comma.any():
        return cells
    unclear = "could mean two numbers: write it with a decimal point and no thousands mark"
    if cells.str.contains(".", literal=True).any():
        sheet.refuse(name, has_comma, unclear)
    if not (has_comma & ~cells.str.contains(_PERHAPS_THOUSANDS)).any():
        sheet.refuse(name, has_comma, unclear)
    return cells.str.replace(",", ".", literal=True)


def integers(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.frame[name]
    if cells.dtype.is_integer() or cells.dtype == pl.String:
        values = cells.cast(pl.Int64, strict=False)
        if values.null_count() == cells.null_count():
            return values
    if cells.dtype == pl.String:
        unclear = cells.str.contains(_PERHAPS_THOUSANDS)
        sheet.refuse(name, unclear, "could mean two numbers: write only its digits")
    values = numbers(sheet, name)
    inexact = (values != values.floor()) | (values.abs() >= EXACT_FLOATS_BELOW)
    sheet.refuse(name, inexact, "is not a whole number, or is too large")
    return values.cast(pl.Int64)


def flags(sheet: Sheet, name: str) -> pl.Series:
    cells = sheet.frame[name]
    if cells.dtype == pl.Boolean:
        return cells
    if not cells.dtype.is_numeric():
        cells = texts(sheet, name)
    values = cells if cells.dtype.is_integer() else cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        spellings = cells.drop_nulls().unique().to_list()
        meanings = [_FLAGS.get(spelling.strip().lower()) for spelling in spellings]
        values = cells.replace_strict(spellings, meanings, default=None, return_dtype=pl.Float64)
    unread = cells.is_not_null() & values.ne_missing(0) & values.ne_missing(1)
    sheet.refuse(name, unread, "must be 1 or 0, true or false, or yes or no")
    return values == 1


def has_a_no(cells: pl.Series) -> bool:
    """In a column that may hold anything: 0 or less, a word for that, or gaps between ticks."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        return False
    words = cells.unique().cast(pl.String).str.to_lowercase()
    noes = [word for word, meaning in _FLAGS.items() if not meaning]
    is_ticked = len(words) == 2 and words.has_nulls()
    return is_ticked or (words.is_in(noes) | (words.cast(pl.Float64, strict=False) <= 0)).any()


def json_texts(sheet: Sheet, name: str, checked: bool = True) -> pl.Series:
    cells = sheet.frame[name]
    if isinstance(cells.dtype, pl.Struct):
        return cells.struct.json_encode().set(cells.is_null(), None)
    if cells.dtype.is_nested():
        encoded = [None if cell is None else msgspec.json.encode(cell) for cell in cells.to_list()]
        return pl.Series(name, encoded, pl.Binary).cast(pl.String)
    cells = texts(sheet, name)
    if checked:
        refuse_json(sheet, name, cells, msgspec.Raw, "is not JSON")
    return cells.set(cells == "null", None)


def refuse_json(sheet: Sheet, name: str, cells: pl.Series, shape: object, complaint: str) -> None:
    """Refuses the first cell that msgspec cannot decode as `shape`."""
    decode = msgspec.json.Decoder(shape).decode
    for text in cells.drop_nulls().unique(maintain_order=True):
        try:
            decode(text)
        except (msgspec.DecodeError, RecursionError):
            sheet.refuse(name, cells == text, complaint)
