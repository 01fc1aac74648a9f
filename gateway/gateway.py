"""The `Gateway` class, which guards a model."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypedDict, Unpack

from numpy.typing import NDArray

from spikegate.classifiers import Classifier
from spikegate.detectors import Detector
from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.bundle.serialization import read_bundle, write_bundle
from spikegate.gateway.cusum_alarm import Debounce
from spikegate.gateway.description import describe_gateway
from spikegate.gateway.input_profile import InputProfile
from spikegate.gateway.monitoring.counters import CounterAggregator, Counters
from spikegate.gateway.monitoring.flagged_store import FlaggedStore
from spikegate.gateway.monitoring.shadow_mode import compute_shadow_verdicts
from spikegate.gateway.pipeline import Pipeline
from spikegate.gateway.refit import refit_alarm_level, refit_threshold
from spikegate.gateway.report.report import Report
from spikegate.gateway.routes import Route
from spikegate.gateway.streaming.processor import Screened, StreamProcessor, StreamWindowing, is_single_recording
from spikegate.gateway.verdict import Verdict
from spikegate.inputs import MAX_EVENTS, Events, Sample, as_sample, as_samples
from spikegate.policies import Policy
from spikegate.utils import Document, ModelError, ParameterError, SpikegateError

type PolicyLike = Policy | str | os.PathLike[str]
type StoreLike = FlaggedStore | str | os.PathLike[str]


class GatewayArguments(TypedDict, total=False):
    """The constructor arguments of `Gateway`."""

    model: Classifier | None
    policy: PolicyLike
    calibrated: CalibrationArtifacts | None
    classifiers: Mapping[str, Classifier] | None
    shadow: bool
    keep: StoreLike | None


class Gateway:
    """Detects attacks on each input, and sends it along the route that the policy selects. It is thread-safe.

    Args:
        model: The guarded model, or `None` for a gateway that only screens.
        policy: A `Policy`, the path of a YAML file, or the name of a built-in policy.
        calibrated: The results of a calibration. Without them the policy can have no conditions.
        classifiers: Further classifiers that the policy names. "hardened" or "certified" replaces the
            calibrated one, and then no radius is proven for the latter.
        shadow: Return the bare model's predictions, and log the gateway's and attach them as `Verdict.guarded`.
        keep: A directory or a `FlaggedStore` in which to save flagged inputs.

    Raises:
        ParameterError: If a classifier has no adapter, or the policy is invalid or needs something that is missing.
        ModelError: If the model's encoding is not the calibrated one.
    """

    def __init__(
        self,
        model: Classifier | None,
        policy: PolicyLike,
        *,
        calibrated: CalibrationArtifacts | None = None,
        classifiers: Mapping[str, Classifier] | None = None,
        shadow: bool = False,
        keep: StoreLike | None = None,
    ) -> None:
        self.model = _MissingModel() if model is None else model
        self.policy = Policy.load(policy)
        self.calibrated = calibrated
        self.classifiers = dict(classifiers or {})
        self._check_compatibility()
        trained = calibrated.classifiers if calibrated else {}
        self.pipeline = Pipeline(self.policy, calibrated, {"model": self.model, **trained, **self.classifiers})
        self.routes: dict[str, Route] = self.pipeline.routes
        self.shadow = shadow
        self.keep = keep if keep is None or isinstance(keep, FlaggedStore) else FlaggedStore(keep)
        self._sensor_size = self.profile.sensor_size if self.profile else None
        self._aggregator = CounterAggregator(self.detector.false_alarm_rate if self.detector else None)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Classifier | None,
        policy: PolicyLike | None = None,
        classifiers: Mapping[str, Classifier] | None = None,
        *,
        shadow: bool = False,
        keep: StoreLike | None = None,
        check_model: bool = True,
    ) -> Gateway:
        """Return the gateway stored in a bundle.

        Args:
            path: The bundle file.
            model: The model that the bundle was calibrated for, or `None` to only screen.
            policy: Replaces the stored policy.
            classifiers: As in the constructor.
            shadow: As in the constructor.
            keep: As in the constructor.
            check_model: Compare the model's predictions for 12 stored probes with those at calibration.

        Raises:
            BundleError: If the file is corrupt or needs a newer release.
            ModelError: If the model is not the calibrated one.
        """
        document, calibrated = read_bundle(Path(path), warm_up=True)
        policy = Policy(document) if policy is None else policy
        gateway = cls(model, policy, calibrated=calibrated, classifiers=classifiers, shadow=shadow, keep=keep)
        prefix = f"{path} does not fit this model"
        try:
            change = calibrated.profile.describe_model_change(model) if calibrated and model and check_model else None
        except SpikegateError as error:
            error.add_prefix(prefix)
            raise
        except ValueError as error:
            raise ModelError(f"{prefix}: {error}", "model") from error
        if change:
            raise ModelError(
                f"{path} was calibrated for another model: {change}. After retraining, calibrate again, "
                "or refit it with `spikegate refit` or Gateway.load(..., check_model=False).refit(clean)",
                "model",
            )
        return gateway

    def save(self, path: str | os.PathLike[str]) -> None:
        """Atomically write the policy and the calibration to the bundle `path`, without `model` or `classifiers`.

        Only its owner can read the file, since it holds the key and samples that identify the model.
        """
        write_bundle(Path(path), self.policy, self.calibrated)

    @property
    def detector(self) -> Detector | None:
        """The calibrated detector, if there is one."""
        return self.calibrated.detector if self.calibrated else None

    @property
    def profile(self) -> InputProfile | None:
        """The input and the model that the calibration is valid for, if there is one."""
        return self.calibrated.profile if self.calibrated else None

    @property
    def report(self) -> Report | None:
        """The evaluation of this policy; `None` after a change of policy, which leaves it in `calibrated.report`."""
        report = self.calibrated.report if self.calibrated else None
        is_current = report and Document.parse(report.provenance.policy or "{}").data == self.policy.document.data
        return report if is_current else None

    @property
    def counters(self) -> Counters:
        """A snapshot of routes, strengths, latency and the drift of the flag rate."""
        return self._aggregator.get_counters()

    def __call__(self, sample: Any) -> Verdict:
        """Return the verdict on one recording or `[C, H, W]` image.

        Raises:
            ParameterError: If `sample` does not fit the calibration or the policy's filters.
        """
        return self._classify_batch([as_sample(sample, self._sensor_size)])[0]

    def classify(self, samples: Iterable[Any], *, workers: int = 1) -> list[Verdict]:
        """Return the verdict on each of `samples`, with one call of each route's classifiers.

        Args:
            samples: Recordings or images of one size.
            workers: The number of threads that run the detector and the filters. More than 1 helps for large
                recordings, and changes no verdict. Your classifiers run on the caller's thread.

        Raises:
            ParameterError: If `samples` is one recording, or does not fit the calibration or the policy's filters.
        """
        if is_single_recording(samples):
            raise ParameterError("samples must be a batch, but is one recording; put it in a list", "samples", samples)
        batch = as_samples(samples, self._sensor_size)
        return self._classify_batch(batch, workers) if batch else []

    def stream(
        self,
        packets: Iterable[Any],
        hop: str | None = None,
        *,
        window: str | None = None,
        debounce: Debounce | None = None,
        max_events: int | None = None,
        workers: int = 1,
    ) -> Iterator[Verdict]:
        """Return an iterator of one verdict per window. The verdicts do not depend on the packet boundaries.

        Args:
            packets: `Events` or structured arrays in time order, or one recording.
            hop: The time between windows, such as `"20ms"`. By default they do not overlap.
            window: The window length. By default the calibrated one; required without a calibration.
            debounce: The alarm settings. By default the calibrated ones.
            max_events: A window with more events is a flood: it is flagged, raises the alarm and gets no decision.
                The default depends on the sensor size and the window length.
            workers: As in `classify`, for consecutive windows. With more than 1, a background thread iterates over
                `packets`, at most `workers + 1` windows ahead of the verdicts.

        Raises:
            ParameterError: If `window`, `hop` or `workers` is invalid, or the gateway was calibrated on images.
        """
        return self._create_processor(hop, window, debounce, max_events).classify_packets(packets, workers)

    def screen(
        self,
        packets: Iterable[Any],
        hop: str | None = None,
        *,
        window: str | None = None,
        debounce: Debounce | None = None,
        max_events: int | None = None,
        workers: int = 1,
    ) -> Iterator[Screened]:
        """Return an iterator of the routed and filtered events, without calling the model.

        Each event is output once, from the first window that contains it. In stream time it is therefore delayed
        by at most `hop`, or by the window length at the start. The arguments and errors are those of `stream`.
        """
        return self._create_processor(hop, window, debounce, max_events).screen_packets(packets, workers)

    def windows(self, packets: Iterable[Any], hop: str | None = None, *, window: str | None = None) -> Iterator[Events]:
        """Return an iterator of the windows that `stream` would classify, given the same arguments."""
        windows = StreamWindowing.from_options(self.profile, window, hop).split_packets(packets, MAX_EVENTS)
        return (stream_window.events for stream_window in windows)

    def replace(self, **changes: Unpack[GatewayArguments]) -> Gateway:
        """Return a new gateway, with counters at zero.

        Args:
            **changes: Constructor arguments. The others, `shadow` and `keep` included, are copied from this gateway.
        """
        current = GatewayArguments(
            model=self.model,
            policy=self.policy,
            calibrated=self.calibrated,
            classifiers=self.classifiers,
            shadow=self.shadow,
            keep=self.keep,
        )
        return Gateway(**(current | changes))

    def with_policy(self, policy: PolicyLike) -> Gateway:
        """Return a new gateway with the same model and calibration, and another `policy`."""
        return self.replace(policy=policy)

    def refit(self, clean: Any, *, false_alarm_rate: float | None = None) -> Gateway:
        """Return a gateway whose threshold suits a new camera, and whose fingerprint is the current model's.

        Args:
            clean: Clean samples or long recordings, without labels.
            false_alarm_rate: The fraction of clean samples to flag. By default the calibrated one.

        Raises:
            ParameterError: If the gateway has no detector, or `clean` has too few samples for the rate, or is far
                shorter than calibrated.
        """
        model = None if isinstance(self.model, _MissingModel) else self.model
        return self.replace(calibrated=refit_threshold(self.calibrated, model, clean, false_alarm_rate))

    def refit_alarms(self, packets: Iterable[Any], per_hour: float, hop: str | None = None) -> Gateway:
        """Return a gateway whose alarm level gives the requested rate of false alarms.

        Args:
            packets: A clean stream that was not used in fitting. It needs to last `1 / per_hour` hours;
                `calibrated.debounce.per_hour` gives the rate that it supports.
            per_hour: The requested number of false alarms per hour.
            hop: The hop that `stream` will use.

        Raises:
            ParameterError: If the gateway has no detector, or `packets` is empty.
        """
        windowing = StreamWindowing.from_options(self.profile, None, hop)
        return self.replace(calibrated=refit_alarm_level(self.calibrated, packets, per_hour, windowing))

    def _check_compatibility(self) -> None:
        if "model" in self.classifiers:
            raise ParameterError(
                "classifiers may not have the key 'model', which names the guarded model", "classifiers"
            )
        for name, classifier in {"model": self.model, **self.classifiers}.items():
            if not isinstance(classifier, Classifier):
                raise ParameterError(
                    f"{name} must be wrapped in an adapter, such as FunctionClassifier, TorchClassifier or "
                    f"OnnxClassifier; got {type(classifier).__name__}",
                    "model" if name == "model" else "classifiers",
                    classifier,
                )
        if self.policy.is_conditional and self.detector is None:
            raise self.policy.document.create_error(
                ("rules", 0, "when"),
                "a condition needs a calibrated detector; calibrate, then pass this policy to Gateway.load",
            )
        if self.profile:
            self.profile.check_encoding(self.model)
            self.policy.validate_input_kind(self.profile.kind)
        elif self.model.encoding:
            self.policy.validate_input_kind(self.model.encoding.accepts)

    def _classify_batch(self, batch: Sequence[Sample], workers: int = 1) -> list[Verdict]:
        start_time = perf_counter()
        verdicts = self.pipeline.compute_verdicts(batch, workers=workers)
        if self.shadow:
            verdicts = compute_shadow_verdicts(self.model, self.pipeline, batch, verdicts)
        self._record_verdicts(batch, verdicts, start_time)
        return verdicts

    def _record_verdicts(self, batch: Sequence[Sample], verdicts: Sequence[Verdict], start_time: float) -> None:
        self._aggregator.record_verdicts(verdicts, perf_counter() - start_time)
        if self.keep:
            for sample, verdict in zip(batch, verdicts, strict=True):
                if verdict.attacked:
                    self.keep.add_sample(sample, verdict)

    def _create_processor(
        self, hop: str | None, window: str | None, debounce: Debounce | None, max_events: int | None
    ) -> StreamProcessor:
        debounce = debounce or (self.calibrated.debounce if self.calibrated else Debounce())
        windowing = StreamWindowing.from_options(self.profile, window, hop)
        return StreamProcessor(
            self.model, self.pipeline, self.shadow, self._record_verdicts, windowing, debounce, max_events
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the counters and without `keep`, since each process needs its own directory."""
        constructor = partial(Gateway, calibrated=self.calibrated, classifiers=self.classifiers, shadow=self.shadow)
        return constructor, (self.model, self.policy)

    def __repr__(self) -> str:
        state = "calibrated" if self.calibrated else "not calibrated"
        return f"<Gateway: {state}, routes {', '.join(self.routes)}>"

    def __str__(self) -> str:
        return describe_gateway(self.policy, self.calibrated)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class _MissingModel(Classifier):
    """A placeholder for a model that the gateway cannot call, such as one that runs on a chip."""

    def predict(self, samples: Sequence[Any], key: bytes) -> NDArray[Any]:
        raise ParameterError("this gateway has no model, so it can only screen; pass a model to classify", "model")
