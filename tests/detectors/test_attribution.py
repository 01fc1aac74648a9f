from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from spikegate import Gateway
from spikegate.detectors import attribute_evidence
from support.gateways import add_hot_pixel, make_clean_recording, make_serializable_components


def test_attribute_evidence_is_exact_for_linear_detector():
    samples = list(map(make_clean_recording, range(20)))
    _, detector = make_serializable_components(samples)
    clean_inputs = detector.encoder(samples[0]).mean(axis=0)
    detector = replace(detector, weights={"centre": clean_inputs}, threshold=0.5, typical_evidence=0)
    attacked = add_hot_pixel(samples[0])
    contributions = attribute_evidence(detector, attacked)
    evidence_increase = np.diff(detector.compute_evidence([samples[0], attacked]))[0]
    assert sum(contributions.values()) == pytest.approx(evidence_increase / 0.5, rel=1e-3)
    assert contributions["highest pixel counts"] > contributions["events per polarity"] > 0


def test_attribute_evidence_names_contrast_for_checkerboard():
    detector = Gateway.load(Path(__file__).parents[1] / "compatibility/data/1/images.spikegate", None).detector
    image = (np.indices(detector.encoder.shape).sum(axis=0) % 2 * 0.2).astype(np.float32)
    contributions = attribute_evidence(detector, image)
    assert contributions["checkerboard contrast"] > 0
    assert list(contributions.values()) == sorted(contributions.values(), reverse=True)
