"""A NIR graph as a torch network that keeps no state between calls."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spikegate.classifiers.adapters.nir.conventions import NeuronConfig
from spikegate.classifiers.adapters.nir.nodes import Operation, build_operation, is_stateless
from spikegate.inputs import MAX_VOXELS, check_limit
from spikegate.utils import ModelError, SpikegateError

type Edge = tuple[str, str]


class NirNetwork(nn.Module):
    """Runs a NIR graph on the CPU. A node's inputs are summed, and an edge that closes a cycle has a one-step delay.

    In the first step, such an edge carries its value for silent neurons, which includes a recurrent layer's bias.

    Args:
        graph: A `nir.NIRGraph`.
        config: The neuron behaviour that NIR does not specify.

    Raises:
        ModelError: If the graph is disconnected or ambiguous, or a node is unsupported or does not fit its input.
        LimitError: If the declared input is too large.
    """

    def __init__(self, graph: Any, config: NeuronConfig) -> None:
        super().__init__()
        nodes, edges = _flatten_graph(graph)
        input_name, self._output_name = _find_unique_node(graph, "Input"), _find_unique_node(graph, "Output")
        self.shape = _read_step_shape(nodes, input_name, config)
        check_limit("the size of its input", math.prod(self.shape), MAX_VOXELS, "the file may be damaged")
        self._sources, self._feedback_sources = _sort_nodes(edges, input_name)
        if self._output_name not in self._sources:
            raise ModelError("no path leads from its input to its output")

        # One step on zeros infers and validates every node's shape.
        self._operations: dict[str, Operation] = {}
        values: dict[str, Tensor] = {}
        zeros = torch.zeros(1, 1, *self.shape)
        descriptions = {name: f"node {name!r} ({type(node).__name__})" for name, node in nodes.items()}
        for name, sources in self._sources.items():
            with prefix_errors(descriptions[name]):
                inputs = _sum_inputs([values[source] for source in sources] or [zeros])
                node_config = _resolve_reset(name, nodes[name], config, is_recurrent=name in self._feedback_sources)
                self._operations[name] = build_operation(nodes[name], tuple(inputs.shape[2:]), node_config)
                values[name] = self._operations[name](inputs, None)[0]
        for name, sources in self._feedback_sources.items():
            with prefix_errors(descriptions[name]):
                _sum_inputs(
                    [values[source] for source in sources + self._sources[name]] + [zeros] * (name == input_name)
                )

        def compute_resting_value(name: str, target: str) -> Tensor:
            if name == target or not is_stateless(nodes[name]) or not self._sources[name]:
                return torch.zeros_like(values[name])
            inputs = [compute_resting_value(source, target) for source in self._sources[name]]
            return self._operations[name](_sum_inputs(inputs), None)[0]

        self._initial_feedback = {
            source: compute_resting_value(source, target)
            for target, sources in self._feedback_sources.items()
            for source in sources
        }

    def forward(self, frames: Tensor) -> Tensor:
        """Map `[N, T, C, H, W]` frames to `[N, T, classes]` outputs.

        Raises:
            ModelError: If the frames' shape differs from the graph's input.
        """
        shape = tuple(frames.shape[2:])
        if self.shape not in (shape, (math.prod(shape),), shape[1:] if shape[0] == 1 else shape):
            raise ModelError(
                f"the NIR graph takes {list(self.shape)} at each step, but these samples give {list(shape)}; "
                "check the sensor size and the encoding"
            )
        frames = frames.to("cpu", torch.float32).reshape(*frames.shape[:2], *self.shape)
        states: dict[str, Any] = dict.fromkeys(self._sources)
        values = self._initial_feedback
        outputs = []
        for chunk in frames.split(1, dim=1) if self._feedback_sources else [frames]:
            previous_values, values = values, {}
            for name, sources in self._sources.items():
                inputs = [values[source] for source in sources] or [chunk]
                inputs += [previous_values[source] for source in self._feedback_sources.get(name, ())]
                values[name], states[name] = self._operations[name](_sum_inputs(inputs), states[name])
            outputs.append(values[self._output_name].flatten(2))
        return torch.cat(outputs, 1)


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Add `prefix` to errors in the block. Those that torch or NumPy raise for an invalid graph become `ModelError`."""
    try:
        yield
    except SpikegateError as error:
        error.add_prefix(prefix)
        raise
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{prefix}: {error}") from error


def _read_step_shape(nodes: dict[str, Any], input_name: str, config: NeuronConfig) -> tuple[int, ...]:
    """Return the declared input shape, without the batch axis that some exporters include, or sinabs' time axis."""
    declared = np.asarray(nodes[input_name].input_type["input"], int).ravel().tolist()
    has_conv1d = any(type(node).__name__ == "Conv1d" for node in nodes.values())
    has_time_axis = config.framework == "sinabs" and not has_conv1d
    return tuple(declared[1:] if len(declared) in (2, 4) and (declared[0] == 1 or has_time_axis) else declared)


def _resolve_reset(name: str, node: Any, config: NeuronConfig, *, is_recurrent: bool) -> NeuronConfig:
    """snnTorch's `Leaky` keeps the input of the step after a spike, and its other neurons discard it."""
    is_rleaky = is_recurrent and name.endswith(".lif")
    if config.reset == "zero-late" and type(node).__name__ == "LIF" and not is_rleaky:
        return replace(config, reset="zero")
    return config


def _sum_inputs(inputs: list[Tensor]) -> Tensor:
    if len(shapes := {tuple(tensor.shape[2:]) for tensor in inputs}) > 1:
        raise ModelError(f"its inputs have different shapes, {sorted(shapes)}")
    return reduce(operator.add, inputs)


def _find_unique_node(graph: Any, node_type: str) -> str:
    names = [name for name, node in graph.nodes.items() if type(node).__name__ == node_type]
    if len(names) != 1:
        raise ModelError(f"a graph must have one {node_type} node; got {names}")
    return names[0]


def _flatten_graph(graph: Any, prefix: str = "") -> tuple[dict[str, Any], list[Edge]]:
    """Return the nodes and edges, with every subgraph inlined."""
    nodes: dict[str, Any] = {}
    edges: list[Edge] = []
    for name, node in graph.nodes.items():
        if hasattr(node, "edges"):
            inner_nodes, inner_edges = _flatten_graph(node, f"{prefix}{name}.")
            nodes |= inner_nodes
            edges += inner_edges
        else:
            nodes[prefix + name] = node

    def resolve_endpoint(name: str, node_type: str) -> str:
        if hasattr(graph.nodes.get(name), "edges"):
            return f"{prefix}{name}.{_find_unique_node(graph.nodes[name], node_type)}"
        if prefix + name not in nodes:
            raise ModelError(f"an edge names the missing node {name!r}")
        return prefix + name

    edges += [(resolve_endpoint(source, "Output"), resolve_endpoint(target, "Input")) for source, target in graph.edges]
    return nodes, edges


def _sort_nodes(edges: list[Edge], input_name: str) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return each node's feedforward sources, in topological order, and separately the sources that close a cycle."""
    targets = defaultdict(list)
    for source, target in sorted(set(edges)):
        targets[source].append(target)
    sources: dict[str, list[str]] = {input_name: []}
    feedback_sources: dict[str, list[str]] = {}

    def visit_targets(path: list[str]) -> None:
        for target in targets[path[-1]]:
            is_new = target not in sources
            (feedback_sources if target in path else sources).setdefault(target, []).append(path[-1])
            if is_new:
                visit_targets([*path, target])

    visit_targets([input_name])
    if unreachable := sorted({source for source, _ in edges} - set(sources)):
        raise ModelError(f"no path leads from its input to the nodes {unreachable}")
    for target, cycle_sources in feedback_sources.items():
        if bypassed := sorted(_find_reachable_nodes(targets, input_name, target) & set(cycle_sources)):
            raise ModelError(
                f"its input enters the cycle through {target!r} and {bypassed[0]!r} at several nodes, and NIR does "
                "not specify which edge has the delay; wrap the original network in TorchClassifier"
            )
    return {name: sources[name] for name in TopologicalSorter(sources).static_order()}, feedback_sources


def _find_reachable_nodes(targets: dict[str, list[str]], start: str, excluded: str) -> set[str]:
    """Return the nodes on the paths from `start` that avoid `excluded`."""
    reached, pending = set(), [start]
    while pending:
        if (name := pending.pop()) != excluded and name not in reached:
            reached.add(name)
            pending += targets[name]
    return reached
