"""Whether the conversions find their clicks, as far as a sample can tell."""

from collections import Counter
from datetime import timedelta

import numpy as np

from bandit_worker.admin.doctor.findings import Finding
from bandit_worker.admin.doctor.sample import Meeting, TopicSampler
from bandit_worker.clock import SECOND_US, duration_us
from bandit_worker.events.columns import Conversions, Impressions
from bandit_worker.events.keys import hash_labels
from bandit_worker.join.changes import Outcome
from bandit_worker.join.conversions.attribution import Attribution
from bandit_worker.join.conversions.memory import Memory
from bandit_worker.join.conversions.rows import MatchedClicks
from bandit_worker.settings import Settings

_ENOUGH_TO_CONVICT = 20  # lines
_FEW_MATCH = 0.05  # most orders of a shop come by other ways than a ranked list


def judge_attribution(meeting: Meeting, sampler: TopicSampler, settings: Settings) -> Finding:
    lines: Conversions = sampler.samples["conversions"].events
    shown, clicks = sampler.impressions, meeting.matched
    if not (len(lines) and clicks):
        return Finding("skipped", "needs both credited clicks and conversions")
    from_us, window_us = int(clicks.ts_us.min()), duration_us(settings.join.conversion_window)
    lines = lines[(lines.ts_us >= from_us) & (lines.ts_us <= clicks.ts_us.max() + window_us)]
    if not len(lines):
        return Finding("warning", "cannot tell, since the samples cover different times")

    attribution, outcomes = Attribution(settings.join, Memory()), Counter[Outcome]()
    attribution.step(attribution.to_remember(clicks), attribution.lines_of(lines), outcomes)
    matched = outcomes[Outcome.CONVERSION_CREDITED]
    judged = matched + outcomes[Outcome.CONVERSION_WITHOUT_CLICK]
    causes = _unknown_ids(lines, shown.events, clicks)
    details = causes + _unused_values(lines, settings)
    if not causes and matched < _FEW_MATCH * judged:
        details.append("check that their `user` and `arms` are the ids that the impressions have")
    is_doubtful = bool(details) or matched < _FEW_MATCH * judged
    if (reach_us := shown.newest_us - from_us) < window_us and shown.whole_from_us > 0:
        reach = timedelta(seconds=max(reach_us, 0) // SECOND_US)
        details.append(f"the sample has only {reach} of clicks, so more will match: raise --sample")
    is_goal = any(section.goal != "clicks" for section in settings.sections)
    hopeless = is_goal and causes and not matched and judged >= _ENOUGH_TO_CONVICT
    return Finding(
        "failed" if hopeless else "warning" if is_doubtful else "ok",
        f"{matched:,} of {judged:,} conversions find their click ({matched / judged:.1%})",
        details,
        {"conversions": judged, "matched": matched, "matched_share": matched / judged},
    )


def _unknown_ids(lines: Conversions, shown: Impressions, clicks: MatchedClicks) -> list[str]:
    users, causes = np.append(shown.user, clicks.user), []
    knows_user = np.isin(lines.user, users[users != 0])
    if not (knows_user.any() or np.isin(lines.impression, shown.impression).any()):
        if lines.user.any() and not users.any():
            causes.append("no impression or click has a `user`: map it under [fields.impression]")
        else:
            causes.append(
                "none has the `user` or `impression_id` of any impression: map the same id"
            )
    if lines.arm.all() and not np.isin(lines.arm, hash_labels(shown.arm)).any():
        causes.append("none names an arm that is shown: map the id that the lists have")
    return causes


def _unused_values(lines: Conversions, settings: Settings) -> list[str]:
    """Quantities alone give small whole numbers."""
    looks_counted = (lines.value % 1 == 0).all() and np.median(lines.value) <= 2
    if looks_counted and any(section.goal == "value" for section in settings.sections):
        return ["the goal is value, but each item seems to count as 1, the default: map `values`"]
    return []
