"""A model on an inference server, as a function from one tensor to another."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from spikegate.classifiers.adapters.remote.connection import Connection
from spikegate.networks import (
    BINARY_EXTENSION,
    JSON_LENGTH_HEADER,
    TENSOR_DTYPES,
    InferenceResponse,
    ModelMetadata,
    OutgoingTensor,
    ServerMetadata,
    TensorMetadata,
    decode_tensor,
    encode_message,
    get_json_length,
    parse_message,
)
from spikegate.utils import FileFormatError, ModelError, ParameterError, format_unknown_name

_PATH_PATTERN = re.compile(r"(.*?)(?:/v2(?:/models/([^/]+)(?:/versions/([^/]+))?(?:/infer)?)?)?/?")
_URL_EXAMPLE = "http://localhost:8000/v2/models/digits"


class RemoteModel:
    """One model's metadata and inference endpoint. The arguments and errors are those of `RemoteClassifier`.

    Attributes:
        url: The URL of the model's metadata.
        input: The model's input. Its shape is empty if the server declares none.
        max_batch_size: The limit in Triton's model configuration, if there is one.
    """

    def __init__(
        self,
        connection: Connection,
        url: str,
        name: str | None,
        input_name: str | None,
        output: int | str,
        binary_tensors: bool | None,
    ) -> None:
        self._connection = connection
        server_url, self.url = _resolve_urls(url, name)
        metadata = self._fetch_message(ModelMetadata, self.url)
        extensions = self._fetch_message(ServerMetadata, server_url).extensions
        self._is_binary = BINARY_EXTENSION in extensions if binary_tensors is None else binary_tensors
        self.input = self._select_input(metadata.inputs or [], input_name)
        output_names = [tensor.name for tensor in metadata.outputs or []]
        self._output = output_names[self._find_output(output_names, output)] if output_names else output
        self.max_batch_size = self._fetch_max_batch_size() if "model_configuration" in extensions else None

    def is_ready(self) -> bool:
        """Return whether the server reports that the model can serve requests."""
        return self._connection.is_reachable(f"{self.url}/ready")

    def run_inference(self, values: NDArray[Any], parameters: Mapping[str, int] | None = None) -> NDArray[Any]:
        """Return the model's output for the input `values` and the request `parameters`.

        Raises:
            ModelError: If `values` do not match the model's input, or the request fails.
        """
        tensor = OutgoingTensor(
            self.input.name, self.input.datatype, values.shape, self._convert_input(values), self._is_binary
        )
        parameters = dict(parameters or {}) | ({"binary_data_output": True} if self._is_binary else {})
        fields: dict[str, Any] = {"parameters": parameters} if parameters else {}
        if isinstance(self._output, str):
            fields["outputs"] = [{"name": self._output}]
        body, headers = self._connection.send_request(f"{self.url}/infer", *encode_message(fields, "inputs", [tensor]))
        try:
            json_length = get_json_length(len(body), headers.get(JSON_LENGTH_HEADER))
            outputs = parse_message(InferenceResponse, body[:json_length]).outputs
            index = self._find_output([output.name for output in outputs], self._output)
            return decode_tensor(outputs, index, memoryview(body)[json_length:])
        except (FileFormatError, ParameterError) as error:
            raise ModelError(f"{self.url} sent an invalid response: {error}") from None

    def _convert_input(self, values: NDArray[Any]) -> NDArray[Any]:
        if any(size not in (-1, actual) for size, actual in zip(self.input.shape, values.shape, strict=False)):
            raise ModelError(
                f"{self.url} takes shape {self.input.shape}, but these samples give {list(values.shape)}; "
                "check the sensor size, encoding and layout"
            )
        converted = values.astype(TENSOR_DTYPES[self.input.datatype], copy=False)
        if converted.dtype.kind != "f" and not np.array_equal(converted, values):
            message = f"{self.url} takes {self.input.datatype}, which cannot hold these inputs; check the encoding"
            raise ModelError(message)
        return converted

    def _select_input(self, inputs: list[TensorMetadata], name: str | None) -> TensorMetadata:
        if not inputs:
            return TensorMetadata(name=name or "input", datatype="FP32", shape=[])
        candidates = {tensor.name: tensor for tensor in inputs}
        if name is None and len(inputs) > 1:
            raise ModelError(f"{self.url} has the inputs {list(candidates)}; select one with input_name=", "input_name")
        if (selected := inputs[0] if name is None else candidates.get(name)) is None:
            raise ParameterError(f"input_name must be one of {list(candidates)}; got {name!r}", "input_name", name)
        if selected.datatype not in TENSOR_DTYPES:
            raise ModelError(f"{self.url}: {format_unknown_name('input datatype', selected.datatype, TENSOR_DTYPES)}")
        return selected

    def _find_output(self, names: list[str], output: int | str) -> int:
        if output not in (names if isinstance(output, str) else range(len(names))):
            message = f"output must be one of {names} in {self.url}, or an index; got {output!r}"
            raise ParameterError(message, "output", output)
        return names.index(output) if isinstance(output, str) else output

    def _fetch_message[Message: BaseModel](self, message_type: type[Message], url: str) -> Message:
        try:
            return parse_message(message_type, self._connection.send_request(url)[0])
        except FileFormatError as error:
            raise ModelError(f"{url} does not implement the Open Inference Protocol: {error}", "url", url) from None

    def _fetch_max_batch_size(self) -> int | None:
        # The extension is optional, and a proxy may not forward its endpoint.
        with suppress(ValueError, LookupError, TypeError):
            size = int(json.loads(self._connection.send_request(f"{self.url}/config")[0])["max_batch_size"])
            return size if size > 0 else None
        return None


def _resolve_urls(url: str, name: str | None) -> tuple[str, str]:
    """Return the URLs of the server's metadata and of the model's. No error quotes `url`, which may hold a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except AttributeError, TypeError, ValueError:
        is_valid = False
    if not is_valid or not (match := _PATH_PATTERN.fullmatch(parts.path)):
        raise ParameterError(f"url must be an http or https URL, such as {_URL_EXAMPLE}", "url")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ParameterError("url must have no credentials, query or fragment; supply a bearer token instead", "url")
    prefix, name_in_url, version = match.groups()
    names = {name, name_in_url and unquote(name_in_url)} - {None, ""}
    if len(names) != 1:
        raise ParameterError(f"state the model's name once, as in {_URL_EXAMPLE} or as name=", "name", name)
    server_url = f"{parts.scheme}://{parts.netloc}{prefix}/v2"
    model_url = f"{server_url}/models/{quote(str(names.pop()), safe='')}"
    return server_url, f"{model_url}/versions/{version}" if version else model_url
