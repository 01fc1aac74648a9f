"""Attack detection: spike encoders, detector networks, the event scorer and their training."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.detectors.attribution import attribute_evidence
    from spikegate.detectors.detection import ATTACKED_STRENGTH, EVIDENCE_INDEX, KINDS, Detection, Kind
    from spikegate.detectors.detector import Detector, Encoder
    from spikegate.detectors.event_scorer.scorer import WEIGHT_SHAPES, EventScorer, EventScores, FusedEventScorer
    from spikegate.detectors.event_scorer.synthetic_injection import (
        INJECTION_FAMILIES,
        InjectionGenerator,
        merge_injection,
    )
    from spikegate.detectors.event_scorer.training import train_event_scorer
    from spikegate.detectors.events.encoder import SUSPICION_THRESHOLD, EventEncoder
    from spikegate.detectors.events.network import EventDetectorNetwork
    from spikegate.detectors.format_1.encoder import Format1EventEncoder
    from spikegate.detectors.format_1.scorer import Format1EventScorer
    from spikegate.detectors.images.encoder import ImageEncoder
    from spikegate.detectors.images.network import ImageDetectorNetwork, encode_differentiably
    from spikegate.detectors.training.base import DetectorExamples
    from spikegate.detectors.training.events import encode_event_examples, generate_event_examples, train_event_detector
    from spikegate.detectors.training.images import (
        build_candidate_encoder,
        encode_image_examples,
        generate_image_examples,
        train_image_detector,
    )
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "ATTACKED_STRENGTH",
    "EVIDENCE_INDEX",
    "INJECTION_FAMILIES",
    "KINDS",
    "SUSPICION_THRESHOLD",
    "WEIGHT_SHAPES",
    "Detection",
    "Detector",
    "DetectorExamples",
    "Encoder",
    "EventDetectorNetwork",
    "EventEncoder",
    "EventScorer",
    "EventScores",
    "Format1EventEncoder",
    "Format1EventScorer",
    "FusedEventScorer",
    "ImageDetectorNetwork",
    "ImageEncoder",
    "InjectionGenerator",
    "Kind",
    "attribute_evidence",
    "build_candidate_encoder",
    "encode_differentiably",
    "encode_event_examples",
    "encode_image_examples",
    "generate_event_examples",
    "generate_image_examples",
    "merge_injection",
    "train_event_detector",
    "train_event_scorer",
    "train_image_detector",
]
