"""Fits a viewer model to a log's visits, and checks it on visits that it has not seen."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import optax
from scipy.special import logit

from bandit_worker.arrays import Floats, Ints, Mask
from bandit_worker.errors import BanditError
from bandit_worker.offline.listwise.checking import Check, check_viewer
from bandit_worker.offline.listwise.episodes import MAX_HORIZON, Episodes, Steps
from bandit_worker.offline.listwise.network import Array, Network, normal
from bandit_worker.offline.listwise.simulator import Simulator
from bandit_worker.offline.listwise.state import DIMENSIONS, NO_ARM, STATE_FEATURES
from bandit_worker.offline.listwise.viewers import (
    OF_KIND,
    ClickAndLeave,
    Similarity,
    ViewerModel,
    one_sidedness,
)

VIEWERS = ("click-and-leave", "similarity")
MAX_PASSES = 40
_PATIENCE = 3  # passes without a better validation loss
_UPDATES_A_PASS = 100
_BATCH = 512
_SAMPLE = 20_000  # impressions; one size for every log, so that JAX compiles once
_MOST_VISITS_SET_ASIDE = 5000  # for validation, and as many again for the check
_MOST_PATTERNS = 64
_OPTIMISER = optax.adam(0.01)


@dataclass(frozen=True)
class Fit:
    episodes: Episodes
    simulator: Simulator
    check: Check
    held_out: Mask  # the visits that the simulator has never seen

    @property
    def horizon(self) -> int:
        """The most lists in a simulated visit."""
        return min(int(self.episodes.lengths.max()), MAX_HORIZON)


class _Parameters(NamedTuple):
    embeddings: Array
    viewer: ClickAndLeave
    blind: Network  # state to a click logit for each slot, whatever is in it


def fit_viewer(
    episodes: Episodes,
    viewer: str = "click-and-leave",
    shortlist: int = 30,
    seed: int = 0,
) -> Fit:
    if viewer not in VIEWERS:
        raise BanditError(f"unknown viewer {viewer!r}; choose from {', '.join(VIEWERS)}")
    episodes.refuse_what_cannot_teach(shortlist)
    rng = np.random.default_rng(seed)
    training, validation, held_out = _split(episodes, rng)
    fitted = _descend(episodes, training, validation, rng)
    unfitted = episodes.steps(validation)
    model: ViewerModel = _made_cautious(fitted.viewer, unfitted, fitted.embeddings)
    if viewer == "similarity":
        model = _remember(episodes, training, fitted.embeddings)
    shortlists = episodes.shortlists(shortlist, rng)
    simulator = Simulator(fitted.embeddings, model, shortlists, np.float32(episodes.clicks_a_visit))
    check = check_viewer(episodes, held_out, model, fitted.embeddings, fitted.blind, rng)
    unseen = np.isin(np.arange(episodes.visits), episodes.visit_of[held_out])
    return Fit(episodes, simulator, check, unseen)


def _split(episodes: Episodes, rng: np.random.Generator) -> list[Ints]:
    """Impressions for training, validation and the check. A visit is never divided."""
    aside = min(episodes.visits // 10, _MOST_VISITS_SET_ASIDE)
    part = (rng.permutation(episodes.visits) // aside)[episodes.visit_of]
    return [np.flatnonzero(rows) for rows in (part > 1, part == 1, part == 0)]


def _descend(
    episodes: Episodes,
    training: Ints,
    validation: Ints,
    rng: np.random.Generator,
) -> _Parameters:
    """Maximum likelihood, stopped when the validation visits no longer gain."""
    best = parameters = _first_guess(episodes, training, rng)
    momentum = _OPTIMISER.init(parameters)
    batches = episodes.steps(rng.choice(validation, _SAMPLE))
    losses: list[float] = []
    while len(losses) < MAX_PASSES and (not losses or np.argmin(losses) >= len(losses) - _PATIENCE):
        steps = episodes.steps(rng.choice(training, (_UPDATES_A_PASS, _BATCH)))
        parameters, momentum, average = _one_pass(parameters, momentum, steps, len(training))
        losses.append(float(_validation_loss(average, batches)))
        if losses[-1] == min(losses):
            best = average
    return _Parameters(*jax.device_get(best))


def _first_guess(episodes: Episodes, training: Ints, rng: np.random.Generator) -> _Parameters:
    """Predicts the log's overall rates."""
    sample = episodes.steps(rng.choice(training, _SAMPLE))
    slot_bias = _smoothed_logit(sample.clicks.sum(axis=0), (sample.arms != NO_ARM).sum(axis=0))
    leave_bias = _smoothed_logit((sample.left & sample.could_stay).sum(), sample.could_stay.sum())
    return _Parameters(
        normal(rng, (len(episodes.arms) + 1, DIMENSIONS), scale=0.1),
        ClickAndLeave.random(rng, slot_bias, leave_bias),
        Network.random(rng, STATE_FEATURES, episodes.slots)._replace(output_bias=slot_bias),
    )


def _smoothed_logit(successes: Ints, trials: Ints) -> Floats:
    return np.asarray(logit((successes + 0.5) / (trials + 1)), np.float32)


def _loss(parameters: _Parameters, steps: Steps) -> Array:
    embeddings, viewer, blind = parameters
    features = steps.state.features(embeddings)
    list_features = steps.state.arm_features(steps.arms, embeddings)
    click_logits = viewer.click_logits(features, list_features)
    blind_logits = blind(jax.lax.stop_gradient(features))
    next_features = steps.next_state.features(embeddings)
    leave_logits = viewer.leave_logits(next_features, list_features, steps.clicks)
    surprise = optax.sigmoid_binary_cross_entropy
    of_clicks = surprise(click_logits, steps.clicks) + surprise(blind_logits, steps.clicks)
    of_leaving = surprise(leave_logits, steps.left) * steps.could_stay
    return ((of_clicks * (steps.arms != NO_ARM)).sum(axis=-1) + of_leaving).mean()


def _prior_loss(parameters: _Parameters) -> Array:
    """Normal priors, tight where a policy could mistake fitted noise for an opportunity."""
    embeddings, viewer, blind = parameters
    networks = [network._replace(output_bias=None) for network in (viewer.other_taste, blind)]
    deviations = (
        (embeddings, 0.25),
        (networks, 0.05),
        ((viewer.leave_by_state, viewer.leave_by_list), 0.3),
        (viewer.leave_by_state * OF_KIND, 0.03),
    )
    return sum(optax.tree.norm(part, squared=True) / (2 * sd**2) for part, sd in deviations)


_validation_loss = jax.jit(_loss)


@jax.jit
def _one_pass(
    parameters: _Parameters, momentum: optax.OptState, batches: Steps, impressions: int
) -> tuple[_Parameters, optax.OptState, _Parameters]:
    """Also gives the pass's mean parameters, which are far less noisy than its last."""

    def update(carried: Array, steps: Steps) -> Array:
        parameters, momentum, mean = carried
        gradient = jax.grad(lambda p: _loss(p, steps) + _prior_loss(p) / impressions)(parameters)
        change, momentum = _OPTIMISER.update(gradient, momentum)
        parameters = optax.apply_updates(parameters, change)
        mean = optax.tree.add_scale(mean, 1 / _UPDATES_A_PASS, parameters)
        return (parameters, momentum, mean), None

    start = parameters, momentum, optax.tree.zeros_like(parameters)
    return jax.lax.scan(update, start, batches)[0]


def _made_cautious(viewer: ClickAndLeave, steps: Steps, embeddings: Array) -> ClickAndLeave:
    """Drops what these unfitted steps do not bear out, since a policy would chase it."""
    edge = np.quantile(one_sidedness(steps.state.features(embeddings)), 0.99)
    viewer = viewer._replace(edge=np.float32(edge))

    any_click = steps.clicks.any(axis=-1)
    groups = np.stack([~any_click, any_click]) & steps.could_stay
    unclicked, clicked = _smoothed_logit((groups & steps.left).sum(axis=-1), groups.sum(axis=-1))
    by_list = np.zeros_like(viewer.leave_by_list)
    by_list[-1] = clicked - unclicked
    leaving_by_clicks_alone = viewer._replace(
        monotony=np.zeros_like(viewer.monotony),
        leave_by_state=np.zeros_like(viewer.leave_by_state),
        leave_by_list=by_list,
        leave_bias=unclicked,
    )
    seen = steps.next_state.features(embeddings), steps.state.arm_features(steps.arms, embeddings)

    def leave_loss(viewer: ClickAndLeave) -> float:
        logits = viewer.leave_logits(*seen, steps.clicks)
        return float(np.logaddexp(0, np.where(steps.left, -logits, logits)) @ steps.could_stay)

    return min(viewer, leaving_by_clicks_alone, key=leave_loss)


def _remember(episodes: Episodes, training: Ints, embeddings: Array) -> Similarity:
    steps = episodes.steps(training[:: 1 + len(training) // 100_000])
    patterns, pattern_of, counts = np.unique(
        steps.clicks, axis=0, return_inverse=True, return_counts=True
    )
    kept = np.argsort(-counts)[:_MOST_PATTERNS]
    states, lists = Similarity.directions(
        steps.state.features(embeddings), steps.state.arm_features(steps.arms, embeddings)
    )
    return Similarity(
        patterns[kept],
        counts[kept].astype(np.float32),
        np.stack([states[pattern_of == pattern].mean(axis=0) for pattern in kept]),
        np.stack([lists[pattern_of == pattern].mean(axis=0) for pattern in kept]),
        np.float32(steps.left[steps.could_stay].mean()),
    )
