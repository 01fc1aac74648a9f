"""Weight initialization, device selection and the training loop of every network that spikegate trains."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spikegate.utils import ParameterError

_STEP_CHECK: ContextVar[Callable[[], None]] = ContextVar("step_check", default=lambda: None)


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of `train_network`.

    Args:
        steps: The number of optimizer steps.
        batch_size: The minimum number of samples per step. An epoch's remainder is distributed over its batches.
        learning_rate: The peak rate. It rises over the first tenth of `steps`, and falls over the last two thirds.
        weight_decay: AdamW's decoupled weight decay.
    """

    steps: int
    batch_size: int
    learning_rate: float = 2e-3
    weight_decay: float = 0.01


def initialize_weights[Module: nn.Module](network: Module, rng: np.random.Generator, gain: float = 1.0) -> Module:
    """Initialize the linear and convolutional layers of `network` in place, and return it.

    Args:
        network: The network. Its biases are set to zero.
        rng: The source of the weights. torch's global generator is not used, since threads share it.
        gain: The weights are normal, with standard deviation `gain / sqrt(fan_in)`.
    """
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=gain / math.sqrt(layer.weight[0].numel()), generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def resolve_device(device: str | torch.device | None) -> str:
    """Return the name of `device` or, for `None`, "cuda" if a GPU is available and otherwise "cpu".

    Raises:
        ParameterError: If torch cannot allocate a tensor on `device`.
    """
    if device is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return str(torch.zeros(1, device=device).device)
    except (AssertionError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise ParameterError(f"the device {device!r} cannot be used: {reason}", "device", device) from None


def train_network(
    network: nn.Module,
    compute_loss: Callable[[NDArray[np.intp]], Tensor],
    sample_count: int,
    config: TrainingConfig,
    rng: np.random.Generator,
) -> None:
    """Minimize a loss with AdamW, and leave `network` in evaluation mode.

    Args:
        network: The network whose parameters are updated.
        compute_loss: Maps the sample indices of one batch to a scalar loss.
        sample_count: The size of the training set.
        config: The hyperparameters.
        rng: Shuffles the indices in each epoch.
    """
    steps = config.steps
    optimizer = torch.optim.AdamW(
        network.parameters(), lr=config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.1 * steps), 1.0, 1.5 * (1 - step / steps))
    )
    network.train()
    with torch.enable_grad():
        for _, indices in zip(range(steps), _generate_batches(sample_count, config.batch_size, rng), strict=False):
            _STEP_CHECK.get()()
            loss = compute_loss(indices)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
    network.eval()


@contextmanager
def check_before_each_step(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` before each training step on this thread, so that it can cancel the training by raising."""
    with _STEP_CHECK.set(check):
        yield


def _generate_batches(sample_count: int, batch_size: int, rng: np.random.Generator) -> Iterator[NDArray[np.intp]]:
    while True:
        yield from np.array_split(rng.permutation(sample_count), max(sample_count // batch_size, 1))
