import numpy as np
import pytest
import torch

from spikegate.networks import ConvolutionSpec, RateNetwork, forward_and_reset, plan_layers


def test_spiking_network_equals_rate_network_on_constant_input():
    network = RateNetwork((3, 9, 7), 4, [ConvolutionSpec(5)], np.random.default_rng(0), steps=8).eval()
    rates = torch.rand(6, 3, 9, 7, generator=torch.Generator().manual_seed(0))
    spiking_scores = forward_and_reset(network.to_spiking(), rates.expand(8, *rates.shape))
    assert torch.allclose(spiking_scores, network(rates), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 33), (3, 224, 160)])
def test_rate_network_is_rebuilt_from_weights_for_any_image_size(shape):
    network = RateNetwork(shape, 2, plan_layers(shape, 4), np.random.default_rng(0)).eval()
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    assert network.readout.in_features <= 16 * 4 * 4
    assert torch.equal(RateNetwork.from_weights(network.export_weights())(images), network(images))
