import json

import numpy as np
import pytest

from bandit_worker.clock import SECOND_US
from bandit_worker.events.advice import log_places, log_relevances
from bandit_worker.events.columns import Impressions
from bandit_worker.events.context import INTERCEPT, features
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.evidence import PAUSED_COHORT, VIEWER_GROUPS
from bandit_worker.events.records import Records
from bandit_worker.settings.loading import validate_settings
from tests.support.traffic import T0, click, encoded, impression

RECORD_S = T0 + 1000


def singly(events):
    return events.singly() if isinstance(events, Impressions) else events


def decode(events, role="impressions", **settings):
    records = Records.of(encoded(events), 0, RECORD_S * SECOND_US)
    decoded = getattr(Decoder(validate_settings(settings)), role)(records)
    return singly(decoded.events), decoded.refusals


def bad(**fields):
    return impression("bad") | fields


BAD = [
    (None, "unreadable", "empty"),
    (b"", "unreadable", "empty"),
    (b"not json", "unreadable", "malformed"),
    (b'{"impression_id": 1, "arm": "\xff"}', "invalid", "UTF-8"),
    (b'{"impression_id": 1, "arm": "\\ud800"}', "invalid", "half a surrogate pair"),
    (b'{"impression_id": 1, "arm": "\\udc00"}', "invalid", "half a surrogate pair"),
    (b"shop\tweb\t2025-06-01 12:00:00\tpage_view", "unreadable", "tab-separated"),
    ('{"impression_id": 1, "arm": "a"}'.encode("utf-16"), "unreadable", "byte-order mark"),
    (b'{"impression_id": NaN, "arm": "a"}', "invalid", "impression_id"),
    (b'{"impression_id": 1, "arm": "a", "x": ' + b"[" * 100_000, "unreadable", "nested"),
    (b"[1, 2]", "invalid", "object"),
    (bad(impression_id=None), "invalid", "impression_id"),
    (bad(impression_id=""), "invalid", "impression_id"),
    (bad(impression_id=1.5), "invalid", "impression_id"),
    (bad(impression_id="a\0b"), "invalid", "NUL"),
    (bad(impression_id="é" * 129), "over_limit", "limits.id_bytes"),
    (bad(arm=None), "invalid", "arm"),
    (bad(arm=True), "invalid", "arm"),
    (bad(arm="a\0"), "invalid", "NUL"),
    (bad(arm=10**300), "over_limit", "limits.id_bytes"),
    (bad(ts="yesterday"), "invalid", "ts"),
    (bad(ts="2023-02-30T00:00:00Z"), "invalid", "ts"),
    (bad(ts=-1), "invalid", "ts"),
    (bad(ts=T0 * 10**12), "invalid", "ts"),
    (bad(ts="20231114"), "invalid", "ts"),
    (bad(ts="2023-11-14"), "invalid", "ts"),
    (bad(ts="01/02/2023 10:00"), "invalid", "ts"),
    (bad(ts="2023-11-14T22:13:20[Europe/Oslo]"), "invalid", "ts"),
    (bad(arm=2.0**53), "invalid", "too large to be exact"),
    (bad(arm=["a", "b"]), "invalid", "several values"),
]
BAD_IMPRESSIONS = [
    (bad(arm=None, arms=[]), "invalid", "arm"),
    (bad(arms="ab"), "invalid", "arms"),
    (bad(arms=["a", True]), "invalid", "arms"),
    (bad(arms=["a", "x" * 257]), "over_limit", "limits.id_bytes"),
    (bad(arms=list(range(1001))), "over_limit", "limits.arms_per_impression"),
    (bad(arms=["a", "b"], positions=[1]), "invalid", "differ in length"),
    (bad(arms=["a", "b"], propensities=[0.1, 0.2, 0.3]), "invalid", "differ in length"),
    (bad(position=-1), "invalid", "position"),
    (bad(experiment={}), "invalid", "experiment"),
    (bad(segment="\0"), "invalid", "NUL"),
    (bad(context=[1]), "invalid", "context"),
]


@pytest.mark.parametrize(
    ("value", "reason", "cause"), BAD + BAD_IMPRESSIONS, ids=lambda v: str(v)[:60]
)
def test_bad_impression_is_refused_with_its_cause_and_its_neighbours_are_kept(value, reason, cause):
    last = impression(2, ["y", "z"], 2, positions=[7, 8])
    trials, refusals = decode([impression(1, "x", 1), value, last])
    assert list(refusals) == [1]
    assert refusals[1].reason == reason
    assert cause in refusals[1].detail
    assert trials.arm.tolist() == ["x", "y", "z"]
    assert trials.position.tolist() == [0, 7, 8]
    assert (trials.ts_us // SECOND_US - T0).tolist() == [1, 2, 2]


@pytest.mark.parametrize(("value", "reason", "cause"), BAD, ids=lambda v: str(v)[:60])
def test_bad_click_is_refused_with_its_cause_and_its_neighbours_are_kept(value, reason, cause):
    clicks, refusals = decode([click(1), value, click(2)], "clicks")
    assert (list(refusals), refusals[1].reason) == ([1], reason)
    assert cause in refusals[1].detail
    assert clicks.offset.tolist() == [0, 2]


@pytest.mark.parametrize("role", ["impressions", "clicks"])
def test_batch_may_hold_nothing_but_bad_messages(role):
    columns, refusals = decode([b"x", b"{}"], role)
    assert (len(columns), list(refusals)) == (0, [0, 1])


@pytest.mark.parametrize(
    ("ts", "seconds"),
    [
        (T0, T0),
        (T0 + 0.25, T0 + 0.25),
        (T0 * 1000 + 250, T0 + 0.25),
        ("2023-11-14T22:13:20Z", T0),
        ("2023-11-14T22:13:20.25", T0 + 0.25),
        ("2023-11-15 00:13:20+02:00", T0),
        (None, RECORD_S),
        (0, RECORD_S),
        ("0", RECORD_S),
        ("", RECORD_S),
        (float("nan"), RECORD_S),
        (RECORD_S + 300, RECORD_S + 300),
        (RECORD_S + 301, RECORD_S),
        ("9999-01-01T00:00:00Z", RECORD_S),
    ],
)
def test_time_is_read_in_each_spelling_and_never_far_past_the_record(ts, seconds):
    trials, _ = decode([impression(1) | {"ts": ts}, impression(2)])
    assert trials.ts_us.tolist() == [seconds * SECOND_US, T0 * SECOND_US]


def test_null_means_absent_and_unknown_fields_are_ignored():
    nulls = dict.fromkeys(["experiment", "arms", "positions", "segment", "context", "user"])
    trials, refusals = decode([impression(1, extra={"deep": [1]}, **nulls)])
    assert not refusals
    assert (trials.experiment.tolist(), trials.segment.tolist()) == (["default"], [""])


@pytest.mark.parametrize(
    "unusable", [["x"], {"city": "Oslo"}, None, "x" * 5000, 10**400], ids=lambda v: str(v)[:9]
)
def test_trial_counts_under_any_policy_and_keeps_what_is_usable_of_its_context(unusable):
    contexts = [{"odd": unusable}, {"odd": unusable, "visits": 3, "os": "ios"}]
    events = [impression(n, context=c, experiment=e) for e in "xy" for n, c in enumerate(contexts)]
    trials, refusals = decode(events, experiments={"x": {"policy": "ucb1"}})
    assert refusals == {}
    kept = [features(json.loads(text or "{}")) for text in trials.context.tolist()]
    assert kept == [{INTERCEPT: 1}] * 3 + [{INTERCEPT: 1, "visits": 3, "os=ios": 1}]
    assert max(map(len, trials.context.names)) <= 4096


@pytest.mark.parametrize(("most", "kept"), [(17, '{"a":"x","b":"y"}'), (16, '{"a":"x"}'), (8, "")])
def test_context_is_kept_within_its_limit(most, kept):
    event = impression(1, context={"long": "zz", "a": "x", "b": "y"})
    trials, _ = decode([event], defaults={"policy": "linucb"}, limits={"context_bytes": most})
    assert trials.context.tolist() == [kept]


def test_viewer_stays_in_one_cohort_and_the_holdout_has_its_own():
    policies = ["thompson", None, "holdout", "paused"]
    trials, _ = decode([impression(n, user=7, policy=policy) for n, policy in enumerate(policies)])
    group = trials.cohort[0]
    assert trials.cohort.tolist() == [group, group, group + VIEWER_GROUPS, PAUSED_COHORT]


def test_own_field_names_are_read_nested_and_from_lists_of_objects():
    names = {"impression_id": "request.id", "arms": "items.sku", "experiment": "page.name"}
    event = {
        "request": {"id": 1},
        "items": [{"sku": "x"}, {"sku": 2}],
        "page.name": "home",
        "ts": T0,
    }
    trials, refusals = decode([event, {"request": 5}], fields={"impression": names})
    assert trials.arm.tolist() == ["x", "2"]
    assert trials.experiment.tolist() == ["home", "home"]
    assert "impression_id" in refusals[1].detail


def test_one_of_our_names_may_mean_something_else_in_their_events():
    names = {"impression_id": "session", "arm": "item", "ts": "position"}
    event = {"session": 1, "item": "x", "position": T0, "arms": {"left": 1}, "ts": "soon"}
    trials, refusals = decode([event], fields={"impression": names})
    assert (refusals, trials.arm.tolist(), trials.position.tolist()) == ({}, ["x"], [0])


@pytest.mark.parametrize(
    ("names", "theirs", "segment", "arm"),
    [
        ({"segment": "context.country"}, {"context": {"country": "de"}}, "de", "a"),
        ({"segment": "context.country"}, {"context": {"country": "de"}, "segment": 1}, "de", "a"),
        ({"segment": "context.country"}, {"context.country": "de"}, "de", "a"),
        ({"segment": "context.country"}, {"segment": "fr"}, "fr", "a"),
        ({"segment": "context.country", "user": "uid"}, {"context": {"country": "de"}}, "de", "a"),
        ({"segment": "user.plan"}, {"user": {"plan": "pro"}}, "pro", "a"),
        ({"segment": "user.plan"}, {"user": {}}, "", "a"),
        ({"arms": "arms.sku"}, {"arms": [{"sku": "x"}]}, "", "x"),
        ({"arms": "arms.sku"}, {"arms": ["x"]}, "", "x"),
        ({"arm": "context.sku"}, {"context": {"sku": "x"}, "arms": ["y"]}, "", "x"),
        ({"impression_id": "id", "arm": "context.sku"}, {"context": {"sku": "x"}}, "", "a"),
    ],
    ids=str,
)
def test_path_that_begins_with_one_of_our_names_is_followed(names, theirs, segment, arm):
    trials, refusals = decode([impression(1) | theirs], fields={"impression": names})
    assert (refusals, trials.segment.tolist(), trials.arm.tolist()) == ({}, [segment], [arm])


def test_context_that_a_path_reaches_into_is_still_read():
    fields = {"impression": {"segment": "context.os"}}
    event = impression(1, context={"os": "ios"})
    trials, _ = decode([event], fields=fields, defaults={"policy": "linucb"})
    assert (trials.segment.tolist(), trials.context.tolist()) == (["ios"], ['{"os":"ios"}'])


def test_events_in_our_own_names_still_count_under_a_mapping_and_errors_name_theirs():
    fields = {"impression": {"impression_id": "meta.id", "arms": "items", "ts": "meta.at"}}
    theirs = {"meta": {"id": 2, "at": "soon"}, "items": ["y"]}
    trials, refusals = decode([impression(1, ["x"]), theirs], fields=fields)
    assert (trials.arm.tolist(), trials.ts_us.tolist()) == (["x"], [T0 * SECOND_US])
    assert "(read from `meta.at`) is not a time; send RFC 3339 text" in refusals[1].detail


def test_advice_is_read_from_our_names_or_a_teams():
    ours, _ = decode([impression(1, ["a", "b"], candidate_ranks=[4, None], relevances=[2, 0.5])])
    names = {"arms": "items.id", "candidate_ranks": "items.from", "relevances": "items.score"}
    items = [{"id": "a", "from": "4", "score": 2}, {"id": "b", "score": 0.5}]
    theirs, _ = decode([{"impression_id": 1, "items": items}], fields={"impression": names})
    for trials in (ours, theirs):
        assert np.exp(log_places(trials.rank)) == pytest.approx([5, 1])
        assert np.exp(log_relevances(trials.relevance)) == pytest.approx([2, 0.5], rel=1e-3)


@pytest.mark.parametrize("field", ["relevance", "relevances", "candidate_rank", "candidate_ranks"])
@pytest.mark.parametrize("value", ["high", {"a": 1}, -1, [-1], [1, 2, 3], [[1, 2]], [10**400]])
def test_unusable_advice_refuses_no_trial(field, value):
    trials, refusals = decode([impression(1, ["a"], **{field: value})])
    assert (refusals, trials.rank.tolist(), trials.relevance.tolist()) == ({}, [0], [0])


@pytest.mark.parametrize(("mapped", "kept"), [({}, ""), ({"context": "context"}, '{"ip":"1.2"}')])
def test_teams_own_context_is_kept_only_once_mapped_and_a_rankers_always(mapped, kept):
    theirs = {"request": 1, "arms": ["a"], "context": {"ip": "1.2"}}
    ours = impression(2, context={"os": "ios"}, bandit_event="impression")
    trials, _ = decode([theirs, ours], fields={"impression": {"impression_id": "request"} | mapped})
    assert trials.context.tolist() == [kept, '{"os":"ios"}']
