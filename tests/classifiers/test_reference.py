import numpy as np
import pytest
import torch

from spikegate.classifiers import OnnxClassifier, train_image_reference
from spikegate.classifiers.reference import ReferenceNetwork, save_onnx, train_reference
from spikegate.classifiers.reference.fused_lif import FusedLifLayer
from spikegate.classifiers.reference.sparse_linear import SparseInputLinear
from spikegate.classifiers.reference.sum_pooling import SumPooling
from spikegate.inputs import Binning, simulated_sounds
from support import make_random_events

ENCODING = Binning(steps=12, step="8ms", crop=(0, 0, 20, 16))


def make_half_sensor_dataset(count, first_seed=0):
    """Return recordings with noise in the left (class 0) or right (class 1) half of the sensor, and their labels."""
    labels = np.arange(count) % 2
    noise = [make_random_events(first_seed + index, 600, 20, 18) for index in range(count)]
    return [events.select(events.x // 10 == label) for events, label in zip(noise, labels, strict=True)], labels


@pytest.mark.parametrize("architecture", ["mlp", "gesture"])
def test_reference_network_learns_and_equals_its_onnx_export(tmp_path, architecture):
    model = train_reference(*make_half_sensor_dataset(16), encoding=ENCODING, architecture=architecture, epochs=30)
    test_recordings, labels = make_half_sensor_dataset(10, first_seed=100)
    np.testing.assert_array_equal(model(test_recordings).labels, labels)
    save_onnx(model, tmp_path / "net.onnx")
    for batch_size in (None, 4):
        saved = OnnxClassifier(tmp_path / "net.onnx", batch_size=batch_size)
        assert saved.encoding == ENCODING
        np.testing.assert_array_equal(saved(test_recordings).scores, model(test_recordings).scores)


def test_train_reference_is_deterministic_per_seed():
    a, repeated, b = (
        train_reference(*make_half_sensor_dataset(4), encoding=ENCODING, epochs=2, seed=seed).net for seed in (1, 1, 2)
    )
    assert torch.equal(a[1].weight, repeated[1].weight)
    assert not torch.equal(a[1].weight, b[1].weight)


def test_reference_layers_have_thesis_shapes():
    def get_weight_shapes(*arguments):
        return [tuple(weight.shape) for weight in ReferenceNetwork(*arguments).parameters()]

    assert get_weight_shapes("mlp", (30, 2, 34, 34), 10) == [(512, 2312), (10, 512)]
    assert get_weight_shapes("gesture", (30, 2, 128, 128), 11) == [
        (16, 2, 5, 5),
        (32, 16, 3, 3),
        (512, 2048),
        (11, 512),
    ]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1, 0], {}, "one label for each"),
        ([1, 1], {}, "two classes"),
        ([0, 1], {"architecture": "resnet"}, "architecture must be 'mlp' or 'gesture'"),
        ([0, 1], {"encoding": Binning(3, crop=(0, 0, 8, 8)), "architecture": "gesture"}, "16x16"),
    ],
)
def test_train_reference_rejects_invalid_arguments(labels, options, message):
    with pytest.raises(ValueError, match=message):
        train_reference(make_half_sensor_dataset(2)[0], labels, **{"encoding": ENCODING, **options})


def test_sparse_linear_equals_dense_product():
    torch.manual_seed(0)
    layer = SparseInputLinear(30, 7)
    counts = torch.poisson(torch.full((4, 3, 30), 0.3)).requires_grad_()
    sparse, dense = layer(counts), counts @ layer.weight.T
    torch.testing.assert_close(sparse, dense)
    gradients = [torch.autograd.grad(out.square().sum(), (counts, layer.weight)) for out in (sparse, dense)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("create_layer", [FusedLifLayer, lambda: SumPooling(2), lambda: SumPooling(4)])
def test_kernel_layer_equals_spikingjelly(create_layer):
    inputs = torch.randn((6, 2, 3, 8, 12), generator=torch.Generator().manual_seed(0))
    results = []
    # SpikingJelly computes float64. The second call continues from the state of the first.
    for dtype in (torch.float32, torch.float64):
        layer, typed = create_layer(), inputs.to(dtype).requires_grad_()
        outputs = torch.cat([layer(typed[:4]), layer(typed[4:])])
        weights = torch.arange(outputs.numel()).cos().view_as(outputs)
        results.append([outputs.float(), torch.autograd.grad((outputs * weights).sum(), typed)[0].float()])
    torch.testing.assert_close(*results)


def test_train_reference_learns_spike_trains_split_by_count():
    trains, labels = simulated_sounds(200)
    model = train_reference(trains[:150], labels[:150], encoding=Binning(steps=5, split_by="count"), epochs=20)
    assert np.mean(model(trains[150:]).labels == labels[150:]) > 0.7


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_reference_trainers_default_to_available_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises((AssertionError, RuntimeError), match=r"CUDA|NVIDIA"):
        train_reference(simulated_sounds(2)[0], [0, 1], encoding=Binning(steps=2))
    with pytest.raises((AssertionError, RuntimeError), match=r"CUDA|NVIDIA"):
        train_image_reference(np.zeros((2, 1, 8, 8)), [0, 1])
