"""Evidence on its way into a model.

Absorbing costs far more per experiment than per trial. So where many are busy, each one's evidence
gathers here until its turn, and is then absorbed in one go.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Labels, Mask
from bandit_worker.events.evidence import Converted, Evidence, Trials
from bandit_worker.learning.model import Model

_FEW_EXPERIMENTS = 20
_MOST_HELD_TRIALS = 200_000


class Intake:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._held: Evidence | None = None

    def add(self, evidence: Evidence) -> None:
        if self._held and _kind(self._held) != _kind(evidence):
            self.release()
        self._held = _joined(self._held, evidence) if self._held else evidence
        if len(self._held.shown) > _MOST_HELD_TRIALS or len(self.waiting()) <= _FEW_EXPERIMENTS:
            self.release()

    def waiting(self) -> Mapping[str, None]:
        """The experiments that have evidence here."""
        return _experiments_in(self._held) if self._held else {}

    def release(self, experiments: Collection[str] | None = None) -> None:
        """Has the model absorb the evidence of these, or of all."""
        held, self._held = self._held, None
        if held is None:
            return
        if experiments is not None and (others := _experiments_in(held).keys() - experiments):
            self._held, held = _only(held, others), _only(held, set(experiments))
        self._model.absorb(held)


def _experiments_in(evidence: Evidence) -> dict[str, None]:
    tables = (evidence.shown, evidence.clicked, evidence.converted)
    return {name: None for own in tables if own for name in own.experiment.trimmed().names}


def _kind(evidence: Evidence) -> tuple[bool, bool]:
    return evidence.settled, evidence.converted is None


def _joined(first: Evidence, second: Evidence) -> Evidence:
    converted = [own for own in (first.converted, second.converted) if own is not None]
    return Evidence(
        shown=Trials.concatenate([first.shown, second.shown]),
        clicked=Trials.concatenate([first.clicked, second.clicked]),
        delay_us=np.concatenate([first.delay_us, second.delay_us]),
        watermark_us=max(first.watermark_us, second.watermark_us),
        settled=first.settled,
        lead_us=max(first.lead_us, second.lead_us),
        converted=Converted.concatenate(converted) if converted else None,
    )


def _only(evidence: Evidence, experiments: Collection[str]) -> Evidence:
    def own(labels: Labels) -> Mask:
        return np.array([name in experiments for name in labels.names], bool)[labels.codes]

    shown, converted, clicks = evidence.shown, evidence.converted, own(evidence.clicked.experiment)
    return replace(
        evidence,
        shown=shown[own(shown.experiment)].trimmed(),
        clicked=evidence.clicked[clicks].trimmed(),
        delay_us=evidence.delay_us[clicks],
        converted=converted and converted[own(converted.experiment)].trimmed(),
    )
