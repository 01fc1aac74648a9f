"""Readouts, binary thresholds, and the removal of a final activation from gradients."""

import numpy as np
import pytest
import torch

from spikegate.classifiers import NO_DECISION, FunctionClassifier, OnnxClassifier, TorchClassifier
from spikegate.inputs import Binning, DirectCoding, Events
from spikegate.utils import ModelError
from support.frameworks import FunctionModule, parse_onnx_model

ENCODING = Binning(steps=5, step="1ms")
IMAGES = np.random.default_rng(0).random((6, 1, 1, 4), np.float32)
IDENTITY_ONNX = parse_onnx_model("identity (float[N, T, K] x) => (float[N, T, K] y) { y = Identity(x) }")
IDENTITY_ADAPTERS = {
    "torch": lambda **options: TorchClassifier(torch.nn.Identity(), encoding=ENCODING, layout="TNF", **options),
    "torch one step": lambda **options: TorchClassifier(torch.nn.Identity(), encoding=ENCODING, layout="NF", **options),
    "onnx": lambda **options: OnnxClassifier(IDENTITY_ONNX, encoding=ENCODING, layout="NTF", **options),
    "function": lambda **options: FunctionClassifier(np.copy, encoding=ENCODING, layout="NTF", **options),
    "function of one sample": lambda **options: FunctionClassifier(
        np.copy, encoding=ENCODING, layout="TNF", batched=False, **options
    ),
}


def make_spike_train(steps, channels, width):
    return Events(t=np.multiply(steps, 1000), x=channels, width=width, start=0, duration=10_000)


@pytest.mark.parametrize("name", IDENTITY_ADAPTERS)
def test_first_spike_readout_selects_earliest_neuron(name):
    trains = [
        make_spike_train([1, 2, 3, 4], [2, 0, 0, 0], 3),
        make_spike_train([1, 1], [0, 1], 3),
        make_spike_train([9], [0], 3),
    ]
    predictions = IDENTITY_ADAPTERS[name](readout="first-spike")(trains)
    assert predictions.scores.tolist() == [[3, 0, 4], [4, 4, 0], [0, 0, 0]]
    assert predictions.labels.tolist() == [2, NO_DECISION, NO_DECISION]


def test_first_spike_gradient_favors_earlier_spikes():
    frames = torch.zeros(1, 5, 1, 1, 3, requires_grad=True)
    IDENTITY_ADAPTERS["torch"](readout="first-spike").differentiable().forward(frames)[0, 1].backward()
    assert frames.grad[0, :, 0, 0].T.tolist() == [[0] * 5, [5, 4, 3, 2, 1], [0] * 5]


def test_first_spike_readout_needs_time_axis():
    with pytest.raises(ModelError, match="needs an output with a time axis"):
        TorchClassifier(torch.nn.Flatten(), readout="first-spike")(IMAGES)


@pytest.mark.parametrize("name", IDENTITY_ADAPTERS)
def test_threshold_converts_one_output_to_two_classes(name):
    trains = [make_spike_train(range(count), [0] * count, 1) for count in (1, 2, 3)]
    assert IDENTITY_ADAPTERS[name](readout="sum", threshold=2)(trains).labels.tolist() == [0, 0, 1]
    with pytest.raises(ModelError, match="one output neuron; got shape"):
        IDENTITY_ADAPTERS[name](readout="sum", threshold=2)([make_spike_train([0], [0], 2)])


@pytest.mark.parametrize(
    "function", [lambda x: x.sum((0, 2)), lambda x: x.sum(0), lambda x: x[..., 0]], ids=["N", "N1", "TN"]
)
def test_single_output_needs_threshold(function):
    trains = [make_spike_train(range(count), [0] * count, 1) for count in (1, 3)]
    options = {"encoding": ENCODING, "layout": "TNF"}
    assert TorchClassifier(FunctionModule(function), threshold=2, **options)(trains).labels.tolist() == [0, 1]
    with pytest.raises(ModelError):
        TorchClassifier(FunctionModule(function), **options)(trains)


def test_single_output_per_step_is_not_read_as_classes():
    network, trains = FunctionModule(lambda spikes: spikes[..., 0]), [make_spike_train([1, 2], [0, 0], 1)]
    assert TorchClassifier(network, encoding=ENCODING, layout="NTF", threshold=1)(trains).labels.tolist() == [1]
    with pytest.raises(ModelError, match="one value per time step"):
        TorchClassifier(network, encoding=ENCODING, layout="NTF")(trains)


def test_output_layout_applies_to_network_with_own_time_loop():
    network = FunctionModule(lambda pixels: torch.stack([pixels * step for step in range(6)]))
    scores = TorchClassifier(network, layout="NF", output_layout="TNK")(IMAGES).scores
    np.testing.assert_allclose(scores, 15 * IMAGES.reshape(6, 4), rtol=1e-6)
    with pytest.raises(ModelError, match="output_layout="):
        TorchClassifier(network, layout="NF")(IMAGES[:2])


def compute_scores_and_gradient(model):
    pixels = torch.tensor(IMAGES, requires_grad=True)
    scores = model.differentiable().forward(pixels)
    return scores.detach(), torch.autograd.grad(scores[:, 1].sum(), pixels)[0]


@pytest.mark.parametrize(
    "activation",
    [torch.nn.Softmax(1), torch.nn.LogSoftmax(1), torch.sigmoid, torch.sigmoid_, lambda logits: logits.softmax(1)],
)
def test_differentiable_returns_values_before_final_activation(activation):
    model = TorchClassifier(FunctionModule(lambda pixels: activation(900 * pixels - 400)), layout="NF")
    scores, gradient = compute_scores_and_gradient(model)
    np.testing.assert_allclose(scores, 900 * IMAGES.reshape(6, 4) - 400)
    assert (gradient == torch.tensor([0, 900, 0, 0])).all()
    np.testing.assert_array_equal(model(IMAGES).scores, activation(scores.clone()))


@pytest.mark.parametrize("layout", ["NF", "TNF"])
def test_softmax_in_each_step_does_not_mask_gradient(layout):
    network = FunctionModule(lambda pixels: (900 * pixels).softmax(-1))
    model = TorchClassifier(network, encoding=DirectCoding(3), layout=layout, readout="mean")
    scores, gradient = compute_scores_and_gradient(model)
    np.testing.assert_array_equal(scores.argmax(1), model(IMAGES).labels)
    torch.testing.assert_close(gradient, torch.tensor([0.0, 900, 0, 0]).expand_as(gradient))


def test_hand_written_softmax_gives_log_probabilities():
    network = FunctionModule(lambda pixels: (30 * pixels).exp() / (30 * pixels).exp().sum(1, keepdim=True))
    scores, _ = compute_scores_and_gradient(TorchClassifier(network, layout="NF"))
    torch.testing.assert_close(scores, (30 * torch.tensor(IMAGES).flatten(1)).log_softmax(1))


def test_threshold_on_sigmoid_moves_to_logit_scale():
    model = TorchClassifier(
        FunctionModule(lambda pixels: (200 * pixels[:, 0] - 100).sigmoid()), layout="NF", threshold=0.7
    )
    scores, gradient = compute_scores_and_gradient(model)
    np.testing.assert_allclose(scores[:, 0], np.log(0.7 / 0.3), rtol=1e-5)
    np.testing.assert_array_equal(scores.argmax(1), model(IMAGES).labels)
    assert (gradient[..., 0] == 200).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda pixels: pixels.sigmoid() @ torch.ones(4, 4).triu(),
        lambda pixels: ((pixels > 0.5).float() - pixels.sigmoid()).detach() + pixels.sigmoid(),
        lambda pixels: pixels.sigmoid() * -1,
    ],
    ids=["hidden layer", "surrogate spike", "negated"],
)
def test_differentiable_keeps_activation_that_is_not_final(function):
    model = TorchClassifier(FunctionModule(function), layout="NF")
    np.testing.assert_array_equal(compute_scores_and_gradient(model)[0], model(IMAGES).scores)
