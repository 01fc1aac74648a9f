"""Export of torch networks to ONNX."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from spikegate.networks.export_lock import EXPORT_LOCK
from spikegate.networks.gradient_model import forward_and_reset


def export_onnx(network: nn.Module, example: Tensor) -> bytes:
    """Trace `network` in evaluation mode, and return a serialized ONNX model with a dynamic batch size.

    Args:
        network: A network with one input and one output. Its attribute names appear in the file.
        example: An `[N, ...]` input. `N` must be at least 2, or the exporter fixes the batch size.
    """
    with EXPORT_LOCK.acquire_exclusive(), _suppress_warnings():
        program = torch.onnx.export(
            _ResettingNetwork(network).eval(),
            (example,),
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, whose local paths must not be in a file that users distribute.
    for element in (model.graph, *model.graph.node, *model.graph.value_info):
        del element.metadata_props[:]
    return model.SerializeToString()


class _ResettingNetwork(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return forward_and_reset(self.network, inputs)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Suppress the exporter's warnings about optional packages and its internals, which a user cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
