"""ONNX exports of the 2312-512-10 reference network at 300 steps of 1 ms."""

from copy import deepcopy

import numpy as np

from benchmarks.reference_models import load_reference_model
from spikegate.classifiers.reference import OnnxGraphBuilder, ReferenceNetwork
from spikegate.inputs import Binning

ENCODING = Binning(steps=300, step="1ms")
_BLOCK_STEPS = 30


def export_dense_model() -> bytes:
    """Return the graph that `save_onnx` writes."""
    return _build_network().build_onnx_model().SerializeToString()


def export_sparse_model() -> bytes:
    """Return the fastest graph found for one sample: each block of steps multiplies only the pixels that fired."""
    network, graph = _build_network(), OnnxGraphBuilder()
    add_node, add_constant = graph.add_node, graph.add_constant
    hidden_weights, output_weights = (network[index].weight.detach().numpy().T for index in (1, 3))
    hidden_size, class_count = output_weights.shape
    weights, frames = add_constant(hidden_weights), add_node("Reshape", "input", add_constant([ENCODING.steps, -1]))
    currents = []
    for start in range(0, ENCODING.steps, _BLOCK_STEPS):
        block = add_node("Slice", frames, *(add_constant([value]) for value in (start, start + _BLOCK_STEPS, 0)))
        pixel_counts = add_node("ReduceSum", block, add_constant([0]), keepdims=0)
        active_indices = add_node("Reshape", add_node("NonZero", pixel_counts), add_constant([-1]))
        active_inputs = add_node("Gather", block, active_indices, axis=1)
        currents.append(add_node("MatMul", active_inputs, add_node("Gather", weights, active_indices)))
    spikes = graph.add_lif_layer(add_node("Concat", *currents, axis=0), network[2], ENCODING.steps, [hidden_size])
    output_currents = add_node("MatMul", spikes, add_constant(output_weights))
    spikes = graph.add_lif_layer(output_currents, network[4], ENCODING.steps, [class_count])
    spike_counts = add_node("ReduceSum", spikes, add_constant(np.array([0])))
    return graph.build_model({"input": [1, *network.shape]}, {spike_counts: [1, class_count]}).SerializeToString()


def _build_network() -> ReferenceNetwork:
    network = deepcopy(load_reference_model().net)
    network.shape = ENCODING.steps, *network.shape[1:]
    network.set_time_constants(ENCODING.steps)
    return network
