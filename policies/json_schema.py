"""The JSON Schema of a policy, for editors."""

from inspect import Parameter
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from spikegate.policies.filter_registry import FILTERS
from spikegate.policies.schema import PolicySchema, RouteSchema
from spikegate.utils import is_constraint

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}


def build_json_schema() -> dict[str, Any]:
    """Return the schema, with every filter registered so far. It cannot detect missing routes or unreachable rules."""
    schema = PolicySchema.model_json_schema()
    names = {"enum": list(FILTERS)}
    entry = _build_object_schema({name: _build_filter_schema(name) for name in FILTERS})
    entry |= {"minProperties": 1, "maxProperties": 1}
    route = schema["$defs"][RouteSchema.__name__]
    route["type"] = ["object", "null"]
    route["properties"]["filters"] = {"anyOf": [names, {"type": "array", "items": {"anyOf": [names, entry]}}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _build_filter_schema(name: str) -> dict[str, Any]:
    parameters = FILTERS.get_parameters(name)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return {"type": ["object", "null"]}
    properties = {key: _build_setting_schema(parameter) for key, parameter in parameters.items()}
    return _build_object_schema(properties) | {"type": ["object", "null"]}


def _build_setting_schema(parameter: Parameter) -> dict[str, Any]:
    """Derive the schema from the parameter's constraint or, in a plain dataclass, from the type of its default."""
    json_type = _JSON_TYPES.get(type(parameter.default))
    fallback = {"type": json_type} if json_type else {}
    try:
        schema = TypeAdapter(parameter.annotation).json_schema() if is_constraint(parameter.annotation) else fallback
    except PydanticUserError:  # A custom filter may use a type that JSON cannot express.
        schema = fallback
    # References would not resolve inside the enclosing schema.
    schema = fallback if "$defs" in schema else schema
    return schema | {"default": parameter.default} if json_type else schema


def _build_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}
