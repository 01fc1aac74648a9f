"""Conversion between duration strings ("5ms") and integer microseconds."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import PydanticCustomError

from spikegate.utils.errors import ParameterError

# Keeps every difference of two timestamps inside int64.
MAX_TIME = 2**62 - 1

_UNIT_MICROSECONDS = {"h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1_000, "us": 1}
_PATTERN = re.compile(r"\s*(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(h|min|s|ms|us|µs|μs)\s*", re.IGNORECASE)
_REQUIREMENT = f"be a positive number with a unit (us, ms, s, min or h), such as '5ms', from 1us to {MAX_TIME:.1e}us"


def to_microseconds(duration: str, parameter: str = "duration") -> int:
    """Parse a duration.

    Args:
        duration: A positive number with a unit, such as "500us", "5ms" or "1.45s".
        parameter: The name that an error shows.

    Returns:
        The duration, rounded to integer microseconds.

    Raises:
        ParameterError: If the unit is missing, or the result is outside 1 to `MAX_TIME`.
    """
    if (microseconds := _parse_duration(duration)) is None:
        raise ParameterError(f"{parameter} must {_REQUIREMENT}; got {duration!r}", parameter, duration)
    return microseconds


def format_duration(microseconds: int) -> str:
    """Return the shortest exact string in s, ms or us that `to_microseconds` parses to `microseconds`."""
    unit = next(unit for unit in ("s", "ms", "us") if microseconds % _UNIT_MICROSECONDS[unit] == 0)
    return f"{microseconds // _UNIT_MICROSECONDS[unit]}{unit}"


def _parse_duration(duration: object) -> int | None:
    match = _PATTERN.fullmatch(duration) if isinstance(duration, str) else None
    microseconds = round(Decimal(match[1]) * _UNIT_MICROSECONDS.get(match[2].lower(), 1)) if match else 0
    return microseconds if 1 <= microseconds <= MAX_TIME else None


def _validate_duration(duration: Any) -> Any:
    if _parse_duration(duration) is None:
        raise PydanticCustomError("duration", "Input should {requirement}", {"requirement": _REQUIREMENT})
    return duration


# The constraint for a string that `to_microseconds` accepts.
type Duration = Annotated[str, BeforeValidator(_validate_duration)]
