import subprocess
import uuid
from contextlib import closing

import pytest
import sqlalchemy as sa

from bandit_worker.store.database import Database
from tests.admin.filling import HOUR, send_as_lived
from tests.support.deployment import COMMAND
from tests.support.services import free_ports
from tests.support.traffic import T0, click, impression


@pytest.fixture
def doctor(command):
    def doctor(*options, **changes):
        ran = command("doctor", "--json", *options, **changes)
        checks = ran.json()["checks"]
        failed = any(check["status"] == "failed" for check in checks.values())
        assert (ran.status, ran.json()["can_learn"]) == ((1, False) if failed else (0, True))
        return checks

    return doctor


def troubles(checks):
    return {name: c["status"] for name, c in checks.items() if c["status"] in ("warning", "failed")}


def steady(start, count, every=10):
    """Impressions, of which each fifth is clicked five minutes later."""
    times = range(start, start + count * every, every)
    return [impression(f"i{t}", ts=t) for t in times], [
        click(f"i{t}", ts=t + 300) for t in times[::5]
    ]


def test_a_sound_setup_passes_and_nothing_is_changed(deployment, doctor):
    for _ in range(2):
        deployment.send(*steady(0, 100))

    checks = doctor()

    assert {check["status"] for check in checks.values()} == {"ok"}
    assert checks["matches"]["figures"]["matched"] == 40
    assert checks["experiments"]["figures"] == {"default": {"arms": 1, "shown": 100}}
    assert deployment.query("SELECT * FROM pg_tables WHERE schemaname = 'public'") == []
    assert deployment.partitions("rankings") == deployment.partitions("dead_letters") == 0
    groups = deployment.admin.list_consumer_groups().result().valid
    assert deployment.name not in {group.group_id for group in groups}


def test_it_gives_shares_and_reasons_for_what_is_wrong(deployment, doctor, command):
    deployment.create_topic("rankings", 1)
    impressions, clicks = steady(0, 15)
    bad = [b"", b"", b"", impression("i0", experiment="\x1b[2J" * 99), impression("x", ts=-T0 - 9)]
    deployment.send(impressions + bad, [*clicks, click("stray"), click("i10", ts=HOUR)])

    checks = doctor()

    assert troubles(checks) == dict.fromkeys(["rankings", "impressions", "matches"], "warning")
    figures = checks["impressions"]["figures"]
    assert figures["usable_share"] == 15 / 20
    assert figures["refused"][0] == {
        "reason": "unreadable",
        "detail": "the message is empty",
        "count": 3,
    }
    assert {refused["reason"] for refused in figures["refused"][1:]} == {"over_limit", "invalid"}
    assert checks["matches"]["figures"] == {
        "ambiguous": 0,
        "clicks": 5,
        "matched": 3,
        "matched_share": 0.6,
        "outside_window": 1,
        "without_impression": 1,
    }
    assert "15 of the latest 20 messages can be used (75.0%)" in command("doctor").out


def test_other_field_names_get_a_hint_that_mends_them(deployment, doctor, command):
    shown = {"request": {"id": "r"}, "items": [{"sku": "a"}], "\x1b[2J": 1}
    deployment.send([shown], [{"impression_id": "r", "arm": "a"}])

    ran = command("doctor")
    assert (ran.status, ran.err.count("\n")) == (1, 1)
    assert "request.id, items.sku, \\x1b[2J" in ran.out
    assert "[fields.impression]" in ran.out

    names = {"impression_id": "request.id", "arms": "items.sku"}
    assert troubles(doctor(fields={"impression": names})) == {}
    mistyped = doctor(fields={"impression": names | {"ts": "tmie"}})["impressions"]
    assert mistyped["details"][0] == "fields.impression.ts names `tmie`, which no event has"


@pytest.mark.parametrize("wrong", [click("I0"), click("i0", "A"), click("i0", ts=-2 * HOUR)])
def test_it_fails_when_no_click_would_count(deployment, doctor, wrong):
    deployment.send([impression("i0")], [wrong])
    assert troubles(doctor()) == {"matches": "failed"}


@pytest.mark.parametrize("ahead", ["neither", "impressions", "clicks"])
def test_samples_cover_the_same_time_when_one_topic_is_ahead(deployment, doctor, ahead):
    send_as_lived(deployment, *steady(0, 1500))
    impressions, clicks = steady(15_000, 3000)
    send_as_lived(deployment, impressions * (ahead == "impressions"), clicks * (ahead == "clicks"))

    figures = doctor("--sample", 300)["matches"]["figures"]

    assert figures["clicks"] > 15
    assert figures["matched_share"] == 1


def test_a_sample_too_short_to_tell_is_no_failure(deployment, doctor):
    impressions, clicks = steady(0, 400, every=1)
    deployment.send(impressions, [event for event in clicks if event["ts"] < T0 + 400])
    matches = doctor("--sample", 30)["matches"]
    assert matches["status"] == "warning"
    assert "raise --sample" in matches["details"][-1]


def test_a_click_clock_that_is_hours_behind_is_told_from_a_topic_that_is(deployment, doctor):
    impressions, clicks = steady(0, 1500)
    send_as_lived(deployment, impressions)
    deployment.send(clicks=[event | {"ts": event["ts"] - 2 * HOUR} for event in clicks])
    matches = doctor("--sample", 300)["matches"]
    assert matches["status"] == "failed"
    assert "time zones" in matches["details"][0]


def test_empty_topics_are_no_failure(doctor):
    assert troubles(doctor()) == {"impressions": "warning", "clicks": "warning"}


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        ({}, "set segment.ms"),
        ({"segment.ms": 600_000, "min.compaction.lag.ms": 2 * 86_400_000}, "set min.compaction"),
        ({"max.compaction.lag.ms": 3_600_000}, None),
    ],
)
def test_it_notices_rankings_that_stay_uncompacted_for_days(deployment, doctor, config, remedy):
    deployment.create_topic("rankings", 1, **{"cleanup.policy": "compact", **config})
    rankings = doctor()["rankings"]
    assert rankings["status"] == ("warning" if remedy else "ok")
    assert [detail[: len(remedy)] for detail in rankings["details"]] == [remedy] * bool(remedy)


def test_it_goes_on_after_a_failed_check(deployment, doctor):
    deployment.create_topic("rankings", 1, **{"cleanup.policy": "compact", "segment.ms": 600_000})
    deployment.send(*steady(0, 10))
    assert doctor(typo=1)["settings"]["summary"] == "unknown setting typo"

    checks = doctor(kafka={"clicks": "absent"})
    assert "absent (kafka.clicks)" in checks["topics"]["summary"]
    assert [checks[name]["status"] for name in ("rankings", "database")] == ["ok", "ok"]

    with closing(Database(deployment.database_url)) as database:
        database.migrate()
    assert "is migrated" in doctor()["database"]["summary"]
    deployment.query("UPDATE bandit_schema_version SET version_num = 'later' RETURNING 1")
    checks = doctor()
    assert troubles(checks) == {"database": "failed"}
    assert "newer bandit-worker" in checks["database"]["summary"]
    assert checks["matches"]["status"] == "ok"


def test_a_database_where_the_worker_cannot_create_tables_fails(doctor, deployment, tmp_path):
    no_schema = sa.make_url(deployment.database_url).set(query={"options": "-csearch_path=none"})
    for url in (no_schema.render_as_string(False), f"sqlite:///{tmp_path}/no/folder.db"):
        assert "may not create" in doctor("--database", url)["database"]["summary"]


def test_absent_or_refusing_servers_get_one_line_without_the_password(deployment, sasl_client):
    secret, (port,) = uuid.uuid4().hex, free_ports(1)
    away = {"kafka": {"bootstrap": f"127.0.0.1:{port}", "client": {"sasl.password": secret}}}
    refusing = {"kafka": {"client": sasl_client | {"sasl.password": secret}}}
    url = f"postgresql://bandit:{secret}@127.0.0.1:{port}/bandit"
    cases = [
        (["doctor"], refusing, "Authentication failed"),
        (["export", deployment.folder / "log.csv"], away, "Connection refused"),
        (["dead-letters"], refusing, "Authentication failed"),
        (["reset", "home"], away, "Connection refused"),
    ]
    running = [
        subprocess.Popen(
            [*COMMAND, *arguments, "--config", deployment.config(database_url=url, **changes)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for arguments, changes, _ in cases
    ]
    for process, (_, _, cause) in zip(running, cases, strict=True):
        out, err = process.communicate(timeout=60)
        assert (process.returncode, err.count("\n")) == (1, 1), err
        assert cause in err
        assert secret not in out + err


def test_it_notices_wrong_time_zones_and_an_experiment_that_only_the_settings_name(
    deployment, doctor
):
    impressions, clicks = steady(0, 100)
    west, east = impression("west", ts=-5 * HOUR), impression("east", ts=10**9)
    deployment.send([*impressions, west, east], clicks, partition=0)

    checks = doctor(experiments={"defualt": {"policy": "ucb1"}})

    assert troubles(checks) == {"times": "warning", "experiments": "warning"}
    assert checks["times"]["figures"] == {"late": 1, "undated": 1}


def test_it_names_the_format_and_the_share_that_each_query_chooses(deployment, doctor):
    impressions, clicks = steady(0, 50)
    events = [e | {"is": "list"} for e in impressions] + [e | {"is": "pick"} for e in clicks]
    deployment.send([*events, *[{"is": "page", "staff": True}] * 40])
    topic = deployment.topic("impressions")
    where = {"all": "!staff", "impression": "is == 'list'", "click": "is == 'pick'"}

    checks = doctor(kafka={"clicks": topic}, where=where)

    assert troubles(checks) == {}
    assert checks["format"]["summary"] == f"{topic} holds JSON (100.0%)"
    shares = {key: by_topic[topic] for key, by_topic in checks["where"]["figures"].items()}
    assert shares == {"all": 0.6, "impression": 0.5, "click": 0.1}
    assert checks["ctr"]["figures"] == {"rate": 0.2}

    checks = doctor(kafka={"clicks": topic}, where=where | {"impression": "is == 'List'"})
    assert troubles(checks) == {"where": "warning", "impressions": "failed"}
    checks = doctor(kafka={"clicks": topic}, where=where | {"click": "is != 'page'"})
    assert troubles(checks) == {"where": "warning", "ctr": "warning"}
    assert checks["ctr"]["summary"] == "50 of 50 trials are clicked (100.0%)"


def test_it_names_slots_that_count_differently_and_fields_that_a_query_misses(deployment, doctor):
    shown = [impression(n, ["a", "b", "c"], ts=n, agent="Browser") for n in range(60)]
    deployment.send(shown, [click(n, None, ts=n, position=1 + n % 2) for n in range(30)])

    checks = doctor(where={"impression": "!matches(agnet, 'Bot')"})

    assert troubles(checks) == {"where": "warning", "matches": "warning"}
    assert "where.impression reads agnet, which no message has" in checks["where"]["details"]
    assert "from 1 in clicks and from 0 in impressions" in checks["matches"]["details"][0]


def test_arms_past_the_limit_are_not_among_those_described(deployment, doctor):
    deployment.send([impression(n, f"arm-{n}") for n in range(30)])
    checks = doctor(limits={"arms_per_experiment": 8})
    assert checks["experiments"]["figures"] == {"default": {"arms": 8, "shown": 8}}
    assert checks["impressions"]["figures"]["usable_share"] == 8 / 30


def test_pattern_is_found_in_the_sample_and_sticky_arms_need_users(deployment, doctor):
    deployment.send([impression(n, "a", experiment="headline-1") for n in range(30)])
    found = doctor(experiments={"head*": {"sticky": True}, "foot*": {}})["experiments"]
    assert ["sticky" in found["details"][1], "foot*" in found["details"][2]] == [True, True]
    assert len(found["details"]) == 3


def test_experiments_are_described_with_what_the_default_policy_will_learn_from(deployment, doctor):
    context = {"os": "ios", "misspelt": None}
    deployment.send([impression(n, "a", relevance=n % 2, context=context) for n in range(30)])
    found = doctor()["experiments"]
    assert (found["status"], found["details"][1]) == ("warning", "its context has: os")
    assert "exp(score)" in found["details"][2]
    assert found["figures"] == {"default": {"arms": 1, "shown": 30, "context": 1, "relevance": 0.5}}
