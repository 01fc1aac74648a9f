"""Spike trains in the HDF5 layout of Spiking Heidelberg Digits (SHD) and Spiking Speech Commands (SSC).

Each sample is a variable-length row of `spikes/times`, in seconds, and of `spikes/units`, with an entry in `labels`.
`extra/keys` names the classes, and `extra/speaker` gives each sample's speaker.
"""

import functools
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.adapters import convert_columns
from spikegate.inputs.datasets.classes import to_label_vector, to_text
from spikegate.inputs.datasets.packed.base import FilesBySplit, PackedSamples, group_by_split, open_decompressed
from spikegate.inputs.datasets.splits import parse_split
from spikegate.inputs.datasets.storage import ProcessLocal, Storage
from spikegate.inputs.events import Events
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.formats.base import import_dependency
from spikegate.inputs.io.formats.hdf5_heap import HeapCheckingFile
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.limits import MAX_FILE_BYTES, MAX_SAMPLES, MAX_TABLE_BYTES, check_limit
from spikegate.utils import FileFormatError, Keyword, SensorSizeError

_FILE_NAME = re.compile(r".*\.(h5|hdf5)(\.gz)?", re.I)
_PUBLISHED_FILE_NAME = re.compile(r"(.*/)?(shd|ssc)_(train|valid|test)\.h5(\.gz)?")
_PUBLISHED_CHANNEL_COUNT = 700
_TIMES, _UNITS = "spikes/times", "spikes/units"


@dataclass(frozen=True)
class _SpikeTrainLoader:
    name: str
    content: ProcessLocal[Path | bytes]
    options: DecoderOptions

    def __call__(self, index: int) -> Events:
        with self.content.acquire_resource() as content, _open_file(content, f"{self.name}[{index}]") as file:
            times, units = np.asarray(file[_TIMES][index]), np.asarray(file[_UNITS][index])
            options = self.options
            if times.dtype.kind == "f":
                # The published times are float16, which overflows in microseconds.
                times, options = times.astype(np.float64), replace(options, time_unit=options.time_unit or "s")
            return convert_columns({"t": times, "x": units}, "tx", options).with_window(0)


def find_heidelberg_files(storage: Storage, names: Sequence[str]) -> FilesBySplit:
    """Return the files of this layout among `names`, by split. A gzipped copy of one is ignored."""
    files = sorted(filter(_FILE_NAME.fullmatch, names))
    files = [file for file in files if not file.endswith(".gz") or file.removesuffix(".gz") not in files]
    if not files:
        return {}
    if not _PUBLISHED_FILE_NAME.fullmatch(files[0]):
        try:
            with _open_file(_locate_content(storage, files[0]), files[0]) as file:
                if _TIMES not in file or _UNITS not in file:
                    return {}
        except FileFormatError:  # The event reader describes the damage when it loads the file.
            return {}
    return group_by_split(files, lambda name: parse_split(name.partition(".")[0]))


def read_heidelberg_split(
    storage: Storage, files: Sequence[str], all_files: Sequence[str], options: DecoderOptions
) -> PackedSamples:
    """Open one file. Its channel count is `options.width`, 700 for the published files, or else inferred."""
    if len(files) > 1:
        raise FileFormatError(f"{files[0]} and {files[1]} belong to different datasets; pass the path of one of them")
    if options.height not in (None, 1):
        message = t"spike trains have {Keyword('height', 1)}; got {options.height}"
        raise SensorSizeError(message, "height", options.height)
    with _open_file(_locate_content(storage, files[0]), files[0]) as file:
        count = _count_samples(file)
        labels, groups = (_read_vector(file, name, count) for name in ("labels", "extra/speaker"))
        keys = _read_vector(file, "extra/keys")
        class_names = [] if keys is None else list(map(to_text, keys))
    width = options.width or max(_count_channels(storage, name) for name in all_files)
    content = ProcessLocal(functools.partial(_locate_content, storage, files[0]))
    loader = _SpikeTrainLoader(files[0], content, replace(options, width=width, height=1))
    return PackedSamples(loader, count, labels, class_names, groups)


def _locate_content(storage: Storage, name: str) -> Path | bytes:
    """Return the file's path, or its content if it is gzipped or archived, since HDF5 needs random access."""
    if not name.lower().endswith(".gz"):
        with storage.open_file(name) as source:
            return source.path or source.file.read()
    with open_decompressed(storage, name) as file:
        content = io.BytesIO()
        while block := file.read(1 << 24):
            content.write(block)
            check_limit("the extracted size in bytes", content.tell(), MAX_FILE_BYTES, "extract it with gunzip")
    return content.getvalue()


@contextmanager
def _open_file(content: Path | bytes, name: str) -> Iterator[Any]:
    """Yield an `h5py.File`. Each input error in the block is prefixed with `name`."""
    with prefix_errors(name), content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
        try:
            with import_dependency("h5py").File(HeapCheckingFile(stream), "r") as file:
                yield file
        except (KeyError, TypeError, OverflowError, AttributeError, MemoryError) as error:
            raise RuntimeError(error) from error


def _count_samples(file: Any) -> int:
    shapes = file[_TIMES].shape, file[_UNITS].shape
    if shapes[0] != shapes[1] or len(shapes[0]) != 1 or any(file[name].dtype != object for name in (_TIMES, _UNITS)):
        raise FileFormatError(
            f"{_TIMES} and {_UNITS} must have one variable-length row per sample; got shapes {shapes}"
        )
    check_limit("the number of samples", shapes[0][0], MAX_SAMPLES, "split the file, or it is corrupt")
    return int(shapes[0][0])


def _read_vector(file: Any, name: str, count: int | None = None) -> NDArray[Any] | None:
    if name not in file:
        return None
    check_limit(f"the size of {name} in bytes", file[name].nbytes, MAX_TABLE_BYTES, "the file is corrupt")
    vector = to_label_vector(np.asarray(file[name][()]))
    if count not in (None, len(vector)):
        raise FileFormatError(f"there are {count:,} samples, but {name} has {len(vector):,} entries")
    return vector


def _count_channels(storage: Storage, name: str) -> int:
    if _PUBLISHED_FILE_NAME.fullmatch(name):
        return _PUBLISHED_CHANNEL_COUNT
    with _open_file(_locate_content(storage, name), name) as file:
        blocks = (file[_UNITS][first : first + 256] for first in range(0, _count_samples(file), 256))
        return 1 + max((int(units.max()) for block in blocks for units in block if len(units)), default=0)
