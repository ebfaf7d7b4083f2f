"""The one loop that drives the join, for the worker, `Learner`, export and rebuild.

It does no I/O of its own. Records come from its sources, and time from its share's clock.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from bandit_worker.events.columns import Decoded
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import EndOffsets, Records, Refusals, Role
from bandit_worker.join.share import Settlement, Share

R = TypeVar("R", bound=Records, covariant=True)


class Source(Protocol[R]):
    """One topic."""

    @property
    def finished(self) -> Mapping[int, int]:
        """The partitions that will give no more, each with the time that it has reached."""

    def read(self, offsets: Mapping[int, int], /) -> R:
        """The next records of these partitions, if there are any."""

    def end_offsets(self, partitions: Collection[int], /) -> EndOffsets: ...


class Reading(NamedTuple, Generic[R]):
    records: R
    decoded: Mapping[Role, Decoded[Any]]  # empty if there is no record


class JoinLoop(Generic[R]):
    def __init__(
        self,
        share: Share,
        decoder: Decoder,
        sources: Mapping[Role, Source[R]],
        on_read: Callable[[Role, R, Refusals], None],
        ahead: Callable[[Mapping[int, int]], Reading[R]] | None = None,
    ) -> None:
        """Roles that share a source are read together.

        `ahead` gives the impression topic already decoded, in place of its source's `read`.
        """
        self._share, self._decoder, self._ahead = share, decoder, ahead
        self._sources, self._on_read = sources, on_read
        self._together = [
            [role for role in sources if sources[role] is source]
            for source in dict.fromkeys(sources.values())
        ]
        share.note_ends(self._end_offsets())

    def read_until(self, enough: Callable[[], bool] = lambda: True) -> None:
        """Reads a batch of each topic in turn, at least once."""
        while True:
            unpaused = self._unpaused()
            for roles in self._together:
                self._read(roles, unpaused[roles[0]])
            if enough():
                return

    def settle(self) -> Settlement:
        """What has changed since the last call."""
        return self._share.settle(self._end_offsets())

    def _read(self, roles: Sequence[Role], partitions: set[int]) -> None:
        """Of one topic, which holds these kinds of event."""
        source, topics = self._sources[roles[0]], [self._share.topics[role] for role in roles]
        offsets = {p: min(topic.own[p].offset for topic in topics) for p in sorted(partitions)}
        if self._ahead and "impressions" in roles:
            records, decoded = self._ahead(offsets)
        else:
            records = source.read(offsets)
            decoded = self._decoder.decode(records, *roles) if len(records) else {}
        for role, own in decoded.items():
            self._on_read(role, records, self._share.add(role, records, own))
        for topic in topics:
            topic.skip_to(records.reached)
            topic.finish(source.finished)

    def _unpaused(self) -> dict[Role, set[int]]:
        topics, paused = self._share.topics, self._share.backpressure.paused()
        finished = {role: source.finished.keys() for role, source in self._sources.items()}
        left = {role: topics[role].own.keys() - finished[role] for role in topics}
        unpaused = {role: left[role] - paused[role] for role in left}
        # What has finished cannot catch up, so it is not waited for.
        return left if any(finished.values()) and not any(unpaused.values()) else unpaused

    def _end_offsets(self) -> dict[Role, EndOffsets]:
        ends: dict[Role, EndOffsets] = {}
        for roles in self._together:
            partitions = self._share.topics[roles[0]].cursors
            ends |= dict.fromkeys(roles, self._sources[roles[0]].end_offsets(partitions))
        return ends
