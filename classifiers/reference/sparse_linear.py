"""A linear layer for event frames, whose cost is proportional to the nonzero inputs."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.utils import compile_kernel


class SparseInputLinear(nn.Linear):
    """`nn.Linear` without a bias, which skips zero inputs on the CPU.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, bias=False)
        # Column-major, so that the weights of one input are contiguous.
        self.weight = nn.Parameter(self.weight.detach().T.contiguous().T)

    def forward(self, input: Tensor) -> Tensor:
        """Map `[..., in_features]` to `[..., out_features]`."""
        if not can_use_kernel(input) or self.weight.dtype != input.dtype or input.shape[-1] != self.in_features:
            return super().forward(input)
        return _SparseProduct.apply(input.reshape(-1, self.in_features), self.weight).view(*input.shape[:-1], -1)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        product = rows.new_zeros(len(rows), len(weight))
        _accumulate_product(to_array(rows), to_array(weight.T), product.numpy(), False)
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weight = ctx.saved_tensors
        weight_gradient = None
        if ctx.needs_input_grad[1]:
            weight_gradient = rows.new_zeros(weight.T.shape).T
            _accumulate_product(to_array(rows), to_array(gradient), weight_gradient.T.numpy(), True)
        return gradient @ weight if ctx.needs_input_grad[0] else None, weight_gradient


def can_use_kernel(inputs: Tensor) -> bool:
    """Return whether a layer may pass `inputs` to a numba kernel, in place of torch's operators."""
    # A `TorchFunctionMode`, such as the operation counter, must observe the operators, and so must a tracer.
    is_observed = torch.overrides.has_torch_function((inputs,)) or torch.compiler.is_compiling()
    return inputs.is_cpu and inputs.dtype == torch.float32 and not is_observed


def to_array(tensor: Tensor) -> NDArray[np.float32]:
    """Return the CPU `tensor` as a contiguous array, without a copy if possible."""
    return tensor.detach().contiguous().numpy()


@compile_kernel()
def _accumulate_product(
    sparse: NDArray[np.float32], dense: NDArray[np.float32], total: NDArray[np.float32], transposed: bool
) -> None:
    """Add `sparse @ dense`, or `sparse.T @ dense` if `transposed`, to `total`."""
    nonzero_columns = np.empty(sparse.shape[1], np.uint32)
    for row in range(len(sparse)):
        count = 0
        for column in range(sparse.shape[1]):
            nonzero_columns[np.uint32(count)] = column
            count += sparse[row, column] != 0
        for column in nonzero_columns[:count]:
            value = sparse[row, column]
            source, target = (dense[row], total[column]) if transposed else (dense[column], total[row])
            for index in range(len(target)):
                target[index] += value * source[index]
