"""Replay of an attack that the user recorded with their own camera."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from spikegate.attacks.base import Attack, Labels
from spikegate.attacks.events.polarities import list_polarities
from spikegate.attacks.target import Target
from spikegate.inputs import Events, Sample, get_shape, hash_sample, read_events
from spikegate.utils import ParameterError, ValidatedFields


@dataclass(frozen=True)
class Recorded(ValidatedFields, Attack):
    """Add a random window of a recorded attack to each recording. A file shorter than a sample is repeated.

    Args:
        path: An event file that contains only the attack.
        part: The half of the file's events to use, so that fitting and evaluation share none.
        time_unit: As for `read_events`.
        columns: As for `read_events`.

    Raises:
        ParameterError: If `path` is not a path or, on first use, `part` contains no events.
    """

    path: str | os.PathLike[str]
    part: Literal["whole", "first", "second"] = "whole"
    time_unit: str | None = None
    columns: str | None = None

    kind = "structured"
    knowledge = "whatever its recorder knew"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.path, str | os.PathLike):
            message = f"path must be a file name, in quotes if it looks like a number; got {self.path!r}"
            raise ParameterError(message, "path", self.path)

    @property
    def data_path(self) -> Path:
        return Path(self.path)

    def resolve_paths(self, directory: Path) -> Self:
        return replace(self, path=directory / self.data_path.expanduser())

    def select_split(self, split: Literal["fitting", "evaluation"]) -> Self:
        return replace(self, part="first" if split == "fitting" else "second") if self.part == "whole" else self

    def compute_data_digest(self, sample: Sample) -> bytes:
        _, height, width = get_shape(sample)
        return hash_sample(self._load_events(width, height))

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        source, attacked = self._load_events(samples[0].width, samples[0].height), []
        for sample in samples:
            window = _sample_window(source, sample.duration, rng)
            starts = np.arange(0, sample.duration, max(window.duration, 1))
            offsets = (starts[:, None] + window.t - window.start).ravel()
            in_bounds = offsets < sample.duration
            x, y, p = (np.tile(column, len(starts))[in_bounds] for column in (window.x, window.y, window.p))
            t = target.scales.quantize_timestamps(offsets[in_bounds], sample)
            polarities = list_polarities(sample, target.scales)
            attacked.append(sample.with_added(t=t, x=x, y=y, p=polarities[p.astype(np.intp) % len(polarities)]))
        return attacked

    @cached_property
    def _events_by_sensor_size(self) -> dict[tuple[int, int], Events]:
        return {}

    def _load_events(self, width: int, height: int) -> Events:
        """Return the events of `part`. The file is read once per sensor size."""
        if (width, height) not in self._events_by_sensor_size:
            source = read_events(self.path, width=width, height=height, time_unit=self.time_unit, columns=self.columns)
            # Split by event count and not by time, since a recording may begin long before its attack.
            median_time = int(source.t[len(source) // 2]) if len(source) else source.start
            start = median_time if self.part == "second" else source.start
            end = median_time if self.part == "first" else source.start + source.duration
            if not len(events := source.window(start, end - start)):
                message = f"{self.path} has too few events: part {self.part!r} is empty; record a longer attack"
                raise ParameterError(message, "path", self.path)
            self._events_by_sensor_size[width, height] = events
        return self._events_by_sensor_size[width, height]


def _sample_window(source: Events, duration: int, rng: Generator) -> Events:
    """Return a window around a random event, so that idle periods are rarely drawn."""
    duration = min(duration, source.duration)
    start = int(rng.choice(source.t)) - int(rng.random() * duration)
    return source.window(min(max(start, source.start), source.start + source.duration - duration), duration)
