"""An adapter raises if scores depend on the batch or on earlier calls, and accepts randomness and rounding."""

import numpy as np
import pytest
import torch
from torch import nn

from spikegate.classifiers import OnnxClassifier, TorchClassifier
from spikegate.inputs import DirectCoding
from spikegate.utils import ModelError
from support import frameworks
from support.frameworks import (
    ENCODING,
    FEATURES,
    HIDDEN_WEIGHTS,
    STEPS,
    FunctionModule,
    compute_expected_scores,
    make_linear,
    make_recordings,
)

FRAMES = ENCODING.encode(make_recordings())
IMAGES = np.random.default_rng(0).random((3, 2, 5, 6), np.float32)


def make_classifier(network, layout="NTF", **options):
    return TorchClassifier(network, encoding=ENCODING, layout=layout, **options)


class Accumulator(nn.Module):
    """Updates its potential in place, and returns that same tensor in every step."""

    def __init__(self):
        super().__init__()
        self.linear = make_linear(HIDDEN_WEIGHTS)
        self.register_buffer("potential", torch.zeros(0))

    def forward(self, frame):
        current = self.linear(frame.mul_(2))
        if self.potential.shape != current.shape:
            self.potential = torch.zeros_like(current)
        return self.potential.mul_(0.5).add_(current)


class ResettingAccumulator(Accumulator):
    def reset(self):
        self.potential.zero_()


class Cell(nn.Module):
    def forward(self, frame, state=None):
        potential = frame[:, :4] + (0 if state is None else state)
        return potential, potential


class HiddenStateCell(Cell):
    def forward(self, frame, hidden=None):
        return super().forward(frame, hidden)


TIME_FIRST_LAYERS = {
    "GRU": lambda: nn.GRU(FEATURES, 4),
    "LeakyParallel": lambda: pytest.importorskip("snntorch").LeakyParallel(FEATURES, 4, beta=0.9),
    "SlidingPSN": lambda: pytest.importorskip("spikingjelly.activation_based.neuron").SlidingPSN(2, step_mode="m"),
    "custom": lambda: FunctionModule(lambda frames: frames.cumsum(0)),
    "silent for the sample": lambda: FunctionModule(lambda frames: (frames.cumsum(0) > 40).float()),
}


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("name", TIME_FIRST_LAYERS)
def test_time_first_layer_is_rejected_with_batch_first_layout(name, batch_size):
    torch.manual_seed(0)
    layer = TIME_FIRST_LAYERS[name]()
    with pytest.raises(ModelError, match="rest of its batch with layout='NTF'"):
        make_classifier(layer, batch_size=batch_size)(make_recordings(1))
    assert len(make_classifier(layer, "TNF", batch_size=batch_size)(make_recordings(1)).scores) == 1


def test_time_first_neurons_are_rejected_although_outputs_saturate():
    neurons = pytest.importorskip("spikingjelly.activation_based.neuron").IFNode(step_mode="m")
    network = nn.Sequential(FunctionModule(lambda pixels: pixels[..., :2] * 0.1 + torch.tensor([1.5, -1.5])), neurons)
    with pytest.raises(ModelError, match="rest of its batch"):
        TorchClassifier(network, encoding=DirectCoding(8), layout="NTF")(IMAGES)


def test_onnx_time_first_model_is_rejected_with_batch_first_layout():
    model = frameworks.parse_onnx_model("""integrate (float[T, N, 60] x) => (float[T, N, 60] y) {
        axis = Constant<value_int = 0>()
        y = CumSum(x, axis)
    }""")
    with pytest.raises(ModelError, match="rest of its batch"):
        OnnxClassifier(model, encoding=ENCODING, layout="NTF")(make_recordings(1))


@pytest.mark.parametrize("function", [lambda x: x / x.max(), lambda x: x.softmax(0), lambda x: x - x.mean(0)])
def test_batch_normalization_needs_batch_size_one(function):
    network = FunctionModule(lambda images: function(images.flatten(1)))
    with pytest.raises(ModelError, match="batch_size=1"):
        TorchClassifier(network).differentiable().forward(torch.tensor(IMAGES))
    expected = torch.cat([network(torch.tensor(image[None])) for image in IMAGES])
    np.testing.assert_array_equal(TorchClassifier(network, batch_size=1)(IMAGES).scores, expected)


@pytest.mark.parametrize("fixed_size", [2, 3, 4, 7])
def test_batch_size_fixed_by_custom_layer_is_rejected_until_stated(fixed_size):
    network = FunctionModule(lambda frames: frames.reshape(fixed_size, -1, FEATURES).cumsum(1).flatten(0, 1))
    with pytest.raises(ModelError, match="pad=True"):
        make_classifier(network, "(NT)F")(make_recordings(12))
    scores = make_classifier(network, "(NT)F", batch_size=fixed_size, pad=True)(make_recordings()).scores
    np.testing.assert_array_equal(scores, FRAMES.reshape(3, STEPS, -1).cumsum(1).sum(1))


def test_batch_size_fixed_by_sinabs_reshape_is_padded():
    layers, network = pytest.importorskip("sinabs").layers, frameworks.make_sinabs_network()
    network.insert(2, layers.UnflattenTime(batch_size=2))
    network.append(layers.FlattenTime())
    scores = make_classifier(network, "(NT)CHW")(make_recordings()).scores
    np.testing.assert_array_equal(scores, compute_expected_scores(FRAMES))


def test_state_without_reset_is_rejected():
    with pytest.raises(ModelError, match=r"earlier calls.*reset\(\)"):
        make_classifier(Accumulator(), "NF")(make_recordings())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "perturb",
    [
        lambda frames: frames * (torch.rand_like(frames) < 0.5),
        lambda frames: frames + torch.tensor(np.random.default_rng().normal(size=frames.shape)),
        lambda frames: frames + (torch.rand_like(frames) < 0.001),
        lambda frames: frames * (1 + 1e-4 * frames.mean()),
        lambda frames: (frames + 1e-6 * len(frames) > 1).float(),
    ],
    ids=["dropout", "own generator", "rare noise", "rounding", "spike flipped by batch size"],
)
def test_random_or_rounding_network_is_accepted(perturb, seed):
    torch.manual_seed(seed)
    assert make_classifier(FunctionModule(perturb))(make_recordings()).scores.shape == (3, FEATURES)


@pytest.mark.parametrize("seed", range(3))
def test_dynamically_quantized_network_is_accepted(seed):
    def quantize(values):
        step = values.abs().max().clamp(min=1e-6) / 64
        return (values / step).round() * step

    torch.manual_seed(seed)
    network = nn.Sequential(FunctionModule(quantize), nn.Linear(60, 32), FunctionModule(quantize), nn.Linear(32, 4))
    assert TorchClassifier(network, layout="NF")(IMAGES).scores.shape == (3, 4)


def test_probes_run_only_once():
    sizes = []
    model = make_classifier(FunctionModule(lambda frames: sizes.append(len(frames)) or frames))
    model(make_recordings())
    sizes.clear()
    model(make_recordings(5))
    assert sizes == [5]


def test_network_may_change_input_state_and_output_in_place():
    frames, model = torch.tensor(FRAMES, requires_grad=True), make_classifier(ResettingAccumulator(), "NF")
    step_weights = 2 * (2 - 0.5 ** torch.arange(STEPS).flip(0))
    expected = (frames.flatten(2) * step_weights[:, None]).sum(1) @ torch.tensor(HIDDEN_WEIGHTS).T
    (expected_gradient,) = torch.autograd.grad(expected.sum(), frames)
    np.testing.assert_allclose(model(make_recordings()).scores, expected.detach())
    for _ in range(2):
        (gradient,) = torch.autograd.grad(model.differentiable().forward(frames).sum(), frames)
        torch.testing.assert_close(gradient, expected_gradient)
    np.testing.assert_array_equal(frames.detach(), FRAMES)


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda cell: torch.compile(cell, backend="eager")])
def test_wrapped_cell_keeps_state_between_steps(wrap):
    scores = make_classifier(wrap(Cell()), "NF")(make_recordings()).scores
    np.testing.assert_array_equal(scores, FRAMES.reshape(3, STEPS, -1)[..., :4].cumsum(1).sum(1))


def test_state_under_another_name_is_rejected():
    with pytest.raises(ModelError, match="state as 'hidden'"):
        make_classifier(HiddenStateCell(), "NF")(make_recordings())


def test_single_step_neurons_called_once_are_rejected():
    network = nn.Sequential(FunctionModule(torch.clone), frameworks.make_spikingjelly_network("s"))
    with pytest.raises(ModelError, match="DirectCoding"):
        TorchClassifier(network)(IMAGES)
    with pytest.raises(ModelError, match="only one time step"):
        make_classifier(network, "TNCHW")(make_recordings())
    assert TorchClassifier(network, encoding=DirectCoding(1), layout="NCHW")(IMAGES).scores.any()
