import copy

import numpy as np
import pytest
import torch
from torch import nn

from spikegate.classifiers import TorchClassifier
from spikegate.inputs import DirectCoding, RateCoding
from support import frameworks
from support.frameworks import ENCODING, FunctionModule, compute_expected_scores, make_recordings

FRAMES = ENCODING.encode(make_recordings())
IMAGES = np.random.default_rng(0).random((3, 2, 5, 6), np.float32)


def make_classifier(net, layout="NTCHW", **options):
    return TorchClassifier(net, encoding=ENCODING, layout=layout, **options)


def test_torch_classifier_resets_state_around_each_query():
    net = frameworks.make_spikingjelly_network("m")
    model = make_classifier(net, "TNCHW")
    net(torch.tensor(FRAMES).transpose(0, 1))
    np.testing.assert_array_equal(model(make_recordings()).scores, compute_expected_scores(FRAMES))
    hook = net[-1].register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(make_recordings())
    hook.remove()
    assert net[2].v == 0
    assert net.training
    np.testing.assert_array_equal(model(make_recordings()).scores, compute_expected_scores(FRAMES))


def test_torch_classifier_preserves_state_of_other_snntorch_networks():
    other = frameworks.make_snntorch_network()
    other(torch.tensor(FRAMES[:, 0]))
    before = other[2].mem.clone()
    make_classifier(frameworks.make_snntorch_network(), "NCHW")(make_recordings())
    assert before.any()
    assert torch.equal(other[2].mem, before)


def test_torch_classifier_restores_modes_and_parameters():
    net = nn.Sequential(nn.Linear(60, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2).eval())
    net[0].bias.requires_grad_(False)
    before = copy.deepcopy(net)
    model = make_classifier(net, "NF")
    np.testing.assert_array_equal(model(make_recordings()).scores, model(make_recordings()).scores)
    model.differentiable().forward(torch.tensor(FRAMES, requires_grad=True)).sum().backward()
    assert [layer.training for layer in net.modules()] == [layer.training for layer in before.modules()]
    assert [p.requires_grad for p in net.parameters()] == [p.requires_grad for p in before.parameters()]
    torch.testing.assert_close(net.state_dict(), before.state_dict())


def test_eval_mode_false_keeps_training_mode():
    net = FunctionModule(lambda frames: torch.eye(2)[[int(net.training)] * len(frames)])
    assert make_classifier(net)(make_recordings(1)).labels.tolist() == [0]
    assert make_classifier(net, eval_mode=False)(make_recordings(1)).labels.tolist() == [1]


@pytest.mark.parametrize("layout", ["NTCHW", "TNCHW", "NCHW", "NCHWT", "(NT)CHW"])
@pytest.mark.parametrize(
    ("readout", "reduce"),
    [("sum", np.sum), ("mean", np.mean), ("max", np.max), ("last", lambda x, axis: x[:, -1])],
)
def test_readout_reduces_time_axis(layout, readout, reduce):
    spatial_axes = (2, 3) if layout == "NCHWT" else (-2, -1)
    for keepdim in (False, True):
        net = FunctionModule(lambda spikes, keepdim=keepdim: spikes.sum(spatial_axes, keepdim=keepdim))
        scores = make_classifier(net, layout, readout=readout)(make_recordings()).scores
        np.testing.assert_allclose(scores, reduce(FRAMES.sum(axis=(3, 4)), axis=1))


def test_output_selects_dictionary_key():
    net = FunctionModule(lambda frames: {"other": frames, "counts": frames.sum((1, 3, 4))})
    np.testing.assert_array_equal(
        make_classifier(net, output="counts")(make_recordings()).scores, FRAMES.sum(axis=(1, 3, 4))
    )
    with pytest.raises(ValueError, match=r"output must be one of \['other', 'counts'\]"):
        make_classifier(net)(make_recordings())


def test_mismatched_output_order_error_names_output_layout():
    with pytest.raises(ValueError, match="output_layout="):
        make_classifier(frameworks.SnntorchLoop(), "NTF", output=1)(make_recordings())


@pytest.mark.parametrize(
    ("net", "layout", "message"),
    [
        (lambda: frameworks.make_spikingjelly_network("s"), "TNCHW", "one step"),
        (lambda: frameworks.make_spikingjelly_network("m"), "NCHW", "time first"),
        (lambda: frameworks.make_spikingjelly_network("m"), "NTCHW", "time first"),
        (lambda: frameworks.make_spikingjelly_network("m"), None, "state the model's axis order"),
        (frameworks.make_snntorch_network, "NTCHW", "one step"),
        (frameworks.make_sinabs_network, "TNCHW", "batch first"),
        (lambda: frameworks.make_sinabs_network(num_timesteps=21), "(NT)CHW", "num_timesteps=21"),
        (lambda: frameworks.make_norse_network(cell=True), "TNCHW", "one step"),
        (lambda: frameworks.make_norse_network(cell=False), "NTCHW", "time first"),
    ],
)
def test_torch_classifier_rejects_layout_that_contradicts_neurons(net, layout, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(net(), layout)


def test_layout_validation_stops_at_custom_layer():
    net = nn.Sequential(
        FunctionModule(lambda frames: frames.transpose(0, 1)), frameworks.make_spikingjelly_network("m")
    )
    np.testing.assert_array_equal(
        make_classifier(net, output_layout="TNK")(make_recordings()).scores, compute_expected_scores(FRAMES)
    )


def test_normalise_standardizes_plain_images():
    model = TorchClassifier(FunctionModule(lambda images: images.mean((2, 3))), normalise=([0.5, 0.25], [2, 4]))
    np.testing.assert_allclose(model(IMAGES).scores, (IMAGES.mean(axis=(2, 3)) - [0.5, 0.25]) / [2, 4], atol=1e-6)
    with pytest.raises(ValueError, match="encoding=Binning"):
        model(make_recordings())
    with pytest.raises(ValueError, match="std above zero"):
        TorchClassifier(nn.Identity(), normalise=(0, 0))


@pytest.mark.parametrize("encoding", [RateCoding(8), DirectCoding(8)])
def test_image_encoding_passes_gradients_to_pixels(encoding):
    net = FunctionModule(lambda spikes: spikes.sum((0, 3, 4)))
    model = TorchClassifier(net, encoding=encoding, layout="TNCHW", normalise=(0, 2))
    pixels = torch.tensor(IMAGES, requires_grad=True)
    scores = model.differentiable().forward(pixels)
    scores.sum().backward()
    np.testing.assert_array_equal(scores.detach(), model(IMAGES).scores)
    assert (pixels.grad == 8 / 2).all()


def test_torch_classifier_moves_input_to_parameter_device():
    net = FunctionModule(lambda frames: torch.eye(2)[[int(frames.is_meta)] * len(frames)])
    net.weight = nn.Parameter(torch.empty(1, device="meta"))
    assert make_classifier(net)(make_recordings(1)).labels.tolist() == [1]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_torch_classifier_runs_on_gpu():
    model = make_classifier(frameworks.make_spikingjelly_network("m").cuda(), "TNCHW")
    np.testing.assert_array_equal(model(make_recordings()).scores, compute_expected_scores(FRAMES))
    frames = torch.tensor(FRAMES, requires_grad=True)
    model.differentiable().forward(frames).sum().backward()
    assert frames.grad.any()
