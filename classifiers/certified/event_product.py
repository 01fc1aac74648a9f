"""The certified event network's synapses for training on the CPU, at a cost proportional to the occupied cells."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.utils import compile_kernel

# LLVM's vector loop takes this many floats, and the remainder would take longer than the rest.
_BLOCK_SIZE = 32


class SparseCountProduct(torch.autograd.Function):
    """Splits counts at the knots, shifts them and applies the synapses. Only the synapses have a gradient.

    `apply` takes `[slices, planes, rows, columns]` counts, `[planes, rows, columns, segments, units]` synapses, the
    knots, and the largest shifts in y and x. It returns `[slices, shifts, units]` currents.
    """

    @staticmethod
    def forward(ctx: Any, counts: Tensor, synapses: Tensor, knots: list[int], max_shifts: tuple[int, int]) -> Tensor:
        """Return the currents."""
        cells, bounds = counts.flatten(1).T.contiguous().numpy(), np.array([0, *knots], np.float32)
        ctx.arguments, ctx.shape = (cells, bounds, max_shifts), synapses.shape
        shift_count, unit_count = (2 * max_shifts[0] + 1) * (2 * max_shifts[1] + 1), ctx.shape[-1]
        currents = synapses.new_zeros(shift_count, len(counts), unit_count + -unit_count % _BLOCK_SIZE)
        _accumulate_products(*ctx.arguments, synapses.detach().contiguous().numpy(), currents.numpy(), False)
        return currents[..., :unit_count].transpose(0, 1).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of the synapses."""
        total = gradient.new_zeros(ctx.shape)
        padded = nn.functional.pad(gradient.transpose(0, 1), (0, -ctx.shape[-1] % _BLOCK_SIZE)).contiguous()
        _accumulate_products(*ctx.arguments, total.numpy(), padded.numpy(), True)
        return None, total, None, None


@compile_kernel(fastmath={"contract"})
def _accumulate_products(
    counts: NDArray[np.float32],
    knots: NDArray[np.float32],
    max_shifts: tuple[int, int],
    synapses: NDArray[np.float32],
    currents: NDArray[np.float32],
    is_backward: bool,
) -> None:
    """Add to the `[shifts, slices, padded units]` `currents` or, if `is_backward`, to `synapses`.

    `counts` is `[cells, slices]`: with the slices innermost, the synapses of a cell are read once per batch.
    """
    (plane_count, rows, columns, _, unit_count), (max_y, max_x) = synapses.shape, max_shifts
    slice_count, padded_count, flat = counts.shape[1], np.uint64(currents.shape[-1]), currents.ravel()
    offsets, values = np.zeros(slice_count + 1, np.uint64), np.zeros(slice_count + 1, np.float32)
    weights, flat_synapses = np.zeros(padded_count, np.float32), synapses.ravel()
    shift_size = currents[0].size
    for plane, row, column, segment in np.ndindex(plane_count, rows, columns, len(knots) - 1):
        source, entry_count = np.uint64((plane * rows + row) * columns + column), np.uint64(0)
        low, high = knots[segment], knots[segment + 1]
        for index in range(np.uint64(slice_count)):
            count = counts[source, index]
            offsets[entry_count], values[entry_count] = index * padded_count, min(count, high) - low
            entry_count += np.uint64(count > low)
        if not entry_count:
            continue
        values[entry_count] = 0
        for y in range(max(row - max_y, 0), min(row + max_y + 1, rows)):
            for x in range(max(column - max_x, 0), min(column + max_x + 1, columns)):
                origin = np.uint64(((row - y + max_y) * (2 * max_x + 1) + column - x + max_x) * shift_size)
                cell = np.uint64((((plane * rows + y) * columns + x) * (len(knots) - 1) + segment) * unit_count)
                for unit in range(np.uint64(unit_count)):
                    weights[unit] = flat_synapses[cell + unit]
                if is_backward:
                    for entry in range(0, np.int64(entry_count), 2):
                        first, second = origin + offsets[entry], origin + offsets[entry + 1]
                        a, b = values[entry], values[entry + 1]
                        for unit in range(padded_count):
                            weights[unit] = weights[unit] + a * flat[first + unit] + b * flat[second + unit]
                    for unit in range(np.uint64(unit_count)):
                        flat_synapses[cell + unit] = weights[unit]
                else:
                    for entry in range(entry_count):
                        first, a = origin + offsets[entry], values[entry]
                        for unit in range(padded_count):
                            flat[first + unit] += a * weights[unit]
