"""Avro, Protobuf and framed JSON, as Confluent's serializers write them."""

import json
import math
import random
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import jmespath
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference

from bandit_worker import Settings
from bandit_worker.clock import SECOND_US
from bandit_worker.events.codecs.framing import AnyFormat
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Records
from bandit_worker.kafka.registry import open_registry
from bandit_worker.queries.compiler import compile_query
from bandit_worker.queries.shape import Shape
from tests.support.schemas import Protos, array, record
from tests.support.traffic import T0

WELL_KNOWN = [f"google/protobuf/{name}.proto" for name in ("timestamp", "wrappers", "struct")]
EVENT = {"impression_id": "i", "arm": "a"}
AVRO = record("Shown", impression_id="string", arm="string")
SHOWN = Protos().file("shown.proto", Shown={"impression_id": "string", "arm": "string"})["Shown"]


@pytest.fixture
def schemas(registry):
    return open_registry(Settings(schema_registry={"url": registry.url}))


@pytest.fixture
def whole(schemas):
    return AnyFormat(Shape(whole=True), schemas)


def documents(codec, *values):
    found, refusals = codec.decode(values)
    assert not refusals
    return found


def refusal(codec, value):
    found, refusals = codec.decode([value])
    assert (found, refusals[0].reason) == ([None], "unreadable")
    return refusals[0].detail


def decode(schemas, values, role="impressions", **settings):
    records = Records.of(values, 0, (T0 + 1000) * SECOND_US)
    return getattr(Decoder(Settings(**settings), schemas=schemas), role)(records)


def by_guid(payload, _context, schema_id):
    return schema_id.guid_to_bytes() + payload


def logical(type_, name, /, **more):
    return {"type": type_, "logicalType": name, **more}


def test_one_mapping_reads_every_format_alike_and_in_order(registry, schemas):
    item = record("Item", id=["null", "string"], slot="int", price="double")
    kind = {"type": "enum", "name": "Kind", "symbols": ["VIEW", "OTHER"]}
    body = record("Body", items=array(item))
    avro = record(
        "Track", id="long", kind=kind, body=body, tags={"type": "map", "values": "string"}
    )
    track = Protos().file(
        "track.proto",
        Kind=["VIEW", "OTHER"],
        Item={"id": "string", "slot": "int32", "price": "double"},
        Body={"items": "repeated Item"},
        Track={"id": "int64", "kind": "Kind", "body": "Body", "tags": ("string", "string")},
    )["Track"]
    writers = [
        lambda event: json.dumps(event).encode(),
        registry.json(),
        registry.avro(avro),
        registry.avro(avro, schema_id_serializer=by_guid),
        registry.protobuf(track),
        registry.protobuf(track, schema_id_serializer=by_guid),
    ]
    rng = random.Random(1)
    events = [
        {
            "id": n,
            "kind": rng.choice(["VIEW", "VIEW", "OTHER"]),
            "body": {
                "items": [
                    {"id": rng.choice(["a", "b", "c", None]), "slot": 2 * k, "price": rng.random()}
                    for k in range(rng.randrange(4))
                ]
            },
            "tags": rng.choice([{}, {"list": "home"}]),
        }
        for n in range(900)
    ]
    fields = {"impression_id": "id", "arms": "body.items.id", "positions": "body.items.slot"}
    settings = {
        "where": {"impression": "kind == 'VIEW' && !(body.items[?price > `0.9`])"},
        "fields": {"impression": fields | {"experiment": {"query": "tags.list || 'other'"}}},
    }

    def outcome(choices):
        decoded = decode(schemas, [rng.choice(choices)(event) for event in events], **settings)
        trials = decoded.events
        columns = trials.offset, trials.impression, trials.arm, trials.position, trials.experiment
        return [column.tolist() for column in columns], decoded.refusals, decoded.skipped.tolist()

    expected = outcome(writers[:1])
    assert all(expected)
    for choices in [writers, *([writer] for writer in writers)]:
        assert outcome(choices) == expected


def test_avro_values_are_those_of_json(registry, whole):
    id_, cents = uuid.UUID(int=7), {"precision": 9, "scale": 2}
    fields = {
        "when": (logical("long", "timestamp-millis"), datetime.fromtimestamp(T0, UTC), T0 * 1000),
        "far": (logical("long", "timestamp-micros"), 2**62, 2**62),
        "price": (["null", logical("bytes", "decimal", **cents)], Decimal("-12.30"), -12.3),
        "sum": (logical("fixed", "decimal", name="Sum", size=8, **cents), Decimal("5.00"), 5),
        "again": ("Sum", Decimal("0.25"), 0.25),
        "big": (logical("bytes", "decimal", precision=30), Decimal(10**25 + 1), 10**25 + 1),
        "id": (logical("string", "uuid"), id_, str(id_)),
        "packed_id": (logical("fixed", "uuid", name="Id", size=16), id_.bytes, str(id_)),
        "raw": ("bytes", b"\xff\0", "/wA="),
        "rates": (array("double"), [0.5, math.nan, math.inf], [0.5, None, None]),
        "by_name": ({"type": "map", "values": "float"}, {"a": 0.1}, {"a": 0.1}),
        "either": ([record("A", a="int"), record("B", b="double")], {"b": math.nan}, {"b": None}),
        "nothings": (array("null"), [None, None], [None, None]),
    }
    types, written, expected = ({k: v[n] for k, v in fields.items()} for n in range(3))
    (found,) = documents(whole, registry.avro(record("Values", **types))(written))
    assert json.dumps(found) == json.dumps(expected)


def test_a_query_on_part_of_an_avro_event_finds_what_it_would_in_the_whole(
    registry, schemas, whole
):
    leaf = record("Leaf", x=["null", "float"], y="bytes")
    anything = ["null", "string", "Leaf", array(["Leaf", "long", "null"])]
    schema = record("Tree", a=leaf, b=anything, c={"type": "map", "values": "Leaf"})
    one, odd = {"x": 0.1, "y": b"1"}, {"x": math.nan, "y": b""}
    write = registry.avro(schema)
    values = [write({"a": odd, "b": b, "c": {"k": one}}) for b in (None, "s", one, [one, 3, odd])]
    for query in ("a.x", "b.x", "b[].x", "b[0].y", "b", "c.k.x", "c.*.y", "[a.y, b.z]", "z.x"):
        run = compile_query(query, shape := Shape())
        expected = [jmespath.search(query, event) for event in documents(whole, *values)]
        assert run(documents(AnyFormat(shape, schemas), *values)) == expected


def test_protobuf_values_are_those_of_json(registry, whole):
    fields = {
        "kind": ("Kind", "VIEW", "VIEW"),
        "kinds": ("repeated Kind", ["CLICK", 9], ["CLICK", 9]),
        "snake_case": ("string", "", None),
        "stated": ("optional string", "", ""),
        "zero": ("int32", 0, 0),
        "unset": ("optional int32", None, None),
        "big": ("uint64", 2**64 - 1, 2**64 - 1),
        "no": ("bool", False, False),
        "raw": ("bytes", b"\xff\0", "/wA="),
        "rates": ("repeated float", [0.1, math.nan], [0.1, None]),
        "none": ("repeated string", [], []),
        "flags": (("bool", "Kind"), {True: 1}, {"true": "CLICK"}),
        "nodes": (("int32", "Node"), {3: {"next": {}}}, {"3": {"next": {"next": None}}}),
        "when": (".google.protobuf.Timestamp", {"seconds": T0, "nanos": 5 * 10**8}, T0 + 0.5),
        "never": (".google.protobuf.Timestamp", None, None),
        "wrapped": (".google.protobuf.Int32Value", {"value": 0}, 0),
        "free": (".google.protobuf.Struct", *[{"a": [1.5, None, {"b": True}], "c": ""}] * 2),
        "price": (".confluent.type.Decimal", {"value": b"\x04\xce", "scale": 2}, 12.3),
    }
    types, written, expected = ({k: v[n] for k, v in fields.items()} for n in range(3))
    imports = [*WELL_KNOWN, "confluent/type/decimal.proto"]
    others = {"Kind": ["VIEW", "CLICK"], "Node": {"next": "Node"}}
    values = Protos().file("values.proto", imports, Values=types, **others)["Values"]
    (found,) = documents(whole, registry.protobuf(values)(written))
    assert json.dumps(found) == json.dumps(expected)


def test_proto2_fields_that_are_not_set_are_null(registry, whole):
    old = Protos().file("old.proto", syntax="proto2", Old={"n": "int32", "s": "string"})["Old"]
    assert documents(whole, registry.protobuf(old)({"s": ""})) == [{"n": None, "s": ""}]


def test_indexes_name_any_message_of_the_file(registry, whole):
    many = {f"M{n}": {f"f{n}": "int32"} for n in range(70)}
    protos = Protos().file("many.proto", **many, Outer={"A": {}, "B": {"C": {"deep": "int32"}}})
    events = {"M69": {"f69": 1}, "M0": {"f0": 2}, "Outer.B.C": {"deep": 3}, "M1": {"f1": 4}}
    values = [registry.protobuf(protos[name])(event) for name, event in events.items()]
    assert documents(whole, *values) == list(events.values())


def test_references_are_followed_through_one_another(registry, whole):
    def refer(name, schema, *references):
        registry.client().register_schema(name, Schema(json.dumps(schema), "AVRO", [*references]))
        return SchemaReference(name, name, 1)

    money = refer("shop.Money", record("shop.Money", amount="float"))
    item = refer("shop.Item", record("shop.Item", price="shop.Money"), money)
    order = refer("shop.Order", record("shop.Order", item="shop.Item"), item)
    avro = Schema(json.dumps(record("shop.Both", item="Item", sum="Money")), "AVRO", [item, money])
    union = registry.add('["null", "shop.Order"]', references=[order.to_dict()])
    protos = Protos().file("money.proto", Money={"amount": "float"})
    protos.file("item.proto", ["money.proto"], Item={"price": "Money"})
    protos.file("both.proto", ["item.proto", "money.proto"], Both={"item": "Item", "sum": "Money"})
    event = {"item": {"price": {"amount": 0.1}}, "sum": {"amount": 0.2}}
    values = registry.avro(avro)(event), registry.protobuf(protos["Both"])(event)
    assert documents(whole, *values) == [event, event]
    assert documents(whole, union + b"\2" + values[0][5:9]) == [{"item": event["item"]}]


def test_schemas_may_change_within_a_batch(registry, schemas):
    later = {"segment": "string", "arm": "int64", "impression_id": "string"}
    values = [
        registry.avro(AVRO)(EVENT),
        registry.avro(record("Shown", **later | {"arm": "long"}))(
            EVENT | {"arm": 1, "segment": "x"}
        ),
        registry.protobuf(SHOWN)(EVENT),
        registry.protobuf(Protos().file("shown.proto", Shown=later)["Shown"])(EVENT | {"arm": 2}),
    ]
    trials = decode(schemas, values * 2).events
    assert trials.arm.tolist() == ["a", "1", "a", "2"] * 2
    assert trials.segment.tolist() == ["", "x", "", ""] * 2


@pytest.mark.parametrize("arms", ["arms", "product_ids"])
def test_proto3_zeros_under_our_names_refuse_nothing(registry, schemas, arms):
    fields = dict.fromkeys(["impression_id", "arm", "experiment", "user", "bandit_event"], "string")
    fields |= {arms: "repeated string", "positions": "repeated int32", "position": "int32"}
    fields |= {"propensities": "repeated double", "propensity": "double", "ts": "int64"}
    write = registry.protobuf(Protos().file("ours.proto", Event=fields)["Event"])
    settings = {"fields": {"impression": {"arms": arms}}} if arms != "arms" else {}
    shown = [write({"impression_id": "i", arms: ["a", "b"]})]
    decoded = decode(schemas, shown, **settings)
    assert (decoded.refusals, decoded.events.position.tolist()) == ({}, [0, 1])
    assert not decoded.events.dated.any()
    clicked = decode(schemas, [write({"impression_id": "i"})], "clicks", **settings)
    assert clicked.events.position.tolist() == [0]
    records = Records.of([write(EVENT)], 0, 0)
    (parsed,) = Decoder(Settings(), schemas=schemas).parse(records, "impression")
    assert not parsed.has("propensities").any()


def test_framed_json_needs_no_registry(registry, whole):
    values = registry.json()(EVENT), registry.json(schema_id_serializer=by_guid)(EVENT)
    registry.stop()
    for codec in (whole, AnyFormat(Shape(whole=True))):
        assert documents(codec, *values, b"\0\0\0\0\x09 \n{}") == [EVENT, EVENT, {}]


def test_avro_that_starts_with_a_brace_is_not_taken_for_json(registry, whole):
    value = registry.avro(record("Odd", n="int", s="string"))({"n": -62, "s": "x"})
    assert value[5:6] == b"{"
    assert documents(whole, b"{}", value) == [{}, {"n": -62, "s": "x"}]
    assert whole.format_of(value) == "Avro"


def test_without_a_registry_the_refusal_names_the_framing_and_the_setting(registry):
    detail = refusal(AnyFormat(Shape(whole=True)), registry.avro(AVRO)(EVENT))
    assert "registry's framing" in detail
    assert "schema_registry.url" in detail


def test_each_format_is_named(registry, whole):
    writers = registry.json(), registry.avro(AVRO), registry.protobuf(SHOWN)
    values = [b"{}", None, *(write(EVENT) for write in writers), b"\0\0\0\0\x63x", b"\0"]
    names = ["JSON", "JSON", "JSON Schema", "Avro", "Protobuf", "unknown schema", "unknown schema"]
    assert list(map(whole.format_of, values)) == names


def test_corrupt_messages_are_refused_with_their_cause(registry, whole):
    avro, protobuf = registry.avro(AVRO)(EVENT), registry.protobuf(SHOWN)(EVENT)
    huge, empty = b"\xfe" + b"\xff" * 7 + b"\x7f", record("Empty", nothing="null")

    def of(schema):
        return registry.add(json.dumps(schema))

    for value, cause in [
        (b"\0\0\1", "cut short"),
        (avro[:-1], "cut short"),
        (avro + b"x", "left over"),
        (avro[:-1] + b"\xff", "UTF-8"),
        (avro[:5] + huge + b"abc", "length"),
        (of(array("long")) + huge + b"\0", "length"),
        (of(array("null")) + huge + b"\0", "empty items"),
        (of(array(empty)) + huge + b"\0", "empty items"),
        (of(record("Two", one=empty, many=array("Empty"))) + huge + b"\0", "empty items"),
        (of(["null", "long"]) + b"\x08", "union"),
        (of(record("Node", next=["null", "Node"])) + b"\2" * 100_000, "nested"),
        (protobuf[:-1], "does not fit shop.Shown"),
        (protobuf[:5], "indexes"),
        (protobuf[:5] + b"\2\4", "indexes"),
        (protobuf[:5] + b"\2\1", "indexes"),
        (protobuf[:5] + huge, "indexes"),
        (registry.json()(EVENT)[:-1], "truncated"),
    ]:
        assert cause in refusal(whole, value)


def test_damage_to_one_message_costs_no_other(registry, schemas):
    rng = random.Random(2)
    good = [w(EVENT) for w in (registry.json(), registry.avro(AVRO), registry.protobuf(SHOWN))]
    values = []
    for _ in range(2000):
        damaged = bytearray(rng.choice(good))
        start = rng.randrange(4, len(damaged))
        damaged[start : start + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        values += [rng.choice(good), rng.choice([bytes(damaged)] * 20 + [None, b""])]
    decoded = decode(schemas, values)
    assert set(decoded.events.offset) >= set(range(0, len(values), 2))
    assert len(decoded.events) + len(decoded.refusals) == len(values)


def test_a_schema_that_cannot_be_used_is_named(registry, whole):
    lost = [{"name": "shop.Lost", "subject": "lost", "version": 1}]
    for schema in ["{", "7", "{}", '"Unknown"', '{"type": "array"}', '{"type": "record"}']:
        assert "cannot be parsed" in refusal(whole, registry.add(schema) + b"\0")
    assert "cannot be parsed" in refusal(whole, registry.add("AAAA", "PROTOBUF") + b"\0")
    assert "refers to" in refusal(whole, registry.add('"shop.Lost"', references=lost) + b"\0")
    assert "XML" in refusal(whole, registry.add("<a/>", "XML") + b"\0")
    registry.has_descriptors = False
    assert "format=serialized" in refusal(whole, registry.protobuf(SHOWN)(EVENT))


@pytest.mark.parametrize("number", ["double", "float"])
def test_amount_is_read_in_every_format_and_refused_unless_it_is_finite(registry, schemas, number):
    fields = {"conversion_id": "string", "user": "string", "value": number}
    proto = Protos().file("order.proto", Order=fields)["Order"]
    orders = [
        {"conversion_id": "o", "user": "ada", "value": v} for v in (19.99, math.inf, math.nan)
    ]
    values = [registry.avro(record("Order", **fields))(order) for order in orders]
    values += [registry.protobuf(proto)(order) for order in orders]
    decoded = decode(schemas, values, "conversions", kafka={"conversions": "orders"})
    assert decoded.events.value.tolist() == [19.99] * 2
    assert [why.detail for why in decoded.refusals.values()] == [
        "`value` is not a finite number"
    ] * 4
