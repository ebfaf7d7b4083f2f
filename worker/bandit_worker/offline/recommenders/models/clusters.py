"""Viewers fall into clusters of taste, found by Gibbs sampling (after Ungar and Foster 1998).

A cluster is a distribution over items, and all of a viewer's likes are drawn from their own.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.special import gammaln, softmax

from bandit_worker.arrays import Floats, Ints
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.sparse import row_sizes

MOST_CLUSTERS = 12
_IMAGINED_LIKES = 1.0  # per item, in every cluster, shared out by popularity
_IMAGINED_MEMBERS = 0.1  # so few that a cluster which is not needed empties
_LEAST_SHARE = 0.02  # a smaller cluster is most likely the luck of the last sweep
_MOST_VIEWERS = 20_000
_SWEEPS, _BLOCKS = 60, 10
_SURE = 0.6  # the chance from which a viewer is put in a segment
_SAME_MEMBERS = 0.5  # the overlap from which a refitted cluster keeps its name


@dataclass(frozen=True)
class Clusters:
    shares: Floats
    chances: Floats  # items x clusters: of a member's like being for that item
    labels: Ints  # in the segments' names. They are hashes, so that no other cluster has the same

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        random = np.random.default_rng(0)
        viewers = random.permutation(np.flatnonzero(row_sizes(data.likes)))[:_MOST_VIEWERS]
        likes, fans = data.clicks[viewers], data.clicks.sum(axis=0) + 1
        prior = _IMAGINED_LIKES * fans / fans.mean()
        members = np.eye(MOST_CLUSTERS)[_sampled(likes, prior, random)]
        members = members[:, members.mean(axis=0) >= _LEAST_SHARE]
        counts = likes.T @ members + prior[:, None]
        labels = np.array([zlib.crc32(column.tobytes()) % 16**6 for column in counts.T])
        return cls(members.sum(axis=0) / members.sum(), counts / counts.sum(axis=0), labels)

    def membership(self, likes: csr_array) -> Floats:
        """Viewers x clusters: the chance that they belong."""
        return softmax(np.log(self.shares) + likes @ np.log(self.chances), axis=1)  # type: ignore[no-any-return]

    def membership_of(self, viewer: Feedback) -> Floats:
        return softmax(np.log(self.shares) + np.log(self.chances[viewer.likes]).sum(axis=0))  # type: ignore[no-any-return]

    def scores(self, viewer: Feedback) -> Floats:
        return self.chances @ self.membership_of(viewer)

    def segment(self, viewer: Feedback) -> str | None:
        membership = self.membership_of(viewer)
        if len(membership) == 1 or membership.max() < _SURE:
            return None
        return f"taste-{self.labels[membership.argmax()]:06x}"

    def named_after(self, older: Self, likes: csr_array, older_likes: csr_array) -> Self:
        """Keeps the names of clusters with much the same members, and so what the bandit learned.

        The two tables have the same viewers, with the items of each model.
        """
        ours, theirs = self.membership(likes), older.membership(older_likes)
        overlap = ours.T @ theirs
        labels, (new, old) = self.labels.copy(), linear_sum_assignment(overlap, maximize=True)
        same = overlap[new, old] >= _SAME_MEMBERS * overlap.sum(axis=1)[new]
        labels[new[same]] = older.labels[old[same]]
        return replace(self, labels=labels)


def _sampled(likes: csr_array, prior: Floats, random: np.random.Generator) -> Ints:
    """Each viewer's cluster. A block of viewers is drawn at once, given all the others."""
    one_hot, sizes = np.eye(MOST_CLUSTERS), likes.sum(axis=1)[:, None]
    cluster = random.integers(MOST_CLUSTERS, size=len(sizes))
    counts = likes.T @ one_hot[cluster] + prior[:, None]
    blocks = [(rows, likes[rows]) for rows in np.array_split(np.arange(len(sizes)), _BLOCKS)]
    for rows, block in blocks * _SWEEPS:
        counts -= block.T @ one_hot[cluster[rows]]
        members = np.bincount(np.delete(cluster, rows), minlength=MOST_CLUSTERS)
        totals = counts.sum(axis=0)
        odds = block @ np.log(counts) + gammaln(totals) - gammaln(totals + sizes[rows])
        odds += np.log(members + _IMAGINED_MEMBERS)
        cluster[rows] = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
        counts += block.T @ one_hot[cluster[rows]]
    return cluster
