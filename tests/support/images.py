"""Small synthetic images, and a linear model of them."""

import numpy as np
import torch

from spikegate.classifiers import TorchClassifier


def generate_blob_images(count, channels=1, height=14, width=18, classes=3, seed=0):
    """Return smooth 8-bit images and their labels. The position of a bright blob encodes the class."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    y, x = np.mgrid[:height, :width]
    center_x = (labels + 0.5) * width / classes + rng.normal(0, 0.5, count)
    center_y = height / 2 + rng.normal(0, 1, count)
    blobs = np.exp(-((x - center_x[:, None, None]) ** 2 + (y - center_y[:, None, None]) ** 2) / 18)[:, None]
    images = rng.uniform(0.3, 0.5, (count, channels, 1, 1)) + 0.25 * blobs
    return np.rint(255 * images).astype(np.uint8), labels


def build_template_model(channels=1, classes=3):
    """Return a linear model that is accurate on clean blobs, and whose noisy weights make it easy to attack."""
    images, labels = generate_blob_images(300, channels, classes=classes, seed=99)
    templates = np.stack([images[labels == label].mean(axis=0) / 255 for label in range(classes)])
    weights = templates + np.random.default_rng(0).normal(0, 0.05, templates.shape)
    weights -= weights.mean(axis=(2, 3), keepdims=True)
    linear = torch.nn.Linear(weights[0].size, classes, bias=False)
    linear.weight.data = torch.tensor(weights.reshape(classes, -1), dtype=torch.float32)
    return TorchClassifier(torch.nn.Sequential(torch.nn.Flatten(), linear))
