import pytest

from spikegate.networks import OnnxNetwork
from spikegate.utils import ModelError
from support.frameworks import parse_onnx_model


@pytest.mark.parametrize(
    "graph",
    [
        "add (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }",
        "cast (float[N] x) => (int64[N] y) { y = Cast<to = 7>(x) }",
    ],
)
def test_onnx_network_rejects_unexpected_signature(graph):
    with pytest.raises(ModelError, match="one input and a float32 output"):
        OnnxNetwork(parse_onnx_model(graph))
