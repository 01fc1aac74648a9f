import json

import numpy as np
import pytest
import torch
from torch import nn

from spikegate import Gateway
from spikegate.calibration import Prices, estimate_costs
from spikegate.classifiers import FunctionClassifier, TorchClassifier
from spikegate.classifiers.reference.sparse_linear import SparseInputLinear
from spikegate.inputs import Binning, RateCoding
from support import make_random_events
from support.frameworks import WITH_GRADIENTS, make_recordings


def test_estimate_costs_counts_fan_out_of_each_spike_at_each_step():
    image = np.zeros((1, 5, 6), np.float32)
    image[0, 0, 0] = image[0, 2, 3] = 1
    layers = nn.Conv2d(1, 2, 3, padding=1), nn.Sigmoid(), nn.Flatten(), nn.Linear(60, 3)
    model = TorchClassifier(nn.Sequential(*layers), encoding=RateCoding(7), layout="NCHW")
    cost = estimate_costs(Gateway(model, "direct"), [image, image]).gateway
    assert cost.spikes_read == 7 * 2
    assert cost.multiplies == 7 * 60 * 3
    assert cost.operations - cost.multiplies == 7 * 2 * (4 + 9)
    assert cost.dense_operations == 7 * (60 * 9 + 60 * 3)
    assert cost.cores == 2


@pytest.mark.parametrize("linear", [nn.Linear, SparseInputLinear])
def test_route_cost_includes_filter_and_excludes_removed_events(linear):
    recording, binning = make_random_events(count=200), Binning(4, binary=True)
    model = TorchClassifier(linear(2 * 13 * 9, 300), encoding=binning, layout="NTF")
    gateway = Gateway(model, "always-denoise")
    costs, [(name, route)] = estimate_costs(gateway, [recording]), gateway.routes.items()
    assert costs.always_on["bare"].operations == 300 * binning(recording).sum()
    remaining_count = binning(route.apply_filters(recording)).sum()
    assert costs.always_on[name].operations == 200 * 9 + 300 * remaining_count < costs.always_on["bare"].operations
    assert costs.gateway.cores == 2


@pytest.mark.parametrize("adapter", WITH_GRADIENTS)
def test_estimate_costs_traces_every_framework(adapter):
    cost = estimate_costs(Gateway(WITH_GRADIENTS[adapter](), "direct"), make_recordings(2)).gateway
    assert 0 < cost.operations <= cost.dense_operations


def test_estimate_costs_counts_keyword_and_positional_arguments_equally():
    class KeywordConvolution(nn.Conv2d):
        def forward(self, image):
            return nn.functional.conv2d(input=image, weight=self.weight, bias=self.bias, stride=2, padding=1)

    keyword_costs, positional_costs = (
        estimate_costs(Gateway(TorchClassifier(nn.Sequential(layer, nn.Flatten())), "direct"), np.ones((1, 1, 4, 4)))
        for layer in (KeywordConvolution(1, 2, 3), nn.Conv2d(1, 2, 3, 2, 1))
    )
    assert keyword_costs.gateway == positional_costs.gateway


def test_prices_are_reported_and_configurable():
    model = TorchClassifier(nn.Sequential(nn.Flatten(), nn.Linear(4, 2)))
    prices = Prices(add_pj=1000, read_pj=2000, core_watts=0.5, seconds_per_input=0.1)
    costs = estimate_costs(Gateway(model, "direct"), torch.ones(1, 1, 2, 2).numpy(), prices)
    stored = json.loads(json.dumps(costs.as_dict()))
    assert stored["rows"]["gateway: mean"]["nanojoules"] == 8 + 2 * 4
    assert stored["rows"]["gateway: mean"]["inputs_per_joule"] == 20
    assert "estimates" in str(costs) and "add_pj=1000" in str(costs)
    with pytest.raises(ValueError, match="core_watts"):
        Prices(core_watts=0)


def test_black_box_cost_is_unknown():
    model = FunctionClassifier(lambda batch: np.zeros(len(batch)))
    costs = estimate_costs(Gateway(model, "always-smooth"), np.ones((1, 1, 4, 4)))
    assert costs.gateway is costs.stages["model"] is None
    assert "black box" in str(costs)
