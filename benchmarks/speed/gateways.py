"""Gateways for any sensor around a model that does no work, with the networks of the N-MNIST bundle."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from spikegate import Events, Gateway, Policy
from spikegate.classifiers import FunctionClassifier
from spikegate.detectors import EventEncoder, FusedEventScorer
from spikegate.gateway import CalibrationArtifacts, InputProfile
from spikegate.inputs import EventStatistics

ROUTE_FILTERS = {
    "direct": [],
    "BAF, radius 1": [{"baf": {"radius": 1, "window": "5ms"}}],
    "BAF, radius 2": [{"baf": {"radius": 2, "window": "5ms"}}],
    "MF": [{"mf": {"threshold": 25}}],
    "purifier": ["purify"],
}
_CONSTANT_MODEL = FunctionClassifier(lambda batch: np.zeros(len(batch), np.int64))


def adapt_artifacts(bundle_path: Path, recordings: Sequence[Events]) -> CalibrationArtifacts:
    """Return the bundle's scorer and detector, with the sensor size, statistics and threshold of `recordings`."""
    stored = _load_artifacts(bundle_path)
    scorer = FusedEventScorer(EventStatistics.from_recordings(recordings), stored.scorer.weights)
    encoder = EventEncoder.from_all_features(scorer, recordings)
    encoder = encoder.select_features(stored.detector.encoder.salient % encoder.feature_count)
    detector = replace(stored.detector, encoder=encoder).fit_threshold(recordings, 0.01)
    shape, duration = (2, recordings[0].height, recordings[0].width), max(item.duration for item in recordings)
    return CalibrationArtifacts(InputProfile("events", shape, duration, None, 2, (), 0.01), b"", detector, scorer)


def build_gateway(artifacts: CalibrationArtifacts, route: str) -> Gateway:
    """Return a gateway that runs the detector, and then the filters of `ROUTE_FILTERS[route]`."""
    policy = Policy.from_routes({"only": {"filters": ROUTE_FILTERS[route]}})
    return Gateway(_CONSTANT_MODEL, policy, calibrated=artifacts)


@cache
def _load_artifacts(bundle_path: Path) -> CalibrationArtifacts:
    return Gateway.load(bundle_path, None).calibrated
