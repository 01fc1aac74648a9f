import pickle

import numpy as np
import pytest
import torch

from spikegate import classifiers
from support import make_random_events
from support.frameworks import (
    ENCODING,
    FEATURES,
    HIDDEN,
    HIDDEN_WEIGHTS,
    compute_expected_scores,
    import_norse,
    make_linear,
    make_nir_graph,
    make_recordings,
    make_spikingjelly_network,
)

nir = pytest.importorskip("nir")

FRAMES = ENCODING.encode(make_recordings())
CURRENTS = (FRAMES.reshape(3, -1, FEATURES) @ HIDDEN_WEIGHTS.T).swapaxes(0, 1)
ONES = np.ones(HIDDEN)


def make_classifier(graph, **options):
    return classifiers.NirClassifier(graph, **{"encoding": ENCODING, "dt": 1, "reset": "zero", **options})


def make_graph_with_linear_input(*nodes):
    return nir.NIRGraph.from_list(nir.Linear(HIDDEN_WEIGHTS), *nodes)


def make_lif_node(tau=4.0, r=4.0, leak=0.0):
    return nir.LIF(tau=tau * ONES, r=r * ONES, v_leak=leak * ONES, v_threshold=ONES, v_reset=leak * ONES)


@pytest.mark.parametrize("floor", [None, -0.5])
@pytest.mark.parametrize("multi_spike", [False, True])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_lif_node_follows_its_equation(reset, multi_spike, floor):
    v, counts = 0.25, 0
    for current in CURRENTS:
        v = v + 0.5 / 2 * (0.25 - v + 3 * current)
        spikes = np.floor(np.maximum(v, 0)) if multi_spike else v > 1
        v = v - spikes if reset == "subtract" else np.where(spikes > 0, 0.25, v)
        v = v if floor is None else np.maximum(v, floor)
        counts = counts + spikes
    model = make_classifier(
        make_graph_with_linear_input(make_lif_node(2, 3, 0.25)),
        dt="500ms",
        reset=reset,
        multi_spike=multi_spike,
        floor=floor,
    )
    np.testing.assert_array_equal(model(make_recordings()).scores, counts)


def test_subtract_late_reset_equals_snntorch():
    neurons = pytest.importorskip("snntorch").Synaptic(alpha=0.75, beta=0.5, init_hidden=True)
    counts = sum(neurons(torch.tensor(current)) for current in CURRENTS)
    node = nir.CubaLIF(tau_syn=4 * ONES, w_in=4, tau_mem=2 * ONES, r=2 * ONES, v_leak=0 * ONES, v_threshold=ONES)
    np.testing.assert_array_equal(
        make_classifier(make_graph_with_linear_input(node), reset="subtract-late")(make_recordings()).scores, counts
    )


def test_subgraph_cycle_has_one_step_delay():
    weight = np.random.default_rng(1).integers(-4, 4, (HIDDEN, HIDDEN)) / 8
    ports = {"input": nir.Input(np.array([HIDDEN])), "output": nir.Output(np.array([HIDDEN]))}
    edges = [("input", "neurons"), ("neurons", "feedback"), ("feedback", "neurons"), ("neurons", "output")]
    graph = make_graph_with_linear_input(
        nir.NIRGraph({**ports, "neurons": make_lif_node(), "feedback": nir.Linear(weight)}, edges)
    )
    v, spikes, counts = 0, np.zeros((3, HIDDEN)), 0
    for current in CURRENTS:
        v = 0.75 * v + current + spikes @ weight.T
        spikes = v > 1
        v, counts = v * ~spikes, counts + spikes
    frames = torch.tensor(FRAMES, requires_grad=True)
    scores = make_classifier(graph).differentiable().forward(frames)
    np.testing.assert_array_equal(scores.detach(), counts)
    scores.sum().backward()
    assert frames.grad[:, 0].any()


def test_delay_scale_threshold_nodes_equal_numpy_reference():
    delays = np.arange(HIDDEN) % 3
    graph = make_graph_with_linear_input(nir.Delay(delays * 0.5), nir.Scale(2 * ONES), nir.Threshold(ONES))
    counts = [(2 * CURRENTS[: 7 - delay, :, neuron_index] > 1).sum(axis=0) for neuron_index, delay in enumerate(delays)]
    np.testing.assert_array_equal(make_classifier(graph, dt=0.5)(make_recordings()).scores, np.transpose(counts))


def test_convolution_with_per_neuron_constants_equals_autograd_reference():
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(3, 2, 2, 2)), rng.normal(size=3)
    tau, r = rng.uniform(1, 5, (2, 3, 4, 5))
    graph = nir.NIRGraph.from_list(nir.Conv2d((5, 6), weight, 1, 0, 1, 1, bias), nir.LI(tau, r, v_leak=0 * r))
    frames = torch.tensor(FRAMES, requires_grad=True)
    weight, bias, tau, r = (torch.tensor(values).float() for values in (weight, bias, tau, r))
    v, total = 0, 0
    for frame in frames.unbind(1):
        v = v + (r * torch.conv2d(frame, weight, bias) - v) / tau
        total = total + v.flatten(1)
    scores = make_classifier(graph).differentiable().forward(frames)
    torch.testing.assert_close(scores, total, atol=1e-4, rtol=1e-4)
    actual, reference = (torch.autograd.grad(values.sin().sum(), frames)[0] for values in (scores, total))
    torch.testing.assert_close(actual, reference, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("neuron_options", [{}, {"reset": "subtract", "multi_spike": True, "floor": -1}])
def test_surrogate_gradient_points_to_higher_score(neuron_options):
    forward = make_classifier(make_nir_graph(), **neuron_options).differentiable().forward
    frames = torch.tensor(FRAMES, requires_grad=True)
    before = forward(frames)[:, 0]
    gradient = torch.autograd.grad(before.sum(), frames)[0].flatten(1)
    added = torch.zeros_like(gradient).scatter(1, gradient.topk(10).indices, 1).view_as(frames)
    assert (forward(frames + added)[:, 0] > before).all()


def test_nir_file_classifier_survives_pickling(tmp_path):
    nir.write(tmp_path / "net.nir", make_nir_graph())
    model = pickle.loads(pickle.dumps(make_classifier(tmp_path / "net.nir")))
    np.testing.assert_array_equal(model(make_recordings()).scores, compute_expected_scores(FRAMES))
    with pytest.raises(ValueError, match=r"takes \[2, 5, 6\].*give \[2, 9, 13\]"):
        model([make_random_events()])


@pytest.mark.parametrize("end_offset", [0, 100, -100])
def test_corrupt_file_error_names_file(tmp_path, end_offset):
    nir.write(path := tmp_path / "net.nir", make_nir_graph())
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(ValueError, match=r"net\.nir is damaged"):
        make_classifier(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": None}, "state both"),
        ({"reset": None}, "state both"),
        ({"reset": "soft"}, "reset must be 'subtract'"),
        ({"dt": 0}, "dt must be"),
        ({"dt": "10s"}, "node 'lif' .*longer than its time constant"),
    ],
)
def test_nir_classifier_rejects_invalid_neuron_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(make_graph_with_linear_input(make_lif_node()), **options)


def test_nir_classifier_rejects_inconsistent_graph():
    graph = make_graph_with_linear_input(make_lif_node())
    graph.nodes["linear"].weight = HIDDEN_WEIGHTS[:, :9]
    with pytest.raises(ValueError, match="node 'linear'"):
        make_classifier(graph)
    graph.edges.pop()
    with pytest.raises(ValueError, match="no path"):
        make_classifier(graph)
    graph.edges.append(("lif", "nowhere"))
    with pytest.raises(ValueError, match="missing node 'nowhere'"):
        make_classifier(graph)


def export_from_snntorch():
    snntorch = pytest.importorskip("snntorch")
    neurons = snntorch.Leaky(torch.full((HIDDEN,), 0.9), torch.full((HIDDEN,), 0.7), init_hidden=True)
    net = torch.nn.Sequential(torch.nn.Flatten(), make_linear(HIDDEN_WEIGHTS), neurons)
    export = pytest.importorskip("snntorch.export_nir").export_to_nir
    return net, export(net, torch.tensor(FRAMES[0, :1]), ignore_dims=[0]), "100us", "subtract-late"


def export_from_spikingjelly():
    nir_exchange = pytest.importorskip("spikingjelly.activation_based.nir_exchange")
    net = torch.nn.Sequential(torch.nn.Flatten(), *make_spikingjelly_network("s")[1:])
    return net, nir_exchange.export_to_nir(net, torch.tensor(FRAMES[0, :1])), "100us", "zero"


def export_from_norse():
    norse = import_norse()
    constants = {"tau_mem_inv": 300.0, "v_th": 0.17, "v_leak": 0.0, "v_reset": 0.0}
    parameters = norse.LIFBoxParameters(**{name: torch.full((HIDDEN,), v) for name, v in constants.items()})
    net = norse.SequentialState(make_linear(HIDDEN_WEIGHTS), norse.LIFBoxCell(parameters))
    return net, norse.to_nir(net, torch.zeros(FEATURES)), "1us", "zero"


@pytest.mark.parametrize(
    ("export_network", "layout"),
    [(export_from_snntorch, "NCHW"), (export_from_spikingjelly, "NCHW"), (export_from_norse, "NF")],
)
def test_exported_graph_reproduces_framework_scores(export_network, layout):
    pytest.importorskip("nirtorch")
    net, graph, dt, reset = export_network()
    scores = classifiers.TorchClassifier(net, encoding=ENCODING, layout=layout)(make_recordings()).scores
    assert scores.any()
    np.testing.assert_array_equal(make_classifier(graph, dt=dt, reset=reset)(make_recordings()).scores, scores)
