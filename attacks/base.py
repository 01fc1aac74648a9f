"""The base class of all attacks, which validates input, enforces the budget and retests success."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from spikegate.attacks.distances import compute_perturbation_size
from spikegate.attacks.target import Target
from spikegate.classifiers import Classifier
from spikegate.detectors import Kind
from spikegate.gateway import Gateway
from spikegate.inputs import Events, InputKind, Sample, as_labels, as_samples, get_input_kind
from spikegate.utils import LimitError, ParameterError, SpikegateError

type Labels = NDArray[np.int64]
# A number of events, as a multiple of a recording's event count.
type EventRatio = Annotated[float, Field(ge=0, le=100)]


@dataclass(frozen=True)
class AttackResult:
    """The attacked samples, and the undefended model's predictions for them.

    Attributes:
        samples: One attacked sample for each clean one.
        answers: `[N]` labels that the model predicts for `samples`.
        success: `[N]`, true where the prediction differs from the true label.
        sizes: `[N]` perturbation sizes: the fraction of events changed, or the largest change of a pixel.
        queries: The number of samples that the attack sent to the model or gateway.
    """

    samples: list[Any]
    answers: Labels
    success: NDArray[np.bool_]
    sizes: NDArray[np.float64]
    queries: int

    def __repr__(self) -> str:
        return (
            f"<AttackResult: the model is wrong on {self.success.sum():,} of {len(self.samples):,} samples, "
            f"mean size {self.sizes.mean():.3g}, {self.queries:,} queries>"
        )


class Attack(ABC):
    """The base class of attacks. A subclass is a frozen dataclass whose fields are its settings in a suite.

    Attributes:
        accepts: The kind of input that the attack perturbs.
        kind: The class that the detector is trained to assign to this perturbation.
        knows_gateway: Whether the attack needs the fitted gateway, and therefore runs only in the evaluation.
        needs_detector: Whether the gateway must have a detector.
        needs_camera: Whether the attack is defined only for a 2-D sensor, and not for spike trains.
        needs_gradients: Whether the attack uses the gradients of the model or its surrogate.
        is_adaptive: Whether the attack runs again against each defense that the evaluation compares.
        harmless: Whether this is a benign perturbation: reported, but never trained on or counted in a worst case.
    """

    accepts: ClassVar[InputKind] = "events"
    kind: ClassVar[Kind] = "subtle"
    knows_gateway: ClassVar[bool] = False
    needs_detector: ClassVar[bool] = False
    needs_camera: ClassVar[bool] = False
    needs_gradients: ClassVar[bool] = False
    is_adaptive: ClassVar[bool] = False
    harmless: ClassVar[bool] = False

    def __call__(
        self,
        model: Classifier | Gateway | Target,
        samples: Iterable[Any],
        labels: ArrayLike,
        *,
        seed: int = 0,
        device: str | None = None,
    ) -> AttackResult:
        """Attack a batch.

        Args:
            model: What to attack. Pass a `Target` to share a surrogate and event statistics between attacks.
            samples: `N` clean recordings or images.
            labels: `[N]` true labels.
            seed: The seed of all random draws.
            device: The torch device of a surrogate and of rebuilt networks. A `Target` has its own.

        Returns:
            The attacked samples, quantized as the gateway would receive them, and the model's predictions.

        Raises:
            ParameterError: If `samples` is empty or not supported, or `device` is passed with a `Target`.
            LimitError: If a perturbation exceeds `limit`.
            ModelError: If the attack needs gradients, and they are missing, zero or not finite.
        """
        name, clean = type(self).__name__, as_samples(samples)
        true_labels = as_labels(labels, len(clean))
        if not clean:
            raise ParameterError(f"{name} needs at least one sample of {self.accepts}", "samples")
        self.validate_sample(clean[0])
        if isinstance(model, Target) and device is not None:
            message = f"a Target has its own device; build it with Target(..., device={device!r})"
            raise ParameterError(message, "device", device)
        target = (
            model.with_new_counter() if isinstance(model, Target) else Target(model, clean, seed=seed, device=device)
        )
        attacked = as_samples(self.perturb(target, clean, true_labels, np.random.default_rng(seed)))
        if len(attacked) != len(clean):
            raise SpikegateError(f"{name}.perturb returned {len(attacked)} samples for {len(clean)}")
        attacked = [target.quantize_sample(sample) for sample in attacked]
        sizes = np.array([compute_perturbation_size(*pair) for pair in zip(clean, attacked, strict=True)])
        if self.limit is not None and sizes.max() > self.limit + 1e-6:
            message = f"{self} changed a sample by {sizes.max():.4g}, above its budget of {self.limit:g}"
            raise LimitError(message, "limit", self.limit)
        # A new query with a new key, so that a chance error during the search does not count as a success.
        predicted_labels = target.model(attacked, key=b"retest %d" % seed).labels
        return AttackResult(attacked, predicted_labels, predicted_labels != true_labels, sizes, target.queries)

    @abstractmethod
    def perturb(self, target: Target, samples: list[Any], labels: Labels, rng: Generator) -> list[Any]:
        """Return one attacked sample for each clean one.

        Args:
            target: The attacker's access to the model and gateway.
            samples: `N` validated recordings, or float32 `[C, H, W]` images in [0, 1].
            labels: `[N]` true labels.
            rng: The source of all random draws.
        """

    def supports_sample(self, sample: Sample) -> bool:
        """Return whether the attack is defined for samples of the kind and sensor of `sample`."""
        is_spike_train = isinstance(sample, Events) and sample.is_spike_train
        return get_input_kind(sample) == self.accepts and not (self.needs_camera and is_spike_train)

    def validate_sample(self, sample: Sample) -> None:
        """Raise a `ParameterError` that states the reason unless `supports_sample(sample)`."""
        name, kind = type(self).__name__, get_input_kind(sample)
        if kind != self.accepts:
            raise ParameterError(f"{name} needs at least one sample of {self.accepts}; got {kind}", "samples", kind)
        if not self.supports_sample(sample):
            message = f"{name} needs samples of a 2-D sensor; got spike trains. Remove it, or use Noise, Corner or Dash"
            raise ParameterError(message, "samples", sample)

    @property
    def limit(self) -> float | None:
        """The largest perturbation size allowed, or `None` if the attack has no such budget."""
        return None

    @property
    def knowledge(self) -> str:
        """The threat model, as the report states it."""
        return "model gradients" if self.needs_gradients else "model answers"

    @property
    def data_path(self) -> Path | None:
        """The file that the attack reads, or `None` if its settings define it completely."""
        return None

    def resolve_paths(self, directory: Path) -> Self:
        """Return the attack with a relative `data_path` resolved against `directory`."""
        return self

    def select_split(self, split: Literal["fitting", "evaluation"]) -> Self:
        """Return the attack restricted to the data for `split`, so that the two splits share none."""
        return self

    def compute_data_digest(self, sample: Sample) -> bytes:
        """Return a hash of the data at `data_path`, read for the sensor size of `sample`; empty without a file."""
        return b""
