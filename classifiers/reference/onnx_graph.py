"""Layer-by-layer conversion of the reference networks to ONNX. Tracing hundreds of time steps takes minutes."""

import math
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import nn

_OPSET = helper.make_opsetid("", 18)


def convert_to_onnx(network: nn.Sequential, input_shape: tuple[int, ...]) -> onnx.ModelProto:
    """Return a model that maps `[N, T, C, H, W]` frames to `[N, classes]` spike counts.

    Args:
        network: A `ReferenceNetwork`.
        input_shape: The input's `(T, C, H, W)`.
    """
    steps, *frame_shape = input_shape
    graph = OnnxGraphBuilder()
    # Outside the LIF layers, the time axis is folded into the batch axis.
    value = graph.add_node("Reshape", "input", graph.add_constant([-1, *frame_shape]))
    shape = frame_shape
    for layer in network:
        if isinstance(layer, nn.Flatten):
            value, shape = graph.add_node("Flatten", value), [math.prod(shape)]
        elif isinstance(layer, nn.AvgPool2d):
            size = cast(int, layer.kernel_size)
            value = graph.add_node("AveragePool", value, kernel_shape=[size, size], strides=[size, size])
            value = graph.add_node("Mul", value, graph.add_constant(np.float32(size * size)))
            shape = [shape[0], shape[1] // size, shape[2] // size]
        elif isinstance(layer, nn.Conv2d):
            weight = graph.add_constant(layer.weight.detach().cpu())
            value = graph.add_node("Conv", value, weight, pads=[*layer.padding] * 2)
            shape = [layer.out_channels, *shape[1:]]
        elif isinstance(layer, nn.Linear):
            value = graph.add_node("MatMul", value, graph.add_constant(layer.weight.detach().cpu().T))
            shape = [layer.out_features]
        else:
            value = graph.add_lif_layer(value, layer, steps, shape)
    spikes = graph.add_node("Reshape", value, graph.add_constant([-1, steps, *shape]))
    counts = graph.add_node("ReduceSum", spikes, graph.add_constant([1]), keepdims=0)
    return graph.build_model({"input": ["batch", steps, *frame_shape]}, {counts: ["batch", *shape]})


@dataclass
class OnnxGraphBuilder:
    """Collects the nodes and constants of an ONNX graph, and names their outputs.

    Args:
        prefix: Starts every generated name, so that a subgraph's names are unique.
    """

    prefix: str = ""
    nodes: list[onnx.NodeProto] = field(default_factory=list, init=False)
    constants: list[TensorProto] = field(default_factory=list, init=False)

    def add_node(self, operator: str, *inputs: str, output_count: int = 1, **attributes: Any) -> str:
        """Append an `operator` node on the values named `inputs`, and return the name of its last output."""
        names = [f"{self.prefix}{operator}{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[-1]

    def add_constant(self, value: Any) -> str:
        """Append the array-like `value` as an initializer, and return its name."""
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add_lif_layer(self, currents: str, layer: Any, steps: int, shape: list[int]) -> str:
        """Append LIF neurons with a threshold of 1 and a subtractive reset, as a `Scan` over time.

        Args:
            currents: The name of the `[N * steps, *shape]` input.
            layer: The SpikingJelly layer, whose `tau` is read.
            steps: The number of time steps.
            shape: The shape of one step of one sample.

        Returns:
            The name of the spikes, which have the input's shape.
        """
        step = OnnxGraphBuilder(f"{currents}_")
        decayed = step.add_node("Mul", "potential", self.add_constant(np.float32(1 - 1 / layer.tau)))
        charged = step.add_node("Add", decayed, "current")
        is_firing = step.add_node("GreaterOrEqual", charged, self.add_constant(np.float32(1)))
        spikes = step.add_node("Cast", is_firing, to=TensorProto.FLOAT)
        potential = step.add_node("Sub", charged, spikes)
        body = step._build_graph({"potential": None, "current": None}, {potential: None, spikes: None})

        batch_first = self.add_node("Reshape", currents, self.add_constant([-1, steps, math.prod(shape)]))
        time_first = self.add_node("Transpose", batch_first, perm=[1, 0, 2])
        zeros = self.add_node("ConstantOfShape", self.add_node("Shape", time_first, start=1))
        spike_trains = self.add_node("Scan", zeros, time_first, output_count=2, body=body, num_scan_inputs=1)
        spike_trains = self.add_node("Transpose", spike_trains, perm=[1, 0, 2])
        return self.add_node("Reshape", spike_trains, self.add_constant([-1, *shape]))

    def build_model(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> onnx.ModelProto:
        """Return the model. `inputs` and `outputs` map the names of float32 values to their shapes."""
        return helper.make_model_gen_version(self._build_graph(inputs, outputs), opset_imports=[_OPSET])

    def _build_graph(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> onnx.GraphProto:
        input_infos, output_infos = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
            for shapes in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, f"{self.prefix}graph", input_infos, output_infos, self.constants)
