"""The adapter for networks in the Neuromorphic Intermediate Representation (NIR)."""

import inspect
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import nir
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor

from spikegate.classifiers.adapters.axis_layout import AxisLayout, Readout, Threshold
from spikegate.classifiers.adapters.batching import Batching
from spikegate.classifiers.adapters.nir.conventions import Framework, NeuronConfig, Reset, infer_framework
from spikegate.classifiers.adapters.nir.graph import NirNetwork, prefix_errors
from spikegate.classifiers.adapters.pytorch.classifier import TorchClassifier
from spikegate.inputs import Encoding
from spikegate.utils import (
    FileFormatError,
    Keyword,
    ParameterError,
    PositiveInteger,
    to_microseconds,
    validate_arguments,
    validate_value,
)

type _Seconds = Annotated[float, Field(ge=1e-12, le=1e12)]


class NirClassifier(TorchClassifier):
    """A classifier that runs a NIR graph on the CPU, with surrogate gradients.

    NIR does not specify the time step or the reset rule, so `dt` and `reset` are required.

    Args:
        graph: A `nir.NIRGraph`, or the path of a `.nir` file.
        encoding: Converts samples to spikes.
        dt: The time step that the graph was exported with, such as "100us", or in seconds. It need not equal the
            duration of a frame.
        reset: After a spike, "zero" sets the potential to the node's `v_reset`, "subtract" subtracts the threshold,
            and "subtract-late" and "zero-late" do so in the next step, as snnTorch does.
        framework: The exporter, which determines the initial potential, whether a potential equal to the threshold
            fires, and the integration. By default it is inferred from the graph, `dt` and `reset`.
        multi_spike: Whether a neuron emits one spike per whole threshold in its potential.
        floor: The lower bound of the potential.
        readout: The reduction of the output's time axis.
        threshold: For a graph with one output neuron, the value of the readout above which the class is 1.
        normalise: `(mean, std)`, applied after the encoding.
        batch_size: The maximum number of samples per call.

    Attributes:
        framework: The stated or inferred exporter.

    Raises:
        FileNotFoundError: If the file does not exist.
        FileFormatError: If the file is corrupt.
        ParameterError: If an argument is missing or invalid.
        ModelError: If the graph is inconsistent, or has an unsupported node.
    """

    @validate_arguments
    def __init__(
        self,
        graph: Any,
        *,
        encoding: Encoding,
        dt: str | float | None = None,
        reset: Reset | None = None,
        framework: Framework | None = None,
        multi_spike: bool = False,
        floor: Annotated[float, Field(ge=-1e30, le=1e30)] | None = None,
        readout: Readout = "sum",
        threshold: Threshold | None = None,
        normalise: tuple[ArrayLike, ArrayLike] | None = None,
        batch_size: PositiveInteger | None = None,
    ) -> None:
        if dt is None or reset is None:
            raise ParameterError(
                t"NIR does not specify the time step or the reset rule, so state both: {Keyword('dt', '100us')} "
                t"(snnTorch, SpikingJelly) or {Keyword('dt', 1)} (sinabs), and {Keyword('reset', 'zero')}, "
                t"'subtract', 'subtract-late' or 'zero-late'",
                "dt" if dt is None else "reset",
            )
        dt_seconds = to_microseconds(dt, "dt") / 1e6 if isinstance(dt, str) else validate_value("dt", dt, _Seconds)
        name = "the NIR graph"
        if isinstance(graph, str | os.PathLike):
            name, graph = os.fspath(graph), _read_graph(Path(graph).expanduser())
        if not isinstance(graph, nir.NIRGraph):
            raise ParameterError(f"{name} must be a NIRGraph; got {type(graph).__name__}", "graph", graph)
        with prefix_errors(f"{name} cannot be run"):
            config = NeuronConfig(float(dt_seconds), reset, multi_spike, floor)
            self.framework = framework or infer_framework(graph.nodes, config)
            network = NirNetwork(graph, replace(config, framework=self.framework))
        super().__init__(
            network, encoding=encoding, layout="NTCHW", readout=readout, threshold=threshold, normalise=normalise
        )
        # Small batches keep each layer's output in the CPU cache.
        self.batching = Batching(batch_size, max_values=2**19)

    def _query_network(self, inputs: Tensor, layout: AxisLayout, state_name: str | None) -> Tensor:
        # The network has no state, mode or parameters, so it needs no lock.
        return self._run_network(inputs, layout, state_name)

    def _check_behavior(self, inputs: Tensor) -> None:
        """The interpreter keeps samples and calls independent, so it needs no probe."""


def _read_graph(path: Path) -> Any:
    path.open("rb").close()  # Raises the standard OSError for a missing or unreadable file.
    # Newer releases of nir reject the declared types of older files. NirNetwork validates the actual shapes.
    options = {"type_check": False} if "type_check" in inspect.signature(nir.read).parameters else {}
    try:
        return nir.read(path, **options)
    except Exception as error:  # nir validates by assertion, and h5py raises nearly every built-in error.
        raise FileFormatError(f"{path} is damaged or is not a NIR file: {error!r}") from error
