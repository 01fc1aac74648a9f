"""The bundle format: the name of every member, and every key of its JSON members.

The strings, the field names and the field order here ARE the file format; changing one breaks released bundles.
`report.json` has its own schema (`Report`), and each torch network declares its weight names in `stored_keys`.
"""

from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT_NAME: Final = "spikegate bundle"
# Format 2 adds the certified classifier, the scorer's weights as arrays, and JSON
# keys whose defaults here describe format 1.
FORMAT_VERSION = 2

MANIFEST = "manifest.json"
POLICY = "policy.yaml"
CALIBRATION = "calibration.json"
REPORT = "report.json"

# An optional component is present if its settings member is.
PROBE_SETTINGS = "probes/settings.json"
PROBE_LABELS = "probes/labels.npy"
PROBE_SCORES = "probes/scores.npy"
# A recording is `[4, events]` (time differences, x, y, polarity), and an image is `[C, H, W]` of uint8.
PROBE_SAMPLE = "probes/sample{index}.npy"

SCORER_SETTINGS = "scorer/settings.json"
# Only for a scorer of version 1. Version 2 has arrays instead.
SCORER_NETWORK = "scorer/network.onnx"

DETECTOR_SETTINGS = "detector/settings.json"
DETECTOR_SALIENT = "detector/encoder.salient.npy"
DETECTOR_PIXEL_WEIGHTS = "detector/encoder.pixel_weights.npy"
DETECTOR_NETWORK = "detector/network.onnx"

HARDENED_SETTINGS = "hardened/settings.json"
HARDENED_NETWORK = "hardened/network.onnx"

CERTIFIED_SETTINGS = "certified/settings.json"

# A weight's member name is the prefix, the weight's name and the suffix.
SCORER_WEIGHTS_PREFIX = "scorer/weights."
DETECTOR_WEIGHTS_PREFIX = "detector/weights."
HARDENED_WEIGHTS_PREFIX = "hardened/"
CERTIFIED_WEIGHTS_PREFIX = "certified/"
ARRAY_SUFFIX, NETWORK_SUFFIX = ".npy", ".onnx"

# The union keeps an integer an integer, so that loading and saving a bundle changes no byte.
type Number = int | float
type FiniteNumber = Annotated[int | float, Field(ge=-1e30, le=1e30)]


class Record(BaseModel):
    """A JSON object. The schema checks types; the runtime classes check ranges."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


class ManifestHeader(Record, extra="ignore"):
    """The keys of `manifest.json` that every format version has."""

    format: Literal["spikegate bundle"]
    version: Any


class Manifest(ManifestHeader):
    """`manifest.json`. `sha256` maps the name of every other member to its hexadecimal checksum."""

    sha256: dict[str, str]


class ProfileRecord(Record):
    """The stored form of `InputProfile`."""

    kind: Literal["events", "images"]
    shape: tuple[int, int, int]
    duration: int | None
    encoding: str | None
    classes: int
    class_names: tuple[str, ...]
    false_alarm_rate: Number
    longest: int | None = None
    min_events: int = 0
    largest_events: int = 0


class DebounceRecord(Record):
    """The stored form of `Debounce`."""

    level: Number = 1.0
    quiet: str = "500ms"
    per_hour: Number | None = None


class CalibrationRecord(Record, extra="ignore"):
    """`calibration.json`. `key` is hexadecimal."""

    profile: ProfileRecord
    key: str
    debounce: DebounceRecord = DebounceRecord()
    filters: dict[str, dict[str, Any]] = {}


class ProbeSettings(Record, extra="ignore"):
    """`probes/settings.json`, an empty object."""


class StatisticsRecord(Record):
    """The stored form of `EventStatistics`."""

    width: int
    height: int
    duration: int
    tick: int
    gap: int
    events: int
    busy_pixel: int
    polarity_count: Literal[1, 2] = 2


class ScorerSettings(Record, extra="ignore"):
    """`scorer/settings.json`. `version` selects the features and the form of the network."""

    scales: StatisticsRecord
    version: Literal[1, 2] = 1


class EventEncoderRecord(Record, extra="ignore"):
    """The stored settings of `EventEncoder`. `version` selects the summary features."""

    kind: Literal["events"]
    version: Literal[1, 2] = 1


class ImageEncoderRecord(Record, extra="ignore"):
    """The stored settings of `ImageEncoder`."""

    kind: Literal["images"]
    shape: tuple[int, int, int]
    covered: bool


class DetectorSettings(Record, extra="ignore"):
    """`detector/settings.json`."""

    threshold: FiniteNumber
    typical_evidence: FiniteNumber
    false_alarm_rate: FiniteNumber
    encoder: EventEncoderRecord | ImageEncoderRecord = Field(discriminator="kind")


class BinningRecord(Record):
    """The stored form of `Binning`."""

    steps: int
    step: str | None = None
    binary: bool = False
    crop: tuple[int, int, int, int] | None = None
    downsample: int = 1
    polarity: Literal["auto", "separate", "merged", "swapped"] = "separate"


class HardenedSettings(Record, extra="ignore"):
    """`hardened/settings.json`."""

    binning: BinningRecord | None
    architecture: Literal["events", "images"]


class CertifiedEventSettings(Record):
    """`certified/settings.json` of a bundle for events: the arguments of `CertifiedEventClassifier`."""

    frame_count: int
    frame_duration: int
    cell_size: int
    max_shift: int


class CertifiedImageSettings(Record):
    """`certified/settings.json` of a bundle for images."""

    score_scale: float
