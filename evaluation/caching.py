"""Wrappers that keep one trial from repeating a query or a scoring."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers import Classifier
from spikegate.detectors import EventScorer
from spikegate.gateway import Gateway
from spikegate.inputs import Events, hash_sample


class CachingClassifier(Classifier):
    """Queries each distinct sample once. Many filters leave a sample unchanged, or give the same result."""

    def __init__(self, classifier: Classifier) -> None:
        self.encoding = classifier.encoding
        self._classifier, self._hash_sample = classifier, _RecordingCache(hash_sample)
        self._outputs: dict[bytes, Any] = {}

    def predict(self, samples: Sequence[Any], key: bytes) -> NDArray[Any]:
        """See `Classifier.predict`. Every call must pass the same `key`."""
        digests = [self._hash_sample(sample) for sample in samples]
        misses = {
            digest: sample for digest, sample in zip(digests, samples, strict=True) if digest not in self._outputs
        }
        if misses:
            predictions = self._classifier(list(misses.values()), key=key)
            outputs = predictions.labels if predictions.scores is None else predictions.scores
            self._outputs.update(zip(misses, outputs, strict=True))
        return np.array([self._outputs[digest] for digest in digests])


def cache_event_scores(gateway: Gateway) -> Gateway:
    """Return `gateway` with a scorer that runs once for a recording that an attack both queries and filters."""
    if not gateway.calibrated or not gateway.calibrated.scorer:
        return gateway
    scorer = cast(EventScorer, _RecordingCache(gateway.calibrated.scorer))
    return gateway.replace(calibrated=replace(gateway.calibrated, scorer=scorer))


class _RecordingCache:
    """A proxy of `function` that keeps its result for each recording while that recording is alive."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._results: WeakKeyDictionary[Events, Any] = WeakKeyDictionary()

    def __call__(self, sample: Any) -> Any:
        if not isinstance(sample, Events):
            return self._function(sample)
        if (result := self._results.get(sample)) is None:
            result = self._results[sample] = self._function(sample)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)
