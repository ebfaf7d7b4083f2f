"""A closed loop with viewers of differing tastes: the bandit, a recommender, and both.

    python benchmarks/personal_loop.py [--seeds 5] [--model item-knn]

Each contender learns only from what it served itself, after a first day of random lists, and its
recommender is refitted daily. Two of them do without one of the parts, as simply as they can.
Exits with 1 unless both parts together beat all that lack one, in every world.
"""

import argparse
import sys
from collections import defaultdict
from types import SimpleNamespace

import msgspec
import numpy as np

from bandit_worker.cli.output import print_table
from bandit_worker.learner import Learner
from bandit_worker.offline.recommenders.calibration import as_served
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.models import model_named
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.serving.ranker import Ranker

VIEWERS, TOPICS, LIVE_ARMS, SLOTS = 500, 5, 50, 3
DAYS, REQUESTS_A_DAY, REQUESTS_A_PUBLICATION = 10, 1500, 100
USUAL_RATE, OWN_TOPIC, OTHER_TOPIC = 0.05, 3.0, 0.5
START_S = 1_700_000_000
NEW_ARMS_A_DAY = {"fixed arms": 0, "5 new arms a day": 5}


class RandomLists:
    segment = None  # of the last viewer

    def __init__(self, seed, model):
        self.random, self.seed, self.model = np.random.default_rng([seed, 1]), seed, model

    def choose(self, history, live):
        return self.random.choice(live, SLOTS, replace=False)

    def hear(self, impressions, clicks):
        """Called every few requests."""

    def refit(self, log):
        """Called every day."""


class RecommenderAlone(RandomLists):
    """The model's own scores, then popularity; a tenth of the lists are random, to explore."""

    exploring = 0.1

    def refit(self, log):
        self.scorer = model_named(self.model).fit(log)
        self.clicks = np.bincount(log.rows.likes, minlength=len(log.items))

    def choose(self, history, live):
        if self.random.random() < self.exploring:
            return super().choose(history, live)
        scores = self.scorer.scores(as_served(np.array(history, int)))
        return live[np.lexsort((-self.clicks[live], -scores[live]))[:SLOTS]]


class GreedyRecommender(RecommenderAlone):
    exploring = 0.0


class YesterdaysCtr(RecommenderAlone):
    """No bandit: each arm's click rate up to the last refit, times the calibrated multiplier."""

    def refit(self, log):
        self.recommender = Recommender.fit(self.model, log, self.seed)
        clicks, shown = (
            np.bincount(items, minlength=len(log.items))
            for items in (log.rows.likes, log.rows.item)
        )
        self.rates = (clicks + 1) / (shown + 1 / log.rows.liked.mean())

    def choose(self, history, live):
        if self.random.random() < self.exploring:
            return RandomLists.choose(self, history, live)
        worth = self.rates[live] * self.recommender.affinity(history, live.tolist())
        return live[np.argsort(-worth)[:SLOTS]]


class GreedyYesterdaysCtr(YesterdaysCtr):
    """It also halves untried arms, which it would otherwise show for a whole day."""

    exploring = 0.0

    def refit(self, log):
        super().refit(log)
        self.rates[np.bincount(log.rows.item, minlength=len(log.items)) == 0] /= 2


class BanditAlone(RandomLists):
    def __init__(self, seed, model):
        super().__init__(seed, model)
        self.learner, self.ranker = Learner(seed=seed), Ranker(seed)

    def hear(self, impressions, clicks):
        self.learner.observe(
            map(msgspec.json.encode, impressions), map(msgspec.json.encode, clicks)
        )
        self.ranker.apply(self.learner.publish())

    def choose(self, history, live):
        scores = self.scores(history, live)
        ranking = self.ranker.rank("default", live.tolist(), SLOTS, history=history, scores=scores)
        self.segment = ranking.segment
        return ranking.arms

    def scores(self, history, live):
        return None


class ClickedDoubled(BanditAlone):
    """No model: an arm that the viewer has clicked before counts twice."""

    def scores(self, history, live):
        return 1.0 + np.isin(live, history)


class Both(BanditAlone):
    recommender = None

    def refit(self, log):
        self.recommender = Recommender.fit(self.model, log, self.seed, self.recommender)
        self.ranker.use(recommender=self.recommender)


class Segments(Both):
    """The clusters give no multiplier, so that any gain is their segments'."""

    def refit(self, log):
        self.recommender = Recommender.fit("clusters", log, self.seed, self.recommender)
        only_segments = SimpleNamespace(
            segment=self.recommender.segment, affinity=lambda history, arms: np.ones(len(arms))
        )
        self.ranker.use(recommender=only_segments)


class WholeClusters(Both):
    def __init__(self, seed, model):
        super().__init__(seed, "clusters")


CONTENDERS = {
    "random": RandomLists,
    "recommender": GreedyRecommender,
    "recommender, exploring": RecommenderAlone,
    "yesterday's CTR x recommender": GreedyYesterdaysCtr,
    "yesterday's CTR x recommender, exploring": YesterdaysCtr,
    "bandit": BanditAlone,
    "bandit, clicked arms doubled": ClickedDoubled,
    "bandit, clusters' segments": Segments,
    "bandit and clusters": WholeClusters,
    "both": Both,
}


def clicks_earned(contender, seed, new_arms_a_day):
    """After the first day. A seed fixes the world, the visitors and their luck for everybody."""
    world, first_day = np.random.default_rng(seed), RandomLists(seed, None)
    arms = np.arange(LIVE_ARMS + DAYS * new_arms_a_day)
    taste = np.where(
        world.integers(TOPICS, size=(VIEWERS, 1)) == arms % TOPICS, OWN_TOPIC, OTHER_TOPIC
    )
    rates = USUAL_RATE * world.lognormal(0, 0.5, len(arms)) * taste
    histories, log, impressions, clicks = defaultdict(list), [], [], []
    for request in range(DAYS * REQUESTS_A_DAY):
        day, viewer = request // REQUESTS_A_DAY, int(world.integers(VIEWERS))
        if day and request % REQUESTS_A_DAY == 0:
            user, item, liked = map(np.array, zip(*log, strict=True))
            rows = Feedback(user, item, liked.astype(float), liked)
            contender.refit(Dataset(list(map(str, arms)), rows, "trials"))
        live = arms[day * new_arms_a_day :][:LIVE_ARMS]
        shown = list(map(int, (contender if day else first_day).choose(histories[viewer], live)))
        event = {"impression_id": request, "ts": START_S + request * 86_400 / REQUESTS_A_DAY}
        impressions.append(event | {"arms": shown, "segment": contender.segment})
        for arm, clicked in zip(shown, world.random(SLOTS) < rates[viewer, shown], strict=True):
            log.append((viewer, arm, clicked))
            if clicked:
                histories[viewer].append(arm)
                clicks.append(event | {"arm": arm})
        if len(impressions) == REQUESTS_A_PUBLICATION:
            contender.hear(impressions, clicks)
            impressions, clicks = [], []
    return int(sum(clicked for *_, clicked in log[REQUESTS_A_DAY * SLOTS :]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--model", default="item-knn")
    options = parser.parse_args()
    seeds, rows, beaten = range(options.seeds), [], False
    for world, new_arms in NEW_ARMS_A_DAY.items():
        means = {}
        for name, kind in CONTENDERS.items():
            earned = [clicks_earned(kind(seed, options.model), seed, new_arms) for seed in seeds]
            means[name] = np.mean(earned)
            rows.append([world, name, f"{means[name]:.0f}", *map(str, earned)])
        of_one_part = (
            means[name] for name, kind in CONTENDERS.items() if not issubclass(kind, Both)
        )
        beaten |= means["both"] <= max(of_one_part)
    print_table(["world", "served by", "clicks", *(f"seed {seed}" for seed in seeds)], rows, 2)
    return int(beaten)


if __name__ == "__main__":
    sys.exit(main())
