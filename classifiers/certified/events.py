"""The certified classifier for events: each inserted or deleted event moves its score gap by at most 1."""

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.base import NO_DECISION
from spikegate.classifiers.certified.base import (
    MAX_INT32,
    Certificate,
    CertifiedClassifier,
    find_top_class,
    get_integer_array,
)
from spikegate.inputs import Binning, Events
from spikegate.networks import Differentiable, Weights
from spikegate.utils import ParameterError, compile_kernel, format_duration

MAX_SHIFT = 4
MAX_WEIGHT = 128


class CertifiedEventClassifier(CertifiedClassifier):
    """One layer of integrate-and-fire units over binned events, with a winner-take-all readout.

    The `knots` divide each cell's event count into segments, each with its own synapse to every unit. A class scores
    the potential of its best unit, at the best spatial shift, summed over consecutive slices of the frames.

    Args:
        frame_count: The number of frames, a multiple of the frames in a slice.
        frame_duration: A frame's length in microseconds. The first starts with the recording's window.
        cell_size: The side of a cell, in pixels.
        max_shift: The largest shift on each axis, in cells.
        weights: "knots", int32 `[segments]`, the count at which each segment ends; "synapses", int8
            `[frames in a slice, 2, rows, columns, segments, classes, units]`; "biases", int32 `[classes, units]`.

    Raises:
        ParameterError: If the arguments are inconsistent, or a potential could exceed 32 bits.
    """

    accepts = "events"
    confidence_name = "relative_radius"

    def __init__(self, frame_count: int, frame_duration: int, cell_size: int, max_shift: int, weights: Weights) -> None:
        self.frame_duration, self.max_shift, self.weights = frame_duration, max_shift, weights
        self.encoding = self.binning = Binning(
            frame_count, format_duration(frame_duration), downsample=cell_size, polarity="separate"
        )
        self._knots = get_integer_array(weights, "knots", np.int32, 1)
        synapses = get_integer_array(weights, "synapses", np.int8, 7)
        self._biases = get_integer_array(weights, "biases", np.int32, 2)
        max_bias = int(np.abs(self._biases, dtype=np.int64).max())
        if not (
            frame_count % len(synapses) == 0
            and synapses.shape[4:] == (len(self._knots), *self._biases.shape)
            and len(self._biases) >= 2
            and np.all(np.diff(self._knots.astype(np.int64), prepend=0) > 0)
            and 0 <= max_shift <= MAX_SHIFT
            and synapses[..., 0, 0, 0].size * int(self._knots[-1]) * MAX_WEIGHT + max_bias <= MAX_INT32
        ):
            raise ParameterError("the certified classifier's weights are inconsistent or could overflow", "weights")
        self._frame_shape = frame_count, *synapses.shape[1:4]
        self._synapses = synapses.reshape(-1, *synapses.shape[2:5], self._biases.size)
        # The bound comes from the weights, so it holds for any weights. An event that reaches no synapse adds 0.
        self.gap_per_edit = max(max(int(synapses.max()), 0) - min(int(synapses.min()), 0), 1)

    def certify(self, sample: Events) -> Certificate:
        """Return the certificate of `sample`, for edits that leave the start of its window unchanged."""
        potentials = self._compute_potentials(sample)
        label, gap = find_top_class(potentials)
        # An empty recording gets no decision, so one event must remain.
        edit_count = max(min((gap - 1) // self.gap_per_edit, len(sample) - 1), 0)
        return Certificate(
            label if len(sample) else NO_DECISION,
            self._to_scores(potentials),
            edit_count,
            len(sample),
            bound_margin=lambda step_count: (gap - step_count * self.gap_per_edit) / self.gap_per_edit,
        )

    def compute_confidence(self, sample: Events) -> float:
        """Return the relative radius."""
        return self.certify(sample).relative_radius

    def compute_scores(self, sample: Events) -> NDArray[np.float32]:
        """Return `[classes]` scores, in edits below the highest."""
        return self._to_scores(self._compute_potentials(sample))

    def differentiable(self) -> Differentiable:
        """Return the same function of count frames in torch, with scores in edits. Imports torch."""
        from spikegate.classifiers.certified.event_network import EventNetwork

        return Differentiable(
            EventNetwork.from_integer_weights(self.weights, self.max_shift, self.gap_per_edit), self.binning
        )

    def _to_scores(self, potentials: NDArray[np.int64]) -> NDArray[np.float32]:
        return ((potentials - potentials.max()) / self.gap_per_edit).astype(np.float32)

    def _compute_potentials(self, sample: Events) -> NDArray[np.int64]:
        if not isinstance(sample, Events) or self.binning.get_frame_shape(sample) != self._frame_shape:
            raise ParameterError(f"the certified classifier was not trained on input like {sample!r:.80}", "sample")
        voxels = self.binning.compute_voxel_indices(sample)
        return _integrate_events(
            voxels, 2 * self.binning.steps, self._knots, self._synapses, self._biases, self.max_shift
        )


@compile_kernel()
def _integrate_events(
    voxels: NDArray[np.int32],
    plane_count: int,
    knots: NDArray[np.int32],
    synapses: NDArray[np.int8],
    biases: NDArray[np.int32],
    max_shift: int,
) -> NDArray[np.int64]:
    """Return the `[classes]` scores. `synapses` is `[planes in a slice, rows, columns, segments, classes * units]`."""
    planes_per_slice, rows, columns, _, unit_count = synapses.shape
    counts = np.zeros(plane_count * rows * columns, np.int32)
    for voxel in voxels:
        if voxel >= 0:
            counts[voxel] += 1
    planes = counts.reshape(-1, planes_per_slice, rows, columns)
    max_y, max_x = min(max_shift, rows - 1), min(max_shift, columns - 1)
    scores, flat_biases = np.zeros(len(biases), np.int64), biases.ravel()
    potentials, best = np.empty(unit_count, np.int32), np.empty(unit_count, np.int32)
    for slice_counts in planes:
        best[:] = -MAX_INT32
        for y_shift in range(-max_y, max_y + 1):
            for x_shift in range(-max_x, max_x + 1):
                potentials[:] = flat_biases
                _add_currents(potentials, slice_counts, y_shift, x_shift, knots, synapses)
                np.maximum(best, potentials, best)
        for class_index, units in enumerate(best.reshape(biases.shape)):
            scores[class_index] += units.max()
    return scores


@compile_kernel()
def _add_currents(
    potentials: NDArray[np.int32],
    counts: NDArray[np.int32],
    y_shift: int,
    x_shift: int,
    knots: NDArray[np.int32],
    synapses: NDArray[np.int8],
) -> None:
    plane_count, rows, columns = counts.shape
    for plane in range(plane_count):
        for row in range(max(-y_shift, 0), min(rows - y_shift, rows)):
            for column in range(max(-x_shift, 0), min(columns - x_shift, columns)):
                count, segment, segment_start = counts[plane, row + y_shift, column + x_shift], 0, 0
                while count > segment_start and segment < len(knots):
                    spike_count = np.int32(min(count, knots[segment]) - segment_start)
                    weights = synapses[plane, row, column, segment]
                    for unit in range(len(potentials)):
                        potentials[unit] += spike_count * weights[unit]
                    segment_start, segment = knots[segment], segment + 1
