"""Sum pooling, with kernels that are several times as fast as torch's on the CPU."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegate.classifiers.reference.sparse_linear import can_use_kernel, to_array
from spikegate.networks import layer
from spikegate.utils import compile_kernel


class SumPooling(layer.AvgPool2d):
    """Sums blocks of `kernel_size` by `kernel_size`. Averages would keep the deeper layers below their threshold."""

    def __init__(self, kernel_size: int) -> None:
        super().__init__(kernel_size, divisor_override=1, step_mode="m")

    def forward(self, x: Tensor) -> Tensor:
        """Map `[T, N, C, H, W]` to `[T, N, C, H // kernel_size, W // kernel_size]`."""
        if x.ndim != 5 or not can_use_kernel(x) or any(side % self.kernel_size for side in x.shape[3:]):
            return super().forward(x)
        return _BlockSums.apply(x, self.kernel_size)


class _BlockSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: Tensor, size: int) -> Tensor:
        ctx.shape, ctx.size = frames.shape, size
        sums = frames.new_empty(*frames.shape[:3], frames.shape[3] // size, frames.shape[4] // size)
        _sum_blocks(to_array(frames).ravel(), (0,) * size, frames.shape[4], sums.numpy().ravel())
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        expanded = gradient.new_empty(ctx.shape)
        _expand_blocks(to_array(gradient).ravel(), (0,) * ctx.size, ctx.shape[4], expanded.numpy().ravel())
        return expanded, None


@compile_kernel()
def _sum_blocks(values: NDArray[np.float32], side: tuple[int, ...], width: int, sums: NDArray[np.float32]) -> None:
    """The block size is `len(side)`, which is part of the tuple's type, so the loops over a block are unrolled."""
    size, columns = len(side), width // len(side)
    for row in range(len(sums) // columns):
        for column in range(columns):
            first, total = row * size * width + column * size, np.float32(0)
            for y in range(size):
                for x in range(size):
                    total += values[np.uint64(first + y * width + x)]
            sums[np.uint64(row * columns + column)] = total


@compile_kernel()
def _expand_blocks(sums: NDArray[np.float32], side: tuple[int, ...], width: int, values: NDArray[np.float32]) -> None:
    """Copy each of `sums` to every element of its block. The arguments are those of `_sum_blocks`."""
    size, columns = len(side), width // len(side)
    for row in range(len(sums) // columns):
        for column in range(columns):
            first, value = row * size * width + column * size, sums[np.uint64(row * columns + column)]
            for y in range(size):
                for x in range(size):
                    values[np.uint64(first + y * width + x)] = value
