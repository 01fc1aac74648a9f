"""The learned filter, which removes the events that a scorer classifies as injected."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from spikegate.alleviators.compaction import gather_events
from spikegate.inputs import Events, InputKind
from spikegate.utils import Fraction, ParameterError, ValidatedFields, compile_kernel


@dataclass(frozen=True)
class Purify(ValidatedFields):
    """The policy step `purify`. The gateway binds it to the calibrated scorer, which gives a `Purifier`.

    Args:
        threshold: The injection probability above which an event is removed.
    """

    threshold: Fraction = 0.5

    accepts: ClassVar[InputKind] = "events"


@dataclass(frozen=True)
class Purifier:
    """Removes each event whose injection probability is above `threshold`.

    It cannot restore deleted events, nor remove insertions that have the timing of the real events around them.

    Args:
        scorer: Returns the injection probability of each event of a recording, `[events]`.
        threshold: The probability above which an event is removed.
    """

    scorer: Callable[[Events], NDArray[np.float32]]
    threshold: float = 0.5

    accepts: ClassVar[InputKind] = "events"

    def __call__(self, recording: Events, event_scores: NDArray[np.float32] | None = None) -> Events:
        """Return the events that remain.

        Args:
            recording: The events to filter.
            event_scores: The result of `scorer(recording)`, if the caller already has it.

        Raises:
            ParameterError: If there is not one score per event.
        """
        scores = np.asarray(self.scorer(recording) if event_scores is None else event_scores, np.float32)
        # The kernels do not check their indices.
        if scores.shape != (len(recording),):
            message = f"got event_scores of shape {scores.shape} for {len(recording)} events"
            raise ParameterError(message, "event_scores", scores)
        return gather_events(recording, _find_retained_events(scores, np.float32(self.threshold)))


@compile_kernel()
def _find_retained_events(scores: NDArray[np.float32], threshold: np.float32) -> NDArray[np.uint32]:
    indices, count = np.empty(len(scores), np.uint32), np.uint64(0)
    for event in range(len(scores)):
        indices[count] = event
        count += np.uint64(scores[event] <= threshold)
    return indices[:count]
