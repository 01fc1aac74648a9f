from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit

from spikegate.alleviators import Purifier
from spikegate.detectors import WEIGHT_SHAPES, FusedEventScorer
from spikegate.detectors.event_scorer.features import compute_event_features
from spikegate.inputs import EventStatistics
from spikegate.utils import ParameterError
from support import make_random_events
from support.gateways import make_random_scorer


def test_scores_match_reference_network():
    recording, rng = make_random_events(count=700), np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.4, shape) for name, shape in WEIGHT_SHAPES.items()}
    scorer = FusedEventScorer(
        EventStatistics.from_recordings([recording]), weights | {"usual_level": np.full((1, 1), 1e3)}
    )
    values, _ = compute_event_features(recording, scorer.statistics, np.ones(700, bool))
    for name in ("layer0", "layer1", "layer2"):
        logits = values @ weights[name][:, :-1].T + weights[name][:, -1]
        values = np.maximum(logits, 0)
    np.testing.assert_allclose(scorer(recording), expit(logits[:, 0]), atol=1e-3)


def test_scores_do_not_depend_on_thread_or_previous_input():
    recordings = [make_random_events(seed, 50 + 300 * seed) for seed in range(6)]
    scorer = make_random_scorer(recordings)
    expected = [scorer(recording).tobytes() for recording in recordings]
    with ThreadPoolExecutor(3) as pool:
        assert [scores.tobytes() for scores in pool.map(scorer, recordings[::-1] * 5)] == expected[::-1] * 5


def test_purifier_rejects_wrong_number_of_scores():
    recording = make_random_events()
    with pytest.raises(ParameterError, match="event_scores of shape"):
        Purifier(make_random_scorer([recording]))(recording, np.zeros(len(recording) + 1, np.float32))
