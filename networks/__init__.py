"""Training, export and serving of the networks that spikegate builds. Only training and export import torch."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.networks.export_lock import EXPORT_LOCK
    from spikegate.networks.gradient_model import forward_and_reset, make_differentiable, move_to_device
    from spikegate.networks.image_training import compute_max_shift, shift_images, train_image_network
    from spikegate.networks.inference_protocol import (
        BINARY_EXTENSION,
        JSON_LENGTH_HEADER,
        TENSOR_DTYPES,
        ErrorResponse,
        InferenceRequest,
        InferenceResponse,
        ModelMetadata,
        OutgoingTensor,
        ServerMetadata,
        TensorMetadata,
        decode_tensor,
        encode_message,
        get_json_length,
        parse_message,
    )
    from spikegate.networks.interfaces import Differentiable, Weights
    from spikegate.networks.onnx_export import export_onnx
    from spikegate.networks.onnx_runtime import OnnxNetwork
    from spikegate.networks.rate_network import ConvolutionSpec, MultiSpikeNeuron, RateNetwork, plan_layers
    from spikegate.networks.spikingjelly_import import layer, neuron, surrogate
    from spikegate.networks.stored_network import StoredNetwork
    from spikegate.networks.training import (
        TrainingConfig,
        check_before_each_step,
        initialize_weights,
        resolve_device,
        train_network,
    )
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "BINARY_EXTENSION",
    "EXPORT_LOCK",
    "JSON_LENGTH_HEADER",
    "TENSOR_DTYPES",
    "ConvolutionSpec",
    "Differentiable",
    "ErrorResponse",
    "InferenceRequest",
    "InferenceResponse",
    "ModelMetadata",
    "MultiSpikeNeuron",
    "OnnxNetwork",
    "OutgoingTensor",
    "RateNetwork",
    "ServerMetadata",
    "StoredNetwork",
    "TensorMetadata",
    "TrainingConfig",
    "Weights",
    "check_before_each_step",
    "compute_max_shift",
    "decode_tensor",
    "encode_message",
    "export_onnx",
    "forward_and_reset",
    "get_json_length",
    "initialize_weights",
    "layer",
    "make_differentiable",
    "move_to_device",
    "neuron",
    "parse_message",
    "plan_layers",
    "resolve_device",
    "shift_images",
    "surrogate",
    "train_image_network",
    "train_network",
]
