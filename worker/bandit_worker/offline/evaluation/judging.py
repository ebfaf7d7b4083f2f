"""Judges policies on a log: each experiment by itself, and then all their trials together."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import polars as pl

from bandit_worker.errors import BanditError
from bandit_worker.logs.trials import in_callers_order
from bandit_worker.offline.evaluation import verdicts
from bandit_worker.offline.evaluation.advice import is_personal
from bandit_worker.offline.evaluation.contenders import Contender
from bandit_worker.offline.evaluation.estimators import Estimate, WeightedLog, plain_rate
from bandit_worker.offline.evaluation.moments import Figure, Moments
from bandit_worker.offline.evaluation.rewards import RewardModel
from bandit_worker.offline.evaluation.traffic import Traffic, traffic_of
from bandit_worker.offline.evaluation.units import RewardUnit
from bandit_worker.offline.evaluation.walk import Walk, WalkOptions, fixed_choices
from bandit_worker.offline.evaluation.weighing import Weighing, plain_counts, weigh
from bandit_worker.settings import Settings
from bandit_worker.settings.experiment import Goal


@dataclass(frozen=True)
class Judgement:
    ips: Estimate
    snips: Estimate
    dr: Estimate
    replay: Estimate | None  # only for a uniform log
    effective_sample_size: float
    reliable: bool
    verdict: str
    reason: str | None  # why it cannot tell
    learned_from: int | None  # how many trials a learning policy was given
    best: bool = False  # clear of the log and of every other policy

    def estimates(self) -> dict[str, Estimate]:
        named = {"IPS": self.ips, "self-normalised": self.snips, "doubly robust": self.dr}
        return named | ({"replay": self.replay} if self.replay else {})


@dataclass(frozen=True)
class Evaluation:
    goal: Goal
    logged: Estimate  # in the goal's unit per trial, as are the policies' estimates
    ctr: Estimate
    trials: int
    clicks: int
    policies: dict[str, Judgement]
    notes: list[str]

    @property
    def rate(self) -> str:
        return "CTR" if self.goal == "clicks" else f"{self.goal} per trial"


def evaluate(
    log: pl.DataFrame,
    contenders: Sequence[Contender],
    settings: Settings | None = None,
    *,
    candidates: Sequence[str] = (),
    options: WalkOptions | None = None,
    goal: Goal | None = None,
) -> Evaluation:
    """`log` is from `read_traffic`. The default candidates are its arms, and goal the settings'."""
    settings, options = settings or Settings(), options or WalkOptions()
    sampled = _sampled_rows(log)
    unit = RewardUnit.of(sampled, goal or _shared_goal(sampled, settings))
    mentioned = [arm for contender in contenders for arm in contender.order]
    experiments = [
        _Experiment(traffic_of(part, candidates, mentioned, unit))
        for part in _by_experiment(sampled)
    ]
    traffics = [experiment.traffic for experiment in experiments]
    counts = Moments.pooled([plain_counts(traffic, traffic.click) for traffic in traffics])
    logged = ctr = plain_rate(counts)
    if unit.goal != "clicks":
        earned = Moments.pooled([plain_counts(traffic, traffic.reward) for traffic in traffics])
        logged = plain_rate(earned, unit.ceiling)
    policies = {
        contender.name: _judge(contender, experiments, logged, settings, options)
        for contender in contenders
    }
    trials, clicks = int(counts.total(Figure.TRIALS)), int(counts.total(Figure.REWARD))
    held_back = _held_back(policies, trials)
    notes = _notes(log, len(sampled), traffics, any(each.learns for each in contenders))
    notes += [
        f"{name} could learn from {share:.0%} of the trials, so live it may earn more."
        for name, share in held_back.items()
    ]
    policies = _with_best(policies, held_back.keys())
    return Evaluation(unit.goal, logged.times(unit.size), ctr, trials, clicks, policies, notes)


def _shared_goal(log: pl.DataFrame, settings: Settings) -> Goal:
    goal, *others = sorted({settings.experiment(name).goal for name in log["experiment"].unique()})
    if others:
        raise BanditError("the log's experiments have different goals: pass --experiment or --goal")
    return goal


class _Experiment:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self._rewards = RewardModel(traffic)

    def play(
        self, contender: Contender, settings: Settings, options: WalkOptions, replay: bool
    ) -> Weighing:
        if not contender.learns:
            return weigh(fixed_choices(self.traffic, contender), self.traffic, self._rewards)
        own = contender.settings(settings, self.traffic.experiment, self.traffic.unit.goal)
        walk = Walk(self.traffic, own, options, replay)
        outcome = weigh(walk.choices(), self.traffic, self._rewards)
        return replace(outcome, learned_from=walk.learned_from)


def _judge(
    contender: Contender,
    experiments: list[_Experiment],
    logged: Estimate,
    settings: Settings,
    options: WalkOptions,
) -> Judgement:
    replays = all(experiment.traffic.is_uniform for experiment in experiments)
    walks = [False, True] if replays and contender.learns else [False]
    each_walk = replace(options, advance=lambda rows: options.advance(rows / len(walks)))
    played = [
        [experiment.play(contender, settings, each_walk, replay) for experiment in experiments]
        for replay in walks
    ]
    samples = [WeightedLog.pooled([outcome.sample for outcome in outcomes]) for outcomes in played]
    outcomes, sample = played[0], samples[0]

    trials = sum(len(experiment.traffic) for experiment in experiments)
    never_shown = sum(outcome.never_shown for outcome in outcomes) / trials
    example = max(outcomes, key=lambda outcome: outcome.never_shown).example
    unit = experiments[0].traffic.unit
    reasons = verdicts.doubts(sample, logged.value, never_shown, example, unit.goal)
    if contender.policy != "random":
        doubts = (verdicts.doubts_of_positions(each.traffic) for each in experiments)
        reasons += next(filter(None, doubts), [])
    dr = sample.doubly_robust()
    verdict = verdicts.verdict(dr, logged)
    learned_from = sum(outcome.learned_from for outcome in outcomes)
    if contender.learns:
        reasons += verdicts.doubts_of_learning(learned_from / trials, verdict)
    return Judgement(
        ips=sample.ips().times(unit.size),
        snips=sample.snips().times(unit.size),
        dr=dr.times(unit.size),
        replay=samples[-1].snips().times(unit.size) if replays else None,
        effective_sample_size=sample.effective_size,
        reliable=not reasons,
        verdict=verdicts.CANNOT_TELL if reasons else verdict,
        reason="; ".join(reasons) or None,
        learned_from=learned_from if contender.learns else None,
    )


def _held_back(policies: dict[str, Judgement], trials: int) -> dict[str, float]:
    """The policies that learned from too few of the trials to show their best, and that share."""
    return {
        name: judgement.learned_from / trials
        for name, judgement in policies.items()
        if judgement.learned_from and verdicts.is_held_back(judgement.learned_from / trials)
    }


def _with_best(policies: dict[str, Judgement], held_back: Set[str]) -> dict[str, Judgement]:
    name, leader = max(policies.items(), key=lambda entry: entry[1].dr.value)
    others = [judgement for judgement in policies.values() if judgement is not leader]
    is_clear = all(other.reliable and other.dr.high < leader.dr.low for other in others)
    is_best = is_clear and leader.verdict == verdicts.BETTER and held_back <= {name}
    return policies | {name: replace(leader, best=is_best)}


def _sampled_rows(log: pl.DataFrame) -> pl.DataFrame:
    if log.is_empty():
        raise BanditError("the log has no trials")
    left_out = in_callers_order(log)
    if left_out.all():
        raise BanditError("every trial was held out or paused, so none shows what else would work")
    return log.filter(~left_out) if left_out.any() else log


def _by_experiment(log: pl.DataFrame) -> list[pl.DataFrame]:
    if (log["experiment"] == log["experiment"][0]).all():
        return [log]
    return sorted(log.partition_by("experiment"), key=lambda part: part["experiment"][0])


def _notes(log: pl.DataFrame, sampled: int, traffics: list[Traffic], learns: bool) -> list[str]:
    repeats, experiments = sampled - sum(map(len, traffics)), len(traffics)
    lacks_positions = "position" not in log or log["position"].has_nulls()
    skips_positions = any(traffic.skips_positions for traffic in traffics)
    notes = {
        f"Rows left out as held out or paused: {len(log) - sampled:,}.": len(log) > sampled,
        f"Rows left out as repeats of a trial: {repeats:,}.": repeats > 0,
        f"The figures pool {experiments:,} experiments; --experiment picks one.": experiments > 1,
        "The log has no ts, so policies learned in the file's order.": learns and "ts" not in log,
        "Rows without a position were taken to be in display order.": (
            lacks_positions and any(traffic.slots > 1 for traffic in traffics)
        ),
        "A log has no times of conversions, so policies learned of each with its click.": (
            learns and traffics[0].unit.goal != "clicks"
        ),
        "Some positions are never filled, so policies filled the others in order.": skips_positions,
        "The caller's order or relevance varies, and a log has it only for the arms shown. So "
        "policies were offered each arm's mean, and live the default may earn more.": (
            learns and any(map(is_personal, traffics))
        ),
    }
    return [note for note, applies in notes.items() if applies]
