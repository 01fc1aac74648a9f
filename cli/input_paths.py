"""Read what an input path holds: a dataset, an image, one recording or long footage."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikegate.cli.options import DataOptions
from spikegate.gateway import InputProfile
from spikegate.inputs import (
    IMAGE_SUFFIXES,
    Dataset,
    Events,
    SensorMismatchError,
    dataset_splits,
    is_dataset,
    list_sample_files,
    prefix_errors,
    read_dataset,
    read_events,
    read_image,
    read_packets,
    reindex_classes,
)
from spikegate.utils import Keyword, ParameterError


class NamedSample(NamedTuple):
    """A `sample` with the `name` that output shows, and its `label` if it is from a labelled dataset."""

    name: str
    sample: Any
    label: int | None = None


@contextmanager
def assume_calibrated_sensor(options: DataOptions, profile: InputProfile | None) -> Iterator[DataOptions]:
    """Yield `options` with the sensor size of `profile` as the default.

    If a file contradicts that default, the error names the bundle instead of options that the user did not pass.
    """
    completed_options = options.with_default_sensor(profile.sensor_size if profile else None)
    try:
        yield completed_options
    except SensorMismatchError as error:
        if completed_options != options:
            error.replace_hint("the bundle fits only the sensor that it was calibrated on")
        raise


def is_recording(path: Path) -> bool:
    """Return whether `path` is one event file, rather than a dataset or an image."""
    return not is_dataset(path) and path.suffix.lower() not in IMAGE_SUFFIXES


def is_footage(path: Path, options: DataOptions, profile: InputProfile | None) -> bool:
    """Return whether `path` is a recording too long to be one sample of `profile`. Only its start is read."""
    if profile is None or profile.kind == "images" or not is_recording(path):
        return False
    with closing(read_packets(path, **options.get_read_options())) as packets:
        return any(map(profile.needs_windowing, accumulate(packet.duration for packet in packets)))


def open_dataset(path: Path, options: DataOptions, default_split: str) -> Dataset:
    """Return the dataset at `path`. `default_split` applies if it exists and `options` name no split."""
    split = options.split or (default_split if default_split in dataset_splits(path) else None)
    return read_dataset(path, **replace(options, split=split).get_dataset_options())


def open_samples(
    path: Path, options: DataOptions, default_split: str, window: str | None
) -> Dataset | list[Callable[[], Iterator[Events]]]:
    """Return the result of `open_dataset`, or with a `window`, a function that reads the packets of each recording.

    Raises:
        ParameterError: If `path` is one recording, and `window` is not set.
    """
    path.stat()
    if window is None:
        if is_recording(path):
            message = (
                t"{path} is one recording; pass a dataset, or read it as footage with {Keyword('window', '300ms')}"
            )
            raise ParameterError(message, "window")
        return open_dataset(path, options, default_split)
    options.reject_dataset_options("--window reads unlabelled footage")
    files = list_sample_files(path) if path.is_dir() else [path]
    return [partial(read_packets, file, **options.get_read_options()) for file in files]


def read_groups(samples: Any, source: str | None) -> list[str] | None:
    """Return each sample's group from `--groups`, or `None` without that option.

    Args:
        samples: The result of `open_samples`.
        source: A CSV file with rows of file name and group, or a regular expression whose first capture group, or
            else whole match, in a sample's file name is its group.

    Raises:
        ParameterError: If the samples have no file names, or one of them has no group.
    """
    if source is None:
        return None
    option = Keyword("groups", source)
    if not isinstance(samples, Dataset) or samples.names is None:
        raise ParameterError(t"{option} needs a dataset with one file per sample; omit it", "groups", source)
    names = [Path(name) for name in samples.names]
    if source.lower().endswith(".csv"):
        with Path(source).open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.reader(line.replace(";", ",") if "," not in line else line for line in file)
            table = {row[0].strip().replace("\\", "/"): row[1].strip() for row in rows if len(row) > 1}
        groups = [table.get(name.as_posix()) or table.get(name.name) or table.get(name.stem) for name in names]
    else:
        try:
            matches = [re.search(source, name.as_posix()) for name in names]
        except re.PatternError as error:
            message = t"{option} is neither a .csv file nor a regular expression ({error})"
            raise ParameterError(message, "groups", source) from None
        groups = [match and match[min(match.re.groups, 1)] for match in matches]
    for name, group in zip(names, groups, strict=True):
        if not group:
            raise ParameterError(t"{option} gives no group for {name}; every sample needs one", "groups", source)
    return list(filter(None, groups))


def format_sample_name(path: Path, dataset: Dataset, index: int) -> str:
    """Return the file name of sample `index` in the `dataset` at `path`, or else `path[index]`."""
    return f"{path}[{index}]" if dataset.names is None else str(path / dataset.names[index])


def read_samples(path: Path, options: DataOptions, profile: InputProfile | None) -> Iterator[NamedSample]:
    """Yield each sample at `path`, with labels indexed as in `profile`. A dataset's default split is "test"."""
    if is_dataset(path):
        dataset = reindex_classes(open_dataset(path, options, "test"), profile.class_names if profile else None)
        for index, sample in enumerate(dataset):
            label = None if dataset.labels is None else int(dataset.labels[index])
            yield NamedSample(format_sample_name(path, dataset, index), sample, label)
        return
    options.reject_dataset_options(f"{path} is one sample")
    if profile and profile.kind == "images" and path.suffix.lower() == ".npy":
        with prefix_errors(path):
            yield NamedSample(str(path), np.load(path))
    elif is_recording(path):
        yield NamedSample(str(path), read_events(path, **options.get_read_options()))
    else:
        # Grayscale converts to color without loss, but color must not silently become grayscale.
        yield NamedSample(str(path), read_image(path, channels=3 if profile and profile.shape[0] == 3 else None))
