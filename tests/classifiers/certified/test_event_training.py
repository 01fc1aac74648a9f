import numpy as np
import pytest
import torch

from spikegate.classifiers.certified.event_augmentation import count_warped_events
from spikegate.classifiers.certified.event_network import EventNetwork
from spikegate.inputs import Binning
from support import make_random_events


@pytest.mark.parametrize(("row_count", "max_shift"), [(4, 0), (4, 1), (1, 2)])
def test_sparse_product_equals_dense_product(row_count, max_shift):
    torch.manual_seed(0)
    network = EventNetwork([1, 3], torch.randn(2, 2, row_count, 5, 2, 3, 2), torch.randn(3, 2), max_shift)
    frames, results = torch.poisson(torch.ones(5, 4, 2, row_count, 5)), []
    # Frames that require a gradient take the dense path.
    for inputs in (frames, frames.clone().requires_grad_()):
        scores = network(inputs, torch.full((5,), 3.0))
        results.append([scores, *torch.autograd.grad(scores.square().mean(), network.synapses)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("is_periodic", [False, True])
def test_count_warped_events_equals_binning_at_zero_strength(is_periodic):
    recording = make_random_events(0, 500, 7, 5)
    frame_duration = recording.duration // 4 + 1
    expected = Binning(4, f"{frame_duration}us", downsample=2).encode([recording])
    frames = np.zeros_like(expected)
    count_warped_events([recording], frames, (frame_duration, 1, 2), 0, is_periodic, np.random.default_rng(0))
    # A periodic warp rotates time at any strength.
    axes = (1,) if is_periodic else ()
    np.testing.assert_allclose(frames.sum(axes), expected.sum(axes), atol=1)
    assert frames.sum() == len(recording)
