import io

import numpy as np
import pytest

from spikegate.inputs import Binning, Events, read_events
from spikegate.utils import FileFormatError, LimitError, ParameterError, SensorSizeError
from support.camera_files import generate_events

SIZE = {"width": 40, "height": 30}


def serialize_arrays(save, *arrays, **named_arrays):
    file = io.BytesIO()
    save(file, *arrays, **named_arrays)
    return file.getvalue()


@pytest.mark.parametrize("event_count", [200, 1500])
def test_numpy_decoder_accepts_each_layout(content_reader, event_count):
    events = generate_events(event_count)
    t, x, y, p = events.t, events.x, events.y, events.p
    files = [
        ("a.npy", serialize_arrays(np.save, np.array([x, y, t, p]).T), {}),
        ("a.npy", serialize_arrays(np.save, np.array([t, x, y, 2 * p - 1])), {}),
        ("a.npy", serialize_arrays(np.save, np.stack([x, y, p, t / 1000], axis=1)), {"time_unit": "ms"}),
        ("a.npy", serialize_arrays(np.save, np.stack([p, y, x, t, t], axis=1)), {"columns": "p,y,x,t,_"}),
        ("a.npy", serialize_arrays(np.save, np.rec.fromarrays([y, x, p > 0, t], names="y,x,polarity,ts")), {}),
        (
            "a.npz",
            serialize_arrays(np.savez, xs=x, ys=y, ts=np.maximum(t * 1000 - 400, 0), ps=p, label=3),
            {"time_unit": "ns"},
        ),
        ("a.npz", serialize_arrays(np.savez, events=np.stack([t, x, y, p], axis=1), label=3), {}),
    ]
    for name, content, options in files:
        assert content_reader(name, content, **SIZE, **options) == events


def test_numpy_decoder_requires_step_for_frames(content_reader):
    frames = Binning(5)(generate_events())
    with pytest.raises(ValueError, match="step="):
        content_reader("a.npz", serialize_arrays(np.savez, frames=frames))
    assert np.array_equal(
        Binning(5)(content_reader("a.npz", serialize_arrays(np.savez, frames=frames), step="3ms")), frames
    )


@pytest.mark.parametrize(
    ("metadata", "options", "expected"),
    [
        ({"start": 0}, {}, (0, 60_001, False)),
        ({"start": 0.0, "width": 40.0, "height": 30.0}, {}, (0, 60_001, False)),
        ({"start": 10, "duration": 10_000}, {}, (10, 59_991, False)),
        ({"duration": 300_000}, {}, (50_000, 300_000, True)),
        ({"start": "noon"}, {}, (50_000, 10_001, True)),
        ({"t": [0.05, 0.06], "start": 0.01, "duration": 2}, {"time_unit": "s"}, (10_000, 2_000_000, False)),
    ],
)
def test_npz_decoder_uses_stored_window(metadata, options, expected):
    content = serialize_arrays(np.savez, **{"t": [50_000, 60_000], "x": [1, 2], "y": [1, 2], "p": [0, 1]} | metadata)
    events = read_events(content, **SIZE, **options)
    assert (events.start, events.duration, events.start_inferred) == expected


def test_npz_decoder_rejects_start_after_first_event():
    with pytest.raises(FileFormatError, match="stores start=9 us, after its first event at 5"):
        read_events(serialize_arrays(np.savez, t=[5], x=[1], y=[1], p=[1], start=9), **SIZE)


@pytest.mark.parametrize(("column", "value"), [(0, 10**17), (1, -1), (1, 2**32), (2, 30), (3, 2), (3, 256)])
def test_numpy_decoder_rejects_invalid_value_in_large_table(column, value):
    rows = np.stack(generate_events(1500).columns, axis=1)
    rows[700, column] = value
    with pytest.raises(ParameterError, match=str(value)):
        read_events(serialize_arrays(np.save, rows), columns="t,x,y,p", **SIZE)


def test_numpy_decoder_accepts_bool_as_length():
    content = serialize_arrays(np.save, np.array([[9, 2, 3, 1]])).replace(b"(1, 4), }   ", b"(True, 4), }")
    assert b"True" in content
    assert read_events(content, columns="t,x,y,p", **SIZE).t.tolist() == [9]


def test_numpy_decoder_sorts_large_table():
    events = generate_events(1500, span=10**9)
    assert read_events(serialize_arrays(np.save, np.stack(events.columns, axis=1)[::-1]), **SIZE) == events


def test_numpy_decoder_reads_spike_train():
    t, x = np.array([5, 70, 900]), np.array([699, 0, 3])
    for content, options in [
        (serialize_arrays(np.savez, t=t, x=x, width=700), {}),
        (serialize_arrays(np.savez, times=t / 1e6, units=x), {"width": 700, "time_unit": "s"}),
        (serialize_arrays(np.save, np.rec.fromarrays([t, x], names="t,channel")), {"width": 700}),
        (serialize_arrays(np.save, np.stack([x, t], axis=1)), {"width": 700, "columns": "x,t"}),
    ]:
        assert read_events(content, **options) == Events(t=t, x=x, width=700)


def test_numpy_decoder_does_not_mistake_camera_for_spike_train():
    with pytest.raises(FileFormatError, match="holds no events"):
        read_events(serialize_arrays(np.savez, t=[1], x=[1], zeile=[5], p=[1]), **SIZE)
    with pytest.raises(SensorSizeError, match="outside the 40x1 sensor"):
        read_events(serialize_arrays(np.savez, t=[1], x=[1], y=[5], p=[1]), width=40)


def test_numpy_decoder_counts_frames_before_expanding_them():
    with pytest.raises(LimitError, match="limit of 1,000;"):
        read_events(serialize_arrays(np.save, np.full((1, 2, 1, 1), 40_000_000)), step="1ms", max_events=1000)


def test_numpy_decoder_rejects_pickled_objects(content_reader):
    objects = np.array([{"t": 1}], object)
    for name, content in [
        ("a.npy", serialize_arrays(np.save, objects)),
        ("a.npz", serialize_arrays(np.savez, events=objects)),
    ]:
        with pytest.raises(FileFormatError, match="pickled"):
            content_reader(name, content, **SIZE)
