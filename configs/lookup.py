"""Lookup of policies and suites by path or by built-in name."""

import os
from collections.abc import Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from spikegate.utils import Document, ParameterError, format_unknown_name


def list_builtin_policies() -> dict[str, Traversable]:
    """Return the policy files in the package, by name."""
    return _list_directory("policies")


def list_builtin_suites() -> dict[str, Traversable]:
    """Return the suite files in the package, by name."""
    return _list_directory("suites")


def resolve_config(
    noun: str, path_or_name: str | os.PathLike[str], builtins: Mapping[str, Traversable], prefix: str = ""
) -> Document:
    """Parse a YAML file or, if no file has that name, the built-in one.

    Args:
        noun: "policy" or "suite", for errors.
        path_or_name: A path, or a built-in name with or without ".yaml".
        builtins: The built-in files, by name.
        prefix: A prefix of built-in names, such as "events-". The prefixed name takes precedence.

    Raises:
        FileNotFoundError: If neither exists.
        ParameterError: If `path_or_name` is YAML text.
    """
    if isinstance(path_or_name, str) and "\n" in path_or_name:
        message = f"{noun} must be a path or a built-in name; for YAML text use {noun.title()}.from_text"
        raise ParameterError(message, noun, path_or_name)
    path = Path(path_or_name)
    if path.is_file() or path.name != os.fspath(path_or_name):
        return Document.read(path)
    name = path.name.removesuffix(".yaml")
    for candidate in (prefix + name, name):
        if candidate in builtins:
            return Document.parse(builtins[candidate].read_bytes(), f"{candidate}.yaml")
    raise FileNotFoundError(f"no file {path}, and an {format_unknown_name(f'built-in {noun}', name, builtins)}")


def _list_directory(directory: str) -> dict[str, Traversable]:
    entries = (files("spikegate.configs") / directory).iterdir()
    return {entry.name.removesuffix(".yaml"): entry for entry in sorted(entries, key=lambda entry: entry.name)}
