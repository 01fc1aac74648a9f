"""Datasets in one `.npz` file: `x_train`, `y_train`, `x_test` and `y_test`, or only `x` and `y`."""

import functools
import math
import re
import shutil
import struct
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.adapters import to_sample
from spikegate.inputs.datasets.classes import ClassOrder, index_classes, to_label_vector, to_text, unify_spellings
from spikegate.inputs.datasets.dataset import Dataset
from spikegate.inputs.datasets.groups import GROUP_WORDS, name_groups
from spikegate.inputs.datasets.splits import parse_split, select_split, sort_splits
from spikegate.inputs.datasets.storage import ProcessLocal, check_temporary_space
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.formats.numpy_files import (
    ArrayHeader,
    load_member,
    read_headers,
    reject_object_array,
    require_frame_step,
)
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.limits import MAX_SENSOR_SIDE, MAX_VOXELS, check_limit
from spikegate.inputs.samples import Sample
from spikegate.utils import FileFormatError

_SAMPLE_WORDS = ("x", "images", "frames", "data")
_LABEL_WORDS = ("y", "labels", "targets")
# A zip member's local header, up to the lengths of its name and extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")


@dataclass(frozen=True)
class _RowLoader:
    name: str
    array: ProcessLocal[NDArray[Any]]
    options: DecoderOptions

    def __call__(self, index: int) -> Sample:
        with prefix_errors(f"{self.name}[{index}]"):
            with self.array.acquire_resource() as array:
                row = np.array(array[index])
            return to_sample(row, self.options)


def list_npz_splits(path: Path) -> list[str | None]:
    """Return the splits that have a sample array. `None` stands for an array whose name has no split."""
    with prefix_errors(path), zipfile.ZipFile(path) as archive:
        return list(_find_arrays(read_headers(archive), _SAMPLE_WORDS))


def read_npz_dataset(path: Path, split: str | None, class_order: ClassOrder, options: DecoderOptions) -> Dataset:
    """Open one split of an `.npz` file of images or frames, as `read_dataset` does. The samples stay on disk."""
    with prefix_errors(path), zipfile.ZipFile(path) as archive:
        headers = read_headers(archive)
        sample_arrays = _find_arrays(headers, _SAMPLE_WORDS)
        split = select_split(sample_arrays, split)
        name = sample_arrays.get(split)
        if name is None or not 3 <= (header := headers[name]).ndim <= 5 or not header.nbytes:
            contents = ", ".join(f"{key} {list(headers[key].shape)}" for key in list(headers)[:8]) or "nothing"
            raise FileFormatError(f"expected images or frames in x_train and x_test, or in x; found {contents}")
        reject_object_array(header)
        check_limit("the number of values in a sample", math.prod(header.shape[1:]), MAX_VOXELS, "crop them")
        check_limit("a sample's side", max(header.shape[-2:]), MAX_SENSOR_SIDE, "crop the samples")
        if header.ndim == 5:
            require_frame_step(options.step)

        def read_column(role_words: tuple[str, ...]) -> dict[str | None, list[str]]:
            """Return the values of each split, beginning with the training split."""
            keys = _find_arrays(headers, role_words)
            values = {}
            for key_split in sorted(keys, key=[*sort_splits(keys), None].index):
                array = load_member(archive, keys[key_split], headers[keys[key_split]])
                values[key_split] = list(map(to_text, to_label_vector(array).tolist()))
            if split in values and len(values[split]) != sample_count:
                message = f"{name} has {sample_count:,} samples, but {keys[split]} has {len(values[split]):,} entries"
                raise FileFormatError(message)
            return values

        sample_count, labels, groups = header.shape[0], None, None
        class_names: tuple[str, ...] = ()
        if split in (labels_by_split := read_column(_LABEL_WORDS)):
            # Classes are indexed over all splits, so that a class missing from one split shifts no index.
            spellings = unify_spellings(labels_by_split.values())
            texts = [*map(spellings.get, labels_by_split[split]), *spellings.values()]
            class_indices, class_names = index_classes(texts, class_order)
            labels = class_indices[:sample_count]
        for word in GROUP_WORDS:
            if split in _find_arrays(headers, (word, f"{word}s")):
                groups = name_groups(read_column((word, f"{word}s"))[split])
                break
    array = ProcessLocal(functools.partial(_map_array, path.absolute(), f"{name}.npy", header))
    loader = _RowLoader(f"{path}: {name}", array, options)
    return Dataset(loader, np.arange(sample_count), labels, class_names, groups=groups, split=split)


def _find_arrays(headers: dict[str, ArrayHeader], role_words: tuple[str, ...]) -> dict[str | None, str]:
    """Return, by split, the array names that consist of one of `role_words` and optionally a split."""
    names = {}
    for name in headers:
        words = re.split(r"[-_]", name.lower())
        splits = [parse_split(word) for word in words if word not in role_words]
        if all(splits) and len(splits) == len(words) - 1 <= 1:
            names[splits[0] if splits else None] = name
    return names


def _map_array(path: Path, member_name: str, header: ArrayHeader) -> NDArray[Any]:
    """Memory-map an array. A compressed one is first extracted into an anonymous temporary file."""
    with zipfile.ZipFile(path) as archive, path.open("rb") as file, tempfile.TemporaryFile() as temporary_file:
        member = archive.getinfo(member_name)
        if member.compress_type == zipfile.ZIP_STORED:
            file.seek(member.header_offset)
            variable_size = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
            offset = file.tell() + variable_size + header.offset
            return np.memmap(file, header.dtype, "r", offset, header.shape, header.order)
        check_temporary_space(member.file_size, "save it with numpy.savez, which needs no extraction")
        with archive.open(member) as content:
            shutil.copyfileobj(content, temporary_file)
        temporary_file.flush()
        return np.memmap(temporary_file, header.dtype, "r", header.offset, header.shape, header.order)
