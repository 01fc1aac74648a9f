"""Model adapters behind one interface, and the classifiers that spikegate trains. Frameworks load on first use."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.classifiers.adapters.batching import compute_max_batch_values
    from spikegate.classifiers.adapters.function import FunctionClassifier
    from spikegate.classifiers.adapters.nir.classifier import NirClassifier
    from spikegate.classifiers.adapters.onnx_model import OnnxClassifier
    from spikegate.classifiers.adapters.pytorch.classifier import TorchClassifier
    from spikegate.classifiers.adapters.remote.classifier import RemoteClassifier
    from spikegate.classifiers.base import NO_DECISION, Classifier, Predictions
    from spikegate.classifiers.certified.base import Certificate, CertifiedClassifier, Guarantee
    from spikegate.classifiers.certified.event_training import train_certified_event_classifier
    from spikegate.classifiers.certified.events import CertifiedEventClassifier
    from spikegate.classifiers.certified.image_training import train_certified_image_classifier
    from spikegate.classifiers.certified.images import CertifiedImageClassifier
    from spikegate.classifiers.export import save_onnx
    from spikegate.classifiers.hardened.classifier import HardenedModel, HardeningConfig
    from spikegate.classifiers.hardened.event_network import HardenedNetwork
    from spikegate.classifiers.hardened.event_training import train_hardened_event_model
    from spikegate.classifiers.hardened.image_training import (
        estimate_training_epsilon,
        is_mirror_invariant,
        train_hardened_image_model,
    )
    from spikegate.classifiers.image_reference import train_image_reference
    from spikegate.classifiers.reference.training import train_reference
    from spikegate.classifiers.surrogate.events import distill_event_surrogate
    from spikegate.classifiers.surrogate.images import SurrogateClassifier, distill_image_surrogate
    from spikegate.networks import Differentiable
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "NO_DECISION",
    "Certificate",
    "CertifiedClassifier",
    "CertifiedEventClassifier",
    "CertifiedImageClassifier",
    "Classifier",
    "Differentiable",
    "FunctionClassifier",
    "Guarantee",
    "HardenedModel",
    "HardenedNetwork",
    "HardeningConfig",
    "NirClassifier",
    "OnnxClassifier",
    "Predictions",
    "RemoteClassifier",
    "SurrogateClassifier",
    "TorchClassifier",
    "compute_max_batch_values",
    "distill_event_surrogate",
    "distill_image_surrogate",
    "estimate_training_epsilon",
    "is_mirror_invariant",
    "save_onnx",
    "train_certified_event_classifier",
    "train_certified_image_classifier",
    "train_hardened_event_model",
    "train_hardened_image_model",
    "train_image_reference",
    "train_reference",
]
