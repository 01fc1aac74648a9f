import numpy as np
import pytest
import torch

from spikegate.attacks import FGSM, Target
from spikegate.classifiers import FunctionClassifier, distill_event_surrogate
from spikegate.inputs import Binning, EventStatistics, simulated_sounds
from support.images import build_template_model, generate_blob_images


def test_image_surrogate_gives_transferable_attacks():
    (images, labels), model = generate_blob_images(100), build_template_model()
    target = Target(FunctionClassifier(lambda batch: model(batch).scores), images, surrogate_queries=400)
    assert np.mean(model(images).labels == labels) > 0.95
    assert FGSM(0.1)(target, images, labels).success.mean() > 0.9


@pytest.mark.parametrize("binning", [None, Binning(6, split_by="count", flip_x=True)])
def test_event_surrogate_imitates_spike_train_model(binning):
    trains, labels = simulated_sounds(100)
    profiles = np.array([train.pixel_counts().ravel() / len(train) for train in trains])
    centroids = np.array([profiles[labels == label].mean(axis=0) for label in np.unique(labels)])
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    model = FunctionClassifier(lambda train: centroids @ train.pixel_counts().ravel(), batched=False)
    statistics, rng = EventStatistics.from_recordings(trains), np.random.default_rng(0)
    surrogate = distill_event_surrogate(model, binning, trains, statistics, rng, query_count=600)
    scores = surrogate.forward(torch.from_numpy(surrogate.encoding.encode(trains)))
    assert np.mean(scores.argmax(1).numpy() == model(trains).labels) > 0.7
