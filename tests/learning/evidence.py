"""Evidence written by hand, as the join would give it."""

import numpy as np

from bandit_worker.arrays import Labels
from bandit_worker.clock import LONG_AGO_US, SECOND_US
from bandit_worker.events.advice import rank_codes, relevance_codes
from bandit_worker.events.evidence import Evidence, Trials
from bandit_worker.learning.model import Model
from bandit_worker.settings.loading import validate_settings

START = 1_750_000_000
HOUR, DAY = 3600, 86_400


def model_with(**defaults):
    return Model(validate_settings({"defaults": defaults}), seed=0)


def to_us(seconds):
    return np.round((START + np.asarray(seconds, float)) * SECOND_US).astype(np.int64)


def trials(
    arm,
    at=0.0,
    position=0,
    segment="",
    context="",
    cohort=0,
    experiment="home",
    viewer=0,
    rank=np.nan,
    relevance=np.nan,
):
    """One row for each `arm`. Other columns may be one value for all. Times are seconds."""
    size = len(arm)

    def labels(texts):
        return Labels.of([texts] * size if isinstance(texts, str) else [str(t) for t in texts])

    return Trials(
        experiment=labels(experiment),
        arm=labels(arm),
        segment=labels(segment),
        context=labels(context),
        position=np.broadcast_to(position, size).astype(np.int16),
        ts_us=np.broadcast_to(to_us(at), size).copy(),
        cohort=np.broadcast_to(cohort, size).astype(np.uint8),
        viewer=np.broadcast_to(viewer, size).astype(np.uint32),
        rank=rank_codes(np.broadcast_to(1.0 * rank, size)),
        relevance=relevance_codes(np.broadcast_to(relevance, size)),
    )


def evidence(shown, clicked=False, delay=0.0, settled=False):
    """`clicked` and `delay` have one entry for each row of `shown`, or one for all."""
    clicked = np.broadcast_to(clicked, len(shown))
    delay_us = np.round(np.broadcast_to(delay, len(shown))[clicked] * SECOND_US).astype(np.int64)
    watermark_us = int(np.sort(shown.ts_us)[-5]) if len(shown) >= 5 else LONG_AGO_US
    return Evidence(shown, shown[clicked], delay_us, watermark_us, settled)


def counted(counts, **columns):
    """Evidence from {arm: (trials, clicks)}."""
    arms = [arm for arm, (shown, _) in counts.items() for _ in range(shown)]
    clicked = np.concatenate([np.arange(shown) < clicks for shown, clicks in counts.values()])
    return evidence(trials(arms, **columns), clicked)


def means(model, experiment="home", **options):
    beliefs = model.beliefs(experiment, **options)
    return dict(zip(beliefs.arms, beliefs.overall.mean.tolist(), strict=True))
