"""The OpenAPI document, whose schemas are those that validate the messages."""

from typing import Any

from pydantic.json_schema import models_json_schema

from spikegate.networks import (
    JSON_LENGTH_HEADER,
    ErrorResponse,
    InferenceRequest,
    InferenceResponse,
    ModelMetadata,
    ServerMetadata,
)
from spikegate.server.inference import FILE_OPTIONS
from spikegate.server.service import Deployment

_MESSAGE_TYPES = ErrorResponse, InferenceRequest, InferenceResponse, ModelMetadata, ServerMetadata
_SCHEMA_REFERENCE = "#/components/schemas/{model}"
_BINARY_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_OBJECT_CONTENT = {"application/json": {"schema": {"type": "object"}}}


def build_openapi_document(name: str, deployment: Deployment, version: str) -> dict[str, Any]:
    """Return the document of a server of `version` that serves `deployment` as the model `name`."""
    name_parameter = {"name": "name", "in": "path", "required": True, "schema": {"type": "string", "enum": [name]}}
    length_parameter = {"name": JSON_LENGTH_HEADER, "in": "header", "schema": {"type": "integer", "minimum": 0}}
    file_parameters = [{"name": option, "in": "query", "schema": {"type": "string"}} for option in FILE_OPTIONS]
    request_content = _describe_json(InferenceRequest)
    if deployment.signature.kind == "events":
        tensor = {"name": "events", "datatype": "INT64", "shape": [2, 4], "data": [0, 0, 0, 1, 1000, 0, 0, 0]}
        request_content["application/json"]["example"] = {"inputs": [tensor]}
    operations = {
        "/v2": _describe_operation("The server's metadata", _describe_json(ServerMetadata)),
        "/v2/health/live": _describe_operation("Whether the server responds", _OBJECT_CONTENT, security=[]),
        "/v2/health/ready": _describe_operation("Whether the model is ready", _OBJECT_CONTENT, security=[]),
        "/v2/models/{name}": _describe_operation("The model's inputs and outputs", _describe_json(ModelMetadata)),
        "/v2/models/{name}/ready": _describe_operation("Whether the model is ready", _OBJECT_CONTENT),
        "/v2/models/{name}/infer": _describe_operation(
            "Classify one recording or image, sent as JSON or as a binary tensor",
            _describe_json(InferenceResponse) | _BINARY_CONTENT,
            parameters=[length_parameter],
            requestBody={"required": True, "content": request_content | _BINARY_CONTENT},
        ),
        "/v2/models/{name}/infer-file": _describe_operation(
            "Classify the recording in a camera file",
            _describe_json(InferenceResponse),
            parameters=file_parameters,
            requestBody={"required": True, "content": _BINARY_CONTENT},
        ),
        "/metrics": _describe_operation("Prometheus metrics", {"text/plain": {"schema": {"type": "string"}}}),
    }
    _, schemas = models_json_schema([(type_, "validation") for type_ in _MESSAGE_TYPES], ref_template=_SCHEMA_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "spikegate", "version": version},
        "paths": {
            path: {
                "parameters": [name_parameter] if "{name}" in path else [],
                "post" if "requestBody" in operation else "get": operation,
            }
            for path, operation in operations.items()
        },
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if deployment.token else [],
    }


def _describe_operation(summary: str, content: dict[str, Any], **fields: Any) -> dict[str, Any]:
    responses = {
        "200": {"description": "Success", "content": content},
        "default": {"description": "Failure", "content": _describe_json(ErrorResponse)},
    }
    return {"summary": summary, "responses": responses, **fields}


def _describe_json(message_type: type) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMA_REFERENCE.format(model=message_type.__name__)}}}
