"""Published networks reach their known accuracy, with and without a gateway."""

import numpy as np

from spikegate.gateway import Gateway
from spikegate.inputs import read_dataset, read_events
from support import published


def classify_with_gateway(model, policy, samples):
    return np.array([verdict.label for verdict in Gateway(model, policy=policy).classify(samples)])


def test_nir_network_reaches_known_nmnist_accuracy(data_directory):
    model, recordings = (
        published.load_nmnist_nir(data_directory),
        read_dataset(data_directory / "nmnist.zip", split="test"),
    )
    assert np.sum(model(recordings).labels == recordings.labels) == 99
    assert np.sum(classify_with_gateway(model, "always-mask", recordings) == recordings.labels) >= 98


def test_snntorch_network_reaches_known_gesture_accuracy(data_directory):
    model = published.load_gesture_snntorch(data_directory)
    recordings = [read_events(path, width=128, height=128) for path in sorted(data_directory.glob("dvs-gesture/*.bin"))]
    assert model(recordings).labels.tolist() == list(range(10))
    assert np.sum(classify_with_gateway(model, "always-denoise", recordings) == np.arange(10)) >= 9


def test_sinabs_network_reaches_known_mnist_accuracy(data_directory):
    model = published.load_mnist_sinabs(data_directory)
    with np.load(data_directory / "mnist.npz") as mnist:
        images, labels = mnist["x_test"][:100].reshape(-1, 1, 28, 28), mnist["y_test"][:100]
    assert np.sum(model(images).labels == labels) >= 97
    assert np.sum(classify_with_gateway(model, "always-smooth", images[:20]) == labels[:20]) >= 18
