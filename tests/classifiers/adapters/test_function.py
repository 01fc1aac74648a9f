import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from spikegate.classifiers import FunctionClassifier
from spikegate.inputs import Binning, RateCoding
from spikegate.utils import ModelError, ParameterError
from support.frameworks import ENCODING, make_recordings

IMAGES = np.random.default_rng(0).random((3, 1, 4, 6))


def capture_arguments(samples, **options):
    """Return the argument of each call of the wrapped function."""
    arguments = []

    def record_argument(batch):
        arguments.append(batch)
        return np.zeros(options.get("batch_size", len(samples)))

    FunctionClassifier(record_argument, **options)(samples)
    return arguments


def test_function_receives_event_list_or_float32_images():
    assert capture_arguments(make_recordings()) == [make_recordings()]
    (images,) = capture_arguments(IMAGES)
    assert images.dtype == np.float32
    np.testing.assert_allclose(images, IMAGES, rtol=1e-6)


@pytest.mark.parametrize(
    ("layout", "arrange_frames"),
    [
        ("NTCHW", lambda frames: frames),
        ("TNCHW", lambda frames: frames.swapaxes(0, 1)),
        ("NCHWT", lambda frames: frames.transpose(0, 2, 3, 4, 1)),
        ("NTWHC", lambda frames: frames.transpose(0, 1, 4, 3, 2)),
        ("NFT", lambda frames: frames.reshape(3, 7, -1).swapaxes(1, 2)),
        ("(NT)CHW", np.concatenate),
    ],
)
def test_function_receives_spikes_in_declared_layout(layout, arrange_frames):
    (spikes,) = capture_arguments(make_recordings(), encoding=ENCODING, layout=layout)
    np.testing.assert_array_equal(spikes, arrange_frames(ENCODING.encode(make_recordings())))
    assert spikes.flags.c_contiguous


@pytest.mark.parametrize("layout", ["", "TNCH", "TTNCHW", "tnchw", "TBCHW", "(TNCHW", "NCHW", 3])
def test_function_classifier_rejects_invalid_layout(layout):
    with pytest.raises(ParameterError, match="layout"):
        FunctionClassifier(len, encoding=ENCODING, layout=layout)


def test_function_classifier_pads_short_batch():
    assert [len(batch) for batch in capture_arguments(make_recordings(5), batch_size=4, pad=True)] == [4, 4]


def test_function_classifier_bounds_batch_memory():
    sizes = []
    model = FunctionClassifier(lambda x: sizes.append(x.nbytes) or [0] * len(x), encoding=Binning(50_000))
    assert len(model(make_recordings(12)).labels) == 12
    assert max(sizes) <= 2**26 < sum(sizes)


@pytest.mark.parametrize(
    "result",
    [
        [[0, 1], [1, 0]],
        (1, 0),
        torch.tensor([[0.0, 1], [1, 0]], requires_grad=True),
        torch.tensor([[0, 1], [1, 0]], dtype=torch.bfloat16),
        [torch.tensor(1), torch.tensor(0)],
        np.array([True, False]),
    ],
)
def test_function_may_return_lists_or_tensors(result):
    assert FunctionClassifier(lambda batch: result)(make_recordings(2)).labels.tolist() == [1, 0]


@pytest.mark.parametrize("result", [None, 3, [], [[1, 2], [1, 2, 3]], np.zeros((3, 2)), {"a": 1}])
def test_function_classifier_rejects_wrong_output_shape(result):
    with pytest.raises(ModelError, match="the model must return"):
        FunctionClassifier(lambda batch: result)(make_recordings(2))


def test_unbatched_function_may_reuse_output_buffer():
    buffer = np.zeros(2)

    def sum_polarities(spikes):
        buffer[:] = spikes.sum(axis=(0, 2, 3))
        return buffer

    scores = FunctionClassifier(sum_polarities, encoding=ENCODING, layout="TNCHW", batched=False)(
        make_recordings()
    ).scores
    np.testing.assert_array_equal(scores, ENCODING.encode(make_recordings()).sum(axis=(1, 3, 4)))


def test_rate_coding_does_not_depend_on_batch():
    model = FunctionClassifier(lambda spikes: spikes.sum(axis=(1, 2, 3)), encoding=RateCoding(9))
    np.testing.assert_array_equal(model(IMAGES).scores[1:], model(IMAGES[1:]).scores)
    assert not np.array_equal(model(IMAGES).scores, model(IMAGES, key=b"other").scores)


def test_function_is_called_by_one_thread_at_a_time():
    lock = threading.Lock()

    def assert_exclusive_call(batch):
        assert lock.acquire(blocking=False)
        time.sleep(0.002)
        lock.release()
        return [1]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(FunctionClassifier(assert_exclusive_call), [make_recordings(1)] * 12))
    assert [predictions.labels[0] for predictions in results] == [1] * 12


def test_function_classifier_survives_pickling():
    model = pickle.loads(pickle.dumps(FunctionClassifier(len, batched=False)))
    assert model(make_recordings(1)).labels.tolist() == [90]
