"""Detection of CIFAR's binary batches, which share the suffix `.bin` with N-MNIST recordings."""

import numpy as np

from spikegate.inputs.io.source_file import SourceFile

_PIXEL_BYTES = 3 * 32 * 32
# The class count of each label byte: CIFAR-10 has one label, and CIFAR-100 a coarse and a fine one.
_CLASS_COUNTS = ((10,), (20, 100))
_PROBE_RECORD_COUNT = 100
_EVENT_BYTES = 5


def count_cifar_label_bytes(source: SourceFile) -> int:
    """Return 1 for a CIFAR-10 batch, 2 for a CIFAR-100 batch and 0 for any other file. The position is restored."""
    file_size = source.count_remaining_bytes()
    for class_counts in _CLASS_COUNTS:
        record_size = len(class_counts) + _PIXEL_BYTES
        if not file_size or file_size % record_size:
            continue
        position = source.file.tell()
        content = np.frombuffer(source.file.read(record_size * _PROBE_RECORD_COUNT), np.uint8)
        source.file.seek(position)
        if not (content.reshape(-1, record_size)[:, : len(class_counts)] < class_counts).all():
            continue
        if file_size % _EVENT_BYTES:
            return len(class_counts)
        # A recording can have a batch's size by chance, but its timestamps increase, whereas pixel values fluctuate.
        deltas = np.diff(content.reshape(-1, _EVENT_BYTES)[:, 2:] @ np.array([1 << 16, 1 << 8, 1]) & 0x7FFFFF)
        if 10 * np.count_nonzero(deltas < 0) > np.count_nonzero(deltas > 0):
            return len(class_counts)
    return 0
