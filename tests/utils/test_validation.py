from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from spikegate.utils import (
    Flag,
    Fraction,
    ParameterError,
    PositiveInteger,
    ValidatedFields,
    validate_arguments,
    validate_value,
)


@pytest.mark.parametrize(
    ("value", "constraint", "expected"),
    [(1, Fraction, 1), (np.int32(3), PositiveInteger, 3), (np.float32(0.5), Fraction, 0.5), (np.True_, Flag, True)],
)
def test_validate_value_converts_only_numpy_scalars(value, constraint, expected):
    result = validate_value("size", value, constraint)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("value", "constraint"),
    [
        *((value, PositiveInteger) for value in (0, True, "3", 3.0, None)),
        *((value, Fraction) for value in (1.5, True, float("nan"))),
        (1, Flag),
        ("max", Literal["sum", "mean"]),
    ],
)
def test_validate_value_names_parameter_and_value(value, constraint):
    with pytest.raises(ParameterError, match=f"^size must be .*; got {value!r}$") as error_info:
        validate_value("size", value, constraint)
    assert error_info.value.parameter == "size"
    assert error_info.value.value is value


def test_validate_arguments_checks_only_constraints():
    @validate_arguments
    def echo_arguments(count: PositiveInteger, label: int = 0, *, rate: Fraction | None = None):
        return count, label, rate

    assert echo_arguments(2, "unchecked", rate=None) == (2, "unchecked", None)
    with pytest.raises(ParameterError, match=r"^count"):
        echo_arguments(0)
    with pytest.raises(ParameterError, match=r"^rate"):
        echo_arguments(1, rate=2)


def test_validated_fields_checks_frozen_dataclass():
    @dataclass(frozen=True)
    class Settings(ValidatedFields):
        count: PositiveInteger
        label: int = 0

    assert type(Settings(np.int64(2), "unchecked").count) is int
    with pytest.raises(ParameterError, match=r"^count"):
        Settings(0)
