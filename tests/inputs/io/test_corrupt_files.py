import tracemalloc

import h5py
import numpy as np
import pytest

from spikegate.inputs import read_events, write_events
from spikegate.utils import FileFormatError, LimitError, SpikegateError
from support.camera_files import build_evt3, encode_aedat3, generate_events, to_rows

SIZE = {"width": 128, "height": 128}
EVENTS = generate_events(40, span=9_000, **SIZE)
# The record size of the formats that do not state their length. Truncation between records is undetectable.
RECORD_BYTES = {"a.aedat": 8, "a.bin": 5, "a.dat": 8, "a.raw": 4}
NAMES = [*RECORD_BYTES, "a.aedat4", "a.csv", "a.es", "a.h5", "a.npy", "a.npz", "version3.aedat"]


def encode_file(path):
    if path.stem == "version3":
        return encode_aedat3(EVENTS)
    write_events(EVENTS, path)
    return path.read_bytes()


def read_rows(path, content):
    """Return the rows, or `None` after an error, whose message must be one line that starts with the path."""
    path.write_bytes(content)
    try:
        return to_rows(read_events(path, **SIZE))
    except SpikegateError as error:
        assert str(error).startswith(f"{path}: ")
        assert "\n" not in str(error)
        return None


@pytest.mark.parametrize("name", NAMES)
def test_read_events_rejects_detectable_truncation(tmp_path, name):
    content = encode_file(tmp_path / name)
    for removed_byte_count in np.unique(np.geomspace(1, len(content) * 0.5, 60, dtype=int)):
        rows = read_rows(tmp_path / name, content[:-removed_byte_count])
        if rows is None or rows == to_rows(EVENTS):
            continue
        assert rows == to_rows(EVENTS)[: len(rows)]
        if name in RECORD_BYTES:
            assert removed_byte_count % RECORD_BYTES[name] == 0
        elif name == "a.es":
            assert content[:-removed_byte_count].rstrip(b"\xff")[-4:] == bytes([rows[-1][1], 0, 127 - rows[-1][2], 0])
        else:
            assert name == "a.csv"
            assert b"\n" in content[-removed_byte_count - 1 :][:2]


@pytest.mark.parametrize("name", [name for name in NAMES if name != "a.h5"])
def test_read_events_reports_random_corruption_in_one_line(tmp_path, name):
    content, rng = encode_file(tmp_path / name), np.random.default_rng(0)
    error_count = 0
    for _ in range(150):
        corrupted = np.frombuffer(content, np.uint8).copy()
        corrupted[rng.integers(0, len(content), 3)] = rng.integers(0, 256, 3)
        error_count += read_rows(tmp_path / name, corrupted.tobytes()) is None
    assert error_count > 20


def write_sparse_file(path, header, size):
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + size)


def write_oversized_file(path):
    count = 100_000_001
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("events", (count, 4), "i8", chunks=True)
    elif path.suffix == ".npy":
        np.lib.format.open_memmap(path, "w+", "i2", (count, 4))
    elif path.name == "vectors.raw":
        path.write_bytes(build_evt3() + b"\xff\x4f" * (count // 12 + 1))
    elif path.suffix == ".csv":
        write_sparse_file(path, b"1000,1,1,1\n" * 200_000, count * 13)
    else:
        header, size = {
            ".bin": (b"", 5),
            ".dat": (b"% Version 2\n\x0c\x08", 8),
            ".aedat": (b"#!AER-DAT2.0\r\n", 8),
            ".es": (b"Event Stream\x02\0\0\x01\x80\0\x80\0", 5),
        }[path.suffix]
        write_sparse_file(path, header, count * size)


@pytest.mark.parametrize("name", ["a.aedat", "a.bin", "a.csv", "a.dat", "a.es", "a.h5", "a.npy", "vectors.raw"])
def test_read_events_rejects_oversized_file_before_loading(tmp_path, name):
    write_oversized_file(tmp_path / name)
    tracemalloc.start()
    with pytest.raises(LimitError, match="limit of 100,000,000; read it in parts with read_packets"):
        read_events(tmp_path / name, **SIZE)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (tmp_path / name).unlink()
    assert peak_bytes < 30_000_000


def test_read_events_rejects_oversized_sensor_in_header(tmp_path):
    (tmp_path / "a.dat").write_bytes(b"% Version 2\n% Width 900000\n% Height 900000\n\x0c\x08")
    with pytest.raises(FileFormatError, match=r"a\.dat: the file states a sensor of 900000x900000.*4,096") as caught:
        read_events(tmp_path / "a.dat")
    assert caught.value.parameter is None
