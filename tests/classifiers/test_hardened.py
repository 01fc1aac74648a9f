import numpy as np
import torch

from spikegate.classifiers import (
    FunctionClassifier,
    HardeningConfig,
    estimate_training_epsilon,
    is_mirror_invariant,
    train_hardened_event_model,
    train_hardened_image_model,
)
from spikegate.classifiers.hardened.event_training import _compute_relative_ceiling
from spikegate.inputs import EventStatistics, as_samples, simulated_sounds
from support.images import build_template_model, generate_blob_images
from support.orbits import generate_orbits


def test_is_mirror_invariant_depends_on_model():
    images = as_samples(generate_blob_images(200)[0])
    brightness_model = FunctionClassifier(lambda batch: (np.mean(batch, axis=(1, 2, 3)) > 0.45).astype(int))
    assert is_mirror_invariant(brightness_model, images)
    assert not is_mirror_invariant(build_template_model(), images)


def test_training_epsilon_grows_with_class_margin():
    images, labels = generate_blob_images(200)
    images = as_samples(images)
    assert estimate_training_epsilon(images, labels) > estimate_training_epsilon(images, labels[::-1]) == 0.012


def test_hardened_model_learns_spike_trains():
    trains, labels = simulated_sounds(150)
    statistics, config = EventStatistics.from_recordings(trains), HardeningConfig(int(labels.max()) + 1, effort=0.03)
    model = train_hardened_event_model(trains[:100], labels[:100], statistics, config, np.random.default_rng(0))
    assert np.mean(model(trains[100:]).labels == labels[100:]) > 0.7


def test_hardened_model_learns_direction_of_motion_at_any_phase_and_rate():
    (recordings, labels), (test_recordings, test_labels) = generate_orbits(40), generate_orbits(40, seed=1)
    statistics, config = EventStatistics.from_recordings(recordings), HardeningConfig(2, effort=0.02)
    model = train_hardened_event_model(recordings, labels, statistics, config, np.random.default_rng(0))
    scores = model(test_recordings).scores
    assert np.mean(scores.argmax(axis=1) == test_labels) > 0.9
    frames, forward = torch.from_numpy(model.binning.encode(test_recordings)), model.differentiable().forward
    for rate in 1, 20:
        assert np.median(np.abs(forward(rate * frames).numpy() - scores)) < 0.05


def test_relative_ceiling_is_positive_for_crop_without_events():
    assert _compute_relative_ceiling(np.zeros((4, 8, 1, 2, 2), np.float32)) > 0


def test_hardened_image_model_learns_at_low_effort():
    (images, labels), (test_images, test_labels) = generate_blob_images(200), generate_blob_images(60, seed=1)
    config = HardeningConfig(int(labels.max()) + 1, effort=0.05)
    model = train_hardened_image_model(as_samples(images), labels, 0.15, config, np.random.default_rng(0))
    assert np.mean(model(test_images).labels == test_labels) > 0.8
