"""Upgrades of the contents of older bundle formats."""

from dataclasses import replace

from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.input_profile import compute_min_event_count
from spikegate.policies import read_filter_settings
from spikegate.utils import Document


def migrate_format_1(artifacts: CalibrationArtifacts, policy: Document) -> CalibrationArtifacts:
    """Derive the values that format 2 stores from those that format 1 has. There is no certified classifier."""
    profile, report = artifacts.profile, artifacts.report
    if artifacts.scorer:
        # Format 1 has only the median event count. Real gestures exceed theirs fourfold.
        median = artifacts.scorer.statistics.event_count
        profile = replace(profile, min_event_count=compute_min_event_count(median), largest_event_count=5 * median)
    # The report has the fitted policy even if the bundle's own was replaced.
    fitted_policy = Document.parse(report.provenance.policy) if report and report.provenance.policy else policy
    return replace(artifacts, profile=profile, filter_settings=read_filter_settings(fitted_policy))
