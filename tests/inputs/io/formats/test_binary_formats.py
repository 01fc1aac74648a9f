import io
import struct

import numpy as np
import pytest

from spikegate.inputs import SensorMismatchError, read_events, write_events
from spikegate.inputs.io.event_reader import decode_events
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.utils import FileFormatError, ParameterError
from support.camera_files import build_aedat2, build_aedat3, build_aedat3_packet, generate_events, to_rows

DAVIS = "eu.seebetter.ini.chips.davis.DAVIS240C"
SIZE = {"width": 40, "height": 30}
STORED = {"convention": "stored"}


def test_bin_applies_overflow_markers(content_reader):
    events = content_reader("a.bin", bytes([39, 2, 0x81, 2, 3, 0, 240, 0, 0, 0, 1, 29, 1, 2, 4]), **SIZE)
    assert to_rows(events) == [[0x010203, 39, 2, 1], [0x010204 + 8192, 1, 29, 0]]
    assert events.start == 0


def test_bin_unwraps_only_full_period_jumps(content_reader):
    def read_timestamps(*ticks):
        return content_reader("a.bin", b"".join(t.to_bytes(5) for t in ticks), **SIZE).t.tolist()

    assert read_timestamps(2**23 - 5, 3) == [2**23 - 5, 2**23 + 3]
    assert read_timestamps(6_000_000, 3) == [3, 6_000_000]
    assert read_timestamps(0, 2**23 - 1) == [0, 2**23 - 1]


def test_aedat2_skips_non_event_records(content_reader):
    event = 170 << 22 | 230 << 12 | 1 << 11
    events = content_reader("a.aedat", build_aedat2([(1 << 31 | 77, 1), (event, 2), (1 << 10, 3)], DAVIS), **STORED)
    assert to_rows(events) == [[2, 230, 170, 1]]
    for chip in (None, "ch.unizh.ini.jaer.chip.retina.DVS128"):
        content = build_aedat2([(1 << 31 | 4, 1), (9 << 8 | 5 << 1, 2), (1 << 15, 3)], chip)
        assert to_rows(content_reader("a.aedat", content, **STORED)) == [[2, 5, 9, 0]]


@pytest.mark.parametrize(
    ("content", "stored_row", "upright_row"),
    [
        (build_aedat2([(9 << 8 | 5 << 1, 2)]), [2, 5, 9, 0], [2, 122, 118, 1]),
        (build_aedat2([(170 << 22 | 230 << 12 | 1 << 11, 2)], DAVIS), [2, 230, 170, 1], [2, 9, 9, 1]),
    ],
)
def test_aedat2_requires_convention_and_writes_same_bits(tmp_path, content, stored_row, upright_row):
    with pytest.raises(ParameterError, match=r"convention='upright'.*convention='stored'") as caught:
        read_events(content)
    assert caught.value.parameter == "convention"
    for convention, row in (("stored", stored_row), ("upright", upright_row)):
        events = read_events(content, convention=convention)
        assert to_rows(events) == [row]
        write_events(events, tmp_path / "a.aedat", convention=convention)
        assert (tmp_path / "a.aedat").read_bytes()[-8:] == content[-8:]
        assert read_events(tmp_path / "a.aedat") == events


def test_aedat2_keeps_out_of_range_event_outside_sensor():
    content = build_aedat2([(3 << 22 | 250 << 12, 1), (3 << 22 | 4 << 12, 2)], DAVIS)
    with pytest.raises(SensorMismatchError, match="x=250"):
        read_events(content, convention="upright")
    assert to_rows(read_events(content, convention="upright", out_of_range="drop")) == [[2, 235, 176, 0]]


def test_aedat2_accepts_record_resembling_header_line(content_reader):
    content = build_aedat2([(140 << 22 | 160 << 12, 10)], DAVIS)
    assert content[-8:-6] == b"#\n"
    assert to_rows(content_reader("a.aedat", content, **STORED)) == [[10, 160, 140, 0]]


def test_aedat2_unwraps_timestamps_with_jitter(content_reader):
    events = content_reader("a.aedat", build_aedat2([(2, t) for t in (2**32 - 9, 1, 2**32 - 1, 5)]), **STORED)
    assert (events.t - 2**32).tolist() == [-9, -1, 1, 5]


def test_aedat3_skips_non_polarity_packets_and_invalid_events(content_reader):
    content = build_aedat3(
        build_aedat3_packet([(1, 100, 2, 1), (2, 3, 4, 0)], invalid_indices=[1], unused_count=3),
        build_aedat3_packet([(5, 5, 5, 1)], packet_type=3),
        build_aedat3_packet([(7, 6, 127, 0)], overflow=3),
    )
    assert to_rows(content_reader("a.aedat", content)) == [[1, 100, 2, 1], [3 * 2**31 + 7, 6, 127, 0]]


def test_aedat3_requires_stream_for_two_cameras(content_reader):
    packets = build_aedat3_packet([(1, 1, 1, 1)]), build_aedat3_packet([(2, 300, 2, 0)], source_id=2)
    content = build_aedat3(*packets, cameras=("DVS128", "DAVIS346B"))
    with pytest.raises(ValueError, match=r"\(1, 2\); choose with stream="):
        content_reader("a.aedat", content)
    assert to_rows(content_reader("a.aedat", content, stream=2)) == [[2, 300, 2, 0]]


def test_aedat3_continues_time_after_reset():
    reset = build_aedat3_packet([(2**31 - 1, 0, 0, 1)], packet_type=0, overflow=2**31 - 1)
    trigger = build_aedat3_packet([(60, 0, 1, 0)], packet_type=0)
    first, second = (build_aedat3_packet([(10, x, 0, 1), (50, x, 0, 1)]) for x in (1, 2))
    content = build_aedat3(reset, first, trigger, reset, second)
    assert to_rows(read_events(content)) == [[10, 1, 0, 1], [50, 1, 0, 1], [61, 2, 0, 1], [101, 2, 0, 1]]
    with pytest.raises(FileFormatError, match="reset near the range 0 to 100"):
        decode_events(SourceFile("a.aedat", io.BytesIO(content), time_range=(0, 100)), DecoderOptions())


@pytest.mark.parametrize(("label_bytes", "image_count"), [(1, 10), (1, 3), (2, 5)])
def test_bin_rejects_cifar_batch(content_reader, label_bytes, image_count):
    records = np.random.default_rng(0).integers(0, 240, (image_count, label_bytes + 3072), np.uint8)
    records[:, :label_bytes] %= 10
    with pytest.raises(FileFormatError, match=r"CIFAR.*read_dataset"):
        content_reader("data_batch_1.bin", records.tobytes(), width=256, height=256)


def test_bin_accepts_recording_with_size_and_labels_of_cifar_batch(tmp_path):
    events = generate_events(3073, width=8, height=8, span=10)
    events = events.replace_columns(p=np.zeros_like(events.p))
    write_events(events, tmp_path / "a.bin")
    assert max((tmp_path / "a.bin").read_bytes()) < 10
    assert read_events(tmp_path / "a.bin", width=8, height=8) == events


def test_event_stream_counts_rows_from_top(content_reader):
    def build_header(stream_type):
        return b"Event Stream\x02\x00\x00" + struct.pack("<BHH", stream_type, 40, 30)

    dvs = b"\xff" + struct.pack("<BHH", 5 << 1 | 1, 7, 0) + b"\xfe"
    assert to_rows(content_reader("a.es", build_header(1) + dvs)) == [[132, 7, 29, 1]]
    atis = struct.pack("<BHHBHH", 5 << 2 | 0b10, 7, 0, 0b01, 8, 8)
    assert to_rows(content_reader("a.es", build_header(2) + atis)) == [[5, 7, 29, 1]]
