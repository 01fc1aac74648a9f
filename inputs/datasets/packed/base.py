"""The interface of a format whose files each hold many samples."""

import gzip
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, cast

from numpy.typing import NDArray

from spikegate.inputs.datasets.storage import ProcessLocal, Storage
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.samples import Image, Sample, as_sample

type FilesBySplit = dict[str | None, list[str]]


@dataclass(frozen=True)
class PackedSamples:
    """The samples of one split.

    Attributes:
        load: Loads the sample at an index.
        count: The number of samples.
        labels: `[N]` labels, if the files have them.
        class_names: The name of each integer label, if the files list them.
        groups: `[N]` persons, if the files have them.
    """

    load: Callable[[int], Sample]
    count: int
    labels: NDArray[Any] | None
    class_names: Sequence[str] = ()
    groups: NDArray[Any] | None = None


class PackedFormat(NamedTuple):
    """The two functions of a format.

    Attributes:
        find_files: Returns the format's sample files among the given names, by split.
        read_split: Opens the files of one split. It also receives the files of all splits.
    """

    find_files: Callable[[Storage, Sequence[str]], FilesBySplit]
    read_split: Callable[[Storage, Sequence[str], Sequence[str], DecoderOptions], PackedSamples]


@dataclass(frozen=True)
class PixelLoader:
    """Loads an image from a `[N, C, H, W]` uint8 array, which each process reads on first use."""

    pixels: ProcessLocal[NDArray[Any]]

    def __call__(self, index: int) -> Image:
        with self.pixels.acquire_resource() as pixels:
            return cast("Image", as_sample(pixels[index]))


def group_by_split(files: Iterable[str], find_split: Callable[[str], str | None]) -> FilesBySplit:
    """Return `files`, in their order, by the split that `find_split` gives for each file's lower-case base name."""
    files_by_split: FilesBySplit = {}
    for file in files:
        files_by_split.setdefault(find_split(file.rpartition("/")[2].lower()), []).append(file)
    return files_by_split


@contextmanager
def open_decompressed(storage: Storage, name: str) -> Iterator[BinaryIO]:
    """Open the file `name`, and decompress it if it is gzipped. Errors in the block are prefixed with its name."""
    with storage.open_file(name) as source, prefix_errors(source.name):
        # Some browsers decompress a download and keep its name, so the signature decides.
        is_gzipped = source.file.read(2) == b"\x1f\x8b"
        source.file.seek(0)
        if is_gzipped:
            with gzip.GzipFile(fileobj=source.file) as file:
                yield cast("BinaryIO", file)
        else:
            yield source.file
