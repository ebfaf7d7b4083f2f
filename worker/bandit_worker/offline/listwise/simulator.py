"""A viewer model with all else that is needed to play out visits."""

from typing import NamedTuple

from bandit_worker.offline.listwise.network import Array
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.state import State
from bandit_worker.offline.listwise.viewers import ViewerModel


class Response(NamedTuple):
    click_chances: Array
    clicks: Array
    state: State
    features: Array  # of that state
    leave_chance: Array


class Simulator(NamedTuple):
    embeddings: Array
    viewer: ViewerModel
    shortlists: Array  # [draws, shortlist]: arms that the bandit might lead with, best first
    clicks_a_visit: Array  # in the log; rewards are in this unit, so one tuning suits any log
    start: Scorecard | None = None  # what an actor's scores are added to
    sharpness: Array = 1.0  # of that scorecard's scores, against the noise that explores

    def respond(self, state: State, features: Array, arms: Array, luck: Array) -> Response:
        """Shows a list. `features` are the state's, and `luck` is uniform, one for each slot."""
        list_features = state.arm_features(arms, self.embeddings)
        chances = self.viewer.click_chances(features, list_features)
        clicks = self.viewer.draw_clicks(features, list_features, luck)
        next_state = state.after(arms, clicks)
        next_features = next_state.features(self.embeddings)
        leave_chance = self.viewer.leave_chance(next_features, list_features, clicks)
        return Response(chances, clicks, next_state, next_features, leave_chance)
