import numpy as np
import pytest
import torch
from torch import nn

from spikegate.classifiers import OnnxClassifier, TorchClassifier
from spikegate.classifiers.export import save_onnx
from spikegate.inputs import Binning, DirectCoding, simulated_sounds
from support.frameworks import (
    ADAPTERS,
    ENCODING,
    compute_expected_scores,
    make_recordings,
)


@pytest.mark.parametrize("name", ["spikingjelly sequence", "snntorch one step"])
def test_save_onnx_traces_network_with_its_encoding(tmp_path, name):
    model = ADAPTERS[name]()
    with pytest.raises(ValueError, match="sample="):
        save_onnx(model, tmp_path / "net.onnx")
    save_onnx(model, tmp_path / "net.onnx", sample=make_recordings()[0])
    saved = OnnxClassifier(tmp_path / "net.onnx")
    assert saved.encoding == ENCODING
    for scores in (saved(make_recordings()).scores, model(make_recordings()).scores):
        np.testing.assert_array_equal(scores, compute_expected_scores(ENCODING.encode(make_recordings())))


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_save_onnx_stores_direct_coding_and_threshold(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.utils.weight_norm(nn.Linear(6, 1)))
    images = np.random.default_rng(0).random((8, 1, 2, 3), np.float32)
    model = TorchClassifier(network, encoding=DirectCoding(2), layout="TNF", threshold=0.25)
    save_onnx(model, tmp_path / "net.onnx", sample=images[0])
    saved = OnnxClassifier(tmp_path / "net.onnx")
    assert saved.encoding == DirectCoding(2)
    np.testing.assert_allclose(saved(images).scores, model(images).scores, atol=1e-5)


def test_save_onnx_stores_spike_train_binning_and_first_spike_readout(tmp_path):
    trains, _ = simulated_sounds(3, width=16)
    encoding = Binning(steps=9, split_by="count", drop_remainder=True, flip_x=True)
    model = TorchClassifier(nn.ReLU(), encoding=encoding, layout="NTF", readout="first-spike")
    save_onnx(model, tmp_path / "net.onnx", sample=trains[0])
    saved = OnnxClassifier(tmp_path / "net.onnx")
    assert saved.encoding == encoding
    assert saved(trains).scores.shape == (3, 16)
    np.testing.assert_array_equal(saved(trains).scores, model(trains).scores)
