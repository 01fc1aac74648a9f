"""Reading datasets from directories and archives."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.classes import (
    ClassOrder,
    index_classes,
    normalize_name,
    unify_spellings,
    validate_class_order,
)
from spikegate.inputs.datasets.dataset import Dataset
from spikegate.inputs.datasets.discovery import DatasetIndex, Entry, discover_samples
from spikegate.inputs.datasets.groups import name_groups
from spikegate.inputs.datasets.npz import list_npz_splits, read_npz_dataset
from spikegate.inputs.datasets.packed.reader import PackedDataset, find_packed_dataset, find_packed_file
from spikegate.inputs.datasets.splits import parse_split, select_split, sort_splits
from spikegate.inputs.datasets.storage import ARCHIVE_SUFFIXES, Storage, open_storage
from spikegate.inputs.events import Events
from spikegate.inputs.io.errors import SENSOR_KEYWORDS, prefix_errors
from spikegate.inputs.io.event_reader import decode_events, infer_sensor
from spikegate.inputs.io.formats.numpy_files import read_headers
from spikegate.inputs.io.image_reader import IMAGE_SUFFIXES, decode_image
from spikegate.inputs.io.read_options import DecoderOptions, ReadOptions, validate_options
from spikegate.inputs.samples import Image
from spikegate.utils import FileFormatError, Keyword, ParameterError, SensorSizeError

# The number of evenly spaced samples from which the sensor size or the channel count is inferred.
_PROBE_COUNT = 64


@dataclass(frozen=True)
class _RecordingLoader:
    storage: Storage
    entries: Sequence[Entry]
    options: DecoderOptions
    default_sensor: tuple[int, int] | None

    def __call__(self, index: int) -> Events:
        entry = self.entries[index]
        with self.storage.open_file(entry.file) as source:
            events = decode_events(replace(source, time_range=entry.time_range), self.options, self.default_sensor)
        if entry.time_range is None:
            return events
        start, end = entry.time_range
        if not len(events) or not (events.t[0] < end and start <= events.t[-1]):
            raise FileFormatError(f"{source.name}: the recording does not overlap its labelled range {start} to {end}")
        return events.window(start, end - start)


@dataclass(frozen=True)
class _ImageLoader:
    storage: Storage
    entries: Sequence[Entry]
    channels: int | None = None

    def __call__(self, index: int) -> Image:
        with self.storage.open_file(self.entries[index].file) as source:
            # Greyscale converts to colour without loss, but colour must not silently become greyscale.
            image = decode_image(source, 3 if self.channels == 3 else None)
        if self.channels not in (None, len(image)):
            raise FileFormatError(f"{source.name}: the image is in colour, but the dataset is greyscale; convert it")
        return image


def read_dataset(
    path: str | PathLike[str],
    *,
    split: str | None = None,
    labels: str | PathLike[str] | None = None,
    class_order: ClassOrder = "numeric",
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Open a dataset of recordings or images. Samples are loaded on access.

    Args:
        path: A directory, a zip or tar archive, an `.npz` file, an IDX image file (MNIST), a CIFAR batch, or an HDF5
            file in the layout of Spiking Heidelberg Digits.
        split: "train", "val" or "test". Required if the dataset has several splits.
        labels: The path of a label table. By default, labels come from a `labels.csv`, from DVS128 Gesture's
            tables, or from class directories.
        class_order: With "numeric", an integer label is its own class index. "text" sorts integers as text (0, 1, 10,
            2, ...), as torchvision and SpikingJelly do with directories. Both sort other names as text. A list of
            class names gives the order explicitly.
        **options: As for `read_events`. A sensor size that is neither stated nor given is inferred from up to 64
            files, and loading a sample that exceeds it raises `SensorSizeError`.

    Returns:
        The samples of the split. Classes are indexed over all splits.

    Raises:
        ParameterError: If `split`, an option or a label is invalid, or a required one is missing.
        FileFormatError: If the files or label tables are corrupt or inconsistent.
    """
    path, decoder_options, class_order = Path(path), validate_options(options), validate_class_order(class_order)
    if _is_npz_file(path):
        _reject_label_table(path, labels)
        return read_npz_dataset(path, split, class_order, decoder_options)
    archive_split = None
    other_archives: dict[str | None, Path] = {}
    if archives := _find_split_archives(path):
        with prefix_errors(path):
            path, split = archives.pop(archive_split := select_split(archives, split)), None
        other_archives = archives if labels is None else {}
    contents = _open_contents(path)
    if isinstance(contents, PackedDataset):
        _reject_label_table(path, labels)
        return contents.read_split(path, split, class_order, decoder_options)

    index = discover_samples(contents, path, None if labels is None else Path(labels))
    with prefix_errors(path):
        split = select_split({entry.split for entry in index.entries}, split)
        keys = np.flatnonzero([entry.split == split for entry in index.entries])
        if not len(keys):
            raise FileFormatError("the label tables list no samples")
    entries = [index.entries[key] for key in keys]
    loader = _create_loader(contents, index.entries, decoder_options, path)
    names = np.array([entry.name for entry in entries], object)
    dataset = Dataset(loader, keys, names=names, split=archive_split or split or parse_split(path.stem))
    # A column with one value, such as the camera's model, separates no samples.
    if len({entry.group for entry in index.entries}) > 1:
        with prefix_errors(path):
            dataset = replace(dataset, groups=name_groups(entry.group or "" for entry in index.entries)[keys])
    if entries[0].label is None:
        return dataset
    indices: dict[str | None, DatasetIndex] = {archive_split: index}
    indices |= {name: discover_samples(open_storage(archive), archive) for name, archive in other_archives.items()}
    with prefix_errors(path):
        class_indices, class_names = _index_labels(entries, indices, class_order)
    return replace(dataset, labels=class_indices, class_names=class_names)


def dataset_splits(path: str | PathLike[str]) -> tuple[str, ...]:
    """List the splits of a dataset.

    Args:
        path: As for `read_dataset`.

    Returns:
        Those of "train", "val" and "test" that the dataset has, in that order.

    Raises:
        FileFormatError: If the files or label tables are corrupt or inconsistent.
    """
    path = Path(path)
    if _is_npz_file(path):
        return sort_splits(list_npz_splits(path))
    if archives := _find_split_archives(path):
        return sort_splits(archives)
    if isinstance(contents := _open_contents(path), PackedDataset):
        return sort_splits(contents.files)
    return sort_splits({entry.split for entry in discover_samples(contents, path).entries})


def is_dataset(path: Path) -> bool:
    """Return whether `path` is a directory, an archive, or a file of many samples rather than of one."""
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        if dataset_splits(path):
            return True
        with prefix_errors(path), zipfile.ZipFile(path) as archive:
            headers = read_headers(archive)
        # A recording also has an array x, but of one dimension.
        return "x" in headers and "y" in headers and headers["x"].ndim >= 3
    return path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIXES) or find_packed_file(path) is not None


def _open_contents(path: Path) -> PackedDataset | Storage:
    """Return the packed dataset at `path`, or else the storage that holds one file for each recording or image."""
    if packed_file := find_packed_file(path):
        return packed_file
    storage = open_storage(path)
    return find_packed_dataset(storage) or storage


def _reject_label_table(path: Path, labels: object) -> None:
    if labels is not None:
        raise ParameterError(t"{path}: this dataset holds its own labels; omit {Keyword('labels')}", "labels", labels)


def _is_npz_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def _find_split_archives(path: Path) -> dict[str | None, Path]:
    """Return Train.zip and Test.zip, as N-MNIST is distributed, by split, unless they have been extracted."""
    children = sorted(path.iterdir()) if path.is_dir() else []
    if any(child.is_dir() and parse_split(child.name) for child in children):
        return {}
    return {split: child for child in children if child.suffix.lower() == ".zip" and (split := parse_split(child.stem))}


def _index_labels(
    entries: list[Entry], indices: dict[str | None, DatasetIndex], class_order: ClassOrder
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Index the labels of `entries` over all splits, so that a class missing from one split shifts no index.

    Args:
        entries: The samples of one split.
        indices: The index of the archive of each split, or under `None` that of the whole dataset.
        class_order: As for `read_dataset`.
    """
    labels_by_split: dict[str | None, set[str]] = {"train": set(), "val": set(), "test": set(), None: set()}
    display_names: dict[str, str] = {}
    for archive_split, index in indices.items():
        display_names |= index.class_names
        # An explicit order need not list the classes that have no samples.
        for entry in index.entries + (index.empty_classes if isinstance(class_order, str) else []):
            if entry.label is not None:
                labels_by_split[archive_split or entry.split].add(entry.label)
    spellings = unify_spellings(labels_by_split.values())
    class_keys = set(map(normalize_name, spellings))
    for directory in (directory for index in indices.values() for directory in index.other_directories):
        if isinstance(class_order, str) and normalize_name(str(directory.label)) not in class_keys:
            raise FileFormatError(
                t"{directory.file} holds files but no samples, so it is unclear whether it takes a class index; "
                t"move it out of the dataset, or list the classes in {Keyword('class_order')}"
            )
    labels = [*(spellings[str(entry.label)] for entry in entries), *spellings.values()]
    class_indices, class_names = index_classes(labels, class_order, display_names)
    return class_indices[: len(entries)], class_names


def _create_loader(
    storage: Storage, entries: list[Entry], options: DecoderOptions, path: Path
) -> _RecordingLoader | _ImageLoader:
    probe_indices = np.unique(np.linspace(0, len(entries) - 1, _PROBE_COUNT, dtype=int)).tolist()
    if entries[0].file.lower().endswith(IMAGE_SUFFIXES):
        has_colour = any(len(image) == 3 for image in map(_ImageLoader(storage, entries), probe_indices))
        return _ImageLoader(storage, entries, 3 if has_colour else 1)
    if options.sensor:
        return _RecordingLoader(storage, entries, options, None)
    sensors = []
    for file in dict.fromkeys(entries[index].file for index in probe_indices):
        with storage.open_file(file) as source:
            sensor, is_declared = infer_sensor(source, options)
        if is_declared:
            return _RecordingLoader(storage, entries, options, sensor)
        sensors.append(sensor)
    if len(sensors) < 2:
        raise SensorSizeError(t"{path}: cannot infer the sensor size from one file; set " + SENSOR_KEYWORDS, "width")
    width, height = np.max(sensors, axis=0).tolist()
    return _RecordingLoader(storage, entries, options, (width, height))
