"""Suites, trials, job execution and cost estimates: everything that measures a gateway."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.evaluation.audit_workflow import audit
    from spikegate.evaluation.certificates import CertificateError
    from spikegate.evaluation.context import EvaluationContext, create_target, validate_frame_alignment
    from spikegate.evaluation.costs.routes import Costs, estimate_costs
    from spikegate.evaluation.costs.stages import Cost, Prices, estimate_classifier_cost, estimate_detector_cost
    from spikegate.evaluation.data.leakage import hash_samples
    from spikegate.evaluation.data.sample_set import MIN_SAMPLES, SampleSet
    from spikegate.evaluation.data.sampling import (
        Selection,
        align_classes,
        select_samples,
        to_sequence,
    )
    from spikegate.evaluation.data.window_sampling import WindowSource, reject_footage_labels
    from spikegate.evaluation.examples import build_report_samples
    from spikegate.evaluation.execution.checkpoints import Checkpoints
    from spikegate.evaluation.execution.config import ExecutionConfig, Stage
    from spikegate.evaluation.execution.executor import JobExecutor
    from spikegate.evaluation.execution.jobs import Job, JobSpec
    from spikegate.evaluation.execution.query_budget import QueryBudget, QueryLimitError
    from spikegate.evaluation.execution.ray_runner import check_cluster, connect_cluster
    from spikegate.evaluation.latency import measure_latency, time_call
    from spikegate.evaluation.provenance import get_package_version
    from spikegate.evaluation.report_builder import evaluate_gateway
    from spikegate.evaluation.route_spec import DIRECT_ROUTE, RouteSpec, build_trial_policy
    from spikegate.evaluation.suite import Suite, SuiteLike, load_suite_for_footage, load_suite_for_samples
    from spikegate.evaluation.trials import Defense, Outcome, RouteEvaluator, Trial, draw_seed
    from spikegate.evaluation.workflow import evaluate
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "DIRECT_ROUTE",
    "MIN_SAMPLES",
    "CertificateError",
    "Checkpoints",
    "Cost",
    "Costs",
    "Defense",
    "EvaluationContext",
    "ExecutionConfig",
    "Job",
    "JobExecutor",
    "JobSpec",
    "Outcome",
    "Prices",
    "QueryBudget",
    "QueryLimitError",
    "RouteEvaluator",
    "RouteSpec",
    "SampleSet",
    "Selection",
    "Stage",
    "Suite",
    "SuiteLike",
    "Trial",
    "WindowSource",
    "align_classes",
    "audit",
    "build_report_samples",
    "build_trial_policy",
    "check_cluster",
    "connect_cluster",
    "create_target",
    "draw_seed",
    "estimate_classifier_cost",
    "estimate_costs",
    "estimate_detector_cost",
    "evaluate",
    "evaluate_gateway",
    "get_package_version",
    "hash_samples",
    "load_suite_for_footage",
    "load_suite_for_samples",
    "measure_latency",
    "reject_footage_labels",
    "select_samples",
    "time_call",
    "to_sequence",
    "validate_frame_alignment",
]
