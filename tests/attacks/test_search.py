import numpy as np
import pytest

from spikegate import Gateway
from spikegate.attacks import Dash, GreedyFlips, QuerySearch, Target
from spikegate.attacks.search import WorstCaseTracker, run_query_loop
from spikegate.classifiers import FunctionClassifier
from support import make_random_events


class ScriptedTracker(WorstCaseTracker):
    """A candidate is a list of the losses of its consecutive queries. The last one repeats."""

    def __init__(self, sample_count=1, is_random=False):
        super().__init__([None] * sample_count, np.zeros(sample_count, int), is_random)

    def _query_losses(self, candidates, labels):
        return np.array([losses.pop(0) if len(losses) > 1 else losses[0] for losses in candidates], float)


@pytest.mark.parametrize(("accept_ties", "expected_index"), [(False, 1), (True, 2)])
def test_tracker_keeps_lowest_loss(accept_ties, expected_index):
    tracker, candidates = ScriptedTracker(), [[0.9], [0.5], [0.5], [0.7]]
    tracker.accept_ties = accept_ties
    for candidate in candidates:
        tracker.submit_candidates(np.array([0]), [candidate])
    assert tracker.candidates[0] is candidates[expected_index]


def test_tracker_prefers_unflagged_error():
    tracker, correct, flagged, unflagged = ScriptedTracker(3), [1], [-1], [-2]
    tracker.submit_candidates(np.arange(3), [correct, flagged, unflagged])
    assert tracker.find_active_indices().tolist() == [0]
    assert tracker.find_active_indices(require_unflagged=True).tolist() == [0, 1]
    tracker.submit_candidates(np.arange(3), [flagged, unflagged, flagged])
    assert tracker.candidates == [flagged, unflagged, unflagged]


@pytest.mark.parametrize(
    ("is_random", "losses", "is_confirmed"),
    [(False, [-1, 0.5], False), (False, [-1, -1], True), (True, [-1, -1, -1, -1, 0.5], False), (True, [-1], True)],
)
def test_tracker_confirms_error_by_repeated_queries(is_random, losses, is_confirmed):
    tracker = ScriptedTracker(is_random=is_random)
    tracker.submit_candidates(np.array([0]), [list(losses)])
    assert len(tracker.find_active_indices()) == (not is_confirmed)


def test_tracker_ignores_chance_low_margin_of_random_model():
    tracker, expected = ScriptedTracker(is_random=True), [0.5]
    for candidate in ([0.01, 0.9], expected):
        tracker.submit_candidates(np.array([0]), [candidate])
    assert tracker.candidates[0] is expected


def test_query_loop_stops_querying_misclassified_samples():
    queried_indices = []

    def propose_candidates(query_index, indices):
        queried_indices.append(indices.tolist())
        return [[index - query_index] for index in indices]

    assert run_query_loop(ScriptedTracker(3), 10, propose_candidates) == [[0], [0], [0]]
    assert queried_indices == [[0, 1, 2], [1, 2], [2]]


@pytest.mark.parametrize("attack", [Dash(queries=30), GreedyFlips(0.3), QuerySearch(0.3, queries=40)], ids=repr)
def test_search_on_random_model_succeeds_on_replay(attack, make_linear_gateway):
    model, rng = make_linear_gateway().model, np.random.default_rng(0)
    recordings = [make_random_events(seed) for seed in range(24)]
    labels = model(recordings).labels

    def predict_randomly(batch):
        scores = model(batch).scores
        return np.where(rng.random((len(batch), 1)) < 0.2, scores[:, ::-1], scores)

    def measure_replay_success(classifier):
        target = Target(Gateway(classifier, "direct"), recordings)
        target.set_gradient_model(model.differentiable())
        return np.mean(model(attack(target, recordings, labels).samples).labels != labels)

    expected = measure_replay_success(model)
    assert expected >= 0.5
    assert measure_replay_success(FunctionClassifier(predict_randomly)) >= expected - 0.15
