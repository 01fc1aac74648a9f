"""MNIST's IDX files: a file of images and a file of labels for each split, optionally gzipped."""

import functools
import math
import re
import struct
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.packed.base import (
    FilesBySplit,
    PackedSamples,
    PixelLoader,
    group_by_split,
    open_decompressed,
)
from spikegate.inputs.datasets.splits import parse_split
from spikegate.inputs.datasets.storage import ProcessLocal, Storage
from spikegate.inputs.io.errors import TruncatedFileError
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.limits import MAX_FILE_BYTES, MAX_SAMPLES, MAX_SENSOR_SIDE, check_limit
from spikegate.utils import FileFormatError

# Some mirrors put each file into a directory of the same name, or spell it "images.idx3-ubyte".
_FILE_NAME = re.compile(r"(.*?)(images|labels)[-._]idx[13][-._]ubyte(?:\.gz)?", re.I)
_UNSIGNED_BYTE_TYPE = 8


def find_idx_files(storage: Storage, names: Sequence[str]) -> FilesBySplit:
    """Return the image files among `names`, by split."""

    def find_split(name: str) -> str | None:
        return parse_split(name.rpartition("images")[0].strip("-_.").replace("t10k", "test"))

    return group_by_split(_index_files(names, "images").values(), find_split)


def read_idx_split(
    storage: Storage, files: Sequence[str], all_files: Sequence[str], options: DecoderOptions
) -> PackedSamples:
    """Open one image file, with the label file of the same prefix if there is one."""
    if len(files) > 1:
        raise FileFormatError(f"{files[0]} and {files[1]} belong to different datasets; pass the path of one of them")
    with open_decompressed(storage, files[0]) as file:
        count, *image_shape = _read_shape(file, 3)
        check_limit("an image's side", max(image_shape), MAX_SENSOR_SIDE, "the file is corrupt")
    labels = None
    [key] = _index_files(files, "images")
    if label_file := _index_files(storage.list_files(), "labels").get(key):
        labels = _read_array(storage, label_file, 1)
        if len(labels) != count:
            raise FileFormatError(f"{files[0]} has {count:,} images, but {label_file} has {len(labels):,} labels")
    return PackedSamples(PixelLoader(ProcessLocal(functools.partial(_read_images, storage, files[0]))), count, labels)


def _index_files(names: Sequence[str], role: str) -> dict[tuple[PurePosixPath, str], str]:
    """Return one file of `role` for each directory and name prefix. The shortest name is not the gzipped copy."""
    files: dict[tuple[PurePosixPath, str], str] = {}
    for name in sorted((name for name in names if "ubyte" in name.lower()), key=lambda name: (len(name), name)):
        path = PurePosixPath(name)
        if (match := _FILE_NAME.fullmatch(path.name)) and match[2].lower() == role:
            directory = path.parent.parent if _FILE_NAME.fullmatch(path.parent.name) else path.parent
            files.setdefault((directory, match[1].lower()), name)
    return files


def _read_shape(file: BinaryIO, axis_count: int) -> tuple[int, ...]:
    header_format = struct.Struct(f">HBB{axis_count}I")
    if len(header := file.read(header_format.size)) < header_format.size:
        raise TruncatedFileError("its header")
    zero, value_type, declared_axis_count, *shape = header_format.unpack(header)
    if (zero, value_type, declared_axis_count) != (0, _UNSIGNED_BYTE_TYPE, axis_count):
        raise FileFormatError(
            f"expected an IDX file of unsigned bytes with {axis_count} axes, "
            f"which starts with 0000080{axis_count}; got {header[:4].hex()}"
        )
    if not all(shape):
        raise FileFormatError(f"the file holds no data: its shape is {shape}")
    check_limit("the number of samples", shape[0], MAX_SAMPLES, "split the file, or it is corrupt")
    check_limit("the size in bytes", math.prod(shape), MAX_FILE_BYTES, "split the file, or it is corrupt")
    return tuple(shape)


def _read_array(storage: Storage, name: str, axis_count: int) -> NDArray[np.uint8]:
    with open_decompressed(storage, name) as file:
        shape = _read_shape(file, axis_count)
        content = file.read(math.prod(shape))
        if len(content) < math.prod(shape):
            raise TruncatedFileError("its array")
        if file.read(1):
            raise FileFormatError(f"the file is corrupt: it is longer than its stated shape {list(shape)}")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_images(storage: Storage, name: str) -> NDArray[np.uint8]:
    return _read_array(storage, name, 3)[:, None]
