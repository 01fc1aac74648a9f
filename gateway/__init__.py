"""The gateway at serving time: its pipeline, verdicts, streams, bundle, report and explanations."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.gateway.artifacts import CalibrationArtifacts
    from spikegate.gateway.bundle.serialization import read_bundle
    from spikegate.gateway.cusum_alarm import Debounce
    from spikegate.gateway.explanation.explain import PICTURE_SOFTWARE, Explanation, explain
    from spikegate.gateway.explanation.rendering import (
        RgbImage,
        describe_elements,
        render_difference,
        render_saliency,
        render_sample,
    )
    from spikegate.gateway.filtering import PacketFilter
    from spikegate.gateway.gateway import Gateway
    from spikegate.gateway.input_limits import LIMIT_DETECTIONS
    from spikegate.gateway.input_profile import InputProfile, describe_encoding
    from spikegate.gateway.model_fingerprint import ModelFingerprint
    from spikegate.gateway.monitoring.counters import Counters
    from spikegate.gateway.monitoring.flagged_store import FlaggedStore
    from spikegate.gateway.report.json_summary import summarize_report
    from spikegate.gateway.report.report import Report
    from spikegate.gateway.report.requirements import Requirements
    from spikegate.gateway.report.samples import AttackExample, ReportSamples
    from spikegate.gateway.report.schema import (
        BARE,
        GATEWAY,
        AuditedSample,
        AuditResult,
        BudgetPoint,
        CallLatency,
        CertifiedAccuracy,
        CertifiedPoint,
        Provenance,
        Rate,
        ReportRow,
        RouteSettings,
        Sweep,
        WeakRoute,
        format_percent,
    )
    from spikegate.gateway.report.summary import (
        BREAKING_LOSS,
        compare_with_baseline,
        find_breaking_attacks,
        format_budget,
        format_points,
        format_with_interval,
        group_rows,
        list_caveats,
    )
    from spikegate.gateway.report.tables import (
        list_headline_rates,
        summarize_seeds,
        tabulate_certified,
        tabulate_least_budgets,
        tabulate_seeds,
    )
    from spikegate.gateway.report.text_layout import format_table, format_wide_table
    from spikegate.gateway.report.weak_guard import describe_weak_guard
    from spikegate.gateway.routes import Route, combine_predictions
    from spikegate.gateway.streaming.processor import Screened
    from spikegate.gateway.verdict import Verdict
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "BARE",
    "BREAKING_LOSS",
    "GATEWAY",
    "LIMIT_DETECTIONS",
    "PICTURE_SOFTWARE",
    "AttackExample",
    "AuditResult",
    "AuditedSample",
    "BudgetPoint",
    "CalibrationArtifacts",
    "CallLatency",
    "CertifiedAccuracy",
    "CertifiedPoint",
    "Counters",
    "Debounce",
    "Explanation",
    "FlaggedStore",
    "Gateway",
    "InputProfile",
    "ModelFingerprint",
    "PacketFilter",
    "Provenance",
    "Rate",
    "Report",
    "ReportRow",
    "ReportSamples",
    "Requirements",
    "RgbImage",
    "Route",
    "RouteSettings",
    "Screened",
    "Sweep",
    "Verdict",
    "WeakRoute",
    "combine_predictions",
    "compare_with_baseline",
    "describe_elements",
    "describe_encoding",
    "describe_weak_guard",
    "explain",
    "find_breaking_attacks",
    "format_budget",
    "format_percent",
    "format_points",
    "format_table",
    "format_wide_table",
    "format_with_interval",
    "group_rows",
    "list_caveats",
    "list_headline_rates",
    "read_bundle",
    "render_difference",
    "render_saliency",
    "render_sample",
    "summarize_report",
    "summarize_seeds",
    "tabulate_certified",
    "tabulate_least_budgets",
    "tabulate_seeds",
]
