"""What the topics, and a sample of them, say about whether the worker would learn."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandit_worker.admin.doctor.sample import TopicSample
from bandit_worker.arrays import Labels, groups
from bandit_worker.clock import duration_us
from bandit_worker.events.columns import Impressions
from bandit_worker.events.context import LONGEST_NAME, category
from bandit_worker.settings import Settings
from bandit_worker.settings.patterns import name_pattern

Status = Literal["ok", "warning", "failed", "skipped"]

_MOSTLY = 0.9
_NAMED_FEATURES = 24
_NAMED_EXPERIMENTS = 10
_VOUCHING_TRIALS = 20  # this many in a row show what time it is, despite a wrong clock
_HOUR_MS = 3_600_000


@dataclass
class Finding:
    """A check fails only if the worker could not learn."""

    status: Status
    summary: str
    details: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)


def judge_compaction(topic: str, config: Mapping[str, str]) -> Finding:
    harm = "or every Ranker starts by reading all the old rankings"
    if "compact" not in config["cleanup.policy"]:
        return Finding(
            "warning", f"{topic} is not compacted", [f"set cleanup.policy=compact, {harm}"]
        )
    # The newest segment is never compacted, and the lesser of these two closes it.
    closing = [int(config[key]) for key in ("segment.ms", "max.compaction.lag.ms") if key in config]
    waits_ms = {
        "segment.ms": min(closing, default=0),
        "min.compaction.lag.ms": int(config.get("min.compaction.lag.ms", 0)),
    }
    if slow := [key for key, wait_ms in waits_ms.items() if wait_ms >= 24 * _HOUR_MS]:
        summary = f"{topic} may go uncompacted for {max(waits_ms.values()) // _HOUR_MS:,} hours"
        return Finding("warning", summary, [f"set {key}=600000, {harm}" for key in slow])
    return Finding("ok", f"{topic} is compacted")


def judge_times(sample: TopicSample[Impressions], settings: Settings) -> Finding:
    trials, lateness_us, late = sample.events.singly(), duration_us(settings.join.lateness), 0
    for _, rows in groups(trials.partition):
        ts_us = trials.ts_us[rows]
        if len(ts_us) > _VOUCHING_TRIALS:
            vouched_us = sliding_window_view(ts_us[:-1], _VOUCHING_TRIALS).min(axis=1)
            behind_us = np.maximum.accumulate(vouched_us) - ts_us[_VOUCHING_TRIALS:]
            late += int(np.count_nonzero(behind_us > lateness_us))
    undated, details = int(np.count_nonzero(~trials.dated)), []
    if late:
        details.append(f"{late:,} are over join.lateness behind their topic, and may be refused")
    source = settings.fields.impression.get("ts", "ts")
    if undated and (not isinstance(source, str) or source in sample.messages.fields):
        details.append(
            f"{undated:,} lack a `ts`, or are dated over five minutes after their record"
        )
    if details:
        details.append("look at clocks and time zones: a `ts` without a zone is UTC")
    summary = f"{len(trials) - undated:,} of {len(trials):,} trials are taken at their own `ts`"
    return Finding(
        "warning" if details else "ok", summary, details, {"late": late, "undated": undated}
    )


def _features(context: Labels) -> list[str]:
    """The commonest that have a usable value."""
    contexts = (json.loads(text) for text in context.trimmed().names if text)
    names = Counter(name for own in contexts for name in own if category(own[name]) is not None)
    return [name[:LONGEST_NAME] for name, _ in names.most_common(_NAMED_FEATURES)]


def describe_experiments(sample: TopicSample[Impressions], settings: Settings) -> Finding:
    trials = sample.events.singly()[np.unique(sample.events.keys(), return_index=True)[1]]
    names, arms = trials.experiment.names, trials.arm.codes
    largest = sorted(groups(trials.experiment.codes), key=lambda group: -len(group[1]))
    finding = Finding("ok", f"{len(largest):,} in the sample")
    given = {
        "user": trials.viewer > 0,
        "context": ~trials.context.equals(""),
        "candidate_rank": trials.rank > 0,
        "relevance": trials.relevance > 0,
    }
    for code, rows in largest[:_NAMED_EXPERIMENTS]:
        count = len(np.unique(arms[rows]))
        shares = {field: float(has[rows].mean()) for field, has in given.items()}
        shares = {field: share for field, share in shares.items() if share}
        notes = [f"arms: {count:,}", f"shown: {len(rows):,}"]
        notes += [f"with {field}: {share:.0%}" for field, share in shares.items()]
        finding.details.append(f"{names[code]} ({', '.join(notes)})")
        finding.figures[names[code]] = {"arms": count, "shown": len(rows)} | shares
        if features := _features(trials.context[rows]):
            finding.details.append(f"its context has: {', '.join(features)}")
        if settings.experiment(names[code]).sticky and "user" not in shares:
            finding.status = "warning"
            finding.details.append("it is sticky, but has no `user`: pass one, or a `session`")
        if shares.get("relevance", 1) < _MOSTLY:
            finding.status = "warning"
            finding.details.append(
                "a relevance that is not above 0 is absent: for signed scores, log exp(score)"
            )
    sampled = {names[code] for code, _ in largest}
    for name in sorted(settings.experiments.keys() - sampled):
        if not any(map(name_pattern(name).match, sampled)):
            finding.status = "warning"
            finding.details.append(
                f"the settings name experiment {name}, which is not in the sample"
            )
    return finding
