"""Select one sample of a dataset, or one window of footage."""

from collections.abc import Iterable
from pathlib import Path

from spikegate.cli.input_paths import NamedSample, format_sample_name, open_dataset, read_samples
from spikegate.cli.options import DataOptions
from spikegate.detectors import Detector
from spikegate.gateway import InputProfile
from spikegate.inputs import Events, is_dataset
from spikegate.utils import ParameterError


def select_sample(source: Path, options: DataOptions, profile: InputProfile | None, index: int | None) -> NamedSample:
    """Return the sample at `index` of the dataset `source`, or the only sample of `source`."""
    if not is_dataset(source):
        if index:
            raise ParameterError(f"{source} is one sample; omit --index", "index", index)
        return next(read_samples(source, options, profile))
    dataset = open_dataset(source, options, "test")
    if index is None and len(dataset) == 1:
        index = 0
    if index is None or index >= len(dataset):
        message = f"{source} holds {len(dataset):,} samples; select one with --index, counting from 0"
        raise ParameterError(message, "index", index)
    return NamedSample(format_sample_name(source, dataset, index), dataset[index])


def select_window(
    source: Path, windows: Iterable[Events], detector: Detector | None, at_seconds: float | None
) -> NamedSample:
    """Return the last window that starts by `at_seconds`, or else the one with the highest strength."""
    first_start, best_score, best_offset, best_window = None, -1.0, 0.0, None
    for window in windows:
        first_start = window.start if first_start is None else first_start
        offset = (window.start - first_start) / 1e6
        # `classify` prints times rounded to the millisecond.
        if at_seconds is not None and round(offset, 3) > at_seconds:
            break
        score = detector.detect([window])[0].strength if at_seconds is None and detector else offset
        if score > best_score:
            best_score, best_offset, best_window = score, offset, window
    if best_window is None or (at_seconds or 0) >= best_offset + best_window.duration / 1e6 + 1e-3:
        detail = "" if at_seconds is None else f" at {at_seconds:g} s, which is past its end"
        raise ParameterError(f"{source} has no window{detail}", "at", at_seconds)
    detail = ", its strongest window" if at_seconds is None else ""
    return NamedSample(f"{source} at {best_offset:.3f}s{detail}", best_window)
