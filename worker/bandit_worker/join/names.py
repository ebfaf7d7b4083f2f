"""The arms and segments that a worker knows, within their limits."""

from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Ints, Labels, Mask
from bandit_worker.clock import LONG_AGO_US, duration_us
from bandit_worker.events.evidence import Slates
from bandit_worker.join.name_codes import NameCodes
from bandit_worker.join.places import Admission, Census, Sightings, admit, sightings
from bandit_worker.settings import Settings


def arm_sightings(slates: Slates) -> tuple[Sightings, Ints]:
    size = slates.size
    return sightings(slates.experiment.repeat(size), slates.arm, slates.ts_us.repeat(size))


class Names:
    def __init__(self, settings: Settings, census: Census | None = None) -> None:
        """Without a `census`, only the arms that it has seen itself count toward the limit."""
        self._settings, self._limits = settings, settings.limits
        self._census = census or self._own_census
        self.watermark_us = LONG_AGO_US
        self.arms = NameCodes(self._retire_after_us, lambda: self.watermark_us)
        self.segments = NameCodes(self._retire_after_us, lambda: self.watermark_us)

    def __len__(self) -> int:
        return len(self.arms) + len(self.segments)

    def within_limit(self, slates: Slates, arms: Sightings, sighting: Ints) -> Mask:
        """Which slates have a place for every arm. The other two are their `arm_sightings`."""
        fits, is_new = np.ones(len(slates), bool), ~self.arms.are_live(arms.scope, arms.name)
        if not is_new.any():
            return fits
        new, rows = arms[is_new], np.flatnonzero(is_new[sighting])
        which, slate = (np.cumsum(is_new) - 1)[sighting[rows]], slates.row_of_trial()[rows]

        def admission(is_live: Mask, live: Ints) -> Mask:
            room = self._limits.arms_per_experiment - live
            return admit(new.scope.codes, is_live, room, which, slate)

        has_place = self._census(
            new, self.watermark_us - self._retire_after_us(new.scope), admission
        )
        fits[slate[~has_place[which]]] = False
        return fits

    def enter_arms(self, arms: Sightings, has_place: bool) -> Ints:
        return self.arms.enter(arms.scope, arms.name, arms.last_seen_us, has_place).astype(np.int32)

    def enter_segments(self, slates: Slates) -> tuple[Labels, Ints]:
        """A segment past the limit is entered as none, so its trials still count for their arms."""
        seen, sighting = sightings(slates.experiment, slates.segment, slates.ts_us)
        self.segments.enter(seen.scope, Labels.blank(len(seen)), seen.last_seen_us)
        if not (is_live := self.segments.are_live(seen.scope, seen.name)).all():
            # "", for no segment, takes one more place.
            room = self._limits.segments_per_experiment + 1 - self.segments.live_in(seen.scope)
            has_place = admit(seen.scope.codes, is_live, room, sighting, np.arange(len(slates)))
            names = Labels.of([*seen.name.names, ""])
            seen = replace(seen, name=names[np.where(has_place, seen.name.codes, -1)])
        codes = self.segments.enter(seen.scope, seen.name, seen.last_seen_us)
        return seen.name[sighting], codes[sighting]

    def prune(self, unused_before_us: int) -> tuple[Ints, Ints]:
        """Returns the new code of each arm, and of each segment."""
        most = self._limits.experiments
        return self.arms.prune(unused_before_us, most), self.segments.prune(unused_before_us, most)

    def _own_census(self, new: Sightings, _live_since_us: Ints, admission: Admission) -> Mask:
        return admission(np.zeros(len(new), bool), self.arms.live_in(new.scope))

    def _retire_after_us(self, experiment: Labels) -> Ints:
        used = experiment.trimmed()
        sections = map(self._settings.experiment, used.names)
        return np.array([duration_us(own.retire_after) for own in sections], np.int64)[used.codes]
