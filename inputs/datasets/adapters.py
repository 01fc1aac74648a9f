"""Adapters for other libraries' datasets, such as Tonic's, SpikingJelly's and torchvision's."""

import io
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.classes import index_classes, list_indices, to_label_vector
from spikegate.inputs.datasets.dataset import Dataset
from spikegate.inputs.events import Events
from spikegate.inputs.io.errors import SENSOR_KEYWORDS, prefix_errors
from spikegate.inputs.io.event_reader import concatenate_chunks
from spikegate.inputs.io.formats.column_inference import (
    is_event_field,
    parse_headings,
    read_table_chunks,
)
from spikegate.inputs.io.formats.numpy_files import convert_frames
from spikegate.inputs.io.image_reader import convert_pillow_image
from spikegate.inputs.io.read_options import DecoderOptions, ReadOptions, validate_options
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import check_limit
from spikegate.inputs.samples import Sample, as_sample
from spikegate.utils import Keyword, ParameterError, SensorSizeError

# The number of evenly spaced pairs whose labels are compared with the dataset's `targets`.
_PROBE_COUNT = 5
# The pairs of an `IterableDataset` are held in memory, and it may be endless.
_MAX_STREAMED_PAIRS = 100_000


@dataclass(frozen=True)
class _PairLoader:
    pairs: Any
    options: DecoderOptions

    def __call__(self, index: int) -> Sample:
        sample, _ = _get_pair(self.pairs, index)
        with prefix_errors(f"sample {index} of {type(self.pairs).__name__}"):
            return to_sample(sample, self.options)


def as_dataset(pairs: Any, **options: Unpack[ReadOptions]) -> Dataset:
    """Wrap another library's dataset, without loading its samples.

    Args:
        pairs: An object that has a length and returns `(sample, label)` for an index. Labels come from its `targets`
            or `labels`; if these are missing or disagree with the pairs, each pair is loaded once for its label.
            A torch `DataLoader` stands for the pairs that it draws from, unshuffled and without its `collate_fn`.
        **options: As for `read_events`. `width` and `height` default to `pairs.sensor_size`. Frames need `step`.

    Returns:
        A labelled dataset, or `pairs` itself if it is a `Dataset`.

    Raises:
        ParameterError: If `pairs`, a label or an option is invalid.
    """
    if isinstance(pairs, Dataset):
        return pairs
    if _is_data_loader(pairs):
        return _unwrap_data_loader(pairs, options)
    if not hasattr(pairs, "__getitem__") or not hasattr(pairs, "__len__") or isinstance(pairs, str):
        message = (
            f"expected a dataset with a length and (sample, label) pairs; got {type(pairs).__name__}. "
            "Open a path with read_dataset"
        )
        raise ParameterError(message, "pairs", pairs)
    decoder_options = validate_options(options)
    sensor_size = _find_attribute(pairs, "sensor_size")
    if decoder_options.sensor is None and sensor_size is not None and len(sensor_size) == 3:
        decoder_options = replace(decoder_options, width=sensor_size[0], height=sensor_size[1])
    labels, class_names = index_classes(_read_labels(pairs))
    classes = _find_attribute(pairs, "classes")
    is_numeric = class_names == list_indices(len(class_names))
    if is_numeric and isinstance(classes, list | tuple) and len(classes) >= len(class_names):
        class_names = tuple(map(str, classes))
    is_training = _find_attribute(pairs, "train")
    split = ("train" if is_training else "test") if isinstance(is_training, bool) else None
    return Dataset(_PairLoader(pairs, decoder_options), np.arange(len(pairs)), labels, class_names, split=split)


def _is_data_loader(value: object) -> bool:
    """Return whether `value` is a torch `DataLoader`, without importing torch."""
    return hasattr(value, "dataset") and hasattr(value, "batch_sampler")


def to_sample(value: Any, options: DecoderOptions) -> Sample:
    """Convert records, named columns or frames to `Events`, and an `[H, W]`, `[H, W, C]` or `[C, H, W]` image."""
    if isinstance(value, Events):
        return value
    if hasattr(value, "getbands"):
        return convert_pillow_image(value)
    if isinstance(value, Mapping):
        return convert_columns(value, list(value), options)
    array = _to_array(value)
    if array.dtype.names:
        return convert_columns(array, array.dtype.names, options)
    if options.step and options.is_spike_train and array.ndim > 1 and array.size == len(array) * array.shape[-1]:
        # The frames of a spike train, `[T, W]` or `[T, 1, W]`, have one polarity.
        counts = array.reshape(len(array), 1, 1, -1)
        return convert_frames(np.concatenate([counts, np.zeros_like(counts)], axis=1), options.step)
    if array.ndim == 2 and array.shape[1] == (len(options.column_order) or 4) and options.sensor:
        return _to_events(array, options)
    if array.ndim == 4:
        return convert_frames(array, options.step)
    if array.ndim == 3 and array.shape[0] > 4 and array.shape[2] in (1, 3, 4):
        array = np.moveaxis(array, 2, 0)
    return as_sample(array[None] if array.ndim == 2 else array)


def convert_columns(table: Any, headings: Sequence[Any], options: DecoderOptions) -> Events:
    """Convert the named columns of `table` to `Events`. Those of a spike train have no y, and need no p."""
    columns = {name: _to_array(table[name]) for name in headings if is_event_field(str(name))}
    if parse_headings(list(columns), options.is_spike_train) is None:
        raise ParameterError(
            t"events need the fields t, x, y and p, or t and x with {Keyword('width')} for a spike train; "
            t"got {list(headings)[:8]}",
            "sample",
            table,
        )
    return _to_events(columns, options)


def _unwrap_data_loader(loader: Any, options: ReadOptions) -> Dataset:
    if any(base.__name__ == "IterableDataset" for base in type(loader.dataset).__mro__):
        pairs = list(itertools.islice(loader.dataset, _MAX_STREAMED_PAIRS + 1))
        check_limit("the number of samples", len(pairs), _MAX_STREAMED_PAIRS, "pass a list of fewer pairs")
        return as_dataset(pairs, **options)
    dataset = as_dataset(loader.dataset, **options)
    sampler = loader.sampler if loader.batch_sampler is None else getattr(loader.batch_sampler, "sampler", None)
    # Iterating over a random sampler would advance torch's generator.
    if hasattr(sampler, "data_source") or hasattr(sampler, "weights"):
        return dataset
    indices = itertools.chain(*loader.batch_sampler) if sampler is None else getattr(sampler, "indices", sampler)
    return cast("Dataset", dataset[np.unique(np.fromiter(indices, np.intp))])


def _to_events(table: Any, options: DecoderOptions) -> Events:
    if options.sensor is None:
        raise SensorSizeError(t"the dataset states no sensor size; set " + SENSOR_KEYWORDS, "width")
    chunks = list(read_table_chunks(table, SourceFile("", io.BytesIO()), options))
    if options.out_of_range == "drop":
        chunks = [chunk.crop_to_sensor(*options.sensor) for chunk in chunks]
    return concatenate_chunks(chunks, options.sensor)


def _to_array(value: Any) -> NDArray[Any]:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _to_label(value: Any) -> Any:
    array = _to_array(value)
    label = (array if array.size == 1 else to_label_vector(array[None])).item()
    return int(label) if isinstance(label, bool) else label


def _get_pair(pairs: Any, index: int) -> tuple[Any, Any]:
    pair = pairs[index]
    if not isinstance(pair, tuple | list) or len(pair) < 2:
        message = f"item {index} of the dataset is a {type(pair).__name__}, not a (sample, label) pair"
        raise ParameterError(message, "pairs", pairs)
    return pair[0], pair[1]


def _find_attribute(pairs: Any, name: str) -> Any:
    """Return an attribute of the dataset, or of the one that a subset or cache wraps."""
    while pairs is not None and not hasattr(pairs, name):
        pairs = getattr(pairs, "dataset", None)
    return getattr(pairs, name, None)


def _find_targets(pairs: Any) -> Sequence[Any] | None:
    if getattr(pairs, "target_transform", None) is not None:
        return None
    for name in ("targets", "labels"):
        targets: Any = getattr(pairs, name, None)
        if hasattr(targets, "__len__") and len(targets) == len(pairs):
            return targets
    if hasattr(pairs, "dataset") and (targets := _find_targets(pairs.dataset)) is not None:
        if hasattr(pairs, "indices"):
            return [targets[index] for index in pairs.indices]
        return targets if len(targets) == len(pairs) else None
    return None


def _read_labels(pairs: Any) -> list[Any]:
    sample_count = len(pairs)
    if sample_count and (targets := _find_targets(pairs)) is not None:
        labels = [_to_label(target) for target in targets]
        probe_indices = set(np.linspace(0, sample_count - 1, _PROBE_COUNT, dtype=int).tolist())
        if all(_to_label(_get_pair(pairs, index)[1]) == labels[index] for index in probe_indices):
            return labels
    return [_to_label(_get_pair(pairs, index)[1]) for index in range(sample_count)]
