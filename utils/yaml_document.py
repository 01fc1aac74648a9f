"""Parsed YAML documents, whose validation errors name the file and line."""

import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from spikegate.utils.errors import FileFormatError, LimitError, ParameterError, SpikegateError, format_unknown_name
from spikegate.utils.yaml_parser import KeyPath, YamlParser

MAX_YAML_BYTES = 65_536

# pydantic's messages for these error types name Python types, not YAML's.
_TYPE_REQUIREMENTS = {
    "dict_type": "should be a mapping of keys to values",
    "model_type": "should be a mapping of keys to values",
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "string_type": "should be a string (put it in quotes)",
}


class StrictModel(BaseModel):
    """A base for immutable pydantic models that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class DocumentError(ParameterError):
    """A value in a YAML document is invalid.

    Args:
        message: The description.
        *key_path: The value's location, relative to the value being validated. Its last key is `parameter`.
        value: The value that was refused.
    """

    def __init__(self, message: str, *key_path: str | int, value: object = None) -> None:
        super().__init__(message, next((key for key in reversed(key_path) if isinstance(key, str)), None), value)
        self.key_path = key_path


@dataclass(frozen=True)
class Document:
    """Parsed YAML.

    Attributes:
        text: The YAML as written.
        source: The file name that errors show.
        data: Only dicts with string keys, lists, strings, numbers, booleans and `None`.
        line_numbers: The 1-based line of each value.
    """

    text: str
    source: str
    data: Any = field(repr=False)
    line_numbers: dict[KeyPath, int] = field(repr=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Document:
        """Read the file at `path`, and parse it as `parse` does."""
        with Path(path).open("rb") as file:
            return cls.parse(file.read(MAX_YAML_BYTES + 1), str(path))

    @classmethod
    def parse(cls, content: str | bytes, source: str = "<text>") -> Document:
        """Parse YAML.

        Args:
            content: The text, or its UTF-8 bytes.
            source: The file name that errors show.

        Raises:
            FileFormatError: If `content` is not one valid YAML document in UTF-8.
            LimitError: If it exceeds `MAX_YAML_BYTES`, or the limits of nesting and value count.
        """
        try:
            encoded = content[: MAX_YAML_BYTES + 1].encode() if isinstance(content, str) else content
            if len(encoded) > MAX_YAML_BYTES:
                raise LimitError(f"{source}: the document is larger than the limit of {MAX_YAML_BYTES:,} bytes")
            text = encoded.decode("utf-8-sig")
        except UnicodeError:
            raise FileFormatError(f"{source}: the document is not UTF-8 text; save it as UTF-8") from None
        parser = YamlParser(text, source)
        return cls(text, source, parser.parse_document(), parser.line_numbers)

    def create_error(self, key_path: Sequence[str | int], message: str) -> DocumentError:
        """Return an error with `message`, prefixed with the file and the line of `key_path`."""
        return DocumentError(message, *key_path).add_prefix(self._format_location(key_path))

    @contextmanager
    def locate_errors(self, *key_path: str | int) -> Iterator[None]:
        """Prefix any `ValueError` raised in the block with the file and the line of `key_path`."""
        try:
            yield
        except SpikegateError as error:
            raise error.add_prefix(self._format_location((*key_path, *_get_key_path(error)))) from None
        except ValueError as error:
            raise self.create_error(key_path, str(error)) from None

    def validate_model[Model: BaseModel](self, model: type[Model], *key_path: str | int) -> Model:
        """Validate the data with a pydantic model.

        Args:
            model: A subclass of `StrictModel`.
            *key_path: The part of the data to validate; by default all of it.

        Raises:
            DocumentError: For the first invalid value.
        """
        data = self.data
        for key in key_path:
            data = data[key]
        try:
            return model.model_validate(data)
        except ValidationError as error:
            # A misspelled key is also reported as missing, and the misspelling is the more useful error.
            details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
            error_path = *key_path, *details["loc"], *_get_key_path(details.get("ctx", {}).get("error"))
            located = DocumentError(_format_details(details, model), *error_path, value=details["input"])
            raise located.add_prefix(self._format_location(error_path)) from None

    def _format_location(self, key_path: Sequence[str | int]) -> str:
        """Return the file and the line of the longest prefix of `key_path` that exists."""
        prefixes = (tuple(key_path[:length]) for length in range(len(key_path), -1, -1))
        line = next(self.line_numbers[prefix] for prefix in prefixes if prefix in self.line_numbers)
        return f"{self.source}, line {line}"


def _get_key_path(error: object) -> KeyPath:
    return error.key_path if isinstance(error, DocumentError) else ()


def _format_details(details: Mapping[str, Any], model: type[BaseModel]) -> str:
    error_type, key_path = details["type"], details["loc"]
    if error_type == "extra_forbidden":
        return format_unknown_name("key", key_path[-1], _list_allowed_keys(model, key_path[:-1]))
    if error_type == "missing":
        return f"the key {key_path[-1]!r} is missing; add it"
    if error_type == "value_error":
        return str(details["ctx"]["error"])
    name = next((key for key in reversed(key_path) if str(key).isidentifier()), "the file")
    if key_path and isinstance(key_path[-1], int):
        name = f"each entry of {name}"
    requirement = _TYPE_REQUIREMENTS.get(error_type) or details["msg"].partition(" ")[2]
    return f"{name} {requirement}; got {reprlib.repr(details['input'])}"


def _list_allowed_keys(model: type[BaseModel], key_path: KeyPath) -> list[str]:
    for key in key_path:
        if key in model.model_fields:
            model = next(_find_models(model.model_fields[str(key)].annotation), model)
    return [info.alias or name for name, info in model.model_fields.items()]


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _find_models(argument)
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
