import gzip
import io
import json
import uuid
from datetime import UTC, date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bandit_worker.errors import BanditError
from bandit_worker.files.table import Column, read_table
from bandit_worker.logs.trials import read_log
from bandit_worker.settings.sections import LimitSettings

CLEAN = """impression_id,arm,click,ts,propensity
1,007,1,2024-01-31T12:00:00Z,0.25
2,NA,0,2024-02-01T12:00:00Z,0.5
"""
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
EXPECTED = pl.DataFrame(
    {
        "experiment": "default",
        "arm": ["007", "NA"],
        "click": [True, False],
        "impression_id": ["1", "2"],
        "ts": [NOON, NOON.replace(month=2, day=1)],
        "propensity": [0.25, 0.5],
    }
).cast({"experiment": pl.Categorical, "arm": pl.Categorical})
JSON_LINES = """{"impression_id":1,"arm":"007","click":true,"ts":1706702400,"propensity":0.25}
{"impression_id":2.0,"arm":"NA","click":0,"ts":"2024-02-01T12:00:00","propensity":"0.5","user":null}
"""


def parquet(frame=None, **columns):
    file = io.BytesIO()
    (pl.DataFrame(columns) if frame is None else frame).write_parquet(file)
    return file.getvalue()


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "lf and then cr": CLEAN.replace("\n", "\n\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "padding": CLEAN.replace(",", " , ").replace("NA", '"NA"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\r\n' for line in CLEAN.split()),
    "titles": 'Clicks by "arm,,,,\n\n# arm\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n   \n,,,,\n,,,,,,,\n"),
    "header as words": CLEAN.replace("impression_id,arm", "Impression ID ,ARM"),
    "inches in another column": CLEAN.replace("\n", ',5" disk\n'),
    "words for clicks": CLEAN.replace(",1,", ",Yes,").replace(",0,", ",FALSE,"),
    "json lines": JSON_LINES,
    "json lines from windows": "\ufeff" + JSON_LINES.replace("\n", "\r\n \r\n"),
    "json lines with cr": JSON_LINES.replace("\n", "\r"),
    "parquet": parquet(EXPECTED),
    "gzipped parquet": gzip.compress(parquet(EXPECTED)),
    "parquet of other types": parquet(
        EXPECTED.cast({"impression_id": float, "arm": pl.Categorical, "click": pl.Int8})
        .with_columns(pl.col("ts").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"))
        .with_columns(user=None)
    ),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_files_as_people_save_them_read_like_a_clean_one(saved, form):
    assert_frame_equal(read_log([saved(SAME_AS_CLEAN[form])]), EXPECTED)


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-31 12:00:00", "2024-01-31T17:30:00+05:30", "2024-01-31 07:00:00.000-0500",
        "2024-01-31 13:00:00+01", "2024-01-31t12:00:00z", "2024-01-31 12:00:00 UTC",
        "2024/01/31 12:00", "31/01/2024 12:00:00", "1/31/2024 12:00 PM", "31.01.2024 12:00",
        "31 Jan 2024 12:00:00", "January 31, 2024 12:00", "1706702400", "1706702400000",
        "1706702400,0", "1.7067024e9",
    ],
)  # fmt: skip
def test_times_are_read_however_they_are_spelled(saved, spelling):
    path = saved(f"ts;n\n{spelling};1\n2024-01-31T12:00:00Z;2\n")
    assert read_table(path, {"ts": Column("time")})["ts"].to_list() == [NOON, NOON]


def test_epoch_seconds_keep_their_microseconds(saved):
    log = read_log([saved("arm,click,ts\na,1,1706702400.000001\n")])
    assert log["ts"][0] == NOON.replace(microsecond=1)


def test_a_date_is_its_midnight_in_utc(saved):
    for content in ("ts\n2024-01-31\n", parquet(ts=[date(2024, 1, 31)])):
        assert read_table(saved(content), {"ts": Column("time")}).item() == NOON.replace(hour=0)


def test_one_plain_date_settles_the_order_of_day_and_month(saved):
    table = read_table(saved("ts\n01/02/2024\n01/13/2024\n"), {"ts": Column("time")})
    assert table["ts"].dt.day().to_list() == [2, 13]


def test_ids_stay_exactly_as_written(saved):
    arms = ["007", "NA", "null", "1e3", "42.0", "true", "[x]", "12345678901234567890123", " a "]
    as_csv = "arm,click\n" + "".join(f'"{arm}",0\n' for arm in arms)
    as_json = "\n".join(json.dumps({"arm": arm, "click": 0}) for arm in arms)
    for content in (as_csv, as_json, parquet(arm=arms, click=[0] * len(arms))):
        assert read_log([saved(content)])["arm"].to_list() == arms


def test_a_context_is_json_text_in_every_format(saved):
    context = {"age": 3.5, 'o"s': "a\\b\n", "new": True}
    as_csv = pl.DataFrame({"arm": "a", "click": 0, "context": [json.dumps(context), "null"]})
    rows = [{"arm": "a", "click": 0, "context": value} for value in (context, None)]
    as_json = "\n".join(map(json.dumps, rows))
    for content in (
        as_csv.write_csv(),
        as_csv.write_ndjson(),
        as_json,
        parquet(pl.DataFrame(rows)),
    ):
        first, second = read_log([saved(content)])["context"]
        assert (json.loads(first), second) == (context, None)


def test_a_key_that_first_appears_late_is_read(saved):
    text = '{"arm":"a","click":0}\n' * 2000 + '{"arm":"a","click":0,"segment":"de"}\n'
    assert read_log([saved(text)])["segment"][-2:].to_list() == [None, "de"]


def test_files_are_read_in_order_and_an_empty_experiment_is_the_default(saved):
    first = saved("experiment,arm,click\nhome,a,1\n,b,0\n", "first")
    second = saved("arm,click,segment\nc,0,de\n", "second")
    assert read_log([first, second]).rows() == [
        ("home", "a", True, None),
        ("default", "b", False, None),
        ("default", "c", False, "de"),
    ]


@pytest.mark.parametrize("stored", [pl.String, pl.Categorical, pl.Enum(["", "de", "a", "b\0"])])
def test_ids_that_parquet_has_numbered_are_checked_like_any_others(saved, stored):
    log = pl.DataFrame({"arm": ["a", "a", "b\0"], "click": 1, "segment": ["de", "", None]})
    log = log.cast({"arm": stored, "segment": stored})
    assert read_log(saved(parquet(log[:2])))["segment"].to_list() == ["de", None]
    with pytest.raises(BanditError, match=r"row 3: arm .* NUL"):
        read_log(saved(parquet(log)))


def test_hashed_ids_are_equal_across_formats_and_types(saved):
    contents = ["impression_id,arm,click\n7,a,1\n8,a,1\n,a,1"] + [
        parquet(impression_id=ids, arm="a", click=1)
        for ids in (
            ["7", "8", ""],
            [7.0, 8.0, None],
            pl.Series([7, 8, None], dtype=pl.UInt64),
            pl.Series(["7", "8", None], dtype=pl.Categorical),
        )
    ]
    logs = [read_log(saved(content), forms={"impression_id": "hash"}) for content in contents]
    ((seven, eight, empty),) = {tuple(log["impression_id"]) for log in logs}
    assert seven != eight and empty is None


def test_a_binary_uuid_is_the_id_that_its_text_is(saved):
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, "a"), uuid.UUID(int=1)]
    content = parquet(impression_id=[id_.bytes for id_ in ids], arm=b"sixteen-letters!", click=1)
    log = read_log(saved(content))
    assert log.select("impression_id", "arm").rows() == [(str(i), "sixteen-letters!") for i in ids]


def test_a_file_that_is_given_twice_is_read_once(saved):
    first, other = saved("arm,click\na,1\na,1", "1"), saved("arm,click\na,0\na,1", "2")
    copy = saved(parquet(arm=["a", "a"], click=1), "3")
    assert read_log([first, other, first, copy])["click"].to_list() == [True, True, False, True]


def test_a_nul_is_found_far_down_a_long_file(saved):
    ids = [*map(str, range(70_000)), "a\0"]
    with pytest.raises(BanditError, match=r"row 70001: impression_id .* NUL"):
        read_log(saved(parquet(impression_id=ids, arm="a", click=1)))


@pytest.mark.parametrize(
    "content",
    [
        "arm,click,version,segment\na,1,v2,u1",
        '{"arm":"a","click":1,"version":"v2","segment":"u1"}',
        parquet(arm=["a"], click=1, version="v2", segment="u1"),
    ],
    ids=["csv", "json lines", "parquet"],
)
def test_an_unused_column_is_not_read_but_keeps_its_renamed_cells_from_others(saved, content):
    log = read_log(
        saved(content), {"user": "segment"}, forms={"user": "unread", "version": "unread"}
    )
    assert log.rows() == [("default", "a", True)]


def test_a_renamed_column_is_not_also_read_under_its_own_name(saved):
    log = read_log([saved("arm,user,click\nold,new,1\n")], {"arm": "USER"})
    assert log.to_dicts() == [{"experiment": "default", "arm": "new", "click": True}]


REFUSED = [
    ("", "is empty"),
    (CLEAN + "3,a,1", "line 4: the header has 5 cells, and this row has 3"),
    (CLEAN.replace("0.25", "0,25"), "line 2: the header has 5 cells, and this row has 6"),
    ("arm,click,note\na,1,x\nb,0\n", "line 3: the header has 3 cells"),
    ('arm,click\na,1\n"b,0\nc,1\n', "line 3: a quote is not closed"),
    ('title\n\narm,click\n"a\nb",1\n\nc,2\n', "line 7: click '2' must be 1 or 0"),
    ("arm,click,note\n,,x\n", "line 2: arm is empty"),
    ("arm,click\n7.0,1\n42.0,0\n", "line 2: arm '7.0' looks like an integer"),
    ("arm,click,impression_id\na,1,1.23457E+17\n", "line 2: .* rounded by a spreadsheet"),
    ("arm,click\na,\n", "line 2: click is empty"),
    ("arm,click\na\0b,1\n", "line 2: arm .* NUL"),
    (f"arm,click\n{'é' * 129},1\n", "line 2: arm .* longer than 256 bytes"),
    ("arm,click\na,1\né,1\n".encode("cp1252"), "line 3: not UTF-8"),
    (CLEAN.encode("utf-16"), "not UTF-8"),
    (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    (parquet(EXPECTED)[:-9], "cut short"),
    (b"PK\x03\x04", "save the table as CSV"),
    ("item,click\na,1\n", "--column arm=NAME. It has 'item', 'click'"),
    ("arm,Arm,click\na,b,1\n", "2 columns that could be arm"),
    ('{"arms":["a"],"click":1}', "a row holds one arm"),
    ("arm,click,positions\na,1,2\n", "--column position=positions"),
    ("arm,click,ts\na,1,01/02/2024\n", "line 2: ts '01/02/2024' could be day first .* write it"),
    ("arm,click,ts\na,1,13/01/2024\na,1,01/13/2024\n", "line 3: .* is not a time"),
    ("arm,click,ts\na,1,2024-02-30\n", "is not a time"),
    ("arm,click,ts\na,1,45322.5\n", "spreadsheet's count of days"),
    ("arm,click,ts\na,1,20240131\n", "date without its dashes"),
    ("arm,click,ts\na,1,1706702400000000000000\n", "not between 1970 and 2200"),
    ("arm,click,ts\na,1,13/01/24\n", "line 2: ts"),
    ("arm,click,ts\na,1,1706702400\nb,0,\n", "line 3: ts is empty"),
    ("arm,click,propensity\na,1,0\n", r"line 2: propensity .* outside \(0, 1\]"),
    ("arm,click,propensity\na,1,1\nb,0,\n", "line 3: propensity is empty"),
    ("arm,click\na,1\n", "no propensity.* --column propensity=NAME"),
    ("arm,click\na,1\narm,click,ts\nb,0,1\n", "line 3: the header has 2 cells"),
    (parquet(arm=[b"\xff"], click=[0]), "arm holds Binary"),
    ("arm,click,propensity\na,1,NaN\n", "is not a plain number"),
    ("arm;click;propensity\na;1;1,000\n", "could mean two numbers"),
    ("arm,click,position\na,1,1.5\n", "not a whole number"),
    ("arm,click,position\na,1,-1\n", "not between 0 and"),
    ("arm,click,context\na,1,{os\n", "is not JSON"),
    (
        '{"arm":"a","click":1,"propensity":1,"context":[1]}',
        "line 1: context .* not a JSON object",
    ),
    (JSON_LINES * 600 + '\n{"arm":', "line 1202: each line must be one JSON object"),
    ('[{"arm":"a","click":1}]', "line 1: each line must be one JSON object"),
    ('{"arm":"a","click":1}\n\n{"arm":["a"],"click":1}', "line 3: arm .* is not an id"),
    ('{"arm":1.2345678901234567e19,"click":1}', "is not an id"),
    (parquet(arm=[1.0, 2.0**60], click=[0, 0]), "row 2: arm .* no exact whole number"),
    (parquet(arm=[["a", "b"]], click=[0]), "row 1: arm .* several values"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[case[1] for case in REFUSED])
def test_what_cannot_be_read_for_certain_is_refused_with_its_place(saved, content, message):
    with pytest.raises(BanditError, match=message):
        read_log([saved(content)], uses_propensity=bool, needs_context=bool)


def test_a_trial_is_not_refused_for_a_propensity_or_a_context_that_nothing_uses(saved):
    path = saved('{"arm":"a","click":1,"propensity":0,"context":{"cart":[1]}}')
    log = read_log([path], uses_context=lambda experiment: experiment == "search")
    assert log.select("propensity", "context").row(0) == (0, '{"cart":[1]}')


@pytest.mark.parametrize(
    ("renames", "message"),
    [
        ({"item": "arm"}, "must be one of experiment, arm, click"),
        ({"user": "uid"}, "no column 'uid'. It has 'impression_id', 'arm'"),
    ],
)
def test_an_unknown_name_on_either_side_lists_what_there_is(saved, renames, message):
    for content in (CLEAN, JSON_LINES):
        with pytest.raises(BanditError, match=message):
            read_log([saved(content)], renames)


def test_the_limit_on_ids_is_the_callers(saved):
    with pytest.raises(BanditError, match=r"arm '007' is longer than 2 bytes \(limits.id_bytes\)"):
        read_log([saved(CLEAN)], limits=LimitSettings(id_bytes=2))


def test_a_file_without_times_cannot_join_one_with_them(saved):
    with pytest.raises(BanditError, match="undated has no ts"):
        read_log([saved(CLEAN), saved("arm,click\na,1\n", "undated")])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BanditError, match=r"cannot read .*gone\.csv"):
        read_log([tmp_path / "gone.csv"])


def test_point_that_may_mark_thousands_is_refused_beside_decimal_commas(tmp_path):
    path, columns = tmp_path / "t.csv", {"mean": Column("number"), "strength": Column("number")}
    path.write_text("mean;strength\n0.02;1.500\n")
    assert read_table(path, columns).rows() == [(0.02, 1.5)]
    path.write_text("mean;strength\n0,02;1.500\n")
    with pytest.raises(BanditError, match=r"line 2: strength .* could mean two numbers"):
        read_table(path, columns)
