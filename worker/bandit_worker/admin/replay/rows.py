"""A log file's rows as the join's columns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from bandit_worker.arrays import Floats, Hashes, Ints, Mask
from bandit_worker.clock import CLOCK_SKEW_US
from bandit_worker.events.advice import rank_codes, relevance_codes
from bandit_worker.events.columns import NO_POSITION, Clicks, Impressions, KeyedSlates
from bandit_worker.events.evidence import Converted, cohorts, viewers
from bandit_worker.events.keys import hash_labels, pair_keys, shards_of
from bandit_worker.files.labels import labels_of
from bandit_worker.join.index import MISSING, HashIndex
from bandit_worker.logs.trials import numbers_of
from bandit_worker.settings import Settings


@dataclass(frozen=True)
class LoggedTrials(Impressions):
    """One trial a row."""

    click: Mask
    content: Hashes  # the same for the same row, in whatever file and format
    earliest_us: Ints  # equal to `ts_us`, or 0 where the file has no times
    has_id: Mask
    conversions: Floats  # NaN where the file does not say
    value: Floats

    def converted(self, credited: KeyedSlates) -> Converted:
        """Those of these trials, each at its own time. Of repeats, the one with most stands."""
        own = self[self.conversions > 0]
        own = own[np.lexsort((-own.value, -own.conversions))]
        rows = HashIndex.of(own.keys()).find(credited.keys())
        own = own[rows[rows != MISSING]]
        return Converted.at_once(own.trials(), own.conversions.astype(np.int64), own.value)

    def clicks(self) -> Clicks:
        """One for each clicked row, at its trial's own time."""
        clicked = self[self.click]
        return Clicks(
            subject=clicked.impression,
            by_user=~clicked.click,
            arm=hash_labels(clicked.arm),
            position=np.full(len(clicked), NO_POSITION, np.int16),
            experiment=hash_labels(clicked.experiment),
            user=clicked.user,
            ts_us=clicked.ts_us,
            partition=clicked.partition,
            shard=clicked.shard,
            offset=clicked.offset,
            dated=clicked.click,
        )


@dataclass(frozen=True)
class Log:
    path: Path
    trials: LoggedTrials


def logged_trials(
    log: pl.DataFrame, position: Ints, settings: Settings, first_row: int, now_us: int
) -> LoggedTrials:
    """`first_row` numbers rows across files, since a row without an id is an impression itself."""
    contextual = [e for e in log["experiment"].unique() if settings.experiment(e).reads_context]
    log = log.with_columns(
        pl.lit(None, pl.String).alias(name)
        for name in ("impression_id", "segment", "user", "context", "policy")
        if name not in log
    ).with_columns(context=pl.when(pl.col("experiment").is_in(contextual)).then("context"))

    has_id, stated_id = log["impression_id"].is_not_null().to_numpy(), _hashes(log["impression_id"])
    numbers = np.arange(first_row + 1, first_row + 1 + len(log), dtype=np.uint64)
    impression = np.where(has_id, stated_id, _scrambled(numbers))
    user = _hashes(log["user"])
    arm, click = labels_of(log["arm"]), log["click"].to_numpy()
    stated_us = _integers(log, "ts")
    ts_us, earliest_us = _times(stated_us, "ts" in log, now_us)

    content = hash_labels(arm)
    for column in (stated_id, user, stated_us, _integers(log, "position"), click):
        content = _scrambled(pair_keys(content, column.astype(np.uint64)))
    return LoggedTrials(
        size=np.ones(len(log), np.int16),
        experiment=labels_of(log["experiment"]),
        arm=arm,
        segment=labels_of(log["segment"]),
        context=labels_of(log["context"]),
        position=position,
        ts_us=ts_us,
        cohort=cohorts(np.where(user != 0, user, impression), labels_of(log["policy"])),
        viewer=viewers(user),
        rank=rank_codes(numbers_of(log, "candidate_rank")),
        relevance=relevance_codes(numbers_of(log, "relevance")),
        impression=impression,
        partition=np.zeros(len(log), np.uint16),
        user=np.zeros(len(log), np.uint64),
        shard=shards_of(impression),
        offset=numbers.astype(np.int64),
        dated=np.ones(len(log), bool),
        click=click,
        content=content,
        earliest_us=earliest_us,
        has_id=has_id,
        conversions=numbers_of(log, "conversions"),
        value=numbers_of(log, "value"),
    )


def _times(stated_us: Ints, dated: bool, now_us: int) -> tuple[Ints, Ints]:
    """A row from the future is taken at the file's end, or it would claim all time until then."""
    believable = stated_us <= now_us + CLOCK_SKEW_US
    if not (dated and believable.any()):
        return np.full(len(stated_us), now_us), np.zeros(len(stated_us), np.int64)
    ts_us = np.minimum(stated_us, stated_us[believable].max())
    return ts_us, ts_us


def _integers(log: pl.DataFrame, name: str) -> Ints:
    if name not in log:
        return np.zeros(len(log), np.int64)
    return log[name].cast(pl.Int64).fill_null(0).to_numpy()


def _hashes(ids: pl.Series) -> Hashes:
    """0 where there is no id."""
    hashes = np.zeros(len(ids), np.uint64)
    given = ids.drop_nulls().cast(pl.Binary)
    hashes[ids.is_not_null().to_numpy()] = np.fromiter(map(xxh3_64_intdigest, given), np.uint64)
    return hashes


def _scrambled(values: Hashes) -> Hashes:
    """MurmurHash3's finalizer, so that a sum of rows depends on which values went together."""
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        values = (values ^ (values >> np.uint64(33))) * np.uint64(factor)
    return values ^ (values >> np.uint64(33))
