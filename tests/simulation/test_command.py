import json
import re

import pytest
from typer.testing import CliRunner

from bandit_worker import BanditError
from bandit_worker.cli.main import app
from bandit_worker.offline.simulation.audience import Audience
from bandit_worker.offline.simulation.scenario import BUILT_IN, Scenario, load_scenario

TINY = "rates = [0.1, 0.5]\nrequests = 600\nrefreshes = 6\n"


@pytest.fixture
def simulate(tmp_path):
    def run(text, *options):
        path = tmp_path / "mine.toml"
        path.write_text(text)
        arguments = ["simulate", str(path), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run


def test_random_policy_loses_half_the_gap_and_the_same_seeds_give_the_same_result(simulate):
    options = ["--policy", "random", "--policy", "thompson", "--seeds", "3", "--json"]
    result = json.loads(simulate(TINY, *options))

    assert list(result) == ["thompson", "random"]
    assert result["random"]["regret"]["mean"] == pytest.approx(600 * 0.2, rel=0.1)
    assert result["random"]["ctr"] == pytest.approx(0.3, rel=0.1)
    assert result["random"]["behind_leader"]["low"] > 0
    assert json.loads(simulate(TINY, *options)) == result


@pytest.mark.parametrize("seeds", [1, 2])
def test_table_and_plot_name_each_policy(simulate, tmp_path, seeds):
    plot, policy = tmp_path / "regret.svg", "thompson:prior=[1,9]"
    table = simulate(TINY, "--policy", policy, "--seeds", str(seeds), "--plot", str(plot))
    assert policy in table and policy in plot.read_text()
    assert ("±" in table) == (seeds > 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("armz = 3", "armz: unknown key"),
        ("click_rate = 3", "click_rate: Input should be less than or equal to 1"),
        ("spread = nan", "spread"),
        ("arms = 1\nslots = [1, 0.5]", "1 arms cannot fill 2 slots"),
        ("rates = [0.1]\nclick_rate = 0.1", "either rates"),
        ("segment_spread = 1", "needs segments"),
        ('arm_lifetime = "1ms"', "is over 10,000,000"),
        ('duration = "soon"', "is not a duration"),
        ("", "is empty"),
        ("arms = ", "is not valid TOML"),
    ],
)
def test_mistake_in_a_scenario_is_named(simulate, text, cause):
    with pytest.raises(BanditError, match=re.escape(cause)):
        simulate(text)


def test_unknown_scenario_lists_the_built_in_ones():
    with pytest.raises(BanditError, match="headlines, catalogue"):
        load_scenario("newz")


def on_offer(audience, elapsed_s):
    audience.move_to(elapsed_s)
    candidates, _ = next(audience.requests(audience.arrive(1)))
    return candidates


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_scenario_is_in_the_help_and_offers_its_arms_to_the_end(name):
    scenario = load_scenario(name)
    offered = on_offer(Audience(scenario, 0), scenario.duration.total_seconds())
    assert name in CliRunner().invoke(app, ["simulate", "--help"], terminal_width=500).output
    assert len(offered) == scenario.arms


def test_arms_swap_rates_when_the_audience_changes():
    audience = Audience(Scenario(arms=10, change_every="1h"), seed=0)

    def rates(elapsed_s):
        arms = on_offer(audience, elapsed_s)
        return [audience.react(audience.arrive(1), [[arm]]).expected_clicks for arm in arms]

    before, just_before, after = rates(0), rates(3599), rates(3600)
    assert before == just_before != after
    assert sorted(after) == sorted(before)


def test_shop_is_judged_in_value_and_aiming_for_it_beats_aiming_for_clicks(simulate):
    shop = "arms = 6\nclick_rate = 0.3\nconversion_rate = 0.3\nprice = 40\nprice_spread = 1\n"
    shop += 'requests = 3000\nrefreshes = 15\nduration = "3d"\n'
    result = json.loads(simulate(shop, "--seeds", "3", "--json"))
    regret = {name: own["regret"]["mean"] for name, own in result.items()}
    assert 0 < regret["thompson"] < 0.7 * regret["thompson:goal=clicks"]
    assert "regret, in value" in simulate(shop, "--seeds", "1", "--policy", "random")
