"""Whether the messages can be read, are chosen, and have the fields that are mapped."""

import re
from collections.abc import Mapping
from typing import Any

from bandit_worker.admin.doctor.findings import Finding
from bandit_worker.admin.doctor.messages import BOTH, DEEPEST_FIELD, Messages
from bandit_worker.admin.doctor.sample import TopicSample, TopicSampler
from bandit_worker.events.decoder import KINDS
from bandit_worker.queries.compiler import compile_query
from bandit_worker.queries.shape import Shape
from bandit_worker.settings import Settings

_COMMONEST_REASONS = 3
_NAMED_FIELDS = 30
_LONGEST_TEXT = 80
_EXAMPLES = {
    **dict.fromkeys(["impression", "click"], 'impression_id = "request_id"'),
    "conversion": 'conversion_id = "order_id"',
}
_STRAY_SHARE = 0.01  # so few that lack a field are bad events, and no sign of a wrong name


def describe_formats(topics: Mapping[str, Messages]) -> Finding:
    lines = []
    for topic, messages in topics.items():
        shares = [
            f"{name} ({n / messages.count:.1%})" for name, n in messages.formats.most_common()
        ]
        lines.append(f"{topic} holds {' and '.join(shares) or 'nothing'}")
    figures = {topic: dict(messages.formats) for topic, messages in topics.items()}
    return Finding("ok", "; ".join(lines), figures=figures)


def judge_where(sampler: TopicSampler, settings: Settings) -> Finding:
    kafka, finding = settings.kafka, Finding("ok", "the share of messages that each query chooses")
    shown = sampler.impressions.messages
    rows: list[tuple[str, str, Messages]] = [
        (KINDS[role], kafka.inputs[role], sample.messages)
        for role, sample in sampler.samples.items()
    ]
    rows += [("all", topic, messages) for topic, messages in {t: m for _, t, m in rows}.items()]
    for key, topic, messages in rows:
        if (query := getattr(settings.where, key)) and messages.count:
            count, share = messages.chosen[key], messages.chosen[key] / messages.count
            finding.details.append(
                f"where.{key}: {count:,} of {messages.count:,} in {topic} ({share:.1%})"
            )
            finding.figures.setdefault(key, {})[topic] = share
            compile_query(query, shape := Shape())
            if absent := ", ".join(sorted(messages.never_seen.intersection(shape.paths()))):
                finding.details.append(f"where.{key} reads {absent}, which no message has")
                if "||" not in query:  # or it may only be one of several places
                    finding.status = "warning"
            if not count:
                finding.status, finding.summary = "warning", f"where.{key} chooses no message"
    if kafka.mixed and (both := shown.chosen[BOTH]):
        finding.status = "warning"
        finding.summary = f"{both:,} messages are chosen both as an impression and as a click"
    return finding if finding.details else Finding("ok", "no message is filtered")


def judge_parsing(sample: TopicSample[Any], section: str, mapped: Mapping[Any, object]) -> Finding:
    if not sample.messages.count:
        return Finding("warning", "the topic is empty so far", figures={"messages": 0})
    seen_fields = sample.messages.fields
    fields = [name[:_LONGEST_TEXT] for name, _ in seen_fields.most_common(_NAMED_FIELDS)]
    if not sample.chosen:
        return Finding(
            "failed" if section == "impression" else "warning",  # a small sample may lack clicks
            f"`where` chooses none of the latest {sample.messages.count:,} messages",
            [f"they have the fields: {', '.join(fields)}"],
            {"messages": 0, "fields": fields},
        )
    share, commonest = (
        sample.usable / sample.chosen,
        sample.refused.most_common(_COMMONEST_REASONS),
    )
    details = [f"{count:,} {why.reason}: {why.detail}" for why, count in commonest]
    for ours, theirs in mapped.items() if seen_fields else ():
        if isinstance(theirs, str) and not any(_overlap(theirs, seen) for seen in seen_fields):
            details.append(f"fields.{section}.{ours} names `{theirs}`, which no event has")
            if re.search(r"[][|(]", theirs):
                details.append('a path has only dots; for JMESPath, write { query = "..." }')
    missing = sum(count for why, count in sample.refused.items() if "is missing" in why.detail)
    lacks_fields = len(details) > len(commonest) or missing > _STRAY_SHARE * sample.chosen
    if lacks_fields:
        details.append(f"the events have the fields: {', '.join(fields)}")
        details.append(f"name yours under [fields.{section}], as in {_EXAMPLES[section]}")
    return Finding(
        "failed" if not sample.usable else "warning" if details else "ok",
        f"{sample.usable:,} of the latest {sample.chosen:,} messages can be used ({share:.1%})",
        details,
        {
            "messages": sample.chosen,
            "usable": sample.usable,
            "usable_share": share,
            "refused": [{**why._asdict(), "count": count} for why, count in commonest],
            "fields": fields,
        },
    )


def _overlap(path: str, other: str) -> bool:
    """Whether one lies within the other. Fields are listed only to some depth."""
    deep = other.count(".") + 1 >= DEEPEST_FIELD and path.startswith(f"{other}.")
    return deep or f"{other}.".startswith(f"{path}.")
