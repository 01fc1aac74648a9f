import numpy as np
import pytest
import torch

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier, TorchClassifier
from spikegate.inputs import Binning
from support import make_random_events


@pytest.fixture
def make_linear_gateway():
    """A factory of gateways around a random two-class linear model with the given encoding and sensor."""

    def make_gateway(encoding=None, example=None):
        encoding = encoding or Binning(5)
        torch.manual_seed(0)
        input_count = int(np.prod(encoding.get_frame_shape(example or make_random_events())))
        network = torch.nn.Sequential(torch.nn.Flatten(1), torch.nn.Linear(input_count, 2))
        return Gateway(TorchClassifier(network, encoding=encoding, layout="NTCHW"), "always-mask")

    return make_gateway


@pytest.fixture
def constant_model():
    return FunctionClassifier(lambda batch: np.zeros(len(batch)))
