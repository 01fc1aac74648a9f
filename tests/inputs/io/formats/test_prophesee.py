import numpy as np
import pytest

from spikegate.inputs import SensorMismatchError, read_events, read_packets
from spikegate.utils import SensorSizeError
from support.camera_files import build_evt3, to_rows

SIZE = {"width": 40, "height": 30}
ROW, COLUMN, VECTOR_BASE, VECTOR_12, VECTOR_8, TIME_LOW, TIME_HIGH = 0, 2, 3, 4, 5, 6, 8


def encode_event(time_low, x, y, p):
    return p << 28 | time_low << 22 | x << 11 | y


def build_evt2(*words, header=b"% evt 2.0\n"):
    return header + np.array(words, "<u4").tobytes()


def test_evt2_discards_words_before_first_time_high():
    content = build_evt2(encode_event(1, 1, 1, 1), TIME_HIGH << 28 | 1000, encode_event(5, 39, 2, 1), 0xA << 28)
    assert to_rows(read_events(content, **SIZE)) == [[64_005, 39, 2, 1]]


def test_evt3_discards_events_without_time_row_or_vector_base():
    prefix = (ROW, 1), (VECTOR_BASE, 1), (COLUMN, 1), (TIME_LOW, 9), (TIME_HIGH, 2), (COLUMN, 2)
    content = build_evt3(*prefix, (ROW, 3), (VECTOR_12, 1), (COLUMN, 4))
    assert to_rows(read_events(content, **SIZE)) == [[8192, 4, 3, 0]]


@pytest.mark.parametrize(
    ("time_highs", "expected"),
    [((4094, 4095, 0), (4094, 4095, 4096)), ((4095, 1), (4095, 4097)), ((2048, 0), (2048, 4096)), ((9, 8), (8, 9))],
)
def test_evt3_unwraps_large_decrease_only(time_highs, expected):
    content = build_evt3(*(word for high in time_highs for word in ((TIME_HIGH, high), (ROW, 1), (COLUMN, 1))))
    assert (read_events(content, **SIZE).t >> 12).tolist() == list(expected)


@pytest.mark.parametrize(("time_highs", "expected"), [((2**28 - 3, 2), (2**28 - 3, 2**28 + 2)), ((9, 8), (8, 9))])
def test_evt2_unwraps_large_decrease_only(time_highs, expected):
    content = build_evt2(*(word for high in time_highs for word in (TIME_HIGH << 28 | high, 1)))
    assert (read_events(content, **SIZE).t >> 6).tolist() == list(expected)


def test_evt3_rejects_vectors_outside_sensor():
    vectors = (VECTOR_BASE, 1 << 11 | 24), (VECTOR_12, 0), (VECTOR_8, 0xF21)
    content = build_evt3((TIME_HIGH, 1), (TIME_LOW, 2), (ROW, 3), *vectors)
    assert to_rows(read_events(content, width=42, height=4)) == [[4098, 36, 3, 1], [4098, 41, 3, 1]]
    with pytest.raises(SensorMismatchError, match="outside the 40x30"):
        read_events(content, **SIZE)


def test_evt3_keeps_state_between_blocks():
    prefix = (TIME_HIGH, 4095), (TIME_HIGH, 1), (TIME_LOW, 2), (ROW, 3), (VECTOR_BASE, 1 << 11 | 24)
    (packet,) = read_packets(build_evt3(*prefix) + b"\x00\xe0" * 70_000 + b"\x02\x40", **SIZE)
    assert to_rows(packet) == [[4097 * 4096 + 2, 25, 3, 1]]


@pytest.mark.parametrize(
    ("suffix", "is_legacy"),
    [
        ("", False),
        ("", True),
        (";endianness=little", False),
        (";endianness=legacy", True),
        ("\n% endianness legacy", True),
    ],
)
def test_evt21_expands_pixel_masks(suffix, is_legacy):
    words = np.array(
        [[1, encode_event(1, 0, 0, 1)], [0, TIME_HIGH << 28 | 2], [1 << 31 | 2, encode_event(5, 288, 7, 1)]]
    )
    header = f"% format EVT21;height=240;width=320{suffix}\n% end\n".encode()
    events = read_events(build_evt2(*(words[:, ::-1] if is_legacy else words), header=header))
    assert (events.width, events.height, to_rows(events)) == (320, 240, [[133, 289, 7, 1], [133, 319, 7, 1]])


@pytest.mark.parametrize("terminator", [b"", b"% end\n"])
@pytest.mark.parametrize("first_bytes", [b"%\n\0", b"%a\n", b"% \n", b"% a"])
def test_raw_header_excludes_data_resembling_text(terminator, first_bytes):
    time_high = int.from_bytes(first_bytes, "little")
    content = build_evt2(TIME_HIGH << 28 | time_high, 10, header=b"% evt 2.0\n" + terminator)
    assert to_rows(read_events(content, **SIZE)) == [[time_high << 6, 0, 10, 0]]


def test_raw_header_identifies_prophesee_camera():
    events = read_events(build_evt2(TIME_HIGH << 28, 10, header=b"% system_ID 21\n"))
    assert (events.width, events.height, len(events)) == (640, 480, 1)
    assert read_events(b"% evt 3.0\n% integrator_name Prophesee\n% system_ID 48\n").width == 1280
    with pytest.raises(SensorSizeError, match="does not state"):
        read_events(b"% evt 3.0\n% integrator_name Other\n% system_ID 48\n")
