import json

import polars as pl
import pytest

from tests.evaluation.logs import log_of


@pytest.fixture
def run(cli):
    def evaluate(log, *arguments):
        log.write_csv("log.csv")
        return cli("evaluate", "log.csv", *arguments)

    return evaluate


@pytest.mark.parametrize("again", [[], ["--policy"]])
def test_json_has_one_entry_for_each_policy(run, again):
    status, out, _ = run(log_of(), "--policy", "random", *again, "ucb1", "--refreshes=9", "--json")
    result = json.loads(out)
    assert (status, list(result)) == (0, ["random", "ucb1"])
    for entry in result.values():
        assert entry["reliable"] is True and entry["effective_sample_size"] > 500
        for name in ("ips", "snips", "dr", "replay"):
            assert entry[name]["low"] < entry[name]["value"] < entry[name]["high"]
    assert result["random"]["ips"]["value"] == pytest.approx(result["ucb1"]["log"]["ctr"]["value"])


def test_json_has_no_replay_for_a_log_that_is_not_uniform(run):
    _, out, _ = run(log_of(chances=(0.7, 0.1, 0.1, 0.1)), "--policy", "random", "--json")
    assert "replay" not in json.loads(out)["random"]


def test_a_clear_winner_is_named_and_a_doubtful_one_is_not(run):
    assert "Winner: fixed:a." in run(log_of(), "--policy", "fixed:a", "random")[1]
    _, out, _ = run(log_of(60), "--policy", "fixed:a", "random")
    assert "fixed:a: cannot tell, because" in out and "Winner" not in out


def test_one_experiment_can_be_picked_whatever_the_others_lack(run):
    unweighed = log_of(300).with_columns(propensity=0.0)
    log = pl.concat([unweighed, log_of(200).with_columns(experiment=pl.lit("search"))])
    _, out, _ = run(log, "--policy", "random", "--experiment", "search", "--json")
    assert json.loads(out)["random"]["log"]["trials"] == 200


def test_a_log_is_not_refused_for_a_column_that_no_policy_reads(run):
    log = log_of().with_columns(version=pl.lit("2025-w3"), context=pl.lit("{oops"))
    assert run(log, "--policy", "random") == run(log_of(), "--policy", "random")
    status, _, error = run(log, "--policy", "linucb")
    assert status != 0 and "line 2: context" in error


def test_the_settings_file_reaches_the_policy(run, tmp_path):
    (tmp_path / "b.toml").write_text('[experiments.home]\npolicy = "epsilon-greedy"\nepsilon = 1')
    _, out, _ = run(
        log_of(), "--policy=epsilon-greedy", "--config=b.toml", "--refreshes=9", "--json"
    )
    assert json.loads(out)["epsilon-greedy"]["effective_sample_size"] == pytest.approx(4000)


def test_an_arms_name_stays_text_in_the_terminal_and_the_plot(run, tmp_path):
    status, out, _ = run(log_of(), "--policy", "fixed:$\\oops$\x1b[2J", "--plot", "plot.svg")
    assert status == 0 and "\x1b" not in out
    assert "$\\oops$" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("log", "arguments", "cause"),
    [
        (log_of().drop("propensity"), [], "no propensity"),
        (log_of().with_columns(propensity=1.5), [], "line 2: propensity '1.5' is outside (0, 1]"),
        (log_of(), ["thomson"], "unknown policy 'thomson'"),
        (log_of(), ["--experiment", "hom"], "It has 'home'"),
        (log_of(), ["--plot", "plot.doc"], "must end in .png"),
    ],
)
def test_a_mistake_gets_one_line_and_no_result(run, log, arguments, cause):
    status, out, err = run(log, "--policy", "random", *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err
