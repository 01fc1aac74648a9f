"""Parameter constraints, declared as annotations and checked by pydantic.

Validation is strict and never converts: `True` is not an integer, `"3"` is not a number, and an integer stays one.
Only a NumPy scalar is replaced, by its Python value.
"""

import dataclasses
import functools
import inspect
import reprlib
from annotationlib import Format
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np
from pydantic import Field, Strict, TypeAdapter, ValidationError

from spikegate.utils.errors import ParameterError

type Flag = Annotated[bool, Strict()]
type PositiveInteger = Annotated[int, Field(ge=1)]
type NonNegativeInteger = Annotated[int, Field(ge=0)]
type Fraction = Annotated[float, Field(ge=0, le=1)]


def validate_value[Value](parameter: str, value: Value, constraint: Any) -> Value:
    """Return `value` if it satisfies `constraint`.

    Args:
        parameter: The name that an error shows.
        value: The value to check.
        constraint: A type, such as `Annotated[int, Field(ge=1)]` or `Literal["sum", "mean"]`. Its validator is
            cached by identity, so declare it once, not in each call.

    Raises:
        ParameterError: If it does not.
    """
    value = value.item() if isinstance(value, np.generic) else value
    try:
        _build_adapter(constraint).validate_python(value, strict=True)
    except ValidationError as error:
        requirement = error.errors()[0]["msg"].partition(" should ")[2] or error.errors()[0]["msg"]
        raise ParameterError(f"{parameter} must {requirement}; got {reprlib.repr(value)}", parameter, value) from None
    return value


def validate_arguments[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate `function` to validate each argument whose annotation is a constraint (`Annotated` or `Literal`)."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    constraints = {name: p.annotation for name, p in signature.parameters.items() if is_constraint(p.annotation)}

    @functools.wraps(function)
    def call_validated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        bound = signature.bind(*args, **kwargs)
        for name, constraint in constraints.items():
            if name in bound.arguments:
                bound.arguments[name] = validate_value(name, bound.arguments[name], constraint)
        return function(*bound.args, **bound.kwargs)

    return call_validated


class ValidatedFields:
    """A base for dataclasses that validates each field whose annotation is a constraint (`Annotated` or `Literal`)."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.init and is_constraint(field.type):
                object.__setattr__(self, field.name, validate_value(field.name, getattr(self, field.name), field.type))


def is_constraint(annotation: Any) -> bool:
    """Return whether `annotation` is `Annotated` or `Literal`, an alias of one, or a union that holds one."""
    if isinstance(annotation, TypeAliasType):
        try:
            return is_constraint(annotation.__value__)
        except NameError:  # The alias names a type that is imported only for type checking.
            return False
    if get_origin(annotation) is Union:
        return any(map(is_constraint, get_args(annotation)))
    return get_origin(annotation) in (Annotated, Literal)


@functools.lru_cache(maxsize=1024)
def _build_adapter(constraint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(constraint)
