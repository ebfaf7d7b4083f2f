"""Which rows of a log are new. Where that cannot be told, the log is refused."""

from collections.abc import Sequence

import numpy as np

from bandit_worker.admin.replay.rows import Log, LoggedTrials
from bandit_worker.arrays import Hashes, Mask
from bandit_worker.clock import FAR_AHEAD_US, to_datetime
from bandit_worker.errors import BanditError
from bandit_worker.store.replays import Replay


class ReplayHistory:
    """What has been counted of one experiment, to which this run's files are added one by one."""

    def __init__(
        self,
        experiment: str,
        replays: Sequence[Replay],
        streamed_us: tuple[int, int] | None,
        distinct: bool,
    ) -> None:
        self._experiment, self._streamed_us, self._distinct = experiment, streamed_us, distinct
        self._earlier = replays
        self.added: list[Replay] = []
        self.new: list[Log] = []

    def add(self, log: Log) -> None:
        is_new, unmatched = _set_aside_replayed(log.trials, [*self._earlier, *self.added])
        new, old = log.trials[is_new], log.trials[~is_new]
        if not len(new):
            return
        if not self._distinct:
            self._refuse_overlap(Log(log.path, new), old, unmatched)
        self.new.append(Log(log.path, new))
        self.added.append(
            Replay(
                experiment=self._experiment,
                fingerprint=_fingerprint(new.content),
                trials=len(new),
                first_us=int(new.earliest_us.min()),
                last_us=int(new.ts_us.max()),
                may_overlap=not self._distinct,
            )
        )

    def _refuse_overlap(self, log: Log, old: LoggedTrials, unmatched: list[Replay]) -> None:
        new = log.trials
        spans = [
            ("an earlier replay", r.first_us, r.last_us) for r in unmatched if r in self._earlier
        ]
        if self._streamed_us:
            spans.append(("the worker", *self._streamed_us))
        for source, first_us, last_us in spans:
            if _within(new, first_us, last_us).any():
                until = f"until {to_datetime(last_us):%Y-%m-%d %H:%M:%S} UTC"
                since = f"from {to_datetime(first_us):%Y-%m-%d %H:%M:%S} " if first_us else ""
                raise self._overlap(log, f"the time that {source} counted, {since}{until}")
        if np.isin(new.keys(), old.keys()).any():
            raise self._overlap(log, "an earlier replay, whose trials it repeats further down")
        # The join tells repeats by their ids. Without ids, only an identical row gives them away.
        for other in self.new:
            unnamed = other.trials.content[~other.trials.has_id]
            if np.isin(new.content[~new.has_id], unnamed).any():
                raise self._overlap(log, f"{other.path}, with which it shares rows")

    def _overlap(self, log: Log, what: str) -> BanditError:
        return BanditError(
            f"{log.path}: experiment {self._experiment!r} overlaps {what}, so trials could count "
            "twice. Nothing was changed. Cut the overlap out, or add --distinct if these trials "
            "are in no other file and not in Kafka"
        )


def _set_aside_replayed(trials: LoggedTrials, replays: list[Replay]) -> tuple[Mask, list[Replay]]:
    """Finds whole earlier replays in a file, which may have grown since."""
    is_new, unmatched = np.ones(len(trials), bool), list(replays)
    while True:  # one replay may only show once another has been set aside
        before = len(unmatched)
        for replay in list(unmatched):
            # Rows that were in the future then lie past the end of its span.
            for last_us in (replay.last_us, FAR_AHEAD_US):
                candidates = is_new & _within(trials, replay.first_us, last_us)
                rows = np.flatnonzero(candidates)[: replay.trials]
                if len(rows) and _fingerprint(trials.content[rows]) == replay.fingerprint:
                    is_new[rows] = False
                    unmatched.remove(replay)
                    break
        if len(unmatched) == before:
            return is_new, unmatched


def _within(trials: LoggedTrials, first_us: int, last_us: int) -> Mask:
    return (trials.ts_us >= first_us) & (trials.earliest_us <= last_us)


def _fingerprint(content: Hashes) -> str:
    """A sum, so that the rows' order does not matter."""
    return f"{int(content.sum()):016x}"
