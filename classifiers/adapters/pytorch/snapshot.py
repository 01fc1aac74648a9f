"""A record of every value in a torch network, without knowledge of its layers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class NetworkSnapshot:
    """The attributes, buffers and parameters of `network` and its submodules, with those in lists and dictionaries.

    Attributes:
        tensors: Each tensor of the network, with a detached copy.
    """

    def __init__(self, network: nn.Module) -> None:
        self.tensors: list[tuple[Tensor, Tensor]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._record_value(network, set())

    def restore(self) -> None:
        """Undo every assignment and every in-place change since the snapshot."""
        for container, saved in self._containers:
            if isinstance(container, dict):
                for key in container.keys() - saved.keys():
                    del container[key]
                container.update(saved)
            else:
                container[:] = saved
        for tensor, saved in self.tensors:
            if not torch.equal(tensor, saved):
                tensor.data = saved.clone()

    def _record_value(self, value: Any, visited_ids: set[int]) -> None:
        if id(value) in visited_ids:
            return
        visited_ids.add(id(value))
        children: Any = ()
        match value:
            case Tensor() if value.layout == torch.strided and not value.is_meta and not nn.parameter.is_lazy(value):
                self.tensors.append((value, value.detach().clone()))
            case nn.Module():
                children = [vars(value)]
            case dict():
                self._containers.append((value, dict(value)))
                children = value.values()
            case list():
                self._containers.append((value, list(value)))
                children = value
            case np.ndarray() if value.ndim and value.flags.writeable:
                self._containers.append((value, value.copy()))
            case tuple():
                children = value
        for child in children:
            self._record_value(child, visited_ids)
