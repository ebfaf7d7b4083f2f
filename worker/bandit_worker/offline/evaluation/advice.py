"""The caller's order and relevance, as far as a log tells them.

A log has them only for the arms that were shown. So a policy learns from each trial's own, but is
offered the same candidates every time: in their mean order, and with their mean relevance.
"""

import numpy as np
import polars as pl

from bandit_worker.arrays import Floats, Ints, sum_by
from bandit_worker.events.advice import no_advice, rank_codes, relevance_codes
from bandit_worker.offline.evaluation.traffic import Traffic


def codes_of_advice(traffic: Traffic, rows: Ints) -> tuple[Ints, Ints]:
    """The rank and the relevance of these trials."""
    rank, relevance, none = traffic.candidate_rank, traffic.relevance, no_advice(len(rows))
    return (
        none if rank is None else rank_codes(_numbers(rank, rows)),
        none if relevance is None else relevance_codes(_numbers(relevance, rows)),
    )


def usual_offer(traffic: Traffic) -> tuple[Ints, Floats | None]:
    """The candidates in order, and their relevance. One that has none logged comes last."""
    candidates, relevance = traffic.candidates, None
    if traffic.candidate_rank is not None:
        rank = _arm_means(traffic, _numbers(traffic.candidate_rank))
        candidates = candidates[np.argsort(rank[candidates], kind="stable")]
    if traffic.relevance is not None:
        logged = _numbers(traffic.relevance)
        logs = _arm_means(traffic, np.log(np.where(logged > 0, logged, np.nan)))[candidates]
        if not np.isnan(logs).all():
            relevance = np.exp(np.nan_to_num(logs, nan=float(np.nanmin(logs))))
    return candidates, relevance


def is_personal(traffic: Traffic) -> bool:
    """Whether an arm's place or relevance differs from one trial to another."""
    for column in (traffic.candidate_rank, traffic.relevance):
        if column is not None:
            numbers = _numbers(column)
            means = _arm_means(traffic, numbers)[traffic.arm.codes]
            if not (np.isnan(numbers) | np.isclose(numbers, means, 1e-3, 0)).all():
                return True
    return False


def _numbers(column: pl.Series, rows: Ints | None = None) -> Floats:
    return (column if rows is None else column.gather(rows)).cast(float).to_numpy()


def _arm_means(traffic: Traffic, numbers: Floats) -> Floats:
    """NaN for an arm that has none."""
    has, arms = ~np.isnan(numbers), len(traffic.arm.names)
    arm = traffic.arm.codes[has]
    counts = np.bincount(arm, minlength=arms)
    return sum_by(arm, numbers[has], arms) / np.where(counts, counts, np.nan)
