"""The Carlini-Wagner L2 attack."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from spikegate.attacks.images.foolbox_adapter import (
    LOGIT_RANGE,
    FoolboxAttack,
    FoolboxBatch,
    IterationCount,
    import_foolbox,
)
from spikegate.utils import Flag

if TYPE_CHECKING:
    from torch import Tensor

# Less than half an 8-bit level.
_BOUND_MARGIN = 0.4 / 255


@dataclass(frozen=True)
class CarliniWagner(FoolboxAttack):
    """Find the smallest L2 change that causes a misclassification (Carlini and Wagner 2017).

    An image for which the attack fails is returned unchanged.

    Args:
        confidence: The margin that the wrong class must reach, as a fraction of the clean image's score range.
        steps: The maximum number of gradient steps in each search round.
        searches: The number of binary search rounds for the weight of the classification loss.
        targeted: Whether to require the class after the true one, instead of any wrong class.
    """

    confidence: Annotated[float, Field(ge=0, le=10)] = 0.1
    steps: IterationCount = 40
    searches: IterationCount = 3
    targeted: Flag = False

    def _perturb_batch(self, batch: FoolboxBatch) -> Tensor:
        def compute_quantized_logits(pixels: Tensor) -> Tensor:
            rounding_error = ((pixels * 255).round() / 255 - pixels).detach()
            return batch.compute_logits(pixels + rounding_error * batch.target.is_eight_bit)

        attack = import_foolbox().attacks.L2CarliniWagnerAttack(
            self.searches, self.steps, 0.05, LOGIT_RANGE * self.confidence, initial_const=0.3, abort_early=False
        )
        # The attack optimizes the arctanh of the pixels, where a value of exactly 0 or 1 has no gradient.
        start = batch.clean.clamp(_BOUND_MARGIN, 1 - _BOUND_MARGIN)
        attacked = replace(batch, compute_logits=compute_quantized_logits, clean=start).run_attack(attack)
        # Foolbox marks a failure with an all-zero image.
        return attacked.where(attacked.flatten(1).any(1).view(-1, 1, 1, 1), batch.clean)
