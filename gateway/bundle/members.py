"""The encoding of a bundle's members: JSON records, NumPy arrays and ONNX networks."""

import io
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from spikegate.gateway.bundle.onnx_validation import check_network
from spikegate.gateway.bundle.schema import ARRAY_SUFFIX, Record
from spikegate.networks import Weights
from spikegate.utils import BundleError


class Members(dict[str, bytes]):
    """A bundle's contents by member name. Reading a missing or malformed member raises `BundleError`."""

    def __missing__(self, name: str) -> bytes:
        raise BundleError(f"{name} is missing")

    def write_record(self, name: str, record: Record) -> None:
        """Store `record` as the JSON member `name`."""
        self[name] = json.dumps(record.model_dump(), indent=1).encode()

    def read_record[Model: BaseModel](self, name: str, model: type[Model]) -> Model:
        """Return the JSON member `name`, validated by `model`."""
        try:
            return model.model_validate_json(self[name])
        except ValidationError as error:
            problem = error.errors()[0]
            raise BundleError(": ".join([name, *map(str, problem["loc"]), problem["msg"]])) from None

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        """Store `array` as the `.npy` member `name`."""
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, np.asarray(array), version=(1, 0), allow_pickle=False)
        self[name] = buffer.getvalue()

    def read_array(self, name: str) -> NDArray[Any]:
        """Return the `.npy` member `name`. NumPy allocates whatever size a header states, so that is checked first."""
        content = self[name]
        buffer = io.BytesIO(content)
        if np.lib.format.read_magic(buffer) != (1, 0):
            raise BundleError(f"{name} is not in version 1.0 of the .npy format")
        try:
            shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
        # The header is a Python literal, whose parser raises errors of many types.
        except Exception as error:
            raise BundleError(f"{name} has an invalid header: {error}") from error
        size = len(content) - buffer.tell()
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != size or max(shape, default=0) > 2**31:
            raise BundleError(f"{name} does not contain the numbers that its header states")
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)

    def write_weights(self, prefix: str, weights: Weights) -> None:
        """Store each of `weights` as an array member whose name starts with `prefix`."""
        for name, array in weights.items():
            self.write_array(prefix + name + ARRAY_SUFFIX, array)

    def read_weights(self, prefix: str) -> Weights:
        """Return the arrays that `write_weights` stored under `prefix`."""
        names = [name for name in self if name.startswith(prefix) and name.endswith(ARRAY_SUFFIX)]
        return {name.removeprefix(prefix).removesuffix(ARRAY_SUFFIX): self.read_array(name) for name in names}

    def write_network(self, name: str, onnx: bytes) -> None:
        """Store `onnx` as the member `name`. It is checked here too, so that a bundle that saves also loads."""
        check_network(onnx)
        self[name] = onnx

    def read_network(self, name: str) -> bytes:
        """Return the ONNX member `name`, after `check_network`."""
        check_network(self[name])
        return self[name]
