import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spikegate.detectors import ImageEncoder, encode_differentiably
from spikegate.detectors.images.encoder import HISTOGRAM_THRESHOLDS
from spikegate.utils import ParameterError

SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 11), st.integers(1, 11))


def make_random_image(shape):
    return np.random.default_rng(0).integers(40, size=shape) / np.float32(255)


def compute_reference_summary(image):
    levels = np.rint(image * 255)
    levels = np.pad(levels, ((0, 0), (0, levels.shape[1] % 2), (0, levels.shape[2] % 2)), mode="edge")
    top, bottom = levels[:, ::2], levels[:, 1::2]
    for rows in (top, bottom):
        rows[:, 1::2] = np.roll(rows[:, 1::2], -1, axis=2)
    a, b, c, d = top[..., ::2], top[..., 1::2], bottom[..., ::2], bottom[..., 1::2]
    edges, checker = np.hstack([a + b - c - d, a - b + c - d]), a - b - c + d
    measures = [(a + b + c + d) / 4, edges, checker]
    if len(image) > 1:
        measures += [contrast - np.roll(contrast, 1, axis=0) for contrast in (edges, checker)]
    return [np.sum(np.abs(measure) > 255 * threshold) for measure in measures for threshold in HISTOGRAM_THRESHOLDS]


@given(SHAPES)
def test_encoder_outputs_salient_pixels_then_summary(shape):
    image = make_random_image(shape).astype(np.float32)
    full_encoder = ImageEncoder.from_all_features(shape)
    encoder = full_encoder.select_features(full_encoder.salient[::-2])
    inputs = encoder(image)
    assert len(inputs) == encoder.input_count
    assert np.array_equal(inputs[: -encoder.summary_feature_count], image.ravel()[encoder.salient_pixel_indices])
    assert np.rint(inputs[-encoder.summary_feature_count :] ** 2).tolist() == compute_reference_summary(image)


@given(SHAPES)
def test_summary_includes_every_pixel(shape):
    full_encoder = ImageEncoder.from_all_features(shape)
    encoder = full_encoder.select_features(full_encoder.salient[-1:])
    assert set(encoder.staggered_tiles.ravel()) == set(range(shape[1] * shape[2]))


def test_only_summary_depends_on_unread_pixels():
    image = np.full((3, 8, 8), 0.5, np.float32)
    changed = image.copy()
    changed[1, 7, 5] += 0.1
    for has_summary in (True, False):
        encoder = ImageEncoder((3, 8, 8), np.array([0, 1]), has_summary)
        assert np.array_equal(encoder(image), encoder(changed)) != has_summary


def test_encode_differentiably_is_exact_with_gradient_for_unread_pixels():
    encoder = ImageEncoder((3, 6, 7), np.array([2]))
    pixels = torch.tensor(make_random_image((1, 3, 6, 7)), dtype=torch.float32, requires_grad=True)
    inputs = encode_differentiably(encoder, pixels)
    assert np.array_equal(inputs.detach()[0], encoder(pixels.detach().numpy()[0]))
    assert torch.autograd.grad(inputs.sum(), pixels)[0].count_nonzero() > 0.9 * encoder.pixel_count


def test_encoder_rejects_wrong_shape_or_tile_index():
    encoder = ImageEncoder.from_all_features((1, 4, 6))
    with pytest.raises(ParameterError, match="6x4 1-channel images"):
        encoder(np.zeros((1, 6, 4), np.float32))
    with pytest.raises(ParameterError, match="outside"):
        encoder.select_features(np.array([6]))


def test_encoder_output_starts_with_most_salient_tile():
    image = np.arange(24, dtype=np.float32).reshape(1, 4, 6) / 24
    inputs = ImageEncoder((1, 4, 6), np.array([4, 0]))(image)
    assert np.rint(24 * inputs[:8]).tolist() == [14, 15, 20, 21, 0, 1, 6, 7]
