"""The structure of a policy file. The class docstrings and field descriptions appear in the JSON Schema."""

import math
from functools import cached_property
from sys import float_info
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from spikegate.classifiers import Guarantee
from spikegate.detectors import KINDS, Detection, Kind
from spikegate.utils import DocumentError, StrictModel, format_unknown_name, parse_scalar

VERSION = 1
MAX_RULES = 100
MAX_FILTERS = 16

# Plain assignments, not `type` aliases, so that the JSON Schema inlines them.
_Fraction = Annotated[float, Field(ge=0, le=1, strict=True), BeforeValidator(parse_scalar)]
_Bound = Annotated[float, Field(ge=0, le=1e9, strict=True), BeforeValidator(parse_scalar)]
_Weight = Annotated[float, Field(gt=0, le=1e6, strict=True), BeforeValidator(parse_scalar)]
_Boolean = Annotated[bool, Field(strict=True), BeforeValidator(parse_scalar)]


class _Section(StrictModel):
    @model_validator(mode="before")
    @classmethod
    def _reject_null_values(cls, value: Any) -> Any:
        """A key with no value, often an indentation error, must not disable a condition or filter."""
        for key, item in value.items() if isinstance(value, dict) else ():
            if item is None:
                raise DocumentError(f"{key} has no value; set one, check the indentation, or remove the key", key)
        return value


class Bounds(_Section):
    """Bounds on a number. Each one that is present must hold."""

    below: _Bound | None = None
    at_most: _Bound | None = None
    above: _Bound | None = None
    at_least: _Bound | None = None

    @model_validator(mode="before")
    @classmethod
    def _require_bound(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not value:
            raise DocumentError(f"this condition needs a bound, as in {{below: 0.2}}; got {value!r}")
        return value

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The smallest and the largest number within every bound."""
        # The successor of 0 is subnormal, and equals 0 on a thread that flushes subnormal numbers.
        lows = self.at_least, None if self.above is None else max(math.nextafter(self.above, math.inf), float_info.min)
        highs = self.at_most, None if self.below is None else math.nextafter(self.below, -math.inf)
        return (
            max((low for low in lows if low is not None), default=-math.inf),
            min((high for high in highs if high is not None), default=math.inf),
        )


class FractionBounds(Bounds):
    """Bounds on a number from 0 to 1. Each one that is present must hold."""

    below: _Fraction | None = None
    at_most: _Fraction | None = None
    above: _Fraction | None = None
    at_least: _Fraction | None = None


class Condition(_Section):
    """A condition on the detection and the certificate. Every key that is present must match."""

    strength: FractionBounds | None = Field(None, description="The detector's estimate. An input is attacked from 0.2.")
    kind: list[Kind] | None = Field(None, description="The detected attack kind: one kind or a list.")
    attacked: _Boolean | None = None
    radius: Bounds | None = Field(None, description="What the certified classifier proves: events, or an L∞ distance.")
    relative_radius: FractionBounds | None = Field(None, description="The radius as a fraction of the event count.")
    margin: Bounds | None = Field(None, description="The lead of the certified classifier's highest score.")

    @field_validator("kind", mode="before", json_schema_input_type=Kind | list[Kind])
    @classmethod
    def _parse_kinds(cls, value: Any) -> list[Any]:
        kinds = value if isinstance(value, list) else [value]
        for kind in kinds:
            if kind not in KINDS:
                raise DocumentError(format_unknown_name("kind", kind, KINDS))
        return kinds

    def matches(self, detection: Detection, guarantee: Guarantee) -> bool:
        """Return whether an input with this `detection` and this `guarantee` satisfies the condition."""
        for index, low, high in self._guarantee_intervals:
            if not low <= guarantee[index] <= high:
                return False
        return (
            (self.strength is None or self.strength.interval[0] <= detection.strength <= self.strength.interval[1])
            and (self.kind is None or detection.kind in self.kind)
            and (self.attacked is None or detection.attacked == self.attacked)
        )

    def matches_all_from(self, minimum: Guarantee) -> bool:
        """Return whether every input with at least the `minimum` values satisfies the condition."""
        for index, low, high in self._guarantee_intervals:
            if not (low <= minimum[index] and high == math.inf):
                return False
        return self.strength is None and self.kind is None and self.attacked is None

    def matches_none_from(self, minimum: Guarantee) -> bool:
        """Return whether the condition's upper bounds exclude every input with at least the `minimum` values."""
        return any(minimum[index] > high for index, _, high in self._guarantee_intervals)

    @property
    def needs_certificate(self) -> bool:
        """Whether the condition tests a value of the certified classifier."""
        return bool(self._guarantee_intervals)

    @cached_property
    def _guarantee_intervals(self) -> list[tuple[int, float, float]]:
        """The index in `Guarantee` and the interval of each value that has bounds."""
        all_bounds: list[Bounds | None] = [getattr(self, name) for name in Guarantee._fields]
        return [(index, *bounds.interval) for index, bounds in enumerate(all_bounds) if bounds]


class Rule(_Section):
    """Selects a route. A rule with no `when` matches every input, and must be the last."""

    when: Condition | None = None
    route: str


class RouteSchema(_Section):
    """Filters, applied in order, and then a classifier."""

    filters: list[Any] = Field([], max_length=MAX_FILTERS)
    classifier: dict[str, _Weight] = Field(
        {"model": 1.0},
        min_length=1,
        description="model, hardened, certified, a custom name, or a weighted vote such as {hardened: 1, model: 0.2}.",
    )
    fitted: _Boolean = Field(False, description="Replace the filters' settings by those that the calibration fitted.")
    reject: _Boolean = Field(False, description="Return no decision.")

    @model_validator(mode="before")
    @classmethod
    def _parse_empty_route(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("filters", mode="before")
    @classmethod
    def _parse_filters(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("classifier", mode="before", json_schema_input_type=str | dict[str, _Weight])
    @classmethod
    def _parse_classifier(cls, value: Any) -> Any:
        if not isinstance(value, str | dict):
            raise DocumentError(f"classifier is a name or a vote, as in {{hardened: 1, model: 0.2}}; got {value!r}")
        return {value: 1.0} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_reject(self) -> Self:
        if self.reject and (self.filters or "classifier" in self.model_fields_set):
            raise DocumentError("a rejecting route has no filters or classifier; remove them or reject", "reject")
        return self


def _parse_version(value: Any) -> Any:
    value = parse_scalar(value)
    if value != VERSION or isinstance(value, bool):
        raise DocumentError(f"this spikegate reads policies of version {VERSION}; got {value!r}")
    return value


class PolicySchema(StrictModel):
    """A spikegate policy: named routes, and rules that select one. The first matching rule applies."""

    model_config = ConfigDict(title="spikegate policy")

    version: Annotated[Literal[1], BeforeValidator(_parse_version)]
    routes: dict[str, RouteSchema] = Field(min_length=1, max_length=MAX_RULES)
    rules: list[Rule] = Field(min_length=1, max_length=MAX_RULES)
