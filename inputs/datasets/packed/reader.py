"""Selection of the format of a packed dataset, and the indexing of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spikegate.inputs.datasets.classes import ClassOrder, index_classes, list_indices
from spikegate.inputs.datasets.dataset import Dataset
from spikegate.inputs.datasets.groups import name_groups
from spikegate.inputs.datasets.packed.base import FilesBySplit, PackedFormat
from spikegate.inputs.datasets.packed.cifar import find_cifar_files, read_cifar_split
from spikegate.inputs.datasets.packed.heidelberg import find_heidelberg_files, read_heidelberg_split
from spikegate.inputs.datasets.packed.idx import find_idx_files, read_idx_split
from spikegate.inputs.datasets.splits import select_split
from spikegate.inputs.datasets.storage import Storage, is_hidden, open_parent_directory
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.read_options import DecoderOptions

_FORMATS = (
    PackedFormat(find_idx_files, read_idx_split),
    PackedFormat(find_cifar_files, read_cifar_split),
    PackedFormat(find_heidelberg_files, read_heidelberg_split),
)


@dataclass(frozen=True)
class PackedDataset:
    """The files of a packed dataset, by split."""

    storage: Storage
    format: PackedFormat
    files: FilesBySplit

    def read_split(self, path: Path, split: str | None, class_order: ClassOrder, options: DecoderOptions) -> Dataset:
        """Open one split, as `read_dataset` does. Errors name `path`."""
        with prefix_errors(path):
            split = select_split(self.files, split)
        all_files = [file for split_files in self.files.values() for file in split_files]
        samples = self.format.read_split(self.storage, self.files[split], all_files, options)
        groups = None if samples.groups is None else name_groups(samples.groups.tolist())
        if samples.labels is None:
            return Dataset(samples.load, np.arange(samples.count), groups=groups, split=split)
        # Listed classes count even if this split lacks them, so that no index shifts.
        display_names = dict(zip(list_indices(len(samples.class_names)), samples.class_names, strict=True))
        labels, class_names = index_classes([*samples.labels.tolist(), *display_names], class_order, display_names)
        return Dataset(
            samples.load, np.arange(samples.count), labels[: samples.count], class_names, groups=groups, split=split
        )


def find_packed_dataset(storage: Storage, names: Sequence[str] | None = None) -> PackedDataset | None:
    """Return the packed dataset among the files `names` of `storage`, if any. By default all files are candidates."""
    names = names or [name for name in storage.list_files() if not is_hidden(name)]
    for packed_format in _FORMATS:
        if files := packed_format.find_files(storage, names):
            return PackedDataset(storage, packed_format, files)
    return None


def find_packed_file(path: Path) -> PackedDataset | None:
    """Return the packed dataset that the single file `path` holds, if any. Its labels may lie beside it."""
    return find_packed_dataset(open_parent_directory(path), [path.name]) if path.is_file() else None
