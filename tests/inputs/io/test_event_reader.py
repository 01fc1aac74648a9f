import gzip
import io
import itertools
import os
import sys
import tracemalloc

import faery
import numpy as np
import pytest

from spikegate.inputs import SensorMismatchError, read_events, read_packets, write_events
from spikegate.utils import FileFormatError, LimitError, ParameterError, SensorSizeError
from support.camera_files import build_aedat2, build_aedat3, generate_events, to_rows

SIZE = {"width": 40, "height": 30}
SECONDS = {"width": 240, "height": 240, "time_unit": "s"}


@pytest.mark.parametrize(
    ("name", "options", "event_count", "on_count", "first", "last", "sensor"),
    [
        ("davis240.aedat", {"convention": "upright"}, 162_771, 82_944, 294976755, 297049406, (240, 180)),
        ("dvs128.aedat", {"convention": "stored"}, 3_136, 843, 1120869, 1143422, (128, 128)),
        ("dvxplorer.aedat4", {}, 111_954, 55_023, 1605537493718345, 1605537494308262, (320, 240)),
        ("ncars.dat", {"width": 120, "height": 100}, 2_009, 1_350, 0, 99952, (120, 100)),
        ("evt2.raw", {}, 521_252, 185_861, 913716224, 913812095, (640, 480)),
        ("evt3.raw", {}, 219_596, 115_532, 11718656, 11727457, (1280, 720)),
        ("dvs.es", {}, 473_225, 270_001, 0, 999000, (320, 240)),
        ("seconds.hdf5", SECONDS, 17, 0, 0, 5748, (240, 240)),
        ("seconds.txt", SECONDS, 17, 0, 0, 5748, (240, 240)),
    ],
)
def test_read_events_decodes_camera_files(data_directory, name, options, event_count, on_count, first, last, sensor):
    events = read_events(data_directory / "formats" / name, **options)
    assert (len(events), events.p.sum(), events.t[0], events.t[-1]) == (event_count, on_count, first, last)
    assert (events.width, events.height) == sensor
    if "width" in options:
        with pytest.raises(SensorSizeError, match=f"{name}.*width= and height="):
            read_events(data_directory / "formats" / name)


def test_read_events_rejects_contradicting_sensor_size(content_reader):
    with pytest.raises(SensorMismatchError, match="sensor is 128x128, not 40x30"):
        content_reader("a.aedat", build_aedat3(), **SIZE)
    with pytest.raises(SensorMismatchError, match=r"outside the 30x40 sensor; set out_of_range=.*width="):
        content_reader("a.bin", bytes([35, 2, 0, 0, 1]), width=30, height=40)


@pytest.mark.parametrize(
    ("suffix", "version"),
    [(".dat", None), (".raw", "evt2"), (".raw", "evt3"), (".csv", None), (".aedat4", None)],
)
def test_read_events_decodes_faery_output(tmp_path, suffix, version):
    events = generate_events(start=1_700_000_000_000_000)
    records = np.array([tuple(row) for row in to_rows(events)], faery.EVENTS_DTYPE)
    faery.events_stream_from_array(records, (40, 30)).to_file(tmp_path / f"a{suffix}", version=version)
    assert read_events(tmp_path / f"a{suffix}") == events


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.aedat", b"#!AER-DAT3.0\r\n", "AEDAT '3.0' is not supported"),
        ("a.aedat", build_aedat3(data_format="SerializedTS"), "SerializedTS"),
        ("a.aedat", build_aedat2([], "ch.unizh.ini.jaer.chip.cochlea.CochleaAMS1c"), "Cochlea"),
        ("a.raw", b"% format EVT4;height=320;width=320\n% end\n", "EVT 4.0 is not supported"),
        ("a.raw", b"\x00\x01", "names no encoding"),
        ("a.dat", b"% Version 2\n\x0e\x08", "type 14"),
        ("a.es", b"Event Stream\x02\0\0\x04\1\0\1\0", "type 4"),
        ("a.mp4", b"video", "unknown recording format"),
        ("a.aedat4", b"<html>", "lacks the signature"),
        ("a.h5", b"", "empty"),
        ("a.bin", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_read_events_names_unsupported_format(content_reader, name, content, message):
    with pytest.raises(FileFormatError, match=f"{name}: .*{message}"):
        content_reader(name, content, **SIZE)


def test_read_events_names_extra_for_missing_dependency(content_reader, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match=r"spikegate\[files\]"):
        content_reader("a.h5", b"\x89HDF", **SIZE)


@pytest.mark.parametrize("suffix", ["aedat", "aedat4", "bin", "csv", "dat", "es", "h5", "npy", "npz", "raw"])
def test_read_events_accepts_bytes_and_open_file(tmp_path, suffix):
    path, size = tmp_path / f"a.{suffix}", {"width": 128, "height": 128}
    write_events(generate_events(start=500, **size), path)
    expected, content = read_events(path, **size), path.read_bytes()
    assert expected.start_inferred == (suffix != "bin")
    with path.open("rb") as file:
        assert read_events(file, **size) == expected
        assert not file.closed
    options = size | ({"format": suffix} if suffix in ("bin", "csv") else {})
    assert read_events(content, **options) == expected
    assert list(read_packets(bytearray(content), **options)) == [expected]
    file = io.BytesIO(b"prefix" + content)
    file.seek(6)
    assert read_events(file, **options) == expected
    with gzip.open(io.BytesIO(gzip.compress(content))) as file:
        assert read_events(file, **options) == expected
    assert len(read_events(content, max_events=200, **options)) == 200
    with pytest.raises(LimitError, match="limit of 199"):
        read_events(content, max_events=199, **options)


def test_read_events_accepts_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, bytes([3, 2, 0, 0, 7]))
    os.close(write_descriptor)
    with os.fdopen(read_descriptor, "rb") as file:
        assert to_rows(read_events(file, format=".BIN", **SIZE)) == [[7, 3, 2, 0]]


@pytest.mark.parametrize(("source", "parameter"), [(io.StringIO("1,2,3,1"), "path"), (3, "path"), (bytes(5), "format")])
def test_read_events_names_unusable_source(source, parameter):
    with pytest.raises(ParameterError, match=parameter) as caught:
        read_events(source, **SIZE)
    assert caught.value.parameter == parameter


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"% Version 2\n% Height 30\n% Width 40\n\x0c\x08" + np.array([1, 45, 2, 3], "<u4").tobytes(), {}),
        (b"t,x,y,p\n1,-1,0,0\n1,0,65535,0\n1,40,0,0\n2,3,0,0\n", {"format": "csv", **SIZE}),
    ],
)
def test_read_events_drops_out_of_range_events_on_request(content, options):
    with pytest.raises(SensorMismatchError, match="out_of_range='drop'"):
        read_events(content, **options)
    assert to_rows(read_events(content, out_of_range="drop", **options)) == [[2, 3, 0, 0]]
    assert [to_rows(packet) for packet in read_packets(content, out_of_range="drop", **options)] == [[[2, 3, 0, 0]]]


def test_read_packets_yields_sensor_size_of_empty_recording():
    (packet,) = read_packets(b"", format="bin", **SIZE)
    assert (len(packet), packet.width, packet.height) == (0, 40, 30)


def assert_packets_match(packets, expected):
    for field in "txyp":
        assert np.array_equal(np.concatenate([getattr(packet, field) for packet in packets]), getattr(expected, field))
    for previous, current in itertools.pairwise(packets):
        assert previous.start + previous.duration == current.start
        assert not len(previous) or previous.start <= previous.t[0] <= previous.t[-1] < current.start
    assert (packets[0].start, sum(packet.duration for packet in packets)) == (expected.start, expected.duration)


@pytest.mark.parametrize("suffix", [".aedat4", ".bin", ".csv", ".dat", ".es", ".h5", ".npy", ".raw"])
def test_read_packets_yields_contiguous_windows(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_events(generate_events(150_000, span=30_000, start=70).with_window(10, 50_000), path)
    packets = list(read_packets(path, **SIZE))
    assert len(packets) > 1
    assert_packets_match(packets, read_events(path, **SIZE))


def test_read_packets_sorts_jitter_but_rejects_timestamp_reset(tmp_path):
    path, times = (
        tmp_path / "a.aedat",
        np.arange(140_000) + np.random.default_rng(0).integers(0, 900, 140_000),
    )
    path.write_bytes(build_aedat2((2 * (index % 100), t) for index, t in enumerate(times.tolist())))
    assert_packets_match(list(read_packets(path, convention="stored")), read_events(path, convention="stored"))
    path.write_bytes(path.read_bytes() + bytes(8))
    with pytest.raises(FileFormatError, match=r"a\.aedat: timestamps decrease"):
        list(read_packets(path, convention="stored"))


def test_read_packets_uses_bounded_memory(tmp_path):
    count = 3_000_000
    records = np.stack([np.arange(count), np.ones(count)], axis=1).astype("<u4")
    (tmp_path / "a.dat").write_bytes(b"% Version 2\n\x0c\x08" + records.tobytes())
    tracemalloc.start()
    event_count = sum(map(len, read_packets(tmp_path / "a.dat", **SIZE)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert event_count == count
    assert peak_bytes < 10_000_000


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"height": 40}, "width"),
        ({"format": "mp4"}, "format"),
        ({"max_events": -1}, "max_events"),
        ({"out_of_range": "clip"}, "out_of_range"),
        ({"columns": ["t"]}, "columns"),
        ({"width": 0, "height": 30}, "width"),
        ({"width": 40, "height": True}, "height"),
        ({"time_unit": "h"}, "time_unit"),
        ({"columns": "t,x,y"}, "columns"),
        ({"step": "5"}, "step"),
    ],
)
def test_read_events_names_invalid_option(content_reader, options, parameter):
    with pytest.raises(ParameterError, match=parameter) as caught:
        content_reader("a.bin", b"", **options)
    assert caught.value.parameter == parameter
