"""Evasion of the image detector: orthogonal PGD, in subspaces that barely affect its summary features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from spikegate import detectors, networks
from spikegate.attacks.gradients import project_orthogonal
from spikegate.attacks.search import Indices
from spikegate.detectors import EVIDENCE_INDEX, Detector, ImageEncoder

if TYPE_CHECKING:
    from torch import Tensor

_TEXTURED_TILE_FRACTION = 0.3


@dataclass(frozen=True)
class Subspace:
    """A linear constraint on each image's perturbation.

    Attributes:
        pixel_mask: `[N, H * W]`, 1 where a pixel may change and otherwise 0.
        tiles: `[tiles, pixels]` flat pixel indices. If set, the perturbation is constant in each tile.
    """

    pixel_mask: Tensor
    tiles: NDArray[np.int64] | None = None

    def select_images(self, indices: Indices) -> Subspace:
        """Return the constraint for the images at `indices`."""
        return Subspace(self.pixel_mask[indices], self.tiles)

    def project_gradient(self, gradient: Tensor) -> Tensor:
        """Return the `[N, C, H, W]` `gradient`, projected onto the subspace."""
        flat = gradient.flatten(2).clone()
        if self.tiles is not None:
            flat[:, :, self.tiles] = flat[:, :, self.tiles].mean(3, keepdim=True)
        return (flat * self.pixel_mask[:, None]).view_as(gradient)


class ImageDetectorEvasion:
    """Orthogonal PGD (Bryniarski et al. 2022) against an image detector.

    Args:
        detector: A detector for images.
        device: The torch device of its rebuilt network.
    """

    def __init__(self, detector: Detector, device: str | None = None) -> None:
        assert isinstance(detector.encoder, ImageEncoder)
        self._threshold, self._encoder = detector.threshold, detector.encoder
        self._forward = networks.make_differentiable(detector.build_torch_network(), None, device).forward

    def list_subspaces(self, clean: Tensor) -> list[Subspace]:
        """Return four subspaces for `[N, C, H, W]` images: constant per tile, textured tiles only, both, neither."""
        tiles = self._encoder.staggered_tiles
        contrast = clean.flatten(2)[:, :, tiles].std(3).sum(1)
        all_pixels = clean.new_ones(len(clean), clean[0, 0].numel())
        min_contrast = contrast.quantile(1 - _TEXTURED_TILE_FRACTION, 1, keepdim=True)
        textured = all_pixels.clone()
        textured[:, tiles] = (contrast > min_contrast)[..., None].float()
        return [Subspace(all_pixels, tiles), Subspace(textured), Subspace(textured, tiles), Subspace(all_pixels)]

    def compute_direction(
        self, pixels: Tensor, gradient: Tensor, subspace: Subspace
    ) -> tuple[Tensor, NDArray[np.bool_]]:
        """Return each image's `[N, C, H, W]` step direction, and `[N]` whether the detector flags it.

        An unflagged image follows the classifier's gradient, orthogonal to the detector's. A flagged one descends
        the detector's gradient, orthogonal to the classifier's.

        Args:
            pixels: The current `[N, C, H, W]` images.
            gradient: The classifier's margin gradient at `pixels`.
            subspace: The constraint on both gradients.
        """
        import torch

        with torch.enable_grad():
            pixels = pixels.clamp(0, 1).requires_grad_()
            evidence = self._forward(detectors.encode_differentiably(self._encoder, pixels))[:, EVIDENCE_INDEX]
            detector_gradient = subspace.project_gradient(torch.autograd.grad(evidence.sum(), pixels)[0])
        flagged, gradient = evidence.detach() > self._threshold, subspace.project_gradient(gradient)
        evasion_direction = project_orthogonal(-detector_gradient, gradient)
        attack_direction = project_orthogonal(gradient, detector_gradient)
        return evasion_direction.where(flagged.view(-1, 1, 1, 1), attack_direction), flagged.numpy()
