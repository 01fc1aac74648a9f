"""The mask filter (MF), which removes hot pixels."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spikegate.alleviators.base import validate_recording
from spikegate.alleviators.compaction import gather_events
from spikegate.inputs import Events, InputKind
from spikegate.utils import NonNegativeInteger, ValidatedFields, compile_kernel


@dataclass(frozen=True)
class MaskFilter(ValidatedFields):
    """Removes every event of a pixel that has more than `threshold` events.

    It misses an attack that moves to other pixels before any exceeds the threshold.

    Args:
        threshold: The maximum event count of a pixel in one recording, both polarities together.
    """

    threshold: NonNegativeInteger = 25

    accepts: ClassVar[InputKind] = "events"

    def __call__(self, recording: Events) -> Events:
        """Return `recording` without the events of its hot pixels."""
        recording = validate_recording(recording, self)
        if len(recording) <= self.threshold:
            return recording
        # Counts saturate one above the threshold, so the narrowest dtype suffices and the map stays in cache.
        counts = np.zeros(recording.width * recording.height, np.uint8 if self.threshold < 255 else np.uint32)
        arguments = recording.x, recording.y, recording.width, counts, self.threshold + 1
        if not _count_pixel_events(*arguments):
            return recording
        return gather_events(recording, _find_unmasked_events(*arguments))


@compile_kernel()
def _count_pixel_events(
    x: NDArray[np.int32], y: NDArray[np.int32], width: int, counts: NDArray[np.unsignedinteger], hot_count: int
) -> bool:
    """Fill `counts`, saturating at `hot_count`, and return whether any pixel reached it."""
    has_hot_pixel = np.False_
    for event in range(len(x)):
        pixel = np.uint64(y[event] * width + x[event])
        # LLVM turns `min` into a branch here, which is unpredictable when many pixels are hot.
        count = np.int64(counts[pixel]) + np.int64(counts[pixel] < hot_count)
        counts[pixel] = count
        has_hot_pixel |= count == hot_count
    return bool(has_hot_pixel)


@compile_kernel()
def _find_unmasked_events(
    x: NDArray[np.int32], y: NDArray[np.int32], width: int, counts: NDArray[np.unsignedinteger], hot_count: int
) -> NDArray[np.uint32]:
    kept_indices = np.empty(len(x), np.uint32)
    count = np.uint64(0)
    for event in range(len(x)):
        kept_indices[count] = event
        count += np.uint64(counts[np.uint64(y[event] * width + x[event])] < hot_count)
    return kept_indices[:count]
