"""An exported graph gives the output of its framework in every step."""

import numpy as np
import pytest
import torch
from torch import nn

from spikegate import classifiers
from spikegate.inputs import Binning
from spikegate.utils import ModelError
from support.frameworks import FEATURES, HIDDEN, HIDDEN_WEIGHTS, import_norse, make_linear, make_recordings

nir = pytest.importorskip("nir")
pytest.importorskip("nirtorch")

pytestmark = pytest.mark.filterwarnings("ignore:nirtorch.extract_nir_graph is being deprecated")

ENCODING = Binning(steps=14, step="5ms")
FRAMES = torch.tensor(ENCODING.encode(make_recordings()))
SNNTORCH_RESETS = {
    ("subtract", True): {"reset": "subtract-late"},
    ("zero", True): {"reset": "zero-late"},
    ("subtract", False): {"reset": "subtract", "framework": "snntorch"},
}


def fill(value):
    return torch.full((HIDDEN,), value)


def assert_equal_in_every_step(directory, graph, expected, **options):
    nir.write(directory / "net.nir", graph)
    model = classifiers.NirClassifier(directory / "net.nir", encoding=ENCODING, **options)
    assert 0 < expected.count_nonzero() < expected.numel()
    np.testing.assert_array_equal(model.net(FRAMES), expected.detach())


def run_steps(network):
    return torch.stack([network(frame) for frame in FRAMES.flatten(2).unbind(1)], 1)


@pytest.mark.parametrize(("mechanism", "has_delay"), SNNTORCH_RESETS)
@pytest.mark.parametrize(
    ("name", "beta"),
    [("Leaky", 0.0), ("Leaky", 0.875), ("Leaky", 1.0), ("Synaptic", 0.5), ("RLeaky", 0.75), ("RSynaptic", 0.5)],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_snntorch_export_equals_snntorch(tmp_path, name, beta, mechanism, has_delay):
    if name == "RSynaptic" and not has_delay:
        pytest.skip("snnTorch 1.0 raises TypeError for this combination")
    snntorch = pytest.importorskip("snntorch")
    torch.manual_seed(0)
    options = {"alpha": fill(0.5)} if "Synaptic" in name else {}
    options |= {"linear_features": HIDDEN} if name.startswith("R") else {}
    neurons = getattr(snntorch, name)(
        beta=fill(beta),
        threshold=fill(0.7),
        init_hidden=True,
        reset_mechanism=mechanism,
        reset_delay=has_delay,
        **options,
    )
    if name.startswith("R"):
        nn.init.constant_(neurons.recurrent.bias, 0.3)
    network = nn.Sequential(make_linear(HIDDEN_WEIGHTS), neurons)
    graph = pytest.importorskip("snntorch.export_nir").export_to_nir(network, torch.zeros(1, FEATURES), ignore_dims=[0])
    neurons.reset_mem()
    assert_equal_in_every_step(tmp_path, graph, run_steps(network), dt="100us", **SNNTORCH_RESETS[mechanism, has_delay])


@pytest.mark.parametrize("v_reset", [0.0, 0.5])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("IFNode", {}),
        ("LIFNode", {"decay_input": False}),
        ("ParametricLIFNode", {"v_threshold": 0.75}),
        ("CUBALIFNode", {"c_decay": 0.5, "v_decay": 0.75, "v_threshold": 1.0}),
    ],
)
def test_spikingjelly_export_equals_spikingjelly(tmp_path, name, options, v_reset):
    nir_exchange = pytest.importorskip("spikingjelly.activation_based.nir_exchange")
    neurons = getattr(pytest.importorskip("spikingjelly.activation_based.neuron"), name)(v_reset=v_reset, **options)
    network = nn.Sequential(make_linear(HIDDEN_WEIGHTS), neurons)
    graph = nir_exchange.export_to_nir(network, torch.zeros(1, FEATURES))
    assert_equal_in_every_step(tmp_path, graph, run_steps(network), dt="100us", reset="zero")


@pytest.mark.parametrize("multi_spike", [False, True])
@pytest.mark.parametrize("name", ["IAF", "LIF"])
def test_sinabs_export_equals_sinabs(tmp_path, name, multi_spike):
    sinabs = pytest.importorskip("sinabs")
    options = {"tau_mem": fill(2.0), "spike_threshold": fill(0.3)} if name == "LIF" else {}
    spike_function = sinabs.activation.MultiSpike if multi_spike else sinabs.activation.SingleSpike
    neurons = getattr(sinabs.layers, name)(spike_fn=spike_function, min_v_mem=-1.0, **options)
    network = nn.Sequential(make_linear(HIDDEN_WEIGHTS), neurons)
    expected = network(FRAMES.flatten(2))
    graph = sinabs.to_nir(network, FRAMES.flatten(2))
    assert_equal_in_every_step(tmp_path, graph, expected, dt=1, reset="subtract", multi_spike=multi_spike, floor=-1)


@pytest.mark.parametrize("name", ["IAF", "LIF", "LIFBox"])
def test_norse_export_equals_norse(tmp_path, name):
    norse = import_norse()
    constants = {"v_th": 0.17, "v_reset": 0.0}
    constants |= {} if name == "IAF" else {"tau_mem_inv": 300.0, "v_leak": 0.05}
    constants |= {"tau_syn_inv": 400.0} if name == "LIF" else {}
    parameters = getattr(norse, f"{name}Parameters")(**{key: fill(value) for key, value in constants.items()})
    network = norse.SequentialState(make_linear(HIDDEN_WEIGHTS), getattr(norse, f"{name}Cell")(parameters))
    state, outputs = None, []
    for frame in FRAMES.flatten(2).unbind(1):
        output, state = network(frame, state)
        outputs.append(output)
    graph = norse.to_nir(network, torch.zeros(FEATURES))
    assert_equal_in_every_step(tmp_path, graph, torch.stack(outputs, 1), dt="1us", reset="zero")


@pytest.mark.parametrize(("framework", "expected"), [(None, [0, 1, 0, 1]), ("spikingjelly", [1, 1, 1, 1])])
def test_framework_decides_whether_potential_at_threshold_fires(framework, expected):
    graph = nir.NIRGraph.from_list(nir.IF(r=np.ones(2), v_threshold=np.ones(2)))
    model = classifiers.NirClassifier(graph, encoding=ENCODING, dt=1, reset="zero", framework=framework)
    assert model.net(torch.ones(1, 4, 1, 1, 2))[0, :, 0].tolist() == expected


def test_nir_classifier_rejects_cycle_with_two_entries():
    ones = np.ones(HIDDEN)
    nodes = {"input": nir.Input(np.array([FEATURES])), "linear": nir.Linear(HIDDEN_WEIGHTS)}
    nodes |= {"a": nir.IF(ones, ones), "b": nir.IF(ones, ones), "output": nir.Output(np.array([HIDDEN]))}
    edges = [("input", "linear"), ("linear", "a"), ("linear", "b"), ("a", "b"), ("b", "a"), ("b", "output")]
    with pytest.raises(ModelError, match="which edge has the delay"):
        classifiers.NirClassifier(nir.NIRGraph(nodes, edges), encoding=ENCODING, dt=1, reset="zero")
