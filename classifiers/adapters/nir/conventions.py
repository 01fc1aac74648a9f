"""The neuron behavior that NIR does not specify, and in which its exporters differ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

type Reset = Literal["subtract", "subtract-late", "zero", "zero-late"]
type Framework = Literal["nir", "norse", "sinabs", "snntorch", "spikingjelly"]

# Norse multiplies each time constant by its step of 1 ms.
_NORSE_DT = 1e-6


@dataclass(frozen=True)
class NeuronConfig:
    """The arguments of `NirClassifier` that neurons read. `dt` is in the unit of the time constants."""

    dt: float
    reset: Reset
    multi_spike: bool = False
    floor: float | None = None
    framework: Framework = "nir"


def infer_framework(nodes: Mapping[str, Any], config: NeuronConfig) -> Framework:
    """Return the exporter that a graph's `nodes` and the other fields of `config` identify, or else "nir"."""
    if config.reset in ("subtract-late", "zero-late"):
        return "snntorch"
    neurons = [node for node in nodes.values() if hasattr(node, "r")]
    # SpikingJelly names the input after the argument of `forward`, and fills each constant with one float64.
    # The other exporters, and `NIRGraph.from_list`, name it "input".
    if config.reset == "zero" and "input" not in nodes and _have_uniform_resistance(neurons, np.float64):
        return "spikingjelly"
    # sinabs and Norse export float32 tensors, with a resistance of 1.
    if _have_uniform_resistance(neurons, np.float32) and all(np.asarray(node.r).max() == 1 for node in neurons):
        if config.reset == "subtract" and config.dt == 1:
            return "sinabs"
        if config.reset == "zero" and math.isclose(config.dt, _NORSE_DT):
            return "norse"
    return "nir"


def _have_uniform_resistance(neurons: list[Any], dtype: type[np.floating]) -> bool:
    resistances = [np.asarray(node.r) for node in neurons]
    return all(values.dtype == dtype and not np.ptp(values) for values in resistances)
