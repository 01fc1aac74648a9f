"""The sensor, encoding, classes and model that a calibration is valid for."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from spikegate.classifiers import NO_DECISION, Classifier, Predictions
from spikegate.gateway.model_fingerprint import ModelFingerprint
from spikegate.inputs import (
    MAX_EVENTS,
    Encoding,
    Events,
    InputKind,
    Sample,
    SensorSide,
    as_sample,
    compute_flood_limit,
    describe_size,
    get_input_kind,
    get_shape,
)
from spikegate.utils import (
    MAX_TIME,
    Fraction,
    ModelError,
    NonNegativeInteger,
    ParameterError,
    ValidatedFields,
    format_duration,
    to_microseconds,
    validate_value,
)

type _Microseconds = Annotated[int, Field(ge=1, le=MAX_TIME)]

_MAX_PROFILED_SAMPLES = 64
# Up to this many first events are stray if a pause of this fraction of the calibrated duration follows them.
_MAX_STRAY_EVENTS, _MIN_STRAY_PAUSE = 16, 0.03


@dataclass(frozen=True)
class InputProfile(ValidatedFields):
    """The input and the model of a calibration, against which later ones are checked.

    Attributes:
        kind: "events" or "images".
        shape: `(channels, height, width)`.
        duration: The median recording's duration, in microseconds; `None` for images.
        encoding: The result of `describe_encoding` for the model's encoding.
        class_count: The model's number of classes.
        class_names: By label; may be empty.
        false_alarm_rate: The requested rate. The detector has the rate that the samples supported.
        fingerprint: Identifies the model.
        max_duration: The longest calibrated recording's duration, in microseconds. By default `duration`.
        min_event_count: A recording with fewer events gets no decision.
        largest_event_count: A power of two above the size of every calibrated recording. It raises the flood limit.
    """

    kind: InputKind
    shape: tuple[int, int, int]
    duration: int | None
    encoding: str | None
    class_count: Annotated[int, Field(ge=2)]
    class_names: tuple[str, ...]
    false_alarm_rate: Fraction
    fingerprint: ModelFingerprint | None = field(default=None, repr=False, compare=False)
    max_duration: int | None = None
    min_event_count: NonNegativeInteger = 0
    largest_event_count: NonNegativeInteger = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        channels, height, width = (validate_value("shape", size, SensorSide) for size in self.shape)
        object.__setattr__(self, "shape", (channels, height, width))
        object.__setattr__(self, "class_names", tuple(map(str, self.class_names)))
        if self.kind == "events":
            for name in ("duration", "max_duration"):
                object.__setattr__(
                    self, name, validate_value(name, getattr(self, name) or self.duration, _Microseconds)
                )
        elif self.duration is not None or self.max_duration is not None:
            raise ParameterError("duration and max_duration must be None for images", "duration", self.duration)

    @classmethod
    def from_samples(
        cls,
        model: Classifier,
        samples: Sequence[Any],
        predictions: Predictions,
        *,
        class_count: int,
        class_names: Sequence[str] | None = None,
        false_alarm_rate: float,
    ) -> Self:
        """Return the profile of clean samples and a model.

        Args:
            model: Queried for its fingerprint.
            samples: Clean samples of one kind and shape.
            predictions: The model's predictions for `samples`.
            class_count: The model's number of classes.
            class_names: By label.
            false_alarm_rate: The requested fraction of clean samples to flag.
        """
        # Idle windows, which get no decision, would make the probes too sparse for the model to classify.
        decided_indices = np.flatnonzero(predictions.labels != NO_DECISION)
        indices = decided_indices if len(decided_indices) else np.arange(len(samples))
        subset = [as_sample(samples[int(index)]) for index in indices[:: len(indices) // _MAX_PROFILED_SAMPLES + 1]]
        kind, shape = get_input_kind(subset[0]), get_shape(subset[0])
        duration, max_duration, event_count, min_event_count = None, None, 0, 0
        if recordings := [sample for sample in subset if isinstance(sample, Events)]:
            duration = max(int(np.median([recording.duration for recording in recordings])), 1)
            max_duration = max(sample.duration for sample in samples)
            event_count = 2 ** round(np.log2(1 + np.quantile([len(recording) for recording in recordings], 0.75)))
            counts = np.array([len(samples[int(index)]) for index in indices])
            # Footage has idle windows, and the model's answers to such input must stand.
            min_event_count = min(compute_min_event_count(int(np.median(counts))), int(np.quantile(counts, 0.01)) // 2)
        fingerprint = ModelFingerprint.from_model(model, shape, duration, event_count)
        names = () if class_names is None else tuple(class_names)
        encoding = describe_encoding(model.encoding)
        limits = max_duration, min_event_count, 2 ** max(map(len, samples)).bit_length() if recordings else 0
        return cls(kind, shape, duration, encoding, class_count, names, false_alarm_rate, fingerprint, *limits)

    @property
    def sensor_size(self) -> tuple[int, int] | None:
        """`(width, height)` of the event camera; `None` for images."""
        return (self.shape[2], self.shape[1]) if self.kind == "events" else None

    @property
    def max_event_count(self) -> int | None:
        """The event count above which a recording is a flood; `None` for images."""
        if self.sensor_size is None or self.max_duration is None:
            return None
        return min(
            max(compute_flood_limit(*self.sensor_size, self.max_duration), 4 * self.largest_event_count), MAX_EVENTS
        )

    def needs_windowing(self, duration: int) -> bool:
        """Return whether a recording of `duration` microseconds is too long to be one sample."""
        return self.max_duration is not None and duration > 1.5 * self.max_duration

    def trim_sample(self, sample: Any) -> Any:
        """Return `sample` without stray early events and the events after `max_duration`, or else the same object.

        The fitted components divide a recording's window into frames, so one early event would shift the others, and
        one late event would compress them.

        Raises:
            ParameterError: If the recording needs windowing and trimming would remove most of its events.
        """
        if self.duration is None or self.max_duration is None:
            return sample
        if sample.start_inferred:
            sample = _remove_early_events(sample, self.duration)
        if sample.duration <= self.max_duration:
            return sample
        trimmed = sample.window(sample.start, self.max_duration)
        if self.needs_windowing(sample.duration) and 2 * len(trimmed) < len(sample):
            raise ParameterError(
                f"the recording lasts {sample.duration / 1e6:g} s, but the gateway was calibrated on at most "
                f"{self.max_duration / 1e6:g} s; check its time unit, or stream it if it is footage",
                "sample",
                sample,
            )
        return trimmed

    def check_sample(self, sample: Sample) -> None:
        """Raise a `ParameterError` if `sample` is of another kind or shape than calibrated."""
        if get_input_kind(sample) != self.kind or get_shape(sample) != self.shape:
            raise ParameterError(
                f"the gateway was calibrated on {describe_size(self.kind, self.shape)}, but got "
                f"{describe_size(get_input_kind(sample), get_shape(sample))}; check its size, or calibrate on these",
                "sample",
                sample,
            )

    def check_predictions(self, predictions: Predictions, source: str = "the model") -> None:
        """Raise a `ModelError` that names `source` if `predictions` has another number of classes than calibrated."""
        if predictions.scores is None:
            class_count = max([self.class_count - 1, *predictions.labels.tolist()]) + 1
        else:
            class_count = predictions.scores.shape[1]
        if class_count != self.class_count:
            raise ModelError(
                f"the gateway was calibrated for {self.class_count} classes, but {source} has {class_count}; "
                "use the classifier that it was calibrated with, or calibrate again",
                "model",
            )

    def check_encoding(self, model: Classifier) -> None:
        """Raise a `ModelError` if `model` declares another encoding than calibrated.

        A model that declares none may encode internally, so only the fingerprint can check it.
        """
        encoding = describe_encoding(model.encoding)
        if encoding and self.encoding and encoding != self.encoding:
            raise ModelError(
                f"the gateway was calibrated with {self.encoding}, but the model has {encoding}; "
                "use the same encoding, or calibrate again",
                "encoding",
                model.encoding,
            )

    def describe_model_change(self, model: Classifier) -> str | None:
        """Return how `model` differs from the calibrated one, or `None` if it does not.

        Raises:
            ModelError: If it has another number of classes.
        """
        if self.fingerprint is None:
            return None
        predictions = self.fingerprint.query_model(model)
        self.check_predictions(predictions)
        return self.fingerprint.describe_difference(model, predictions)

    def get_class_name(self, label: int | None) -> str | None:
        """Return the name of `label`, or `None` if it has none."""
        return self.class_names[label] if label is not None and label < len(self.class_names) else None


def compute_min_event_count(median_event_count: int) -> int:
    """Return the event count below which a recording is nearly empty. Real gestures vary 25-fold in length."""
    return median_event_count // 50


def _remove_early_events(recording: Events, duration: int) -> Events:
    """Start the window after a long pause among the first events, if that brings its length closer to `duration`."""
    if recording.duration <= duration:
        return recording
    # A recording of a few events has no majority that defines its window.
    times = recording.t[: min(_MAX_STRAY_EVENTS, len(recording) // 20) + 1].tolist()
    starts = [later for earlier, later in pairwise(times) if later - earlier > _MIN_STRAY_PAUSE * duration]
    end = recording.start + recording.duration
    start = min([recording.start, *starts], key=lambda start: abs(end - start - duration))
    return recording if start == recording.start else recording.window(start, end - start)


def describe_encoding(encoding: Encoding | None) -> str | None:
    """Return the class name and the non-default settings of `encoding`, such as "Binning(steps=10)".

    Bundles store this text. Defaults are omitted so that a setting added later changes no description.
    """
    if encoding is None:
        return None
    settings = []
    fields: Sequence[dataclasses.Field[Any]] = ()
    if dataclasses.is_dataclass(encoding):
        fields = dataclasses.fields(encoding)
    for setting in fields:
        value = getattr(encoding, setting.name)
        # The repr of another type may contain an address, which differs from run to run.
        if isinstance(value, int | float | str | tuple) and value != setting.default and setting.name != "seed":
            with suppress(ValueError):
                value = format_duration(to_microseconds(value)) if isinstance(value, str) else value
            settings.append(f"{setting.name}={value!r}")
    return f"{type(encoding).__name__}({', '.join(settings)})"
