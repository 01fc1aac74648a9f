import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spikegate.inputs import MAX_SENSOR_SIDE, Binning, Events
from spikegate.utils import LimitError, ParameterError
from support.camera_files import generate_events, to_rows


def compute_reference_frames(events, steps, step, crop, downsample):
    left, top, width, height = crop
    frames = np.zeros((steps, 2, -(-height // downsample), -(-width // downsample)))
    for t, x, y, p in to_rows(events):
        frame = (t - events.start) // step if step else (t - events.start) * steps // events.duration
        if frame < steps and left <= x < left + width and top <= y < top + height:
            frames[frame, p, (y - top) // downsample, (x - left) // downsample] += 1
    return frames


@given(
    seed=st.integers(0, 999),
    span=st.integers(1, 5000),
    steps=st.integers(1, 9),
    step=st.none() | st.integers(1, 900),
    crop=st.sampled_from([None, (3, 5, 20, 11)]),
    downsample=st.integers(1, 4),
)
def test_binning_matches_reference_implementation(seed, span, steps, step, crop, downsample):
    events = generate_events(80, span=span, seed=seed, start=1_700_000_000_000_000)
    binning = Binning(steps, step and f"{step}us", crop=crop, downsample=downsample)
    frames = binning(events)
    assert np.array_equal(frames, compute_reference_frames(events, steps, step, crop or (0, 0, 40, 30), downsample))
    assert frames.sum() + binning.count_dropped_events(events) == len(events)


def test_binning_includes_last_event():
    events = generate_events()
    assert Binning(7)(events).sum() == len(events)


def test_binning_preserves_edges_after_filtering():
    events, binning = generate_events(), Binning(10)
    assert np.array_equal(binning(events.select(events.t > 5_000))[1:], binning(events)[1:])


def test_binary_binning_clips_counts():
    events = generate_events(5000)
    assert Binning(2)(events).max() > 1
    assert np.array_equal(Binning(2, binary=True)(events), Binning(2)(events) > 0)


def test_binning_inverts_from_frames():
    counts = np.random.default_rng(0).poisson(0.4, (5, 2, 3, 7))
    events = Events.from_frames(counts, step="34ms")
    assert np.array_equal(Binning(5, "34ms")(events), counts)
    assert np.array_equal(Binning(5)(events), counts)


def test_binning_returns_zeros_for_empty_recording():
    frames = Binning(4)(generate_events(0))
    assert (frames.shape, frames.dtype, frames.any()) == ((4, 2, 30, 40), np.float32, False)


def test_frame_count_is_independent_of_duration():
    events = Events(t=[0, 31_536_000_000_000], x=[0, 1], y=[0, 0], p=[1, 1], width=2, height=2)
    assert Binning(3, "1ms")(events).shape == (3, 2, 2, 2)
    assert (Binning(3, "1ms").count_dropped_events(events), Binning(3).count_dropped_events(events)) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ({"steps": 10**9}, "steps"),
        ({"step": 5}, "step"),
        ({"downsample": 0}, "downsample"),
        ({"crop": (0, 0, 1)}, "crop"),
        ({"crop": (0, 0, 0, 1)}, "crop"),
        ({"crop": 5}, "crop"),
        ({"split_by": "number"}, "split_by"),
        ({"split_by": "count", "step": "1ms"}, "step"),
        ({"drop_remainder": True}, "drop_remainder"),
    ],
)
def test_binning_rejects_invalid_arguments(arguments, parameter):
    with pytest.raises(ParameterError) as error_info:
        Binning(**{"steps": 2} | arguments)
    assert error_info.value.parameter == parameter


def test_binning_checks_voxel_limit_before_allocating():
    with pytest.raises(LimitError, match="voxels"):
        Binning(100_000)(generate_events(width=4096, height=4096))


def test_binning_by_count_splits_events_with_equal_timestamps():
    events = Events(t=[5] * 7, x=range(7), width=7)
    assert Binning(3, split_by="count")(events).sum(axis=(1, 2, 3)).tolist() == [2, 2, 3]
    assert Binning(3, split_by="count", drop_remainder=True).count_dropped_events(events) == 1


@pytest.mark.parametrize("options", [{"split_by": "count"}, {"align": "first-event"}])
@pytest.mark.parametrize("event_count", [0, 1, 3])
def test_binning_keeps_events_of_nearly_empty_recording(options, event_count):
    events, binning = generate_events(event_count), Binning(5, **options)
    assert binning(events).sum() == event_count
    assert np.all(np.diff(binning.compute_edges(events)) >= 0)


def test_binning_orients_frames_after_cropping():
    events, crop = generate_events(2000), (3, 5, 21, 11)
    plain = Binning(2, crop=crop)(events)
    oriented = Binning(2, crop=crop, polarity="swapped", flip_x=True, transpose=True)(events)
    assert np.array_equal(oriented, plain[:, ::-1, :, ::-1].swapaxes(2, 3))
    merged = Binning(2, crop=crop, polarity="merged", flip_y=True)(events)
    assert np.array_equal(merged, plain.sum(axis=1, keepdims=True)[:, :, ::-1])


def test_binning_gives_spike_train_one_channel():
    train = Events(t=[0, 1, 9], x=[0, 0, 2], width=3).with_added(t=[9], x=[2], p=[1])
    assert Binning(2)(train).tolist() == [[[[2, 0, 0]]], [[[0, 0, 2]]]]
    assert Binning(2, polarity="separate")(train).shape == (2, 2, 1, 3)


@given(
    time_options=st.sampled_from(
        [
            {},
            {"step": "9ms"},
            {"split_by": "count"},
            {"split_by": "count", "drop_remainder": True},
            {"align": "first-event"},
            {"align": "first-event", "step": "9ms"},
            {"align": "first-event", "drop_remainder": True},
        ]
    ),
    space_options=st.fixed_dictionaries(
        {
            "crop": st.sampled_from([None, (3, 5, 20, 11)]),
            "downsample": st.integers(1, 4),
            "polarity": st.sampled_from(["auto", "merged", "swapped"]),
        }
        | dict.fromkeys(["flip_x", "flip_y", "transpose"], st.booleans())
    ),
)
def test_binning_maps_events_to_voxels_and_back(time_options, space_options):
    events, binning = generate_events(60).with_window(-500, 110_000), Binning(7, **time_options, **space_options)
    assert len(np.unique(events.t)) == len(events)
    voxels = binning.compute_voxel_indices(events)
    frames = binning(events)
    assert np.array_equal(np.bincount(voxels[voxels >= 0], minlength=frames.size), frames.ravel())
    assert np.array_equal(binning.locate_events(events, *(column[::-1] for column in events.columns)), voxels[::-1])
    all_voxels = np.arange(frames.size)
    frame, x, y, p = binning.locate_voxels(events, all_voxels, 0.99, 0)
    assert np.array_equal(binning.locate_events(events, binning.compute_edges(events)[frame], x, y, p), all_voxels)


def test_downsampling_equals_integer_division_on_widest_sensor():
    x = np.arange(MAX_SENSOR_SIDE)
    events = Events(t=np.zeros_like(x), x=x, width=MAX_SENSOR_SIDE)
    for downsample in range(1, MAX_SENSOR_SIDE + 2):
        assert np.array_equal(Binning(1, downsample=downsample).compute_voxel_indices(events), x // downsample)
