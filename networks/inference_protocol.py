"""The messages of the Open Inference Protocol (KServe v2) over HTTP, with Triton's binary tensor extension."""

import math
import reprlib
import struct
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, StrictInt, ValidationError
from pydantic_core import to_json

from spikegate.utils import FileFormatError, format_unknown_name

BINARY_EXTENSION = "binary_tensor_data"
JSON_LENGTH_HEADER = "inference-header-content-length"

# Binary tensors are little-endian.
TENSOR_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}

_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "u": {int}, "i": {int}, "f": {int, float}}
_Name = Annotated[str, Field(max_length=256)]
_Parameters = dict[str, Any] | None


class TensorMetadata(BaseModel):
    """An input or output of a model. An axis of variable size is -1."""

    name: _Name
    datatype: _Name
    shape: list[int] = Field(max_length=16)


class ModelMetadata(BaseModel):
    """A model's inputs and outputs."""

    name: str
    platform: str = ""
    inputs: list[TensorMetadata] | None = None
    outputs: list[TensorMetadata] | None = None


class ServerMetadata(BaseModel):
    """A server's name, version and protocol extensions."""

    name: str
    version: str
    extensions: list[str] = []


class Tensor(BaseModel):
    """A tensor. Its values are `data` in row-major order, or `parameters.binary_data_size` bytes after the JSON."""

    name: _Name
    datatype: _Name
    shape: list[Annotated[StrictInt, Field(ge=0, lt=2**31)]] = Field(max_length=16)
    parameters: _Parameters = None
    data: list[Any] | None = None


class RequestedOutput(BaseModel):
    """An output to return. `parameters.binary_data` selects its encoding."""

    name: _Name
    parameters: _Parameters = None


class InferenceRequest(BaseModel):
    """A request with one input. Without `outputs`, the response has all of them."""

    id: _Name | None = None
    parameters: _Parameters = None
    inputs: list[Tensor] = Field(min_length=1, max_length=1)
    outputs: list[RequestedOutput] | None = Field(None, max_length=64)


class InferenceResponse(BaseModel):
    """A model's outputs."""

    model_name: str = ""
    id: str | None = None
    outputs: list[Tensor]


class ErrorResponse(BaseModel):
    """The body of every response with an error status."""

    error: str


class OutgoingTensor(NamedTuple):
    """A tensor to send: row-major `values`, which are strings for the datatype BYTES."""

    name: str
    datatype: str
    shape: Sequence[int]
    values: Any
    is_binary: bool


def parse_message[Message: BaseModel](message_type: type[Message], text: bytes) -> Message:
    """Return the message in the JSON `text`.

    Raises:
        FileFormatError: If it is invalid. The error quotes none of its values.
    """
    try:
        return message_type.model_validate_json(text)
    except ValidationError as error:
        detail = error.errors(include_input=False)[0]
        location = ".".join(map(str, detail["loc"])) or "the body"
        raise FileFormatError(f"invalid {message_type.__name__}: {location}: {detail['msg']}") from None


def get_json_length(body_length: int, header_value: str | None) -> int:
    """Return the length of a body's JSON, given the value of `JSON_LENGTH_HEADER`.

    Raises:
        FileFormatError: If the value is not an integer from 0 to `body_length`.
    """
    if header_value is None:
        return body_length
    if not (header_value.isdecimal() and len(header_value) < 20 and int(header_value) <= body_length):
        raise FileFormatError(
            f"{JSON_LENGTH_HEADER} must be from 0 to the body's {body_length} bytes; got {reprlib.repr(header_value)}"
        )
    return int(header_value)


def decode_tensor(tensors: Sequence[Tensor], index: int, binary_data: memoryview) -> NDArray[Any]:
    """Return the values of the numeric tensor `tensors[index]`.

    Args:
        tensors: All tensors of a message.
        index: The tensor to decode.
        binary_data: The part of the body after the JSON. The result may be a view of it.

    Raises:
        FileFormatError: If the values do not match the datatype or the shape.
    """
    tensor, sizes = tensors[index], [_get_binary_size(tensor) for tensor in tensors]
    if (total_size := sum(sizes)) != len(binary_data):
        raise FileFormatError(
            f"binary_data_size totals {total_size} bytes, but {len(binary_data)} follow the JSON; "
            f"check it and {JSON_LENGTH_HEADER}"
        )
    if (dtype := TENSOR_DTYPES.get(tensor.datatype)) is None:
        raise FileFormatError(format_unknown_name("numeric datatype", tensor.datatype, TENSOR_DTYPES))
    if sizes[index] and tensor.data:
        raise FileFormatError(f"tensor {tensor.name!r} has both data and binary_data_size; send one of them")
    if tensor.data:
        values = _decode_json_values(tensor, tensor.data, dtype).view(np.uint8)
    else:
        values = np.frombuffer(binary_data, np.uint8, sizes[index], sum(sizes[:index]))
    try:
        return values.view(dtype).reshape(tensor.shape)
    except ValueError:
        raise FileFormatError(
            f"tensor {tensor.name!r} of shape {tensor.shape} needs {math.prod(tensor.shape)} {tensor.datatype} "
            f"values; got {len(values) / dtype.itemsize:.10g}"
        ) from None


def encode_message(fields: dict[str, Any], key: str, tensors: Iterable[OutgoingTensor]) -> tuple[bytes, dict[str, str]]:
    """Return the body and the HTTP headers of a message with `fields`, and with `tensors` under `key`."""
    entries, buffers = [], []
    for name, datatype, shape, values, is_binary in tensors:
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
        if is_binary:
            buffers.append(_encode_binary_values(datatype, values))
            entry["parameters"] = {"binary_data_size": len(buffers[-1])}
        else:
            entry["data"] = values.ravel().tolist() if isinstance(values, np.ndarray) else values
        entries.append(entry)
    text = to_json(fields | {key: entries})
    if not buffers:
        return text, {"content-type": "application/json"}
    return b"".join([text, *buffers]), {"content-type": "application/octet-stream", JSON_LENGTH_HEADER: str(len(text))}


def _get_binary_size(tensor: Tensor) -> int:
    size = tensor.parameters.get("binary_data_size", 0) if tensor.parameters else 0
    if type(size) is not int or not 0 <= size < 2**63:
        raise FileFormatError(f"binary_data_size of tensor {tensor.name!r} must be a non-negative 64-bit integer")
    return size


def _decode_json_values(tensor: Tensor, values: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return flat or nested `values` as a vector. Types are checked first, since NumPy would convert 1.5 and "1"."""
    types = set(map(type, values))
    for size in tensor.shape[1:]:
        if types != {list} or set(map(len, values)) != {size}:
            break
        values = list(chain.from_iterable(values))
        types = set(map(type, values))
    if not types <= _JSON_TYPES[dtype.kind]:
        raise FileFormatError(
            f"data of tensor {tensor.name!r} must be {tensor.datatype} values, flat or nested as {tensor.shape}"
        )
    try:
        with np.errstate(over="raise"):
            return np.fromiter(values, dtype, len(values))
    except OverflowError, FloatingPointError:
        raise FileFormatError(f"data of tensor {tensor.name!r} is outside the range of {tensor.datatype}") from None


def _encode_binary_values(datatype: str, values: Any) -> bytes:
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values))
    return np.asarray(values, TENSOR_DTYPES[datatype]).tobytes()
