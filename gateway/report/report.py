"""The report that `calibrate` and `evaluate` produce."""

from typing import Self

from pydantic import PrivateAttr

from spikegate.gateway.report.samples import ReportSamples
from spikegate.gateway.report.schema import ReportSchema
from spikegate.gateway.report.text_format import format_report


class Report(ReportSchema):
    """The metrics of an evaluation, on samples that were not used for fitting.

    `ReportSchema` describes the fields. `str(report)` is a table of at most 100 columns, and
    `Report.model_validate_json` reads the JSON file that `write_report` writes.
    """

    _retained_samples: ReportSamples = PrivateAttr(ReportSamples())

    @property
    def retained_samples(self) -> ReportSamples:
        """The samples that the HTML report shows and times. Empty in a loaded report."""
        return self._retained_samples

    def with_retained_samples(self, samples: ReportSamples) -> Self:
        """Return a copy that holds `samples` in memory."""
        report = self.model_copy()
        report._retained_samples = samples
        return report

    def __str__(self) -> str:
        return format_report(self)

    __repr__ = __str__
