import json
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.reading import read_catalogue, read_dataset, read_priors
from bandit_worker.settings import Settings
from bandit_worker.store.controls import read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.model import editing_model
from tests.learning.evidence import counted

URL = "sqlite:///bandit.db"


@pytest.fixture
def table(tmp_path):
    def save(*lines, name="table.csv"):
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return save


@pytest.fixture
def with_catalogue(table):
    def read(items, listed):
        likes = table("user;item", *(f"u;{item}" for item in items))
        shop = table("item;title", *(f"{item};hat" for item in listed), name="shop.csv")
        return read_dataset(likes, catalogue=shop)

    return read


@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize("command", ["compare t", "fit t -o m.npz", "priors t"])
def test_a_table_with_none_of_our_names_is_told_of_column(cli, command, form):
    getattr(pl.DataFrame({"user_id": [1], "item_id": [10]}), f"write_{form}")("t")
    status, _, error = cli(*command.split())
    assert status == 1 and "--column item=NAME" in error and "'user_id', 'item_id'" in error


def test_ratings_without_a_header_do_not_lose_their_first_row(table):
    path = table("196\t242\t3", "186\t302\t5")
    for renames in ({}, {"user": "196", "item": "242", "rating": "3"}):
        with pytest.raises(BanditError, match="no header"):
            read_dataset(path, renames)


@pytest.mark.parametrize("name", ["item", "arm"])
def test_items_that_all_end_in_point_zero_are_refused(table, name):
    with pytest.raises(BanditError, match=r"line 2: item '10\.0' looks like an integer"):
        read_dataset(table(f"user,{name}", "u,10.0", "u,11.0"))
    with pytest.raises(BanditError, match="looks like an integer"):
        read_catalogue(table(f"{name},title", "10.0,hat"))


def test_an_item_may_end_in_point_zero_beside_others_and_so_may_every_user(table):
    assert read_dataset(table("user,item", "7.0,1.0", ",2", "8.0,1"))[0].items == ["1.0", "1"]


def test_the_item_is_the_column_that_was_chosen_under_either_of_its_names(table):
    path = table("user,item,arm,sku", "u,i,a,s")
    for renames, item in [({}, "i"), ({"arm": "sku"}, "s"), ({"item": "arm"}, "a")]:
        assert read_dataset(path, renames)[0].items == [item]


def test_a_databases_null_is_not_one_user_who_likes_everything(table):
    data, notes = read_dataset(table("user,item", "u,a", r"\N,b", r"\N,c"))
    assert data.items == ["a"] and "rows left out for having no user: 2" in notes


@pytest.mark.parametrize(
    ("name", "yes", "no", "option"),
    [
        ("clicked", "1", "0", "click=clicked"),
        ("Is Click", "TRUE", "FALSE", "click=is_click"),
        ("label", "1", "-1", "click=label"),
        ("liked", "x", "", "click=liked"),
        ("stars", "5", "1", "rating=stars"),
    ],
)
def test_an_opinion_under_another_name_is_not_taken_for_all_likes(table, name, yes, no, option):
    with pytest.raises(BanditError, match=f"every row would be a like.* --column {option}"):
        read_dataset(table(f"user,item,{name}", f"u,a,{yes}", f"u,b,{no}"))


def test_an_opinion_under_another_name_is_read_once_it_is_named(table):
    path = table("user,item,clicked,label", "u,a,1,0", "u,b,0,1")
    assert read_dataset(path, {"click": "clicked"})[0].rows.liked.tolist() == [True, False]


def test_ratings_are_not_refused_for_columns_that_nothing_reads(table):
    assert read_dataset(table("user,item,rating,score,score", "u,a,4,x,0"))[0].kind == "ratings"


def test_likes_may_have_columns_that_say_nothing_against_them(table):
    rows = [
        {"user": "u", "item": item, "clicked": 1, "clicks": n + 1, "mobile": n, "label": [n]}
        for n, item in enumerate("ab")
    ]
    assert read_dataset(table(*map(json.dumps, rows)))[0].kind == "likes"


@pytest.mark.parametrize(
    ("items", "listed", "message"),
    [
        (range(100), range(98, 300), "lists only 2 of the items .* '100', and lacks '0'"),
        (range(100), [7], "lists only 1 of"),
        (range(200), (f"{n:03}" for n in range(200)), "another way, such as '000' for '0'"),
        (range(900, 1100), (f"{n:,}" for n in range(900, 1100)), "'1,000' for '1000'"),
        (["tea", "café"], ["tea", "cafe\u0301"], "another way"),
    ],
)
def test_a_catalogue_whose_ids_do_not_match_is_refused(with_catalogue, items, listed, message):
    with pytest.raises(BanditError, match=message):
        with_catalogue(items, listed)


@pytest.mark.parametrize(
    ("items", "listed"),
    [(range(1000), range(970, 1050)), (range(5), range(3, 1000)), (["1", "1.0", "2"], ["1", "2"])],
)
def test_a_catalogue_may_lack_old_items_and_add_new_ones(with_catalogue, items, listed):
    data, _ = with_catalogue(items, listed)
    assert set(data.items) == set(map(str, [*items, *listed]))


def test_a_catalogue_of_other_arms_leaves_the_stored_priors_alone(cli):
    with closing(Database(URL)) as database:
        database.migrate()
        with editing_model(database, Settings()) as (_, model):
            model.absorb(counted({f"story-{n}": (500, n) for n in range(30)}))
        Path("own.csv").write_text("arm,mean,strength\nnew,0.1,50\n")
        cli("priors", "own.csv", "--own", "--database", URL)
        Path("arms.csv").write_text("arm,title\nstory-1,cats\n2,dogs\n3,taxes\n")
        status, _, error = cli("priors", "arms.csv", "--database", URL)
        assert status == 1 and "lists only 1 of the arms that 'home' has shown" in error
        with database.reading() as connection:
            assert list(read_controls(connection)["home"].priors) == ["new"]


@pytest.mark.parametrize(
    ("read", "lines"),
    [
        (read_priors, "arm,mean,strength|a,0.02,200|b,0.1,50|Total,0.12,250"),
        (read_priors, "arm;mean;strength|a;0,02;200,5|b;0,1;50|Gesamt:;0,036;250,5"),
        (read_priors, "arm,mean,strength|a,.1,5|b,.1,5|Subtotal,.1,10|c,.1,5|Grand total,.1,15"),
        (read_catalogue, "item,title,price|a,hat,3|b,shoe,4|TOTAL,,7"),
        (read_catalogue, "item,title,price|-,,$|a,hat,3|b,shoe,4"),
        (read_dataset, "user,item|u,a|v,a|v,b|Total,3"),
        (read_dataset, "user,item,rating|1,10,4|2,11,5|Total,21,9"),
    ],
)
def test_a_row_of_totals_or_units_is_no_arm_item_or_user(table, read, lines):
    with pytest.raises(BanditError, match=r"line \d: .* looks like a row of totals or units"):
        read(table(*lines.split("|")))


def test_an_arm_called_total_keeps_its_prior_and_its_text(table):
    priors = read_priors(table("arm,mean,strength", "BP,0.01,50", "Eni,0.02,50", "Total,0.03,50"))
    catalogue = read_catalogue(table("arm,title,tags", "BP,oil,uk", "Eni,gas,it", "Total,fuel,"))
    assert (priors["Total"], catalogue.texts["Total"]) == ((0.03, 50, {}), "fuel")
