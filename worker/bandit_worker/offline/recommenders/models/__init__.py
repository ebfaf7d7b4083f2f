"""The models, one a file, by the names that the commands take."""

from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.dataset import Dataset
from bandit_worker.offline.recommenders.interface import Scorer
from bandit_worker.offline.recommenders.models import text_ease
from bandit_worker.offline.recommenders.models.adaptive import Adaptive
from bandit_worker.offline.recommenders.models.biases import Biases
from bandit_worker.offline.recommenders.models.bipartite import Bipartite
from bandit_worker.offline.recommenders.models.clusters import Clusters
from bandit_worker.offline.recommenders.models.hybrid import Hybrid
from bandit_worker.offline.recommenders.models.item_knn import ItemKnn
from bandit_worker.offline.recommenders.models.linear import Linear
from bandit_worker.offline.recommenders.models.lsa import Lsa
from bandit_worker.offline.recommenders.models.maxent import Maxent
from bandit_worker.offline.recommenders.models.mdp import Mdp
from bandit_worker.offline.recommenders.models.naive_bayes import NaiveBayes
from bandit_worker.offline.recommenders.models.popularity import Popularity
from bandit_worker.offline.recommenders.models.rules import Rules
from bandit_worker.offline.recommenders.models.text_ease import TextEase
from bandit_worker.offline.recommenders.models.text_factors import TextFactors
from bandit_worker.offline.recommenders.models.tfidf import Tfidf
from bandit_worker.offline.recommenders.models.user_knn import UserKnn

MODELS: dict[str, type[Scorer]] = {
    "popularity": Popularity,
    "biases": Biases,
    "user-knn": UserKnn,
    "item-knn": ItemKnn,
    "naive-bayes": NaiveBayes,
    "linear": Linear,
    "mdp": Mdp,
    "maxent": Maxent,
    "clusters": Clusters,
    "tfidf": Tfidf,
    "lsa": Lsa,
    "adaptive": Adaptive,
    "text-ease": TextEase,
    "text-factors": TextFactors,
    "bipartite": Bipartite,
    "rules": Rules,
    "hybrid": Hybrid,
}
NEED_TEXT = frozenset({"tfidf", "lsa", "adaptive", "text-ease", "text-factors"})


def model_named(name: str) -> type[Scorer]:
    if name not in MODELS:
        raise BanditError(f"unknown model {name!r}; the models are {', '.join(MODELS)}")
    return MODELS[name]


def models_for(data: Dataset) -> list[str]:
    """Those that can be fitted on it."""
    names = [name for name in MODELS if data.text is not None or name not in NEED_TEXT]
    return [
        name
        for name in names
        if MODELS[name] is not TextEase or len(data.items) <= text_ease.MOST_ITEMS
    ]
