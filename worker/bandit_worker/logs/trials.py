"""A log file: one row a trial, with the impression's fields and a click."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from bandit_worker.arrays import Floats
from bandit_worker.errors import BanditError
from bandit_worker.events.context import context_text
from bandit_worker.events.evidence import HOLDOUT_POLICY, PAUSED_POLICY
from bandit_worker.events.ids import too_long
from bandit_worker.events.messages import DEFAULT_EXPERIMENT, LAST_POSITION
from bandit_worker.files.cells import breaks_id_rules, numbers, refuse_json
from bandit_worker.files.columns import Form
from bandit_worker.files.sheet import Sheet
from bandit_worker.files.table import Column, read_sheet
from bandit_worker.settings.sections import LimitSettings

COLUMNS = {
    "experiment": Column("id", required=False, form="categorical"),
    "arm": Column("id", plural="arms", form="categorical"),
    "click": Column("flag"),
    "impression_id": Column("id", required=False),
    "ts": Column("time", required=False),
    "position": Column("integer", required=False, plural="positions"),
    "propensity": Column("number", required=False, plural="propensities"),
    "segment": Column("id", required=False, form="categorical"),
    "user": Column("id", required=False),
    "session": Column("id", required=False),
    "context": Column("json", required=False),
    "policy": Column("id", required=False, form="categorical"),
    "version": Column("integer", required=False),
    "candidate_rank": Column("integer", required=False, plural="candidate_ranks"),
    "relevance": Column("number", required=False, plural="relevances"),
    "conversions": Column("integer", required=False),
    "value": Column("number", required=False),
    "model": Column("text", required=False),
}

_DEFAULT_LIMITS = LimitSettings()


def read_log(
    paths: str | Path | Iterable[str | Path],
    renames: Mapping[str, str] = {},
    limits: LimitSettings = _DEFAULT_LIMITS,
    *,
    uses_propensity: Callable[[str], bool] = lambda experiment: False,
    uses_context: Callable[[str], bool] = lambda experiment: False,
    needs_context: Callable[[str], bool] = lambda experiment: False,
    forms: Mapping[str, Form] = {},
    with_value: bool = False,
) -> pl.DataFrame:
    """The files' rows in order: experiment, arm, click and whichever other `COLUMNS` they fill.

    Those others may hold nulls, apart from `ts`. As in the worker, a trial is not refused for a
    propensity that its experiment does not use, nor for a context that it can do without. A caller
    that needs less of some columns names other `forms` for them.

    `value` is a common name for other things. So it is read only beside `conversions`, where it is
    renamed, or `with_value`. A file with either column gets both.
    """
    if not (with_value or "value" in renames):
        forms = {"value": "raw", **forms}
    columns = COLUMNS | {name: replace(COLUMNS[name], form=form) for name, form in forms.items()}
    logs, undated = [], None
    for path in [paths] if isinstance(paths, str | Path) else paths:
        sheet = read_sheet(path, columns, renames)
        _check_trials(sheet, limits)
        sheet = _with_conversions(_with_experiment(sheet), forms.get("value") == "raw")
        _check_propensities(sheet, _rows_of(sheet.frame, uses_propensity))
        if "context" in sheet.frame:
            needed = sheet.frame["context"].set(~_rows_of(sheet.frame, needs_context), None)
            refuse_json(sheet, "context", needed, dict[str, Any], "is not a JSON object")
        sheet = _with_usable_contexts(sheet, _rows_of(sheet.frame, uses_context), limits)
        if "ts" not in sheet.frame and len(sheet.frame):
            undated = path
        logs.append(sheet.frame)
    log = pl.concat(_without_copies([log for log in logs if len(log)] or logs), how="diagonal")
    if undated and "ts" in log:
        raise BanditError(f"{undated} has no ts, so it cannot be put in order with the other files")
    return log.select(name for name in COLUMNS if name in log)


def only_experiment(log: pl.DataFrame, experiment: str) -> pl.DataFrame:
    rows = log.filter(pl.col("experiment") == experiment)
    if rows.is_empty() and not log.is_empty():
        present = ", ".join(map(repr, log["experiment"].unique().sort().head(20)))
        raise BanditError(f"the log has no experiment {experiment!r}. It has {present}")
    return rows


def numbers_of(log: pl.DataFrame, column: str) -> Floats:
    """NaN where there is none."""
    return log[column].cast(float).to_numpy() if column in log else np.full(len(log), np.nan)


def in_callers_order(log: pl.DataFrame) -> pl.Series:
    """The rows that were held out or paused, so that no other arm had a chance."""
    if "policy" not in log:
        return pl.repeat(False, len(log), eager=True)
    return log["policy"].is_in([HOLDOUT_POLICY, PAUSED_POLICY]).fill_null(False)


def _without_copies(logs: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """A file that was given twice counts once, even if no ids show its rows to be repeats."""
    have_ids = all("impression_id" in log and not log["impression_id"].has_nulls() for log in logs)
    if have_ids or len(logs) == 1:
        return logs
    by_content = {(*log.columns, len(log), log.hash_rows().sum()): log for log in logs}
    return list(by_content.values())


def _with_experiment(sheet: Sheet) -> Sheet:
    experiment = pl.lit(DEFAULT_EXPERIMENT, pl.Categorical)
    if "experiment" in sheet.frame:
        experiment = pl.col("experiment").fill_null(experiment)
    return replace(sheet, frame=sheet.frame.with_columns(experiment=experiment))


def _with_conversions(sheet: Sheet, value_is_raw: bool) -> Sheet:
    log = sheet.frame
    if value_is_raw and "value" in log:
        log = (
            log.with_columns(value=numbers(sheet, "value"))
            if "conversions" in log
            else log.drop("value")
        )
    if "conversions" not in log and "value" not in log:
        return replace(sheet, frame=log)
    log = log.with_columns(**{name: None for name in ("conversions", "value") if name not in log})
    value = log["value"].cast(float)
    count = log["conversions"].cast(int).fill_null((value > 0).fill_null(False).cast(int))
    value = value.fill_null(count)
    named = "conversions" if "conversions" in sheet.frame else "value"
    sheet.refuse(named, count < 0, "is negative")
    sheet.refuse(named, (count > 0) & ~log["click"], "is above 0, but only a click can convert")
    if "value" in sheet.frame:
        sheet.refuse("value", value < 0, "is negative")
        sheet.refuse(
            "value", (value > 0) & (count == 0), "is above 0, but the row has no conversions"
        )
    return replace(sheet, frame=log.with_columns(conversions=count, value=value))


def _check_trials(sheet: Sheet, limits: LimitSettings) -> None:
    log = sheet.frame
    for ids in log.select(pl.col(pl.String, pl.Categorical)):
        if COLUMNS[ids.name].kind == "id":
            sheet.refuse(ids.name, breaks_id_rules(ids, limits.id_bytes), too_long(limits.id_bytes))
    if "ts" in log:
        sheet.refuse("ts", log["ts"].is_null(), "is empty, though other rows have one")
    if "position" in log:
        outside = ~log["position"].is_between(0, LAST_POSITION)
        sheet.refuse("position", outside, f"is not between 0 and {LAST_POSITION}")


def _rows_of(log: pl.DataFrame, is_meant: Callable[[str], bool]) -> pl.Series:
    names = log["experiment"].unique()
    meant = list(filter(is_meant, names))
    if 0 < len(meant) < len(names):
        return log["experiment"].is_in(meant)
    return pl.repeat(bool(meant), len(log), eager=True)


def _check_propensities(sheet: Sheet, used: pl.Series) -> None:
    used &= ~in_callers_order(sheet.frame)
    if not used.any():
        return
    if "propensity" not in sheet.frame:
        raise BanditError(
            f"{sheet.path} has no propensity, the chance with which each arm was put in its slot, "
            "and no estimate is sound without it. If it goes by another name, pass "
            "--column propensity=NAME"
        )
    propensity = sheet.frame["propensity"]
    sheet.refuse("propensity", used & propensity.is_null(), "is empty, and every trial needs one")
    outside = used & ~propensity.is_between(0, 1, closed="right")
    sheet.refuse("propensity", outside, "is outside (0, 1], so it cannot be the arm's chance")


def _with_usable_contexts(sheet: Sheet, used: pl.Series, limits: LimitSettings) -> Sheet:
    """Where a context is used, it is cut down to what the worker would keep of it."""
    if "context" not in sheet.frame or not used.any():
        return sheet
    logged = sheet.frame["context"]
    context = logged.set(~used, None)
    texts = context.drop_nulls().unique()
    kept = [context_text(_object(text), limits.context_bytes) or None for text in texts]
    usable = context.replace(texts, pl.Series(kept, dtype=pl.String))
    return replace(sheet, frame=sheet.frame.with_columns(usable.zip_with(used, logged)))


def _object(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
