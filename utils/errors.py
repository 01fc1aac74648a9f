"""Typed errors, which carry the parameter and the value that caused them."""

import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from string.templatelib import Interpolation, Template, convert
from typing import Self


@dataclass(frozen=True)
class Keyword:
    """A keyword argument inside an error's t-string, which each interface spells in its own syntax.

    Args:
        name: The parameter's name in the library.
        example: A value to show with it, or `None` for the name alone.
    """

    name: str
    example: object = None

    def __str__(self) -> str:
        return f"{self.name}=" if self.example is None else f"{self.name}={self.example!r}"


class SpikegateError(ValueError):
    """The base of every error that input or settings can cause.

    Args:
        message: Text, or a t-string that holds `Keyword` values.
        parameter: The name of the parameter at fault, if one is.
        value: The value that was refused.
    """

    def __init__(self, message: str | Template, parameter: str | None = None, value: object = None) -> None:
        self.parameter, self.value = parameter, value
        self._parts = [message] if isinstance(message, str) else [_format_part(part) for part in message]
        super().__init__(self.format_message())

    def format_message(self, format_keyword: Callable[[Keyword], str] = str) -> str:
        """Return the message, with each `Keyword` spelled by `format_keyword`."""
        return "".join(format_keyword(part) if isinstance(part, Keyword) else part for part in self._parts)

    def add_prefix(self, prefix: str) -> Self:
        """Put `prefix`, such as a file name, before the message, and return this error."""
        self._parts.insert(0, f"{prefix}: ")
        self.args = (self.format_message(),)
        return self

    def __reduce__(self) -> tuple[object, ...]:
        # Subclasses have other constructor arguments, and an error must survive the trip from a Ray worker.
        return ValueError.__new__, (type(self), *self.args), self.__dict__


class ParameterError(SpikegateError):
    """An argument or setting has an invalid value."""


class SensorSizeError(ParameterError):
    """The sensor size is missing, or contradicts the file or the events."""


class LimitError(SpikegateError):
    """Input exceeds a stated limit of size, nesting or rate."""


class FileFormatError(SpikegateError):
    """A file is corrupt, ambiguous or in an unsupported format."""


class BundleError(FileFormatError):
    """A bundle is corrupt, or needs a newer release."""


class ModelError(SpikegateError):
    """A model's structure or output contradicts its adapter's settings or the calibration."""


class ModelUnavailableError(ModelError):
    """A remote model did not respond, after all retries."""


def format_unknown_name(noun: str, name: object, known_names: Iterable[str]) -> str:
    """Return a message that `name` is no known `noun`, with the closest of `known_names` or else all of them."""
    names = list(known_names)
    if closest := get_close_matches(str(name)[:100].lower(), names, n=1):
        hint = f"did you mean {closest[0]!r}?"
    else:
        hint = f"choose from {', '.join(names)}" if names else "there are none to choose from"
    return f"unknown {noun} {reprlib.repr(name)}; {hint}"


def _format_part(part: str | Interpolation[object]) -> str | Keyword:
    if isinstance(part, str):
        return part
    if isinstance(part.value, Keyword):
        return part.value
    return format(convert(part.value, part.conversion), part.format_spec)
