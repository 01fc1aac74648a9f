import numpy as np
import pytest

from spikegate.detectors import EventEncoder
from support.gateways import add_hot_pixel, make_clean_recording, make_random_scorer

RECORDINGS = [make_clean_recording(seed) for seed in range(5)]


@pytest.fixture(scope="module")
def encoder():
    return EventEncoder.from_all_features(make_random_scorer(RECORDINGS), RECORDINGS).select_features(
        np.arange(200, 0, -3)
    )


def encode_groups(encoder, recording, scores):
    """Return the first step's counts by group."""
    sizes = {"salient": len(encoder.salient), **encoder.summary_groups}
    counts = np.expm1(encoder(recording, np.broadcast_to(scores, len(recording)).astype(np.float32))[0])
    return dict(zip(sizes, np.split(counts, np.cumsum(list(sizes.values()))), strict=False))


def test_encoder_scales_counts_by_ordinary_events(encoder):
    recording = RECORDINGS[0]
    scores = np.random.default_rng(0).random(len(recording))
    groups, ordinary_count = encode_groups(encoder, recording, scores), np.sum(scores < 0.25)
    scale = encoder.scorer.statistics.event_count / ordinary_count
    np.testing.assert_allclose(
        groups["salient"], scale * encoder.grid(recording)[0].ravel()[encoder.salient], rtol=1e-5
    )
    assert groups["suspected events"][2] == pytest.approx(scale * np.sum(scores > 0.5), rel=1e-5)
    assert groups["events per polarity"] == pytest.approx(scale * np.bincount(recording.p)[::-1], rel=1e-5)
    assert groups["ordinary events"] == pytest.approx([ordinary_count], rel=1e-5)


def test_suspected_flood_does_not_change_scale(encoder):
    flooded = add_hot_pixel(RECORDINGS[0], 50_000)
    small, large = (
        encode_groups(encoder, recording, (recording.x + recording.y) == 0) for recording in (RECORDINGS[0], flooded)
    )
    assert large["ordinary events"] == small["ordinary events"]
    assert large["suspected events"][-1] > 40_000


def test_border_input_needs_all_four_sides(encoder):
    recording = RECORDINGS[0]
    three_sides = (recording.x == 0) | (recording.y == 0) | (recording.y == recording.height - 1)
    right_side = recording.x == recording.width - 1
    name = "suspected events on the border"
    assert not encode_groups(encoder, recording, three_sides & ~right_side)[name].any()
    assert encode_groups(encoder, recording, three_sides | right_side)[name].all()


def test_hot_pixel_is_suspected_only_above_usual_rate(encoder):
    hot_encoder = EventEncoder.from_all_features(encoder.scorer, list(map(add_hot_pixel, RECORDINGS)))
    usual, raised = (add_hot_pixel(RECORDINGS[0], count) for count in (200, 2000))
    assert not encode_groups(hot_encoder, usual, (usual.x + usual.y) == 0)["suspected events"].any()
    assert encode_groups(hot_encoder, raised, (raised.x + raised.y) == 0)["suspected events"].all()


def test_voxel_gradient_matches_finite_differences(encoder):
    clean, rng = RECORDINGS[0], np.random.default_rng(0)
    # With many events per voxel, adding one is a small step.
    recording = clean.with_added(**{name: np.tile(getattr(clean, name), 5) for name in "txyp"})
    spikes = encoder(recording, np.zeros(len(recording), np.float32))
    gradient = rng.normal(size=spikes.shape).astype(np.float32) * (spikes > 0)
    # The norms over the cells are not plain counts.
    gradient[:, -11:-3] = 0
    voxel_gradient = encoder.compute_voxel_gradient(spikes, gradient, recording).ravel()
    for index in range(0, len(clean), 10):
        event = clean.select(np.arange(len(clean)) == index)
        changed = recording.with_added(t=event.t, x=event.x, y=event.y, p=event.p)
        difference = np.sum(gradient * (encoder(changed, np.zeros(len(changed), np.float32)) - spikes))
        assert voxel_gradient[encoder.grid.compute_voxel_indices(event)[0]] == pytest.approx(
            difference, rel=0.12, abs=2e-3
        )
