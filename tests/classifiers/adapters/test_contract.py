"""The contract of every adapter, tested on one network written in every framework."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from spikegate.classifiers import NO_DECISION
from spikegate.gateway import Gateway
from spikegate.inputs import Binning, DirectCoding, Events
from support import frameworks
from support.frameworks import ADAPTERS, ENCODING, WITH_GRADIENTS, compute_expected_scores, make_recordings


@pytest.fixture(params=ADAPTERS)
def model(request):
    return ADAPTERS[request.param]()


@pytest.fixture(params=WITH_GRADIENTS)
def differentiable_model(request):
    return WITH_GRADIENTS[request.param]()


@pytest.mark.parametrize("count", [1, 3, ENCODING.steps])
def test_adapter_scores_equal_numpy_reference(model, count):
    batch = make_recordings(count)
    scores = model(batch).scores
    assert scores.dtype == np.float32
    np.testing.assert_array_equal(scores, compute_expected_scores(ENCODING.encode(batch)))


def test_adapter_scores_do_not_depend_on_batch_or_history(model):
    a, b = make_recordings(2)
    first, other, repeated = (model([recording]).scores[0] for recording in (a, b, a))
    assert not np.array_equal(first, other)
    np.testing.assert_array_equal(first, repeated)
    np.testing.assert_array_equal(model([b, a, b]).scores, [other, first, other])


def test_adapter_returns_no_decision_for_empty_input(model):
    (nonempty,) = make_recordings(1)
    empty = nonempty.select(np.zeros(len(nonempty), bool))
    outside_frames = Events(t=[900_000], x=[0], y=[0], p=[0], width=nonempty.width, height=nonempty.height, start=0)
    assert model([empty, nonempty, outside_frames]).labels.tolist() == [
        NO_DECISION,
        *model([nonempty]).labels,
        NO_DECISION,
    ]
    assert model([]).labels.shape == (0,)


def test_adapter_is_thread_safe(model):
    batch = make_recordings(12)
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda recording: model([recording]).scores[0], batch))
    np.testing.assert_array_equal(scores, compute_expected_scores(ENCODING.encode(batch)))


def test_adapter_serves_behind_gateway(model):
    batch = make_recordings()
    hot_pixel_events = {"t": np.arange(30) * 2000, "x": [0] * 30, "y": [0] * 30, "p": [1] * 30}
    attacked = [recording.with_added(**hot_pixel_events) for recording in batch]
    masked = [recording.select(recording.x + recording.y > 0) for recording in batch]
    verdicts = Gateway(model, policy="always-mask").classify(attacked)
    np.testing.assert_array_equal(
        [verdict.scores for verdict in verdicts], compute_expected_scores(ENCODING.encode(masked))
    )


def test_differentiable_gives_gradients_to_inputs_only(differentiable_model):
    frames = torch.tensor(ENCODING.encode(make_recordings()), requires_grad=True)
    scores = differentiable_model.differentiable().forward(frames)
    np.testing.assert_array_equal(scores.detach(), differentiable_model(make_recordings()).scores)
    scores[:, 0].sum().backward()
    assert frames.grad.isfinite().all()
    assert frames.grad.flatten(1).abs().sum(1).min() > 0
    assert all(weight.grad is None for weight in differentiable_model.net.parameters())


def test_differentiable_gradient_does_not_depend_on_batch(differentiable_model):
    frames = torch.tensor(ENCODING.encode(make_recordings()), requires_grad=True)
    forward = differentiable_model.differentiable().forward
    (batch_gradient,) = torch.autograd.grad(forward(frames)[2, 0], frames)
    (single_gradient,) = torch.autograd.grad(forward(frames[2:])[0, 0], frames)
    torch.testing.assert_close(batch_gradient, single_gradient)


@pytest.mark.parametrize("name", [name for name in ADAPTERS if not name.startswith("function of")])
@pytest.mark.parametrize(
    ("encoding", "samples"),
    [
        (DirectCoding(ENCODING.steps), list(np.random.default_rng(0).integers(5, size=(3, 2, 5, 6)) / 4)),
        (Binning(ENCODING.steps, split_by="count", polarity="swapped", flip_x=True), make_recordings()),
    ],
    ids=["direct", "count"],
)
def test_adapter_applies_other_encodings(monkeypatch, name, encoding, samples):
    monkeypatch.setattr(frameworks, "ENCODING", encoding)
    np.testing.assert_array_equal(ADAPTERS[name]()(samples).scores, compute_expected_scores(encoding.encode(samples)))
