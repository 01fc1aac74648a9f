"""Projected gradient descent, and its variant that avoids the detector's salient pixels."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from spikegate.attacks.images.fgsm import FGSM
from spikegate.attacks.images.foolbox_adapter import FoolboxBatch, IterationCount, import_foolbox, quantize_epsilon
from spikegate.detectors import ImageEncoder
from spikegate.utils import Flag, Fraction, ParameterError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class PGD(FGSM):
    """Take signed gradient steps from a random start (Madry et al. 2018).

    Args:
        epsilon: The L∞ budget, for pixel values in [0, 1].
        steps: The number of gradient steps.
        targeted: Whether to require the class after the true one, instead of any wrong class.
    """

    steps: IterationCount = 10
    targeted: Flag = False

    def _perturb_batch(self, batch: FoolboxBatch) -> Tensor:
        epsilon = quantize_epsilon(batch.target, self.epsilon)
        attack = import_foolbox().attacks.LinfPGD(rel_stepsize=2.5 / self.steps, steps=self.steps)
        # Foolbox would draw the start from torch's global generator, which the attack's seed does not control.
        start = batch.clean.new_tensor(batch.rng.uniform(-epsilon, epsilon, batch.clean.shape))
        attack.get_random_start = lambda pixels, _: pixels + start
        return batch.run_attack(attack, epsilon=epsilon)


@dataclass(frozen=True)
class ImageBlindSpot(PGD):
    """`PGD` that changes no pixel in the detector's salient prefix. It takes the same arguments."""

    epsilon: Fraction = 0.1

    knows_gateway = True
    needs_detector = True
    knowledge = "model gradients, saliency map"

    def _perturb_batch(self, batch: FoolboxBatch) -> Tensor:
        detector, clean = batch.target.gateway.detector, batch.clean
        if not detector or not isinstance(detector.encoder, ImageEncoder):
            raise ParameterError("ImageBlindSpot needs a gateway calibrated on images as model", "model")
        salient_mask = clean.new_zeros(clean.shape[1:]).bool()
        salient_mask.view(-1)[detector.encoder.salient_pixel_indices] = True
        masked = replace(batch, compute_logits=lambda pixels: batch.compute_logits(clean.where(salient_mask, pixels)))
        return clean.where(salient_mask, super()._perturb_batch(masked))
