import pickle

import pytest

from spikegate.inputs import SensorMismatchError, prefix_errors
from spikegate.utils import FileFormatError, Keyword, ParameterError
from support.camera_files import build_aedat3


def test_prefix_errors_preserves_error_object():
    error = ParameterError(t"set {Keyword('stream')}", "stream", 3)
    with pytest.raises(ParameterError) as caught, prefix_errors("a.h5"):
        raise error
    assert caught.value is error
    assert error.format_message(lambda keyword: f"--{keyword.name}") == "a.h5: set --stream"


@pytest.mark.parametrize("error", [ValueError("invalid"), EOFError("invalid"), OSError("invalid")])
def test_prefix_errors_converts_library_error(error):
    with pytest.raises(FileFormatError, match=r"^a\.h5: .*invalid"), prefix_errors("a.h5"):
        raise error


def test_sensor_mismatch_error_replaces_only_hint(content_reader, tmp_path):
    with pytest.raises(SensorMismatchError, match=r"omit width= and height=$") as caught:
        content_reader("a.aedat", build_aedat3(), width=40, height=30)
    error = pickle.loads(pickle.dumps(caught.value)).replace_hint("use another bundle")
    assert str(error) == f"{tmp_path / 'a.aedat'}: the file's sensor is 128x128, not 40x30; use another bundle"
    assert (error.parameter, error.value) == ("width", 40)
