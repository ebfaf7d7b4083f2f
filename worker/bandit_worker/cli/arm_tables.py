"""How `bandit-worker arms` lays out what it shows."""

from collections.abc import Sequence
from typing import Any

from bandit_worker.admin.arms import ExperimentStatus
from bandit_worker.cli.output import figure, print_table, printable
from bandit_worker.learning.reports.report import ArmReport, RewardReport

_FACTORS = {
    "users": "a user who sends very many trials counts for less",
    "fading": "old trials count for less",
    "delay": "young trials' clicks are still on their way",
    "position": "how often its slots are seen",
    "level": "how much all arms were clicked then, against now",
    "ageing": "what it was worth at its age then, against now",
    "advice": "its places in your order and its relevance, against its usual ones",
    "change": "what is left, now that it may have drifted or jumped",
}


def arm_as_json(status: ExperimentStatus, arm: str) -> dict[str, Any]:
    counts = status.arms[arm]._asdict()
    belief = counts.pop("belief")
    own = {"experiment": status.experiment, "arm": arm, **counts, "state": _state(status, arm)}
    own |= {k: v for k, v in (vars(belief) if belief else {}).items() if k not in own}
    shared = ("goal", "lift", "order_weight", "relevance_weight")
    return own | {name: getattr(status, name) for name in shared}


def print_statuses(statuses: Sequence[ExperimentStatus], top: int) -> None:
    if not statuses:
        print("Nothing has been shown so far.")
    for status in statuses:
        policy = status.policy + f" for {status.goal}" * (status.goal != "clicks")
        print(printable(f"{status.experiment}: {policy}; {status.controls.describe()}"))
        if lift := status.lift:
            interval = f"{lift.low:+.1%} to {lift.high:+.1%}"
            title = f"Lift{_in_goal(status)} over the holdout"
            print(f"{title}: {lift.estimate:+.1%} (95% interval {interval})")
        _print_advice(status)
        _print_arms(status, [*status.arms][:top])
        if len(status.arms) > top:
            print(f"... and {len(status.arms) - top:,} more: raise --top to see them")
        print()


def print_explanation(status: ExperimentStatus, arm: str) -> None:
    impressions, clicks, belief, conversions, value = status.arms[arm]
    rows = [
        ("impressions", f"{impressions:,}", "exact count"),
        ("clicks", f"{clicks:,}", "exact count"),
    ]
    if _has_conversions(status):
        rows += [
            ("conversions", f"{conversions:,}", "exact count"),
            ("value", f"{value:,.2f}", "exact sum"),
        ]
    if belief:
        source = "given" if belief.prior_given else "from all arms, at its age and advice"
        worth = f"worth {belief.prior_strength:,.1f} trials"
        rows += [
            *((name, f"x {getattr(belief, name):.3f}", why) for name, why in _FACTORS.items()),
            ("effective trials", f"{belief.effective_trials:,.1f}", "after those corrections"),
            (
                "effective clicks",
                f"{belief.effective_clicks:,.1f}",
                "after users, fading and change",
            ),
            ("prior", f"{belief.prior_mean:.2%}", f"{worth}; {source}"),
            ("posterior mean", f"{belief.mean:.2%}", f"95% within {_interval(belief)}"),
            *_reward_rows(status, belief.reward),
            ("chance of being best", f"{belief.chance_best:.1%}", _rivals(belief)),
        ]
        rows += [
            (
                f"{feature} = {value}",
                f"x {factor:.2f}",
                "its rate among these viewers, over its mean",
            )
            for feature, factors in belief.tastes.items()
            for value, factor in sorted(factors.items(), key=lambda item: -item[1])
        ]
    print(printable(f"{arm} in {status.experiment}: {_state(status, arm)}"))
    _print_advice(status)
    print_table(["", "value", "meaning"], rows, text_columns=3)


def _rivals(belief: ArmReport) -> str:
    return "among the arms on offer" if belief.on_offer else "it seems no longer to be on offer"


def _print_advice(status: ExperimentStatus) -> None:
    if status.relevance_weight is not None:
        print(f"Your relevance: twice as much brings x {2**status.relevance_weight:.2f} the clicks")
    if status.order_weight is not None:
        beside = "" if status.relevance_weight is None else ", at equal relevance"
        worth = 10**-status.order_weight
        print(f"Your order{beside}: a tenth candidate gets x {worth:.2f} the clicks of a first")


def _interval(belief: ArmReport) -> str:
    return f"{belief.low:.2%} to {belief.high:.2%}"


def _state(status: ExperimentStatus, arm: str) -> str:
    belief = status.arms[arm].belief
    if arm in status.controls.blocked:
        return "blocked"
    if arm == status.controls.winner:
        return "winner"
    return "retired" if belief is None or belief.retired else "live"


def _has_conversions(status: ExperimentStatus) -> bool:
    return status.goal != "clicks" or any(arm.conversions for arm in status.arms.values())


def _in_goal(status: ExperimentStatus) -> str:
    return "" if status.goal == "clicks" else f" in {status.goal}"


def _reward_rows(
    status: ExperimentStatus, reward: RewardReport | None
) -> list[tuple[str, str, str]]:
    if reward is None:
        return []
    amount = (
        "mean value",
        f"x {figure(reward.amount)}",
        "shrunk toward the others'; huge ones are capped",
    )
    return [
        ("conversions per click", f"x {figure(reward.conversion_rate)}", "with those on their way"),
        *[amount] * (status.goal == "value"),
        (f"{status.goal} per trial", figure(reward.mean), f"95% within {_range(reward)}"),
    ]


def _range(reward: RewardReport) -> str:
    return f"{figure(reward.low)} to {figure(reward.high)}"


def _print_arms(status: ExperimentStatus, arms: list[str]) -> None:
    converts = _has_conversions(status)
    by_goal = any(arm.belief and arm.belief.reward for arm in status.arms.values())
    rows = []
    for arm in arms:
        impressions, clicks, belief, conversions, value = status.arms[arm]
        row = [arm, _state(status, arm), f"{impressions:,}", f"{clicks:,}"]
        row += [f"{conversions:,}", f"{value:,.2f}"] * converts
        if belief and (reward := belief.reward):
            row += [figure(reward.mean), _range(reward), f"{belief.chance_best:.1%}"]
        elif belief:
            row += [f"{belief.mean:.2%}", _interval(belief), f"{belief.chance_best:.1%}"]
        rows.append(row)
    if status.goal != "clicks" and not by_goal:
        print("Nothing has been earned so far, so clicks decide.")
    counts = ["impressions", "clicks", *["conversions", "value"] * converts]
    mean = f"{status.goal} per trial" if by_goal else "mean"
    print_table(["arm", "state", *counts, mean, "95% interval", "chance best"], rows, 2)
