"""Small gateways with hand-written networks, so that serving is tested without training."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from spikegate.classifiers import FunctionClassifier
from spikegate.detectors import WEIGHT_SHAPES, Detector, EventEncoder, FusedEventScorer
from spikegate.gateway import CalibrationArtifacts, Gateway, InputProfile
from spikegate.inputs import EventStatistics
from spikegate.networks import OnnxNetwork
from support import make_random_events

TOY_POLICY = Path(__file__).with_name("toy-policy.yaml")
WIDTH, HEIGHT, DURATION = 13, 9, 100_000


def make_clean_recording(seed, start=0):
    return make_random_events(seed, 200 + seed * 7919 % 41, start=start)


def add_noise(recording, count=400):
    noise = make_random_events(len(recording), count, start=recording.start)
    return recording.with_added(t=noise.t, x=noise.x, y=noise.y, p=noise.p)


def add_hot_pixel(recording, count=200):
    t = recording.start + np.arange(count) * recording.duration // count
    return recording.with_added(t=t, x=np.zeros(count), y=np.zeros(count), p=np.ones(count))


def make_mixed_batch():
    """Return eight recordings, each clean, with noise, and with a hot pixel, in that order."""
    recordings = map(make_clean_recording, range(200, 208))
    return [sample for clean in recordings for sample in (clean, add_noise(clean), add_hot_pixel(clean))]


def make_linear_model(seed=0, classes=3, **options):
    """Return a model whose scores are a random projection of the pixel counts."""
    weights = np.random.default_rng(seed).normal(size=(HEIGHT * WIDTH, classes))
    return FunctionClassifier(lambda batch: [sample.pixel_counts().ravel() @ weights for sample in batch], **options)


def build_onnx_model(nodes, **weights):
    """Return an ONNX model with the input `x` and the output `y`."""
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "toy", *ports, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


class _CountEncoder:
    input_count = pixel_count = 2

    def __call__(self, recording, event_scores=None):
        return np.array([len(recording), recording.pixel_counts().max()], np.float32)


def make_counting_detector():
    """Return a detector whose evidence is the event count. It reports hot pixels if one pixel has a tenth of them."""
    weights = np.array([[1, 0.001, 0.1, 0, 0, 0], [0, 0, 0, 1, 0, 0]], np.float32)
    network = build_onnx_model([helper.make_node("MatMul", ["x", "w"], ["y"])], w=weights)
    return Detector(_CountEncoder(), OnnxNetwork(network.SerializeToString()), {})


def make_random_scorer(samples):
    """Return a scorer with random weights whose scores are near 0.5, their median on the first sample."""
    rng, statistics = np.random.default_rng(0), EventStatistics.from_recordings(samples)
    weights = {name: rng.normal(0, 0.1, shape) for name, shape in WEIGHT_SHAPES.items()}
    weights["usual_level"][:] = 1000
    median = np.median(FusedEventScorer(statistics, weights)(samples[0]))
    weights["layer2"][0, -1] -= np.log(median / (1 - median))
    return FusedEventScorer(statistics, weights)


def make_serializable_components(samples):
    """Return a real scorer, and a detector with the real encoder whose evidence is the mean of its inputs."""
    scorer = make_random_scorer(samples)
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("ReduceMean", ["flat"], ["mean"], axes=[1]),
        helper.make_node("Mul", ["mean", "w"], ["y"]),
    ]
    network = OnnxNetwork(build_onnx_model(nodes, w=np.array([1, 1, 2, 1, 0, 0], np.float32)).SerializeToString())
    return scorer, Detector(EventEncoder.from_all_features(scorer, samples), network, {})


def make_artifacts(model, serializable=False):
    """`serializable` selects components that a bundle can store, including a scorer for the purifier."""
    samples = [make_clean_recording(seed) for seed in range(99)]
    scorer, detector = make_serializable_components(samples) if serializable else (None, make_counting_detector())
    profile = InputProfile.from_samples(
        model, samples, model(samples), class_count=3, class_names=["circle", "square", "star"], false_alarm_rate=0.01
    )
    return CalibrationArtifacts(profile, b"a secret", detector.fit_threshold(samples, 0.01), scorer)


def make_toy_gateway(policy=TOY_POLICY, model=None, serializable=False, **options):
    artifacts = make_artifacts(make_linear_model(), serializable)
    return Gateway(model or make_linear_model(), policy, calibrated=artifacts, **options)
