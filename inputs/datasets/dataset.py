"""A sequence of samples that are loaded on access."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.samples import Sample


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Sequence[Any]):
    """Recordings or images, loaded one at a time. It can be pickled, and read from several threads.

    An integer index loads one sample. A slice, an index array or a mask returns another `Dataset`.

    Args:
        load: A function that loads the sample with a given key.
        keys: The key of each sample, `[N]`.
        labels: The class index of each sample, `[N]`, or `None` for an unlabelled dataset.
        class_names: The name of each class index.
        names: The relative path of each sample, `[N]`, in a dataset of files.
        groups: The person or camera of each sample, `[N]`, if the dataset states it.
        split: "train", "val" or "test", if the dataset states which it is.
    """

    load: Callable[[int], Sample]
    keys: NDArray[np.intp]
    labels: NDArray[np.int64] | None = None
    class_names: tuple[str, ...] = ()
    names: NDArray[np.object_] | None = None
    groups: NDArray[np.str_] | None = None
    split: str | None = None

    def __getitem__(self, index: Any) -> Any:
        keys = self.keys[index]
        if not np.ndim(keys):
            return self.load(int(keys))
        columns = self.labels, self.names, self.groups
        labels, names, groups = (None if column is None else column[index] for column in columns)
        return replace(self, keys=keys, labels=labels, names=names, groups=groups)

    def __iter__(self) -> Iterator[Any]:
        return map(self.load, self.keys.tolist())

    def __len__(self) -> int:
        return len(self.keys)

    def __repr__(self) -> str:
        classes = "unlabelled" if self.labels is None else f"{len(self.class_names)} classes"
        return f"<Dataset: {len(self):,} samples, {classes}>"
