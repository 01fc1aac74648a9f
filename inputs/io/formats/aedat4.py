"""iniVation's AEDAT 4: a header, compressed packets and an index, each a size-prefixed FlatBuffers table."""

import io
import struct
from collections.abc import Callable, Iterator
from compression import zstd
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np

from spikegate.inputs.io.errors import TruncatedFileError
from spikegate.inputs.io.formats.base import Chunk, ChunkStream, import_dependency, select_stream
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import MAX_HEADER_BYTES, check_limit
from spikegate.utils import FileFormatError

SIGNATURE = b"#!AER-DAT4.0\r\n"
MAX_PACKET_BYTES = 256_000_000
_NONE, _LZ4, _LZ4_HIGH, _ZSTD, _ZSTD_HIGH = range(5)
_NO_INDEX = -1
# The stream's number, and the packet's compressed size.
_PACKET_HEADER = struct.Struct("<iI")
_RECORD = np.dtype({"names": list("txyp"), "formats": ["<i8", "<u2", "<u2", "u1"], "itemsize": 16})
# An event table is at most this much larger than its records.
_TABLE_OVERHEAD_BYTES = 64
# This much of a packet is decompressed before its declared size is checked. Most packets are smaller.
_PREFIX_BYTES = 1 << 21
_DESCRIPTION = """<dv version="2.0">
    <node name="outInfo" path="/outInfo/">
        <node name="0" path="/outInfo/0/">
            <attr key="compression" type="string">LZ4</attr>
            <attr key="originalModuleName" type="string">spikegate</attr>
            <attr key="originalOutputName" type="string">events</attr>
            <attr key="typeDescription" type="string">Array of events (polarity ON/OFF).</attr>
            <attr key="typeIdentifier" type="string">EVTS</attr>
            <node name="info" path="/outInfo/0/info/">
                <attr key="sizeX" type="int">{width}</attr>
                <attr key="sizeY" type="int">{height}</attr>
                <attr key="source" type="string">spikegate</attr>
            </node>
        </node>
    </node>
</dv>
"""


class _Table:
    """The root table of a FlatBuffers buffer. Unlike the library's reader, it checks every offset."""

    def __init__(self, buffer: bytes | memoryview, identifier: bytes) -> None:
        if buffer[4:8] != identifier:
            raise FileFormatError(f"the file is corrupt: a table lacks its identifier {identifier.decode()}")
        self._buffer = memoryview(buffer)
        self._position = self._unpack_integer("<I", 0)
        self._vtable = self._position - self._unpack_integer("<i", self._position)

    def read_integer(self, slot: int, struct_format: str, default: int) -> int:
        position = self._find_field(slot)
        return default if position is None else self._unpack_integer(struct_format, position)

    def read_vector(self, slot: int, item_size: int) -> memoryview:
        if (position := self._find_field(slot)) is None:
            return self._buffer[:0]
        position += self._unpack_integer("<I", position)
        return self._read_bytes(position + 4, item_size * self._unpack_integer("<I", position))

    def _find_field(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = entry < self._unpack_integer("<H", self._vtable) and self._unpack_integer("<H", self._vtable + entry)
        return self._position + offset if offset else None

    def _unpack_integer(self, struct_format: str, position: int) -> int:
        return int(struct.unpack(struct_format, self._read_bytes(position, struct.calcsize(struct_format)))[0])

    def _read_bytes(self, position: int, size: int) -> memoryview:
        if not 0 <= position <= len(self._buffer) - size:
            raise FileFormatError("the file is corrupt: a table has an offset out of range")
        return self._buffer[position : position + size]


def decode_aedat4(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an AEDAT 4 file. `options.stream` selects one of several event streams, and other types are skipped."""
    file, file_size = source.file, source.count_remaining_bytes()
    file.seek(len(SIGNATURE))
    header_size = int.from_bytes(file.read(4), "little")
    if not 0 < header_size <= min(source.count_remaining_bytes(), MAX_HEADER_BYTES):
        raise TruncatedFileError("its header")
    header = _Table(file.read(header_size), b"IOHE")
    compression, index_position = header.read_integer(0, "<i", _NONE), header.read_integer(1, "<q", _NO_INDEX)
    if not _NONE <= compression <= _ZSTD_HIGH:
        raise FileFormatError(f"the file is corrupt, or its compression type {compression} is not supported")
    if index_position >= file_size:
        raise TruncatedFileError("its packets")
    sensors, stream_ids = _parse_description(header.read_vector(2, 1))
    stream_id = int(select_stream(sorted(sensors), options))
    end = file_size if index_position == _NO_INDEX else index_position
    return ChunkStream(_read_chunks(source, end, stream_id, stream_ids, compression), sensors[stream_id])


def encode_aedat4(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as an AEDAT 4 file with LZ4 compression and an index."""
    builder_class, compress = import_dependency("flatbuffers").Builder, import_dependency("lz4.frame").compress
    file.write(_build_header(builder_class(), stream, _NO_INDEX))
    index_builder, index_entries = builder_class(), []
    for chunk in stream:
        packet = compress(_build_packet(builder_class(), chunk))
        file.write(_PACKET_HEADER.pack(0, len(packet)))
        index_entries.append(_build_index_entry(index_builder, chunk, file.tell(), len(packet)))
        file.write(packet)
    index_builder.StartVector(4, len(index_entries), 4)
    for entry in reversed(index_entries):
        index_builder.PrependUOffsetTRelative(entry)
    index_position = file.tell()
    file.write(compress(_finish_vector_table(index_builder, index_builder.EndVector(), b"FTAB")))
    file.seek(0)
    file.write(_build_header(builder_class(), stream, index_position))


def _parse_description(description: memoryview) -> tuple[dict[int, tuple[int, int] | None], set[int]]:
    """Return the sensor size of each event stream by its number, and the numbers of all streams."""
    try:
        nodes = ElementTree.fromstring(str(description, "utf-8", "replace")).iterfind("node[@name='outInfo']/node")
        streams = {int(node.get("name", "")): node for node in nodes}
        sensors: dict[int, tuple[int, int] | None] = {}
        for stream_id, node in streams.items():
            if node.findtext("attr[@key='typeIdentifier']") == "EVTS":
                width, height = (node.findtext(f"node[@name='info']/attr[@key='size{axis}']") for axis in "XY")
                sensors[stream_id] = (int(width), int(height)) if width and height else None
    except ElementTree.ParseError, ValueError:
        raise FileFormatError("the file is corrupt: its description of the streams is invalid") from None
    return sensors, set(streams)


def _read_packets(file: BinaryIO, end: int, stream_id: int, stream_ids: set[int]) -> Iterator[bytes]:
    """Yield the compressed packets of one stream, from the current position to `end`."""
    while file.tell() + _PACKET_HEADER.size <= end:
        packet_stream_id, size = _PACKET_HEADER.unpack(file.read(_PACKET_HEADER.size))
        if file.tell() + size > end:
            raise TruncatedFileError("a packet")
        if packet_stream_id not in stream_ids:
            raise FileFormatError(f"the file is corrupt: a packet belongs to the unknown stream {packet_stream_id}")
        if packet_stream_id == stream_id:
            check_limit("the size of a packet in bytes", size, MAX_PACKET_BYTES, "write smaller packets")
            yield file.read(size)
        else:
            file.seek(size, io.SEEK_CUR)
    if file.tell() != end:
        raise TruncatedFileError("a packet")


def _read_chunks(
    source: SourceFile, end: int, stream_id: int, stream_ids: set[int], compression: int
) -> Iterator[Chunk]:
    file, start, is_counted = source.file, source.file.tell(), not source.load_all
    decompress = _select_decompressor(compression)
    for packet in _read_packets(file, end, stream_id, stream_ids):
        table_size = _parse_table_size(content := decompress(packet, _PREFIX_BYTES))
        # At this packet's compression ratio the file could exceed the limit, so its events are counted first.
        if not is_counted and table_size * (end - start) > source.max_events * _RECORD.itemsize * len(packet):
            position, event_count, is_counted = file.tell(), 0, True
            file.seek(start)
            for other_packet in _read_packets(file, end, stream_id, stream_ids):
                record_bytes = max(_parse_table_size(decompress(other_packet, 4)) - _TABLE_OVERHEAD_BYTES, 0)
                event_count += record_bytes // _RECORD.itemsize
                source.check_event_count(event_count, "events so far")
            file.seek(position)
        if len(content) == _PREFIX_BYTES:
            # One more byte is requested, to detect excess data and to reach the frame's checksum.
            content = decompress(packet, 4 + table_size + 1)
        if len(content) != 4 + table_size:
            raise FileFormatError("the file is corrupt: a packet's content differs from its declared size")
        records = np.frombuffer(_Table(memoryview(content)[4:], b"EVTS").read_vector(0, _RECORD.itemsize), _RECORD)
        yield Chunk(records["t"], records["x"], records["y"], records["p"].astype(bool))


def _parse_table_size(content: bytes) -> int:
    size = int.from_bytes(content[:4], "little")
    check_limit("the decompressed size of a packet in bytes", size, MAX_PACKET_BYTES, "write smaller packets")
    return size


def _select_decompressor(compression: int) -> Callable[[bytes, int], bytes]:
    """Return a function that decompresses a packet, up to a maximum length."""
    if compression == _NONE:
        return lambda packet, max_length: packet[:max_length]
    if compression in (_ZSTD, _ZSTD_HIGH):
        return lambda packet, max_length: zstd.ZstdDecompressor().decompress(packet, max_length)
    lz4 = import_dependency("lz4.frame")
    return lambda packet, max_length: lz4.decompress_chunk(lz4.create_decompression_context(), packet, max_length)[0]


def _build_header(builder: Any, stream: OutputStream, index_position: int) -> bytes:
    description = builder.CreateString(_DESCRIPTION.format(width=stream.width, height=stream.height))
    # Every field is stored, so that the header keeps its size when the index position is updated.
    builder.ForceDefaults(True)
    builder.StartObject(3)
    builder.PrependInt64Slot(1, index_position, _NO_INDEX)
    builder.PrependInt32Slot(0, _LZ4, _NONE)
    builder.PrependUOffsetTRelativeSlot(2, description, 0)
    builder.FinishSizePrefixed(builder.EndObject(), b"IOHE")
    return SIGNATURE + bytes(builder.Output())


def _build_packet(builder: Any, chunk: Chunk) -> bytes:
    records = np.zeros(len(chunk.t), _RECORD)
    records["t"], records["x"], records["y"], records["p"] = chunk
    # The builder copies only vectors of scalars in bulk, so the length is corrected afterwards.
    vector = builder.CreateNumpyVector(records.view("<i8"))
    struct.pack_into("<I", builder.Bytes, builder.Head(), len(records))
    return _finish_vector_table(builder, vector, b"EVTS")


def _build_index_entry(builder: Any, chunk: Chunk, position: int, size: int) -> int:
    builder.StartObject(5)
    for slot, value in ((0, position), (2, len(chunk.t)), (3, chunk.t[0]), (4, chunk.t[-1])):
        builder.PrependInt64Slot(slot, int(value), 0)
    builder.Prep(4, _PACKET_HEADER.size)
    builder.PrependInt32(size)
    builder.PrependInt32(0)
    builder.PrependStructSlot(1, builder.Offset(), 0)
    return int(builder.EndObject())


def _finish_vector_table(builder: Any, vector: int, identifier: bytes) -> bytes:
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, 0)
    builder.FinishSizePrefixed(builder.EndObject(), identifier)
    return bytes(builder.Output())
