"""SpikingJelly's modules, imported without torch's warning that a machine with no GPU lacks the Triton compiler."""

import logging

logging.getLogger("torch._library.triton").addFilter(lambda record: "not available" not in str(record.msg))

from spikingjelly.activation_based import functional, layer, neuron, surrogate  # noqa: E402

__all__ = ["functional", "layer", "neuron", "surrogate"]
