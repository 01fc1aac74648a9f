"""Which groups of a detector's inputs caused its evidence. It needs no gradients, and so no torch."""

import numpy as np
from numpy.typing import NDArray

from spikegate.detectors.detection import EVIDENCE_INDEX
from spikegate.detectors.detector import Detector
from spikegate.detectors.events.encoder import EventEncoder
from spikegate.detectors.images.encoder import HISTOGRAM_THRESHOLDS, ImageEncoder
from spikegate.inputs import Sample

# In the order of the image encoder's histograms.
_IMAGE_MEASURES = (
    "tile intensities",
    "edge contrast",
    "checkerboard contrast",
    "colour edge contrast",
    "colour checkerboard contrast",
)


def attribute_evidence(detector: Detector, sample: Sample) -> dict[str, float]:
    """Return each group of features with its contribution to the evidence for `sample`, the largest first.

    A contribution is the mean of two differences: from resetting only that group to its clean mean, and from resetting
    all the others. The second shows a cause even where the evidence saturates.

    Args:
        detector: A calibrated detector.
        sample: A validated recording or image.

    Returns:
        Contributions on the scale of `Detection.margin`, on which 1 is the distance from typical clean input to the
        threshold. Empty for a custom encoder.
    """
    encoder, weights = detector.encoder, detector.weights
    if isinstance(encoder, EventEncoder) and "centre" in weights:
        group_sizes = {"events at the salient pixels": len(encoder.salient), **encoder.summary_groups}
        clean_means = weights["centre"]
    elif isinstance(encoder, ImageEncoder) and "centre" in weights:
        group_sizes = {"salient pixels": len(encoder.salient_pixel_indices)}
        group_sizes |= dict.fromkeys(_IMAGE_MEASURES[: encoder.measure_count], len(HISTOGRAM_THRESHOLDS))
        clean_means = np.concatenate([np.tile(weights["tile_centre"], len(encoder.salient)), weights["centre"]])
    else:
        return {}
    inputs = encoder(sample)  # type: ignore[arg-type]

    def compute_evidence(is_kept: NDArray[np.bool_]) -> float:
        mixed_inputs = np.where(is_kept, inputs, clean_means).astype(np.float32)
        return float(detector.network(mixed_inputs[None])[0, EVIDENCE_INDEX])

    group_indices = np.repeat(np.arange(len(group_sizes)), list(group_sizes.values()))
    total = compute_evidence(group_indices >= 0) - compute_evidence(group_indices < 0)
    scale = 2 * max(detector.threshold - detector.typical_evidence, 1e-6)
    contributions = {
        name: (total + compute_evidence(group_indices == index) - compute_evidence(group_indices != index)) / scale
        for index, name in enumerate(group_sizes)
    }
    return dict(sorted(contributions.items(), key=lambda item: -item[1]))
