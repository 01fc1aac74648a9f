import pytest
from onnx import helper

from spikegate.gateway.bundle.onnx_validation import check_network
from spikegate.utils import SpikegateError
from support.gateways import build_onnx_model


def test_check_network_rejects_custom_operators_and_control_flow():
    branch = build_onnx_model([helper.make_node("Relu", ["x"], ["y"])]).graph
    for node, message in [
        (helper.make_node("EPContext", ["x"], ["y"], domain="com.microsoft"), "custom operator"),
        (helper.make_node("Loop", ["", "", "x"], ["y"], body=branch), "loops or branches"),
    ]:
        with pytest.raises(SpikegateError, match=message):
            check_network(build_onnx_model([node]).SerializeToString())
