"""`[where]`, queries in `[fields]`, and the spellings that teams really send."""

import json
import random
from typing import get_args

import pytest

from bandit_worker import Learner, Ranker
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.fields import OUR_NAMES
from bandit_worker.events.records import Records
from bandit_worker.join import forgetting
from bandit_worker.join.changes import Outcome
from bandit_worker.logs.trials import read_log
from bandit_worker.settings.events import ClickField, ImpressionField
from bandit_worker.settings.loading import validate_settings
from tests.events.test_decoding import decode, singly
from tests.support.counting import World
from tests.support.traffic import T0, click, encoded, impression

WHERE = {
    "all": "!matches(agent, '(?i)bot') && env == 'live'",
    "impression": "event.name == 'list'",
    "click": "event.name == 'pick'",
}
FIELDS = {
    "impression": {"impression_id": "view", "arms": "item.id", "experiment": {"query": "'home'"}},
    "click": {"impression_id": "view", "arm": "item"},
}
MIXED = {"kafka": {"impressions": "all", "clicks": "all"}, "where": WHERE, "fields": FIELDS}
LIST = {"event": {"name": "list"}, "env": "live", "view": 1, "item": [{"id": "a"}], "ts": T0}
PICK = {"event": {"name": "pick"}, "env": "live", "view": 1, "item": "a", "ts": T0}


def mixed(events, **settings):
    world = World(**MIXED | settings)
    world.worker().feed(events)
    return world


def test_what_is_not_chosen_is_skipped_whatever_its_shape_and_counted_once():
    others = [b"", b"null", b"[1]", b'"text"', {}, {"event": "list"}, {"event": [{"name": "list"}]}]
    others += [PICK | {"event": {"name": "remove"}}, LIST | {"view": 2, "agent": "PriceBot"}]
    world = mixed([LIST, *others, PICK])
    assert (world.totals, world.refused) == ({("home", "a"): (1, 1)}, [])
    assert world.outcomes[Outcome.MESSAGE_SKIPPED] == len(others)


def test_bad_message_of_a_mixed_topic_is_one_dead_letter():
    bad = [b"not JSON", LIST | {"view": None}, PICK | {"item": 1.5}]
    assert [event for event, _ in mixed(bad).refused] == bad
    for kafka in (MIXED["kafka"], {}):
        learner = Learner(validate_settings(MIXED | {"kafka": kafka}))
        assert [value for value, _ in learner.observe(encoded(bad), encoded(bad))] == encoded(bad)


def test_skips_of_a_click_topic_are_not_counted_again_after_a_restart():
    world = World(where={"click": "real"})
    world.worker().feed([impression(1)], [click("waits", real=True), click(1)])
    world.worker().feed()
    assert world.totals == {("default", "a"): (1, 0)}
    assert world.outcomes[Outcome.MESSAGE_SKIPPED] == 1


def test_event_on_which_a_query_fails_is_skipped_by_where_and_refused_by_fields():
    where = {"all": "contains(tags, 'live')"}
    fields = {"impression": {"impression_id": {"query": "join('/', [page, list])"}}}
    good = {"tags": ["live"], "page": "p", "list": "l", "arm": "a"}
    events = [good | {"tags": None}, good | {"list": None}, good]
    trials, refusals = decode(events, where=where, fields=fields)
    assert (trials.offset.tolist(), list(refusals)) == ([2], [1])
    assert "join() was given null" in refusals[1].detail


@pytest.mark.parametrize("by", ["impression_id", "user"])
def test_what_ranker_builds_counts_under_any_where_and_fields(by):
    ranking = Ranker().rank("search", ["b"], user="ada")
    world = mixed([ranking.impression(ts=T0), ranking.click("b", ts=T0)], join={"by": by})
    assert (world.totals, world.refused) == ({("search", "b"): (1, 1)}, [])


def test_where_all_holds_for_a_ranker_event_that_has_the_fields_it_reads():
    people = [{"agent": "PriceBot", "env": "live"}, {"agent": "Browser", "env": "live"}]
    events = [Ranker().rank("search", ["b"]).impression(ts=T0) | who for who in people]
    assert mixed(events).totals == {("search", "b"): (1, 0)}


def test_constant_holds_for_their_event_though_it_lacks_every_mapped_field():
    fields = {"impression": {"experiment": {"query": "page || 'home'"}, "user": "uid"}}
    trials, _ = decode([impression(1), impression(2, page="cart")], fields=fields)
    assert trials.experiment.tolist() == ["home", "cart"]


def test_partition_that_never_rests_and_holds_no_event_does_not_stop_the_forgetting(monkeypatch):
    monkeypatch.setattr(forgetting, "_LITTLE", 0)
    worker = (world := World(2, 2, **MIXED)).worker()
    for hour in range(6):
        events = [
            e | {"view": f"{hour}-{n}", "ts": T0 + 3600 * hour}
            for n in range(9)
            for e in (LIST, PICK)
        ]
        for topic in (world.impressions, world.clicks):
            topic[0] += events
        worker.read()
        for topic in (world.impressions, world.clicks):
            topic[1].append({"event": "page"})
        world.now_s += 20
        worker.commit()
    assert world.totals == {("home", "a"): (54, 54)}
    assert worker.share.join.trials.count() < 54


def test_items_without_an_arm_are_passed_over_and_a_missing_position_is_the_index():
    fields = {"impression": {"arms": "items.id", "positions": "items.slot"}}
    items = [{"id": "a"}, {"banner": 1}, {"id": ""}, {"id": 42.0, "slot": "7"}, {"id": ["b"]}]
    events = [{"impression_id": 1, "items": items}, {"impression_id": 2, "items": items[1:3]}]
    trials, refusals = decode(events, fields=fields)
    assert (trials.arm.tolist(), trials.position.tolist()) == (["a", "42", "b"], [0, 7, 4])
    assert "`arms` (read from `items.id`) is missing" in refusals[1].detail


def test_under_a_mapping_our_names_with_another_type_are_the_teams_own():
    theirs = {"user": {"id": 1}, "version": 1.2, "context": "cart", "position": "top", "ts": {}}
    assert decode([impression(1) | theirs])[1]
    trials, refusals = decode([impression(1) | theirs], fields={"click": {"arm": "sku"}})
    assert (len(trials), refusals) == (1, {})


@pytest.mark.parametrize("policy", ["thompson", "linucb"])
@pytest.mark.parametrize("fields", [{}, {"impression": {"user": "uid"}}])
@pytest.mark.parametrize(
    ("start", "odd"),
    [(b"\xef\xbb\xbf", b"1"), (b"", b"NaN"), (b"", b"-Infinity"), (b"", b"1e999"),
     (b"", b'"cut \\ud83d"'), (b"", b'"caf\xe9"')],
)  # fmt: skip
def test_what_lax_writers_send_counts(start, odd, fields, policy):
    value = start + b'{"impression_id": 1, "arm": "a", "title": %b, "context": {"x": %b}}' % (
        odd,
        odd,
    )
    trials, refusals = decode([value], fields=fields, defaults={"policy": policy})
    assert (len(trials), refusals) == (1, {})


@pytest.mark.parametrize(
    "ts",
    [
        *(T0 * 1000**n for n in range(4)),
        *(str(T0 * 1000**n) for n in range(4)),
        "1.7E9",
        *(f"2023-11-14 22:13:20{zone}" for zone in ("", " UTC", "+00", ".000 +0000 UTC", " GMT")),
        *(f"2023-11-14T22:13:20{zone}" for zone in ("Z[UTC]", "z", ".000000000Z", "[UTC]")),
        "2023-11-14T23:13:20+01:00[Europe/Oslo]",
        "2023/11/14 22:13:20",
        "14 Nov 2023 22:13:20",
        "November 14, 2023 10:13:20 PM",
    ],
)
def test_events_and_log_files_read_the_same_times(ts, tmp_path):
    (path := tmp_path / "log.jsonl").write_text(json.dumps({"arm": "a", "click": 0, "ts": ts}))
    trials, _ = decode([impression(1) | {"ts": ts}])
    assert trials.ts_us.tolist() == read_log(path)["ts"].dt.epoch("us").to_list() == [T0 * 10**6]


def test_log_file_whose_times_are_all_0_has_none(tmp_path):
    (path := tmp_path / "log.csv").write_text("arm,click,ts\na,0,0\nb,1,0\n")
    assert "ts" not in read_log(path)


ODD = [
    None, True, 0, 1, 2.0, 1.5, -1, 10**30, "", "a", "7", "\0", T0, "2023-11-14T22:13:20Z", [],
    [None], ["a"], ["a", "b"], [0, 1], [[1], ["b"]], {}, {"id": "a"}, [{"id": 1, "at": 0}, {}],
    [{"id": "b"}, 3],
]  # fmt: skip
NAMES = [*sorted(OUR_NAMES), "item", "view"]


def rows(decoded):
    columns = {n: c.tolist() for n, c in singly(decoded.events).columns().items() if n != "offset"}
    return list(zip(*columns.values(), strict=True)), [
        why for _, why in sorted(decoded.refusals.items())
    ]


@pytest.mark.parametrize("seed", range(20))
def test_what_becomes_of_a_message_does_not_depend_on_its_batch(seed, monkeypatch):
    monkeypatch.setattr("bandit_worker.events.parser._PART_BYTES", 1 if seed % 2 else 10**6)
    rng, usable = random.Random(seed), 0
    sources = ["item", "item.id", "item.at", "view", "user.id", "arms.id", {"query": "view || 'v'"}]
    for _ in range(5):
        fields = {
            kind: {
                name: rng.choice(sources) for name in rng.sample(get_args(names), rng.randrange(3))
            }
            for kind, names in (("impression", ImpressionField), ("click", ClickField))
        }
        where = rng.choice([{}, {"all": "view != 'a'"}])
        decoder = Decoder(validate_settings({"fields": fields, "where": where}))
        base = {"impression_id": 1, "view": 2, "item": {"id": "x", "at": 1}}
        changes = [
            {rng.choice(NAMES): rng.choice(ODD) for _ in range(rng.randrange(3))} for _ in range(30)
        ]
        values = encoded(
            [base | rng.choice([{"arm": "a"}, {"arms": [1, 2], "arm": 1}]) | c for c in changes]
        )
        for decode_ in (decoder.impressions, decoder.clicks):
            batches = [values, [], *([value] for value in values)]
            together, *alone = [rows(decode_(Records.of(b, 0, 2 * T0 * 10**6))) for b in batches]
            assert together == tuple(
                [x for one in side for x in one] for side in zip(*alone, strict=True)
            )
            usable += len(together[0])
    assert usable > 50
