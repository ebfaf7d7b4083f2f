import json
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from pytest import approx

from bandit_worker.learner import Learner
from bandit_worker.offline.recommenders.models import MODELS
from bandit_worker.offline.recommenders.reading import read_catalogue, read_dataset
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings
from bandit_worker.store.controls import read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.model import editing_model
from tests.learning.evidence import counted
from tests.recommenders.examples import ITEMS, tastes
from tests.support.deployment import eventually

URL = "sqlite:///bandit.db"
FIGURES = ["mae", "rmse", "precision", "recall", "ranking_score", "gain"]
FIGURES += [f"{name}_margin" for name in FIGURES[2:]]


@pytest.fixture
def run(cli):
    """Runs a command in a folder that has a log and a catalogue: status, output and errors."""
    rows = tastes(viewers=100).rows
    log = {"user": rows.user, "arm": [ITEMS[item] for item in rows.item], "click": rows.liked}
    pl.DataFrame(log).write_csv("log.csv")
    pl.DataFrame({"item": ITEMS, "title": ITEMS}).write_csv("items.csv")
    return lambda words: cli(*words.split())


@pytest.fixture
def learned(run):
    """A database in which cats are clicked more than taxes, and a catalogue with two new arms."""
    counts = {
        f"{topic} {n}": (500, c + n) for n in range(10) for topic, c in [("cats", 45), ("taxes", 5)]
    }
    with closing(Database(URL)) as database:
        database.migrate()
        with editing_model(database, Settings()) as (_, model):
            model.absorb(counted(counts))
    arms = [*counts, "cats new", "taxes new"]
    pl.DataFrame({"arm": arms, "headline": arms}).write_csv("arms.csv")


def stored_controls():
    with closing(Database(URL)) as database, database.reading() as connection:
        return read_controls(connection)


def test_compare_maps_exactly_the_models_named_to_their_figures(run):
    _, printed, _ = run("compare log.csv --model popularity item-knn --model rules --json")
    results = json.loads(printed)
    assert sorted(results) == ["item-knn", "popularity", "rules"]
    assert all(list(figures) == FIGURES for figures in results.values())
    assert results["popularity"]["rmse"] is None
    assert results["item-knn"]["ranking_score"] < results["popularity"]["ranking_score"]


def test_compare_shows_every_model_by_default_and_notes_what_it_assumed(run):
    status, printed, notes = run("compare log.csv --catalogue items.csv")
    assert status == 0
    assert {line.split()[0] for line in printed.splitlines()[2:]} == set(MODELS)
    assert "there is no ts" in notes


def test_tabs_and_other_names_are_read_in_order_of_time(tmp_path):
    path = tmp_path / "ratings.inter"
    path.write_text("u:token\ti:token\tr:float\tt:float\n1\t07\t5\t881250949\n1\t7\t1\t881250000\n")
    names = {"user": "u:token", "item": "i:token", "rating": "r:float", "ts": "t:float"}
    data, notes = read_dataset(path, names)
    assert (data.items, data.rows.liked.tolist()) == (["7", "07"], [False, True])
    assert notes == ["a rating of 3 or more is a like; see --liked-from"]


def test_log_is_cut_to_one_experiment_and_to_rows_with_a_user(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("experiment,user,arm,click\nhome,u,a,1\nhome,,b,1\nmail,u,c,1\n")
    data, notes = read_dataset(path, experiment="home")
    assert (data.items, data.kind) == (["a"], "trials")
    assert "rows left out for having no user: 1" in notes


def test_catalogue_adds_unrated_items_under_the_feedbacks_name_for_them(tmp_path):
    (tmp_path / "likes.csv").write_text("user,sku\nu,a\n")
    (tmp_path / "shop.csv").write_text("sku,blurb\nb,red hat\na,red shoe\n")
    names = {"item": "sku", "text": "blurb"}
    data, _ = read_dataset(tmp_path / "likes.csv", names, catalogue=tmp_path / "shop.csv")
    assert (data.items, data.text.shape) == (["a", "b"], (2, 3))


def test_catalogue_joins_an_items_columns_and_rows_oldest_first(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text(
        "item,title,tags,ts\na,Up,,2024-02-01\nb,Jaws,sea,2024-01-01\na,,sky,2024-03-01\n"
    )
    assert list(read_catalogue(path).texts.items()) == [("b", "Jaws sea"), ("a", "Up sky")]


@pytest.mark.parametrize(
    ("words", "table", "complaint"),
    [
        ("compare log.csv --model svd", "", "unknown model 'svd'"),
        ("compare log.csv --model lsa", "", "needs --catalogue"),
        ("compare log.csv --test-share 1", "", "--test-share must be"),
        ("compare log.csv --test-share nan", "", "--test-share must be"),
        ("compare log.csv --liked-from 3", "", "--liked-from needs ratings"),
        ("compare log.csv --experiment mail", "", "no row of experiment 'mail'"),
        ("compare log.csv --catalogue t.csv", "item,text\nx,hat\n", "lists none of the items"),
        ("compare log.csv --catalogue t.csv", "item,price\nx,3\n", "--column text=NAME"),
        ("compare t.csv", "user,item\n", "has no rows"),
        ("compare t.csv", "user,sku\nu,a\n", "--column item=NAME"),
        ("compare t.csv", "arm,click\na,1\n", "--column user=NAME"),
        ("compare t.csv", "user,item,rating\nu,a,4\nu,b,\n", "line 3: rating is empty"),
        ("compare t.csv --liked-from 9", "user,item,rating\nu,a,4\n", "as high as --liked-from"),
        ("fit log.csv --output log.csv", "", "would overwrite an input"),
        ("fit log.csv --output no/model.npz", "", "a folder that exists"),
        ("priors t.csv --own", "arm,mean,strength\na,3,10\n", "line 2: mean"),
        ("priors t.csv --own", "arm,mean,strength\na,0.1,0\n", "line 2: strength"),
        ("priors t.csv --own", "arm,mean,strength\na,0.1,5\na,0.2,5\n", "earlier row"),
        ("priors t.csv --own --experiment a", "arm,mean,strength\n", "holds nothing yet"),
        (f"priors items.csv --database {URL}", "", "holds nothing yet"),
    ],
)
def test_mistake_gets_one_line_that_names_it(run, monkeypatch, words, table, complaint):
    monkeypatch.setenv("BANDIT_DATABASE_URL", URL)
    Path("t.csv").write_text(table)
    status, printed, errors = run(words)
    assert (status, printed, errors.count("\n")) == (1, "", 1)
    assert complaint in errors


def test_fit_saves_a_model_that_knows_tastes(run):
    _, printed, _ = run("fit log.csv --model tfidf --catalogue items.csv --output m.npz --json")
    own, other = Recommender.load("m.npz").affinity(["science-1"], ["science-2", "cooking-2"])
    assert json.loads(printed)["highest_multiplier"] >= own > 1 > other


def test_fit_best_takes_the_first_model_of_the_split_by_viewer(run):
    first = run("compare log.csv --split viewer --returning")[1].splitlines()[2].split()[0]
    _, printed, notes = run("fit log.csv --model best --output m.npz --json")
    assert json.loads(printed)["model"] == Recommender.load("m.npz").name == first != "popularity"
    assert f"{first} ranks each viewer's last fifth best" in notes


def test_fitting_clusters_over_their_file_keeps_the_segments_names(run):
    names = []
    for _ in range(2):
        run("fit log.csv --model clusters --output m.npz")
        names.append(Recommender.load("m.npz").segment(ITEMS[:6]))
        pl.read_csv("log.csv").head(-9).write_csv("log.csv")
    assert names[0] and names[0] == names[1]


def test_text_priors_are_stored_and_steer_the_ranking(run, learned):
    _, printed, _ = run(f"priors arms.csv --database {URL} --json")
    controls = stored_controls()["home"]
    assert json.loads(printed)["priors"] == {a: p._asdict() for a, p in controls.priors.items()}
    assert controls.priors["cats new"].mean == approx(0.1, abs=0.03)
    learner, ranker = Learner(seed=0), Ranker(0)
    learner.control("home", controls)
    ranker.apply(learner.publish())
    assert ranker.chances("home", ["cats new", "taxes new"], 1)[0, 0] > 0.7


def test_dry_run_stores_nothing(run, learned):
    _, printed, _ = run(f"priors arms.csv --database {URL} --dry-run")
    assert "Priors found for home: 2" in printed
    assert stored_controls() == {}


def test_unknown_experiment_gets_no_text_priors(run, learned):
    status, _, errors = run(f"priors arms.csv --database {URL} --experiment hoem")
    assert (status, stored_controls()) == (1, {})
    assert "'hoem'" in errors


def test_arm_in_play_keeps_its_prior_when_text_priors_are_renewed(run, learned):
    Path("own.csv").write_text("arm,mean,strength\ncats 1,0.2,50\nwithdrawn,0.1,5\n")
    run(f"priors own.csv --own --database {URL}")
    assert stored_controls()["home"].priors == {"cats 1": (0.2, 50, {}), "withdrawn": (0.1, 5, {})}
    run(f"priors arms.csv --database {URL}")
    assert set(stored_controls()["home"].priors) == {"cats 1", "cats new", "taxes new"}


def test_own_priors_can_precede_an_experiment_and_an_empty_table_clears_them(run, learned):
    for rows, expected in [("a,0.2,50\n", {"mail"}), ("", set())]:
        Path("own.csv").write_text("arm,mean,strength\n" + rows)
        run(f"priors own.csv --own --experiment mail --database {URL}")
        assert set(stored_controls()) == expected


def test_text_priors_reach_the_ranking_topic_and_leave_counts_alone(deployment, tmp_path):
    arms = [f"{topic} {number}" for number in range(8) for topic in ("cats", "taxes")]
    clicked = [(n, arm) for arm in arms for n in range(30 if "cats" in arm else 3)]
    deployment.send(
        [{"impression_id": f"{n} {arm}", "arm": arm} for arm in arms for n in range(100)],
        [{"impression_id": f"{n} {arm}", "arm": arm} for n, arm in clicked],
    )
    deployment.start()
    totals = {("default", arm): (100, 30 if "cats" in arm else 3) for arm in arms}
    eventually(deployment.totals, totals)

    listed = [*arms, "cats new", "taxes new"]
    pl.DataFrame({"arm": listed, "text": listed}).write_csv(tmp_path / "arms.csv")
    assert "stored for default: 2" in deployment.cli("priors", tmp_path / "arms.csv").stdout

    def published():
        return {arm["arm"] for ranking in deployment.rankings() for arm in ranking["arms"]}

    eventually(published, set(listed))
    assert deployment.totals() == totals
