"""The results of a calibration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spikegate.classifiers import CertifiedClassifier, Classifier, HardenedModel
from spikegate.detectors import Detector, EventScorer
from spikegate.gateway.cusum_alarm import Debounce
from spikegate.gateway.input_profile import InputProfile
from spikegate.gateway.report.report import Report


@dataclass(frozen=True)
class CalibrationArtifacts:
    """Everything that a calibration fits, except the policy.

    Attributes:
        profile: The input and the model that the calibration is valid for.
        key: Seeds all randomness at serving time. An attacker who has it can predict that randomness.
        detector: Needed by policies that have conditions.
        scorer: Needed by the filter `purify`, and the same that the detector's encoder uses. `None` for images.
        hardened: The adversarially trained classifier.
        report: The evaluation of the fitted policy.
        debounce: The default alarm settings of streams.
        certified: The classifier whose predictions come with a proof.
        filter_settings: The fitted settings of each filter, by its name in a policy.
    """

    profile: InputProfile
    key: bytes = field(repr=False)
    detector: Detector | None = None
    scorer: EventScorer | None = None
    hardened: HardenedModel | None = None
    report: Report | None = field(default=None, repr=False)
    debounce: Debounce = field(default_factory=Debounce)
    certified: CertifiedClassifier | None = None
    filter_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def classifiers(self) -> dict[str, Classifier]:
        """The trained classifiers, by their names in a policy."""
        trained = {"hardened": self.hardened, "certified": self.certified}
        return {name: classifier for name, classifier in trained.items() if classifier}
