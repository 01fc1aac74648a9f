"""Events in HDF5: a group with t, x, y and p, a table of records, or `[N, 4]` numbers."""

import functools
import importlib.util
import math
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from spikegate.inputs.io.formats.base import Chunk, ChunkStream, import_dependency, select_stream
from spikegate.inputs.io.formats.column_buffer import BUFFER_BYTES, buffer_columns
from spikegate.inputs.io.formats.column_inference import (
    get_headings,
    has_column_count,
    is_event_field,
    is_event_table,
    parse_headings,
    parse_time_unit,
    read_table_chunks,
    resolve_time_unit,
)
from spikegate.inputs.io.formats.hdf5_heap import HeapCheckingFile
from spikegate.inputs.io.formats.metadata import METADATA_KEYS, create_stream, is_spike_train
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import check_limit
from spikegate.utils import MAX_TIME, FileFormatError

_MAX_RECORD_BYTES = 256
_PLUGIN_NAMES = {32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstandard", 32026: "Blosc2"}
_PROPHESEE_ECF = 0x8ECF


class _ColumnReader:
    """Slices a dataset. It reads a whole one with h5py's low-level interface, which has less fixed cost."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape = dataset, dataset.shape

    def __getitem__(self, block: slice) -> Any:
        if block.start or block.stop < self.shape[0] or (dtype := self._dataset.dtype).kind not in "iuf":
            return self._dataset[block]
        values, all_elements = np.zeros(self.shape, dtype), import_dependency("h5py").h5s.ALL
        self._dataset.id.read(all_elements, all_elements, values)
        return values


def decode_hdf5(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode an HDF5 file. `options.stream` selects one of several tables by its path."""
    with _translate_errors(), ExitStack() as stack:
        _register_plugins()
        file = stack.enter_context(import_dependency("h5py").File(HeapCheckingFile(source.file), "r"))
        datasets = _open_datasets(file)
        tables = _find_tables(file, datasets, options)
        name = select_stream(tables, options)
        metadata = _read_metadata(file, name)
        columns = {posixpath.basename(path): _validate_dataset(path, datasets[path], source) for path in tables[name]}
        table = columns if len(columns) > 1 else datasets[name]
        order, unit = parse_headings(get_headings(table), is_spike_train=True) or (options.column_order, None)
        attributes = datasets[tables[name][order.index("t") if table is columns else 0]].attrs
        unit = unit or parse_time_unit(_read_text(attributes, "unit") or _read_text(attributes, "units"))
        # DSEC stores relative timestamps, and their offset in a separate dataset.
        offset = 0
        if "t_offset" in datasets and datasets["t_offset"].size == 1:
            offset = int(np.ravel(_validate_dataset("t_offset", datasets["t_offset"], source)[()])[0])
        if abs(offset) > MAX_TIME:
            raise FileFormatError(f"t_offset is {offset}, outside the range of timestamps in microseconds")
        if table is columns:
            table = {heading: _ColumnReader(dataset) for heading, dataset in columns.items()}
        chunks = _shift_chunks(read_table_chunks(table, source, options, unit), offset)
        stream = create_stream(chunks, metadata, resolve_time_unit(unit, options), order)
        start = None if stream.start is None else stream.start + offset
        return replace(stream, start=start, close=stack.pop_all().close)


def encode_hdf5(stream: OutputStream, file: BinaryIO) -> None:
    """Write `stream` as the group "events", with the sensor size and time window as attributes."""
    with buffer_columns(stream) as columns, import_dependency("h5py").File(file, "w") as root:
        group = root.create_group("events")
        group.attrs.update(stream.metadata)
        for name, dtype, content in columns:
            dataset, block_size = group.create_dataset(name, stream.event_count, dtype), BUFFER_BYTES // dtype.itemsize
            for index in range(0, stream.event_count, block_size):
                dataset[index : index + block_size] = np.frombuffer(content.read(BUFFER_BYTES), dtype)
        group["t"].attrs["unit"] = "us"


@functools.cache
def _register_plugins() -> None:
    """Register the compression plugins, which a dataset looks up when it is opened."""
    if importlib.util.find_spec("hdf5plugin"):
        import_dependency("hdf5plugin")


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert h5py's errors for a corrupt file to one that `prefix_errors` reports as such."""
    try:
        yield
    except (KeyError, TypeError, OverflowError) as error:
        raise RuntimeError(error) from error


def _open_datasets(file: Any) -> dict[str, Any]:
    """Return the datasets by path. Links to other files are not followed."""
    h5py = import_dependency("h5py")
    names: list[bytes] = []
    # The low-level interface is several times faster than `visititems`.
    h5py.h5o.visit(file.id, names.append)
    nodes = {name.decode(errors="replace"): h5py.h5o.open(file.id, name) for name in names}
    datasets = {name: node for name, node in nodes.items() if isinstance(node, h5py.h5d.DatasetID)}
    return {name: h5py.Dataset(node, readonly=True) for name, node in datasets.items() if node.shape is not None}


def _find_tables(file: Any, datasets: dict[str, Any], options: DecoderOptions) -> dict[str, list[str]]:
    """Map each node that holds events to its datasets. Named fields take precedence over `[N, 4]` numbers."""
    groups: dict[str, list[str]] = {}
    for name in datasets:
        if is_event_field(posixpath.basename(name)):
            groups.setdefault(posixpath.dirname(name) or ".", []).append(name)
    named_tables: dict[str, list[str]] = {}
    for group, names in groups.items():
        headings = [posixpath.basename(name) for name in names]
        if parse_headings(headings) or parse_headings(headings, is_spike_train(_read_metadata(file, group), options)):
            named_tables[group] = names
    column_names = {name for names in named_tables.values() for name in names}
    unnamed_tables: dict[str, list[str]] = {}
    for name, dataset in datasets.items():
        if name in column_names:
            continue
        if is_event_table(dataset, options.is_spike_train) or has_column_count(dataset, options):
            (named_tables if dataset.dtype.names else unnamed_tables)[name] = [name]
    return named_tables or unnamed_tables


def _read_metadata(file: Any, name: str) -> dict[str, Any]:
    """Return the numeric attributes of a node, its parent and the root. The innermost take precedence."""
    h5py = import_dependency("h5py")
    metadata: dict[str, Any] = {}
    for path in dict.fromkeys((".", posixpath.dirname(name) or ".", name)):
        keys: list[bytes] = []
        h5py.h5a.iterate(node := h5py.h5o.open(file.id, path.encode()), keys.append)
        # Prophesee's files state their sensor size as text.
        geometry = _read_text(file[path].attrs, "geometry") if b"geometry" in keys else ""
        if size := re.fullmatch(r"(\d{1,9})x(\d{1,9})", geometry):
            metadata.update(width=np.array(int(size[1])), height=np.array(int(size[2])))
        for key in METADATA_KEYS:
            if key.encode() not in keys:
                continue
            attribute = h5py.h5a.open(node, key.encode())
            if attribute.shape in ((), (1,)) and (dtype := attribute.dtype).kind in "biuf":
                metadata[key] = np.empty(attribute.shape, dtype)
                attribute.read(metadata[key])
    return metadata


def _read_text(attributes: Any, key: str) -> str:
    values = np.ravel(attributes[key]).tolist() if key in attributes else []
    if len(values) != 1:
        return ""
    return values[0].decode(errors="replace") if isinstance(values[0], bytes) else str(values[0])


def _shift_chunks(chunks: Iterator[Chunk], offset: int) -> Iterator[Chunk]:
    with _translate_errors():
        for chunk in chunks:
            yield chunk._replace(t=chunk.t + offset) if offset else chunk


def _validate_dataset(name: str, dataset: Any, source: SourceFile) -> Any:
    """Return `dataset`, unless its data is in another file, is too large or needs a plugin that is missing."""
    h5py, properties = import_dependency("h5py"), dataset.id.get_create_plist()
    if properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL:
        raise FileFormatError(f"{name} is stored in another file; save the events into this one")
    if h5py.check_vlen_dtype(dataset.dtype) not in (None, str, bytes):
        raise FileFormatError(f"{name} has an array for each of several samples; open the file with read_dataset")
    record_bytes = dataset.dtype.itemsize
    check_limit(f"the size of a record of {name} in bytes", record_bytes, _MAX_RECORD_BYTES, "save only t, x, y and p")
    if properties.get_layout() == h5py.h5d.CHUNKED:
        source.check_array_size(f"a chunk of {name}", math.prod(properties.get_chunk()) * record_bytes)
    for filter_id in (properties.get_filter(index)[0] for index in range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(filter_id):
            if filter_id == _PROPHESEE_ECF:
                raise FileFormatError(
                    f"{name} needs Prophesee's ECF plugin; install it from Metavision or OpenEB, "
                    "and set HDF5_PLUGIN_PATH"
                )
            plugin = _PLUGIN_NAMES.get(filter_id, f"number {filter_id}")
            raise FileFormatError(f"{name} needs the HDF5 compression plugin {plugin}; run: pip install hdf5plugin")
    return dataset
