"""`Binning` against the frames of SpikingJelly and, where it is installed, Tonic."""

import numpy as np
import pytest
from spikingjelly.datasets import utils as spikingjelly_frames

from spikegate.inputs import Binning, read_dataset, read_events, simulated_digits


@pytest.fixture(params=["simulated", "nmnist", "gesture"])
def recordings(request):
    if request.param == "simulated":
        return simulated_digits(2)[0]
    directory = request.getfixturevalue("data_directory")
    if request.param == "nmnist":
        return list(read_dataset(directory / "nmnist.zip", split="test")[:5])
    return [read_events(directory / "dvs-gesture/7-arm-roll.bin", width=128, height=128)]


def to_columns(recording):
    return dict(zip("txyp", recording.columns, strict=True))


def to_records(recording):
    return np.rec.fromarrays([column.astype(np.int64) for column in recording.columns], names="t,x,y,p")


def test_binning_equals_spikingjelly_frames(recordings):
    integrate_frames = spikingjelly_frames.integrate_events_by_fixed_frames_number
    for recording in recordings:
        columns, height, width = to_columns(recording), recording.height, recording.width
        for split_by, binning in (
            ("number", Binning(16, split_by="count")),
            ("time", Binning(16, align="first-event")),
        ):
            assert np.array_equal(binning(recording), integrate_frames(columns, split_by, 16, height, width))

        expected = spikingjelly_frames.integrate_events_by_fixed_duration(columns, 10_007, height, width)
        assert np.array_equal(Binning(len(expected), "10007us", align="first-event")(recording), expected)

        # The orientation of SpikingJelly's CIFAR10-DVS.
        columns |= {"x": height - 1 - recording.y, "y": width - 1 - recording.x, "p": 1 - recording.p}
        binning = Binning(16, split_by="count", polarity="swapped", flip_x=True, flip_y=True, transpose=True)
        assert np.array_equal(binning(recording), integrate_frames(columns, "number", 16, width, height))


def test_binning_equals_tonic_frames(recordings):
    transforms = pytest.importorskip("tonic.transforms")
    for recording in recordings:
        size = recording.width, recording.height, 2
        by_count = transforms.ToFrame(size, n_event_bins=16)
        merged_by_count = transforms.ToFrame((*size[:2], 1), n_event_bins=16)
        count_options = {"split_by": "count", "drop_remainder": True}
        for options, steps in (
            ({"align": "first-event", "drop_remainder": True}, [transforms.ToFrame(size, n_time_bins=16)]),
            ({"align": "first-event", "step": "10ms"}, [transforms.ToFrame(size, time_window=10_000)]),
            (count_options, [by_count]),
            (count_options | {"polarity": "merged"}, [transforms.MergePolarities(), merged_by_count]),
            (count_options | {"polarity": "swapped"}, [transforms.RandomFlipPolarity(p=1), by_count]),
            (count_options | {"flip_x": True}, [transforms.RandomFlipLR(size, p=1), by_count]),
            (count_options | {"flip_y": True}, [transforms.RandomFlipUD(size, p=1), by_count]),
        ):
            expected = transforms.Compose(steps)(to_records(recording))
            assert np.array_equal(Binning(len(expected), **options)(recording), expected), options
