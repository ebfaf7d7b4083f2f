import json

import pytest
from jsonschema import Draft202012Validator

from bandit_worker import Learner, Ranker
from bandit_worker.settings.loading import validate_settings
from scripts.schemas import FOLDER, schemas
from tests.support.traffic import click, conversion, encoded, impression


def validator(name):
    return Draft202012Validator(json.loads((FOLDER / f"{name}.schema.json").read_text()))


@pytest.mark.parametrize("name", ["impression", "click", "conversion", "ranking"])
def test_schema_file_is_what_the_code_generates(name):
    Draft202012Validator.check_schema(validator(name).schema)
    assert validator(name).schema == json.loads(json.dumps(schemas()[name]))


@pytest.mark.parametrize("name", ["impression", "click"])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"impression_id": "x", "arm": 7, "ts": "2023-11-14T22:13:20Z", "unknown": []},
        {"ts": None, "segment": None},
        {"arm": None, "arms": ["a", 2], "positions": [1, 2], "context": {"age": 3}},
        {"arm": None},
        {"arm": None, "arms": []},
        {"arm": ""},
        {"arm": 1.5},
        {"impression_id": None},
        {"arm": None, "position": -1},
        {"arm": None, "position": 1},
        {"ts": True},
    ],
    ids=str,
)
def test_schema_and_worker_agree_on_what_is_an_event(name, change):
    event = click(1) | change
    refused = Learner().observe(**{f"{name}s": encoded([event])})
    assert validator(name).is_valid(event) == (not refused)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"user": None},
        {"user": None, "impression_id": 1},
        {"conversion_id": None},
        {"value": -1},
        {"values": [0]},
    ],
    ids=str,
)
def test_schema_and_worker_agree_on_what_is_a_conversion(change):
    event = conversion(1, user="ada") | change
    refused = Learner().observe(conversions=encoded([event]))
    assert validator("conversion").is_valid(event) == (not refused)


@pytest.mark.parametrize(
    "defaults", [{"goal": "value"}, {"policy": "ucb2"}, {"policy": "linucb"}], ids=str
)
def test_what_the_product_writes_fits_its_schemas(defaults):
    learner, ranker = Learner(validate_settings({"defaults": defaults})), Ranker(seed=1)
    shown = impression(1, segment="de", context={"age": 3})
    learner.observe(*(encoded([e]) for e in (shown, click(1), conversion(1, impression_id=1))))
    messages = learner.publish()
    ranker.apply(messages)
    ranking = ranker.rank("default", ["a", 2], user=5, segment="de", context={"age": 4})

    assert messages
    assert all(validator("ranking").is_valid(json.loads(message)) for message in messages)
    assert validator("impression").is_valid(ranking.impression())
    assert validator("click").is_valid(ranking.click("a"))
    assert validator("conversion").is_valid(ranking.conversion(1, "a", 2.5))
