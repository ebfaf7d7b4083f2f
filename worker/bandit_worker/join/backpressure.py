"""What keeps the workers' memory bounded: pausing partitions and, last of all, forgetting early."""

from collections.abc import Mapping

from bandit_worker.clock import FAR_AHEAD_US, HOUR_US, LONG_AGO_US
from bandit_worker.events.records import Role
from bandit_worker.join.checkpoint import Pressure
from bandit_worker.join.exchange import Inbox
from bandit_worker.join.join import Join
from bandit_worker.join.topic_cursor import TopicCursor
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.settings.sections import LimitSettings

_WORTH_PAUSING = 250_000  # trials and clicks
_LAG_WORTH_TRAILING = 50_000  # messages
_MOST_UNDELIVERED = 1_000_000  # for one worker, which takes them in one commit


class Backpressure:
    def __init__(
        self, join: Join, topics: Mapping[Role, TopicCursor], limits: LimitSettings, mixed: bool
    ) -> None:
        """`mixed` says that one reading gives both kinds of event, so neither can wait alone."""
        self._join, self._topics, self._limits, self._mixed = join, topics, limits, mixed
        self._impressions, self._clicks = topics["impressions"], topics["clicks"]
        # Other workers' progress is known only a commit later, so they get more slack.
        is_alone = len(self._impressions.own) == len(self._impressions.cursors)
        self._slack_us = join.holding_us // (16 if is_alone else 2)
        self._cut_us: int | None = None  # the horizon that would bring the trials within the limit
        self._paused: dict[Role, set[int]] = {role: set() for role in topics}
        self._others, self.undelivered = Pressure.NONE, 0
        self.unsettled_trials = self.unsettled_clicks = 0  # read since the last commit

    @property
    def own_pressure(self) -> Pressure:
        clicks, limits = len(self._join.waiting) + self.unsettled_clicks, self._limits
        trials = len(self._join.trials.trials) + self.unsettled_trials
        if clicks >= limits.waiting_clicks:
            return Pressure.TOO_MANY_CLICKS
        if trials + clicks < min(_WORTH_PAUSING, limits.open_trials):
            return Pressure.NONE
        return Pressure.BACKLOG if self._cut_us is None else Pressure.TOO_MANY_TRIALS

    @property
    def pressure(self) -> Pressure:
        return max(self.own_pressure, self._others)

    @property
    def is_pausing(self) -> bool:
        return any(self._paused.values())

    def note_others(self, inbox: Inbox) -> None:
        self._others, self.undelivered = inbox.pressure, inbox.undelivered

    def paused(self) -> dict[Role, set[int]]:
        """The worker's partitions that are not to be read now."""
        pressure, own = self.pressure, {role: set(t.own) for role, t in self._topics.items()}
        if self.undelivered >= _MOST_UNDELIVERED:
            self._paused = own
        elif pressure is Pressure.NONE:
            self._paused = {role: set() for role in own}
        else:
            joined = (role for role in own if role != "conversions")
            self._paused = {role: own[role] & self._ahead(role, pressure) for role in joined}
        if "conversions" in own and self.undelivered < _MOST_UNDELIVERED:
            self._paused["conversions"] = own["conversions"] & self._conversions_ahead()
        return self._paused

    def forget_surplus(self, marks: Watermarks) -> int:
        """Makes the cut that was chosen at the last commit, and returns how many trials went."""
        trials, forgotten = self._join.trials, 0
        if self._cut_us is not None:
            before = trials.count()
            trials.horizons.raise_to(min(self._cut_us, self._unread_us()), marks)
            forgotten = before - trials.count()
        cut_us = trials.horizon_that_leaves(self._limits.open_trials, marks)
        self._cut_us = cut_us if cut_us > LONG_AGO_US else None
        return forgotten

    def _ahead(self, role: Role, pressure: Pressure) -> set[int]:
        level_us, times_us = self._unread_us(), self._times_us(role)
        if role == "clicks" and not self._mixed:
            if pressure is Pressure.TOO_MANY_CLICKS:
                return set(times_us)
            level_us += self._join.holding_us
        in_step = pressure is Pressure.TOO_MANY_TRIALS or (
            self._mixed and pressure > Pressure.BACKLOG
        )
        slack_us, paused = 0 if in_step else self._slack_us, self._paused[role]
        # One that is paused waits until the rest are well within reach, or it would stop at once.
        return {
            number
            for number, time_us in times_us.items()
            if time_us > level_us + (slack_us // 2 if number in paused else slack_us)
        }

    def _conversions_ahead(self) -> set[int]:
        """On a backlog they trail, since one that precedes its click searches all older ones."""
        if not self._impressions.lag() > _LAG_WORTH_TRAILING:
            return set()
        level_us = max(self._impressions.backlog_us() - HOUR_US, LONG_AGO_US)
        cursors = self._topics["conversions"].cursors
        return {number for number, cursor in cursors.items() if cursor.watermark_us > level_us}

    def _times_us(self, role: Role) -> dict[int, int]:
        topics = [self._impressions, self._clicks] if self._mixed else [self._topics[role]]
        return {
            p: max(topic.cursors[p].watermark_us for topic in topics) for p in topics[0].cursors
        }

    def _unread_us(self) -> int:
        """The time of the oldest trials that messages which are due to be read may concern."""
        if self._mixed:  # its clicks cannot be read ahead
            times_us, topics = self._times_us("impressions"), (self._impressions, self._clicks)
            behind = (p for p in times_us if any(topic.cursors[p].behind for topic in topics))
            return min((times_us[number] for number in behind), default=FAR_AHEAD_US)
        impressions_us = self._impressions.backlog_us()
        if self.pressure is Pressure.TOO_MANY_CLICKS:
            return impressions_us
        return min(impressions_us, self._clicks.backlog_us() - self._join.holding_us)
