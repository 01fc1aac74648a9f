"""The thesis's two event networks in SpikingJelly: undefended models to calibrate against."""

from spikegate.classifiers.export import save_onnx
from spikegate.classifiers.reference.network import ReferenceNetwork
from spikegate.classifiers.reference.onnx_graph import OnnxGraphBuilder
from spikegate.classifiers.reference.training import train_reference

__all__ = ["OnnxGraphBuilder", "ReferenceNetwork", "save_onnx", "train_reference"]
