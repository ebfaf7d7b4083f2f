"""Conversions in log files, replay and evaluation."""

import numpy as np
import polars as pl
import pytest

from bandit_worker import BanditError, Settings
from bandit_worker.logs.trials import read_log
from tests.evaluation.logs import RATES, evaluation_of, holds, log_of

PRICES = {"a": 2.0, "b": 5.0, "c": 100.0, "d": 5.0}


@pytest.fixture
def read(tmp_path):
    def read(text, *renames, **options):
        (path := tmp_path / "log.csv").write_text(text)
        log = read_log(path, *renames, **options)
        return log.select("conversions", "value").rows() if "value" in log else None

    return read


def shop_log(seed=0, rows=6000):
    log, rng = log_of(rows, seed=seed), np.random.default_rng([seed, 1])
    conversions = log["click"].to_numpy() * (rng.random(rows) < 0.5)
    amounts = log["arm"].replace_strict(PRICES).to_numpy() * rng.lognormal(-0.5, 1, rows)
    return log.with_columns(conversions=conversions.astype(int), value=conversions * amounts)


def test_either_column_stands_in_for_the_other(read):
    assert read("arm,click,conversions,value\na,1,2,\na,1,,9.5\na,0,,\na,1,1,0") == [
        (2, 2),
        (1, 9.5),
        (0, 0),
        (1, 0),
    ]
    assert read("arm,click,conversions\na,1,3") == [(3, 3)]
    assert read("arm,click,revenue\na,1,4\na,1,0", {"value": "revenue"}) == [(1, 4), (0, 0)]


def test_value_alone_may_be_anything_unless_it_is_asked_for(read):
    assert read("arm,click,value\na,0,gold") is None
    assert read("arm,click,value\na,1,7", with_value=True) == [(1, 7)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,1,-1,0", "conversions.*is negative"),
        ("a,1,1,-2", "value.*is negative"),
        ("a,1,1,gold", "value.*gold"),
        ("a,0,1,2", "only a click can convert"),
        ("a,1,0,2", "has no conversions"),
    ],
)
def test_impossible_conversion_is_refused_with_its_line(read, row, cause):
    with pytest.raises(BanditError, match=f"line 3.*{cause}"):
        read(f"arm,click,conversions,value\na,1,1,2\n{row}")


def test_replay_counts_each_conversion_once_and_ranks_by_the_goal(cli, tmp_path):
    log, database = shop_log(), ["--database", "sqlite:///shop.db"]
    pl.concat([log, log.head(500)]).write_parquet(tmp_path / "log.parquet")
    (tmp_path / "bandit.toml").write_text('defaults.goal = "value"')
    counted = [
        cli("replay", "log.parquet", *database, "--json").json()["conversions"] for _ in range(2)
    ]
    assert counted == [log["conversions"].sum(), 0]

    best = cli("arms", *database, "--config", "bandit.toml", "--json").json()[0]
    own = log.filter(arm="c")
    assert (best["arm"], best["conversions"]) == ("c", own["conversions"].sum())
    assert best["value"] == pytest.approx(own["value"].sum())
    assert best["reward"]["low"] < RATES[2] * 0.5 * 100 < best["reward"]["high"]
    assert "value per trial" in cli("arms", "home", "c", *database, "--config", "bandit.toml").out
    assert cli("arms", *database, "--json").json()[0]["arm"] == "a"


def test_clicks_from_a_file_that_says_nothing_of_conversions_do_not_count_against_an_arm(
    cli, tmp_path
):
    log, database = shop_log(), ["--database", "sqlite:///shop.db"]
    log.head(1500).write_csv(tmp_path / "with.csv")
    log.tail(4500).drop("conversions", "value").write_csv(tmp_path / "without.csv")
    (tmp_path / "bandit.toml").write_text('defaults.goal = "conversions"')
    cli("replay", "with.csv", "without.csv", *database)
    best = cli("arms", *database, "--config", "bandit.toml", "--json").json()[0]
    assert best["reward"]["conversion_rate"] == pytest.approx(0.5, rel=0.2)


def test_policies_are_judged_in_the_goals_unit():
    policies = "fixed:a", "fixed:c", "thompson", "thompson:goal=clicks"
    found = evaluation_of(
        shop_log(rows=12_000), *policies, settings=Settings(defaults={"goal": "value"})
    ).policies
    assert holds(found["fixed:c"].dr, 5) and holds(found["fixed:a"].dr, 0.4)
    assert (found["fixed:c"].verdict, found["fixed:a"].verdict) == (
        "better than the log",
        "worse than the log",
    )
    assert found["thompson"].dr.value > 3 * found["thompson:goal=clicks"].dr.value


def test_intervals_of_uneven_values_cover_the_truth():
    judged = (evaluation_of(shop_log(seed, 3000), "fixed:c", goal="value") for seed in range(100))
    assert sum(holds(each.policies["fixed:c"].dr, 5) for each in judged) >= 90


def test_command_names_the_goal_and_refuses_a_log_without_it(cli, tmp_path):
    shop_log().write_parquet(tmp_path / "shop.parquet")
    log_of().write_parquet(tmp_path / "plain.parquet")
    options = "--goal", "value", "--policy", "random"
    assert (
        "The log's own value per trial: 1."
        in cli("evaluate", "shop.parquet", *options, "--plot", "x.svg").out
    )
    assert (
        cli("evaluate", "shop.parquet", *options, "--json").json()["random"]["log"]["goal"]
        == "value"
    )
    assert (
        "needs a `conversions` or `value` column" in cli("evaluate", "plain.parquet", *options).err
    )
