"""The mapping between a torch network's attributes and the keys of its weights in a bundle."""

from collections.abc import Mapping
from typing import ClassVar, Self

import torch
from torch import nn

from spikegate.networks.interfaces import Weights


class StoredNetwork(nn.Module):
    """A network whose weights a bundle stores.

    Attributes:
        stored_keys: Maps each attribute that holds parameters or buffers to its key in the bundle. The values are
            part of the bundle format. Renaming an attribute without updating this map raises `KeyError`.
    """

    stored_keys: ClassVar[Mapping[str, str]]

    def export_weights(self) -> Weights:
        """Return the parameters and buffers as arrays, keyed by their stored names."""
        return {self._to_stored_name(name): value.detach().cpu().numpy() for name, value in self.state_dict().items()}

    def load_weights(self, weights: Weights) -> Self:
        """Load the result of `export_weights`, and return this network in evaluation mode.

        Raises:
            KeyError: If `weights` has a key that the network lacks.
            RuntimeError: If an array is missing or has the wrong shape.
        """
        state_names = {self._to_stored_name(name): name for name in self.state_dict()}
        self.load_state_dict({state_names[name]: torch.tensor(value) for name, value in weights.items()})
        return self.eval()

    def _to_stored_name(self, state_name: str) -> str:
        attribute, separator, suffix = state_name.partition(".")
        if attribute not in self.stored_keys:
            raise KeyError(f"{type(self).__name__}.stored_keys does not declare the attribute {attribute!r}")
        return self.stored_keys[attribute] + separator + suffix
