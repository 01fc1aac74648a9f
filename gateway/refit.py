"""Refitting a calibration's threshold and alarm level on clean input alone."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from spikegate.classifiers import Classifier
from spikegate.detectors import Detector
from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.input_profile import InputProfile
from spikegate.gateway.model_fingerprint import ModelFingerprint
from spikegate.gateway.pipeline import Pipeline
from spikegate.gateway.streaming.processor import StreamWindowing, is_single_recording, trace_window
from spikegate.inputs import MAX_EVENTS, Events, as_sample, generate_complete_windows, is_empty, reject_path
from spikegate.policies import Policy
from spikegate.utils import Keyword, ParameterError, format_duration, validate_value

type _FalseAlarmRate = Annotated[float, Field(ge=1e-9, le=1)]
type _AlarmsPerHour = Annotated[float, Field(ge=1e-6, le=1e6)]

# Once this many samples lie above the threshold, further samples barely improve its precision.
_SAMPLES_ABOVE_THRESHOLD = 50
_REFIT_NOTE = "The detector's threshold was refitted after this evaluation."


def refit_threshold(
    artifacts: CalibrationArtifacts | None, model: Classifier | None, clean: Any, false_alarm_rate: float | None
) -> CalibrationArtifacts:
    """Return `artifacts` with a threshold set on `clean` and the fingerprint of `model`. See `Gateway.refit`."""
    artifacts, detector = _require_detector(artifacts)
    profile = artifacts.profile
    reject_path(clean)
    rate = profile.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
    rate = validate_value("false_alarm_rate", rate, _FalseAlarmRate)
    all_samples = _generate_samples([clean] if is_single_recording(clean) else clean, profile)
    min_sample_count = max(math.ceil(1 / rate - 1e-6) - 1, 1)
    samples = _subsample_evenly(all_samples, min_sample_count, _SAMPLES_ABOVE_THRESHOLD / rate)
    if all(map(is_empty, samples)):
        raise ParameterError("refitting needs clean samples, but got none or only empty or nearly empty ones", "clean")
    if profile.duration and np.median([sample.duration for sample in samples]) < profile.duration / 4:
        raise ParameterError(
            f"these recordings are far shorter than the calibrated {format_duration(profile.duration)}; "
            "if they are a stream's packets, pass gateway.windows(packets)",
            "clean",
        )
    if len(samples) < min_sample_count:
        supported_rate = Keyword("false_alarm_rate", math.ceil(1e4 / (len(samples) + 1)) / 1e4)
        raise ParameterError(
            t"a false-alarm rate of {rate:g} needs at least {min_sample_count:,} clean samples or windows that are not "
            t"nearly empty; got {len(samples):,}. Add samples, or accept {supported_rate}",
            "clean",
            len(samples),
        )
    detector = detector.fit_threshold(samples, rate)
    profile = replace(profile, false_alarm_rate=rate)
    if model and profile.fingerprint:
        profile.check_predictions(profile.fingerprint.query_model(model))
        profile = replace(profile, fingerprint=ModelFingerprint.from_probes(model, profile.fingerprint.probes))
    report = artifacts.report
    if report and _REFIT_NOTE not in report.notes:
        report = report.model_copy(update={"notes": [*report.notes, _REFIT_NOTE]})
    debounce = replace(artifacts.debounce, per_hour=None)
    return replace(artifacts, profile=profile, detector=detector, report=report, debounce=debounce)


def refit_alarm_level(
    artifacts: CalibrationArtifacts | None, packets: Iterable[Any], per_hour: float, windowing: StreamWindowing
) -> CalibrationArtifacts:
    """Return `artifacts` with the alarm level for `per_hour` false alarms. See `Gateway.refit_alarms`."""
    artifacts, _ = _require_detector(artifacts)
    pipeline = Pipeline(Policy.from_routes({"direct": {}}), artifacts, classifiers=None)
    windows = windowing.split_packets(packets, pipeline.max_event_count)
    per_hour = validate_value("per_hour", per_hour, _AlarmsPerHour)
    detected_windows = ((window.events, trace_window(pipeline, window).detection) for window in windows)
    debounce = artifacts.debounce.fit_level(detected_windows, per_hour, windowing.hop)
    return replace(artifacts, debounce=debounce)


def _require_detector(artifacts: CalibrationArtifacts | None) -> tuple[CalibrationArtifacts, Detector]:
    if artifacts is None or artifacts.detector is None:
        raise ParameterError("this gateway has no detector to refit; calibrate it first", "calibrated")
    return artifacts, artifacts.detector


def _subsample_evenly(samples: Iterable[Any], min_sample_count: int, max_sample_count: float) -> list[Any]:
    """Return evenly spaced samples, so that hours of input take bounded time and memory."""
    selected: list[Any] = []
    stride, event_count = 1, 0
    for index, sample in enumerate(samples):
        if index % stride == 0:
            selected.append(sample)
            event_count += len(sample)
        if len(selected) > max_sample_count or (event_count > MAX_EVENTS and len(selected) >= 2 * min_sample_count):
            selected, stride = selected[::2], 2 * stride
            event_count = sum(map(len, selected))
    return selected


def _generate_samples(clean: Iterable[Any], profile: InputProfile) -> Iterator[Any]:
    """Yield what would reach the detector: long recordings as complete windows, and other samples trimmed."""
    for value in clean:
        sample = as_sample(value, profile.sensor_size)
        profile.check_sample(sample)
        if isinstance(sample, Events) and profile.duration and profile.needs_windowing(sample.duration):
            parts = generate_complete_windows([sample], profile.duration)
        else:
            parts = iter([profile.trim_sample(sample)])
        yield from (part for part in parts if len(part) >= profile.min_event_count)
