"""Random sampling of distinct samples from a dataset that may be lazy."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import DataLoader

from spikegate.evaluation.data.sample_set import MIN_SAMPLES
from spikegate.inputs import (
    Dataset,
    Events,
    as_dataset,
    as_labels,
    as_sample,
    as_samples,
    hash_sample,
    is_empty,
    name_groups,
    reindex_classes,
)
from spikegate.utils import Keyword, ParameterError

# Loading stops at this many events or pixel values, which is about 1 GB.
MAX_LOADED_VALUES = 60_000_000


class Selection(NamedTuple):
    """Loaded `samples`, with their `labels` and `groups` if known, and their `indices` in the user's sequence."""

    samples: list[Any]
    labels: NDArray[np.int64] | None
    groups: NDArray[np.str_] | None
    indices: NDArray[np.intp]

    def select_subset(self, positions: list[int]) -> Selection:
        """Return the samples at `positions` of this selection."""
        labels, groups = _select_optional(self.labels, positions), _select_optional(self.groups, positions)
        return Selection([self.samples[position] for position in positions], labels, groups, self.indices[positions])


def select_samples(
    samples: Any,
    labels: ArrayLike | None,
    max_count: int,
    rng: np.random.Generator,
    excluded: Sequence[Any] = (),
    groups: ArrayLike | None = None,
) -> Selection:
    """Load distinct samples in random order. The other samples are never loaded.

    Args:
        samples: Anything that `to_sequence` accepts.
        labels: One class index for each sample. By default, those of a `Dataset`.
        max_count: The largest number of samples to return.
        rng: Chooses the samples.
        excluded: Samples that must not be returned.
        groups: One name or number for each sample: its person or camera. By default, those of a `Dataset`.

    Raises:
        ParameterError: If `labels` or `groups` does not have one valid value for each sample.
    """
    samples = to_sequence(samples)
    labels = getattr(samples, "labels", None) if labels is None else labels
    true_labels = None if labels is None else as_labels(labels, len(samples))
    groups = samples.groups if groups is None and isinstance(samples, Dataset) else groups
    group_names = None if groups is None else _as_groups(groups, len(samples))
    is_new, value_count = create_duplicate_filter(excluded), 0
    selected: dict[int, Any] = {}
    for index in rng.permutation(len(samples)).tolist():
        if len(selected) >= max_count or (value_count > MAX_LOADED_VALUES and len(selected) >= MIN_SAMPLES):
            break
        sample = as_sample(samples[index])
        if is_new(sample):
            selected[index] = sample
            value_count += len(sample) if isinstance(sample, Events) else sample.size // 4
    indices = list(selected)
    true_labels, group_names = _select_optional(true_labels, indices), _select_optional(group_names, indices)
    return Selection(as_samples(selected.values()), true_labels, group_names, np.array(indices, np.intp))


def align_classes(
    samples: Any, labels: ArrayLike | None, class_names: Sequence[str] | None
) -> tuple[Any, ArrayLike | None]:
    """Return `samples` and `labels`, with the classes of a `Dataset` renumbered by name as in `class_names`.

    `labels` that equal the dataset's own are renumbered too. Any others are already the model's indices.

    Raises:
        ParameterError: If the dataset's classes cannot be matched to `class_names`.
    """
    samples = None if samples is None else to_sequence(samples)
    if not isinstance(samples, Dataset) or samples.labels is None:
        return samples, labels
    if labels is not None and not np.array_equal(labels, samples.labels):
        return samples, labels
    return reindex_classes(samples, class_names), None


def create_duplicate_filter(excluded: Iterable[Any]) -> Callable[[Any], bool]:
    """Return a predicate that accepts each sample once, and none in `excluded`, so that no two splits share one."""
    digests = set(map(hash_sample, excluded))

    def is_new(sample: Any) -> bool:
        previous_count = len(digests)
        digests.add(hash_sample(sample))
        # Empty windows are equal without being copies.
        return len(digests) > previous_count or is_empty(sample)

    return is_new


def to_sequence(samples: Any) -> Any:
    """Return `samples` as an indexable sequence. A lazy dataset stays lazy.

    Raises:
        ParameterError: If `samples` is empty, a path or a single recording.
    """
    if isinstance(samples, Events | str | bytes | os.PathLike):
        raise ParameterError(
            t"samples must be a sequence of recordings or images; for a dataset's path use read_dataset(path), "
            t"and for footage pass the window length, such as {Keyword('window', '300ms')}",
            "samples",
            samples,
        )
    if isinstance(samples, DataLoader):
        samples = as_dataset(samples)
    if not (hasattr(samples, "__getitem__") and hasattr(samples, "__len__")):
        samples = list(samples)
    if not len(samples):
        raise ParameterError("samples is empty; pass at least one recording or image", "samples", samples)
    first = samples[0]
    if isinstance(first, tuple) and len(first) == 2:
        return as_dataset(samples)
    if isinstance(first, np.ndarray) and {"x", "y"} <= set(first.dtype.names or ()):
        # Tonic's arrays have no sensor size, but a whole dataset has events at the sensor's edges.
        width, height = (1 + max(int(sample[axis].max(initial=0)) for sample in samples) for axis in "xy")
        return [as_sample(sample, (width, height)) for sample in samples]
    return samples


def _select_optional[Scalar: np.generic](array: NDArray[Scalar] | None, indices: list[int]) -> NDArray[Scalar] | None:
    return None if array is None else array[indices]


def _as_groups(groups: ArrayLike, sample_count: int) -> NDArray[np.str_]:
    values = np.asarray(groups)
    if values.shape != (sample_count,):
        message = t"{Keyword('groups')} must have one value for each of {sample_count} samples; got {values.size}"
        raise ParameterError(message, "groups", values.shape)
    return name_groups(values.tolist())
