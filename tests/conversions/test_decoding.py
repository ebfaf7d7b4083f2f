import json
import math

import pytest

from bandit_worker import BanditError, Learner, Ranker
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.keys import hash_texts
from bandit_worker.events.records import Records
from bandit_worker.settings.loading import validate_settings
from tests.conversions.shop import TOPIC, WHERE
from tests.support.traffic import T0, encoded

NAMES = dict(zip([0, *hash_texts(["a", "b", "7"]).tolist()], [None, "a", "b", "7"], strict=True))
THEIRS = {
    "conversion_id": "id",
    "arms": "items.sku",
    "values": "items.price",
    "quantities": "items.n",
}


def decode(*events, fields=None):
    """Each usable line's arm and value, and the refusals."""
    decoder = Decoder(validate_settings(TOPIC | {"fields": {"conversion": fields or {}}}))
    decoded = decoder.conversions(Records.of(encoded(events), 0, T0 * 10**6))
    lines = zip(decoded.events.arm.tolist(), decoded.events.value.tolist(), strict=True)
    return [(NAMES[arm], value) for arm, value in lines], list(decoded.refusals.values())


def order(**fields):
    return {"conversion_id": 1, "user": "ada", **fields}


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({}, [(None, 1)]),
        ({"arm": 7.0, "value": "19.99"}, [("7", 19.99)]),
        ({"arm": "a", "value": 0}, [("a", 0)]),
        ({"arm": "a", "value": 2, "quantity": 3}, [("a", 6)]),
        ({"arms": ["a", "b"]}, [("a", 1), ("b", 1)]),
        ({"arms": ["a", "b", "a"], "values": [1, 2, 4]}, [("a", 5), ("b", 2)]),
        ({"arms": ["a", None, "b"], "values": [2, 9, None]}, [("a", 2), ("b", 1)]),
        ({"arms": ["a", "b"], "value": 9, "quantities": [1, 5]}, [("a", 4.5), ("b", 4.5)]),
        ({"arms": ["a"], "value": 9, "quantities": [3]}, [("a", 9)]),
        ({"arms": ["a", None], "value": 9}, [("a", 9)]),
        ({"values": [2, 3], "quantities": [2, 1]}, [(None, 7)]),
        ({"user": None, "impression_id": 4}, [(None, 1)]),
    ],
    ids=str,
)
def test_event_becomes_one_line_for_each_arm(fields, lines):
    neighbour = order(arms=["a", "b"], values=[3, 3])
    assert decode(order(**fields)) == (lines, [])
    assert sorted(decode(neighbour, order(**fields))[0][2:], key=str) == lines


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"conversion_id": None}, "`conversion_id` is missing"),
        ({"user": ""}, "`user` is missing, and so is `impression_id`"),
        ({"value": -0.01}, "`value` is negative"),
        ({"value": math.inf}, "`value` is not a finite number"),
        ({"value": math.nan}, "`value` is not a finite number"),
        ({"value": "Infinity"}, "`value` is not a finite number"),
        ({"value": "12,50 €"}, "`value` is not a finite number"),
        ({"value": 10**400}, "`value` is not a finite number"),
        ({"value": True}, "`value` is not a number"),
        (
            {"arms": ["a", "b"], "values": [1, -math.inf]},
            "`values` has an item that is not a finite",
        ),
        ({"arms": ["a", "a"], "values": [1e308, 1e308]}, "`values` is infinite"),
        ({"arms": ["a", "b"], "values": [1]}, "`values` and `arms` differ in length"),
        ({"arm": "a", "quantity": -1}, "`quantity` is negative"),
        ({"arms": ["a"] * 1001}, "more than 1000 lines"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_unusable_conversion_is_refused_whole_with_its_reason(fields, detail):
    lines, (refusal,) = decode(order(arm="a"), order(**fields), order(arm="b", value=2))
    assert (lines, refusal.detail[: len(detail)]) == ([("a", 1), ("b", 2)], detail)


def test_mapped_lines_are_read_and_our_names_in_their_event_are_theirs():
    items = [{"sku": "a", "price": "2.5", "n": 2}, {"price": 4}, {"sku": "b", "price": 3}]
    event = {"id": 1, "user": "ada", "items": items, "value": "gold"}
    assert decode(event, fields=THEIRS) == ([("a", 5), ("b", 3)], [])
    overflowing = json.dumps(event).replace(": 3}", ": 1e999}").encode()
    assert "(read from `items.price`)" in decode(overflowing, fields=THEIRS)[1][0].detail


def test_what_the_ranker_builds_counts_under_any_where_and_fields():
    where = dict.fromkeys(WHERE, "type == 'other'")
    settings = {"where": where, "fields": {"conversion": THEIRS}, "defaults": {"goal": "value"}}
    learner, ranking = Learner(validate_settings(settings)), Ranker().rank("home", ["a"])
    events = encoded([ranking.impression(), ranking.click("a"), ranking.conversion(1, "a", 12.5)])
    assert learner.observe(events, events, events) == []
    assert learner.model.beliefs("home").goal.earned.tolist() == [12.5]
    with pytest.raises(BanditError, match="not negative"):
        ranking.conversion(1, value=math.nan)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kafka": {"conversions": "clicks"}}, "needs `click` and `conversion`"),
        ({"kafka": {"conversions": "rankings"}}, "a topic of its own"),
        ({"defaults": {"goal": "value", "prior": [1, 1]}}, "with a fixed prior learns only from"),
        *(
            (
                {"defaults": {"goal": "conversions"}, "experiments": {"home": {"policy": policy}}},
                policy,
            )
            for policy in ("ucb1", "ucb2", "linucb")
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(BanditError, match=cause):
        validate_settings(settings)
