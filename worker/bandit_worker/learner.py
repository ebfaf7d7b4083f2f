"""The worker's join and statistics, in memory."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from bandit_worker.clock import Clock, now_us
from bandit_worker.controls import Controls, Standing
from bandit_worker.errors import BanditError
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.evidence import Evidence
from bandit_worker.events.records import EndOffsets, Reason, Records, Refusal, Refusals, Role
from bandit_worker.join.checkpoint import Checkpoint
from bandit_worker.join.share import Share
from bandit_worker.learning.model import Model
from bandit_worker.publishing.encoder import (
    Keys,
    RankingEncoder,
    published_experiments,
    version_after,
)
from bandit_worker.settings import Settings
from bandit_worker.stream.loop import JoinLoop

_NEVER_IDLE = Clock(elapsed_s=lambda: 0)  # the pauses between calls say nothing of the traffic


class Learner:
    """Learns from events and publishes rankings, as the worker does.

    Its only I/O is to fetch schemas, where `[schema_registry]` is set.
    """

    def __init__(self, settings: Settings | None = None, seed: int | None = None) -> None:
        settings = settings or Settings()
        self.model, self._encoder = Model(settings, seed), RankingEncoder(settings, seed)
        counting = _with_conversions(settings)
        self._topics = {role: _Values() for role in counting.kafka.inputs}
        share = Share(counting, Checkpoint.at({role: [0] for role in self._topics}), _NEVER_IDLE)
        if not settings.has_conversions:  # none may ever come
            share.longest_silence_s = 0
        decoder = Decoder(counting, schemas=_registry(settings))
        self._loop = JoinLoop(share, decoder, self._topics, self._note_read)
        self._refused: list[tuple[Any, Refusal]] = []
        self._waiting = share.join.waiting
        # By offset, the values that the join may yet refuse. A waiting click may prove ambiguous.
        self._values: dict[Role, dict[int, Any]] = {role: {} for role in self._topics}
        self._controls: dict[str, Controls] = {}
        self.verdicts: dict[str, Standing] = {}  # of the experiments that `winner_at` has finished
        self._keys: Keys = {}
        self._version = 0

    def observe(
        self,
        impressions: Iterable[bytes] = (),
        clicks: Iterable[bytes] = (),
        conversions: Iterable[bytes] = (),
    ) -> list[tuple[bytes, Refusal]]:
        """Learns from message values. Returns those that the worker would dead-letter, and why.

        While the registry is away it raises `Unavailable`, and the call can be made again.
        """
        given = list(map(_as_bytes, (impressions, clicks, conversions)))
        for topic, unread in zip(self._topics.values(), given, strict=True):
            topic.unread = unread
        self._refused = []
        self._loop.read_until()
        changes, values = self._loop.settle().changes, self._values
        self.absorb(changes.evidence())
        for refused in changes.refused:
            own = map(values[refused.role].get, refused.offset.tolist())
            self._refused += [(value, refused.refusal) for value in own]
        values["impressions"], values["conversions"] = {}, {}
        if len(values["clicks"]) > 2 * len(self._waiting):
            waiting = self._waiting.clicks().offset.tolist()
            values["clicks"] = {offset: values["clicks"][offset] for offset in waiting}
        return self._refused

    def absorb(self, evidence: Evidence) -> None:
        """Learns from trials that are already joined to their clicks."""
        self.model.absorb(evidence)

    def control(self, experiment: str, controls: Controls) -> None:
        """Replaces its controls. A verdict stands, unless they reopen it or name a winner."""
        if controls.reopened or controls.winner is not None:
            self.verdicts.pop(experiment, None)
        elif experiment in self.verdicts:
            old = self._controls[experiment]
            controls = replace(controls, winner=old.winner, finished_us=old.finished_us)
        self._controls[experiment] = controls

    def publish(self) -> list[bytes]:
        """The values that the worker would write to the ranking topic, for every experiment."""
        self._version = version_after(self._version)
        old = dict.fromkeys(published_experiments(self.model, self._controls), frozenset[bytes]())
        update = self._encoder.update(self.model, self._controls, old | self._keys, self._version)
        for name, verdict in update.verdicts.items():
            before = self._controls.get(name, Controls())
            self._controls[name] = replace(before, winner=verdict.arm, finished_us=now_us())
        self.verdicts |= update.verdicts
        self._keys = {name: keys for name, keys in update.keys.items() if keys}
        return [value for _, value in update.messages if value]

    def _note_read(self, role: Role, records: Records, refusals: Refusals) -> None:
        # A mixed topic is given as each kind, and what cannot be read is still one dead letter.
        said = set(self._refused)
        refused = [(records.values[n], why) for n, why in sorted(refusals.items())]
        self._refused += [
            one for one in refused if one not in said or one[1].reason != Reason.UNREADABLE
        ]
        self._values[role].update(zip(records.offset.tolist(), records.values, strict=True))


def _with_conversions(settings: Settings) -> Settings:
    """A `Learner` may be handed conversions whether or not the settings name their topic."""
    kafka = settings.kafka.model_copy(
        update={"conversions": settings.kafka.conversions or "(given)"}
    )
    return settings.model_copy(update={"kafka": kafka})


def _as_bytes(values: Iterable[Any]) -> list[bytes]:
    return [value if type(value) is bytes else _one_as_bytes(value) for value in values]


def _one_as_bytes(value: Any) -> bytes:
    try:
        return value.encode() if isinstance(value, str) else bytes(memoryview(value or b""))
    except TypeError:
        raise BanditError("observe takes lists of message values, each as bytes") from None


def _registry(settings: Settings) -> Schemas | None:
    if not settings.schema_registry:
        return None
    from bandit_worker.kafka.registry import open_registry

    return open_registry(settings)


class _Values:
    """A topic of one partition. It heeds no pause, since a call must learn all that it is given."""

    def __init__(self) -> None:
        self.unread: list[bytes] = []
        self.finished: Mapping[int, int] = {}
        self._end = 0

    def read(self, _offsets: Mapping[int, int]) -> Records:
        records, self.unread = Records.of(self.unread, self._end, now_us()), []
        self._end += len(records)
        return records

    def end_offsets(self, _partitions: Collection[int]) -> EndOffsets:
        return EndOffsets({0: self._end})
