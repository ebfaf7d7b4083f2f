"""Puts priors in the database, from where the worker publishes them."""

from collections.abc import Mapping

from bandit_worker.controls import ArmPrior, Controls
from bandit_worker.errors import BanditError
from bandit_worker.events.ids import require_ids
from bandit_worker.learning.model import Model
from bandit_worker.offline.recommenders.matching import refuse_mismatch
from bandit_worker.offline.recommenders.priors import TextPriors, counts_of, text_priors
from bandit_worker.offline.recommenders.text import Catalogue
from bandit_worker.settings import Settings
from bandit_worker.settings.sections import LimitSettings
from bandit_worker.store.controls import read_controls, save_priors
from bandit_worker.store.database import Database
from bandit_worker.store.model import load_model


def from_text(
    database: Database,
    settings: Settings,
    experiment: str | None,
    catalogue: Catalogue,
    dry_run: bool = False,
) -> tuple[str, TextPriors]:
    """Replaces the priors of arms that have not been shown. Those in play keep theirs."""
    model = load_model(database, settings)
    experiment = experiment or _only_experiment(model)
    report = model.report(experiment)
    if not report.arms:
        raise BanditError(f"nothing has been learned about experiment {experiment!r}")
    counts = counts_of(report)
    refuse_mismatch(catalogue.texts, counts, f"the arms that {experiment!r} has shown")
    found = text_priors(catalogue, counts, model.segment_counts(experiment))
    with database.reading() as connection:
        stored = read_controls(connection).get(experiment, Controls()).priors
    in_play = {arm.arm for arm in report.arms if not arm.retired}
    priors = {arm: stored[arm] for arm in stored if arm in in_play} | found.priors
    _check_limits(experiment, priors, settings.limits)
    if not dry_run:
        save_priors(database, experiment, priors)
    return experiment, found


def load_own(
    database: Database,
    settings: Settings,
    experiment: str | None,
    priors: Mapping[str, ArmPrior],
    dry_run: bool = False,
) -> str:
    """Replaces all of an experiment's priors. One that is named need not have started."""
    experiment = experiment or _only_experiment(load_model(database, settings))
    _check_limits(experiment, priors, settings.limits)
    database.require_schema()
    if not dry_run:
        save_priors(database, experiment, priors)
    return experiment


def _only_experiment(model: Model) -> str:
    names = model.experiments()
    if len(names) != 1:
        raise BanditError(f"pass --experiment NAME; the live ones: {', '.join(names) or 'none'}")
    return names[0]


def _check_limits(experiment: str, priors: Mapping[str, ArmPrior], limits: LimitSettings) -> None:
    if len(priors) > limits.arms_per_experiment:
        raise BanditError(
            f"{len(priors):,} priors are over limits.arms_per_experiment "
            f"({limits.arms_per_experiment:,})"
        )
    require_ids([experiment, *priors], limits.id_bytes)
