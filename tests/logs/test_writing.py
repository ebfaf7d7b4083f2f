import csv
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from bandit_worker.errors import BanditError
from bandit_worker.logs.trials import read_log
from bandit_worker.logs.writing import SCHEMA, LogWriter

FORMULAS = ["=1+1", "+49", "-5", "@sum", "\t=x", "\r=x", " =x"]
AWKWARD = [
    *FORMULAS,
    "'=x",
    "'tis",
    "007",
    "1E+3",
    "NA",
    "null",
    " a ",
    'say "hi"',
    "a,b",
    "a\r\nb",
    "é",
]
NAMES = ["log.parquet", "log.csv", "log.csv.gz"]


def awkward_log():
    rows = [
        {
            "experiment": "home",
            "arm": arm,
            "click": number % 2 == 0,
            "impression_id": f"'{number}",
            "ts": datetime(2024, 1, 2, 3, 4, 5, number, UTC),
            "position": number,
            "propensity": 1 / (number + 3),
            "segment": None if number % 3 else "de",
            "user": arm,
            "session": "s",
            "context": '{"age": 3, "os": "a,b"}',
            "policy": "thompson",
            "model": arm,
            "version": 1_700_000_000_000,
            "candidate_rank": number or None,
            "relevance": 10.0**-number,
            "conversions": number * (number % 2 == 0),
            "value": 19.99 * number * (number % 2 == 0),
        }
        for number, arm in enumerate(AWKWARD)
    ]
    return pl.DataFrame(rows, schema=SCHEMA)


@pytest.mark.parametrize("name", NAMES)
def test_what_is_written_reads_back_unchanged(tmp_path, name):
    log = awkward_log()
    with LogWriter(tmp_path / name) as writer:
        writer.write(log[:5])
        writer.write(log[5:])
    assert_frame_equal(read_log([tmp_path / name]).cast(SCHEMA), log, check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", NAMES)
def test_a_log_of_several_parts_keeps_its_order(tmp_path, name):
    log = pl.select(experiment=pl.lit("home"), arm=pl.int_range(210_000).cast(str), click=False)
    with LogWriter(tmp_path / name) as writer:
        for frame in log.iter_slices(35_000):
            writer.write(frame)
    assert read_log([tmp_path / name]).rows() == log.rows()


@pytest.mark.parametrize("name", NAMES)
def test_a_log_without_rows_is_still_a_log(tmp_path, name):
    with LogWriter(tmp_path / name):
        pass
    assert read_log([tmp_path / name]).is_empty()


def test_no_cell_of_a_csv_starts_like_a_formula(tmp_path):
    with LogWriter(tmp_path / "log.csv") as writer:
        writer.write(awkward_log())
    with (tmp_path / "log.csv").open(newline="", encoding="utf-8") as file:
        arms = [row["arm"] for row in csv.DictReader(file)]
    assert arms == ["'" + arm if arm in FORMULAS else arm for arm in AWKWARD]


def test_another_programs_apostrophes_are_kept(tmp_path):
    (tmp_path / "log.csv").write_text("arm,click\n'=x,1\n'tis,0\n")
    assert read_log([tmp_path / "log.csv"])["arm"].to_list() == ["'=x", "'tis"]


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt), LogWriter(tmp_path / name) as writer:
        writer.write(pl.select(arm=pl.int_range(100_000).cast(str), click=False))
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("name", "cause"), [("log.xlsx", "must end in"), ("missing/log.csv", "cannot write")]
)
def test_a_path_that_cannot_work_is_refused_before_any_row(tmp_path, name, cause):
    with pytest.raises(BanditError, match=cause), LogWriter(tmp_path / name):
        pytest.fail("the block ran")
