"""Three published networks, rebuilt in their own frameworks from the files in `models/`."""

import pytest
import torch
from torch import nn

from spikegate import classifiers
from spikegate.inputs import Binning, RateCoding


def load_nmnist_nir(data_directory):
    pytest.importorskip("nir")
    path, encoding = data_directory / "models/nmnist-cnn.nir", Binning(steps=30, step="10ms")
    return classifiers.NirClassifier(path, encoding=encoding, dt=1, reset="subtract", multi_spike=True, floor=-1)


def load_gesture_snntorch(data_directory):
    snntorch = pytest.importorskip("snntorch")
    net = nn.Sequential()
    for stage, channels in enumerate([(2, 16), (16, 32), (32, 64)], 1):
        net.add_module(f"conv{stage}", nn.Conv2d(*channels, 5, padding="same"))
        net.add_module(f"pool{stage}", nn.MaxPool2d(2))
        net.add_module(f"lif{stage}", snntorch.Leaky(beta=1.0, init_hidden=True))
    net.add_module("flatten", nn.Flatten())
    net.add_module("linear1", nn.Linear(1024, 11))
    net.add_module("lif4", snntorch.Leaky(beta=1.0, init_hidden=True, output=True))
    net.load_state_dict(_load_weights(data_directory / "models/gesture-snntorch.pt"))
    return classifiers.TorchClassifier(net, encoding=Binning(steps=36, step="40ms", downsample=4), layout="NCHW")


def load_mnist_sinabs(data_directory):
    sinabs = pytest.importorskip("sinabs")
    ann = nn.Sequential()
    for shape in [(1, 20, 5), (20, 32, 5), (32, 128, 3)]:
        ann.extend([nn.Conv2d(*shape, bias=False), nn.ReLU(), nn.AvgPool2d(2)])
    ann.extend([nn.Flatten(), nn.Linear(128, 500, bias=False), nn.ReLU(), nn.Linear(500, 10, bias=False)])
    ann.load_state_dict(_load_weights(data_directory / "models/mnist-sinabs.pt"))
    net = sinabs.from_model(ann, num_timesteps=100).spiking_model
    return classifiers.TorchClassifier(net, encoding=RateCoding(100), layout="(NT)CHW")


def _load_weights(path):
    return torch.load(path, map_location="cpu", weights_only=True)
