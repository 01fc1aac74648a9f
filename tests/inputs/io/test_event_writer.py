import itertools
import resource
import tracemalloc

import faery
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spikegate.inputs import Events, read_events, write_events, write_packets
from spikegate.utils import LimitError, ParameterError
from support.camera_files import generate_events, to_rows

SUFFIXES = [".aedat", ".aedat4", ".bin", ".csv", ".dat", ".es", ".h5", ".npy", ".npz", ".raw", ".tsv", ".txt"]
SIZE = {"width": 240, "height": 180}


@st.composite
def draw_packets(draw, suffix):
    """Draw a recording within the format's limits, and a division of it into packets."""
    sensors = {".aedat": [(128, 128), (346, 260)], ".bin": [(256, 240), (64, 1)], ".raw": [(2048, 2048), (700, 1)]}
    width, height = draw(st.sampled_from(sensors.get(suffix, [(4096, 4096), (40, 30), (700, 1)])))
    max_time = (1 << {".aedat": 31, ".bin": 23, ".dat": 32, ".es": 24, ".raw": 34}.get(suffix, 53)) - 1
    # The third and fourth timestamps make an EVT 2.0 word that starts like a header line.
    times = st.sampled_from([0, 127, 0x0A25 << 6, 0x2025 << 6, max_time]) | st.integers(0, max_time)
    x, y = (st.sampled_from([0, side - 1]) | st.integers(0, side - 1) for side in (width, height))
    rows = draw(st.lists(st.tuples(times, x, y, st.integers(0, 1)), max_size=12))
    events = Events(
        **dict(zip("txyp", np.array(rows, np.int64).reshape(-1, 4).T, strict=True)), width=width, height=height
    )
    end = events.start + events.duration
    edges = [events.start, *sorted(draw(st.lists(st.integers(events.start, end), max_size=3))), end]
    return events, [events.window(start, stop - start) for start, stop in itertools.pairwise(edges)]


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=25)
@given(data=st.data())
def test_write_packets_round_trips(tmp_path_factory, suffix, data):
    (events, packets), path = data.draw(draw_packets(suffix)), tmp_path_factory.getbasetemp() / f"a{suffix}"
    assert write_packets(iter(packets), path) == len(events)
    actual = read_events(path, width=events.width, height=events.height)
    assert actual == (events.with_window(0) if suffix == ".bin" else events)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_events_preserves_existing_file_on_full_disk(tmp_path, suffix):
    events, path = generate_events(2000, **SIZE), tmp_path / f"a{suffix}"
    write_events(events, path)
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for size_limit in (len(content) - 1, len(content) - 25, len(content) // 2, 10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        try:
            with pytest.raises(OSError, match="File too large"):
                write_events(events, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("suffix", [".aedat4", ".h5", ".npy", ".npz"])
def test_write_packets_uses_bounded_memory(tmp_path, suffix):
    path, packet = tmp_path / f"a{suffix}", generate_events(1).with_window(0, 100_000)
    write_events(packet, path)
    t, x, y, p = (np.repeat(column, 50_000) for column in packet.columns)
    packets = (Events(t=t + index, x=x, y=y, p=p, width=40, height=30) for index in range(40))
    tracemalloc.start()
    write_packets(packets, path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 16_000_000
    assert np.array_equal(np.bincount(read_events(path, width=40, height=30).t - t[0]), [50_000] * 40)


def test_write_packets_counts_from_first_packet(tmp_path):
    events = generate_events(start=10**12).with_window(10**12 - 5, 200_000)
    packets = [events.window(events.start + offset, 100_000) for offset in (0, 100_000)]
    write_packets(packets, tmp_path / "a.npz", from_zero=True)
    actual = read_events(tmp_path / "a.npz")
    assert (actual.start, actual.duration, actual.t.tolist()) == (0, 200_000, (events.t - events.start).tolist())


@pytest.mark.parametrize(
    ("packets", "message"),
    [
        ([], "is empty"),
        ([generate_events(), generate_events()], "timestamps decrease"),
        ([generate_events(), generate_events(width=41, start=10**6)], "40x30 to 41x30"),
        ([generate_events(), "a"], "must be Events"),
        (generate_events(), "iterable of Events"),
    ],
)
def test_write_packets_rejects_invalid_packets(tmp_path, packets, message):
    with pytest.raises(ParameterError, match=message):
        write_packets(packets, tmp_path / "a.dat")
    assert not list(tmp_path.iterdir())


def test_write_packets_propagates_iterator_error(tmp_path):
    def generate_packets():
        yield generate_events()
        raise LimitError("source failed")

    with pytest.raises(LimitError, match=r"^source failed$"):
        write_packets(generate_packets(), tmp_path / "a.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_events_accepts_uppercase_suffix(tmp_path, suffix):
    events, path = generate_events(**SIZE), tmp_path / f"a{suffix.upper()}"
    write_events(events, path)
    assert list(tmp_path.iterdir()) == [path]
    assert to_rows(read_events(path, **SIZE)) == to_rows(events)


@pytest.mark.parametrize("suffix", [".aedat4", ".dat", ".es", ".raw", ".csv"])
def test_write_events_output_is_readable_by_faery(tmp_path, suffix):
    events = generate_events(span=200_000_000, start=900_000_000)
    events = events.with_window(0x0A25 << 6).with_added(t=[0x0A25 << 6], x=[1], y=[2], p=[1])
    write_events(events, tmp_path / f"a{suffix}")
    stream = faery.events_stream_from_file(tmp_path / f"a{suffix}")
    assert [list(row) for row in stream.to_array().tolist()] == to_rows(events)
    assert suffix == ".csv" or stream.dimensions() == (40, 30)


def test_write_events_text_is_readable_by_numpy(tmp_path):
    events = generate_events()
    write_events(events, tmp_path / "a.txt")
    assert np.loadtxt(tmp_path / "a.txt").tolist() == to_rows(events)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_write_events_preserves_time_window(tmp_path, suffix):
    events = generate_events().with_window(-50, 500_000)
    write_events(events, tmp_path / f"a{suffix}")
    actual = read_events(tmp_path / f"a{suffix}")
    assert (actual, actual.start_inferred) == (events, False)


@pytest.mark.parametrize("suffix", [".aedat", ".bin", ".dat", ".es", ".raw"])
def test_write_events_requires_from_zero_for_large_timestamps(tmp_path, suffix):
    events, path = generate_events(start=1_700_000_000_000_000, **SIZE), tmp_path / f"a{suffix}"
    with pytest.raises(LimitError, match="from_zero=True"):
        write_events(events, path)
    write_events(events, path, from_zero=True)
    assert np.array_equal(read_events(path, **SIZE).t, events.t - events.start)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.bin", "up to 256x240"), ("a.aedat", "no chip"), ("a.mp4", "cannot write"), ("no/a.csv", "directory")],
)
def test_write_events_creates_no_file_on_error(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        write_events(generate_events(width=300), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_write_events_preserves_existing_file_on_failure(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_events(generate_events(), tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
