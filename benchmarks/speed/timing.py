"""Interleaved timing of function calls, and Markdown formatting of the results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import process_time
from typing import Any, Self

import numpy as np

# A function and its inputs. Use several small inputs: the branch predictor memorises a single repeated one.
type Workload = tuple[Callable[[Any], object], Sequence[Any]]

_MIN_CALL_COUNT = 5
# Each workload runs for this long before the next, so that a fast function is measured many times.
_TIME_SLICE_SECONDS = 0.02


@dataclass(frozen=True)
class Timing:
    """The median and 99th percentile in seconds. With under 100 calls, `p99` is close to the maximum."""

    median: float
    p99: float

    @classmethod
    def from_seconds(cls, seconds: Sequence[float]) -> Self:
        """Summarise the durations of individual calls."""
        return cls(*np.quantile(seconds, [0.5, 0.99]))

    def __str__(self) -> str:
        return f"{format_milliseconds(self.median)} / {format_milliseconds(self.p99)}"


def time_workloads(*workloads: Workload, seconds: float = 0.5) -> list[Timing]:
    """Return the CPU time per call of each workload. They are interleaved, so that machine load affects all equally."""
    for function, inputs in workloads:
        function(inputs[-1])
    durations: list[list[float]] = [[] for _ in workloads]
    end_time = process_time() + seconds
    while process_time() < end_time or min(len(durations[0]), len(durations[-1])) < _MIN_CALL_COUNT:
        for (function, inputs), call_durations in zip(workloads, durations, strict=True):
            slice_end_time = process_time() + _TIME_SLICE_SECONDS
            while process_time() < slice_end_time:
                for argument in inputs:
                    start_time = process_time()
                    function(argument)
                    call_durations.append(process_time() - start_time)
    return list(map(Timing.from_seconds, durations))


def format_milliseconds(seconds: float) -> str:
    """Return `seconds` as milliseconds with three significant digits."""
    return np.format_float_positional(seconds * 1e3, 3, unique=False, fractional=False, trim="-")


def format_ratio(timing: Timing, baseline: Timing) -> str:
    """Return the ratio of the medians, such as "2.5x"."""
    return f"{timing.median / baseline.median:.1f}x"


def format_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown heading and table."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (headings, *rows)]
    return "\n".join([f"## {title}", "", lines[0], "|---" * len(headings) + "|", *lines[1:]])
