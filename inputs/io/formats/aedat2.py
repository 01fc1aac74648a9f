"""jAER's AEDAT 2.0. Frames, IMU samples and triggers are skipped."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.io.errors import MissingSensorError
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, TimestampUnwrapper, flip_coordinates
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.utils import FileFormatError, Keyword, LimitError, ParameterError

_DVS128 = (128, 128)
_CHIP_SENSORS = {
    "dvs128": _DVS128,
    "tmpdiff128": _DVS128,
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_JAER_CLASSES = {
    _DVS128: "ch.unizh.ini.jaer.chip.retina.DVS128",
    (240, 180): "eu.seebetter.ini.chips.davis.DAVIS240C",
    (346, 260): "eu.seebetter.ini.chips.davis.Davis346B",
    (640, 480): "eu.seebetter.ini.chips.davis.Davis640",
}
_HEADER_END = b"#End Of ASCII Header"
_CONVENTION_PREFIX = "# spikegate convention: "
_DVS128_NON_EVENT_MASK = 1 << 31 | 1 << 15
_DAVIS_NON_EVENT_MASK = 1 << 31 | 1 << 10


def decode_aedat2(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an AEDAT 2.0 file from a DVS128 or DAVIS camera, in `options.convention` or the one in its header."""
    header = source.read_text_header(b"#", _HEADER_END)
    source.check_record_count(source.count_records(8))
    blocks = source.read_blocks(">u4", 2)
    first_block = next(blocks, np.zeros((2, 0), np.uint32))
    if (chip := re.search(r"^#\s*AEChip:\s*(\S+)", header, re.MULTILINE)) is None:
        # Files from before 2014 name no chip. Only the DVS128 keeps every event's address within 16 bits.
        addresses = first_block[0][first_block[0] >> 31 == 0]
        sensor = _DVS128 if addresses.size and addresses.max() < 1 << 16 else None
    elif (sensor := find_chip_sensor(chip[1])) is None and "davis" not in chip[1].lower():
        raise FileFormatError(f"the AEDAT 2.0 chip {chip[1][:80]!r} is not supported, only DVS128 and DAVIS")
    is_dvs128 = sensor == _DVS128
    chunks = _decode_blocks(itertools.chain([first_block], blocks), is_dvs128)
    if _resolve_convention(header, options) == "stored":
        return ChunkStream(chunks, sensor)
    if (known_sensor := sensor or options.sensor) is None:
        raise MissingSensorError
    return ChunkStream((_switch_convention(chunk, known_sensor, is_dvs128) for chunk in chunks), sensor)


def encode_aedat2(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as AEDAT 2.0, or raise `LimitError` if no supported chip has its sensor size."""
    sensor = stream.width, stream.height
    if sensor not in _JAER_CLASSES:
        size = f"{stream.width}x{stream.height}"
        raise LimitError(f"{stream.path}: AEDAT 2.0 has no chip of {size} pixels; write .aedat4")
    header = f"#!AER-DAT2.0\r\n# AEChip: {_JAER_CLASSES[sensor]}\r\n{_CONVENTION_PREFIX}{stream.convention}\r\n"
    file.write(header.encode() + _HEADER_END + b"\r\n")
    for chunk in stream:
        t, x, y, p = chunk if stream.convention == "stored" else _switch_convention(chunk, sensor, sensor == _DVS128)
        addresses = y << 8 | x << 1 | p if sensor == _DVS128 else y << 22 | x << 12 | p.astype(np.int32) << 11
        file.write(np.stack([addresses, t], axis=1).astype(">u4").data)


def find_chip_sensor(camera_name: str) -> tuple[int, int] | None:
    """Return the `(width, height)` of the iniVation chip that `camera_name` contains, if any."""
    return next((sensor for chip, sensor in _CHIP_SENSORS.items() if chip in camera_name.lower()), None)


def _resolve_convention(header: str, options: DecoderOptions) -> str:
    if options.convention:
        return options.convention
    if declared := re.search(rf"^{_CONVENTION_PREFIX}(upright|stored)\s", header, re.MULTILINE):
        return declared[1]
    raise ParameterError(
        t"AEDAT 2.0 is read in two conventions, 180 degrees apart; set {Keyword('convention', 'upright')} for the "
        t"camera's view, as in AEDAT 3.1 and 4, or {Keyword('convention', 'stored')} for the raw bits, as in Tonic "
        t"and spikegate 0.1",
        "convention",
    )


def _switch_convention(chunk: Chunk, sensor: tuple[int, int], is_dvs128: bool) -> Chunk:
    """Convert stored events to upright ones, or the reverse. Only a DVS128 stores ON as 0."""
    t, x, y, p = chunk
    return Chunk(t, flip_coordinates(x, sensor[0]), flip_coordinates(y, sensor[1]), p ^ 1 if is_dvs128 else p)


def _decode_blocks(blocks: Iterable[NDArray[Any]], is_dvs128: bool) -> Iterator[Chunk]:
    unwrapper = TimestampUnwrapper(32)
    for addresses, ticks in blocks:
        indices = np.flatnonzero(addresses & (_DVS128_NON_EVENT_MASK if is_dvs128 else _DAVIS_NON_EVENT_MASK) == 0)
        addresses, t = addresses[indices].astype(np.uint32), unwrapper.unwrap_block(ticks[indices])
        if np.any(addresses >> 16 if is_dvs128 else addresses & 0x3FF):
            raise FileFormatError("the file is corrupt, or its addresses are not those of a DVS128 or DAVIS")
        if is_dvs128:
            yield Chunk(t, addresses >> 1 & 0x7F, addresses >> 8, addresses & 1)
        else:
            yield Chunk(t, addresses >> 12 & 0x3FF, addresses >> 22, addresses >> 11 & 1)
