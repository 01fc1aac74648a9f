"""Conversion between a policy with its calibration and the members of a bundle, which hold only data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state

from spikegate.classifiers import CertifiedClassifier, CertifiedEventClassifier, CertifiedImageClassifier, HardenedModel
from spikegate.detectors import (
    Detector,
    Encoder,
    EventEncoder,
    EventScorer,
    Format1EventEncoder,
    Format1EventScorer,
    FusedEventScorer,
    ImageEncoder,
)
from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.bundle import schema
from spikegate.gateway.bundle.archive import NewerFormatError, read_archive, write_archive
from spikegate.gateway.bundle.members import Members
from spikegate.gateway.bundle.migration import migrate_format_1
from spikegate.gateway.cusum_alarm import Debounce
from spikegate.gateway.input_profile import InputProfile
from spikegate.gateway.model_fingerprint import ModelFingerprint
from spikegate.gateway.report.report import Report
from spikegate.inputs import Binning, Events, EventStatistics, Sample, as_sample
from spikegate.networks import OnnxNetwork
from spikegate.policies import Policy
from spikegate.utils import BundleError, Document, ParameterError

# What invalid data can cause. Others, such as AttributeError, KeyError and TypeError, are bugs and must propagate.
# onnxruntime raises RuntimeError, and classes of its own that have no common base.
_DATA_ERRORS: tuple[type[Exception], ...] = (
    ValueError,
    RuntimeError,
    *(
        value
        for value in vars(onnxruntime_pybind11_state).values()
        if isinstance(value, type) and issubclass(value, Exception)
    ),
)


def write_bundle(path: Path, policy: Policy, artifacts: CalibrationArtifacts | None) -> None:
    """Atomically write `policy` and any `artifacts` to `path`. Equal arguments give identical files."""
    members = Members({schema.POLICY: policy.text.encode()})
    if artifacts is not None:
        _write_artifacts(members, artifacts)
    write_archive(path, members)


def read_bundle(path: Path, warm_up: bool = False) -> tuple[Document, CalibrationArtifacts | None]:
    """Read a bundle.

    Args:
        path: The bundle file.
        warm_up: Run each network once, so that a broken one is rejected now and the first verdict is not slow.

    Returns:
        The policy document, and the calibration if there is one. The policy is parsed but not validated, since it
        may name filters that only its author has registered.

    Raises:
        BundleError: If the file is corrupt or needs a newer release.
    """
    with path.open("rb") as file:
        try:
            members, version = read_archive(file)
            document = Document.parse(members[schema.POLICY], f"{schema.POLICY} in {path}")
            artifacts = _read_artifacts(members) if schema.CALIBRATION in members else None
            if artifacts and version == 1:
                artifacts = migrate_format_1(artifacts, document)
            if artifacts and warm_up:
                _warm_up_networks(artifacts)
            return document, artifacts
        except NewerFormatError as error:
            message = f"{path} needs a newer spikegate, since {error}; upgrade spikegate"
            raise NewerFormatError(message, "path", path) from None
        except _DATA_ERRORS as error:
            reason = " ".join(str(error).split())[:300]
            raise BundleError(f"{path} is damaged or is not a spikegate bundle: {reason}", "path", path) from error


def _warm_up_networks(artifacts: CalibrationArtifacts) -> None:
    profile = artifacts.profile
    probes = profile.fingerprint.probes[:1] if profile.fingerprint else []
    if artifacts.detector:
        artifacts.detector.detect(probes)
    for name, classifier in artifacts.classifiers.items():
        profile.check_predictions(classifier(probes), f"the {name} model")


def _write_artifacts(members: Members, artifacts: CalibrationArtifacts) -> None:
    profile, debounce = artifacts.profile, artifacts.debounce
    record = schema.CalibrationRecord(
        profile=schema.ProfileRecord(
            kind=profile.kind,
            shape=profile.shape,
            duration=profile.duration,
            encoding=profile.encoding,
            classes=profile.class_count,
            class_names=profile.class_names,
            false_alarm_rate=profile.false_alarm_rate,
            longest=profile.max_duration,
            min_events=profile.min_event_count,
            largest_events=profile.largest_event_count,
        ),
        key=artifacts.key.hex(),
        debounce=schema.DebounceRecord(level=debounce.level, quiet=debounce.quiet, per_hour=debounce.per_hour),
        filters={name: dict(settings) for name, settings in artifacts.filter_settings.items()},
    )
    members.write_record(schema.CALIBRATION, record)
    if profile.fingerprint:
        _write_fingerprint(members, profile.fingerprint)
    if artifacts.scorer:
        _write_scorer(members, artifacts.scorer)
    if artifacts.detector:
        _write_detector(members, artifacts.detector)
    if artifacts.hardened:
        _write_hardened_model(members, artifacts.hardened)
    if artifacts.certified:
        _write_certified_classifier(members, artifacts.certified)
    if artifacts.report:
        members[schema.REPORT] = artifacts.report.model_dump_json().encode()


def _read_artifacts(members: Members) -> CalibrationArtifacts:
    record = members.read_record(schema.CALIBRATION, schema.CalibrationRecord)
    profile = InputProfile(
        kind=record.profile.kind,
        shape=record.profile.shape,
        duration=record.profile.duration,
        encoding=record.profile.encoding,
        class_count=record.profile.classes,
        class_names=record.profile.class_names,
        false_alarm_rate=record.profile.false_alarm_rate,
        max_duration=record.profile.longest,
        min_event_count=record.profile.min_events,
        largest_event_count=record.profile.largest_events,
    )
    if schema.PROBE_SETTINGS in members:
        profile = replace(profile, fingerprint=_read_fingerprint(members, profile))
    scorer = _read_scorer(members) if schema.SCORER_SETTINGS in members else None
    return CalibrationArtifacts(
        profile=profile,
        key=bytes.fromhex(record.key),
        detector=_read_detector(members, profile, scorer) if schema.DETECTOR_SETTINGS in members else None,
        scorer=scorer,
        hardened=_read_hardened_model(members, profile) if schema.HARDENED_SETTINGS in members else None,
        report=members.read_record(schema.REPORT, Report) if schema.REPORT in members else None,
        debounce=Debounce(level=record.debounce.level, quiet=record.debounce.quiet, per_hour=record.debounce.per_hour),
        certified=_read_certified_classifier(members, profile) if schema.CERTIFIED_SETTINGS in members else None,
        filter_settings=record.filters,
    )


def _write_fingerprint(members: Members, fingerprint: ModelFingerprint) -> None:
    members.write_record(schema.PROBE_SETTINGS, schema.ProbeSettings())
    members.write_array(schema.PROBE_LABELS, fingerprint.labels)
    if fingerprint.scores is not None:
        members.write_array(schema.PROBE_SCORES, fingerprint.scores)
    for index, probe in enumerate(fingerprint.probes):
        if isinstance(probe, Events):
            # Intervals compress far better than timestamps.
            array = np.stack([np.diff(probe.t, prepend=0), probe.x, probe.y, probe.p])
        else:
            array = np.rint(probe * 255).astype(np.uint8)
        members.write_array(schema.PROBE_SAMPLE.format(index=index), array)


def _read_fingerprint(members: Members, profile: InputProfile) -> ModelFingerprint:
    labels = members.read_array(schema.PROBE_LABELS)
    scores = members.read_array(schema.PROBE_SCORES) if schema.PROBE_SCORES in members else None
    probe_count = labels.shape[1] if labels.ndim == 2 else 0
    probes = [_read_probe(members, schema.PROBE_SAMPLE.format(index=index), profile) for index in range(probe_count)]
    return ModelFingerprint(probes, labels, scores)


def _read_probe(members: Members, name: str, profile: InputProfile) -> Sample:
    array = members.read_array(name)
    if profile.kind == "images" and array.shape == profile.shape:
        return as_sample(array)
    if profile.kind == "events" and array.shape[:-1] == (4,):
        (intervals, x, y, p), (_, height, width) = array, profile.shape
        return Events(
            t=np.cumsum(intervals), x=x, y=y, p=p, width=width, height=height, start=0, duration=profile.duration
        )
    raise BundleError(f"{name} has the wrong shape, {array.shape}")


def _write_scorer(members: Members, scorer: EventScorer) -> None:
    statistics = scorer.statistics
    record = schema.StatisticsRecord(
        width=statistics.width,
        height=statistics.height,
        duration=statistics.duration,
        tick=statistics.time_resolution,
        gap=statistics.inter_event_interval,
        events=statistics.event_count,
        busy_pixel=statistics.pixel_count_p97,
        polarity_count=statistics.polarity_count,
    )
    if isinstance(scorer, FusedEventScorer):
        members.write_record(schema.SCORER_SETTINGS, schema.ScorerSettings(scales=record, version=2))
        members.write_weights(schema.SCORER_WEIGHTS_PREFIX, scorer.weights)
    elif isinstance(scorer, Format1EventScorer):
        members.write_record(schema.SCORER_SETTINGS, schema.ScorerSettings(scales=record, version=1))
        members.write_network(schema.SCORER_NETWORK, scorer.network.onnx)
    else:
        raise ParameterError(f"a bundle cannot store a scorer of type {type(scorer).__name__}", "scorer", scorer)


def _read_scorer(members: Members) -> EventScorer:
    settings = members.read_record(schema.SCORER_SETTINGS, schema.ScorerSettings)
    record = settings.scales
    statistics = EventStatistics(
        width=record.width,
        height=record.height,
        duration=record.duration,
        time_resolution=record.tick,
        inter_event_interval=record.gap,
        event_count=record.events,
        pixel_count_p97=record.busy_pixel,
        polarity_count=record.polarity_count,
    )
    if settings.version == 1:
        return Format1EventScorer(statistics, members.read_network(schema.SCORER_NETWORK))
    return FusedEventScorer(statistics, members.read_weights(schema.SCORER_WEIGHTS_PREFIX))


def _write_detector(members: Members, detector: Detector) -> None:
    encoder = detector.encoder
    record: schema.EventEncoderRecord | schema.ImageEncoderRecord
    arrays: dict[str, np.ndarray]
    if isinstance(encoder, EventEncoder):
        record = schema.EventEncoderRecord(kind="events", version=1 if isinstance(encoder, Format1EventEncoder) else 2)
        arrays = {schema.DETECTOR_SALIENT: encoder.salient, schema.DETECTOR_PIXEL_WEIGHTS: encoder.pixel_weights}
    elif isinstance(encoder, ImageEncoder):
        record = schema.ImageEncoderRecord(kind="images", shape=encoder.shape, covered=encoder.has_summary)
        arrays = {schema.DETECTOR_SALIENT: encoder.salient}
    else:
        raise ParameterError(f"a bundle cannot store an encoder of type {type(encoder).__name__}", "encoder", encoder)
    settings = schema.DetectorSettings(
        threshold=detector.threshold,
        typical_evidence=detector.typical_evidence,
        false_alarm_rate=detector.false_alarm_rate,
        encoder=record,
    )
    members.write_record(schema.DETECTOR_SETTINGS, settings)
    for name, array in arrays.items():
        members.write_array(name, array)
    members.write_weights(schema.DETECTOR_WEIGHTS_PREFIX, detector.weights)
    members.write_network(schema.DETECTOR_NETWORK, detector.network.onnx)


def _read_detector(members: Members, profile: InputProfile, scorer: EventScorer | None) -> Detector:
    settings = members.read_record(schema.DETECTOR_SETTINGS, schema.DetectorSettings)
    _check_kind("the detector", settings.encoder.kind, profile)
    salient = members.read_array(schema.DETECTOR_SALIENT).astype(np.int64).ravel()
    encoder: Encoder
    if settings.encoder.kind == "images":
        encoder = ImageEncoder(settings.encoder.shape, salient, has_summary=settings.encoder.covered)
    elif scorer is not None:
        encoder_class = Format1EventEncoder if settings.encoder.version == 1 else EventEncoder
        encoder = encoder_class(scorer, salient, members.read_array(schema.DETECTOR_PIXEL_WEIGHTS).astype(np.float32))
    else:
        raise BundleError(f"{schema.SCORER_SETTINGS} is missing")
    return Detector(
        encoder=encoder,
        network=OnnxNetwork(members.read_network(schema.DETECTOR_NETWORK)),
        weights=members.read_weights(schema.DETECTOR_WEIGHTS_PREFIX),
        threshold=settings.threshold,
        typical_evidence=settings.typical_evidence,
        false_alarm_rate=settings.false_alarm_rate,
    )


def _write_hardened_model(members: Members, model: HardenedModel) -> None:
    record = None
    if binning := model.binning:
        record = schema.BinningRecord(
            steps=binning.steps,
            step=binning.step,
            binary=binning.binary,
            crop=binning.crop,
            downsample=binning.downsample,
            polarity=binning.polarity,
        )
    members.write_record(
        schema.HARDENED_SETTINGS, schema.HardenedSettings(binning=record, architecture=model.architecture)
    )
    members.write_weights(schema.HARDENED_WEIGHTS_PREFIX, model.weights)
    members.write_network(schema.HARDENED_NETWORK, model.network.onnx)


def _read_hardened_model(members: Members, profile: InputProfile) -> HardenedModel:
    settings = members.read_record(schema.HARDENED_SETTINGS, schema.HardenedSettings)
    _check_kind("the hardened model", "events" if settings.binning else "images", profile)
    binning = None
    if record := settings.binning:
        binning = Binning(**record.model_dump())
    weights = members.read_weights(schema.HARDENED_WEIGHTS_PREFIX)
    return HardenedModel(members.read_network(schema.HARDENED_NETWORK), binning, settings.architecture, weights)


def _write_certified_classifier(members: Members, classifier: CertifiedClassifier) -> None:
    record: schema.Record
    if isinstance(classifier, CertifiedEventClassifier):
        record = schema.CertifiedEventSettings(
            frame_count=classifier.binning.steps,
            frame_duration=classifier.frame_duration,
            cell_size=classifier.binning.downsample,
            max_shift=classifier.max_shift,
        )
    else:
        assert isinstance(classifier, CertifiedImageClassifier)
        record = schema.CertifiedImageSettings(score_scale=classifier.score_scale)
    members.write_record(schema.CERTIFIED_SETTINGS, record)
    members.write_weights(schema.CERTIFIED_WEIGHTS_PREFIX, classifier.weights)


def _read_certified_classifier(members: Members, profile: InputProfile) -> CertifiedClassifier:
    weights = members.read_weights(schema.CERTIFIED_WEIGHTS_PREFIX)
    if profile.kind == "images":
        score_scale = members.read_record(schema.CERTIFIED_SETTINGS, schema.CertifiedImageSettings).score_scale
        return CertifiedImageClassifier(profile.shape, score_scale, weights)
    record = members.read_record(schema.CERTIFIED_SETTINGS, schema.CertifiedEventSettings)
    return CertifiedEventClassifier(
        record.frame_count, record.frame_duration, record.cell_size, record.max_shift, weights
    )


def _check_kind(component: str, kind: str, profile: InputProfile) -> None:
    if kind != profile.kind:
        raise BundleError(f"{component} takes {kind}, but the calibration is for {profile.kind}")
