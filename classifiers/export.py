"""Export of a `TorchClassifier` to one ONNX file, which `OnnxClassifier` opens with no other argument."""

import copy
import os
from pathlib import Path

import onnx
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from spikegate.classifiers.adapters.batching import encode_batch
from spikegate.classifiers.adapters.onnx_model import METADATA_KEY, serialize_metadata
from spikegate.classifiers.adapters.pytorch.classifier import TorchClassifier
from spikegate.classifiers.adapters.pytorch.neuron_state import acquire_network, reset_neurons
from spikegate.classifiers.adapters.pytorch.snapshot import NetworkSnapshot
from spikegate.inputs import Sample, as_sample
from spikegate.networks import export_onnx
from spikegate.utils import ParameterError, write_atomically


def save_onnx(
    model: TorchClassifier, path: str | os.PathLike[str], *, sample: Sample | ArrayLike | None = None
) -> None:
    """Write `model` with its encoding, normalization and readout.

    Args:
        model: The classifier.
        path: The output file, which is replaced atomically.
        sample: One recording or image to trace the network with. A result of `train_reference` needs none.

    Raises:
        ParameterError: If `model` is not a `TorchClassifier`, its encoding is custom, or `sample` is missing.
        ModelError: If the network contradicts the options of `model`.
    """
    if type(model) is not TorchClassifier:
        raise ParameterError(f"model must be a TorchClassifier; got {type(model).__name__}", "model", model)
    metadata = serialize_metadata(model.encoding, "NCHW" if model.encoding is None else "NTCHW")
    build_onnx_model = getattr(model.net, "build_onnx_model", None)
    has_default_readout = model.layout.readout == "sum" and model.layout.threshold is None
    if build_onnx_model is not None and model.standardization is None and has_default_readout:
        onnx_model = build_onnx_model()
    elif sample is None:
        raise ParameterError("this network must be traced to be saved; pass a recording or image as sample=", "sample")
    else:
        onnx_model = _trace_model(model, as_sample(sample))
    onnx.helper.set_model_props(onnx_model, {METADATA_KEY: metadata})
    with write_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(onnx_model.SerializeToString())


def _trace_model(model: TorchClassifier, sample: Sample) -> onnx.ModelProto:
    model([sample])  # The first query validates the network's behavior.
    # Tracing leaves placeholder tensors in a network's state, so it runs on a copy.
    with acquire_network(model.net, eval_mode=True):
        # `deepcopy` refuses a tensor with an autograd history, such as the weight that `weight_norm` computes.
        copies = {id(tensor): saved for tensor, saved in NetworkSnapshot(model.net).tensors if not tensor.is_leaf}
        module = _ClassifierModule(copy.deepcopy(model, copies)).to("cpu", torch.float32)
    batch_size = model.batching.size if model.batching.pad and model.batching.size else 2
    example = torch.from_numpy(encode_batch([sample] * batch_size, model.encoding, b""))
    return onnx.load_from_string(export_onnx(module, example))


class _ClassifierModule(nn.Module):
    def __init__(self, model: TorchClassifier) -> None:
        super().__init__()
        self.net = model.net
        self.compute_scores = model.compute_scores

    def forward(self, inputs: Tensor) -> Tensor:
        reset_neurons(self.net.modules())
        return self.compute_scores(inputs)
