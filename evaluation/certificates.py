"""Checks certificates against attacked samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikegate.attacks import count_changed_events
from spikegate.gateway import Verdict
from spikegate.inputs import Events, Sample
from spikegate.utils import SpikegateError


class CertificateError(SpikegateError):
    """An attacked sample within a certified radius has another label. Either spikegate or its input is faulty."""


class Perturbation(NamedTuple):
    """An attacked sample's exact `distance` from its original, and the `label` that the gateway gave it."""

    distance: float
    label: int | None


def compute_distance(original: Sample, attacked: Sample) -> float:
    """Return the number of insertions and deletions, or the L-infinity distance. It is infinite outside the window."""
    if isinstance(original, Events) and isinstance(attacked, Events):
        end = original.start + original.duration
        is_same_window = original.start == attacked.start and (not len(attacked) or attacked.t[-1] < end)
        return count_changed_events(original, attacked) if is_same_window else math.inf
    # In float32, the difference could round down into the radius.
    return float(np.abs(np.asarray(attacked, np.float64) - np.asarray(original, np.float64)).max())


def check_certificates(
    title: str, originals: Sequence[Verdict], perturbations: Sequence[Sequence[Perturbation]]
) -> None:
    """Raise `CertificateError` if a perturbation by the attack `title` contradicts the verdict on its original.

    Args:
        title: Names the attack in the error.
        originals: The verdicts on the clean samples.
        perturbations: For each clean sample, every attacked version. A query budget may shorten either sequence.
    """
    for original, versions in zip(originals, perturbations, strict=False):
        for distance, label in versions:
            if original.certified_radius and distance <= original.certified_radius and label != original.label:
                raise CertificateError(
                    f"a certificate is violated: label {original.label} was certified within a radius of "
                    f"{original.certified_radius:g}, but {title} changed it to {label} at a distance of {distance:g}. "
                    "Do not rely on this gateway's certified_radius, and report this as a bug in spikegate",
                    "certified_radius",
                    original.certified_radius,
                )
