import struct
import tracemalloc
from compression import zstd

import faery
import lz4.frame
import numpy as np
import pytest

from spikegate.inputs import read_events
from spikegate.utils import FileFormatError, LimitError
from support.camera_files import generate_events, to_rows

EVENT_STREAM = """<attr key="typeIdentifier">EVTS</attr>
<node name="info"><attr key="sizeX">40</attr><attr key="sizeY">30</attr></node>"""
POSE_STREAM = '<attr key="typeIdentifier">POSE</attr>'
COMPRESSORS = {0: bytes, 1: lz4.frame.compress, 3: zstd.compress}


def build_file(streams, packets, compression):
    nodes = "".join(f'<node name="{index}">{stream}</node>' for index, stream in enumerate(streams))
    description = f'<dv><node name="outInfo">{nodes}</node></dv>'.encode()
    header = struct.pack("<I4s5H2xiiII", 20, b"IOHE", 10, 12, 4, 0, 8, 12, compression, 4, len(description))
    content = b"#!AER-DAT4.0\r\n" + struct.pack("<I", len(header + description) + 1) + header + description + b"\0"
    for stream_id, packet in packets:
        compressed = COMPRESSORS[compression](packet)
        content += struct.pack("<ii", stream_id, len(compressed)) + compressed
    return content


def build_packet(records, declared_size=None):
    table = struct.pack("<I4s3H2xiII", 16, b"EVTS", 6, 8, 4, 8, 4, len(records) // 16) + records
    return struct.pack("<I", declared_size or len(table)) + table


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_aedat4_skips_streams_of_other_types(compression):
    packets = [(0, b"pose"), (1, build_packet(struct.pack("<qhh?3x", 5, 39, 2, True)))]
    assert to_rows(read_events(build_file([POSE_STREAM, EVENT_STREAM], packets, compression))) == [[5, 39, 2, 1]]


def test_aedat4_requires_stream_for_two_cameras():
    content = build_file([EVENT_STREAM] * 2, [(0, build_packet(b"")), (1, build_packet(bytes(16)))], 1)
    with pytest.raises(ValueError, match=r"\(0, 1\); choose with stream="):
        read_events(content)
    assert [len(read_events(content, stream=stream)) for stream in (0, 1)] == [0, 1]


def test_aedat4_decodes_large_packet(tmp_path):
    events = generate_events(140_000)
    records = np.empty(len(events), faery.EVENTS_DTYPE)
    records["t"], records["x"], records["y"], records["on"] = events.columns
    faery.events_stream_from_array(records, (40, 30)).to_file(tmp_path / "a.aedat4")
    assert read_events(tmp_path / "a.aedat4") == events


@pytest.mark.parametrize("compression", [1, 3])
@pytest.mark.parametrize(
    ("declared_size", "error_type", "message"),
    [
        (2_000_000_000, LimitError, "limit of 256,000,000"),
        (100, FileFormatError, "differs from its declared size"),
        (None, LimitError, "limit of 1,000,000"),
    ],
)
def test_aedat4_rejects_compressible_packet_before_decompressing(compression, declared_size, error_type, message):
    content = build_file([EVENT_STREAM], [(0, build_packet(bytes(20_000_000), declared_size))], compression)
    tracemalloc.start()
    with pytest.raises(error_type, match=message):
        read_events(content, max_events=100_000_000 if declared_size else 1_000_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10_000_000
