"""The binary batches of CIFAR-10 and CIFAR-100: records of one or two label bytes and three 32x32 colour planes."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.packed.base import FilesBySplit, PackedSamples, PixelLoader, group_by_split
from spikegate.inputs.datasets.splits import parse_split
from spikegate.inputs.datasets.storage import ProcessLocal, Storage
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.formats.cifar import count_cifar_label_bytes
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.limits import MAX_FILE_BYTES, MAX_HEADER_BYTES, check_limit
from spikegate.utils import FileFormatError

_IMAGE_SHAPE = 3, 32, 32
_PIXEL_BYTES = math.prod(_IMAGE_SHAPE)
# By the number of label bytes. The last byte of CIFAR-100 is its fine label.
_CLASS_NAME_FILES = {1: "batches.meta.txt", 2: "fine_label_names.txt"}
_BATCH_STEM = re.compile(r"(.*/)?(data_batch_\d+|test_batch)", re.I)


def find_cifar_files(storage: Storage, names: Sequence[str]) -> FilesBySplit:
    """Return the batches among `names`, by split.

    Raises:
        FileFormatError: If there is only the Python version of CIFAR-10.
    """
    files = sorted((name for name in names if name.lower().endswith(".bin")), key=lambda name: (len(name), name))
    if not files:
        if pickled_file := next(filter(_BATCH_STEM.fullmatch, names), None):
            raise FileFormatError(
                f"{pickled_file} is a pickle, which is never loaded; download the binary version of CIFAR-10, "
                "or wrap torchvision's dataset with as_dataset"
            )
        return {}
    if not _BATCH_STEM.fullmatch(files[0][:-4]):
        with storage.open_file(files[0]) as source:
            if not count_cifar_label_bytes(source):
                return {}
    return group_by_split(files, lambda name: parse_split(name[:-4].replace("data_", "train_").partition("_batch")[0]))


def read_cifar_split(
    storage: Storage, files: Sequence[str], all_files: Sequence[str], options: DecoderOptions
) -> PackedSamples:
    """Open the batches of one split, with the class names that lie beside them."""
    records = _read_records(storage, files)
    label_byte_count = records.shape[1] - _PIXEL_BYTES
    class_names = []
    if (name := str(PurePosixPath(files[0]).with_name(_CLASS_NAME_FILES[label_byte_count]))) in storage.list_files():
        with storage.open_file(name) as source, prefix_errors(source.name):
            check_limit("the size in bytes", source.count_remaining_bytes(), MAX_HEADER_BYTES, "list only class names")
            class_names = list(filter(None, map(str.strip, source.file.read().decode("utf-8-sig").splitlines())))
    loader = PixelLoader(ProcessLocal(functools.partial(_read_images, storage, files)))
    return PackedSamples(loader, len(records), records[:, label_byte_count - 1].copy(), class_names)


def _read_records(storage: Storage, files: Sequence[str]) -> NDArray[np.uint8]:
    batches: list[NDArray[np.uint8]] = []
    for name in files:
        with storage.open_file(name) as source, prefix_errors(source.name):
            size = source.count_remaining_bytes() + sum(batch.nbytes for batch in batches)
            check_limit("the size of the split in bytes", size, MAX_FILE_BYTES, "pass the path of one batch")
            record_size = _PIXEL_BYTES + count_cifar_label_bytes(source)
            if record_size == _PIXEL_BYTES or (batches and record_size != batches[0].shape[1]):
                raise FileFormatError("the file is truncated, or is not a batch of this CIFAR dataset; copy it again")
            batches.append(np.frombuffer(source.file.read(), np.uint8).reshape(-1, record_size))
    return np.concatenate(batches)


def _read_images(storage: Storage, files: Sequence[str]) -> NDArray[np.uint8]:
    return _read_records(storage, files)[:, -_PIXEL_BYTES:].reshape(-1, *_IMAGE_SHAPE)
