"""The API of one `serve` that has never reached Kafka."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import Draft202012Validator

from tests.support.serve import start_serve, without_kafka

TOKEN = "sesame-4f2a"
RANK = {"experiment": "home", "candidates": ["a", "b", "c"]}
POSTS = ["/rank", "/impression", "/click", "/conversion"]
SEEDED = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    config = without_kafka(tmp_path_factory.mktemp("serve"))
    with start_serve(config, serve={"token": TOKEN}, log={"level": "debug"}) as served:
        yield served
        assert "Traceback" not in served.log and TOKEN not in served.log


def test_it_ranks_without_kafka_but_is_not_ready(served):
    ranked = served.rank(candidates=["a", 7, "c"], k=2, pinned={"0": "promo"}, scores=[0, 1, 0])
    assert len(ranked.pop("impression_id")) == 32
    expected = {"arms": ["promo", 7], "propensities": [1, 1], "policy": "random", "version": None}
    assert ranked == expected
    assert served.get("/readyz") == (503, "the topic rankings has not been read yet\n")


def test_impression_can_be_held_back_until_it_is_seen(served):
    ranked = served.rank(**RANK, impression_id="page-1", with_impression=True, user="ada")
    event = ranked["impression"]
    assert (event["impression_id"], event["arms"]) == ("page-1", ranked["arms"])
    assert served.post("/impression", event) == (202, {"queued": True})


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/rank", b"{not json", 400, "malformed"),
        ("/rank", b"", 400, "truncated"),
        ("/rank", b'{"experiment": "\xff", "candidates": []}', 400, "UTF-8"),
        ("/rank", b"[" * 200_000, 400, "Expected `object`"),
        ("/rank", b'{"context": {"a": ' + b"[" * 200_000, 400, "$.context"),
        ("/click", b'{"arm": ' + b"[" * 200_000, 400, "nested too deeply"),
        ("/impression", b'{"context": ' + b"[" * 900 + b"]" * 900 + b"}", 400, ""),
        ("/rank", b" " * 3_000_000, 413, "1,000,000 bytes"),
        ("/rank", iter([b" " * 600_000] * 2), 413, "1,000,000 bytes"),
        ("/rank", RANK | {"candidates": [*range(10_001)]}, 400, "10000 - at `$.candidates`"),
        ("/rank", RANK | {"candidate": []}, 400, "unknown field `candidate`"),
        ("/rank", RANK | {"pinned": {"promo": 0}}, 400, "must map slots to arms"),
        ("/rank", RANK | {"scores": [1]}, 400, "scores"),
        ("/rank", RANK | {"k": 1, "pinned": {"1": "a"}}, 400, "no slot 1"),
        ("/rank", RANK | {"candidates": ["a" * 300], "log": True}, 400, "limits.id_bytes"),
        ("/click", {"arm": "a"}, 400, "`impression_id` is missing"),
        ("/conversion", {"conversion_id": 1, "user": 1, "value": -2}, 400, "negative"),
        ("/conversion", {"conversion_id": 1, "user": 1, "price": 2}, 400, "unknown field 'price'"),
        ("/ranks", RANK, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str | bytes | dict | int) else "",
)
def test_bad_request_is_refused_with_its_cause(served, path, body, status, cause):
    found, answer = served.post(path, body)
    assert (found, cause in answer["error"]) == (status, True), answer


def test_largest_request_is_answered(served):
    assert len(served.rank(candidates=[*range(10_000)], relevance=[1] * 10_000)["arms"]) == 10_000


@pytest.mark.parametrize("path", POSTS)
@pytest.mark.parametrize("header", ["", TOKEN, f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer \xe9"])
def test_every_post_needs_the_token(served, path, header):
    status, answer = served.post(path, RANK, Authorization=header)
    assert status == 401 and TOKEN not in answer["error"]


@pytest.mark.parametrize("path", POSTS)
def test_any_body_gets_an_answer_that_the_description_allows(served, path):
    described = json.loads(served.get("/openapi.json")[1])
    operation, schemas = described["paths"][path]["post"], described["components"]["schemas"]
    statuses = set()

    def schema_of(part):
        return schemas[part["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]

    asked = schema_of(operation["requestBody"])
    one_field_of_any_type = st.dictionaries(st.sampled_from([*asked["properties"]]), ANY_JSON)
    usable = {"/rank": RANK, "/conversion": {"conversion_id": 1, "user": 1}}
    usable = usable.get(path, {"impression_id": 1, "arm": "a"})

    @SEEDED
    @given(from_schema(asked), one_field_of_any_type)
    def check(valid, wild):
        fields = [{name: value} for name, value in [*valid.items(), *wild.items()]]
        for body in (valid, *(usable | field for field in fields)):
            status, answer = served.post(path, body)
            statuses.add(status // 100)
            Draft202012Validator(schema_of(operation["responses"][str(status)])).validate(answer)

    check()
    assert statuses == {2, 4}
