import numpy as np
import pytest

from spikegate.detectors import Detector


class _ConstantEncoder:
    def __call__(self, value, event_scores):
        return np.full(6, value, np.float32)


@pytest.mark.parametrize(
    ("sample_count", "rate", "supported"), [(199, 0.01, 0.01), (299, 0.05, 0.05), (19, 0.01, 0.05)]
)
def test_fit_threshold_achieves_reported_false_alarm_rate(sample_count, rate, supported):
    unfitted, rng = Detector(_ConstantEncoder(), lambda batch: batch, {}), np.random.default_rng(0)
    fits = [unfitted.fit_threshold(rng.random(sample_count), rate) for _ in range(200)]
    assert fits[0].false_alarm_rate == pytest.approx(supported)
    # Evidence is uniform here, so one minus the threshold is the true rate.
    assert np.mean([1 - fit.threshold for fit in fits]) == pytest.approx(supported, rel=0.2)


def test_detection_margin_is_relative_to_clean_evidence_range():
    detector = Detector(_ConstantEncoder(), lambda batch: batch, {}, threshold=5, typical_evidence=1)
    detections = detector.detect([1, 5, 7])
    assert [(detection.margin, detection.attacked) for detection in detections] == [
        (-1, False),
        (0, False),
        (0.5, True),
    ]
