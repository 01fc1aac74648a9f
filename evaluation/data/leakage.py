"""Recognizes the samples that a calibration was fitted on, without storing them."""

import hmac
from collections.abc import Iterable
from typing import Any

from spikegate.evaluation.data.sampling import Selection
from spikegate.gateway import Gateway
from spikegate.inputs import hash_sample, is_empty
from spikegate.utils import ParameterError

# With 20,000 samples on each side, the probability of a false match is about one in a million.
_HEX_DIGIT_COUNT = 12


def hash_samples(samples: Iterable[Any], key: bytes, groups: Iterable[str] | None = None) -> str:
    """Return the space-separated digests of the non-empty `samples`, and of their `groups`.

    They reveal nothing without the bundle's `key`, and are sorted so that their order reveals nothing either.
    """
    digests = {_compute_short_digest(sample, key) for sample in samples if not is_empty(sample)}
    return " ".join(sorted(digests | {_hash_group(group, key) for group in (() if groups is None else groups)}))


def exclude_fitted_samples(gateway: Gateway, selection: Selection) -> tuple[Selection, list[str]]:
    """Return the samples that `gateway` was not fitted on, and report notes on any overlap of samples or groups.

    Raises:
        ParameterError: If it was fitted on every non-empty sample.
    """
    # `gateway.report` is `None` after a change of policy, but the fitted components are the same.
    if gateway.calibrated is None or gateway.calibrated.report is None:
        return selection, []
    digests, key, notes = set(gateway.calibrated.report.fitted_on.split()), gateway.calibrated.key, []
    unseen = selection.select_subset(
        [index for index, sample in enumerate(selection.samples) if _compute_short_digest(sample, key) not in digests]
    )
    if excluded_count := len(selection.samples) - len(unseen.samples):
        if all(map(is_empty, unseen.samples)):
            raise ParameterError(
                f"the calibration was fitted on all {excluded_count:,} samples, which would bias the evaluation; "
                "pass other samples",
                "samples",
            )
        notes.append(
            f"{excluded_count:,} of {len(selection.samples):,} samples were excluded because the calibration was "
            "fitted on them."
        )
    # These are not excluded, because another dataset may use the same names for other people.
    groups = set() if unseen.groups is None else set(unseen.groups.tolist())
    if shared_count := sum(_hash_group(group, key) in digests for group in groups):
        notes.append(
            f"The calibration was fitted on {shared_count} of these {len(groups)} groups, so the results may not hold "
            "for other people or cameras."
        )
    return unseen, notes


def _hash_group(group: str, key: bytes) -> str:
    return hmac.digest(key, b"group " + group.casefold().encode(errors="replace"), "sha256").hex()[:_HEX_DIGIT_COUNT]


def _compute_short_digest(sample: Any, key: bytes) -> str:
    # The prefix is part of the stored format. It separates these digests from those that seed serving.
    return hash_sample(sample, b"seen " + key).hex()[:_HEX_DIGIT_COUNT]
