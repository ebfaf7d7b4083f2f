"""Learns, from a log, a policy that picks whole lists for the clicks of the whole visit.

log -> episodes -> regression (scorecards) ------------> selection (by evidence) -> policy -> Ranker
                -> fitting (a viewer model) -> training -^

Only the policy is imported here, because serving must need nothing but NumPy.
"""

from bandit_worker.offline.listwise.policy import ListPolicy

__all__ = ["ListPolicy"]
