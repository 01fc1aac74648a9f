"""Certified classifiers with random weights, and gateways around them."""

import numpy as np

from spikegate.classifiers import CertifiedEventClassifier, CertifiedImageClassifier, FunctionClassifier
from spikegate.detectors import KINDS, Detection
from spikegate.gateway import CalibrationArtifacts, Gateway, InputProfile
from spikegate.inputs import Events, hash_sample


def make_event_classifier(rng, width=13, height=9, duration=100_000, class_count=3, saturated=False):
    """Return one with a random layout. `saturated` weights are all at the limit, which makes the bound tight."""
    slice_count, frames_per_slice, cell_size, unit_count = rng.integers(1, 3, 4).tolist()
    knots = np.cumsum(rng.integers(1, 6, rng.integers(1, 3))).astype(np.int32) + 4 * saturated
    shape = frames_per_slice, 2, -(-height // cell_size), -(-width // cell_size), len(knots), class_count, unit_count
    synapses = rng.choice([-127, 127], shape) if saturated else rng.integers(-128, 128, shape)
    biases = rng.integers(-600, 600, shape[-2:], np.int32)
    weights = {"knots": knots.astype(np.int32), "synapses": synapses.astype(np.int8), "biases": biases}
    frame_count = slice_count * frames_per_slice
    return CertifiedEventClassifier(frame_count, duration // frame_count, cell_size, int(rng.integers(2)), weights)


def make_image_classifier(rng, shape=(1, 4, 4), class_count=3, with_convolution=True):
    """Return one with random weights, of one dense layer after an optional convolution."""
    channel_count, height, width = shape
    kernels = [(4, 4, channel_count, 2), (height // 2, width // 2, 2, 3)]
    weights = {}
    for index, kernel in enumerate(kernels if with_convolution else [(height, width, channel_count, 3)]):
        weights[f"{index}.synapses"] = rng.integers(-128, 128, kernel, np.int8)
        weights[f"{index}.biases"] = rng.integers(0, 20_000, kernel[-1], np.int32)
        weights[f"{index}.thresholds"] = rng.integers(100, 400, kernel[-1], np.int32)
    weights["readout.synapses"] = rng.integers(-100, 100, (class_count, 3), np.int32)
    weights["readout.biases"] = rng.integers(-2000, 2000, class_count, np.int32)
    return CertifiedImageClassifier(shape, 0.01, weights)


class ChaoticDetector:
    """Gives each distinct sample an unrelated detection, so that no proof can rely on the detector."""

    false_alarm_rate = 0.5

    def detect(self, samples, event_scores=None):
        strengths = [hash_sample(sample)[0] / 255 * 0.4 for sample in samples]
        return [
            Detection(value, value >= 0.2, KINDS[int(value * 999) % 4] if value >= 0.2 else None) for value in strengths
        ]


def make_certified_gateway(classifier, example, policy, class_count=3, **limits):
    """Return a gateway for samples like `example`, whose model and detector answer at random."""
    model = FunctionClassifier(lambda batch: np.eye(class_count)[[hash_sample(s)[1] % class_count for s in batch]])
    is_events = isinstance(example, Events)
    shape, duration = ((2, example.height, example.width), example.duration) if is_events else (example.shape, None)
    profile = InputProfile(classifier.accepts, shape, duration, None, class_count, (), 0.5, **limits)
    artifacts = CalibrationArtifacts(profile, b"key", ChaoticDetector(), certified=classifier)
    return Gateway(model, policy, calibrated=artifacts)
