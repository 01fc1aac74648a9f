"""Registries that map names in YAML to factories."""

import inspect
import re
import reprlib
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from spikegate.utils.errors import ParameterError, format_unknown_name
from spikegate.utils.yaml_document import DocumentError
from spikegate.utils.yaml_parser import parse_scalar

NAME_PATTERN = re.compile(r"\w[\w.+-]{0,63}")


class Registry[Product]:
    """Maps names to factories, usually frozen dataclasses, whose parameters are the settings in YAML.

    YAML can name only what Python code has registered, so reading it never imports anything.

    Args:
        noun: What errors call a product, such as "filter".
        builtin_factories: The initial entries, which cannot be replaced.
    """

    def __init__(self, noun: str, builtin_factories: Mapping[str, Callable[..., Product]] | None = None) -> None:
        self.noun = noun
        self._factories = dict(builtin_factories or {})
        self._builtin_names = frozenset(self._factories)

    def register(self, name: str, factory: Callable[..., Product]) -> None:
        """Add `factory` under `name`. A custom name may be registered again, as rerunning a notebook cell does.

        Raises:
            ParameterError: If `name` is built in or not one word, or `factory` is not callable.
        """
        if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
            raise ParameterError(f"name must be one word, such as 'my_{self.noun}'; got {name!r}", "name", name)
        if name in self._builtin_names:
            raise ParameterError(f"{name!r} is a built-in {self.noun}; choose another name", "name", name)
        if not callable(factory):
            message = f"factory must be a class or function that builds the {self.noun}; got {factory!r}"
            raise ParameterError(message, "factory", factory)
        self._factories[name] = factory

    @property
    def custom_factories(self) -> dict[str, Callable[..., Product]]:
        """The factories that users have registered, by name."""
        return {name: factory for name, factory in self._factories.items() if name not in self._builtin_names}

    def build(self, name: str, settings: Mapping[str, Any] | None = None) -> Product:
        """Call the factory `name` with `settings` as keyword arguments.

        Raises:
            ParameterError: If `name` or a setting is invalid. If the factory's error names a `parameter`, this is a
                `DocumentError` whose key path ends with it.
        """
        settings = settings or {}
        self.validate_setting_names(name, settings)
        # Some tools quote every value, and the string "false" is truthy.
        parameters = self.get_parameters(name)
        numeric_keys = {key for key, parameter in parameters.items() if isinstance(parameter.default, int | float)}
        settings = {key: parse_scalar(value) if key in numeric_keys else value for key, value in settings.items()}
        try:
            return self._factories[name](**settings)
        except (TypeError, ValueError) as error:
            parameter = getattr(error, "parameter", None)
            key_path = (name, parameter) if parameter else (name,)
            raise DocumentError(f"{name}: {error}", *key_path, value=getattr(error, "value", None)) from error

    def validate_setting_names(self, name: str, settings: Mapping[str, Any]) -> None:
        """Check the keys of `settings` against the signature of the factory `name`, ignoring the values.

        Raises:
            ParameterError: If `name` or a key is unknown, or a required key is missing.
        """
        parameters = self.get_parameters(name)
        known_keys = [key for key, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]
        for key in settings:
            if key not in known_keys and len(known_keys) == len(parameters):
                raise DocumentError(format_unknown_name(f"{name} setting", key, known_keys), name, key)
        for key in known_keys:
            if key not in settings and parameters[key].default is inspect.Parameter.empty:
                raise ParameterError(f"{name} needs the setting {key!r}", key)

    def get_parameters(self, name: str) -> Mapping[str, inspect.Parameter]:
        """Return the parameters of the factory `name`, except `*args`."""
        # An annotation may name a type that is imported only for type checking.
        parameters = inspect.signature(self[name], annotation_format=Format.FORWARDREF).parameters
        return {key: value for key, value in parameters.items() if value.kind is not value.VAR_POSITIONAL}

    def parse_entry(self, entry: Any) -> tuple[str, dict[str, Any]]:
        """Return the name and settings of a YAML entry.

        Raises:
            ParameterError: If `entry` is neither `name` nor `{name: {setting: value}}`.
        """
        if isinstance(entry, str):
            return entry, {}
        if isinstance(entry, dict) and len(entry) == 1:
            [(name, settings)] = entry.items()
            if settings is None or isinstance(settings, dict):
                return name, settings or {}
        message = f"write each {self.noun} as '- name' or '- name: {{setting: value}}'; got {reprlib.repr(entry)}"
        raise ParameterError(message, self.noun, entry)

    def find_name(self, instance: object) -> str | None:
        """Return the name under which the class of `instance` is registered, or `None`."""
        return next((name for name, factory in self._factories.items() if factory is type(instance)), None)

    def __getitem__(self, name: str) -> Callable[..., Product]:
        if name not in self._factories:
            raise ParameterError(format_unknown_name(self.noun, name, self._factories), self.noun, name)
        return self._factories[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._factories)
