"""What learning concludes about one experiment, ready to publish."""

from dataclasses import dataclass

from bandit_worker.arrays import Floats, Ints, Table


@dataclass(frozen=True)
class Posterior(Table):
    """Each arm's click rate is Beta(alpha, beta). Thompson sampling draws from the other pair."""

    alpha: Floats
    beta: Floats
    draw_alpha: Floats
    draw_beta: Floats

    @property
    def mean(self) -> Floats:
        return self.alpha / (self.alpha + self.beta)


@dataclass(frozen=True)
class SegmentBeliefs:
    rows: Ints  # into `Beliefs.arms`; an arm that is left out has its overall posterior
    posterior: Posterior


@dataclass(frozen=True)
class LinearBeliefs:
    """Each arm's ridge regression of clicks on context: A = I + sum(x x'), b = sum(click x)."""

    features: list[str]
    theta: Floats  # arms x features: inverse(A) b
    inverse: Floats  # arms x features x features: inverse(A)


@dataclass(frozen=True)
class RequestBeliefs:
    """How a request moves the default policy's draws. Rows are `Beliefs.arms`, then any other."""

    order_weight: float  # a draw is multiplied by (1 + the candidate's place)^-order_weight
    relevance_weight: float  # and by its relevance^relevance_weight
    usual: Floats  # rows x 2: the place and relevance that the draws already allow for
    values: list[tuple[str, str]]  # the features that matter, with each of their values
    tastes: Floats  # rows x values: factors on the draws
    taste_spreads: Floats  # and on their deviation over their mean


@dataclass(frozen=True)
class GoalBeliefs:
    """Where the goal is not clicks. Rows are `Beliefs.arms`."""

    scale: float  # the draws are then of the reward per trial, over this
    earned: Floats  # plain totals, as the textbook policies need them
    worth: Floats | None  # of a click; None before the first conversion, while clicks decide


@dataclass(frozen=True)
class Beliefs:
    experiment: str
    arms: list[str]  # those not retired, and those with a prior that were never shown
    impressions: Ints  # exact and undecayed, as the textbook policies need them
    clicks: Ints
    decisions: int  # trials in the first slot: how many lists the experiment has served
    overall: Posterior
    unseen: Posterior  # one row, for any arm that is not in `arms`
    segments: dict[str, SegmentBeliefs]
    linear: LinearBeliefs | None = None
    request: RequestBeliefs | None = None
    goal: GoalBeliefs | None = None
