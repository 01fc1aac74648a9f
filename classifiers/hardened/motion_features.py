"""Maps of activity and motion that are averaged over time, and so do not depend on the phase of a periodic scene."""

import torch
from torch import Tensor, nn

MOTION_FEATURE_COUNT = 6


def compute_motion_features(frames: Tensor) -> Tensor:
    """Map `[N, T, C, H, W]` frames, with `T` of 2 or more, to `[N, MOTION_FEATURE_COUNT * C, H, W]` means.

    The features are the activity, its absolute change, and for each axis the signed and the absolute response of a
    Reichardt detector: the product of the temporal and the spatial difference.
    """
    changes, sums = frames[:, 1:] - frames[:, :-1], nn.functional.pad(frames[:, 1:] + frames[:, :-1], (1, 1, 1, 1))
    x_motion = changes * (sums[..., 1:-1, 2:] - sums[..., 1:-1, :-2])
    y_motion = changes * (sums[..., 2:, 1:-1] - sums[..., :-2, 1:-1])
    features = frames, changes.abs(), x_motion, y_motion, x_motion.abs(), y_motion.abs()
    return torch.cat([feature.mean(1) for feature in features], 1)
