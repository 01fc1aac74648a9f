"""The readers' keyword arguments, which supply what a file does not state."""

import functools
import re
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from spikegate.inputs.io.errors import SENSOR_KEYWORDS
from spikegate.inputs.limits import SensorSide
from spikegate.utils import Duration, ParameterError, SensorSizeError, ValidatedFields

type Convention = Literal["upright", "stored"]


class ReadOptions(TypedDict, total=False):
    """The keyword arguments of the readers. `read_events` describes them."""

    width: int | None
    height: int | None
    time_unit: str | None
    columns: str | None
    stream: str | int | None
    step: str | None
    convention: str | None
    out_of_range: str | None


@dataclass(frozen=True)
class DecoderOptions(ValidatedFields):
    """Validated `ReadOptions`."""

    width: SensorSide | None = None
    height: SensorSide | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    columns: str | None = None
    stream: str | int | None = None
    step: Duration | None = None
    convention: Convention | None = None
    out_of_range: Literal["error", "drop"] | None = None

    def __post_init__(self) -> None:
        if self.width is None and self.height is not None:
            raise SensorSizeError(t"set both " + SENSOR_KEYWORDS + t", or neither", "width")
        super().__post_init__()
        if self.columns is not None and not is_column_order(self.column_order, self.height in (None, 1)):
            raise ParameterError(
                "columns must name t, x, y and p once each, with _ for a column to skip, "
                f"such as 't,x,y,p', or for a 1-D spike train t and x; got {self.columns!r}",
                "columns",
                self.columns,
            )

    @property
    def sensor(self) -> tuple[int, int] | None:
        """`(width, height)` in pixels, if `width` is set. Without `height` it is a spike train's channel count."""
        return None if self.width is None else (self.width, self.height or 1)

    @property
    def is_spike_train(self) -> bool:
        """Whether the options describe a 1-D spike train, whose table may omit y and p."""
        return self.sensor == (self.width, 1) or (bool(self.columns) and "y" not in self.column_order)

    @functools.cached_property
    def column_order(self) -> str:
        """`columns` as one letter per column, or an empty string."""
        return re.sub(r"[,\s]", "", "".join(self.columns or "")).lower()


def validate_options(options: ReadOptions) -> DecoderOptions:
    """Return `options` validated, or raise `ParameterError`."""
    is_hashable = all(isinstance(value, int | str | None) for value in options.values())
    return (_create_cached_options if is_hashable else _create_cached_options.__wrapped__)(**options)


@functools.lru_cache(maxsize=64, typed=True)
def _create_cached_options(**options: Any) -> DecoderOptions:
    """Validation takes as long as reading a small file, and a program reads many with the same options."""
    return DecoderOptions(**options)


def is_column_order(letters: str, is_spike_train: bool = False) -> bool:
    """Return whether `letters` holds t, x, y and p once each, besides underscores. A spike train may omit y and p."""
    fields = "".join(sorted(letters.replace("_", "")))
    return fields == "ptxy" or (is_spike_train and fields in ("tx", "ptx"))
