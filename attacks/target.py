"""The attacker's access to a model and its gateway: queries, gradients, routes and input statistics."""

import copy
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from spikegate import classifiers, networks
from spikegate.attacks.output_traits import OutputTraits, probe_classifier
from spikegate.classifiers import CertifiedClassifier, Classifier, Predictions
from spikegate.detectors import ATTACKED_STRENGTH, Detection
from spikegate.gateway import Gateway, Route, Verdict
from spikegate.inputs import Binning, EventStatistics, as_samples, get_input_kind, is_eight_bit, to_eight_bits
from spikegate.networks import Differentiable
from spikegate.utils import ParameterError

type WeightedModels = Sequence[tuple[Differentiable, float]]

UNFLAGGED_DETECTIONS = [
    Detection(strength, False, None) for strength in np.linspace(0, ATTACKED_STRENGTH, 200, endpoint=False).tolist()
]


class Target:
    """A model, or a gateway around one, as an attacker can use it.

    Args:
        model: The classifier or gateway to attack.
        samples: Clean samples, for event statistics and for training a surrogate.
        seed: The seed of the surrogate's training.
        surrogate_queries: The number of queries from which a surrogate is distilled on first use, if the model has
            no gradients. Images get three times as many.
        device: The torch device of the surrogate and of networks rebuilt from a calibration; by default the CPU.

    Attributes:
        model: The undefended classifier.
        queries: The number of samples passed to `ask` and `query_gateway`.

    Raises:
        ParameterError: If `model` is neither a `Classifier` nor a `Gateway`, or `device` cannot be used.
    """

    def __init__(
        self,
        model: Classifier | Gateway,
        samples: Sequence[Any],
        *,
        seed: int = 0,
        surrogate_queries: int = 4000,
        device: str | None = None,
    ) -> None:
        self._gateway = model if isinstance(model, Gateway) else None
        self.model = model.model if isinstance(model, Gateway) else model
        if not isinstance(self.model, Classifier):
            message = f"model must be wrapped in an adapter, as in FunctionClassifier(fn); got {type(model).__name__}"
            raise ParameterError(message, "model")
        self.device = None if device is None else networks.resolve_device(device)
        self._cache = _TargetCache(as_samples(samples), seed, surrogate_queries, self.device)
        self.queries = 0

    @property
    def gateway(self) -> Gateway:
        """The gateway under attack. Raises `ParameterError` if the target is an undefended model."""
        if self._gateway is None:
            raise ParameterError("this attack needs a gateway; pass a Gateway as model", "model")
        return self._gateway

    @property
    def certified(self) -> CertifiedClassifier | None:
        """The gateway's certified classifier, if it has one."""
        return self.gateway.calibrated.certified if self.gateway.calibrated else None

    @property
    def scales(self) -> EventStatistics:
        """The statistics of the clean recordings."""
        return self._cache.statistics

    @property
    def is_eight_bit(self) -> bool:
        """Whether the clean samples are 8-bit images, in which case attacked images must be too."""
        return self._cache.is_eight_bit

    @property
    def gradients(self) -> Differentiable:
        """The differentiable form of the model, or of its surrogate."""
        return self.get_gradient_model(self.model)

    @property
    def model_traits(self) -> OutputTraits:
        """Whether the model's answers are random, and which activation its scores have passed through."""
        return self.get_traits(self.model)

    def get_traits(self, classifier: Classifier) -> OutputTraits:
        """Return the traits of `classifier`. The first call makes at most 48 queries, which `queries` omits."""
        return self._cache.get_traits(classifier)

    def get_route_models(self, route: Route) -> WeightedModels:
        """Return the differentiable form of each classifier of `route`, and the weight of its output in the vote."""
        models = []
        for classifier, weight in route.weighted_classifiers:
            # A classifier's own gradients are of logits, but its weight is for its scores. A surrogate has their scale.
            needs_scaling = len(route.weighted_classifiers) > 1 and classifier.differentiable() is not None
            scale = self.get_traits(classifier).logit_scale if needs_scaling else 1.0
            models.append((self.get_gradient_model(classifier), weight * scale))
        return models

    def get_gradient_model(self, classifier: Classifier) -> Differentiable:
        """Return the differentiable form of `classifier`. If it has none, the first call distills a surrogate."""
        return self._cache.get_gradient_model(classifier)

    def set_gradient_model(self, gradient_model: Differentiable) -> None:
        """Take the model's gradients from `gradient_model`, such as a surrogate that is already trained."""
        self._cache.gradient_models[self.model] = gradient_model

    def ask(self, samples: Sequence[Any]) -> Predictions:
        """Return the undefended model's predictions for `samples`, and count the queries."""
        self.queries += len(samples)
        # A new key in each query exposes an error that only one draw of a random encoding causes.
        return self.model(samples, key=b"query %d" % self.queries)

    def query_gateway(self, samples: Sequence[Any]) -> list[Verdict]:
        """Return the gateway's verdicts for `samples`, and count the queries."""
        self.queries += len(samples)
        return self.gateway.classify(samples)

    def list_routes(self) -> list[str]:
        """Return the names of the routes that the gateway's rules select, in rule order."""
        return list(dict.fromkeys(rule.route for rule in self.gateway.policy.rules))

    def list_certified_routes(self) -> list[str]:
        """Return those of `list_routes` on which the certified classifier alone decides."""
        return [name for name in self.list_routes() if name in self.gateway.pipeline.certified_routes]

    def list_unflagged_routes(self) -> list[str]:
        """Return the names of the routes that unflagged input with no certified radius can take, by strength."""
        return list(dict.fromkeys(map(self.gateway.policy.select_route, UNFLAGGED_DETECTIONS)))

    def quantize_sample(self, sample: Any) -> Any:
        """Return `sample` as the gateway would receive it: rounded to 8 bits if the clean samples are."""
        return to_eight_bits(sample) if self.is_eight_bit else sample

    def with_new_counter(self) -> Self:
        """Return a copy whose `queries` start at zero. It shares the surrogate and statistics."""
        target = copy.copy(self)
        target.queries = 0
        return target

    def with_gateway(self, gateway: Gateway) -> Self:
        """Return a copy, as from `with_new_counter`, with the same model behind `gateway`."""
        target = self.with_new_counter()
        target._gateway = gateway
        return target


class _TargetCache:
    """Statistics, output traits and gradient models, computed once and shared by all attacks and threads."""

    def __init__(self, samples: list[Any], seed: int, surrogate_queries: int, device: str | None) -> None:
        self._samples, self._seed, self._surrogate_queries, self._device = samples, seed, surrogate_queries, device
        self.is_eight_bit = is_eight_bit(samples)
        self.gradient_models: dict[Classifier, Differentiable] = {}
        self._traits: dict[Classifier, OutputTraits] = {}
        self._lock = threading.RLock()

    @cached_property
    def statistics(self) -> EventStatistics:
        return EventStatistics.from_recordings(self._samples)

    def get_traits(self, classifier: Classifier) -> OutputTraits:
        # A cached result does not wait for the lock, which is held while a surrogate trains.
        if classifier not in self._traits:
            with self._lock:
                if classifier not in self._traits:
                    self._traits[classifier] = probe_classifier(classifier, self._samples)
        return self._traits[classifier]

    def get_gradient_model(self, classifier: Classifier) -> Differentiable:
        with self._lock:
            if classifier not in self.gradient_models:
                gradient_model = classifier.differentiable() or self._distill_surrogate(classifier)
                self.gradient_models[classifier] = networks.move_to_device(gradient_model, self._device)
            return self.gradient_models[classifier]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _distill_surrogate(self, classifier: Classifier) -> Differentiable:
        rng, query_count = np.random.default_rng(self._seed), self._surrogate_queries
        traits = self.get_traits(classifier)

        def query_model(samples: Sequence[Any]) -> Predictions:
            return traits.linearize_predictions(classifier(samples))

        if get_input_kind(self._samples[0]) == "images":
            # A query costs far less for an image than for a recording.
            return classifiers.distill_image_surrogate(
                query_model, self._samples, rng, query_count=3 * query_count, device=self._device
            )
        binning = classifier.encoding if isinstance(classifier.encoding, Binning) else None
        return classifiers.distill_event_surrogate(
            query_model, binning, self._samples, self.statistics, rng, query_count=query_count, device=self._device
        )
