"""Learns what to show from impressions and clicks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bandit_worker.controls import ArmPrior as ArmPrior
    from bandit_worker.controls import Controls as Controls
    from bandit_worker.errors import BanditError as BanditError
    from bandit_worker.learner import Learner as Learner
    from bandit_worker.offline.listwise import ListPolicy as ListPolicy
    from bandit_worker.offline.model_watch import ModelWatch as ModelWatch
    from bandit_worker.offline.recommenders.recommender import Recommender as Recommender
    from bandit_worker.serving.ranker import Ranker as Ranker
    from bandit_worker.settings import Settings as Settings
    from bandit_worker.settings import load_settings as load_settings

# Imported on first use, so that a service which only ranks does not load the learning code.
_MODULE_OF = {
    "ArmPrior": "controls",
    "BanditError": "errors",
    "Controls": "controls",
    "Learner": "learner",
    "ListPolicy": "offline.listwise",
    "ModelWatch": "offline.model_watch",
    "Ranker": "serving.ranker",
    "Recommender": "offline.recommenders.recommender",
    "Settings": "settings",
    "load_settings": "settings",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
