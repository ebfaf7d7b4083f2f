"""A range of time from the topics, as one log file."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar, get_args

import polars as pl

from bandit_worker.admin.export.earnings import Earnings
from bandit_worker.admin.export.rows import OpenRows, rows_of
from bandit_worker.admin.rereading import Rereading, ShowProgress, Step
from bandit_worker.arrays import Mask
from bandit_worker.clock import CLOCK_SKEW_US, FAR_AHEAD_US, LONG_AGO_US, duration_us, to_datetime
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.columns import KeyedSlates
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Reason, Role
from bandit_worker.files.cells import breaks_id_rules
from bandit_worker.files.times import TIME
from bandit_worker.join.changes import Outcome
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.registry import open_registry
from bandit_worker.kafka.topics import Topic
from bandit_worker.logs.writing import SCHEMA, LogWriter
from bandit_worker.settings import Settings

Keyed = TypeVar("Keyed", bound=KeyedSlates)

_NOTHING_FOLLOWS: dict[Role, int] = dict.fromkeys(get_args(Role), FAR_AHEAD_US)
_UNCHECKED_BY_THE_WORKER = ("user", "session", "policy", "version", "model")


@dataclass(frozen=True)
class Selection:
    """Trials by their own time, from `from_us` up to but not including `to_us`."""

    from_us: int = LONG_AGO_US
    to_us: int = FAR_AHEAD_US
    experiment: str | None = None

    def in_range(self, trials: KeyedSlates) -> Mask:
        return (trials.ts_us >= self.from_us) & (trials.ts_us < self.to_us)

    def of(self, trials: Keyed) -> Keyed:
        trials = trials[self.in_range(trials)]
        if self.experiment is None:
            return trials
        return trials[trials.experiment.equals(self.experiment)]


@dataclass
class Exported:
    trials: int = 0
    clicks: int = 0
    conversions: int | None = None  # None unless they are read
    first: datetime | None = None
    last: datetime | None = None
    left_out: dict[str, int] = field(default_factory=dict)  # of all that was read
    warnings: list[str] = field(default_factory=list)


def export_log(
    path: Path, selection: Selection, settings: Settings, advance: ShowProgress
) -> Exported:
    with LogWriter(path) as writer, TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        earnings = Earnings(Path(scratch)) if settings.kafka.conversions else None
        schemas, cluster = open_registry(settings), Cluster(settings.kafka)
        topics, export = cluster.inputs(), _Export(writer, selection, settings, schemas, earnings)
        # Impressions first, so that no click is cut off that came soon after one of them.
        ends = {role: cluster.offsets_at(topic, "latest") for role, topic in topics.items()}
        starts = {role: export.starts(cluster, role, topic) for role, topic in topics.items()}
        with closing(Rereading(settings, cluster, topics, starts, schemas)) as rereading:
            for step in rereading.read_to(ends, _NOTHING_FOLLOWS, advance):
                horizon_us = rereading.share.join.trials.horizons.earliest_us()
                export.take(step, horizon_us)
                # An event may be written long after its own time, so no record time marks the
                # end. From here on, though, the join refuses whatever belongs to the range.
                if export.is_complete(rereading, horizon_us):
                    break
            return export.finish(rereading)


class _Export:
    def __init__(
        self,
        writer: LogWriter,
        selection: Selection,
        settings: Settings,
        schemas: Schemas | None,
        earnings: Earnings | None,
    ) -> None:
        self._earnings = earnings
        self._writer, self._selection, self._settings = writer, selection, settings
        self._decoder = Decoder(settings, for_export=True, schemas=schemas)
        self._open = OpenRows()
        self._result = Exported()
        self._left_out: Counter[str] = Counter()
        self._emptied: Counter[str] = Counter()
        self._last_click_us = LONG_AGO_US

    def starts(self, cluster: Cluster, role: Role, topic: Topic) -> list[int]:
        """Far enough back to know repeats. No event is dated much later than its record."""
        join = self._settings.join
        from_us = self._selection.from_us - duration_us(join.window + join.lateness)
        from_us -= 2 * CLOCK_SKEW_US + duration_us(join.conversion_window) * (role == "conversions")
        firsts = cluster.offsets_at(topic, "earliest")
        starts = cluster.offsets_at(topic, to_datetime(from_us)) if from_us > 0 else firsts
        needed = starts
        if role == "conversions" and self._selection.from_us > 0:  # the rest only shows repeats
            needed = cluster.offsets_at(topic, to_datetime(self._selection.from_us))
        if any(0 < first >= start for first, start in zip(firsts, needed, strict=True)):
            self._warn(f"retention has removed records of {topic.name} that may be in the range")
        return starts

    def take(self, step: Step, horizon_us: int) -> None:
        shown, clicked = step.changes.shown.singly(), step.changes.clicked
        in_range, wanted = int(self._selection.in_range(shown).sum()), self._selection.of(shown)
        self._left_out["trials_outside_range"] += len(shown) - in_range
        self._left_out["trials_of_other_experiments"] += in_range - len(wanted)
        click_us = clicked.ts_us + step.changes.delay_us
        self._last_click_us = int(click_us.max(initial=self._last_click_us))
        if len(wanted):
            self._open.add(rows_of(wanted, step.impressions, self._decoder))
        self._open.credit(self._selection.of(clicked))
        if self._earnings and (converted := step.changes.converted):
            self._earnings.credit(converted[converted.shown_us < self._selection.to_us])
        if self._open.worth_releasing:
            self._release(horizon_us)

    def is_complete(self, rereading: Rereading, horizon_us: int) -> bool:
        if attribution := rereading.share.attribution:
            horizon_us = attribution.remembered_from_us
        return horizon_us >= self._selection.to_us

    def finish(self, rereading: Rereading) -> Exported:
        self._release(FAR_AHEAD_US)
        if self._earnings:
            self._finish_conversions(self._earnings, rereading)
        outcomes, result = rereading.outcomes, self._result
        repeated, untimely = (
            outcomes[Outcome.CLICK_REPEATED],
            outcomes[Outcome.CLICK_OUTSIDE_WINDOW],
        )
        met = outcomes[Outcome.CLICK_CREDITED] + repeated + untimely
        met += rereading.refused["clicks", Reason.AMBIGUOUS]
        # Their trials are past where we stopped.
        read_ahead = rereading.share.join.waiting.count_unreported()
        self._left_out.update(
            trials_repeated=outcomes[Outcome.TRIAL_REPEATED],
            messages_skipped=outcomes[Outcome.MESSAGE_SKIPPED],
            clicks_repeated=repeated,
            clicks_outside_window=untimely,
            clicks_without_trial=outcomes[Outcome.CLICK_READ] - met - read_ahead,
            **{f"{role}_{reason}": count for (role, reason), count in rereading.refused.items()},
        )
        result.left_out = dict(+self._left_out)

        window_ago = to_datetime(max(self._last_click_us, 0)) - self._settings.join.window
        if result.last and result.last > window_ago:
            which = f"trials after {window_ago:%FT%TZ}" if self._last_click_us > 0 else "the trials"
            self._warn(f"{which} may yet earn clicks")
        if early := outcomes[Outcome.TRIAL_FORGOTTEN_EARLY]:
            self._warn(
                f"{early:,} trials were closed early, and may lack clicks (limits.open_trials)"
            )
        if withheld := sum(scan.withheld for scan in rereading.scans.values()):
            self._warn(
                f"the last {withheld:,} records wait behind a transaction that is still open"
            )
        for name, count in (+self._emptied).items():
            self._warn(
                f"`{name}` is left empty in {count:,} rows, since a log cannot hold its value"
            )
        return result

    def _release(self, before_us: int) -> None:
        if len(rows := self._open.release(before_us)):
            (self._earnings.hold if self._earnings else self._write)(rows)

    def _finish_conversions(self, earnings: Earnings, rereading: Rereading) -> None:
        result, outcomes = self._result, rereading.outcomes
        result.conversions = 0
        for rows in earnings.release():
            self._write(rows)
            result.conversions += int(rows["conversions"].sum())
        repeated = outcomes[Outcome.CONVERSION_REPEATED]
        unearned = (
            outcomes[Outcome.CONVERSION_READ] - repeated - outcomes[Outcome.CONVERSION_CREDITED]
        )
        self._left_out.update(conversions_repeated=repeated, conversions_without_click=unearned)
        open_from = to_datetime(max(self._last_click_us, 0)) - self._settings.join.conversion_window
        if result.last and result.last > open_from:
            self._warn(f"trials after {open_from:%FT%TZ} may yet earn conversions")

    def _write(self, rows: pl.DataFrame) -> None:
        rows, result = rows.with_columns(pl.col("ts").cast(TIME)), self._result
        for name in _UNCHECKED_BY_THE_WORKER:
            faulty = breaks_id_rules(rows[name], self._settings.limits.id_bytes)
            kept = rows[name].set(faulty, None).cast(SCHEMA[name], strict=False)
            self._emptied[name] += kept.null_count() - rows[name].null_count()
            rows = rows.with_columns(kept)
        self._writer.write(rows)
        result.trials += len(rows)
        result.clicks += int(rows["click"].sum())
        result.first, result.last = result.first or rows["ts"][0], rows["ts"][-1]

    def _warn(self, warning: str) -> None:
        self._result.warnings.append(warning)
