from typing import ClassVar

import pytest
import torch
from torch import nn

from spikegate.networks import StoredNetwork


class RenamedNetwork(StoredNetwork):
    stored_keys: ClassVar = {"mean": "centre", "output_layer": "readout"}

    def __init__(self, fill_value=0.0):
        super().__init__()
        self.register_buffer("mean", torch.full((3,), fill_value))
        self.output_layer = nn.Linear(3, 2)


def test_weights_round_trip_under_stored_keys():
    original = RenamedNetwork(1.0)
    weights = original.export_weights()
    assert list(weights) == ["centre", "readout.weight", "readout.bias"]
    restored = RenamedNetwork().load_weights(weights)
    torch.testing.assert_close(restored.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert not restored.training


def test_export_weights_rejects_undeclared_attribute():
    network = RenamedNetwork()
    network.hidden_layer = nn.Linear(1, 1)
    with pytest.raises(KeyError, match="'hidden_layer'"):
        network.export_weights()


def test_load_weights_rejects_missing_key():
    weights = RenamedNetwork().export_weights()
    del weights["centre"]
    with pytest.raises(RuntimeError, match="Missing key"):
        RenamedNetwork().load_weights(weights)
