"""What a step of the join changed."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum

from bandit_worker.arrays import Hashes, Ints, Labels, Mask, Table
from bandit_worker.events.columns import Impressions, KeyedSlates
from bandit_worker.events.evidence import Converted, Evidence, JournalEntry
from bandit_worker.events.records import Refusal, Role
from bandit_worker.join.conversions.rows import Attributed, MatchedClicks
from bandit_worker.join.hourly import Hourly
from bandit_worker.join.watermarks import Watermarks


class Outcome(StrEnum):
    TRIAL_COUNTED = "trial_counted"
    TRIAL_REPEATED = "trial_repeated"
    TRIAL_FORGOTTEN_EARLY = "trial_forgotten_early"
    MESSAGE_SKIPPED = "message_skipped"
    CLICK_READ = "click_read"
    CLICK_CREDITED = "click_credited"
    CLICK_REPEATED = "click_repeated"
    CLICK_OUTSIDE_WINDOW = "click_outside_window"
    CLICK_TOO_LATE = "click_too_late"
    CONVERSION_READ = "conversion_read"
    CONVERSION_CREDITED = "conversion_credited"
    CONVERSION_REPEATED = "conversion_repeated"
    CONVERSION_WITHOUT_CLICK = "conversion_without_click"
    CONVERSION_MOVED = "conversion_moved"


@dataclass(frozen=True)
class Totals(Table):
    """What to add to each arm's totals."""

    experiment: Labels
    arm: Labels
    impressions: Ints
    clicks: Ints
    first_seen_us: Ints
    last_seen_us: Ints


@dataclass(frozen=True)
class Refused:
    """Events that the join could not use. It has only their places, and not their messages."""

    role: Role
    refusal: Refusal
    partition: Ints
    offset: Ints

    def only(self, kept: Mask) -> "Refused":
        return replace(self, partition=self.partition[kept], offset=self.offset[kept])


@dataclass(frozen=True)
class Changes:
    shown: Impressions
    clicked: KeyedSlates  # one trial a row
    delay_us: Ints
    click_keys: Hashes  # for each row of `clicked`
    refused: list[Refused]
    totals: Totals
    outcomes: Counter[Outcome]
    marks: Watermarks
    # Both are None unless conversions are read.
    matched: MatchedClicks | None = None
    converted: Attributed | None = None

    def __bool__(self) -> bool:
        return bool(len(self.shown) or len(self.clicked) or self.converted)

    def journal_entry(self) -> JournalEntry:
        marks = self.marks
        shown, clicked = marks.for_learning(self.shown), marks.for_learning(self.clicked)
        converted = None if self.converted is None else self.converted.part(Converted)
        return JournalEntry(
            shown, clicked, self.delay_us, marks.impressions_us, False, marks.lead_us, converted
        )

    def hourly(self) -> Hourly:
        return Hourly.of(self.shown, self.clicked)

    def evidence(self) -> Evidence:
        return self.journal_entry().evidence()
