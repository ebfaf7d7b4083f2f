"""The worker's own join, over a stretch of the topics that has an end."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bandit_worker.clock import FAR_AHEAD_US, Clock
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Reason, Records, Refusals, Role
from bandit_worker.join.changes import Changes, Outcome
from bandit_worker.join.checkpoint import Checkpoint
from bandit_worker.join.join import ReplayedSpan
from bandit_worker.join.share import Share
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.scan import Scan
from bandit_worker.kafka.topics import Topic
from bandit_worker.settings import Settings
from bandit_worker.stream.loop import JoinLoop

Offsets = Mapping[Role, Sequence[int]]  # by partition
ShowProgress = Callable[[float], None]  # takes the share of the work that has just been done

# Settling tries the waiting clicks again, so it is put off until enough has been read to pay.
_WAITING_CLICKS_A_RECORD = 4
# However long the reading takes, no partition falls idle, and no event is in the future.
_STILL = Clock(elapsed_s=lambda: 0, now_us=lambda: FAR_AHEAD_US)


@dataclass(frozen=True)
class Step:
    impressions: list[Records]
    changes: Changes


class Rereading:
    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        topics: Mapping[Role, Topic],
        starts: Offsets,
        schemas: Schemas | None,
        replayed: Sequence[ReplayedSpan] = (),
    ) -> None:
        self.scans = {r: Scan(settings.kafka, cluster, t, starts[r]) for r, t in topics.items()}
        self.share = Share(settings, Checkpoint.at(starts), _STILL, replayed)
        decoder = Decoder(settings, schemas=schemas)
        self._loop = JoinLoop(self.share, decoder, self.scans, self._note_read)
        self.outcomes: Counter[Outcome] = Counter()
        self.refused: Counter[tuple[Role, Reason]] = Counter()
        self._impressions: list[Records] = []

    def read_to(
        self, ends: Offsets, finished_us: Mapping[Role, int], advance: ShowProgress
    ) -> Iterator[Step]:
        """A partition that is at its end is taken to have reached the time in `finished_us`."""
        for role, scan in self.scans.items():
            scan.ends = list(map(max, scan.offsets, ends[role]))
            scan.finished_us = finished_us[role]
        total = self._unread()
        while unread := self._unread():
            step = self._step(unread - len(self.share.join.waiting) // _WAITING_CLICKS_A_RECORD)
            advance((unread - self._unread()) / total)
            yield step

    def close(self) -> None:
        for scan in self.scans.values():
            scan.close()

    def _step(self, unread_below: int) -> Step:
        self._impressions = []
        self._loop.read_until(lambda: self._unread() < max(unread_below, 1))
        changes = self._loop.settle().changes
        self.outcomes.update(changes.outcomes)
        for refused in changes.refused:
            self.refused[refused.role, refused.refusal.reason] += len(refused.offset)
        return Step(self._impressions, changes)

    def _note_read(self, role: Role, records: Records, refusals: Refusals) -> None:
        self.refused.update((role, refusal.reason) for refusal in refusals.values())
        if role == "impressions":
            self._impressions.append(records)

    def _unread(self) -> int:
        return sum(sum(scan.ends) - sum(scan.offsets) for scan in self.scans.values())
