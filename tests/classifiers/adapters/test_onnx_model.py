import pickle
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

from spikegate.classifiers import OnnxClassifier
from spikegate.inputs import Binning
from spikegate.utils import FileFormatError, ModelError
from support import make_random_events
from support.frameworks import (
    ENCODING,
    compute_expected_scores,
    make_onnx_sequence_model,
    make_onnx_step_model,
    make_recordings,
    parse_onnx_model,
)


def make_classifier(model, layout="TNCHW", **options):
    return OnnxClassifier(model, encoding=ENCODING, layout=layout, **options)


@pytest.mark.parametrize(
    "content", [b"", b"not a model", make_onnx_sequence_model()[:300], make_onnx_sequence_model()[:-9]]
)
def test_corrupt_file_error_names_file(tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(FileFormatError, match=r"net\.onnx is damaged") as error:
        make_classifier(tmp_path / "net.onnx")
    assert "\n" not in str(error.value)


def test_missing_file_error_names_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"net\.onnx"):
        make_classifier(tmp_path / "net.onnx")


@pytest.mark.parametrize("text", ["{", "[]", '{"encoding": {"read_events": {"path": "x"}}, "layout": "NTF"}'])
def test_onnx_classifier_rejects_corrupt_metadata(text):
    model = onnx.load_from_string(make_onnx_sequence_model())
    onnx.helper.set_model_props(model, {"spikegate": text})
    with pytest.raises(FileFormatError, match="damaged spikegate metadata"):
        OnnxClassifier(model.SerializeToString())


@pytest.mark.parametrize("is_external", [False, True])
def test_onnx_classifier_pickle_needs_no_file(tmp_path, is_external):
    model = onnx.load_from_string(make_onnx_sequence_model())
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=is_external, size_threshold=0)
    pickled = pickle.dumps(make_classifier(tmp_path / "net.onnx"))
    for path in tmp_path.iterdir():
        path.write_bytes(b"another file")
    restored = pickle.loads(pickled)
    np.testing.assert_array_equal(
        restored(make_recordings()).scores, compute_expected_scores(ENCODING.encode(make_recordings()))
    )


def test_wrong_sensor_error_shows_both_shapes():
    with pytest.raises(ValueError, match=r"\[7, any, 2, 5, 6\].*\[7, 1, 2, 9, 13\]"):
        make_classifier(make_onnx_sequence_model())([make_random_events()])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (make_onnx_sequence_model(), {"layout": "TNF"}, "does not fit the layout"),
        (make_onnx_sequence_model(), {"output": "scores"}, "output must be one of"),
        (make_onnx_sequence_model(), {"providers": ["Abacus"]}, "unknown provider 'Abacus'"),
        (make_onnx_sequence_model(), {"providers": [("CPUExecutionProvider", 1)]}, "providers must contain"),
        (make_onnx_step_model(), {"layout": "(TN)CHW"}, "a layout without T"),
        (make_onnx_step_model(), {"layout": "NCHW", "state": {"u": "next_v"}}, "state must map"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_onnx_classifier_rejects_mismatched_options(model, options, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(model, **options)


def test_onnx_classifier_casts_input_only_without_loss():
    boolean_model = parse_onnx_model("any (bool[N, T, 60] x) => (float[N, T, 60] y) { y = Cast<to = 1>(x) }")
    binary = Binning(7, binary=True)
    scores = OnnxClassifier(boolean_model, encoding=binary, layout="NTF")(make_recordings()).scores
    np.testing.assert_array_equal(scores, binary.encode(make_recordings()).sum(axis=1).reshape(3, -1))
    with pytest.raises(ValueError, match="takes bool"):
        make_classifier(boolean_model, "NTF")(make_recordings())


@pytest.mark.parametrize("convert", [list, dict])
def test_provider_options_reach_onnxruntime(convert):
    providers = [("CPUExecutionProvider", {"use_arena": "0"})]
    with mock.patch.object(onnxruntime, "InferenceSession", wraps=onnxruntime.InferenceSession) as create_session:
        make_classifier(make_onnx_sequence_model(), providers=convert(providers))
    assert create_session.call_args.args[2] == providers


def test_onnx_classifier_rejects_output_that_is_not_tensor():
    model = parse_onnx_model("split (float[N, 4] x) => (seq(float) rows) { rows = SplitToSequence(x) }")
    with pytest.raises(ModelError, match=r"'rows'.*not a tensor"):
        OnnxClassifier(model, layout="NF")
