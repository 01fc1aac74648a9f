"""The server against clients that this project did not write."""

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from spikegate.inputs import read_dataset
from support.servers import get_window, serve_gateway, to_verdict_fields


def test_tritonclient_gets_library_verdicts_on_real_recordings(data_directory):
    triton = pytest.importorskip("tritonclient.http", reason="needs `pip install 'tritonclient[http]'`")
    from support.digits import get_calibrated_gateway  # Importing it takes seconds, so a skipped test does not.

    gateway = get_calibrated_gateway().replace()
    recordings = list(read_dataset(data_directory / "nmnist.zip", split="test"))
    assert len(recordings) == 100
    with (
        serve_gateway(gateway) as http_client,
        triton.InferenceServerClient(http_client.base_url.netloc.decode()) as client,
    ):
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("toy")
        names = [output["name"] for output in client.get_model_metadata("toy")["outputs"]]
        for recording in recordings:
            table, expected = np.column_stack(recording.columns), gateway(recording).as_dict()
            for is_binary in (True, False):
                tensor = triton.InferInput("events", list(table.shape), "INT64").set_data_from_numpy(table, is_binary)
                outputs = (
                    None if is_binary else [triton.InferRequestedOutput(name, binary_data=False) for name in names]
                )
                result = client.infer("toy", [tensor], outputs=outputs, parameters=get_window(recording))
                assert ("data" not in result.get_output("label")) == is_binary
                values = {
                    name: [
                        value.decode() if isinstance(value, bytes) else value
                        for value in result.as_numpy(name).tolist()
                    ]
                    for name in names
                }
                assert to_verdict_fields(values) == expected


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis_finds_no_server_error(client, mode):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    schema.validate()
    checks = [schemathesis.checks.not_a_server_error, content_type_conformance, response_schema_conformance]
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == 8
    for operation in operations:
        if operation.method == "post" or mode.is_positive:

            @given(operation.as_strategy(generation_mode=mode))
            @settings(max_examples=25, suppress_health_check=list(HealthCheck))
            def check_operation(case):
                case.call_and_validate(str(client.base_url), checks=checks, proxies={"http": ""})

            check_operation()
