"""Draw a click rate for each arm from its posterior, and show the highest.

Thompson (1933), "On the likelihood that one unknown probability exceeds another in view of the
evidence of two samples"; Chapelle and Li (2011), "An empirical evaluation of Thompson sampling".
"""

from collections.abc import Hashable
from typing import Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta

from bandit_worker.arrays import Floats
from bandit_worker.events.context import Context
from bandit_worker.policies.arms import Arms, RequestTerms
from bandit_worker.policies.policy import ExperimentState, Knowledge, Policy, Request, uniformly
from bandit_worker.policies.slates import Pool, SlateSource

_MOST_VARIANCE = 2 / 3  # above it, a draw within `NORMAL_REACH` could be negative


class Thompson(Policy, frozen=True, tag="thompson", omit_defaults=True):
    """Sorts by a draw from Beta(draw_alpha, draw_beta), times what the request is worth."""

    reads_segments: ClassVar[bool] = True

    order_weight: Annotated[
        float | None,
        Meta(description="Times ((1 + usual_rank) / (1 + place))^this. Absent under a `prior`."),
    ] = None
    relevance_weight: Annotated[
        float,
        Meta(description="Times (relevance / the candidates' median / usual_relevance)^this."),
    ] = 0.0
    values: Annotated[
        tuple[tuple[str, str], ...],
        Meta(description="The context's features that matter, each with one of its values."),
    ] = ()

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        if state.advice_weights is None:
            return cls()
        return cls(*state.advice_weights)

    def viewer_key(self, knowledge: Knowledge, context: Context) -> Hashable | None:
        return knowledge.taste_columns(context)

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        return rng.beta(arms.draw_alpha, arms.draw_beta)

    def slates(self, request: Request) -> SlateSource:
        knowledge, names = request.knowledge, request.names
        has_advice = self.order_weight or request.relevance is not None
        if not (has_advice or request.multipliers is not None or knowledge.knows_any(names)):
            return uniformly(request)
        if self.order_weight is None:
            return Pool.of_draws(knowledge.draws(names), request.k, request.multipliers)
        # The cube root of such a draw is all but normal (Wilson and Hilferty, 1931), and sorts
        # alike. So one table of normal draws serves every arm, segment and context.
        arms, terms = knowledge.arms(names), knowledge.terms(names)
        strength = arms.draw_alpha + arms.draw_beta
        mean = arms.draw_alpha / strength * self._worth(terms, request)
        variance = arms.draw_beta / (arms.draw_alpha * (strength + 1))  # over the squared mean
        for column in knowledge.taste_columns(request.context):
            mean *= terms.tastes[:, column]
            variance *= terms.taste_spreads[:, column] ** 2
        root, variance = np.cbrt(mean), np.minimum(variance, _MOST_VARIANCE) / 9
        normal = knowledge.normal_draws(names)
        return Pool.of_normals(root * (1 - variance), root * np.sqrt(variance), normal, request.k)

    def _worth(self, terms: RequestTerms, request: Request) -> Floats:
        places = np.arange(1, len(terms) + 1)
        log_worth = np.log((1 + terms.usual_rank) / places) * (self.order_weight or 0)
        if request.relevance is not None:
            log_worth += np.log(request.relevance / terms.usual_relevance) * self.relevance_weight
        worth: Floats = np.exp(log_worth - log_worth.max())
        return worth if request.multipliers is None else worth * request.multipliers
