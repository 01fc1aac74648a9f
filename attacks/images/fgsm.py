"""The fast gradient sign method."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from spikegate.attacks.images.foolbox_adapter import FoolboxAttack, FoolboxBatch, import_foolbox, quantize_epsilon
from spikegate.utils import Fraction

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FGSM(FoolboxAttack):
    """Move every pixel once along the sign of the loss gradient (Goodfellow et al. 2015).

    Args:
        epsilon: The L∞ budget, for pixel values in [0, 1].
    """

    epsilon: Fraction = 0.05

    kind = "structured"

    @property
    def limit(self) -> float:
        return self.epsilon

    def _perturb_batch(self, batch: FoolboxBatch) -> Tensor:
        return batch.run_attack(import_foolbox().attacks.FGSM(), epsilon=quantize_epsilon(batch.target, self.epsilon))
