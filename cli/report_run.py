"""What `evaluate`, `audit` and `policy store` do before and after their attacks."""

from pathlib import Path
from typing import Any

import typer

from spikegate import evaluation, reporting
from spikegate.classifiers import Classifier
from spikegate.cli.console import print_diagnostic
from spikegate.cli.errors import ExitStatus
from spikegate.cli.input_paths import assume_calibrated_sensor, open_samples, read_groups
from spikegate.cli.options import DataOptions, ReportOptions, RunOptions
from spikegate.cli.output_files import check_outputs, prepare_report_paths, print_result
from spikegate.gateway import Gateway, Report, Requirements
from spikegate.policies import Policy
from spikegate.utils import ParameterError


class ReportRun:
    """One run that writes a report. The constructor checks the outputs and the limits, before any attack.

    Args:
        path: The HTML report to write.
        run_options: How the attacks run.
        report_options: What is repeated, exported and required.
        force: Whether files other than an earlier report may be replaced.
    """

    def __init__(self, path: Path, run_options: RunOptions, report_options: ReportOptions, force: bool) -> None:
        self._requirements = Requirements(**report_options.get_limits())
        self._pictures, self._table_directory = run_options.pictures, report_options.tables
        self._keywords = run_options.to_keywords() | report_options.to_keywords()
        self.paths = prepare_report_paths(path, force)
        if directory := self._table_directory:
            if directory.exists() and not (directory.is_dir() and (force or not any(directory.iterdir()))):
                message = f"--tables {directory} exists; choose a new or empty directory, or pass --force"
                raise ParameterError(message, "tables", directory)
            check_outputs([directory / "accuracy.csv"], force)

    def audit_model(self, model: Classifier, samples: Any, window: str | None) -> Report:
        """Audit `model` on `samples`, and write the report."""
        return self._write_report(model, evaluation.audit(model, samples, window=window, **self._keywords))

    def evaluate_gateway(
        self,
        gateway: Gateway,
        path: Path,
        data_options: DataOptions,
        window: str | None,
        groups: str | None,
        baseline: Policy | None,
    ) -> Report:
        """Evaluate `gateway` on the samples at `path`, against `baseline` if it differs, and write the report."""
        if baseline and baseline.document.data == gateway.policy.document.data:
            print_diagnostic(
                "note: the policy has the stored policy's routes and rules, so there is nothing to compare"
            )
            baseline = None
        with assume_calibrated_sensor(data_options, gateway.profile) as data_options:
            samples = open_samples(path, data_options, "test", window)
            keywords: dict[str, Any] = dict(self._keywords, groups=read_groups(samples, groups))
            report = evaluation.evaluate(gateway, samples, window=window, baseline=baseline, **keywords)
        return self._write_report(gateway, report)

    def list_violations(self, report: Report) -> list[str]:
        """Return a message for each limit that `report` does not meet."""
        return self._requirements.unmet(report)

    def print_result(self, report: Report, as_json: bool) -> None:
        """Print `report` and `paths`, and exit with `UNMET_REQUIREMENT` if a limit is not met."""
        violations = self.list_violations(report)
        print_result(self.paths, as_json, unmet=violations)
        for violation in violations:
            print_diagnostic(f"failed: {violation}")
        if violations:
            raise typer.Exit(ExitStatus.UNMET_REQUIREMENT)

    def _write_report(self, subject: Any, report: Report) -> Report:
        report = reporting.write_report(subject, self.paths["report"], report, pictures=self._pictures)
        if self._table_directory:
            reporting.write_tables(report, self._table_directory)
            self.paths["tables"] = self._table_directory
        if "save_attacked" in self._keywords:
            self.paths["attacked"] = self._keywords["save_attacked"]
        return report
