"""Checks that a sample's scores depend only on that sample, by queries on the first input that a model receives."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.adapters.axis_layout import AxisLayout
from spikegate.classifiers.adapters.batching import Batching
from spikegate.utils import Keyword, ModelError

type Inputs = NDArray[np.float32]
# Runs a model from its initial state, and returns its `[N, ...]` outputs, summed over time.
type Query = Callable[[Inputs], NDArray[Any]]

# Two series of draws from one distribution have disjoint ranges with a probability of 3e-9.
_MAX_REPEATS = 16
_ROUNDING_TOLERANCE = 0.01
# Dynamic quantization rounds to 8 bits of the batch's range.
_QUANTIZATION_TOLERANCE = 0.1
# Coprime, so that a batch size that is fixed in a layer differs from at least one.
_PROBE_BATCH_SIZES = 3, 4
# A model that is silent for the probe reveals nothing, so the probe is amplified until the model responds.
_PROBE_GAINS = 1, 4, 16, 64
_NEIGHBOR_GAIN = 8
_MAX_ATTEMPTS = 4


def differ_systematically(
    first: Callable[[], NDArray[Any]], second: Callable[[], NDArray[Any]], tolerance: float = _ROUNDING_TOLERANCE
) -> bool:
    """Return whether the results of two functions differ by more than randomness and rounding explain.

    Both are called until the ranges of their results overlap in every element: once if they agree exactly.
    `tolerance` is relative to the largest result.
    """
    draws = []
    for _ in range(_MAX_REPEATS):
        draws.append([first(), second()])
        values = np.nan_to_num(np.array(draws, np.float64), posinf=0, neginf=0)
        gaps = values.min(axis=0) - values.max(axis=0)[::-1]
        if not (gaps > tolerance * np.abs(values).max() + 1e-6).any():
            return False
    return True


class ConsistencyCheck:
    """Detects a model that mixes the samples of a batch.

    Only calls with equal shapes are compared, since rounding depends on the batch size and can flip a spike.

    Args:
        layout: The model's declared axis order.
        batching: The model's batch size.
        is_encoded: Whether the inputs are `[N, T, C, H, W]` spikes, not `[N, C, H, W]` images.
    """

    def __init__(self, layout: AxisLayout, batching: Batching, *, is_encoded: bool) -> None:
        self._layout, self._batching, self._is_encoded = layout, batching, is_encoded
        self._attempts_left = _MAX_ATTEMPTS
        self._checked_sizes: set[int] = set()
        self._has_rejected_size = False

    def is_due(self, batch_size: int) -> bool:
        """Return whether `run` must precede a call on `batch_size` samples."""
        return self._attempts_left > 0 or (self._has_rejected_size and batch_size not in self._checked_sizes)

    def run(
        self,
        query: Query,
        inputs: Inputs,
        *,
        compute_gradient: Query | None = None,
        check_more: Callable[[Inputs], None] | None = None,
    ) -> None:
        """Probe the model with variants of the most active sample in `inputs`.

        Args:
            query: Runs the model.
            inputs: A batch that the model is about to receive.
            compute_gradient: Returns the gradient of the second sample's outputs with respect to the batch.
            check_more: A further check, which receives a batch that the model accepts and responds to.

        Raises:
            ModelError: If a sample's scores depend on the rest of its batch, or the outputs are steps, not classes.
        """
        sample = inputs[np.abs(inputs).reshape(len(inputs), -1).sum(axis=1).argmax()]
        sizes = [len(inputs)] if self._batching.pad else [*_PROBE_BATCH_SIZES, len(inputs)]
        accepted_sizes: list[int] = []
        for size in dict.fromkeys(sizes):
            if size in _PROBE_BATCH_SIZES or len(accepted_sizes) < len(_PROBE_BATCH_SIZES):
                # A model may accept only some batch sizes. The error is raised when a caller uses such a size.
                with suppress(Exception):
                    query(_repeat_sample(sample, size))
                    accepted_sizes.append(size)
        if not accepted_sizes:
            return
        responsive_sample = _amplify_until_responsive(query, sample, min(accepted_sizes))
        sample = sample if responsive_sample is None else responsive_sample
        blank = _create_blank(query, sample, min(accepted_sizes))
        for size in accepted_sizes:
            if (
                (compute_gradient is not None and _has_one_sided_gradient(compute_gradient, sample, size))
                or _depends_on_order(query, sample, blank, size)
                or (size == accepted_sizes[0] and _depends_on_neighbors(query, sample, blank, size))
            ):
                self._reject_mixing(query, sample, size)
        if self._layout.has_time and _returns_steps_as_classes(query, _repeat_sample(sample, min(accepted_sizes))):
            raise ModelError(
                t"the model returns one value per time step, not per class; for one output neuron set "
                t"{Keyword('threshold')}",
                "threshold",
            )
        if check_more is not None:
            check_more(_repeat_sample(sample, min(accepted_sizes)))
        self._has_rejected_size = not self._batching.pad and not set(_PROBE_BATCH_SIZES) <= set(accepted_sizes)
        self._checked_sizes.add(len(inputs))
        self._attempts_left = self._attempts_left - 1 if responsive_sample is None else 0

    def _reject_mixing(self, query: Query, sample: Inputs, size: int) -> None:
        """Raise, unless mixing is harmless: each call has one sample, and the model's time axis is the declared one."""
        if self._batching.size == 1 and not (self._is_encoded and _ignores_step_order(query, sample, size)):
            return
        raise ModelError(
            t"a sample's scores depend on the rest of its batch with {Keyword('layout', self._layout.input)}. "
            t"If a layer expects time on the axis of N, correct the layout. If a layer fixes the batch size, set "
            t"{Keyword('batch_size')} to it with {Keyword('pad', True)}. If a layer normalizes over the batch, set "
            t"{Keyword('batch_size', 1)}",
            "layout",
            self._layout.input,
        )


def _repeat_sample(sample: Inputs, size: int) -> Inputs:
    return np.repeat(sample[None], size, axis=0)


def _amplify_until_responsive(query: Query, sample: Inputs, size: int) -> Inputs | None:
    """Return a multiple of `sample` whose output differs from that of zeros, if there is one."""
    # A model may refuse values outside its range.
    with suppress(Exception):
        baseline = query(_repeat_sample(0 * sample, size))
        for gain in _PROBE_GAINS:
            if not np.array_equal(query(_repeat_sample(gain * sample, size)), baseline):
                return gain * sample
    return None


def _create_blank(query: Query, sample: Inputs, size: int) -> Inputs:
    """Return a sample of zeros or, if the model refuses that, another sample that differs from `sample`."""
    with suppress(Exception):
        query(_repeat_sample(0 * sample, size))
        return 0 * sample
    return np.flip(sample)


def _weaken_sample(sample: Inputs) -> Any:
    """Return half of `sample`. Counts remain integers."""
    return sample // 2 if np.array_equal(sample, np.rint(sample)) else sample / 2


def _has_one_sided_gradient(compute_gradient: Query, sample: Inputs, size: int) -> bool:
    """Detect state that passes along the batch axis, even if saturated output neurons hide it from queries."""
    batch = _repeat_sample(sample * np.float32(0.5), size)
    batch[1:2] = sample
    # A network may have no gradients.
    with suppress(Exception):
        previous, current, following = (np.abs(row).sum() for row in compute_gradient(batch)[:3])
        return bool(min(previous, following) == 0 and max(previous, following) > _ROUNDING_TOLERANCE * current > 0)
    return False


def _query_among(query: Query, subject: Inputs, neighbors: list[Inputs], size: int) -> Callable[[], NDArray[Any]]:
    """Return a query of `subject` at the odd indices of a batch, whose even indices cycle through `neighbors`."""
    batch = np.stack([subject if index % 2 else neighbors[index // 2 % len(neighbors)] for index in range(size)])
    return lambda: query(batch)[1::2]


def _depends_on_order(query: Query, sample: Inputs, blank: Inputs, size: int) -> bool:
    """Detect state that passes along the batch axis. Swapping neighbors keeps the batch's range, and its rounding."""
    if size < 3:
        return False
    mirrored, weaker = np.flip(sample), _weaken_sample(sample)
    pairs = [(sample, sample), (mirrored, sample), (weaker, weaker)]
    # A strong, different neighbor inhibits even a saturated output. A model may refuse values outside its range.
    strong_neighbors: list[Any] = [_NEIGHBOR_GAIN * mirrored, _NEIGHBOR_GAIN * (sample.max() - sample)]
    for neighbor in strong_neighbors:
        with suppress(Exception):
            query(_repeat_sample(neighbor, size))
            pairs.append((sample, neighbor))
    return any(
        differ_systematically(
            _query_among(query, subject, [neighbor, blank], size), _query_among(query, subject, [blank, neighbor], size)
        )
        for subject, neighbor in pairs
    )


def _depends_on_neighbors(query: Query, sample: Inputs, blank: Inputs, size: int) -> bool:
    """Detect statistics over the batch. A weaker subject reveals scaling by the batch's maximum."""
    return size > 1 and any(
        differ_systematically(
            _query_among(query, subject, [blank], size),
            _query_among(query, subject, [sample], size),
            _QUANTIZATION_TOLERANCE,
        )
        for subject in (sample, _weaken_sample(sample))
        if subject.any()
    )


def _returns_steps_as_classes(query: Query, inputs: Inputs) -> bool:
    steps = inputs.shape[1]
    # A model may accept only its own number of steps.
    with suppress(Exception):
        return steps > 1 and query(inputs).shape[1:] == (steps,) and query(inputs[:, 1:]).shape[1:] == (steps - 1,)
    return False


def _ignores_step_order(query: Query, sample: Inputs, size: int) -> bool:
    ramp = sample * (np.arange(len(sample)) >= len(sample) // 2).reshape(-1, 1, 1, 1)
    forward, backward = _repeat_sample(ramp, size), _repeat_sample(ramp[::-1], size)
    return len(sample) > 1 and not differ_systematically(lambda: query(forward), lambda: query(backward))
