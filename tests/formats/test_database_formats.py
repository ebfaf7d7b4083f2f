"""What a release stored opens whole. Each sample was written by the release of its format.

`mail` holds one list and a click on its second arm, and `waiting` a click on its first.
The other samples hold one `linucb` experiment: a snapshot of 60 lists, then a commit of the
lists r100 to r109. answers.json has what release 0.1.0 made of them.
"""

import json
from pathlib import Path

import pytest

from bandit_worker import BanditError, Settings
from bandit_worker.join.changes import Outcome
from bandit_worker.join.exchange import ALL_SHARDS
from bandit_worker.packing import pack, unpack_fields
from bandit_worker.store import formats, tables
from bandit_worker.store.model import editing_model, load_model
from bandit_worker.store.reset import replace_counts
from tests.store.holders import Holder, set_up
from tests.support.traffic import T0, click, impression

SAMPLES = Path(__file__).with_name("samples")
SETTINGS = Settings(defaults={"policy": "linucb"})
FORMATS = {f.name: f for f in vars(formats).values() if isinstance(f, formats.Format)}
del FORMATS["archive"]  # see test_archive_format.py
# These were fitted by another model, from the same evidence.
RELATIVE = {"alpha": 1e-3, "beta": 1e-3, "de": 0.1}
ROWS = {
    "trials": (tables.blocks, {"kind": "trials", "size": 20, "newest_us": (T0 + 14_509) * 10**6}),
    "credits": (tables.blocks, {"kind": "credits", "size": 4, "newest_us": (T0 + 14_506) * 10**6}),
    "mail": (tables.exchange, {"size": 3}),
    "waiting": (tables.waiting_clicks, {}),
    "journal": (tables.journal, {}),
    "clocks": (tables.snapshots, {"experiment": ""}),
    "statistics": (tables.snapshots, {"experiment": "home"}),
}


def sample(name, number=1):
    return (SAMPLES / f"{name}.{number}.msgpack").read_bytes()


@pytest.fixture
def database(database_url):
    with set_up(database_url) as database:
        yield database


def store(database, **changed):
    """The samples of release 0.1.0 and those in `changed`, which has any columns that differ."""
    with database.writing() as connection:
        for name, (table, columns) in ROWS.items():
            if name in ("mail", "waiting") and name not in changed:
                continue
            row = {"shards": ALL_SHARDS} if "shards" in table.c else {}
            row |= {"partitions": 1, "by_user": False} if table is tables.blocks else {}
            row |= columns | {"format": 1, "data": sample(name)} | changed.get(name, {})
            connection.execute(table.insert().values(row))


def load_share(database):
    holder = Holder(database, "worker", settings=SETTINGS)
    holder.store.delivery()
    return holder.share


def assert_model_is_whole(database):
    model = load_model(database, SETTINGS)
    beliefs = model.beliefs("home")
    found = {
        "arms": beliefs.arms,
        "impressions": beliefs.impressions,
        "clicks": beliefs.clicks,
        "decisions": beliefs.decisions,
        "alpha": beliefs.overall.alpha,
        "beta": beliefs.overall.beta,
        "de": beliefs.segments["de"].posterior.mean,
        "theta": beliefs.linear.theta.ravel(),
        "lift": model.summary("home").lift.estimate,
    }
    for name, answer in json.loads((SAMPLES / "answers.json").read_bytes())["model"].items():
        assert found[name] == pytest.approx(answer, rel=RELATIVE.get(name)), name


def test_first_snapshot_and_journal_give_the_same_model_also_once_stored_again(database):
    store(database)
    assert_model_is_whole(database)
    with editing_model(database, SETTINGS):
        pass
    assert_model_is_whole(database)


def test_first_blocks_know_their_repeats_credits_and_contexts(database):
    store(database)
    again = impression("r102", ["視頻", "b"], 14_502, experiment="home")
    clicks = [click(id_, "視頻", 14_600) for id_ in ("r101", "r103")]
    changes = Holder(database, "worker", settings=SETTINGS).commit([again], clicks)

    outcomes, credited = changes.outcomes, changes.clicked
    assert (outcomes[Outcome.TRIAL_REPEATED], outcomes[Outcome.CLICK_REPEATED]) == (2, 1)
    assert (credited.segment.tolist(), credited.context.tolist()) == (["fr"], ['{"age":3.0}'])
    assert (credited.position.tolist(), changes.delay_us.tolist()) == ([1], [97 * 10**6])


@pytest.mark.parametrize(("rebuilt", "credits"), [("home", 0), ("other", 4)])
def test_first_credits_stay_their_experiments_once_another_shares_the_id(
    database, rebuilt, credits
):
    store(database)
    others = [
        impression(f"r{n}", ["視頻", "b"], 14_500, experiment="other") for n in range(100, 110)
    ]
    no_totals = Holder(database, "worker", settings=SETTINGS).commit(others).totals[:0]
    with database.writing() as connection:
        replace_counts(connection, rebuilt, no_totals, None, [])
    trials = load_share(database).join.trials
    assert (trials.count(), trials.trials.clicked.sum()) == (20, credits)


def test_every_format_has_a_sample_of_each_number_and_todays_opens_without_a_step(database):
    named = {f"{f.name}.{n + 1}.msgpack" for f in FORMATS.values() for n in range(f.number)}
    assert named == {path.name for path in SAMPLES.glob("*.msgpack")}
    store(database, **{name: f.columns(sample(name, f.number)) for name, f in FORMATS.items()})
    trials = load_share(database).join.trials
    assert (trials.count(), trials.trials.clicked.sum()) == (20, 4)
    assert_model_is_whole(database)
    changes = Holder(database, "worker", settings=SETTINGS).commit()
    assert (changes.shown.arm.tolist(), changes.clicked.arm.tolist()) == (["視頻", "b"],) * 2
    assert (changes.clicked.segment.tolist(), changes.delay_us.tolist()) == (
        ["de"] * 2,
        [10**6, 2 * 10**6],
    )


@pytest.mark.parametrize("name", FORMATS)
def test_format_from_a_newer_release_is_refused(database, name):
    newer = FORMATS[name].number + 1
    store(database, **{name: {"format": newer}})
    with pytest.raises(BanditError, match=f"{name} in format {newer}.*upgrade bandit-worker"):
        load_share(database), load_model(database, SETTINGS)


def test_block_of_an_unknown_kind_is_refused(database):
    store(database, credits={"kind": "orders"})
    with pytest.raises(BanditError, match="blocks of 'orders'"):
        load_share(database)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("statistics", ["arms"]),
        ("statistics", ["cells", "trials", "mature"]),
        ("statistics", ["delays", "parts", 0, "count"]),
        ("clocks", ["settled_us"]),
        ("journal", ["settled"]),
        ("trials", ["cohort"]),
    ],
    ids=str,
)
def test_renamed_field_is_refused_by_name(database, name, path):
    fields = holder = unpack_fields(sample(name))
    for step in path[:-1]:
        holder = holder[step]
    holder["renamed"] = holder.pop(path[-1])
    store(database, **{name: {"data": pack(fields)}})
    with pytest.raises(BanditError, match=path[-1]):
        load_share(database), load_model(database, SETTINGS)


def test_snapshot_that_is_cut_short_is_refused(database):
    store(database, statistics={"data": sample("statistics")[:5000]})
    with pytest.raises(BanditError, match="damaged"):
        load_model(database, SETTINGS)
