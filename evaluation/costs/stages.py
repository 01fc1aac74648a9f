"""The operations of one stage for one input, and the hardware constants that convert them to energy."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from spikegate.alleviators import BackgroundActivityFilter, Filter, MaskFilter, MedianFilter, Purifier
from spikegate.classifiers import Classifier
from spikegate.detectors import Detector, EventEncoder, EventScorer, ImageEncoder
from spikegate.evaluation.costs.operation_counter import count_operations
from spikegate.inputs import Events
from spikegate.networks import make_differentiable
from spikegate.utils import ValidatedFields

type _Price = Annotated[float, Field(ge=1e-30, le=1e30)]

# Each event increments its cell's count, its cell's sum of scores and one bin of the scores' histogram.
_INCREMENTS_PER_EVENT = 3


@dataclass(frozen=True)
class Cost:
    """The mean work for one input.

    Args:
        spikes_read: The input spikes, events or pixel values.
        operations: The additions, comparisons and synaptic operations, skipping zero inputs.
        multiplies: Those of `operations` that need a multiplier.
        dense_operations: The operations if no input were zero.
        cores: The fewest TrueNorth cores that hold the networks' neurons and synapses. Filters and pooling use none.
    """

    spikes_read: float = 0
    operations: float = 0
    multiplies: float = 0
    dense_operations: float = 0
    cores: float = 0


@dataclass(frozen=True)
class Prices(ValidatedFields):
    """A hardware cost model.

    The default energies are for 32-bit floats and a small memory at 45 nm (Horowitz 2014). The other defaults are
    for TrueNorth, as the AdverQuil paper measured it.

    Args:
        add_pj: Picojoules for one addition or comparison.
        multiply_add_pj: Picojoules for one multiply-add.
        read_pj: Picojoules to read one spike.
        core_size: The number of axons, and of neurons, in one core.
        core_watts: The power of one core.
        seconds_per_input: The time for one input.

    Raises:
        ParameterError: If a value is not from 1e-30 to 1e30.
    """

    add_pj: _Price = 0.9
    multiply_add_pj: _Price = 4.6
    read_pj: _Price = 5.0
    core_size: _Price = 256
    core_watts: _Price = 13e-6
    seconds_per_input: _Price = 1e-3

    def compute_nanojoules(self, cost: Cost) -> float:
        """Return the estimated energy of `cost`."""
        addition_pj = (cost.operations - cost.multiplies) * self.add_pj
        return (addition_pj + cost.multiplies * self.multiply_add_pj + cost.spikes_read * self.read_pj) / 1000

    def compute_inputs_per_joule(self, cost: Cost) -> float | None:
        """Return the AdverQuil paper's images per second per watt, or `None` if `cost` uses no core."""
        return 1 / (cost.cores * self.core_watts * self.seconds_per_input) if cost.cores else None


def estimate_classifier_cost(classifier: Classifier, samples: Sequence[Any], prices: Prices) -> Cost | None:
    """Return the mean cost of classifying one of `samples`, or `None` if the classifier's layers cannot be traced."""
    network = classifier.differentiable()
    if network is None:
        return None

    def encode_sample(sample: Any) -> NDArray[np.float32]:
        return network.encoding.encode([sample])[0] if network.encoding else sample

    inputs = map(encode_sample, samples) if isinstance(samples[0], Events) else samples
    cost = _estimate_network_cost(network.forward, inputs, prices)
    spike_count = float(np.mean([np.count_nonzero(encode_sample(sample)) for sample in samples]))
    return replace(cost, spikes_read=spike_count) if cost.cores else None


def estimate_detector_cost(detector: Detector, samples: Sequence[Any], prices: Prices) -> Cost:
    """Return the mean cost of detection on one of `samples`, including the encoder's pooling and event scoring."""
    encoder = detector.encoder
    if isinstance(encoder, ImageEncoder):
        additions, multiplies = float(encoder.addition_count), 0.0
    else:
        assert isinstance(encoder, EventEncoder)
        event_count = float(np.mean([len(sample) for sample in samples]))
        additions = event_count * (_INCREMENTS_PER_EVENT + encoder.scorer.feature_count)
        multiplies = event_count * encoder.scorer.synapse_count
    forward = make_differentiable(detector.build_torch_network(), None).forward
    cost, encoder_operations = _estimate_network_cost(forward, map(encoder, samples), prices), additions + multiplies
    return Cost(
        spikes_read=encoder.input_count,
        operations=cost.operations + encoder_operations,
        multiplies=cost.multiplies + multiplies,
        dense_operations=cost.dense_operations + encoder_operations,
        cores=cost.cores,
    )


def estimate_filter_cost(sample_filter: Filter, samples: Sequence[Any], has_scores: bool = False) -> Cost | None:
    """Return the mean cost of filtering one of `samples`, or `None` for a custom filter.

    With `has_scores`, a purifier reuses the detector's event scores.
    """
    size = float(np.mean([len(sample) if isinstance(sample, Events) else sample.size for sample in samples]))
    multiplies = 0
    match sample_filter:
        case MedianFilter():
            operations = sample_filter.comparison_count
        case BackgroundActivityFilter(radius=radius):
            operations = (2 * radius + 1) ** 2
        case MaskFilter():
            operations = 2
        case Purifier() if has_scores:
            operations = 1
        case Purifier(scorer=EventScorer() as scorer):
            multiplies = scorer.synapse_count
            operations = 1 + scorer.feature_count + multiplies
        case _:
            return None
    return Cost(size, size * operations, size * multiplies, size * operations)


def _estimate_network_cost(
    forward: Callable[[torch.Tensor], torch.Tensor], inputs: Iterable[NDArray[np.float32]], prices: Prices
) -> Cost:
    # One sample at a time, because the autograd graph of a batch of long recordings would exhaust the memory.
    runs = [count_operations(forward, torch.tensor(sample[None])) for sample in inputs]
    layers = [layer for run in runs for layer in run]
    return Cost(
        operations=sum(layer.accumulates + layer.multiplies for layer in layers) / len(runs),
        multiplies=sum(layer.multiplies for layer in layers) / len(runs),
        dense_operations=sum(layer.dense_operations for layer in layers) / len(runs),
        cores=sum(
            math.ceil(layer.neuron_count / prices.core_size) * math.ceil(layer.fan_in / prices.core_size)
            for layer in runs[0]
        ),
    )
