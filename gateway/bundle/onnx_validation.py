"""Rejects an untrusted ONNX network that could do anything but arithmetic.

The base install has no ONNX parser, so this module reads the protobuf itself. Field numbers are those of onnx.proto.
"""

from collections.abc import Iterator

from spikegate.utils import BundleError

# For each message, the fields that contain a message or a string to check.
_NESTED_FIELDS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute", 7: "domain"},
    "attribute": {5: "tensor", 10: "tensor"},
    "tensor": {},
}
_FORBIDDEN_FIELDS = {
    "model": {20: "training steps", 25: "functions"},
    "graph": {15: "sparse tensors"},
    "node": {},
    "attribute": {
        6: "loops or branches",
        11: "loops or branches",
        22: "sparse tensors",
        23: "sparse tensors",
    },
    "tensor": {13: "weights in another file"},
}
_DATA_LOCATION = 14
MAX_FIELDS = 1_000_000


def check_network(onnx: bytes) -> None:
    """Raise `BundleError` unless `onnx` is one flat graph of standard operators with embedded weights."""
    # onnxruntime parses bytes with this signature as its own format, which is not checked here.
    if onnx[4:8] == b"ORTM":
        raise BundleError("a network is not ONNX")
    pending, field_count = [("model", memoryview(onnx))], 0
    while pending:
        message, content = pending.pop()
        for number, value in _iterate_fields(content):
            field_count += 1
            if field_count > MAX_FIELDS:
                raise BundleError(f"a network has more than the limit of {MAX_FIELDS:,} fields")
            if number in _FORBIDDEN_FIELDS[message]:
                raise BundleError(f"a network has {_FORBIDDEN_FIELDS[message][number]}, which a bundle may not contain")
            if message == "tensor" and number == _DATA_LOCATION and value != 0:
                raise BundleError("a network has weights in another file, which a bundle may not contain")
            nested_type = _NESTED_FIELDS[message].get(number)
            if nested_type is None or isinstance(value, int):
                continue
            if nested_type == "domain" and value not in (b"", b"ai.onnx"):
                raise BundleError(f"a network has a custom operator from {bytes(value[:40])!r}")
            if nested_type in _NESTED_FIELDS:
                pending.append((nested_type, value))


def _iterate_fields(content: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(content):
        tag, position = _read_varint(content, position)
        number, wire_type = divmod(tag, 8)
        # protobuf would truncate a longer tag to 32 bits, and so read another field than this parser does.
        if tag >= 2**32 or wire_type not in (0, 1, 2, 5):
            raise BundleError("a network is not ONNX")
        if wire_type == 0:
            value, position = _read_varint(content, position)
            yield number, value
            continue
        length, position = _read_varint(content, position) if wire_type == 2 else (8 if wire_type == 1 else 4, position)
        if position + length > len(content):
            raise BundleError("a network is truncated")
        yield number, content[position : position + length]
        position += length


def _read_varint(content: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(content[position : position + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, position + index + 1
    raise BundleError("a network is truncated")
