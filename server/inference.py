"""From a request's body to a response's. These functions run on worker threads."""

import logging
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from spikegate.gateway import Verdict
from spikegate.inputs import Events, Sample
from spikegate.networks import (
    JSON_LENGTH_HEADER,
    InferenceRequest,
    TensorMetadata,
    encode_message,
    get_json_length,
    parse_message,
)
from spikegate.server.service import Deployment, GatewayService
from spikegate.server.tensors import encode_verdict
from spikegate.utils import LimitError, ModelError, ModelUnavailableError, ParameterError, format_unknown_name

# The query parameters of a camera file, which are keywords of `read_events`.
FILE_OPTIONS = "format", "time_unit", "columns", "stream", "step", "convention", "out_of_range"

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

_logger = logging.getLogger("spikegate.server")


def classify_tensor(service: GatewayService, body: bytes, headers: Mapping[str, str], label_only: bool) -> Response:
    """Return the response to an inference request that `RequestQueue` has admitted."""
    config, declared_length = service.config, headers.get(JSON_LENGTH_HEADER)
    max_bytes = config.max_body_bytes if declared_length else min(config.max_body_bytes, config.max_json_bytes)
    body = _decompress_body(body, headers, max_bytes)
    json_length = get_json_length(len(body), declared_length)
    request = parse_message(InferenceRequest, body[:json_length])
    with service.acquire_deployment() as deployment:
        outputs = deployment.signature.select_outputs(request, label_only)
        sample = deployment.signature.decode_sample(request, memoryview(body)[json_length:])
        try:
            verdict = _classify_sample(deployment, sample)
        except ModelError as error:
            # Without a calibration, only the model can check an image's size.
            if -1 in deployment.signature.shape and not isinstance(error, ModelUnavailableError):
                raise ParameterError(
                    f"the model cannot classify an image of shape {request.inputs[0].shape}"
                ) from error
            raise
    return _create_response(verdict, outputs, service.name, request.id)


def classify_file(
    service: GatewayService, body: bytes, headers: Mapping[str, str], label_only: bool, options: Mapping[str, str]
) -> Response:
    """Return the response to a request whose body is a camera file, and whose query is `options`."""
    if unknown_names := options.keys() - FILE_OPTIONS:
        raise ParameterError(format_unknown_name("query parameter", min(unknown_names), FILE_OPTIONS))
    body = _decompress_body(body, headers, service.config.max_body_bytes)
    with service.acquire_deployment() as deployment:
        try:
            recording = deployment.signature.read_recording(body, options)
        except ModuleNotFoundError as error:
            raise HTTPException(415, f"on the server, {error}") from None
        verdict = _classify_sample(deployment, recording)
    return _create_response(verdict, deployment.signature.select_outputs(None, label_only), service.name, None)


def _classify_sample(deployment: Deployment, sample: Sample) -> Verdict:
    """Return the verdict, whose radius must not reach recordings that the server would refuse."""
    verdict = deployment.gateway(sample)
    if verdict.certified_radius and isinstance(sample, Events):
        free_count = deployment.signature.max_events - len(sample)
        return replace(verdict, certified_radius=min(verdict.certified_radius, free_count))
    return verdict


def _decompress_body(body: bytes, headers: Mapping[str, str], max_bytes: int) -> bytes:
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise HTTPException(415, format_unknown_name("content-encoding", encoding, ["gzip", "deflate", "identity"]))
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        body = decompressor.decompress(body, max_bytes + 1)
    except zlib.error:
        raise ParameterError(f"the body is not valid {encoding} data") from None
    if len(body) > max_bytes:
        raise LimitError(f"the decompressed body exceeds the limit of {max_bytes:,} bytes")
    if not decompressor.eof or decompressor.unused_data:
        raise ParameterError(f"the body must be exactly one complete {encoding} stream")
    return body


def _create_response(
    verdict: Verdict, outputs: list[tuple[TensorMetadata, bool]], model_name: str, request_id: str | None
) -> Response:
    fields: dict[str, Any] = {"model_name": model_name} | ({} if request_id is None else {"id": request_id})
    if _logger.isEnabledFor(level := logging.INFO if verdict.attacked else logging.DEBUG):
        summary = {"id": request_id, "attacked": verdict.attacked, "kind": verdict.kind, "route": verdict.route}
        _logger.log(level, "classified", extra={"fields": summary})
    body, headers = encode_message(fields, "outputs", encode_verdict(verdict, outputs))
    return Response(body, headers=headers)
